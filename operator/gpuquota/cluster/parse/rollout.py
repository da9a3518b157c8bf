"""Whether a Deployment's update needs room for one more pod before an old one may go."""

import re

from gpuquota.cluster.parse.fields import Raw, section

_COUNT = re.compile(r"([0-9]{1,9})(%?)")


def must_surge(spec: Raw, replicas: int) -> bool:
    """Kubernetes rounds maxSurge up and maxUnavailable down. If both are 0, one pod may go."""
    if not replicas or (section(spec, "strategy").get("type") or "RollingUpdate") != "RollingUpdate":
        return False
    rolling = section(spec, "strategy", "rollingUpdate")
    surge, unavailable = (
        _COUNT.fullmatch("25%" if rolling.get(name) is None else str(rolling[name]))
        for name in ("maxSurge", "maxUnavailable")
    )
    if not (surge and unavailable):
        return False
    may_go = int(unavailable[1]) * replicas // 100 if unavailable[2] else int(unavailable[1])
    return int(surge[1]) > 0 and not may_go
