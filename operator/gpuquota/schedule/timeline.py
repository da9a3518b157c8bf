"""A policy's limits from now on: where grants begin and end, and where GPU-hours run out and come back."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction

from gpuquota.api.grant import GrantSpec
from gpuquota.api.policy import PolicySpec
from gpuquota.budget.limits import limits_of
from gpuquota.budget.schedule import (
    ALWAYS_IN_FORCE,
    Basis,
    BudgetStage,
    BudgetStages,
    HoursSpentPeriod,
)
from gpuquota.model.periods import FOREVER

# The guards read every step of a schedule. Those beyond are written as the earlier ones pass.
MOST_STAGES = 32


def timeline(
    spec: PolicySpec,
    now: float,
    model: str | None,
    grants: Sequence[GrantSpec],
    closures: Sequence[HoursSpentPeriod],
) -> BudgetStages:
    """`grants` are those that add GPUs to this quota."""
    changes: dict[int, dict[str | None, Fraction]] = defaultdict(lambda: defaultdict(Fraction))
    for grant in grants:
        for moment, sign in ((grant.start or 0, 1), (grant.until, -1)):
            changes[moment if moment > now else ALWAYS_IN_FORCE][grant.namespace] += sign * (grant.gpus or 0)
    edges = {moment for moment, each in changes.items() if any(each.values())}.union(*closures)
    own, stages = limits_of(spec, model), list[BudgetStage]()
    granted: dict[str | None, Fraction] = defaultdict(Fraction)
    when_spent = (spec.gpu_hours and spec.gpu_hours.gpus_when_spent) or Fraction(0)
    for start in (ALWAYS_IN_FORCE, *sorted(each for each in edges if now < each < FOREVER)):
        for namespace, gpus in changes[start].items():
            granted[namespace] += gpus
        limits = limits_of(spec, model, granted)
        basis = Basis.POLICY if limits == own else Basis.GRANT
        if any(each.start <= max(start, now) < each.end for each in closures):
            limits, basis = limits.at_most(when_spent), Basis.HOURS_SPENT
        if stages and (stages[-1].limits, stages[-1].basis) == (limits, basis):
            continue
        if len(stages) == MOST_STAGES:
            # What is left out must not allow more than it would have, so it counts as if it had no grants.
            last = stages[-1].start
            least = own.at_most(when_spent) if any(each.end > last for each in closures) else own
            return (*stages[:-1], BudgetStage(last, least, Basis.POLICY))
        stages.append(BudgetStage(start, limits, basis))
    return tuple(stages)
