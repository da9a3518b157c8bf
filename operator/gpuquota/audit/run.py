"""All the checks together. The command runs them on everything; the operator, a namespace at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpuquota.audit.arrivals import Arrivals
from gpuquota.audit.checks.accelerators import uncapped_accelerators
from gpuquota.audit.checks.counts import (
    TeamPart,
    over_budget,
    team_over_budget,
    team_parts,
    unsynced_quotas,
    usage_drift,
)
from gpuquota.audit.checks.coverage import abandoned_keys, no_quota, scope_gaps, uncapped_resources
from gpuquota.audit.checks.dra import dra_findings
from gpuquota.audit.checks.fleet import fleet_findings
from gpuquota.audit.checks.gangs import oversized_gangs
from gpuquota.audit.checks.holders import stuck_holders
from gpuquota.audit.checks.hours import hours_running_out
from gpuquota.audit.checks.kai import lowered_priorities
from gpuquota.audit.checks.keys import check_keys
from gpuquota.audit.checks.kueue import KueueCheck, gated_pods
from gpuquota.audit.checks.layout import layout_mismatches
from gpuquota.audit.checks.models import model_mismatches, rival_names, uncounted_twins
from gpuquota.audit.checks.modifiers import modifier_keys
from gpuquota.audit.checks.queued import never_admitted
from gpuquota.audit.checks.rollouts import BlockedRollouts
from gpuquota.audit.checks.shadows import shadowed_budgets
from gpuquota.audit.checks.subscription import oversubscription
from gpuquota.audit.checks.twins import named_twins
from gpuquota.audit.checks.unclassified import unclassified_keys
from gpuquota.audit.checks.unmetered import unmetered_access
from gpuquota.audit.checks.users import user_findings
from gpuquota.audit.checks.workloads import check_workloads
from gpuquota.audit.embedded import EmbeddedQuotas, unjudged
from gpuquota.audit.keys import Fault
from gpuquota.audit.listed_kinds import listed_kinds, unchecked
from gpuquota.audit.offers import offers_of
from gpuquota.audit.policies import unwritten_limits
from gpuquota.audit.scheduler_caps import SchedulerQueues
from gpuquota.audit.slots import with_slots_explained
from gpuquota.audit.tenant import Tenant, tenants
from gpuquota.budget.annotations import snapshot_at
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.gpu_models.inventory import has_mutation
from gpuquota.kueue.queues import Queues
from gpuquota.model.findings import Finding
from gpuquota.model.meta import Meta
from gpuquota.model.share import NOTHING
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.applying import QuotaIndex
from gpuquota.policy.promises import promises_of
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.selection import valid_policies

FLAT_AFTER = 600.0


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]  # worst first, silenced ones too
    unchecked: list[str]
    problems: list[str]  # input that could not be used


def audit(
    snapshot: Snapshot,
    now: float,
    settings: FleetSettings | None = None,
    partial: bool = False,
    one_namespace: bool = False,
) -> Audit:
    """`partial`: the snapshot is from some of a set of files, so nothing follows from what is not in it.

    `one_namespace`: it lacks the other namespaces' pods, so what is free on a node is unknown.
    """
    snapshot, settings = snapshot_at(snapshot, now), settings or FleetSettings()
    inventory = inventory_of(snapshot, now, settings)
    embedded, queues = EmbeddedQuotas(snapshot), Queues(snapshot)
    snapshot = replace(snapshot, quotas=(*snapshot.quotas, *embedded.stand_ins))
    listed = listed_kinds(snapshot, partial)
    offers = offers_of(snapshot, inventory, listed)
    findings = [*fleet_findings(snapshot, inventory, offers), *dra_findings(snapshot, settings.drivers, now)]
    if listed.nodes and listed.pods and not one_namespace:
        findings += layout_mismatches(snapshot, inventory, now)
    if listed.nodes and not one_namespace:
        findings += oversubscription(snapshot, inventory, settings.drivers, now)
    gaps = dict.fromkeys(unchecked(snapshot, listed, partial))
    gaps |= dict.fromkeys((*embedded.unchecked(offers), *unjudged(snapshot), *snapshot.skipped))
    index = QuotaIndex(snapshot, inventory) if snapshot.policies and not listed.live else None
    unwritten = unwritten_limits(index, offers) if index else {}
    in_doubt = index.namespaces.in_doubt(spec for _, spec in valid_policies(snapshot)) if index else set()

    teams: dict[str, list[TeamPart]] = defaultdict(list)
    kueue, promises = KueueCheck(queues, offers), list(promises_of(snapshot))
    queued = [*queues.local_queues, *unwritten] if queues.cluster_queues else []
    schedulers, rollouts = SchedulerQueues(snapshot.custom), BlockedRollouts(snapshot.nodes)
    for tenant in tenants(snapshot, offers, now, queued):
        tenant.policy_limits = unwritten.get(tenant.name, [])
        tenant.queues = queues.of(tenant.name, tenant.namespace.labels if tenant.namespace else None)
        tenant.in_doubt = tenant.name in in_doubt or embedded.may_select(tenant)
        findings += quota_findings(tenant, Arrivals(), FLAT_AFTER, schedulers)
        findings += named_twins(tenant, snapshot)
        findings += [*check_workloads(tenant), *oversized_gangs(tenant, promises), *gated_pods(tenant)]
        findings += model_mismatches(tenant, has_mutation(snapshot))
        findings += lowered_priorities(tenant, (*tenant.limits, *tenant.trial_limits))
        findings += never_admitted(tenant, queues)
        rollouts.add(tenant)
        kueue.add(tenant)
        for name, part in team_parts(tenant).items():
            teams[name].append(part)
        if not listed.live:
            gaps |= dict.fromkeys(_doubts(tenant))
    findings += _team_findings(snapshot, teams)
    findings += [*kueue.findings(), *rollouts.findings()]
    in_files = [each.quota for each in index.unwritten()] if index else []
    findings += user_findings(snapshot, (*snapshot.quotas, *in_files))
    gaps |= dict.fromkeys(kueue.unchecked())
    problems = [*snapshot.problems, *(index.problems() if index else ())]
    return Audit(sorted(embedded.reported_once(findings), key=_position), list(gaps), problems)


def quota_findings(
    tenant: Tenant, arrivals: Arrivals, flat_after: float, schedulers: SchedulerQueues | None = None
) -> Iterator[Finding]:
    yield from check_keys(tenant)
    yield from modifier_keys(tenant)
    yield from unclassified_keys(tenant)
    yield from uncapped_resources(tenant)
    yield from uncapped_accelerators(tenant)
    yield from unmetered_access(tenant)
    yield from abandoned_keys(tenant, arrivals, flat_after)
    yield from scope_gaps(tenant)
    yield from with_slots_explained(no_quota(tenant, schedulers), tenant)
    yield from unsynced_quotas(tenant)
    yield from usage_drift(tenant)
    yield from with_slots_explained(over_budget(tenant), tenant)
    yield from hours_running_out(tenant)
    yield from shadowed_budgets(tenant)
    yield from uncounted_twins(tenant)
    yield from rival_names(tenant)
    yield from stuck_holders(tenant)


def _team_findings(snapshot: Snapshot, teams: Mapping[str, list[TeamPart]]) -> Iterator[Finding]:
    policies = {each.meta.name: each.meta for each in snapshot.policies}
    for name, parts in teams.items():
        # The members disagree while a new budget is being written.
        budget = max(part.budget for part in parts)
        yield from team_over_budget(
            policies.get(name) or Meta("GPUQuotaPolicy", name),
            budget,
            sum((part.use for part in parts), NOTHING),
        )


def _doubts(tenant: Tenant) -> Iterator[str]:
    offers = tenant.offers
    if tenant.in_doubt and not tenant.name:
        yield "policies against objects that name no namespace: pass -n"
    elif tenant.in_doubt:
        yield "policies with a namespaceSelector: the files lack some Namespace's labels"
    if offers.kubernetes is None and offers.served and tenant.limits:
        yield "whether a key for a class's extended resource limits claims: pass --kubernetes-version"
    if not offers.listed.nodes and any(
        offers.key(key).fault is Fault.HAMI for each in tenant.quotas for key in each.hard
    ):
        yield "whether HAMi runs, which alone enforces its limits. keys: the files hold no Node from a cluster"


def _position(finding: Finding) -> tuple[object, ...]:
    origin = finding.about.origin
    return *finding.order, origin.file if origin else "", (origin.line or 0) if origin else 0, finding.message
