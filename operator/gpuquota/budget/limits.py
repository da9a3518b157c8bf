"""What a policy allows at a given time."""

from dataclasses import dataclass
from fractions import Fraction

from gpuquota.api.policy import PolicySpec


@dataclass(frozen=True, slots=True)
class PolicyLimits:
    """In GPUs."""

    ceiling: Fraction | None  # for one namespace; None if the policy has no budget
    team: Fraction | None  # for all of them together
    guarantee: Fraction | None
    changes_at: float | None = None  # None: only an edit changes them


def limits_at(spec: PolicySpec, now: float) -> PolicyLimits:
    return PolicyLimits(spec.ceiling, spec.shared_gpus, spec.guaranteed_gpus)
