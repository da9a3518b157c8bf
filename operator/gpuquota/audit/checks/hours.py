"""HoursRunningOut."""

from collections.abc import Iterator

from gpuquota.audit.fixes import comment
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.annotations import stored_team_hint
from gpuquota.hours.report import describe_hours, stored_hours
from gpuquota.model.findings import Code, Finding, Severity


def hours_running_out(tenant: Tenant) -> Iterator[Finding]:
    for quota in tenant.quotas:
        report = stored_hours(quota) if quota.policy else None
        if report is None or tenant.now >= report.period_end or not report.is_running_out(tenant.now):
            continue
        is_shared = stored_team_hint(quota) is not None
        message = f"{'The team of policy' if is_shared else 'Policy'} {quota.policy}: {describe_hours(report, tenant.now)}"
        whom = "" if is_shared else f" -n {tenant.name}"
        fix = comment(
            f"Hold fewer GPUs, or ask for more: gpuquota grant {quota.policy}{whom} --gpu-hours N --for 7d"
        )
        yield Finding(Code.HOURS_RUNNING_OUT, Severity.WARNING, quota.meta, quota.policy or "", message, fix)
