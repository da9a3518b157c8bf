"""What a policy's status says of its GPU-hours."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from gpuquota.api.fields import GpuHours
from gpuquota.api.hours import HoursStatus
from gpuquota.budget.limits import PolicyLimits
from gpuquota.hours.report import HoursReport, format_hours
from gpuquota.model.meta import format_time
from gpuquota.model.periods import FOREVER

HoursReports = Mapping[str | None, HoursReport]  # by namespace; None is the team


def closest_to_running_out(reports: HoursReports) -> tuple[str | None, HoursReport]:
    name = min(reports, key=lambda name: (reports[name].urgency, name or ""))
    return name, reports[name]


@lru_cache(maxsize=1024)
def hours_status(report: HoursReport, namespace: str | None = None) -> HoursStatus:
    runs_out = report.runs_out_at(report.at)
    return HoursStatus(
        namespace=namespace,
        as_of=format_time(report.at),
        limit=format_hours(report.limit),
        granted=format_hours(report.granted) if report.granted else None,
        carried=format_hours(report.carried) if report.carried else None,
        spent=format_hours(report.spent),
        left=format_hours(report.left_at(report.at)),
        period_end=format_time(report.period_end) if report.period_end < FOREVER else None,
        runs_out_at=format_time(runs_out) if runs_out else None,
        returns_at=format_time(report.returns_at) if report.returns_at else None,
    )


def with_spent_hours(limits: PolicyLimits, terms: GpuHours | None, reports: HoursReports) -> PolicyLimits:
    """The whole policy's limits, with those of the namespaces whose own hours are spent."""
    spent = [name for name, report in reports.items() if name and report.is_spent(report.at)]
    if terms is None or not spent:
        return limits
    lowered = limits.at_most(terms.gpus_when_spent or Fraction(0))
    return replace(limits, members={**limits.members, **{name: lowered.of(name) for name in spent}})
