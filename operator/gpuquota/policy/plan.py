"""What the operator would write for a policy, against what is there now."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal

from gpuquota.api.duration import exact_duration
from gpuquota.api.policy import PolicySpec, parse_spec
from gpuquota.budget.admission import needs_key
from gpuquota.budget.annotations import (
    NO_EPOCH,
    QuotaRules,
    stored_rules,
    stored_team_hint,
)
from gpuquota.budget.desired_quota import Rendered, is_current
from gpuquota.budget.schedule import Basis
from gpuquota.model import names
from gpuquota.model.errors import InputError
from gpuquota.model.meta import format_time
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Document, Quota, Scope
from gpuquota.model.share import Share
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.applying import PolicyQuotas, QuotaIndex
from gpuquota.users.plan import plan_facts, users_over_their_limit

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
    desired: Rendered | None = None  # None for a delete or a conflict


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


def plan_policy(rendered: Rendered, snapshot: Snapshot, index: QuotaIndex | None = None) -> PolicyPlan:
    """`index` is the snapshot's, to save making one for each policy.

    Raises InputError for a name that the API server would refuse.
    """
    if not _OBJECT_NAME.fullmatch(rendered.name):
        raise InputError("metadata.name: use lowercase letters and digits, with - or . between them")
    index = index or QuotaIndex(snapshot)
    wanted, quotas = PolicyQuotas(rendered, index), index.stored[names.quota_name(rendered.name)]
    rendered, stored = wanted.whole, index.policies.get(rendered.name)
    every = sorted(
        _plan_quotas(wanted, index),
        key=lambda each: (bool(each.part) and each.action == "delete", each.part, each.namespace),
    )
    plans, notes = [each for each in every if not each.part], list(_notes(wanted, snapshot))

    action: Action | None = "create" if "GPUQuotaPolicy" in snapshot.complete else None
    changes: tuple[Change, ...] = ()
    if stored:
        before = _valid_spec(stored)
        action = "none" if before == rendered.spec else "update"
        changes = _diff(_policy_facts(before), _policy_facts(rendered.spec))
    elif action or not any(each.stored for each in plans):
        changes = _diff({}, _policy_facts(rendered.spec))
    elif notice := next(filter(None, map(stored_team_hint, quotas.values())), None):
        shared = rendered.limits.team
        if shared is not None and abs(shared - notice.budget) > _NOTICE_ROUNDING:
            was, will_be = (describe_share(Share.of(each)) for each in (notice.budget, shared))
            action, changes = "update", (Change("team budget", "", was, will_be),)
    if not stored and not changes and (facts := _hours_facts(rendered.spec)):
        shown = "; ".join(f"{name}: {text}" for (name, _), text in facts.items())
        notes.append(f"{shown}. The stored policy was not read, so whether this is a change is unknown.")
    notes += _newly_counted(rendered, plans)
    notes += users_over_their_limit(rendered, wanted.selection.names, index.users)
    of_models = tuple(sorted((each for each in every if each.part), key=lambda each: each.action == "delete"))
    return PolicyPlan(rendered, action, changes, tuple(plans), (*rendered.notes, *notes), of_models)


def _plan_quotas(wanted: PolicyQuotas, index: QuotaIndex) -> Iterator[QuotaPlan]:
    policy = wanted.whole
    own = (*index.stored[names.quota_name(policy.name)].values(), *index.of_models[policy.name])
    left = {(each.part, each.meta.namespace): each for each in own if each.policy == policy.name}
    for namespace in wanted.selection.names:
        for each in wanted.of(namespace):
            left.pop((each.part, namespace), None)
            plan = _plan_quota(each, namespace, index.stored[names.quota_name(each.part)].get(namespace))
            yield replace(plan, part=each.part) if each.model else plan
    for (part, namespace), quota in left.items():
        if not index.namespaces.is_undecided(policy.spec, namespace):
            changes = _diff(_stored_facts(quota), {})
            yield QuotaPlan(namespace, "delete", changes, quota, part if part and quota.model else "")


def _notes(wanted: PolicyQuotas, snapshot: Snapshot) -> Iterator[str]:
    policy = wanted.whole
    if missing := sorted(wanted.selection.missing):
        yield f"These namespaces were not found, and get a quota once they exist: {', '.join(missing)}."
    if "Namespace" not in snapshot.complete and policy.spec.namespace_selector is not None:
        yield f"The selector was tried only on the Namespaces in the files ({len(snapshot.namespaces)})."
    if any(each.basis == Basis.GRANT for part in (policy, *policy.parts) for each in part.stages):
        yield "The budgets include grants: see `kubectl get gpugrants`."
    yield from dict.fromkeys(note for part in (policy, *policy.parts) for note in _rounded_down(part))


def _rounded_down(rendered: Rendered) -> Iterator[str]:
    """A quota holds a budget in whole units of the GPUs on offer."""
    limits, weights = rendered.limits, rendered.budget.weights
    amounts = {limits.team, limits.ceiling, *(each.ceiling for each in limits.members.values())}
    for gpus in sorted(filter(None, amounts)):
        held = weights.in_gpus(weights.in_units(Share.of(gpus)))
        if (usable := min(held.compute, held.memory)) < gpus:
            what = (
                f"The cap of {format_gpus(gpus)} on {rendered.model}"
                if rendered.model
                else f"The budget of {format_gpus(gpus)}"
            )
            yield f"{what} comes to {format_gpus(usable)}, because no GPU on offer is small enough to use the rest."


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


def _plan_quota(rendered: Rendered, namespace: str, quota: Quota | None) -> QuotaPlan:
    if quota and quota.part != rendered.part:
        return QuotaPlan(namespace, "conflict")
    if quota and is_current(rendered, _as_stored(quota, rendered)):
        return QuotaPlan(namespace, "none", (), quota, desired=rendered)
    budget = rendered.budget.gpus if rendered.limits.team is None and not rendered.split else None
    wanted = _facts(rendered.hard, replace(rendered.rules, budget=rendered.budget), budget, rendered.selector)
    wanted |= _enforcement(rendered.spec.warn_only, quota is not None and quota.warn_only)
    if quota is None:
        return QuotaPlan(namespace, "create", _diff({}, wanted), desired=rendered)
    changes = _diff(_stored_facts(quota) | _enforcement(quota.warn_only, rendered.spec.warn_only), wanted)
    metadata = Change("metadata", "", "as it is", "as the operator writes it")
    return QuotaPlan(namespace, "update", changes or (metadata,), quota, desired=rendered)


def _enforcement(warn_only: bool, other_side: bool) -> _Facts:
    """Deny goes without saying, unless it changes."""
    return {("enforcement", ""): "Warn" if warn_only else "Deny"} if warn_only or other_side else {}


def _as_stored(quota: Quota, rendered: Rendered) -> Quota:
    """Without a passing prompt to recount, and with what a manifest or a dump leaves out."""
    return replace(
        quota,
        hard={key: limit for key, limit in quota.hard.items() if key != names.RECOUNT_KEY},
        owners=tuple(replace(each, uid=rendered.owner.uid) for each in quota.owners),
        has_managed_fields=True,
    )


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
    if rules.surge:
        facts["surge", ""] = (
            f"{describe_share(Share.of(rules.surge.gpus))} for {exact_duration(rules.surge.seconds)}"
        )
    if rules.strict:
        facts["strict", ""] = "true"
    facts |= plan_facts(rules.per_user)
    if rules.free_classes:
        facts["classes that are not GPUs", ""] = ", ".join(sorted(rules.free_classes))
    for key in sorted(hard.keys() - {names.RECOUNT_KEY}):
        facts["hard", key] = str(hard[key])
        if rules.budget and key in rules.budget.weights.keys:
            facts["weight", key] = describe_share(rules.budget.weights.cost({key: 1}))
    return facts


def _policy_facts(spec: PolicySpec | None) -> _Facts:
    """What a policy's quotas do not show."""
    return _team_facts(spec) | _model_facts(spec) | _hours_facts(spec)


def _hours_facts(spec: PolicySpec | None) -> _Facts:
    if not spec or not (hours := spec.gpu_hours):
        return {}
    return {
        ("GPU-hours", ""): f"{hours.limit} ({hours.period}, {hours.time_zone or 'UTC'})",
        ("budget once they are spent", ""): describe_share(Share.of(hours.gpus_when_spent or 0)),
    }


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
