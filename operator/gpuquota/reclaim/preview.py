"""What a planned policy would give notice to now, by the operator's own rules."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from gpuquota.api.reclaim import ReclaimReason
from gpuquota.budget.charges import ChargeRules
from gpuquota.budget.desired_quota import Rendered
from gpuquota.model.devices import Claim
from gpuquota.model.meta import Meta, Owner
from gpuquota.model.pods import Pod
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.plan import PolicyPlan
from gpuquota.reclaim.rules import Situation, cases
from gpuquota.reclaim.workloads import GpuWorkload, OwnerChains, cost, namespace_use

IdlePods = Mapping[int, Collection[str]]  # uids, for each idleFor that was measured


@dataclass(frozen=True)
class WouldStop:
    policy: str
    workload: GpuWorkload
    reason: ReclaimReason
    gpus: Fraction
    evidence: str


def owned_pods(plans: Iterable[PolicyPlan], snapshot: Snapshot) -> list[Meta]:
    """One pod for each owner in the plans' namespaces."""
    namespaces = {each.namespace for plan in plans for each in plan.quotas}
    pods = (each.meta for each in snapshot.pods if each.meta.namespace in namespaces)
    return list({each.owner.uid: each for each in pods if each.owner}.values())


def chains_in(snapshot: Snapshot, pods: Iterable[Meta]) -> OwnerChains:
    """As far up as the snapshot has the owners."""
    above = {each.meta.uid: each.meta.owner for each in snapshot.workloads if each.meta.uid}
    chains: dict[str, Sequence[Owner]] = {}
    for pod in pods:
        chain, owner = dict[Owner, None](), pod.owner
        while owner and owner not in chain:
            chain[owner] = None
            owner = above.get(owner.uid)
        chains[next(iter(chain)).uid] = list(chain)
    return chains


class Preview:
    def __init__(
        self, snapshot: Snapshot, gpu_keys: Container[str], chains: OwnerChains, idle: IdlePods
    ) -> None:
        self._now, self._keys, self._chains, self._idle = snapshot.now, gpu_keys, chains, idle
        self._rules = ChargeRules.of(snapshot.kubernetes, snapshot.classes)
        self._pods: dict[str, list[Pod]] = defaultdict(list)
        self._claims: dict[str, list[Claim]] = defaultdict(list)
        for pod in (each for each in snapshot.pods if each.meta.uid):  # a manifest holds nothing
            self._pods[pod.meta.namespace].append(pod)
        for claim in (each for each in snapshot.claims if each.meta.uid):
            self._claims[claim.meta.namespace].append(claim)

    def of(self, plan: PolicyPlan, left_alone: Mapping[str, str]) -> list[WouldStop]:
        """`left_alone` has, by uid, the causes that only reading a workload shows."""
        if (rules := plan.rendered.spec.reclaim) is None:
            return []
        parts: dict[str, dict[str, Rendered]] = defaultdict(dict, {plan.rendered.part: {}})
        stored = {}
        for each in (*plan.quotas, *plan.model_quotas):
            if each.desired:
                parts[each.desired.part][each.namespace] = each.desired
            if each.desired and each.stored:
                stored[each.desired.part, each.namespace] = each.stored
        quotas, use = list(parts.values()), {}
        for name in (name for name in quotas[0] if all(name in each for each in quotas)):
            pods, claims = self._pods[name], self._claims[name]
            found = namespace_use(pods, claims, self._rules, self._keys, self._chains, (), self._now)
            workloads = [
                replace(each, why_left_alone=left_alone.get(each.uid, each.why_left_alone))
                for each in found.workloads
            ]
            use[name] = replace(found, workloads=workloads)
        chosen: dict[str, WouldStop] = {}
        idle = self._idle.get(rules.idle_for or 0)
        for reason, met in cases(Situation(rules, self._now, quotas, use, idle, stored)).items():
            for workload, evidence in met.items():
                gpus = cost(workload.held, quotas[0][workload.namespace]).gpus
                chosen.setdefault(
                    workload.uid, WouldStop(plan.rendered.name, workload, reason, gpus, evidence)
                )
        return sorted(chosen.values(), key=lambda each: (each.workload.namespace, each.workload.rank))


def unjudged(plan: PolicyPlan, idle: IdlePods) -> list[str]:
    """Where the operator may decide otherwise, because it knows more."""
    spec = plan.rendered.spec
    rules = spec.reclaim
    doubts = (
        (
            rules and rules.idle_for and rules.idle_for not in idle,
            "idleFor is not judged without telemetry; give a --prometheus-url that answers.",
        ),
        (
            rules and rules.over_budget and spec.per_user,
            "Users who are over their own limits are not listed.",
        ),
        (
            rules and rules.only_if_others_wait,
            "With onlyIfOthersWait, notice is given only while other work waits for the GPUs.",
        ),
        (rules and spec.warn_only, "Under enforcement: Warn, stops are only listed."),
    )
    return [text for applies, text in doubts if applies]
