"""Accelerators that are not GPUs, and that a namespace can take any number of."""

from collections.abc import Iterator
from fractions import Fraction

from gpuquota.audit.fixes import cap_fix, number, quota_fix
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.charges import total
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import key_subject


def uncapped_accelerators(tenant: Tenant) -> Iterator[Finding]:
    """A GPU quota says nothing of TPUs, so one is reported only if it is held, or its vendor's are limited."""
    accelerators = tenant.offers.accelerators
    if not accelerators or not tenant.name or not tenant.has_all_limits:
        return
    held = total(cost for pod, cost in tenant.charged if pod.node or pod.phase == "Running")
    for key in sorted(accelerators):
        if not tenant.is_unlimited(key):
            continue
        name, count, vendor = key_subject(key), held.get(key, Fraction(0)), key.partition("/")[0] + "/"
        beside = next((each for each in tenant.limits if any(k.startswith(vendor) for k in each.hard)), None)
        if beside:
            message = f"{name} is on offer and has no key, so pods can take any number"
            message += f"; {number(count)} already went that way." if count else "."
            fix = cap_fix(name, count) if beside.policy else quota_fix("Add a key:", {key: count})
            yield Finding(Code.UNCAPPED_RESOURCE, Severity.ERROR, beside.about, name, message, fix)
        elif count and tenant.meta.deleted_at is None:
            message = (
                f"The namespace holds {number(count)} {name}, and nothing limits how many more it takes. "
                "A budget of GPUs does not count it."
            )
            yield Finding(Code.NO_QUOTA, Severity.WARNING, tenant.meta, name, message, cap_fix(name, count))
