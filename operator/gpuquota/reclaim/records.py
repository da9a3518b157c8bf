"""A GPUReclaim as it is stored."""

from dataclasses import dataclass
from fractions import Fraction

from gpuquota.api.reclaim import ReclaimPhase, ReclaimSpec, ReclaimStatus
from gpuquota.model.meta import Meta


@dataclass(frozen=True, slots=True)
class Reclaim:
    meta: Meta
    spec: ReclaimSpec
    status: ReclaimStatus

    @property
    def key(self) -> tuple[str, str]:
        return self.meta.namespace, self.meta.name

    @property
    def is_open(self) -> bool:
        """Whether it stands for as long as its reason does."""
        return self.status.phase in (ReclaimPhase.PENDING, ReclaimPhase.FAILED)

    @property
    def is_stopped(self) -> bool:
        """Whether its stop still stands."""
        return self.status.phase is ReclaimPhase.STOPPED and self.status.ended_at is None

    @property
    def gpus(self) -> Fraction:
        return Fraction(self.spec.gpus)
