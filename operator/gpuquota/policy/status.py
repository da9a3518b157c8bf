"""What is known about a policy in; its conditions and status out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from gpuquota.api.base import Condition
from gpuquota.api.conditions import Verdict, conditions_of
from gpuquota.api.status import NamespaceStatus, PolicyStatus, Reason
from gpuquota.api.trial import TrialStatus
from gpuquota.api.usage import PolicyUsage
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.limits import PolicyLimits
from gpuquota.gpu_models.status import model_statuses, namespace_models, uncounted_notes
from gpuquota.gpu_models.use import UseByModel
from gpuquota.hours.report import describe_hours
from gpuquota.hours.status import HoursReports, closest_to_running_out, hours_status
from gpuquota.model.findings import Code, Finding
from gpuquota.model.names import quota_name
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Document
from gpuquota.model.share import NOTHING
from gpuquota.model.wording import some
from gpuquota.policy.namespaces import NamespaceRow, NamespaceTable, State

MOST_NAMESPACES = 100
MOST_NOTES = 20

SYNC_PATIENCE = 30.0


PROBING = Verdict(
    "Unknown", Reason.PROBING, "Checking that the budget guard refuses a charge over the budget."
)
WARN_ONLY = Verdict(
    "False",
    Reason.WARN_ONLY,
    "enforcement is Warn, so nothing is refused. `gpuquota status` shows what would have been.",
)
_AT_REST = (Reason.ENFORCED, Reason.NO_NAMESPACES, Reason.WARN_ONLY)
_HOURS_UNKNOWN = Verdict(
    "Unknown",
    Reason.SYNCING,
    "The ledger has not been read, so the quotas close and open as was last foreseen. "
    "If this lasts, run `kubectl apply -k crds` and read the operator's log.",
)
_UNJUDGED = Verdict("Unknown", Reason.NOT_CHECKED, "The rules have not been applied yet.")
_IN_PROGRESS = (Reason.SYNCING, Reason.PROBING)


@dataclass(frozen=True, slots=True)
class Facts:
    policy: Document
    rendered: Rendered | None
    namespaces: NamespaceTable
    invalid: str = ""  # what is wrong with the spec; `rendered` is then from the last good one, if any
    unreadable: str = ""  # why the operator's view of the cluster is out of date
    unreadable_objects: Sequence[str] = ()  # a line for each, in its namespaces or in none
    guards: Verdict | None = None  # what stands in the way of trusting the guards
    missing: Collection[str] = ()  # listed namespaces that do not exist
    pending: bool = False  # some namespaces have not been looked at, or allowances are not in place
    unguaranteed: int = 0
    reclaiming: Verdict | None = None
    audited: bool = False
    worst_finding: Finding | None = None
    usage: PolicyUsage | None = None
    last_good_spec: Mapping[str, Any] | None = None
    trial: TrialStatus | None = None
    hours: HoursReports = field(default_factory=dict)
    hours_unknown: bool = False  # the policy has gpuHours, and the ledger cannot tell what is spent
    parts: tuple["Facts", ...] = ()  # of the capped models' quotas
    model_use: Mapping[str, UseByModel] = field(default_factory=dict)  # by namespace
    fleet: Verdict | None = None  # why the fleet may not bear all the guarantees
    users: Verdict | None = None  # whether each is within their limit
    name_is_taken: bool = False  # of a model's part, by a policy


def policy_status(facts: Facts, now: float) -> PolicyStatus:
    table, spec = facts.namespaces, facts.rendered.spec if facts.rendered else None
    shared = spec is not None and spec.shared_gpus is not None
    limits = facts.rendered.limits if facts.rendered else None
    fullest = table.fullest[1] if table.fullest else ""
    budget = (limits.team if shared else limits.of(fullest).ceiling) if limits else None
    total = None if facts.unreadable else table.total
    used = None if total is None else total.gpus if shared else table.fullest[0] if table.fullest else None
    closest = closest_to_running_out(facts.hours) if facts.hours else None
    parts = [each.rendered for each in facts.parts if each.rendered]
    models = (
        model_statuses(facts.rendered, parts, facts.model_use, table.active, total)
        if facts.rendered
        else iter(())
    )
    notes = [*uncounted_notes(facts.model_use), *facts.rendered.notes] if facts.rendered else []
    return PolicyStatus(
        observed_generation=facts.policy.generation,
        conditions=_conditions(facts, now),
        budget=None if budget is None else format_gpus(budget),
        used=None if used is None else format_gpus(used),
        total_used=format_gpus(total.gpus) if total else None,
        gpu_hours=hours_status(closest[1], closest[0]) if closest else None,
        namespace_count=table.active,
        namespaces=[_describe(row, shared, facts) for row in table.first(MOST_NAMESPACES)] or None,
        models=list(models) or None,
        notes=notes[:MOST_NOTES] or None,
        trial=facts.trial,
        usage=facts.usage,
        last_good_spec=dict(facts.last_good_spec) if facts.last_good_spec else None,
    )


def stored_last_good_spec(policy: Document) -> Mapping[str, Any] | None:
    """None if the status has missed a generation, because the quotas may follow that one."""
    is_recent = policy.status.get("observedGeneration") in (policy.generation, policy.generation - 1)
    return policy.status.get("lastGoodSpec") if is_recent else None


def _describe(row: NamespaceRow, shared: bool, facts: Facts) -> NamespaceStatus:
    hours = facts.hours
    return NamespaceStatus(
        name=row.namespace,
        state=row.state.value,
        used=format_gpus(row.used.gpus) if row.used else None,
        compute=str(row.used.compute) if row.used else None,
        memory=str(row.used.memory) if row.used else None,
        allowance=format_gpus(min(row.limit.compute, row.limit.memory)) if shared and row.limit else None,
        models=namespace_models(facts.model_use.get(row.namespace)),
        gpu_hours=hours_status(hours[row.namespace]) if row.namespace in hours else None,
    )


def _conditions(facts: Facts, now: float) -> list[Condition]:
    found = [_enforced(each, now) for each in (facts, *facts.parts)]
    # The policy is in force once all its quotas are. What needs a person comes before what needs time.
    enforced = min(found, key=lambda each: (each.reason in _AT_REST, each.reason in _IN_PROGRESS))
    ready = enforced.reason in (Reason.ENFORCED, Reason.WARN_ONLY, Reason.NO_NAMESPACES)
    working = enforced.reason in _IN_PROGRESS

    def because(holds: bool) -> Verdict:
        return Verdict("True" if holds else "False", enforced.reason, enforced.message)

    verdicts = {
        "Ready": because(ready),
        "Reconciling": because(working),
        "Stalled": because(not ready and not working),
        "Enforced": enforced,
        "QuotasHealthy": _healthy(facts),
        "WithinBudget": _within_every_budget(facts),
        "WithinHours": _within_hours(facts),
        "WithinUserLimits": facts.users,
        "NamespacesFound": _found(facts),
        "Guaranteed": _guaranteed(facts),
        "Reclaiming": facts.reclaiming or _UNJUDGED
        if facts.rendered and facts.rendered.spec.reclaim
        else None,
    }
    return conditions_of(facts.policy, verdicts, now)


def _enforced(facts: Facts, now: float) -> Verdict:
    table, quota = (
        facts.namespaces,
        quota_name(facts.rendered.part if facts.rendered else facts.policy.meta.name),
    )
    if facts.unreadable:
        message = (
            f"{facts.unreadable}. The quotas stay as they are until the operator can read the cluster again."
        )
        return Verdict("Unknown", Reason.CLUSTER_UNREADABLE, message)
    if facts.invalid or facts.rendered is None:
        meanwhile = "the last good spec stays in force" if facts.rendered else "any quotas stay as they are"
        return Verdict("False", Reason.INVALID_SPEC, f"{facts.invalid}. Until then, {meanwhile}.")
    if facts.name_is_taken:
        message = (
            f"The policy {facts.rendered.part} takes the name of the quota for model {facts.rendered.model}. "
            "Rename that policy."
        )
        return Verdict("False", Reason.CONFLICT, message)
    if names := table.by_state[State.CONFLICT]:
        message = (
            f"A quota named {quota} that gpuquota did not create is in {some(names)}. Delete or rename it."
        )
        return Verdict("False", Reason.CONFLICT, message)
    if names := table.by_state[State.WRITE_FAILED]:
        message = f"Cannot write {quota} in {some(names)}: {table.rows[next(iter(names))].detail}"
        return Verdict("False", Reason.WRITE_FAILED, message)
    if not table.active and not facts.pending:
        return Verdict(
            "Unknown", Reason.NO_NAMESPACES, "No namespace matches yet. Each gets its quota when it does."
        )
    if facts.guards and facts.guards != PROBING:
        return facts.guards
    if lines := facts.unreadable_objects:
        others = f" So it is with {len(lines) - 1} more." if len(lines) > 1 else ""
        message = (
            f"{lines[0]:.600}.{others} The quotas still bind, and nothing that depends on it is freed or lent. "
            "Correct or delete it."
        )
        return Verdict("Unknown", Reason.OBJECT_UNREADABLE, message)
    syncing = table.by_state[State.SYNCING]
    if syncing and now - next(iter(syncing.values())) >= SYNC_PATIENCE:
        message = (
            f"Kubernetes has not synced {quota} in {some(syncing)}. Check that kube-controller-manager runs."
        )
        return Verdict("False", Reason.QUOTA_NOT_SYNCED, message)
    if syncing or facts.pending:
        return Verdict(
            "False", Reason.SYNCING, "Waiting for the quotas to be written, and for Kubernetes to sync them."
        )
    if facts.hours_unknown:
        return _HOURS_UNKNOWN
    if facts.rendered.spec.warn_only:
        return WARN_ONLY
    tested = "" if facts.rendered.spec.ceiling is None else ", and the budget guard refused a test charge"
    return facts.guards or Verdict(
        "True", Reason.ENFORCED, f"The quotas are synced and the guards in place{tested}."
    )


def _healthy(facts: Facts) -> Verdict:
    if finding := facts.worst_finding:
        where = f"{finding.about.ref} in {finding.about.namespace or finding.about.name}"
        return Verdict("False", finding.code, f"{where}: {finding.message} Run `gpuquota audit` for the fix.")
    if not facts.audited or facts.unreadable:
        return Verdict("Unknown", Reason.NOT_CHECKED, "The quotas have not been checked yet.")
    return Verdict("True", Reason.HEALTHY, "No dead or stale GPU quota is in the policy's namespaces.")


def _within_every_budget(facts: Facts) -> Verdict | None:
    found = filter(None, map(_within_budget, (facts, *facts.parts)))
    return min(found, key=lambda each: ("False", "Unknown", "True").index(each.status), default=None)


def _within_budget(facts: Facts) -> Verdict | None:
    if facts.rendered is None or facts.rendered.limits.ceiling is None:
        return None
    spec, limits, table = facts.rendered.spec, facts.rendered.limits, facts.namespaces
    over = _over_its_ceiling(limits, table)
    if (
        limits.team is not None
        and (table.known_total - sum(table.surges.values(), NOTHING)).gpus > limits.team
    ):
        over = ("The team", table.known_total.gpus, limits.team)
    if over:
        what = f"GPUs of model {facts.rendered.model}" if facts.rendered.model else "GPUs"
        message = (
            f"{over[0]} holds {format_gpus(over[1])} {what}, above the budget of {format_gpus(over[2])}. "
            f"{_consequence(facts)}; new GPU pods and claims {'would be' if spec.warn_only else 'are'} refused "
            "until enough have finished."
        )
        return Verdict("False", Reason.OVER_BUDGET, message)
    if table.total is None or facts.unreadable:
        return Verdict("Unknown", Reason.NOT_CHECKED, "The use of some namespaces is not known yet.")
    apart = ", apart from an update's surge" if table.surges else ""
    return Verdict("True", Reason.WITHIN_BUDGET, f"No namespace holds more than the budget{apart}.")


def _consequence(facts: Facts) -> str:
    rules = facts.rendered.spec.reclaim if facts.rendered else None
    return "reclaim.overBudget applies to any excess" if rules and rules.over_budget else "Nothing is evicted"


def _within_hours(facts: Facts) -> Verdict | None:
    if facts.hours_unknown:
        return Verdict("Unknown", Reason.NOT_CHECKED, _HOURS_UNKNOWN.message)
    if not facts.hours:
        return None
    spent = sorted(name or "The team" for name, each in facts.hours.items() if each.is_spent(each.at))
    name, report = closest_to_running_out(facts.hours)
    message = f"{name or 'The team'}: {describe_hours(report, report.at)}"
    if not spent:
        return Verdict("True", Reason.HOURS_LEFT, message)
    others = f" They are spent in {some(spent)}." if len(spent) > 1 else ""
    return Verdict(
        "False", Reason.HOURS_SPENT, f"{message}{others} {_consequence(facts)}. A GPUGrant adds more."
    )


def _over_its_ceiling(limits: PolicyLimits, table: NamespaceTable) -> tuple[str, Fraction, Fraction] | None:
    """A namespace, its use and its ceiling. Of those with the usual ceiling, only the fullest need be looked at."""
    for used, name in table.fullest_first(len(limits.members) + len(table.surges) + 1):
        if (ceiling := limits.of(name).ceiling) is not None and used - table.rows[name].surge.gpus > ceiling:
            return name, used, ceiling
    for name, (ceiling, _) in limits.members.items():
        if (
            (row := table.rows.get(name))
            and row.used
            and ceiling is not None
            and (row.used - row.surge).gpus > ceiling
        ):
            return name, row.used.gpus, ceiling
    return None


def _found(facts: Facts) -> Verdict | None:
    if facts.rendered is None:
        return None
    if facts.missing:
        message = f"No such namespace: {some(facts.missing)}. Create it, or correct spec.namespaces."
        return Verdict("False", Reason.NAMESPACE_MISSING, message)
    members = (each.namespace for each in facts.rendered.spec.members or ())
    if not facts.pending and (strangers := [name for name in members if name not in facts.namespaces.rows]):
        message = f"spec.members is for {some(strangers)}, which the policy does not select. Check the name and its labels."
        return Verdict("False", Reason.NAMESPACE_MISSING, message)
    if names := facts.namespaces.by_state[State.TERMINATING]:
        message = f"Being deleted: {some(names)}. Nothing can be created there, so its quota is left alone."
        return Verdict("False", Reason.NAMESPACE_TERMINATING, message)
    return Verdict("True", Reason.ALL_FOUND, "Every namespace that the policy names exists.")


def _guaranteed(facts: Facts) -> Verdict | None:
    limits, table = facts.rendered.limits if facts.rendered else None, facts.namespaces
    if limits is None or limits.team is None or not (limits.guarantee or limits.promised(limits.members)):
        return None
    leaving = table.by_state[State.TERMINATING]
    own = [name for name in limits.members if name in table.rows and name not in leaving]
    promised = limits.promised(own) + (limits.guarantee or 0) * (table.active - len(own))
    if promised > limits.team:
        have = "some" if own or not limits.guarantee else limits.team // limits.guarantee
        message = (
            f"The guarantees add up to {format_gpus(promised)} GPUs, above sharedGPUs, so only "
            f"{have} namespaces have theirs. Lower guaranteedGPUs or raise sharedGPUs."
        )
        return Verdict("False", Reason.GUARANTEES_EXCEED_BUDGET, message)
    if facts.fleet and Code.OVERSUBSCRIBED not in facts.policy.meta.silenced:
        return facts.fleet
    if facts.unguaranteed or facts.pending:
        message = "Some namespaces do not have their guarantee yet. They get it first, as GPUs come free."
        return Verdict("False", Reason.GUARANTEE_PENDING, message)
    return Verdict("True", Reason.GUARANTEES_HELD, "Every namespace has its guarantee.")
