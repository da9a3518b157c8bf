"""GPUClassification's spec."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from gpuquota.api.fields import SpecModel
from gpuquota.api.policy import RESOURCE_NAME_PATTERN

MOST_DECLARED = 100

ResourceName = Annotated[str, Field(max_length=244, pattern=RESOURCE_NAME_PATTERN)]

_ALWAYS_A_GPU = "nvidia.com/gpu is always a GPU; take it out of otherNames"
_AS_PODS_ASK = "write each name as pods ask for it, without requests. or limits. and outside kubernetes.io"
_IS_EXTENDED = "!has(self.{0}) || self.{0}.all(name, !name.matches('^(requests|limits)[.]|kubernetes[.]io/'))"


class ClassificationSpec(SpecModel):
    """Which extended resources are GPUs. If two classifications disagree, the name is a GPU."""

    model_config = ConfigDict(
        json_schema_extra={
            "x-kubernetes-validations": [
                {
                    "rule": "!has(self.otherNames) || !('nvidia.com/gpu' in self.otherNames)",
                    "message": _ALWAYS_A_GPU,
                },
                {"rule": _IS_EXTENDED.format("gpuNames"), "message": _AS_PODS_ASK},
                {"rule": _IS_EXTENDED.format("otherNames"), "message": _AS_PODS_ASK},
            ]
        }
    )

    gpu_names: list[ResourceName] | None = Field(default=None, max_length=MOST_DECLARED)
    """Resources that every budget counts, each as a whole GPU unless a policy pins its weight."""
    other_names: list[ResourceName] | None = Field(default=None, max_length=MOST_DECLARED)
    """Resources that are not GPUs, whatever they look like. A policy can still cap them."""

    @model_validator(mode="after")
    def _is_countable(self) -> Self:
        if "nvidia.com/gpu" in (self.other_names or ()):
            raise ValueError(_ALWAYS_A_GPU)
        for name in (*(self.gpu_names or ()), *(self.other_names or ())):
            if name.startswith(("requests.", "limits.")) or "kubernetes.io/" in name:
                raise ValueError(f"{name}: {_AS_PODS_ASK}")
        return self
