"""Records on a quota how many devices Kubernetes counts under two of its keys. budget/aliases.py says why."""

from gpuquota.budget.aliases import served_report
from gpuquota.budget.annotations import stored_rules
from gpuquota.cluster import kinds, writes
from gpuquota.controller.state import HOLDERS, WRITES_AT_ONCE, LeaderState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.devices import Claim
from gpuquota.model.names import ALIASES_ANNOTATION, SERVED_REPORT
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota


class ServedWriter:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._queue: WorkQueue[str] = WorkQueue(self._reconcile)  # of namespaces
        self._namespaces: set[str] = set()  # those with such a quota
        leader.listen(kinds.QUOTA, self._quota_changed)
        for kind in HOLDERS:
            leader.listen(kind, self._holder_changed)
        leader.on_health(self._enqueue_all)

    async def run(self) -> None:
        self._enqueue_all()
        await self._queue.run(WRITES_AT_ONCE)

    def _enqueue_all(self) -> None:
        for quota in self._leader.store[kinds.QUOTA].all():
            self._quota_changed(None, quota)

    def _quota_changed(self, _old: Quota | None, new: Quota | None) -> None:
        if new and _is_concerned(new):
            self._namespaces.add(new.meta.namespace)
            self._queue.add(new.meta.namespace)

    def _holder_changed(self, old: Pod | Claim | None, new: Pod | Claim | None) -> None:
        if (holder := new or old) and holder.meta.namespace in self._namespaces:
            self._queue.add(holder.meta.namespace)

    async def _reconcile(self, namespace: str) -> None:
        store = self._leader.store
        if self._leader.unreadable or any(store.problems(HOLDERS)) or store.unreadable_in(namespace):
            return
        quotas: list[Quota] = list(filter(_is_concerned, store[kinds.QUOTA].inside(namespace)))
        if not quotas:
            self._namespaces.discard(namespace)
        for quota in quotas:
            pods, claims = (store[kind].inside(namespace) for kind in HOLDERS)
            text = served_report(stored_rules(quota).aliases, pods, claims)
            if text != quota.reports.get(SERVED_REPORT):
                await writes.write_reports(
                    self._leader.client, store[kinds.QUOTA], quota, {SERVED_REPORT: text}
                )


def _is_concerned(quota: Quota) -> bool:
    return (ALIASES_ANNOTATION in quota.annotations or SERVED_REPORT in quota.reports) and bool(quota.policy)
