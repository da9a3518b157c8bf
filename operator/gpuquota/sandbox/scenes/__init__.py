"""The demo, one file a scene. Each can be played by itself."""

MAIN_STORY = ("budget", "claims", "idle")
# The ledger's comes last, to show the hours of those before it.
SCENES = (
    *MAIN_STORY,
    "pools",
    "layout",
    "churn",
    "trial",
    "grant",
    "models",
    "service",
    "users",
    "reclaim",
    "hours",
)
