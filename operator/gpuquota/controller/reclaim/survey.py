"""Gathers what a policy's rules go by, and has them judged."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from gpuquota.api.conditions import Verdict
from gpuquota.api.reclaim import ReclaimPhase, ReclaimReason
from gpuquota.api.reclaim_rules import ReclaimRules
from gpuquota.api.status import Reason
from gpuquota.cluster import kinds
from gpuquota.cluster.live import list_kind
from gpuquota.cluster.stopper import Stopper
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.reclaim.book import ReclaimBook
from gpuquota.controller.reclaim.idleness import IdleMeter
from gpuquota.controller.reclaim.refused import refused_in
from gpuquota.controller.state import HOLDERS, LeaderState, PolicyState
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Owner
from gpuquota.model.pods import Pod
from gpuquota.reclaim.over_budget import UserLimit
from gpuquota.reclaim.records import Reclaim
from gpuquota.reclaim.rules import Cases, Situation, cases
from gpuquota.reclaim.stops import LeftAlone
from gpuquota.reclaim.waiting import serving_pending, serving_refused
from gpuquota.reclaim.workloads import GpuWorkload, NamespaceUse, cost, namespace_use

_NO_TELEMETRY = Verdict(
    "False",
    Reason.TELEMETRY_MISSING,
    "idleFor needs telemetry, so nothing counts as idle. Start the operator with --prometheus-url.",
)
_NOT_MEASURED = Verdict("Unknown", Reason.NOT_CHECKED, "Telemetry has not been read yet.")
_NAMES_NO_POD = Verdict(
    "False",
    Reason.TELEMETRY_MISSING,
    "Telemetry names none of the policy's GPU pods, so none counts as idle. `gpuquota usage` says why.",
)


@dataclass(frozen=True, slots=True)
class Case:
    reason: ReclaimReason
    workload: GpuWorkload
    gpus: Fraction
    evidence: str


@dataclass
class Judgement:
    """Empty where nothing can be judged."""

    cases: dict[tuple[str, ReclaimReason], Case] = field(default_factory=dict)  # by uid; see rules.cases
    judged: Collection[ReclaimReason] = ()
    unread: dict[str, str] = field(default_factory=dict)  # why, by namespace
    problem: Verdict | None = None

    def case_of(self, reclaim: Reclaim) -> Case | None:
        return self.cases.get((reclaim.spec.workload.uid, reclaim.spec.reason))

    def holds(self, reclaim: Reclaim) -> bool | None:
        if reclaim.spec.reason not in self.judged or reclaim.meta.namespace in self.unread:
            return None
        return self.case_of(reclaim) is not None


class Surveyor:
    def __init__(
        self, leader: LeaderState, desired: DesiredQuotas, book: ReclaimBook, meter: IdleMeter | None
    ) -> None:
        self._leader, self._desired, self._book, self._meter = leader, desired, book, meter
        self._stopper = Stopper(leader.client)
        # By policy and namespace. Only the references are kept, never the objects.
        self._chains: dict[str, dict[str, dict[str, Sequence[Owner]]]] = {}

    def forget(self, policy: str) -> None:
        self._chains.pop(policy, None)

    async def judge(self, state: PolicyState, rules: ReclaimRules, afresh: str | None = None) -> Judgement:
        """The pods and owners of the namespace `afresh` are read from the API server, not from the caches."""
        leader, result, use = self._leader, Judgement(), {}
        known = self._chains.get(state.name, {})
        chains = self._chains[state.name] = {
            name: known.get(name, {}) if name != afresh else {} for name in sorted(state.members)
        }
        for name in sorted(chains, key=lambda name: name == afresh):
            try:
                use[name] = await self._use(name, chains[name], name == afresh)
            except GpuquotaError as error:
                result.unread[name] = str(error)
            await asyncio.sleep(0)
        parts = leader.states_of(state.name)
        quotas = [
            {name: wanted for name in use if (wanted := self._desired.of(each, name))} for each in parts
        ]
        if not parts or any(len(each) < len(use) for each in quotas):
            return result  # the policy has just gone
        idle, result.problem = self._idle(rules, use)
        stored = {
            (each.name, name): quota
            for each in parts
            for name in use
            if (quota := leader.quota(each.name, name))
        }
        situation = Situation(rules, leader.server_now(), quotas, use, idle, stored, self._users(state))
        found = cases(situation)
        if rules.only_if_others_wait and any(found.values()):
            found = await self._waited_for(state, situation, found)
        result.judged = found.keys()
        for reason, workloads in found.items():
            for each, evidence in workloads.items():
                gpus = cost(each.held, quotas[0][each.namespace]).gpus
                result.cases[each.uid, reason] = Case(reason, each, gpus, evidence)
        return result

    async def _use(self, namespace: str, chains: dict[str, Sequence[Owner]], afresh: bool) -> NamespaceUse:
        leader = self._leader
        gaps = [*(leader.store[kind].gap([namespace]) for kind in HOLDERS), self._book.cache.gap([namespace])]
        pods: list[Pod] = list(leader.store[kinds.POD].inside(namespace))
        if afresh:
            listing = await list_kind(leader.client, kinds.POD, kinds.POD.path(namespace))
            pods, gaps = [each for each in listing.records if isinstance(each, Pod)], gaps + listing.problems
        if gap := next(filter(None, gaps), None):
            raise GpuquotaError(gap)
        pods = [each for each in pods if not each.has_finished]
        owned = {pod.meta.owner.uid: pod.meta for pod in pods if pod.meta.owner}
        for uid in chains.keys() - owned.keys():
            del chains[uid]
        for uid in (each for each in owned if each not in chains):
            try:
                chains[uid] = await self._stopper.owners(owned[uid])
            except LeftAlone:  # an owner is gone, so Kubernetes deletes the pod
                chains[uid] = ()
        reclaims = self._book.inside(namespace)
        stopped = {each.spec.workload.uid for each in reclaims if each.is_stopped}
        failed = {each.spec.workload.uid for each in reclaims if each.status.phase is ReclaimPhase.FAILED}
        claims, keys = leader.store[kinds.CLAIM].inside(namespace), leader.inventory.resources
        use = namespace_use(pods, claims, leader.charge_rules(), keys, chains, stopped, leader.server_now())
        workloads = [
            replace(each, was_left_alone=True) if each.uid in failed else each for each in use.workloads
        ]
        return replace(use, workloads=workloads)

    def _idle(
        self, rules: ReclaimRules, use: Mapping[str, NamespaceUse]
    ) -> tuple[set[str] | None, Verdict | None]:
        if not rules.idle_for:
            return None, None
        if self._meter is None:
            return None, _NO_TELEMETRY
        if (reading := self._meter.latest(rules.idle_for, use)) is None:
            return None, _NOT_MEASURED
        if reading.error:
            return None, Verdict(
                "False", Reason.TELEMETRY_MISSING, f"Nothing counts as idle: {reading.error}"
            )
        pods = [pod for inside in use.values() for each in inside.workloads for pod in each.pods if pod.node]
        old = [pod for pod in pods if (pod.started_at or reading.began) < reading.began - rules.idle_for]
        is_blind = old and not any(pod.meta.uid in reading.idle for pod in pods)
        return {
            pod.meta.uid for pod in pods if reading.idle.get(pod.meta.uid)
        }, _NAMES_NO_POD if is_blind else None

    def _users(self, state: PolicyState) -> list[UserLimit]:
        users = self._leader.users.get(state.name)
        return [
            UserLimit(each.user, each.limit, {pod.meta.uid: gpus for pod, gpus in each.pods})
            for each in (users.excesses() if users else ())
        ]

    async def _waited_for(
        self, state: PolicyState, situation: Situation, found: Mapping[ReclaimReason, Cases]
    ) -> dict[ReclaimReason, Cases]:
        store, use = self._leader.store, situation.use
        refused = [each for name in use async for each in refused_in(self._leader, state.name, name)]
        candidates = {each for workloads in found.values() for each in workloads}
        staying = {charge.meta.uid for each in use.values() for charge in each.charges}
        pods, claims = store[kinds.POD].all(), store[kinds.CLAIM].all()
        serving = serving_pending(candidates, staying, use, pods, claims, store[kinds.NODE].get)
        for quotas in situation.quotas:
            serving |= serving_refused(candidates, refused, quotas, use, over_budget=False)
            serving |= serving_refused(
                found[ReclaimReason.OVER_BUDGET], refused, quotas, use, over_budget=True
            )
        return {
            reason: {
                each: f"{text} Other work waits for the GPUs."
                for each, text in workloads.items()
                if each in serving
            }
            for reason, workloads in found.items()
        }
