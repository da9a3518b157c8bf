"""A quota's coming limits. They are written ahead of time, so the guards switch with no operator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from gpuquota.budget.amounts import Units
from gpuquota.budget.limits import PolicyLimits
from gpuquota.model.periods import FOREVER

ALWAYS_IN_FORCE = 0  # the start of a step that is there only to say why today's limit is what it is


class Basis(StrEnum):
    """Why a limit is what it is."""

    POLICY = "policy"
    GRANT = "grant"
    HOURS_SPENT = "hours-spent"
    OFFER = "offer"  # under sharing: Optimistic, all that the team has free
    FALLBACK = "fallback"  # a team's namespace goes back to what is surely its own


@dataclass(frozen=True, slots=True)
class Step:
    """The limit from `start` until the next step."""

    start: int  # seconds since 1970, by the API server's clock
    limit: Units
    basis: Basis
    team: tuple[Fraction, Fraction] | None = None  # its budget and the ceiling by then, to word a refusal


Schedule = tuple[Step, ...]  # earliest first


def begun(schedule: Sequence[Step], now: float) -> Step | None:
    return next((step for step in reversed(schedule) if step.start <= now), None)


def side_schedule(schedule: Schedule, limit: Units, allowance: Units) -> Schedule:
    """For one of two quotas that share a limit. Each bears a fall in proportion, and gets half of a rise."""

    def part(own: int, now: int, then: int) -> int:
        return min(own, now) * then // now if then < now else min(own, now) + (then - now) // 2

    return tuple(
        replace(each, limit=type(limit)(map(part, allowance, limit, each.limit))) for each in schedule
    )


def hours_return_at(schedule: Sequence[Step], now: float) -> int | None:
    """While GPU-hours are spent: when there are more. None if there will be none."""
    return next(
        (step.start for step in schedule if step.start > now and step.basis != Basis.HOURS_SPENT), None
    )


class HoursSpentPeriod(NamedTuple):
    """A time in which the GPU-hours are spent, or are foreseen to be."""

    start: int
    end: int


class BudgetStage(NamedTuple):
    """The limits from `start` until the next stage."""

    start: int
    limits: PolicyLimits
    basis: Basis


BudgetStages = tuple[BudgetStage, ...]  # the first has begun already


def stage_at(stages: BudgetStages, moment: float) -> BudgetStage:
    return next(each for each in reversed(stages) if each.start <= moment)


def hours_spent_periods(schedule: Schedule) -> tuple[HoursSpentPeriod, ...]:
    """What a quota says of its hours, for when the ledger cannot be asked."""
    closures: list[HoursSpentPeriod] = []
    for step in schedule:
        is_closed = bool(closures) and closures[-1].end == FOREVER
        if step.basis == Basis.HOURS_SPENT and not is_closed:
            closures.append(HoursSpentPeriod(step.start, FOREVER))
        elif step.basis != Basis.HOURS_SPENT and is_closed:
            closures[-1] = HoursSpentPeriod(closures[-1].start, step.start)
    return tuple(closures)
