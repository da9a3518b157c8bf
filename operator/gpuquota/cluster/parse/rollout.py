"""What a Deployment's strategy lets its update do."""

import re

from gpuquota.cluster.parse.fields import Raw, section

_COUNT = re.compile(r"([0-9]{1,9})(%?)")
_REVISION = "deployment.kubernetes.io/revision"


def must_surge(spec: Raw, replicas: int) -> bool:
    """Whether it needs one more pod before an old one may go. If both settings come to 0, one pod may go."""
    return may_surge(spec, replicas) and _pods(spec, "maxUnavailable", replicas) == 0


def may_surge(spec: Raw, replicas: int) -> bool:
    is_rolling = (section(spec, "strategy").get("type") or "RollingUpdate") == "RollingUpdate"
    return bool(replicas and is_rolling and _pods(spec, "maxSurge", replicas))


def is_rolling_to(deployment: Raw, replica_set: Raw) -> bool:
    """Whether that is its newest revision, and may have pods beside the old ones."""
    spec = section(deployment, "spec")
    is_newest = 0 < revision_of(replica_set) == revision_of(deployment)
    return is_newest and not spec.get("paused") and may_surge(spec, spec["replicas"])


def revision_of(raw: Raw) -> int:
    text = str(section(raw, "metadata", "annotations").get(_REVISION))
    return int(text) if text.isdecimal() and len(text) < 19 else 0


def _pods(spec: Raw, setting: str, replicas: int) -> int | None:
    """Kubernetes rounds maxSurge up and maxUnavailable down. None if it is no number."""
    written = section(spec, "strategy", "rollingUpdate").get(setting)
    if not (match := _COUNT.fullmatch("25%" if written is None else str(written))):
        return None
    return (int(match[1]) * replicas + 99 * (setting == "maxSurge")) // 100 if match[2] else int(match[1])
