"""TwinLowersPriority: KAI Scheduler takes a twin's 0 in place of its own default for the workload's kind."""

from collections.abc import Iterable, Iterator

from gpuquota.audit.checks.workloads import Template, templates
from gpuquota.audit.fixes import comment
from gpuquota.audit.limits import Limit
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.scopes import matches_scopes
from gpuquota.gpu_models import admission as rules
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.priority import original_of

# KAI's own PriorityClasses, and which of them each kind gets. A ReplicaSet stands for its Deployment.
_SERVICE, _INTERACTIVE, _OTHER = ("inference", 125), ("build", 100), ("train", 50)
_DEFAULTS = {"Deployment": _SERVICE, "ReplicaSet": _SERVICE, "Service": _SERVICE, "Notebook": _INTERACTIVE}
_NOT_PREEMPTIBLE_FROM = 100


def lowered_priorities(tenant: Tenant, limits: Iterable[Limit]) -> Iterator[Finding]:
    with_models, said = [each for each in limits if each.models], set()
    for template in templates(tenant) if with_models else ():
        # Of pods whose maker was not seen, one speaks for all.
        maker = template.about.owner if template.pod else None
        model = next(filter(None, (_capped_model(template, each) for each in with_models)), None)
        if model is None or (maker or template.about) in said:
            continue
        said.add(maker or template.about)
        label, value = _DEFAULTS.get((maker or template.about).kind, _OTHER)
        message = (
            f"On the capped model {model}, a pod of KAI Scheduler without a PriorityClass gets priority 0 in place of "
            f"{value}{', so KAI may preempt it' * (value >= _NOT_PREEMPTIBLE_FROM)}. "
            f"The label priorityClassName: {label}, on it or its workload, prevents that."
        )
        fix = f"{comment('KAI prefers this label to the twin:')}\nmetadata:\n  labels:\n    priorityClassName: {label}"
        yield Finding(Code.TWIN_LOWERS_PRIORITY, Severity.WARNING, template.about, model, message, fix)


def _capped_model(template: Template, limit: Limit) -> str | None:
    """The first on which it could have the twin for having no class."""
    spec, table = template.spec, limit.models
    if not (table and spec.ranked_by_kind and rules.is_subject(table, spec)) or original_of(
        spec.priority_class
    ):
        return None
    if (
        not matches_scopes(spec, limit.scopes) or "" not in table.priorities
    ):  # or the cluster has a default class
        return None
    found = rules.possible_models(table, spec)
    return next((each.name for each in found if each.capped), None)
