"""A policy's status, model by model."""

from gpuquota.api.base import ApiModel


class NamespaceModelStatus(ApiModel):
    name: str
    """The entry of spec.models."""
    used: str | None = None
    """GPUs of it in use. Absent while unknown."""
    room: str | None = None
    """How many more GPUs of it would be admitted. Absent while unknown, or if nothing limits it."""


class ModelStatus(ApiModel):
    name: str
    """The entry of spec.models."""
    budget: str | None = None
    """Its cap in GPUs: the team's under its sharedGPUs, otherwise each namespace's. Absent if it has none."""
    used: str | None = None
    """GPUs held against that cap: by the team, or by the fullest namespace. Absent while unknown."""
    room: str | None = None
    """What is left for the team, or for the namespace that has least, under the whole budget too."""
    total_used: str | None = None
    """GPUs of it that all the policy's namespaces hold. Absent while unknown."""
    uncounted: int | None = None
    """Pods that are older than its cap, in the moment before the operator has counted them against it."""
