"""Where a namespace or team stands with its GPU-hours. Each of its quotas carries this for its users."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from gpuquota.budget.schedule import ALWAYS_IN_FORCE, HoursSpentPeriod
from gpuquota.model.meta import format_time, parse_time
from gpuquota.model.names import HOURS_REPORT
from gpuquota.model.periods import FOREVER
from gpuquota.model.records import Quota

_AMOUNTS = ("limit", "granted", "carried", "spent", "rate")
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"
_REPORT = re.compile(
    rf"at=({_TIME}) until=({_TIME}) "
    + " ".join(rf"{name}=(\d{{1,18}}\.\d{{6}})" for name in _AMOUNTS)
    + rf"(?: closed=({_TIME})/({_TIME}))?",
    re.ASCII,
)
_WARNING_TIME = 31 * 86400
_LOW = Fraction(1, 10)


@dataclass(frozen=True)
class HoursReport:
    """It stays true for as long as the same pods run, so steady use needs no new one."""

    at: int
    period_end: int
    limit: Fraction
    granted: Fraction
    carried: Fraction  # overspent in earlier periods
    spent: Fraction
    rate: Fraction  # hours an hour
    closure: HoursSpentPeriod | None = None  # the first, if it starts in this period

    @property
    def allowed(self) -> Fraction:
        return self.limit + self.granted - self.carried

    def spent_by(self, now: float) -> Fraction:
        return self.spent + self.rate * max(int(now) - self.at, 0) / 3600

    def left_at(self, now: float) -> Fraction:
        return max(self.allowed - self.spent_by(now), Fraction(0))

    def is_spent(self, now: float) -> bool:
        return self.closure is not None and self.closure.start <= now < self.closure.end

    def runs_out_at(self, now: float) -> int | None:
        return self.closure.start if self.closure and self.closure.start > max(now, ALWAYS_IN_FORCE) else None

    @property
    def returns_at(self) -> int | None:
        """When there are hours again, after they have run out."""
        return self.closure.end if self.closure and self.closure.end < FOREVER else None

    def is_running_out(self, now: float) -> bool:
        runs_out = self.runs_out_at(now)
        if self.is_spent(now) or (runs_out is not None and runs_out - now <= _WARNING_TIME):
            return True
        return self.left_at(now) <= _LOW * (self.limit + self.granted)

    @cached_property
    def urgency(self) -> tuple[int, float]:
        """The lowest is the closest to running out."""
        return self.closure.start if self.closure else FOREVER, float(self.left_at(self.at))

    @cached_property
    def text(self) -> str:
        amounts = " ".join(f"{name}={float(getattr(self, name)):.6f}" for name in _AMOUNTS)
        closed = f" closed={'/'.join(map(format_time, self.closure))}" if self.closure else ""
        return f"at={format_time(self.at)} until={format_time(self.period_end)} {amounts}{closed}"


def stored_hours(quota: Quota) -> HoursReport | None:
    if not (match := _REPORT.fullmatch(quota.reports.get(HOURS_REPORT, ""))):
        return None
    try:
        at, until, closes, opens = (int(parse_time(each) or 0) for each in match.group(1, 2, 8, 9))
    except ValueError:
        return None
    limit, granted, carried, spent, rate = map(Fraction, match.group(3, 4, 5, 6, 7))
    closure = HoursSpentPeriod(closes, opens) if match[8] else None
    return HoursReport(at, until, limit, granted, carried, spent, rate, closure)


def describe_hours(report: HoursReport, now: float) -> str:
    """For a condition or a finding, which are stored, so it has no figure that ticks."""
    allowed = format_hours(max(report.allowed, Fraction(0)))
    back = f"come back at {format_time(report.returns_at)}" if report.returns_at else "do not come back"
    if report.is_spent(now):
        return f"The GPU-hours are spent, and {back}."
    if runs_out := report.runs_out_at(now):
        return f"At this pace, the {allowed} GPU-hours run out at {format_time(runs_out)}, and {back}."
    share = "Less than a tenth" if report.is_running_out(now) else "More than a tenth"
    return f"{share} of the {allowed} GPU-hours is left."


def format_hours(hours: Fraction) -> str:
    return f"{float(hours):.2f}".rstrip("0").rstrip(".") if hours >= 1 or not hours else f"{float(hours):.3g}"
