"""How many GPUs one account held over time. Amounts are whole parts of a GPU, and times whole seconds."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from fractions import Fraction
from functools import lru_cache
from itertools import islice, pairwise
from operator import sub
from typing import NamedTuple

from gpuquota.model.periods import FOREVER, PeriodKind, period_at

PARTS = 2**6 * 3**2 * 5**2 * 7 * 11 * 13  # in a GPU; every usual share is a whole number of these
HOUR, DAY = 3600, 86400
LONGEST_TOTAL = 32 * DAY  # in a statement's details; any other is of a day at most
LARGEST_TOTAL = 2**63 - 1
# Where, around the start of a month in UTC, it starts in other time zones.
_MONTH_STARTS = range(-14 * HOUR, 12 * HOUR)

Cuts = Callable[[int], int]  # the next moment that no total may span


def as_parts(gpus: Fraction) -> int:
    return round(gpus * PARTS)


def as_hours(part_seconds: Fraction | int) -> Fraction:
    return Fraction(part_seconds, PARTS * HOUR)


def next_cut(moment: int, zone: tzinfo, created: int = 0) -> int:
    """The next moment that no total may span, so that the usual periods stay exact.

    The namespace's creation is one, because the hours before it are another team's.
    """
    cuts = _cuts(moment // DAY, zone)
    cut = cuts[bisect_right(cuts, moment)]
    return created if moment < created < cut else cut


@lru_cache(maxsize=4096)
def _cuts(day: int, zone: tzinfo) -> list[int]:
    start, end = day * DAY, (day + 1) * DAY
    local = period_at("Day", zone, start).end
    months = [each for each in (start, end) if datetime.fromtimestamp(each, UTC).day == 1]
    hours = (month + offset for month in months for offset in _MONTH_STARTS[::HOUR])
    return sorted(
        (end, local, period_at("Day", zone, local).end, *hours, *(each + 12 * HOUR for each in months))
    )


def next_period(moment: int, kind: PeriodKind, zones: tuple[tzinfo, ...]) -> int:
    """The next start of a day or a month, in UTC or any of the zones."""
    ends = _period_ends(moment // DAY, kind, zones)
    return ends[bisect_right(ends, moment)]


@lru_cache(maxsize=4096)
def _period_ends(day: int, kind: PeriodKind, zones: tuple[tzinfo, ...]) -> list[int]:
    """Of every period that holds a part of that day in UTC."""
    moments = range(day * DAY, (day + 1) * DAY + 1, DAY // 2)
    return sorted({period_at(kind, zone, each).end for zone in (UTC, *zones) for each in moments})


class Held(NamedTuple):
    part_seconds: Fraction | int
    estimated: Fraction | int  # of those: from totals that lie only partly in the time asked for


class HeldSeries:
    """The sum of exact changes of level, and of totals into which older changes were folded."""

    __slots__ = ("_amounts", "_ends", "_longest", "_starts", "changes")

    def __init__(self) -> None:
        self.changes: dict[int, int] = {}  # from this second on, so many parts more
        # Arrays, because two years of a thousand namespaces are a million totals.
        self._starts, self._ends, self._amounts = array("I"), array("I"), array("q")
        self._longest = DAY  # no total is longer

    @classmethod
    def of_totals(cls, starts: list[int], ends: list[int], amounts: list[int]) -> "HeldSeries":
        """They must be in order."""
        series = cls()
        series._starts, series._ends, series._amounts = (
            array("I", starts),
            array("I", ends),
            array("q", amounts),
        )
        series._longest = max([DAY, *map(sub, ends, starts)])
        return series

    def __bool__(self) -> bool:
        return bool(self.changes or self._amounts)

    @property
    def total_count(self) -> int:
        return len(self._amounts)

    @property
    def start(self) -> int:
        """Its first moment. It must not be empty."""
        return min([*self._starts[:1], *self.changes])

    @property
    def end(self) -> int:
        """The last moment at which anything is recorded."""
        return max([*self._ends, *self.changes])

    @property
    def is_by_month(self) -> bool:
        return self._longest > DAY

    def change(self, moment: int, parts: int) -> None:
        if total := self.changes.pop(moment, 0) + parts:
            self.changes[moment] = total

    def level(self, moment: int) -> int:
        return sum(parts for since, parts in self.changes.items() if since <= moment)

    def totals(self) -> Iterator[tuple[int, int, int]]:
        """(start, end, part-seconds), by start."""
        return zip(self._starts, self._ends, self._amounts, strict=True)

    def totals_from(self, since: int, until: int) -> Iterator[tuple[int, int, int]]:
        """Those that start between two moments."""
        inside = slice(bisect_left(self._starts, since), bisect_left(self._starts, until))
        return zip(self._starts[inside], self._ends[inside], self._amounts[inside], strict=True)

    def add_total(self, start: int, end: int, amount: int) -> None:
        index, self._longest = bisect_right(self._starts, start), max(self._longest, end - start)
        while amount:
            piece = max(-LARGEST_TOTAL, min(amount, LARGEST_TOTAL))
            self._starts.insert(index, start)
            self._ends.insert(index, end)
            self._amounts.insert(index, piece)
            amount -= piece

    def held(self, since: int, until: int) -> Held:
        """The last level lasts for ever."""
        if until <= since:
            return Held(0, 0)
        exact = sum(parts * (until - max(at, since)) for at, parts in self.changes.items() if at < until)
        first, last = bisect_left(self._starts, since - self._longest), bisect_left(self._starts, until)
        # Totals that start well inside cannot stick out.
        inner = bisect_left(self._starts, since)
        outer = max(inner, bisect_left(self._starts, until - self._longest))
        exact += sum(self._amounts[inner:outer])
        estimated: Fraction | int = 0
        for index in (*range(first, inner), *range(outer, last)):
            start, end, amount = self._starts[index], self._ends[index], self._amounts[index]
            inside = min(end, until) - max(start, since)
            if inside == end - start:
                exact += amount
            elif inside > 0:
                estimated += Fraction(amount * inside, end - start)
        return Held(exact + estimated, estimated)

    def fold(self, before: int, cut_after: Cuts) -> None:
        """Turns what was held before a moment into totals."""
        old = sorted(at for at in self.changes if at < before)
        level = 0
        for start, stop in pairwise([*old, before]):
            level += self.changes.pop(start)
            while level and start < stop:
                end = min(stop, cut_after(start))
                self._add_to_total(start, end, level * (end - start), cut_after)
                start = end
        self.change(before, level)

    def _add_to_total(self, start: int, end: int, amount: int, cut_after: Cuts) -> None:
        index = bisect_right(self._starts, start) - 1
        is_beside = index >= 0 and end <= cut_after(self._starts[index])
        if is_beside and abs(self._amounts[index] + amount) <= LARGEST_TOTAL:
            self._ends[index] = max(end, self._ends[index])
            self._amounts[index] += amount
        else:
            self.add_total(start, end, amount)

    def add(self, other: "HeldSeries", until: int | None = None) -> None:
        """With `until`, the other's level falls to nothing then."""
        for at, parts in other.changes.items():
            if until is None or at < until:
                self.change(at, parts)
        if until is not None:
            self.change(until, -other.level(until - 1))
        if self._starts and other._starts and other._starts[0] < self._starts[-1]:
            for total in other.totals():
                self.add_total(*total)
        else:
            self._starts += other._starts
            self._ends += other._ends
            self._amounts += other._amounts
            self._longest = max(self._longest, other._longest)

    def merged(self, cut_after: Cuts, before: int = FOREVER) -> "HeldSeries":
        """A copy with one total from each cut to the next, as far as they begin before a moment."""
        starts: list[int] = []
        ends: list[int] = []
        amounts: list[int] = []
        cut, count = 0, bisect_left(self._starts, before)
        for start, end, amount in islice(self.totals(), count):
            if end <= cut and abs(amounts[-1] + amount) <= LARGEST_TOTAL:
                ends[-1], amounts[-1] = max(end, ends[-1]), amounts[-1] + amount
            else:
                cut = cut_after(start)
                starts.append(start)
                ends.append(end)
                amounts.append(amount)
        merged = HeldSeries.of_totals(starts, ends, amounts)
        if count < len(self._starts):
            merged.add(self._from(count))
        merged.changes = dict(self.changes)
        return merged

    def _from(self, index: int) -> "HeldSeries":
        rest = HeldSeries()
        rest._starts, rest._ends = self._starts[index:], self._ends[index:]
        rest._amounts, rest._longest = self._amounts[index:], self._longest
        return rest

    def ended(self, moment: int) -> "HeldSeries":
        """A copy whose level falls to nothing then."""
        copy = HeldSeries()
        copy.add(self, moment)
        return copy

    def cut_by(self, moment: int) -> list[tuple[int, int, int]]:
        """The totals that lie on both sides of it."""
        return [each for each in self.totals_from(moment - self._longest, moment) if each[1] > moment]

    def after(self, since: int, prorate: bool = True) -> "HeldSeries":
        """Without what was held before. Of a total that began before, a part is kept, or none."""
        rest = self._from(bisect_left(self._starts, since))
        for at, parts in self.changes.items():
            rest.change(max(at, since), parts)
        for start, end, amount in self.cut_by(since) if prorate else ():
            rest.add_total(since, end, amount * (end - since) // (end - start))
        return rest
