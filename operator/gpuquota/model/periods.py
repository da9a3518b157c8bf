"""Calendar periods in a time zone, as seconds since 1970."""

from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from gpuquota.model.errors import InputError

PeriodKind = Literal["Day", "Week", "Month", "Quarter", "Year", "Once"]

FOREVER = 253_370_764_800  # the year 9999
_MONTHS = {"Month": 1, "Quarter": 3, "Year": 12}


class CalendarPeriod(NamedTuple):
    start: int
    end: int  # the next period's start


@cache
def time_zone(name: str | None) -> tzinfo:
    if name in (None, "UTC"):
        return UTC
    # ZoneInfo alone would also take localtime, which differs between machines.
    if name == "localtime" or name not in _zone_names():
        raise InputError(f"{name!r:.64} is not a time zone; write one like UTC or Europe/Paris")
    return ZoneInfo(name)


@cache
def _zone_names() -> set[str]:
    return available_timezones()


def midnight(day: date, zone: tzinfo) -> int:
    """The day's first second, also where daylight saving skips or repeats 00:00."""
    return int(datetime.combine(day, time(), zone).timestamp())


def months_after(day: date, months: int) -> date:
    """The first of a later month, or of an earlier one."""
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month + 1, 1)


def period_at(kind: PeriodKind, zone: tzinfo, moment: float) -> CalendarPeriod:
    """The period that holds the moment. A week starts on Monday, and Once lasts from 0 to FOREVER."""
    if kind == "Once":
        return CalendarPeriod(0, FOREVER)
    day = datetime.fromtimestamp(moment, zone).date()
    if kind == "Day":
        first, after = day, day + timedelta(1)
    elif kind == "Week":
        first = day - timedelta(day.weekday())
        after = first + timedelta(7)
    else:
        first = months_after(day, -((day.month - 1) % _MONTHS[kind]))
        after = months_after(first, _MONTHS[kind])
    return CalendarPeriod(midnight(first, zone), midnight(after, zone))
