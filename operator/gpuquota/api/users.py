"""Limits for each user, in a policy's spec."""

from pydantic import field_validator

from gpuquota.api.fields import GpuHours, Gpus, LabelKey, SpecModel


class PerUser(SpecModel):
    label: LabelKey
    """The pod label that names the user. GPU pods without it count together as one user."""
    gpus: Gpus | None = None
    """The most that one user may hold in all the policy's namespaces together, in physical GPUs."""
    gpu_hours: GpuHours | None = None
    """A bound on each user's GPU-hours. With neither this nor gpus, users are only metered."""

    @field_validator("gpu_hours")
    @classmethod
    def _gives_some(cls, hours: GpuHours | None) -> GpuHours | None:
        if hours and not hours.limit:
            raise ValueError("a limit of 0 gives no user any hours; raise it, or write perUser.gpus instead")
        return hours

    @property
    def has_limits(self) -> bool:
        return self.gpus is not None or self.gpu_hours is not None
