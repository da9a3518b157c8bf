"""What the operator would write for a policy, against what is there now."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from gpuquota.api.policy import PolicySpec, parse_spec
from gpuquota.budget.admission import needs_key
from gpuquota.budget.annotations import (
    NO_EPOCH,
    QuotaRules,
    lasting_annotations,
    stored_budget,
    stored_notice,
    stored_rules,
)
from gpuquota.budget.schedule import Basis
from gpuquota.model import names
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, format_time
from gpuquota.model.records import Document, Namespace, Quota, Scope
from gpuquota.model.share import Share
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.render import Rendered
from gpuquota.policy.timed import timed_as_stored

Action = Literal["create", "update", "delete", "conflict", "none"]
_Facts = dict[tuple[str, str], str]  # by field and key

_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_NOTICE_ROUNDING = Fraction(1, 1000)


@dataclass(frozen=True, slots=True)
class Change:
    field: str
    key: str  # for the fields `hard` and `weight`
    before: str | None
    after: str | None


@dataclass(frozen=True, slots=True)
class QuotaPlan:
    namespace: str
    action: Action
    changes: tuple[Change, ...] = ()
    stored: Quota | None = None
    part: str = ""  # for a capped model's quota


@dataclass(frozen=True)
class PolicyPlan:
    rendered: Rendered
    action: Action | None  # of the policy itself; None where the stored policies were not seen
    changes: tuple[Change, ...]
    quotas: tuple[QuotaPlan, ...]
    notes: tuple[str, ...]
    model_quotas: tuple[QuotaPlan, ...] = ()

    @property
    def differs(self) -> bool:
        return self.action not in (None, "none") or any(
            each.action != "none" for each in (*self.quotas, *self.model_quotas)
        )


def split_policies(policies: Sequence[Document]) -> tuple[list[Document], list[Document]]:
    """Those to plan, and those that are stored. Only an object that came from a cluster has a uid."""
    written = [each for each in policies if not each.meta.uid]
    stored = [each for each in policies if each.meta.uid] if written else []
    proposed: dict[str, Document] = {}
    for policy in written or policies:
        first = proposed.setdefault(policy.meta.name, policy)
        if first.spec != policy.spec:
            raise InputError(
                f"{policy.meta.origin}: {policy.meta.ref} differs from the one at {first.meta.origin}; "
                "pass only one, or take metadata.uid out of the one to plan"
            )
    return list(proposed.values()), stored


def with_policies(snapshot: Snapshot, proposed: Sequence[Document]) -> Snapshot:
    """The cluster once these are applied: a class that a policy names is a GPU class for all of them."""
    policies = {each.meta.name: each for each in (*snapshot.policies, *proposed)}
    return replace(snapshot, policies=tuple(policies.values()))


def plan_policy(rendered: Rendered, snapshot: Snapshot, now: float = 0.0) -> PolicyPlan:
    """Raises InputError for a name that the API server would refuse."""
    if not _OBJECT_NAME.fullmatch(rendered.name):
        raise InputError("metadata.name: use lowercase letters and digits, with - or . between them")
    stored = next((each for each in snapshot.policies if each.meta.name == rendered.name), None)
    quota_name = names.quota_name(rendered.name)
    quotas = {each.meta.namespace: each for each in snapshot.quotas if each.meta.name == quota_name}
    selected, undecided, notes = _selection(rendered, snapshot, quotas)
    plans, timed = [], timed_as_stored(rendered, snapshot, quotas, selected, now)
    rendered = timed(None)
    if any(each.basis == Basis.GRANT for each in rendered.stages):
        notes.append("The budgets include grants: see `kubectl get gpugrants`.")
    for namespace in sorted((selected | quotas.keys()) - undecided):
        quota = quotas.get(namespace)
        if namespace in selected:
            plans.append(_plan_quota(timed(namespace), namespace, quota))
        elif quota and quota.policy == rendered.name:
            plans.append(QuotaPlan(namespace, "delete", _diff(_stored_facts(quota), {}), quota))

    action: Action | None = "create" if "GPUQuotaPolicy" in snapshot.complete else None
    changes: tuple[Change, ...] = ()
    if stored:
        before = _valid_spec(stored)
        action = "none" if before == rendered.spec else "update"
        changes = _diff(_policy_facts(before), _policy_facts(rendered.spec))
    elif action:
        changes = _diff({}, _policy_facts(rendered.spec))
    elif notice := next(filter(None, map(stored_notice, quotas.values())), None):
        shared = rendered.limits.team
        if shared is not None and abs(shared - notice.budget) > _NOTICE_ROUNDING:
            was, wanted = (describe_share(Share.of(each)) for each in (notice.budget, shared))
            action, changes = "update", (Change("team budget", "", was, wanted),)
    notes += _newly_counted(rendered, plans)
    return PolicyPlan(
        rendered,
        action,
        changes,
        tuple(plans),
        (*rendered.notes, *notes),
        tuple(_plan_model_quotas(rendered, snapshot, selected, undecided)),
    )


def _plan_model_quotas(
    rendered: Rendered, snapshot: Snapshot, selected: set[str], undecided: set[str]
) -> Iterator[QuotaPlan]:
    stored = {(each.meta.name, each.meta.namespace): each for each in snapshot.quotas}
    for part in rendered.parts:
        for namespace in sorted(selected):
            quota = stored.pop((names.quota_name(part.part), namespace), None)
            yield replace(_plan_quota(part, namespace, quota), part=part.part)
    for (_, namespace), quota in sorted(stored.items()):
        if quota.model and quota.policy == rendered.name and namespace not in undecided:
            yield QuotaPlan(namespace, "delete", _diff(_stored_facts(quota), {}), quota, quota.part or "")


def _newly_counted(rendered: Rendered, plans: Sequence[QuotaPlan]) -> list[str]:
    """Names that the stored quotas let pass as no GPUs, as after an upgrade or a new GPUClassification."""
    stored = [
        (each.stored, stored_rules(each.stored)) for each in plans if each.stored and each.action == "update"
    ]
    new = {
        names.key_subject(key)
        for quota, rules in stored
        for key in rendered.shares
        if rules.governs and key not in quota.hard and not needs_key(rules, key)
    }
    if not new:
        return []
    return [
        f"Newly counted: {', '.join(sorted(new))}. Pods that ask for these are admitted without charge today."
    ]


def _selection(
    rendered: Rendered, snapshot: Snapshot, quotas: Mapping[str, Quota]
) -> tuple[set[str], set[str], list[str]]:
    """The namespaces that get a quota, those of which nothing can be said, and what to tell the user."""
    seen = {each.meta.name: each for each in snapshot.namespaces}
    unseen, notes = sorted(rendered.listed - seen.keys()), []
    undecided = {name for name, each in seen.items() if each.meta.deleted_at is not None}
    complete = "Namespace" in snapshot.complete
    # Manifests say nothing of which namespaces exist. A dump does, and so does a quota in one.
    listing = complete or any(each.meta.uid for each in snapshot.namespaces)
    seen |= {name: Namespace(Meta("Namespace", name)) for name in unseen if not listing or name in quotas}
    if missing := [name for name in unseen if name not in seen]:
        notes.append(
            f"These namespaces were not found, and get a quota once they exist: {', '.join(missing)}."
        )
    if not complete and rendered.spec.namespace_selector is not None:
        undecided |= quotas.keys() - seen.keys()
        notes.append(
            f"The selector was tried only on the Namespaces in the files ({len(snapshot.namespaces)})."
        )
    selected = {name for name, each in seen.items() if rendered.selects(each)} - undecided
    return selected, undecided, notes


def _plan_quota(rendered: Rendered, namespace: str, quota: Quota | None) -> QuotaPlan:
    if quota and quota.part != rendered.part:
        return QuotaPlan(namespace, "conflict")
    budget = rendered.budget.gpus if rendered.limits.team is None and not rendered.split else None
    wanted = _facts(rendered.hard, replace(rendered.rules, budget=rendered.budget), budget, rendered.selector)
    wanted |= _enforcement(rendered.spec.warn_only, quota is not None and quota.warn_only)
    if quota is None:
        return QuotaPlan(namespace, "create", _diff({}, wanted))
    changes = _diff(_stored_facts(quota) | _enforcement(quota.warn_only, rendered.spec.warn_only), wanted)
    if not changes and not _is_as_written(rendered, quota):
        changes = (Change("metadata", "", "as it is", "as the operator writes it"),)
    return QuotaPlan(namespace, "update" if changes else "none", changes, quota)


def _enforcement(warn_only: bool, other_side: bool) -> _Facts:
    """Deny goes without saying, unless it changes."""
    return {("enforcement", ""): "Warn" if warn_only else "Deny"} if warn_only or other_side else {}


def _is_as_written(rendered: Rendered, quota: Quota) -> bool:
    """The operator's own test, less its moving state and the uid, which a manifest does not have."""
    stored = stored_budget(quota)
    allowance = stored.limit if stored and (rendered.limits.team is not None or rendered.split) else None
    still = replace(
        quota,
        hard={key: limit for key, limit in quota.hard.items() if key != names.RECOUNT_KEY},
        annotations=lasting_annotations(quota),
        owners=tuple(replace(each, uid=rendered.owner.uid) for each in quota.owners),
    )
    return rendered.matches(still, rendered.annotations_for(allowance))


def _stored_facts(quota: Quota) -> _Facts:
    rules = stored_rules(quota)
    return _facts(
        quota.hard, rules, None if rules.team or rules.epoch != NO_EPOCH else rules.ceiling, quota.all_scopes
    )


def _facts(
    hard: Mapping[str, Fraction] | Mapping[str, int],
    rules: QuotaRules,
    budget: Share | None,
    scopes: Sequence[Scope],
) -> _Facts:
    """A quota as the exact texts that a plan shows, so that equal texts mean no change."""
    facts = {("budget", ""): describe_share(budget)} if budget else {}
    if budget and rules.budget and (steps := [each for each in rules.schedule if each.start]):
        amounts = (describe_share(rules.budget.weights.in_gpus(each.limit)) for each in steps)
        facts["later budgets", ""] = ", ".join(
            f"{amount} from {format_time(each.start)}" for amount, each in zip(amounts, steps, strict=True)
        )
    if scopes:
        facts["scopes", ""] = "; ".join(describe_scope(each) for each in scopes)
    facts["names without a key", ""] = "refused" if rules.governs else "allowed"
    if rules.models:
        facts["models", ""] = ", ".join(each.name + " (capped)" * each.capped for each in rules.models.models)
        for model in rules.models.models:
            found = [*(value for _, values in model.selectors for value in values), *model.classes]
            facts[f"model {model.name}", ""] = ", ".join(found) or "none seen"
    if rules.strict:
        facts["strict", ""] = "true"
    if rules.free_classes:
        facts["classes that are not GPUs", ""] = ", ".join(sorted(rules.free_classes))
    for key in sorted(hard.keys() - {names.RECOUNT_KEY}):
        facts["hard", key] = str(hard[key])
        if rules.budget and key in rules.budget.weights.keys:
            facts["weight", key] = describe_share(rules.budget.weights.cost({key: 1}))
    return facts


def _policy_facts(spec: PolicySpec | None) -> _Facts:
    facts = _team_facts(spec) | _model_facts(spec)
    if spec and (hours := spec.gpu_hours):
        facts["GPU-hours", ""] = f"{hours.limit} ({hours.period}, {hours.time_zone or 'UTC'})"
        facts["budget once they are spent", ""] = describe_share(Share.of(hours.gpus_when_spent or 0))
    return facts


def _model_facts(spec: PolicySpec | None) -> _Facts:
    """A model's quota may hold only an allowance of its cap."""
    return {
        (f"{name} of model {rule.name}", ""): describe_share(Share.of(amount))
        for rule in (spec and spec.models) or ()
        for name, amount in (("cap", rule.gpus), ("team budget", rule.shared_gpus))
        if amount is not None
    }


def _team_facts(spec: PolicySpec | None) -> _Facts:
    """These are compared between policies: a team's quota holds the allowance of the moment."""
    if spec is None or spec.shared_gpus is None:
        return {}
    amounts = {"team budget": spec.shared_gpus, "ceiling": spec.gpus, "guarantee": spec.guaranteed_gpus}
    for member in spec.members or ():
        amounts[f"ceiling of {member.namespace}"] = member.gpus
        amounts[f"guarantee of {member.namespace}"] = member.guaranteed_gpus
    facts = {(name, ""): describe_share(Share.of(each)) for name, each in amounts.items() if each is not None}
    return facts | {("sharing", ""): "Optimistic"} if spec.optimistic else facts


def _valid_spec(policy: Document) -> PolicySpec | None:
    try:
        return parse_spec(policy.spec)
    except InputError:
        return None


def _diff(before: _Facts, after: _Facts) -> tuple[Change, ...]:
    def changes() -> Iterator[Change]:
        for field, key in sorted({**after, **before}, key=lambda fact: fact[1]):
            old, new = before.get((field, key)), after.get((field, key))
            if old != new:
                yield Change(field, key, old, new)

    return tuple(changes())


def describe_share(share: Share) -> str:
    if share.compute != share.memory:
        return f"{share.compute} compute, {share.memory} memory"
    return f"{share.compute} GPU" + ("" if 0 < share.compute <= 1 else "s")


def describe_scope(scope: Scope) -> str:
    values = f" {','.join(scope.values)}" if scope.values else ""
    return scope.name if scope.operator == "Exists" else f"{scope.name} {scope.operator}{values}"
