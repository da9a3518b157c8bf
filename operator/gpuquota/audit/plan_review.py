"""What applying some policies would do: each one's plan, who it affects, and findings about the result."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from gpuquota.audit.checks.kai import lowered_priorities
from gpuquota.audit.checks.shadows import shadows
from gpuquota.audit.checks.subscription import oversubscription
from gpuquota.audit.limits import Limit, limit_of_quota
from gpuquota.audit.listed_kinds import listed_kinds
from gpuquota.audit.offers import Offers, offers_of
from gpuquota.audit.policies import limit_of_desired
from gpuquota.audit.tenant import tenants
from gpuquota.budget.charges import Holders
from gpuquota.fleet.inventory import FleetSettings, Inventory
from gpuquota.gpu_models.inventory import has_mutation
from gpuquota.gpu_models.use import Occupants
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.findings import Finding
from gpuquota.model.meta import Meta
from gpuquota.model.records import Document
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.applying import QuotaIndex, as_quota
from gpuquota.policy.impact import Impact, Use, impacts, team_use
from gpuquota.policy.model_plan import ModelImpact, model_impacts, refused_replacements
from gpuquota.policy.plan import PolicyPlan, plan_policy, with_policies
from gpuquota.policy.recall import inventory_of, named_classes
from gpuquota.policy.removal import Removal, removals, uncovered
from gpuquota.policy.render import render
from gpuquota.policy.selection import valid_policies
from gpuquota.schedule.grants import obstacle, policy_missing


@dataclass(frozen=True)
class Planned:
    plan: PolicyPlan
    impacts: Sequence[Impact]
    team: Use | None
    members: int
    guaranteed: Fraction = Fraction(0)  # to all the members together
    models: Sequence[ModelImpact] = ()

    @classmethod
    def of(cls, plan: PolicyPlan, impacts: Sequence[Impact]) -> "Planned":
        team = None if plan.rendered.spec.shared_gpus is None else team_use(impacts)
        guaranteed = plan.rendered.limits.promised(each.namespace for each in impacts)
        return cls(plan, impacts, team, len(impacts), guaranteed)

    def within(self, namespace: str) -> "Planned":
        """The team's total still counts every namespace."""
        quotas = tuple(each for each in self.plan.quotas if each.namespace == namespace)
        impacts = [each for each in self.impacts if each.namespace == namespace]
        of_models = tuple(each for each in self.plan.model_quotas if each.namespace == namespace)
        plan = replace(self.plan, quotas=quotas, model_quotas=of_models)
        return replace(
            self,
            plan=plan,
            impacts=impacts,
            models=[each for each in self.models if each.namespace == namespace],
        )


@dataclass(frozen=True)
class PlanContext:
    removed: Sequence[Removal] = ()
    locked_out: Collection[str] = ()
    findings: Sequence[Finding] = ()
    limits: Mapping[str, Sequence[Limit]] | None = None  # by namespace, once all is applied

    def within(self, namespace: str) -> "PlanContext":
        removed = (
            replace(each, quotas=tuple(quota for quota in each.quotas if quota.meta.namespace == namespace))
            for each in self.removed
        )
        return replace(
            self,
            removed=[each for each in removed if each.quotas],
            locked_out=[each for each in self.locked_out if each == namespace],
            findings=[each for each in self.findings if each.about.namespace in ("", namespace)],
        )

    def limited_by(self, namespace: str) -> list[str]:
        found = (self.limits or {}).get(namespace, ())
        return sorted({f"GPUQuotaPolicy/{each.policy}" if each.policy else each.about.ref for each in found})


@dataclass(frozen=True)
class PlanReview:
    planned: Sequence[Planned]
    context: PlanContext
    warnings: Sequence[str]
    refused: Sequence[str]  # why a policy could not be planned


def review_plan(
    proposed: Sequence[Document], snapshot: Snapshot, settings: FleetSettings, prune: bool
) -> PlanReview:
    """`prune`: the policies that are not proposed are removed."""
    now, after = snapshot.now, with_policies(replace(snapshot, policies=()) if prune else snapshot, proposed)
    inventory, index = inventory_of(after, now, settings), QuotaIndex(snapshot)
    holders, occupants, mutates = Holders(snapshot, now), Occupants(snapshot), has_mutation(snapshot)
    named = named_classes(after) - named_classes(snapshot)
    warnings = [
        f"naming the class {name} makes it a GPU class, which every other policy then limits too"
        for name in sorted(named & inventory_of(snapshot, now, settings).free_classes if named else ())
    ]
    warnings += _idle_grants(index, after, {each.meta.name for each in proposed})
    planned, refused = [], []
    for policy in proposed:
        try:
            plan = plan_policy(render(policy, inventory, snapshot.kubernetes), snapshot, index)
        except GpuquotaError as error:
            refused.append(f"{policy.meta.origin or 'the cluster'}: {policy.meta.ref}: {error}")
        else:
            plan = replace(plan, notes=(*plan.notes, *refused_replacements(plan, occupants, mutates, now)))
            by_model = tuple(model_impacts(plan, occupants, now))
            planned.append(replace(Planned.of(plan, impacts(plan, holders)), models=by_model))
    removed = list(removals(snapshot, proposed)) if prune else []
    context = _context([each.plan for each in planned], removed, snapshot, after, inventory, settings)
    return PlanReview(planned, context, warnings, refused)


def _idle_grants(index: QuotaIndex, after: Snapshot, proposed: Collection[str]) -> Iterator[str]:
    """Among the grants in the files and those of the proposed policies, each that would add nothing."""
    specs = {policy.meta.name: spec for policy, spec in valid_policies(after)}
    policies = {each.meta.name for each in after.policies}
    for meta, grant in index.grants:
        if grant.until <= after.now or not (meta.origin or grant.policy in proposed):
            continue
        spec, name, found = specs.get(grant.policy), grant.namespace, None
        if grant.policy not in policies and "GPUQuotaPolicy" not in after.unread:
            found = policy_missing(grant)
        elif spec and not (name and index.namespaces.is_undecided(spec, name)):
            found = obstacle(grant, spec, index.namespaces.find(name) if name else None)
        if found:
            where = "" if after.is_live else " among these files"
            yield f"{meta.ref} adds nothing{where}. {found.message}"


def _context(
    plans: Sequence[PolicyPlan],
    removed: Sequence[Removal],
    snapshot: Snapshot,
    after: Snapshot,
    inventory: Inventory,
    settings: FleetSettings,
) -> PlanContext:
    now, listed = snapshot.now, listed_kinds(snapshot)
    offers = offers_of(snapshot, inventory, listed)
    planned = _planned_limits(plans, offers)
    changing = {*(each.rendered.name for each in plans), *(each.policy for each in removed)}
    limits: dict[str, list[Limit]] = defaultdict(list)
    for quota in snapshot.quotas:
        if quota.policy not in changing and not quota.model and (limit := limit_of_quota(quota, offers)):
            limits[quota.meta.namespace].append(limit)
    trials = {each.rendered.name for each in plans if each.rendered.spec.warn_only}
    findings: list[Finding] = []
    for namespace, own in sorted(planned.items()):
        staying, enforced = list(limits[namespace]), [each for each in own if each.policy not in trials]
        limits[namespace] += enforced
        findings += [*shadows(own, limits[namespace]), *shadows(staying, enforced)]
    for tenant in tenants(snapshot, offers, now):
        findings += lowered_priorities(tenant, planned.get(tenant.name, ()))
    if listed.nodes:
        findings += oversubscription(after, inventory, settings.drivers, now)
    audible = [each for each in findings if not each.silenced]
    return PlanContext(removed, sorted(uncovered(snapshot, plans, removed)), audible, limits)


def _planned_limits(plans: Sequence[PolicyPlan], offers: Offers) -> dict[str, list[Limit]]:
    planned = defaultdict(list)
    for plan in plans:
        for each in plan.quotas:
            if each.desired:
                about, quota = (
                    Meta("GPUQuotaPolicy", plan.rendered.name, each.namespace),
                    as_quota(each.desired, each.namespace),
                )
                planned[each.namespace].append(limit_of_desired(about, each.desired, quota, offers))
    return planned
