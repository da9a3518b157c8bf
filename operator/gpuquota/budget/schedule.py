"""A quota's coming limits. They are written ahead of time, so the guards switch with no operator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction

from gpuquota.budget.amounts import Units

ALREADY = 0  # the start of a step that is there only to say why today's limit is what it is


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
