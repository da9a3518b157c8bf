"""How a workload is stopped, and the record from which it is restored."""

from enum import StrEnum

from gpuquota.api.base import ApiModel


class Way(StrEnum):
    SCALE_TO_ZERO = "ScaleToZero"
    SUSPEND = "Suspend"
    ANNOTATE = "Annotate"
    HALT = "Halt"
    DEACTIVATE = "Deactivate"
    EVICT = "Evict"


class StopChange(ApiModel):
    api_version: str
    """The API version of the object that is changed."""
    kind: str
    """Its kind."""
    name: str
    """Its name."""
    uid: str
    """Its UID. Another object of the same name is never touched."""
    path: tuple[str, ...] = ()
    """The field that is changed. Empty for an eviction."""
    before: str | None = None
    """The field's earlier value, as JSON. Absent if the field was."""
    after: str | None = None
    """The value that stops the workload, as JSON."""

    @property
    def ref(self) -> str:
        return f"{self.kind}/{self.name}"


class Stop(ApiModel):
    way: Way
    """How the workload is stopped. Evict cannot be undone."""
    changes: tuple[StopChange, ...]
    """What is changed, in order. It is recorded before the first write."""

    @property
    def can_be_undone(self) -> bool:
        return self.way is not Way.EVICT
