"""Which workloads are waiting for a team's allowance.

An Event says that one was refused. The workload itself then says how many pods it still lacks, because
Events are rate-limited and nothing announces that a wait is over.
"""

from gpuquota.budget.refusals import BudgetRefusal, parse_refusal
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.meta import Owner
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.records import Event, Quota
from gpuquota.model.share import Share
from gpuquota.teams.waits import Wait

_READABLE = {
    (kind.group, kind.name): kind for kind in kinds.WORKLOADS if kind.name not in ("Deployment", "CronJob")
}
_POLL = 2.0
_FRESH = 5.0
_STATUS_LAG = 1.5
_MOST_WAITS = 1000

WorkloadKey = tuple[str, Owner]  # namespace, workload


class Demands:
    def __init__(self, leader: LeaderState) -> None:
        self._leader, self._now = leader, leader.clock.now
        self._waits: dict[WorkloadKey, Wait] = {}
        self._queue: WorkQueue[WorkloadKey] = WorkQueue(self._look_again)
        leader.listen(kinds.QUOTA, self._quota_changed)
        for kind in kinds.CREATE_FAILURES:
            leader.listen(kind, lambda _old, new: self._refused(new) if new else None)
            for event in sorted(leader.store[kind].all(), key=lambda each: each.last_seen or 0):
                self._refused(event)

    async def run(self) -> None:
        await self._queue.run(4)

    def queue_of(self, policy: str) -> list[Wait]:
        """Longest waiting first."""
        waits = (each for each in self._waits.values() if each.policy == policy and each.pods)
        return sorted(waits, key=lambda each: each.queued_at)

    def _refused(self, event: Event) -> None:
        key, now = (event.meta.namespace, event.about), self._now()
        refusal, wait = parse_refusal(event.message), self._waits.get(key)
        if isinstance(refusal, BudgetRefusal) and refusal.shared:
            asked, at = Share.of(refusal.requested_at_most), min(event.last_seen or now, now)
            if wait and wait.policy == refusal.policy:
                wait.asked, wait.refused_at = asked, at
            elif wait or len(self._waits) < _MOST_WAITS:
                # A fresh refusal is acted on at once; an old one only if the workload bears it out.
                pods = int(now - at < _FRESH)
                self._waits[key] = Wait(
                    refusal.policy, event.meta.namespace, asked, at, now, event.about_group, pods=pods
                )
                self._leader.enqueue_team(refusal.policy)
            self._queue.add(key)
        elif wait and QUOTA_PREFIX not in event.message:
            self._drop(key)  # allowance is not what it lacks

    def _drop(self, key: WorkloadKey) -> None:
        if wait := self._waits.pop(key, None):
            self._leader.enqueue_team(wait.policy)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if not self._waits or old is None or new is None or old.used == new.used:
            return
        for key, wait in list(self._waits.items()):
            if (wait.policy, wait.namespace) != (new.policy, new.meta.namespace):
                continue
            if not wait.take_charge(old, new, self._now()):
                self._queue.add_after(key, 0.1)
            elif wait.unread:
                self._drop(key)

    async def _look_again(self, key: WorkloadKey) -> None:
        if (wait := self._waits.get(key)) is None:
            return
        if (lag := wait.served_at + _STATUS_LAG - self._now()) > 0 and wait.template:
            self._queue.add_after(key, lag)
            return
        before, now = (wait.pods, wait.queued_at, wait.template), self._now()
        exists = await self._read(wait, key[1])
        if not exists or wait.has_expired(now):
            self._drop(key)
            return
        wait.review(was_waiting=bool(before[0]), read_at=now)
        if wait.template is None or before != (wait.pods, wait.queued_at, wait.template):
            self._leader.enqueue_team(wait.policy)
        self._queue.add_after(key, _POLL)

    async def _read(self, wait: Wait, about: Owner) -> bool:
        """False if the workload is gone."""
        leader = self._leader
        pod: Pod | None = (
            leader.store[kinds.POD].get(about.name, wait.namespace) if about.kind == "Pod" else None
        )
        if pod:
            wanted = sum(claim.template is not None for claim in pod.spec.claims)
            wait.pods = max(wanted - len(pod.made_claims), 0) if pod.is_charged(self._now()) else 0
            wait.unread = False
            return pod.meta.uid == about.uid
        if about.kind == "Pod" and not leader.store[kinds.POD].problem:
            return self._now() - wait.refused_at < 2 * _POLL  # the Event may be ahead of the pod
        if kind := _READABLE.get((wait.group, about.kind)):
            try:
                raw = await leader.client.find(kind.path(wait.namespace, about.name))
            except ApiError as error:
                if error.status != 403:
                    raise
            else:
                if raw is None or about.uid not in ("", raw["metadata"]["uid"]):
                    return False
                # If its template shows no GPUs, a webhook adds them, and only the Event tells how many.
                if isinstance(workload := kind.parse(raw), Workload):
                    wait.template, wait.pods = workload.templates[0][1], workload.missing_pods or 0
                    wait.unread = False
                    return True
        wait.pods, wait.unread = 1, True
        return True
