"""Pods that reach GPUs without asking for them, which no quota counts."""

from collections.abc import Iterator

from gpuquota.audit.checks.workloads import Template, templates
from gpuquota.audit.fixes import comment
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.scopes import matches_scopes
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.pods import Bypass


def unmetered_access(tenant: Tenant) -> Iterator[Finding]:
    specs = [each.spec for each in tenant.pods] + [
        spec for each in tenant.workloads for _, spec in each.templates
    ]
    if not any(spec.bypasses for spec in specs):
        return
    said = set()
    for template in templates(tenant):
        # Of pods whose maker was not seen, one speaks for all.
        speaker = (template.about.owner if template.pod else None) or template.about
        is_counted = template.spec.card_part and any(
            each.ceiling is not None and matches_scopes(template.spec, each.scopes)
            for each in (*tenant.limits, *tenant.trial_limits)
        )
        for bypass in template.spec.bypasses:
            if not (is_counted and bypass.container is None) and (speaker, bypass.setting) not in said:
                said.add((speaker, bypass.setting))
                yield _finding(template, bypass, speaker.kind == "DaemonSet")


def _finding(template: Template, bypass: Bypass, is_node_agent: bool) -> Finding:
    if bypass.container is None:
        message = (
            f"The pod asks KAI for part of a card with the annotation {bypass.setting}: {bypass.value}. "
            "KAI's reservation pod holds the card, so no ResourceQuota counts it."
        )
        fix = (
            "Give the namespace a GPUQuotaPolicy with a budget, which counts it, or limit it in KAI's queue."
            if template.spec.card_part
            else "Set its schedulerName. A GPUQuotaPolicy's budget then counts it; the default scheduler gives it no GPU."
        )
    else:
        reach = "every card of its node" if bypass.value == "all" else "the cards that it names"
        message = (
            f"Container {bypass.container} sets {bypass.setting}={bypass.value}, so where the GPU runtime honours "
            f"that, it reaches {reach}, and no quota counts them."
        )
        fix = f"Remove {bypass.setting} and ask for GPUs in resources.limits. If it is a node agent, silence this."
    # Device plugins and exporters need every card, and run no work on them.
    severity = Severity.INFO if is_node_agent else Severity.WARNING
    return Finding(Code.UNMETERED_ACCESS, severity, template.about, bypass.setting, message, comment(fix))
