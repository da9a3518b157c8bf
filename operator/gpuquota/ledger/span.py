"""The time that a report is about, from what the user wrote."""

import re
from contextlib import suppress
from datetime import date, datetime, tzinfo

from gpuquota.model.errors import InputError
from gpuquota.model.periods import CalendarPeriod, PeriodKind, midnight, period_at
from gpuquota.model.quantity import parse_duration

_PERIOD = re.compile(r"(\d{4})(?:-(?:[Qq]([1-4])|(\d\d)(?:-(\d\d))?))?", re.ASCII)
_YEARS = range(1971, 2100)


def parse_period(text: str, zone: tzinfo) -> CalendarPeriod:
    if (match := _PERIOD.fullmatch(text)) and int(match[1]) in _YEARS:
        year, quarter, month, day = match.groups()
        kind: PeriodKind = "Day" if day else "Month" if month else "Quarter" if quarter else "Year"
        with suppress(ValueError):
            first = date(int(year), int(quarter) * 3 if quarter else int(month or 1), int(day or 1))
            return period_at(kind, zone, midnight(first, zone))
    raise InputError(f"{text[:64]!r} is not a period; write one like 2026-11, 2026-11-03, 2026-Q4 or 2026")


def parse_bound(text: str, zone: tzinfo, now: float) -> int:
    """A date is its first second, and a duration is that long ago."""
    with suppress(InputError):
        return max(int(now - parse_duration(text)), 0)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.year not in _YEARS:
        raise InputError(f"{text[:64]!r} is not a time; write one like 2026-11-03, 2026-11-03T09:00 or 7d")
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if ":" in text and moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise InputError(
                f"daylight saving skips or repeats {text[:64]} in {zone}; add an offset, as in {moment.isoformat()}"
            )
    return int(moment.timestamp())
