"""RolloutBlocked: a Deployment whose new pod needs the GPUs that its old pods keep until it is ready."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuquota.audit.excess import exceeds
from gpuquota.audit.fixes import comment
from gpuquota.audit.limits import Limit
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import KeyAmounts, claim_cost, pod_cost, total
from gpuquota.budget.places import holder_of
from gpuquota.budget.scopes import surely_matches
from gpuquota.budget.surge import stored_surge
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import key_subject
from gpuquota.model.pods import Pod, PodSpec, Workload
from gpuquota.model.records import Node
from gpuquota.model.share import NOTHING, Share
from gpuquota.services.advice import surge_setting

_FIX = "\n".join(
    (
        comment("Let an old pod go first, which leaves one replica fewer meanwhile."),
        "spec:\n  strategy:\n    rollingUpdate:\n      maxSurge: 0\n      maxUnavailable: 1",
    )
)
_NEVER = "Its strategy lets no old pod go before a new one is ready, so an update never finishes."
_WAITS = "Its strategy lets no old pod go before a new one is ready, so its update waits."


@dataclass(frozen=True, slots=True)
class _Lack:
    text: str
    limit: Limit | None = None  # None: the nodes lack it
    surge: str = ""  # the setting of that limit's policy that would cure it


class BlockedRollouts:
    """A team's budget is filled by the services of all its namespaces, so findings come after the last."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._teams: dict[str | None, Share] = defaultdict(lambda: NOTHING)  # what services hold, by policy
        self._namespaces: list[_Services] = []

    def add(self, tenant: Tenant) -> None:
        if not tenant.workloads:
            return
        services = _Services(tenant)
        for policy, held in services.in_teams().items():
            self._teams[policy] += held
        if any(each.must_surge for each in tenant.workloads):
            self._namespaces.append(services)

    def findings(self) -> Iterator[Finding]:
        for services in self._namespaces:
            tenant = services.tenant
            for workload in (each for each in tenant.workloads if each.must_surge):
                cost = services.cost(workload.templates[0][1])
                if keys := sorted(key for key in cost if tenant.offers.key(key).names_a_device):
                    on_nodes = _waits_now(services.pods[workload.meta.ref], keys) or _fills_the_nodes(
                        workload, keys, self._nodes if tenant.offers.listed.nodes else ()
                    )
                    lacks = [
                        *services.lacks(workload, self._teams),
                        *[_Lack(f"{on_nodes} {_NEVER}")] * bool(on_nodes),
                    ]
                    yield from _finding(workload, keys[0], lacks)


def _finding(workload: Workload, key: str, lacks: Sequence[_Lack]) -> Iterator[Finding]:
    if not lacks:
        return
    fix = [_FIX]
    if all(each.surge for each in lacks):
        fix += (
            comment(f"Or, to keep every replica up, set in {each.limit.owner}: {each.surge}")
            for each in lacks
            if each.limit
        )
    subject = key_subject(key)
    yield Finding(
        Code.ROLLOUT_BLOCKED, Severity.WARNING, workload.meta, subject, lacks[0].text, "\n".join(fix)
    )


class _Services:
    """What a namespace's limits leave beside its services, which never end."""

    def __init__(self, tenant: Tenant) -> None:
        self.tenant = tenant
        self._claims = {each.meta.name: claim_cost(each) for each in tenant.claim_templates}
        # Of one that overlays give several sizes, the smallest is taken.
        by_size = sorted(tenant.workloads, key=lambda each: -(each.replicas or 0))
        services = {
            each.meta.ref: each for each in by_size if each.meta.kind in ("Deployment", "StatefulSet")
        }
        self._limits = [
            (limit, total(self._held(each, limit) for each in services.values()))
            for limit in (*tenant.limits, *(each for each in tenant.model_limits if each.scopes))
        ]
        self._quotas = {each.meta: each for each in tenant.quotas}
        self.pods: dict[str, list[Pod]] = defaultdict(list)  # by service
        for pod, _ in tenant.charged:
            if (owner := pod.meta.owner) and owner.kind == "ReplicaSet":
                self.pods[f"Deployment/{owner.name.rpartition('-')[0]}"].append(pod)
        self._short = {
            holder_of(each.meta): each
            for each in tenant.workloads
            if each.meta.kind == "ReplicaSet" and each.missing_pods
        }

    def cost(self, spec: PodSpec, limit: Limit | None = None) -> KeyAmounts:
        if limit and limit.scopes:
            return pod_cost(spec) if surely_matches(spec, limit.scopes) else {}
        return total([pod_cost(spec), *(self._claims.get(each.template or "", {}) for each in spec.claims)])

    def _held(self, workload: Workload, limit: Limit, more: int = 0) -> KeyAmounts:
        cost = self.cost(workload.templates[0][1], limit)
        return {key: amount * ((workload.replicas or 0) + more) for key, amount in cost.items()}

    def in_teams(self) -> dict[str | None, Share]:
        return {
            limit.policy: limit.weights.cost(services)
            for limit, services in self._limits
            if limit.team is not None and limit.weights and not limit.model
        }

    def lacks(self, workload: Workload, teams: dict[str | None, Share]) -> list[_Lack]:
        # Overlays give one quota several sizes, and which of them goes with this workload is unknown.
        variants: dict[str, list[_Lack | None]] = defaultdict(list)
        for limit, services in self._limits:
            variants[limit.about.ref].append(self._lack(workload, limit, services, teams))
        return [found[0] for found in variants.values() if all(found) and found[0]]

    def _lack(
        self, workload: Workload, limit: Limit, services: KeyAmounts, teams: dict[str | None, Share]
    ) -> _Lack | None:
        one, short = (
            self.cost(workload.templates[0][1], limit),
            f"{limit.owner} has too little free for one more pod.",
        )
        held, now = self._held(workload, limit), self._in_use(workload, limit)
        if _is_filled(limit, held, one):
            text = f"With {_replicas(workload)}, {short} {_NEVER}"
        elif _is_filled(limit, services, one):
            text, held = f"Beside the namespace's other services, {short} {_NEVER}", services
        elif _team_is_filled(limit, teams, one):
            text, held = f"Beside the team's other services, {short} {_NEVER}", services
        elif now is not None and _is_filled(self._for_now(limit), now, one):
            text, held = f"Beside what else runs now, {short} {_WAITS}", now
        else:
            return None
        if limit.surging and self._has_run_out(workload, limit):
            return _Lack(f"Its update has used all the surge of {limit.owner}, and gets no more.", limit)
        if (
            limit.surging
            and limit.surging.ceiling is not None
            and limit.weights
            and limit.ceiling is not None
        ):
            fits_the_surge = limit.weights.cost(one).gpus <= limit.surging.ceiling - limit.ceiling
            if not exceeds(limit.surging, total([held, one])) and (fits_the_surge or limit.team is None):
                return None
        if not limit.weights or limit.ceiling is None or limit.model or _is_capped(limit, total([held, one])):
            return _Lack(text, limit)
        return _Lack(text, limit, surge_setting(limit.weights.cost(one).gpus))

    def _in_use(self, workload: Workload, limit: Limit) -> KeyAmounts | None:
        """While a revision lacks pods beside those of another, and would fit in their place."""
        short, pods = self._short.get(workload.meta.ref), self.pods[workload.meta.ref]
        if not (
            short
            and limit.used
            and any(pod.meta.owner and pod.meta.owner.name != short.meta.name for pod in pods)
        ):
            return None
        own = total(self.cost(pod.spec, limit) for pod in pods)
        others = {key: count - own.get(key, 0) for key, count in limit.used.items()}
        return (
            None
            if exceeds(self._for_now(limit), total([others, self._held(workload, limit)]))
            else limit.used
        )

    def _has_run_out(self, workload: Workload, limit: Limit) -> bool:
        short = self._short.get(workload.meta.ref)
        record = stored_surge(quota) if (quota := self._quotas.get(limit.about)) else None
        if not (short and record and record.uid == short.meta.uid):
            return False
        return record.has_run_out(limit.surge_seconds, self.tenant.now)

    def _for_now(self, limit: Limit) -> Limit:
        """In a team that has nothing free, a namespace has only its allowance."""
        rules = stored_rules(quota) if (quota := self._quotas.get(limit.about)) else None
        if not (rules and rules.team and rules.team.spent and rules.allowance):
            return limit
        return replace(limit, ceiling=rules.allowance.gpus)


def _is_filled(limit: Limit, held: KeyAmounts, one: KeyAmounts) -> bool:
    return exceeds(limit, total([held, one])) and not exceeds(limit, held)


def _team_is_filled(limit: Limit, teams: dict[str | None, Share], one: KeyAmounts) -> bool:
    if limit.team is None or limit.weights is None or limit.model:
        return False
    held = teams[limit.policy]
    return held.gpus <= limit.team < (held + limit.weights.cost(one)).gpus


def _is_capped(limit: Limit, amounts: KeyAmounts) -> bool:
    """Most of a policy's keys only restate its budget. Surge passes none of the others."""
    widest = limit.surging or limit
    full = (key for key, most in widest.hard.items() if amounts.get(key, 0) > most)
    return any(not widest.overdraft({key: widest.hard[key] + 1}) for key in full)


def _waits_now(pods: Sequence[Pod], keys: Sequence[str]) -> str:
    placed = {pod.meta.owner for pod in pods if pod.node}
    short = [f"Insufficient {key_subject(key)}" for key in keys]
    for pod in pods:
        if placed - {pod.meta.owner} and any(each in pod.unschedulable for each in short):
            return "A new pod finds no node with free GPUs, while its old pods hold some."
    return ""


def _fills_the_nodes(workload: Workload, keys: Sequence[str], nodes: Sequence[Node]) -> str:
    cost = workload.templates[0][1].cost
    for name in (name for name in map(key_subject, keys) if cost.get(name, 0) > 0):
        places = sum(dict(node.hardware.allocatable).get(name, 0) // cost[name] for node in nodes)
        if places == workload.replicas:
            return f"With {_replicas(workload)}, no node has {name} for one more pod, unless one is added."
    return ""


def _replicas(workload: Workload) -> str:
    return f"its {workload.replicas} replica{'s' * (workload.replicas != 1)}"
