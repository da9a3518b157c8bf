"""How many GPU-hours are left, and when they run out and come back.

Nothing here is stored. It all follows from the ledger, so a crash or a second leader cannot change it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from gpuquota.api.fields import GpuHours
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, HoursSpentPeriod
from gpuquota.hours.report import HoursReport
from gpuquota.model.periods import FOREVER, CalendarPeriod

PERIODS_REMEMBERED = 120  # an overspend from before is forgiven
_PERIODS_FORESEEN = 4
_LONGEST_DEBT = 400  # in periods; a longer one is reported as having no end
_NOTHING = Fraction(0)

Spent = Callable[[int, int], Fraction]  # rated hours between two times
LimitHistory = Sequence[tuple[int, GpuHours | None]]  # spec.gpuHours from each time on, oldest first


class HoursGrant(NamedTuple):
    """An edited grant is several of these with one uid, one after another."""

    uid: str
    namespace: str | None
    hours: Fraction
    start: int
    end: int


@dataclass
class Opening:
    """What a period takes over from those before."""

    period: CalendarPeriod
    carried: Fraction = _NOTHING
    unused: dict[HoursGrant, Fraction] = field(default_factory=dict)  # by when they end


def opening(history: LimitHistory, grants: Iterable[HoursGrant], spent: Spent, now: int) -> Opening:
    """Only time under a limit of today's period and time zone can leave a debt."""
    since, terms = _present_run(history, spent)
    periods = [terms.period_at(now)]
    while periods[-1].start > since and len(periods) <= PERIODS_REMEMBERED:
        periods.append(terms.period_at(periods[-1].start - 1))
    live = (each for each in grants if each.end > max(each.start, periods[-1].start))
    unused, carried = {each: each.hours for each in sorted(live, key=lambda each: each.end)}, _NOTHING
    for period in reversed(periods[1:]):
        limit = next(each.limit for at, each in reversed(history) if each and at < period.end) - carried
        limit += _settle(unused, limit, spent, period.start, period.end)
        owed = max(spent(*period) - limit, _NOTHING)
        carried = owed - _draw(unused, owed, period.end)
    return Opening(periods[0], carried, unused)


def balance(
    terms: GpuHours, opened: Opening, spent: Spent, rate: Fraction, now: int
) -> tuple[HoursReport, tuple[HoursSpentPeriod, ...]]:
    """`rate` is in hours an hour. The closures are those to expect if it stays the same."""
    period, unused = opened.period, dict(opened.unused)
    drawn = _settle(unused, terms.limit - opened.carried, spent, period.start, now)
    so_far = spent(period.start, now)
    granted = drawn + sum((left for each, left in unused.items() if each.start <= now), _NOTHING)
    own = terms.limit - opened.carried + drawn - so_far
    closures = tuple(_joined(_foresee(terms, own, unused, rate, now)))
    first = closures[0] if closures and closures[0].start < period.end else None
    return HoursReport(now, period.end, terms.limit, granted, opened.carried, so_far, rate, first), closures


def _present_run(history: LimitHistory, spent: Spent) -> tuple[int, GpuHours]:
    """A time without a limit ends it only if it outlasted a period and hours were spent in it."""
    since, terms = history[-1]
    assert terms is not None
    until = since
    for at, each in reversed(history):
        if each is None:
            if terms.period_at(at).end <= until and spent(at, until):
                break
        elif (each.period, each.time_zone or "UTC") == (terms.period, terms.time_zone or "UTC"):
            since = at
        else:
            break
        until = at
    return since, terms


def _settle(
    unused: dict[HoursGrant, Fraction], limit: Fraction, spent: Spent, since: int, until: int
) -> Fraction:
    """Takes out the grants that have ended. Returns what they paid for: the rest of them lapses."""
    drawn = _NOTHING
    for grant in [each for each in unused if each.end <= until]:
        drawn += _use(unused, grant, spent(since, grant.end) - limit - drawn)
        del unused[grant]
    return drawn


def _draw(unused: dict[HoursGrant, Fraction], owed: Fraction, before: int) -> Fraction:
    drawn = _NOTHING
    for grant in (each for each in unused if each.start < before):
        drawn += _use(unused, grant, owed - drawn)
    return drawn


def _use(unused: dict[HoursGrant, Fraction], grant: HoursGrant, wanted: Fraction) -> Fraction:
    """Returns what it pays. An edit of the grant does not give that again."""
    paid = min(unused[grant], max(wanted, _NOTHING))
    for each in unused if paid else ():
        if each.uid == grant.uid:
            unused[each] = max(unused[each] - paid, _NOTHING)
    return paid


def _foresee(
    terms: GpuHours, own: Fraction, unused: dict[HoursGrant, Fraction], rate: Fraction, now: int
) -> Iterator[HoursSpentPeriod]:
    """Only what has been overspent so far delays a reopening, since the pods may end at any moment."""
    moment, period_end, periods = now, terms.period_at(now).end, 1
    while moment < FOREVER:
        edges = (edge for each in unused for edge in (each.start, each.end) if edge > moment)
        until = min((period_end, *edges))
        left = own + sum(hours for each, hours in unused.items() if each.start <= moment)
        if left <= 0 and (periods > _LONGEST_DEBT or not (terms.limit or unused)):
            yield HoursSpentPeriod(ALWAYS_IN_FORCE if moment == now else moment, FOREVER)
            return
        if left <= 0:
            yield HoursSpentPeriod(ALWAYS_IN_FORCE if moment == now else moment, until)
        elif periods > _PERIODS_FORESEEN:
            return
        else:
            wanted = rate * (until - moment) / 3600
            if wanted > left and (closes := moment + ceil(left * 3600 / rate)) < until:
                yield HoursSpentPeriod(closes, until)
            own -= min(wanted, left)
        moment = until
        for grant in [each for each in unused if each.end <= moment]:
            own += _use(unused, grant, -own)
            del unused[grant]
        if moment == period_end < FOREVER:
            owed = max(-own, _NOTHING)
            own = terms.limit - owed + _draw(unused, owed, moment)
            period_end, periods = terms.period_at(moment).end, periods + 1


def _joined(closures: Iterable[HoursSpentPeriod]) -> list[HoursSpentPeriod]:
    joined: list[HoursSpentPeriod] = []
    for each in closures:
        if joined and joined[-1].end == each.start:
            joined[-1] = HoursSpentPeriod(joined[-1].start, each.end)
        else:
            joined.append(each)
    return joined
