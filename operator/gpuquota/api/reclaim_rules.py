"""A policy's `reclaim`: when GPUs are taken back, and on what terms."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from gpuquota.api.duration import Seconds
from gpuquota.api.fields import SpecModel


class ReclaimRules(SpecModel):
    idle_for: Seconds | None = None
    """Stop a workload whose every GPU was measured idle for this long, such as 4h. Needs telemetry."""
    failing_for: Seconds | None = None
    """Stop a workload whose every GPU pod has crash-looped, or been unable to pull its image, for this long."""
    held_for: Seconds | None = None
    """Stop a workload that has held GPUs for this long, busy or not, such as 7d."""
    over_budget: bool | None = Field(default=None, strict=True)
    """Stop what is held above the budget: the lowest priority first, then the newest. Never a guarantee."""
    only_if_others_wait: bool | None = Field(default=None, strict=True)
    """Apply the rules only while something is refused or pending that the GPUs would serve."""
    notice: Seconds = 3600
    """How long before a stop its GPUReclaim is created. Default: 1h."""
    approval: Literal["Required", "None"] = "Required"
    """Required (the default): a person must approve each stop. None: it happens when the notice ends."""
    max_keep: Seconds = 86400
    """How long a tenant may put one stop off, in all. Default: 24h."""

    @field_validator("idle_for", "failing_for", "held_for")
    @classmethod
    def _takes_time(cls, seconds: int | None) -> int | None:
        if seconds == 0:
            raise ValueError("a time of 0 would stop every workload; remove the field to turn the rule off")
        return seconds

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if not (self.idle_for or self.failing_for or self.held_for or self.over_budget is not None):
            raise ValueError(
                "it has no rule, so it stops nothing; set idleFor, failingFor, heldFor or overBudget"
            )
        return self
