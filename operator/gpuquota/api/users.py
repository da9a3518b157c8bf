"""Limits for each user, in a policy's spec."""

from gpuquota.api.fields import GpuHours, Gpus, LabelKey, SpecModel


class PerUser(SpecModel):
    label: LabelKey
    """The pod label that names the user. GPU pods without it count together as one user."""
    gpus: Gpus | None = None
    """The most that one user may hold in all the policy's namespaces together, in physical GPUs."""
    gpu_hours: GpuHours | None = None
    """A bound on each user's GPU-hours. With neither this nor gpus, users are only metered."""

    @property
    def has_limits(self) -> bool:
        return self.gpus is not None or self.gpu_hours is not None
