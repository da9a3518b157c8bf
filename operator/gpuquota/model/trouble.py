"""What keeps a pod that holds GPUs from working with them."""

from enum import StrEnum
from typing import NamedTuple


class PodFailure(StrEnum):
    """Each value follows a pod's name in a sentence."""

    UNSCHEDULABLE = "fits no node"
    CANNOT_PULL = "cannot pull its image"
    CRASH_LOOPING = "is crash-looping"
    CANNOT_START = "cannot start a container"
    FAILED = "has failed"


class Trouble(NamedTuple):
    failure: PodFailure
    reason: str  # Kubernetes' word for it, such as ImagePullBackOff
    since: float | None  # it may have begun earlier
    restarts: int = 0
    # A container that keeps crashing is running just now. If it still is at this time, it has recovered.
    until: float | None = None
    container: str = ""  # the first that fails, init containers before the others

    def __str__(self) -> str:
        return f"{self.failure} ({self.reason})" if self.reason else self.failure
