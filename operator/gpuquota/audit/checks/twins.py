"""NamesTwin: workloads that cannot create pods once a model's cap, or gpuquota, is removed."""

from collections.abc import Iterator

from gpuquota.audit.checks.workloads import templates
from gpuquota.audit.fixes import comment
from gpuquota.audit.tenant import Tenant
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.priority import twin_of
from gpuquota.model.snapshot import Snapshot


def named_twins(tenant: Tenant, snapshot: Snapshot) -> Iterator[Finding]:
    """A pod that exists needs its class no more, and may have it from the mutation."""
    is_gone = "GPUQuotaPolicy" in snapshot.complete and not any(
        each.spec.get("models") for each in snapshot.policies
    )
    for template in templates(tenant):
        name = template.spec.priority_class
        if template.pod or not (twin := twin_of(name)):
            continue
        message = (
            f"It names the PriorityClass {name}, which gpuquota keeps only while a policy caps {twin.model}. "
        )
        message += "None does, so" if is_gone else "Once that cap or gpuquota is removed,"
        message += " it cannot create or replace a pod."
        change = f"set {template.path}.priorityClassName to {twin.original}"
        change = change if twin.original else f"delete {template.path}.priorityClassName"
        fix = comment(f"{'To mend it' if is_gone else 'When you remove either'}, {change}.")
        severity = Severity.WARNING if is_gone else Severity.INFO
        yield Finding(Code.NAMES_TWIN, severity, template.about, name, message, fix)
