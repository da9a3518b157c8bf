"""Whether PodDisruptionBudgets let some pods go at once.

Kubernetes asks them only about an eviction, and about one pod at a time. Scaling and suspending go past them.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpuquota.api.policy import LabelSelector


@dataclass(frozen=True, slots=True)
class RunningPod:
    """One that is pending, finished or terminating is protected by no budget."""

    labels: Mapping[str, str]
    is_ready: bool


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    name: str
    selector: LabelSelector
    allowed: int | None  # None while its status is behind its spec
    lets_unready_go: bool


def objection(budgets: Iterable[DisruptionBudget], pods: Sequence[RunningPod]) -> str:
    """Why these pods may not all go now, or ''."""
    for budget in budgets:
        covered = [each for each in pods if budget.selector.matches(each.labels)]
        needed = sum(each.is_ready or not budget.lets_unready_go for each in covered)
        if needed and budget.allowed is None:
            return f"PodDisruptionBudget/{budget.name} has not been counted since it was changed."
        if needed > (budget.allowed or 0):
            return (
                f"PodDisruptionBudget/{budget.name} lets {budget.allowed} of its pods go, "
                f"and the stop would take {needed}."
            )
    return ""
