"""Gives a rolling update its turn above the budget, as services/surge.py decides. Only quotas with a surge cost anything."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf

from gpuquota.api.duration import exact_duration
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.places import Place, Purpose, live_places
from gpuquota.budget.surge import SurgePhase, SurgeRecord, stored_surge, surge_ends
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.revisions import read_revision
from gpuquota.controller.state import HOLDERS, LeaderState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.meta import Owner
from gpuquota.model.names import SURGE_ANNOTATION, SURGE_REPORT
from gpuquota.model.pods import Pod
from gpuquota.model.records import Event, Quota
from gpuquota.services.rollouts import Revision, refused_replica_sets, rollout_of, sibling_revisions
from gpuquota.services.surge import RestOfTeam, SurgeDecision, decide, rest_of_team

log = logging.getLogger(__name__)

_POLL, _SLOW_POLL, _RESTING_POLL = 1.0, 5.0, 60.0  # with the turn; waiting for it; with only a record
_DEBOUNCE = 0.1
_MOST_READ = 10  # updates in a namespace, and old revisions of each

_SurgeKey = tuple[str, str]  # namespace and policy


@dataclass(slots=True)
class _KnownUpdates:
    """Of a quota that has an update to consider, or a record."""

    revisions: list[Revision] = field(default_factory=list)
    read_at: float = -inf
    record: SurgeRecord | None = None  # as last decided
    places: tuple[Place, ...] = ()
    told: str = ""  # the uid of the revision that has had its Event


class Surges:
    def __init__(self, leader: LeaderState, set_places: Callable[[Quota, Sequence[Place]], None]) -> None:
        self._leader, self._set_places = leader, set_places
        self._queue: WorkQueue[_SurgeKey] = WorkQueue(self._reconcile)
        self._known: dict[_SurgeKey, _KnownUpdates] = {}
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.listen(kinds.REFUSALS, self._look_beside)
        leader.listen(kinds.POD, self._pod_changed)

    async def run(self) -> None:
        for quota in self._leader.store[kinds.QUOTA].all():
            self._quota_changed(None, quota)
        await self._queue.run(2)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        quota = new or old
        if (
            quota
            and (SURGE_ANNOTATION in quota.annotations or SURGE_REPORT in quota.reports)
            and quota.policy
        ):
            self._queue.add_after((quota.meta.namespace, quota.policy), _DEBOUNCE)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self._known:
            self._look_beside(None, new or old)

    def _look_beside(self, _old: Event | None, new: Event | Pod | None) -> None:
        for quota in self._leader.store[kinds.QUOTA].inside(new.meta.namespace) if new else ():
            self._quota_changed(None, quota)

    async def _reconcile(self, key: _SurgeKey) -> None:
        leader, (namespace, policy) = self._leader, key
        known = self._known.setdefault(key, _KnownUpdates())
        candidates = self._candidates(key)
        if not candidates:
            known.revisions = []
        elif leader.clock.monotonic() - known.read_at >= _POLL:
            known.revisions, known.read_at = await self._read(namespace, candidates), leader.clock.monotonic()
        else:
            self._queue.add_after(key, _POLL)
        quota = leader.quota(policy, namespace)
        if quota is None or quota.part != policy:
            del self._known[key]
            return
        decision = self._decide(quota, known.revisions)
        self._tell(quota, decision.record, known.revisions)
        known.record = record = decision.record
        leader.publish(quota, SURGE_REPORT, record.text if record else None)
        is_stored = bool(live_places(quota, leader.server_now(), Purpose.SURGE))
        if decision.places != known.places or bool(decision.places) != is_stored:
            known.places = decision.places
            self._set_places(quota, decision.places)
        if record and record.phase is not SurgePhase.RESTING:
            self._queue.add_after(
                key, _POLL if decision.places or record.phase is SurgePhase.OPEN else _SLOW_POLL
            )
            if record.phase is SurgePhase.RUNNING and (ends := surge_ends(quota, leader.server_now())):
                self._queue.add_after(key, ends - leader.server_now())
        elif candidates or record:
            self._queue.add_after(key, _SLOW_POLL if candidates else _RESTING_POLL)
        else:
            del self._known[key]

    def _pods(self, namespace: str) -> list[Pod]:
        now = self._leader.server_now()
        return [each for each in self._leader.store[kinds.POD].inside(namespace) if each.is_charged(now)]

    def _candidates(self, key: _SurgeKey) -> dict[Owner, set[Owner]]:
        """From the caches: refused ReplicaSets, with their siblings that have pods. The one in turn comes first."""
        quota, events = self._leader.quota(*reversed(key)), self._leader.store[kinds.REFUSALS].inside(key[0])
        if not (quota and events and stored_rules(quota).surge) or quota.warn_only:
            return {}
        pods, record = self._pods(key[0]), stored_surge(quota)
        refused = sorted(
            refused_replica_sets(events, pods), key=lambda each: not record or each.uid != record.uid
        )
        owners = list({pod.meta.owner: pod for pod in pods}.values())
        return {each: siblings for each in refused if (siblings := sibling_revisions(each, owners))}

    async def _read(self, namespace: str, candidates: dict[Owner, set[Owner]]) -> list[Revision]:
        """What cannot be read gets no surge."""
        client, version = self._leader.client, self._leader.store[kinds.CLAIM].served_version
        found: list[Revision] = []
        for each, siblings in list(candidates.items())[:_MOST_READ]:
            some = sorted(siblings, key=lambda other: other.name)[:_MOST_READ]
            try:
                found += filter(None, [await read_revision(client, namespace, each, some, version)])
            except ApiError as error:
                log.warning("cannot tell whether %s/%s is an update: %s", namespace, each.name, error)
        return found

    def _decide(self, quota: Quota, revisions: Sequence[Revision]) -> SurgeDecision:
        leader, namespace, now = self._leader, quota.meta.namespace, self._leader.server_now()
        is_blind = (
            leader.unreadable or any(leader.store.problems(HOLDERS)) or leader.store.unreadable_in(namespace)
        )
        if is_blind or not revisions:
            return decide(quota, (), RestOfTeam(), now)
        pods, charges = self._pods(namespace), leader.charges_in(namespace)
        rollouts = [each for revision in revisions if (each := rollout_of(revision, quota, pods, charges))]
        return decide(quota, rollouts, self._rest_of_team(quota) if rollouts else RestOfTeam(), now)

    def _rest_of_team(self, quota: Quota) -> RestOfTeam:
        leader, policy = self._leader, quota.policy or ""
        if stored_rules(quota).team is None:
            return RestOfTeam()
        if (state := leader.policies.get(policy)) is None:
            return RestOfTeam(used=None)
        others = (
            (other, known.record if (known := self._known.get((name, policy))) else None)
            for name in state.members - {quota.meta.namespace}
            if (other := leader.quota(policy, name))
        )
        return rest_of_team(others, leader.server_now())

    def _tell(self, quota: Quota, record: SurgeRecord | None, revisions: Sequence[Revision]) -> None:
        """An Event on the Deployment when its surge has run out, since its update then stops."""
        terms, known = stored_rules(quota).surge, self._known[quota.meta.namespace, quota.policy or ""]
        if not (record and terms and record.has_run_out(terms.seconds, self._leader.server_now())):
            return
        for each in (each for each in revisions if each.replica_set.meta.uid == record.uid != known.told):
            message = (
                f"The update has used all {exact_duration(terms.seconds)} of the surge of policy {quota.policy}, and "
                f"gets no more. Run `gpuquota why deploy/{each.deployment.name}`."
            )
            self._leader.events.emit(each.deployment, "SurgeEnded", message, True, record.uid, "apps/v1")
            known.told = record.uid
