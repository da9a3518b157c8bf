"""Gathers what a policy's rules go by, and has them judged."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from gpuquota.api.conditions import Verdict
from gpuquota.api.reclaim import ReclaimPhase, ReclaimReason
from gpuquota.api.reclaim_rules import ReclaimRules
from gpuquota.api.status import Reason
from gpuquota.budget.charges import pod_cost
from gpuquota.budget.surge import stored_surge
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
from gpuquota.reclaim.rules import Cases, Situation, cases, is_suspect, timed_cases
from gpuquota.reclaim.shortlist import Shortlist, may_be_over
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
        leader, result, members = self._leader, Judgement(), sorted(state.members)
        parts = leader.states_of(state.name)
        quotas = [
            {name: wanted for name in members if (wanted := self._desired.of(each, name))} for each in parts
        ]
        if not parts or any(len(each) < len(members) for each in quotas):
            return result  # the policy has just gone
        stored = {
            (each.name, name): quota
            for each in parts
            for name in members
            if (quota := leader.quota(each.name, name))
        }
        idle, result.problem = self._idle(rules, members)
        situation = Situation(rules, leader.server_now(), quotas, {}, idle, stored, self._users(state))
        use = await self._look_into(state, situation, afresh, result.unread)
        situation = replace(
            situation, use=use, quotas=[{name: each[name] for name in use} for each in quotas]
        )
        found = cases(situation)
        if rules.only_if_others_wait and any(found.values()):
            found = await self._waited_for(state, situation, found)
        result.judged = found.keys()
        for reason, workloads in found.items():
            for each, evidence in workloads.items():
                gpus = cost(each.held, quotas[0][each.namespace]).gpus
                result.cases[each.uid, reason] = Case(reason, each, gpus, evidence)
        return result

    async def _look_into(
        self, state: PolicyState, situation: Situation, afresh: str | None, unread: dict[str, str]
    ) -> dict[str, NamespaceUse]:
        """Only the namespaces in which a rule may apply. It adds to `unread`."""
        store, rules, now, idle = self._leader.store, situation.rules, situation.now, situation.idle or ()
        members, over = situation.quotas[0], self._may_be_over(state, situation)
        # What a team's refused workload lacks depends on the use of all.
        sums_all = (
            rules.only_if_others_wait and state.shared and any(map(store[kinds.REFUSALS].inside, members))
        )
        pinned = {each.spec.workload.uid for each in self._book.open_for(state.name)}
        pinned |= {surge.uid for surge in map(stored_surge, situation.stored.values()) if surge}
        known, chains, shortlist = self._chains.get(state.name, {}), {}, Shortlist(pinned)

        def matters(workload: GpuWorkload) -> bool:
            return workload.namespace in over or bool(timed_cases(workload, rules, idle, now))

        for name in sorted(members, key=lambda name: name == afresh):
            gaps = (cache.gap([name]) for cache in (*(store[kind] for kind in HOLDERS), self._book.cache))
            suspects = (is_suspect(pod, rules, idle, now) for pod in store[kinds.POD].inside(name))
            if gap := next(filter(None, gaps), None):
                unread[name] = gap
            elif name in over or sums_all or any(suspects):
                chains[name] = {} if name == afresh else known.get(name, {})
                try:
                    shortlist.add(name, await self._use(name, chains[name], name == afresh), matters)
                except GpuquotaError as error:
                    unread[name] = str(error)
                await asyncio.sleep(0)
        self._chains[state.name] = chains
        return shortlist.by_namespace()

    def _may_be_over(self, state: PolicyState, situation: Situation) -> set[str]:
        if not situation.rules.over_budget:
            return set()
        over = {name for quotas in situation.quotas for name in may_be_over(quotas, situation.stored)}
        users = self._leader.users.get(state.name)
        return over | {
            pod.meta.namespace for each in (users.excesses() if users else ()) for pod, _ in each.pods
        }

    async def _use(self, namespace: str, chains: dict[str, Sequence[Owner]], afresh: bool) -> NamespaceUse:
        leader = self._leader
        pods: list[Pod] = list(leader.store[kinds.POD].inside(namespace))
        if afresh:
            listing = await list_kind(leader.client, kinds.POD, kinds.POD.path(namespace))
            if listing.problems:
                raise GpuquotaError(listing.problems[0])
            pods = [each for each in listing.records if isinstance(each, Pod)]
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

    def _idle(self, rules: ReclaimRules, members: Collection[str]) -> tuple[set[str] | None, Verdict | None]:
        if not rules.idle_for:
            return None, None
        if self._meter is None:
            return None, _NO_TELEMETRY
        if (reading := self._meter.latest(rules.idle_for, members)) is None:
            return None, _NOT_MEASURED
        if reading.error:
            return None, Verdict(
                "False", Reason.TELEMETRY_MISSING, f"Nothing counts as idle: {reading.error}"
            )
        cache, keys = self._leader.store[kinds.POD], self._leader.inventory.resources
        pods = [pod for name in members for pod in cache.inside(name) if pod.node and not pod.has_finished]
        start = reading.began - rules.idle_for
        old = (pod for pod in pods if (pod.started_at or start) < start)
        is_named = any(pod.meta.uid in reading.idle for pod in pods)
        is_blind = not is_named and any(
            pod.spec.claims or keys.keys() & pod_cost(pod.spec).keys() for pod in old
        )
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
        leaving = {uid for each in use.values() for uid in each.leaving}
        pods, claims = store[kinds.POD].all(), store[kinds.CLAIM].all()
        serving = serving_pending(candidates, leaving, pods, claims, store[kinds.NODE].get)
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
