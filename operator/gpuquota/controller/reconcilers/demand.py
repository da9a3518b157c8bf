"""Which workloads are waiting for a team's allowance.

An Event says that one was refused. The workload itself then says how many pods it still lacks, because
Events are rate-limited and nothing announces that a wait is over. A new gang is served before any Event,
because by then two of them may each hold a part of what the other needs.
"""

import asyncio
from collections import defaultdict
from dataclasses import replace

from gpuquota.budget.annotations import stored_budget, stored_team_hint
from gpuquota.budget.charges import Charge
from gpuquota.budget.places import Purpose, added, live_places
from gpuquota.budget.refusals import BudgetRefusal, KeyRefusal, NameRefusal, parse_refusal
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.parse.shortfall import NEW_GANGS, POD_CREATORS, parse_shortfall
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, Owner
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.pods import Pod, PodSpec, Workload
from gpuquota.model.priority import PriorityClass
from gpuquota.model.records import Event, Quota
from gpuquota.model.share import NOTHING, Share
from gpuquota.model.snapshot import Record
from gpuquota.teams.waits import Shortfall, Wait, refusal_times

_POLL, _SLOW_POLL = 2.0, 10.0
_EAGERNESS = 60.0  # for this long after its first refusal or a new pod, a workload is likely to change
_FRESH = 5.0
_STATUS_LAG = 1.5
_JUST_NOW = 1.5  # an Event's time is in whole seconds
_MOST_WAITS = 100  # in each namespace, so that no tenant's Events crowd out another's
_CLAIM_REASONS = ("FailedResourceClaimCreation", "FailedScheduling")

WorkloadKey = tuple[str, Owner]  # namespace, workload
_WaitKey = tuple[str, str, Owner]  # namespace, team, workload


def _team_of(quota: Quota | None) -> str | None:
    is_a_teams = quota is not None and quota.policy and stored_team_hint(quota)
    return quota.meta.name.removeprefix(QUOTA_PREFIX) if quota and is_a_teams else None


class Demands:
    def __init__(self, leader: LeaderState) -> None:
        self._leader, self._now = leader, leader.clock.now
        self._waits: dict[str, dict[_WaitKey, Wait]] = defaultdict(dict)  # by namespace
        self._queue: WorkQueue[_WaitKey] = WorkQueue(self._look_again)
        self._has_a_team = asyncio.Event()
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.listen(kinds.REFUSALS, lambda _old, new: self._refused(new) if new else None)
        now = self._now()
        for event in sorted(leader.store[kinds.REFUSALS].all(), key=lambda each: refusal_times(each, now)[1]):
            self._refused(event)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._queue.run(4))
            await self._has_a_team.wait()  # a cluster without one does not pay for a watch on its Jobs
            jobs = Store([NEW_GANGS])
            jobs[NEW_GANGS].listeners.append(self._gang_changed)
            await keep_current(self._leader.client, jobs, jobs[NEW_GANGS])

    def of(self, policy: str) -> list[Wait]:
        self._has_a_team.set()
        waits = (each for inside in self._waits.values() for each in inside.items())
        found = {key: wait for key, wait in waits if wait.policy == policy and wait.pods}
        for (namespace, _, about), wait in found.items():
            quota = self._leader.quota(policy, namespace)
            places = live_places(quota, self._leader.server_now(), Purpose.KEPT) if quota else ()
            wait.kept = added(each.amounts for each in places if each.is_for(Meta(about.kind, about.name)))
        return list(found.values())

    def was_just_refused(self, policy: str, namespace: str) -> bool:
        """Whether a workload there has been, or has got its last pod that fits."""
        since = self._now() - _JUST_NOW
        waits = (each for _, each in self._inside(namespace) if each.policy == policy and each.pods)
        return any(max(each.refused_at, each.served_at) > since for each in waits)

    def priority_of(self, template: PodSpec | None) -> int:
        """As the API server would set it. A pod that is not known is taken to name no class."""
        classes = self._leader.store[kinds.PRIORITY_CLASS]
        named: PriorityClass | None = classes.get(template.priority_class) if template else None
        return (
            named.value
            if named
            else min((each.value for each in classes.all() if each.is_default), default=0)
        )

    def _inside(self, namespace: str) -> list[tuple[_WaitKey, Wait]]:
        return list(self._waits.get(namespace, {}).items())

    def _add(self, key: _WaitKey, wait: Wait) -> None:
        if len(self._waits[wait.namespace]) < _MOST_WAITS:
            self._waits[wait.namespace][key] = wait
            self._keep_within_caps(wait)
            wait.priority = self.priority_of(wait.template)
            self._leader.enqueue_team(wait.policy)

    def _drop(self, key: _WaitKey) -> None:
        inside = self._waits[key[0]]
        if wait := inside.pop(key, None):
            self._leader.enqueue_team(wait.policy)
        if not inside:
            del self._waits[key[0]]

    def _keep_within_caps(self, wait: Wait) -> None:
        if quota := self._leader.quota(wait.policy, wait.namespace):
            wait.keep_within_caps(quota)
            for other in self._leader.store[kinds.QUOTA].inside(wait.namespace):
                state = self._leader.policies.get(other.part or "")
                if state and other.policy != quota.policy and not other.warn_only:
                    wait.keep_within_policy(other, state.namespaces.known_total)

    def _refused(self, event: Event) -> None:
        namespace, refusal, now = event.meta.namespace, parse_refusal(event.message), self._now()
        asked, asked_keys, team = NOTHING, {}, None
        if isinstance(refusal, BudgetRefusal) and refusal.shared:
            asked = Share.of(refusal.requested_at_most)
            team = _team_of(self._leader.quota(refusal.part, namespace))
        elif isinstance(refusal, KeyRefusal):  # status.hard is held at what the allowance leaves
            asked_keys = refusal.requested
            team = _team_of(self._leader.store[kinds.QUOTA].get(refusal.quota, namespace))
        if team is None:
            for key, each in self._inside(namespace) if not isinstance(refusal, NameRefusal) else ():
                if key[2] == event.about and each.reason in (None, event.reason):
                    self._drop(key)  # allowance is not what it lacks
            return
        key, (first, at) = (namespace, team, event.about), refusal_times(event, now)
        if wait := self._waits[namespace].get(key):
            wait.asked, wait.asked_keys, wait.reason = asked, asked_keys, event.reason
            wait.refused_at, wait.first_refused_at = max(at, wait.refused_at), wait.first_refused_at or at
        else:
            # A fresh refusal is acted on at once; an old one only if the workload bears it out.
            wait = Wait(team, namespace, asked, at, now, event.about_group, pods=int(now - at < _FRESH))
            self._add(key, replace(wait, asked_keys=asked_keys, reason=event.reason, first_refused_at=first))
        self._queue.add(key)

    def _gang_changed(self, old: Record | None, job: Record | None) -> None:
        if not isinstance(job, Workload) or (old and old.meta.uid == job.meta.uid):
            return
        meta, template, now = job.meta, job.templates[0][1], self._now()
        charge = Charge.of_pod(meta, template)
        for quota in self._leader.store[kinds.QUOTA].inside(meta.namespace):
            team, budget = _team_of(quota), stored_budget(quota)
            if not (team and budget and charge.is_in(quota.all_scopes)):
                continue
            key = (meta.namespace, team, Owner(meta.kind, meta.name, meta.uid))
            if any(budget.weights.total(charge.amounts)) and key not in self._waits[meta.namespace]:
                wait = Wait(team, meta.namespace, NOTHING, now, now, NEW_GANGS.group)
                wait.learn(Shortfall(template, job.missing_pods or 0, gang=True))
                self._add(key, wait)
                self._queue.add_after(key, _POLL)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if not self._waits or old is None or new is None or old.used == new.used:
            return
        for key, wait in self._inside(new.meta.namespace):
            if wait.policy != _team_of(new):
                continue
            if not wait.take_charge(old, new, self._now()):
                self._queue.add_after(key, 0.1)
            elif wait.unread:
                self._drop(key)

    async def _look_again(self, key: _WaitKey) -> None:
        if (wait := self._waits.get(key[0], {}).get(key)) is None:
            return
        if (lag := wait.served_at + _STATUS_LAG - self._now()) > 0 and wait.template:
            self._queue.add_after(key, lag)
            return
        before, now = replace(wait), self._now()
        try:
            exists = await self._read(wait, key[2])
        except ApiError:
            if not wait.has_expired(now):  # one that can never be read must still end
                raise
            exists = False
        if not exists or wait.has_expired(now):
            self._drop(key)
            return
        self._keep_within_caps(wait)
        wait.priority = self.priority_of(wait.template)
        wait.review(was_waiting=bool(before.pods), read_at=now)
        if wait.template is None or wait != before:
            self._leader.enqueue_team(wait.policy)
        is_lively = wait.pods and now - max(wait.first_refused_at or now, wait.served_at) < _EAGERNESS
        self._queue.add_after(key, _POLL if is_lively or key[2].kind == "Pod" else _SLOW_POLL)

    async def _read(self, wait: Wait, about: Owner) -> bool:
        """False if the workload is gone."""
        pods = self._leader.store[kinds.POD]
        if about.kind == "Pod" and wait.reason in _CLAIM_REASONS and not pods.problem:
            if pod := pods.get(about.name, wait.namespace):
                wait.learn(Shortfall(None, self._missing_claims(wait, pod)))
                return about.uid in ("", pod.meta.uid)
            return self._now() - wait.refused_at < 2 * _POLL  # the Event may be ahead of the pod
        shortfall = None
        if kind := POD_CREATORS.get((wait.group, about.kind)):
            try:
                raw = await self._leader.client.find(kind.path(wait.namespace, about.name))
                if raw is None or about.uid not in ("", raw["metadata"]["uid"]):
                    # A custom kind that has never been found may be served under another version.
                    if raw or kind in kinds.WORKLOADS or wait.template:
                        return False
                elif isinstance(workload := kind.parse(raw), Workload):
                    charged = [each for each in pods.inside(wait.namespace) if each.is_charged(self._now())]
                    shortfall = parse_shortfall(workload, raw, charged)
            except ApiError as error:
                if error.status != 403:
                    raise
            except InputError:
                pass  # the Event still tells of one pod
        wait.learn(shortfall)
        return True

    def _missing_claims(self, wait: Wait, pod: Pod) -> int:
        now = self._now()
        if pod.node or not pod.is_charged(now):
            return 0
        if wait.reason == "FailedResourceClaimCreation":
            return max(sum(claim.template is not None for claim in pod.spec.claims) - len(pod.made_claims), 0)
        # The scheduler creates this claim. It repeats its Event only every half hour, but the pod has its words.
        if parse_refusal(pod.unschedulable):
            wait.refused_at = now
        return int(now - wait.refused_at < _FRESH or not pod.unschedulable)
