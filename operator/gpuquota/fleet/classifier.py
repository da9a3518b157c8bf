"""What sort of thing an extended resource is: by the tables of names, and by the cluster's own word."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from gpuquota.fleet import vendors
from gpuquota.model.records import Classification


class ResourceKind(StrEnum):
    GPU = "GPU"
    ACCELERATOR = "Accelerator"
    OTHER = "Other"
    UNCLASSIFIED = "Unclassified"


@dataclass(frozen=True, slots=True)
class Classifier:
    """The names that a cluster has declared, which overrule the tables."""

    gpus: frozenset[str] = frozenset()
    others: frozenset[str] = frozenset()

    @classmethod
    def of(cls, classifications: Iterable[Classification]) -> "Classifier":
        """Where two disagree the name is a GPU, so that adding one never loosens what another counts."""
        every = list(classifications)
        gpus = frozenset(name for each in every for name in each.gpus)
        return cls(gpus, frozenset(name for each in every for name in each.others) - gpus)

    def with_gpus(self, names: Iterable[str]) -> "Classifier":
        """For names that the cluster shows to be GPUs without declaring it."""
        return Classifier(self.gpus | (frozenset(names) - self.others), self.others)

    def kind(self, name: str) -> ResourceKind:
        if name in self.gpus:
            return ResourceKind.GPU
        return ResourceKind.OTHER if name in self.others else _kind_by_name(name)

    def is_gpu(self, name: str) -> bool:
        return self.kind(name) is ResourceKind.GPU

    @property
    def ignores(self) -> str:
        """The name guard's exceptions to `GPU_NAMES`. Declared GPUs need no pattern: they always have a key."""
        overruled = sorted(name.replace(".", "[.]") for name in self.others if vendors.is_gpu_name(name))
        return vendors.NOT_GPU_NAMES + (f"|^(?-i:{'|'.join(overruled)})$" if overruled else "")


BY_NAME = Classifier()


def accelerator_meaning(name: str) -> str | None:
    return next((text for pattern, text in vendors.ACCELERATORS.items() if re.fullmatch(pattern, name)), None)


@lru_cache(maxsize=4096)
def _kind_by_name(name: str) -> ResourceKind:
    if vendors.is_gpu_name(name):
        return ResourceKind.GPU
    if accelerator_meaning(name):
        return ResourceKind.ACCELERATOR
    if name in vendors.MODIFIERS or re.search(vendors.NOT_GPU_NAMES, name):
        return ResourceKind.OTHER
    # A word such as sriov says nothing against a name that calls itself a GPU.
    calls_itself_gpu = re.search(r"(?i)(^|[-_.])v?gpus?$", name.partition("/")[2])
    is_other = re.search(vendors.OTHER_DEVICES, name) and not calls_itself_gpu
    return ResourceKind.OTHER if is_other else ResourceKind.UNCLASSIFIED
