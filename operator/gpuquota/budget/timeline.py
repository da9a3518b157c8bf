"""A policy's limits from now on: where grants begin and end, and where GPU-hours run out and come back."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from gpuquota.api.grant import GrantSpec
from gpuquota.api.policy import PolicySpec
from gpuquota.budget.limits import PolicyLimits, limits_at
from gpuquota.budget.schedule import ALREADY, Basis, Schedule
from gpuquota.model.periods import FOREVER

# The guards read every step of a schedule. Those beyond are written as the earlier ones pass.
MOST_STAGES = 32


class Closure(NamedTuple):
    """A time in which the GPU-hours are spent, or are foreseen to be."""

    start: int
    end: int


class BudgetStage(NamedTuple):
    """The limits from `start` until the next stage."""

    start: int
    limits: PolicyLimits
    basis: Basis


BudgetStages = tuple[BudgetStage, ...]  # the first has begun already


def timeline(
    spec: PolicySpec,
    now: float,
    model: str | None = None,
    grants: Sequence[GrantSpec] = (),
    closures: Sequence[Closure] = (),
) -> BudgetStages:
    edges = {moment for each in grants for moment in (each.start or 0, each.until)}.union(*closures)
    own, stages = limits_at(spec, now, model), list[BudgetStage]()
    for start in (ALREADY, *sorted(each for each in edges if now < each < FOREVER)):
        moment = max(start, now)
        limits = limits_at(spec, moment, model, grants)
        basis = Basis.POLICY if limits == own else Basis.GRANT
        if spec.gpu_hours and any(each.start <= moment < each.end for each in closures):
            limits, basis = limits.at_most(spec.gpu_hours.gpus_when_spent or Fraction(0)), Basis.HOURS_SPENT
        if not stages or (stages[-1].limits, stages[-1].basis) != (limits, basis):
            stages.append(BudgetStage(start, replace(limits, changes_at=None), basis))
    if len(stages) > MOST_STAGES:
        # What is left out must not allow more than it would have, so it counts as if it had no grants.
        rest = stages[MOST_STAGES - 1 :]
        least = reduce(_no_higher, (each.limits for each in rest), own)
        stages[MOST_STAGES - 1 :] = [BudgetStage(rest[0].start, least, Basis.POLICY)]
    return tuple(stages)


def _no_higher(limits: PolicyLimits, other: PolicyLimits) -> PolicyLimits:
    return limits.at_most(max(other.team or Fraction(0), other.highest_ceiling or Fraction(0)))


def stage_at(stages: BudgetStages, moment: float) -> BudgetStage:
    return next(each for each in reversed(stages) if each.start <= moment)


def closures_in(schedule: Schedule) -> tuple[Closure, ...]:
    """What a quota says of its hours, for when the ledger cannot be asked."""
    closures: list[Closure] = []
    for step in schedule:
        is_closed = bool(closures) and closures[-1].end == FOREVER
        if step.basis == Basis.HOURS_SPENT and not is_closed:
            closures.append(Closure(step.start, FOREVER))
        elif step.basis != Basis.HOURS_SPENT and is_closed:
            closures[-1] = Closure(closures[-1].start, step.start)
    return tuple(closures)
