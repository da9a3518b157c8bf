"""Workloads whose pods each fit a limit, and never fit it all together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpuquota.audit.fixes import comment, number
from gpuquota.audit.limits import Limit
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.charges import ChargeRules, KeyAmounts, pod_cost, total
from gpuquota.budget.scopes import surely_matches
from gpuquota.model.devices import Claim
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import key_subject
from gpuquota.model.pods import PodSpec, Workload
from gpuquota.model.quantity import format_gpus
from gpuquota.policy.promises import Promise


def oversized_gangs(tenant: Tenant, promises: Sequence[Promise]) -> Iterator[Finding]:
    made = {(each.meta.kind, each.meta.name) for each in tenant.workloads if each.at_once}
    for workload in tenant.workloads:
        owner = workload.meta.owner
        if owner is None or (owner.kind, owner.name) not in made:
            yield from never_whole(
                workload, tenant.limits, tenant.claim_templates, promises, tenant.offers.rules
            )


def never_whole(
    workload: Workload,
    limits: Iterable[Limit],
    claim_templates: Iterable[Claim],
    promises: Sequence[Promise],
    rules: ChargeRules,
) -> Iterator[Finding]:
    """`limits` and `claim_templates` are those of its namespace."""
    if not workload.at_once or workload.finished:
        return
    claims = {each.meta.name: rules.of_claim(each).amounts for each in claim_templates}
    # Overlays give one quota several sizes, and which of them goes with this workload is unknown.
    variants: dict[str, list[Finding | None]] = defaultdict(list)
    for limit in limits:
        costs = [_cost(spec, limit, claims) for _, spec in workload.templates]
        if any(_shortfall(limit, each) for each in costs):
            return  # one pod alone is too large, and is reported as that
        together = total(
            {key: amount * pods for key, amount in cost.items()}
            for cost, pods in zip(costs, workload.at_once, strict=True)
        )
        finding = _finding(workload, limit, together)
        if not finding and (left := _beside_guarantees(limit, workload.meta.namespace, promises)):
            finding = _finding(workload, left, together, " beside its team's other guarantees")
        variants[limit.about.ref].append(finding)
    yield from (found[0] for found in variants.values() if all(found) and found[0])


def _beside_guarantees(limit: Limit, namespace: str, promises: Sequence[Promise]) -> Limit | None:
    """A guarantee is never lent. None if a grant changes the team's budget, or not all guarantees are kept."""
    own = [each for each in promises if each.policy.name == limit.policy and namespace in each.namespaces]
    if len(own) != 1 or limit.model or limit.team is None or limit.team != own[0].limits.team:
        return None
    terms, members = own[0].limits, own[0].namespaces
    if terms.promised(members) > limit.team:
        return None
    return replace(limit, ceiling=limit.team - terms.promised(set(members) - {namespace}))


def _cost(spec: PodSpec, limit: Limit, claims: dict[str, KeyAmounts]) -> KeyAmounts:
    if not surely_matches(spec, limit.scopes):
        return {}
    made = [] if limit.scopes else [claims.get(each.template or "", {}) for each in spec.claims]
    return {key: amount for key, amount in total([pod_cost(spec), *made]).items() if key in limit.hard}


def _shortfall(limit: Limit, cost: KeyAmounts) -> tuple[str, str, str, str] | None:
    """The key, what is counted, how much is needed and how much is allowed."""
    if over := limit.overdraft(cost):
        return (
            max(sorted(cost), key=lambda key: cost[key]),
            "GPUs",
            format_gpus(over[0]),
            format_gpus(over[1]),
        )
    key = next((each for each in sorted(cost) if cost[each] > limit.hard[each]), None)
    return (key, key_subject(key), number(cost[key]), number(limit.hard[key])) if key else None


def _finding(workload: Workload, limit: Limit, cost: KeyAmounts, beside: str = "") -> Finding | None:
    if (shortfall := _shortfall(limit, cost)) is None:
        return None
    key, unit, needs, allowed = shortfall
    owner = f"policy {limit.policy}" if limit.policy else limit.about.ref
    message = (
        f"It needs {needs} at once, and can never have more than {allowed}: that is what {owner} allows the "
        f"namespace{beside}, in {unit}. Those of its {sum(workload.at_once)} pods that start hold their GPUs "
        "while the rest are refused."
    )
    fix = comment(f"Use fewer or smaller workers, or raise the limit in {owner}.")
    severity = Severity.ERROR if limit.guessed.isdisjoint(cost) else Severity.WARNING
    return Finding(Code.EXCEEDS_BUDGET, severity, workload.meta, key_subject(key), message, fix)
