"""GPUs beyond the budget for rolling updates, in a policy's spec."""

from pydantic import Field

from gpuquota.api.duration import Seconds
from gpuquota.api.fields import Gpus, SpecModel

DEFAULT_SECONDS = 1800


class Surge(SpecModel):
    gpus: Gpus
    """How far a rolling update may pass the budget: at least one pod's GPUs. Under sharedGPUs, for the whole team."""
    lasts: Seconds | None = Field(default=None, alias="for")
    """How long updates may be above the budget. Used time comes back at a third of that pace. Default: 30m."""

    @property
    def seconds(self) -> int:
        return DEFAULT_SECONDS if self.lasts is None else self.lasts
