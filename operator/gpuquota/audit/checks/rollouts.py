"""RolloutBlocked: a Deployment whose new pod needs the GPUs that its old pods keep until it is ready."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuquota.audit.excess import exceeds
from gpuquota.audit.fixes import comment
from gpuquota.audit.limits import Limit
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.charges import KeyAmounts, claim_cost, pod_cost, total
from gpuquota.budget.scopes import surely_matches
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import key_subject
from gpuquota.model.pods import Pod, PodSpec, Workload
from gpuquota.model.records import Node

_FIX = "\n".join(
    (
        comment("Let an old pod go first, which leaves one replica fewer meanwhile; or use type: Recreate."),
        "spec:\n  strategy:\n    rollingUpdate:\n      maxSurge: 0\n      maxUnavailable: 1",
    )
)
_NEVER = "Its strategy lets no old pod go before a new one is ready, so an update never finishes."


def blocked_rollouts(tenant: Tenant, nodes: Sequence[Node]) -> Iterator[Finding]:
    surging = [each for each in tenant.workloads if each.must_surge]
    if not surging:
        return
    room = _Room(tenant)
    pods: dict[str, list[Pod]] = defaultdict(list)
    for pod, _ in tenant.charged:
        if (owner := pod.meta.owner) and owner.kind == "ReplicaSet":
            pods[owner.name.rpartition("-")[0]].append(pod)
    for workload in surging:
        spec = workload.templates[0][1]
        keys = sorted(key for key in room.cost(spec) if tenant.offers.key(key).names_a_device)
        if keys and (
            cause := room.lack(workload)
            or _waits_now(pods[workload.meta.name], keys)
            or _fills_the_nodes(workload, keys, nodes if tenant.offers.listed.nodes else ())
        ):
            subject, message = key_subject(keys[0]), f"{cause} {_NEVER}"
            yield Finding(Code.ROLLOUT_BLOCKED, Severity.WARNING, workload.meta, subject, message, _FIX)


class _Room:
    """What a namespace's limits leave beside its services, which never end."""

    def __init__(self, tenant: Tenant) -> None:
        self._claims = {each.meta.name: claim_cost(each) for each in tenant.claim_templates}
        # Of one that overlays give several sizes, the smallest is taken.
        by_size = sorted(tenant.workloads, key=lambda each: -(each.replicas or 0))
        self._services = {
            each.meta.ref: each for each in by_size if each.meta.kind in ("Deployment", "StatefulSet")
        }
        self._limits = [
            (limit, total(self._held(each, limit) for each in self._services.values()))
            for limit in (*tenant.limits, *(each for each in tenant.model_limits if each.scopes))
        ]

    def cost(self, spec: PodSpec, limit: Limit | None = None) -> KeyAmounts:
        if limit and limit.scopes:
            return pod_cost(spec) if surely_matches(spec, limit.scopes) else {}
        return total([pod_cost(spec), *(self._claims.get(each.template or "", {}) for each in spec.claims)])

    def _held(self, workload: Workload, limit: Limit, more: int = 0) -> KeyAmounts:
        cost = self.cost(workload.templates[0][1], limit)
        return {key: amount * ((workload.replicas or 0) + more) for key, amount in cost.items()}

    def lack(self, workload: Workload) -> str:
        # Overlays give one quota several sizes, and which of them goes with this workload is unknown.
        variants: dict[str, list[str]] = defaultdict(list)
        for limit, services in self._limits:
            one, text = self.cost(workload.templates[0][1], limit), ""
            if exceeds(limit, self._held(workload, limit, 1)) and not exceeds(
                limit, self._held(workload, limit)
            ):
                text = f"With {_replicas(workload)}, {limit.owner} has no room for one more pod."
            elif exceeds(limit, total([services, one])) and not exceeds(limit, services):
                text = f"Beside the namespace's other services, {limit.owner} has no room for one more pod."
            variants[limit.about.ref].append(text)
        return next((found[0] for found in variants.values() if all(found)), "")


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
