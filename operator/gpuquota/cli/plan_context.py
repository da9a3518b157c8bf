"""The parts of a plan that depend on more than one policy: removals, lockouts, and findings about the result."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import click

from gpuquota.audit.checks.kai import lowered_priorities
from gpuquota.audit.checks.shadows import shadows
from gpuquota.audit.checks.subscription import oversubscription
from gpuquota.audit.limits import Limit, limit_of_policy, limit_of_quota
from gpuquota.audit.listed_kinds import listed_kinds
from gpuquota.audit.offers import Offers, offers_of
from gpuquota.audit.tenant import tenants
from gpuquota.budget.annotations import stored_use
from gpuquota.cli.output import print_table, printable, styled
from gpuquota.cli.prose import say, share_json, some
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.model.findings import Finding
from gpuquota.model.meta import Meta
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Document
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.plan import PolicyPlan, with_policies
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.removal import Removal, removals, uncovered

_MOST = 20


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


def plan_context(
    plans: Sequence[PolicyPlan],
    proposed: Sequence[Document],
    snapshot: Snapshot,
    settings: FleetSettings,
    prune: bool,
    now: float,
) -> PlanContext:
    removed = list(removals(snapshot, proposed)) if prune else []
    after = with_policies(replace(snapshot, policies=()) if prune else snapshot, proposed)
    inventory, listed = inventory_of(after, now, settings), listed_kinds(snapshot)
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
        limit = limit_of_policy(Meta("GPUQuotaPolicy", plan.rendered.name), plan.rendered, offers)
        for name in dict.fromkeys(
            each.namespace for each in plan.quotas if each.action not in ("delete", "conflict")
        ):
            ceiling = plan.rendered.limits.of(name).ceiling
            planned[name].append(replace(limit, about=replace(limit.about, namespace=name), ceiling=ceiling))
    return planned


def print_context(context: PlanContext, wide: bool) -> None:
    most = None if wide else _MOST
    for removal in context.removed:
        click.echo(styled(printable(f"Policy {removal.policy} (removed)"), bold=True))
        if rows := list(_removal_rows(removal, context)):
            say("Its quotas would be deleted. Running pods are not touched.", "- ", colour="red")
            click.echo()
            print_table(["NAMESPACE", "GPUS IN USE", "THEN LIMITED BY"], rows[:most])
        if most and len(rows) > most:
            say(f"and {len(rows) - most} more; -o wide shows all")
        click.echo()
    if context.locked_out:
        say(
            f"The coverage guard would refuse every GPU pod and claim in {some(list(context.locked_out), most)}: no "
            "policy would be enforced there. To lift a limit, raise the budget instead.",
            "Locked out: ",
            "  ",
            "red",
        )
        click.echo()
    alike: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for finding in context.findings:
        alike[finding.severity, finding.code, finding.message] += filter(None, [finding.about.namespace])
    for (severity, code, message), namespaces in alike.items():
        where = f" in {some(list(dict.fromkeys(namespaces)), most)}" if namespaces else ""
        say(f"{code}{where}: {message}", f"{severity}: ", "  ", "yellow" if severity == "warning" else None)
    if alike:
        click.echo()


def _removal_rows(removal: Removal, context: PlanContext) -> Iterator[list[str]]:
    seen = set()
    for quota in removal.quotas:
        if (name := quota.meta.namespace) not in seen:
            seen.add(name)
            used = stored_use(quota)
            then = (
                "the coverage guard, to 0"
                if name in context.locked_out
                else ", ".join(context.limited_by(name))
            )
            yield [name, format_gpus(used.gpus) if used else "unknown", then or "nothing"]


def context_json(context: PlanContext) -> dict[str, Any]:
    """Only the parts that there are."""
    parts = {"lockedOut": list(context.locked_out), "findings": [each.as_json() for each in context.findings]}
    return {name: part for name, part in parts.items() if part}


def removal_json(removal: Removal, context: PlanContext) -> dict[str, Any]:
    quotas = [
        {
            "namespace": each.meta.namespace,
            "action": "delete",
            "changes": [],
            "used": share_json(stored_use(each)),
            "thenLimitedBy": context.limited_by(each.meta.namespace),
        }
        for each in removal.quotas
    ]
    return {
        "name": removal.policy,
        "action": "delete",
        "changes": [],
        "team": None,
        "quotas": quotas,
        "notes": [],
    }
