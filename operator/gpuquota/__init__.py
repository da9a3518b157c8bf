"""One GPU budget for a Kubernetes namespace or team, whatever the GPUs are called."""

__version__ = "0.1.0"
