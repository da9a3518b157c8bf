"""ModelMismatch and TwinNotCounted: what a policy's `models` would refuse, and the lines that mend it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

from gpuquota.audit.checks.workloads import Template, templates
from gpuquota.audit.fixes import comment, pod_spec_fix
from gpuquota.audit.limits import Limit
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.model_table import ModelTable
from gpuquota.budget.scopes import matches_scopes
from gpuquota.gpu_models import admission as rules
from gpuquota.gpu_models.admission import ModelFault
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import class_key
from gpuquota.model.pods import PodSpec
from gpuquota.model.priority import Twin, original_of

_MUTATION_HELPS = (ModelFault.UNNAMED, ModelFault.WRONG_CLASS)


def model_mismatches(tenant: Tenant, mutates: bool | None) -> Iterator[Finding]:
    """`mutates`: whether the cluster has gpuquota's mutation; None if that is unknown."""
    for limit in (*tenant.limits, *tenant.trial_limits):
        if limit.models:
            yield from _claims(tenant, limit, limit.models)
            for template in templates(tenant):
                if not template.pod and matches_scopes(template.spec, limit.scopes):
                    yield from _pod(template, tenant, limit, limit.models, mutates)


def _pod(
    template: Template, tenant: Tenant, limit: Limit, table: ModelTable, mutates: bool | None
) -> Iterator[Finding]:
    spec, original = template.spec, original_of(template.spec.priority_class)
    if any(each.role == "bare" for each in spec.containers):  # its controller writes the rest of the pod
        return
    if not tenant.offers.listed.live and not original.startswith("system-"):  # files may lack the class
        table = replace(table, priorities=(*table.priorities, original))
    elif not original and "" not in table.priorities and template.sample:  # admission adds the default class
        spec = replace(spec, priority_class=original_of(template.sample.priority_class))
    if not (found := rules.pod_fault(table, spec)):
        return
    fault, subject = found
    # Without nodes, nothing tells which models a pod could get.
    knows_models = any(each.offers for each in table.models)
    is_mended = bool(rules.mutation_candidates(table, spec)) or (
        not knows_models and fault in _MUTATION_HELPS
    )
    if is_mended and mutates:
        return
    message = rules.describe_fault(limit.policy or "", fault, subject)
    if is_mended and mutates is None:
        message += " It is refused unless the cluster has gpuquota's mutation."
    is_sure = not (is_mended and mutates is None) and not limit.warn_only and limit in tenant.limits
    fix = _fix(template.path, table, spec, fault)
    yield Finding(
        Code.MODEL_MISMATCH,
        Severity.ERROR if is_sure else Severity.WARNING,
        template.about,
        limit.policy or "",
        message,
        fix,
    )


def _fix(path: str, table: ModelTable, spec: PodSpec, fault: ModelFault) -> str:
    if remedy := rules.remedy(fault):
        return comment(remedy)
    offered = rules.offered_models(table, spec)
    model = offered[0] if offered else table.models[0]
    others = f" (or {', '.join(each.name for each in offered[1:])})" if offered[1:] else ""
    note = f"For the model {model.name}{others}"
    if not model.selectors and rules.confined_to(table, spec.scheduling) is None:
        note += f", select {table.labels[0]} with the value that `gpuquota inventory` shows"
    settings = rules.settings_for(model, table, spec)
    return pod_spec_fix(path, f"{note}:", settings) if settings else comment(f"{note}.")


def _claims(tenant: Tenant, limit: Limit, table: ModelTable) -> Iterator[Finding]:
    usable = [f"{each.classes[0]} for {each.name}" for each in table.models if each.classes]
    advice = (
        f"Use the class {', or '.join(usable)}."
        if usable
        else "Use a class of one model: see `gpuquota classes`."
    )
    unmade = (each for each in tenant.claims if not (each.meta.uid or each.allocations))
    for claim in () if limit.scopes else (*tenant.claim_templates, *unmade):
        for name in rules.closed_classes(
            table, [each for each in claim.cost if class_key(each) in limit.hard]
        ):
            message = rules.describe_fault(limit.policy or "", ModelFault.OPEN_CLASS, name)
            severity = Severity.ERROR if limit in tenant.limits else Severity.WARNING
            yield Finding(Code.MODEL_MISMATCH, severity, claim.meta, name, message, comment(advice))


def rival_names(tenant: Tenant) -> Iterator[Finding]:
    """A pod has one PriorityClass, so two policies can count a model only if they call it the same."""
    reported = set()
    for one, other in permutations((*tenant.limits, *tenant.trial_limits), 2):
        if not one.models or not other.models or (one.scopes and other.scopes):
            continue
        for ours, theirs in _called_otherwise(one.models, other.models):
            if (pair := frozenset({(one.policy, ours), (other.policy, theirs)})) in reported:
                continue
            reported.add(pair)
            message = (
                f"Policy {one.policy} calls a capped model {ours}, and policy {other.policy} calls the same cards "
                f"{theirs}. No PriorityClass satisfies both, so every pod on them is refused."
            )
            severity = Severity.WARNING if one.warn_only or other.warn_only else Severity.ERROR
            fix = comment("Give the model the same name in both policies.")
            yield Finding(Code.MODEL_MISMATCH, severity, one.about, ours, message, fix)


def _called_otherwise(table: ModelTable, other: ModelTable) -> Iterator[tuple[str, str]]:
    for model in (each for each in table.models if each.capped):
        known = [(label, value) for label, values in model.selectors for value in values]
        written = [
            (table.labels[0], "-".join(each.words)) for each in table.rules if each.model == model.name
        ]
        for label, value in known or written:
            theirs = other.named(other.model_of(label, value))
            if theirs and theirs.name != model.name and (theirs.capped or other.named(model.name)):
                yield model.name, theirs.name


def uncounted_twins(tenant: Tenant) -> Iterator[Finding]:
    tables = [table for each in tenant.quotas if each.policy and (table := stored_rules(each).models)]
    tables += [each.models for each in tenant.policy_limits if each.models]
    for quota in (each for each in tenant.quotas if tables and not each.policy):
        scopes = [each for each in quota.all_scopes if each.name == "PriorityClass"]
        named = {
            value
            for each in scopes
            for value in each.values
            if original_of(value) == value and not value.startswith("system-")
        }
        twins = {
            Twin(model.name, each).name
            for table in tables
            for model in table.models
            if model.capped
            for each in (*table.priorities, *named)
        }
        if missing := sorted(
            name for name in twins if scopes and rules.slips_past(scopes, PodSpec((), priority_class=name))
        ):
            message = (
                f"It limits PriorityClasses by name, and does not treat {missing[0]} as its original, so pods that "
                "it would misjudge are refused on capped GPU models."
            )
            fix = comment(
                f"In spec.scopeSelector, list each twin wherever its original is: {', '.join(missing[:8])}."
            )
            yield Finding(Code.TWIN_NOT_COUNTED, Severity.WARNING, quota.meta, missing[0], message, fix)
