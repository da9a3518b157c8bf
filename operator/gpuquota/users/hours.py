"""When a user's GPU-hours run out and come back, and how to say so to someone who has only the refusal."""

from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from gpuquota.api.fields import GpuHours
from gpuquota.hours.balance import LimitHistory, Spent, balance, opening
from gpuquota.hours.report import format_hours
from gpuquota.model.periods import FOREVER, time_zone


class HoursOutlook(NamedTuple):
    returns_at: int | None  # None: hours are left. FOREVER: they do not come back
    changes_at: int  # when to look again, if the same pods go on


def outlook(terms: GpuHours, history: LimitHistory, spent: Spent, rate: Fraction, now: int) -> HoursOutlook:
    opened = opening([*(each for each in history if each[0] <= now), (now, terms)], (), spent, now)
    report, closures = balance(terms, opened, spent, rate, now)
    if closures and closures[0].start <= now:
        # While pods run on, the overspend can put the return off by a period.
        return HoursOutlook(closures[0].end, report.period_end)
    return HoursOutlook(None, min(closures[0].start, report.period_end) if closures else report.period_end)


def describe_terms(terms: GpuHours) -> str:
    each = "" if terms.period == "Once" else f" a {terms.period.lower()}"
    return f"{format_hours(terms.limit)} GPU-hour{'s' * (terms.limit != 1)}{each}"


def describe_return(terms: GpuHours, moment: int) -> str:
    if moment >= FOREVER:
        return "do not come back"
    then = datetime.fromtimestamp(moment, time_zone(terms.time_zone))
    return f"come back on {then:%A} {then.day} {then:%B %Y} at {then:%H:%M} ({terms.time_zone or 'UTC'})"
