"""A GPUReclaim as it is stored."""

from dataclasses import dataclass
from fractions import Fraction

from gpuquota.api.reclaim import ReclaimSpec, ReclaimStatus
from gpuquota.model.meta import Meta


@dataclass(frozen=True, slots=True)
class Reclaim:
    meta: Meta
    spec: ReclaimSpec
    status: ReclaimStatus

    @property
    def gpus(self) -> Fraction:
        return Fraction(self.spec.gpus)
