"""What follows a stop: undo, noticing that somebody else reverted it, and deleting old GPUReclaims."""

import asyncio
from contextlib import suppress

from gpuquota.api.reclaim import ReclaimPhase, ReclaimState
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.stopper import Stopper
from gpuquota.controller.reclaim.book import ReclaimBook
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import NotYet, WorkQueue
from gpuquota.model.pods import Pod
from gpuquota.reclaim.history import expired
from gpuquota.reclaim.notices import moved
from gpuquota.reclaim.records import Reclaim

# Workloads are not watched. One is read often just after its stop, when GitOps would revert it, and then seldom.
_SOONEST, _LATEST = 2.0, 3600.0
_CLEAN_EVERY = 600.0


def _can_be_restored(reclaim: Reclaim) -> bool:
    return reclaim.status.state in (ReclaimState.STOPPED, ReclaimState.UNDO_BLOCKED)


class Aftercare:
    def __init__(self, leader: LeaderState, book: ReclaimBook) -> None:
        self._leader, self._book, self._stopper = leader, book, Stopper(leader.client)
        self._queue: WorkQueue[tuple[str, str]] = WorkQueue(self._look_at)
        book.listen(self._reclaim_changed)

    async def run(self) -> None:
        await self._book.is_wanted.wait()
        self._leader.listen(kinds.POD, self._pod_changed)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._queue.run(2))
            while True:
                await asyncio.sleep(_CLEAN_EVERY)
                for each in expired(self._book.all(), self._leader.server_now()):
                    with suppress(ApiError):  # it is tried again next time
                        await self._book.delete(each)

    def _reclaim_changed(self, _old: Reclaim | None, new: Reclaim | None) -> None:
        if new and _can_be_restored(new):
            self._queue.add(new.key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """Kubernetes names a pod after its workload, so a new one tells which to read."""
        if new and not old:
            for each in filter(_can_be_restored, self._book.inside(new.meta.namespace)):
                if each.spec.workload.name[:40] in new.meta.name:
                    self._queue.add_after(each.key, _SOONEST)

    async def _look_at(self, key: tuple[str, str]) -> None:
        reclaim, namespace, now = self._book.get(*key), key[0], self._leader.server_now
        if reclaim is None or not _can_be_restored(reclaim) or (stop := reclaim.status.stop) is None:
            return
        if self._book.unreadable():
            raise NotYet("the GPUReclaims cannot be read")
        workload, phase, state = reclaim.spec.workload, ReclaimPhase.RESTORED, ReclaimState.UNDONE
        if not await self._stopper.find(namespace, stop.changes[0]):
            phase, state = ReclaimPhase.STOPPED, ReclaimState.WORKLOAD_DELETED
            message = f"{workload} has been deleted since it was stopped."
        elif reclaim.spec.undo:
            try:
                left = await self._stopper.restore(namespace, stop)
            except ApiError as error:
                message = f"It cannot be started again yet: {error}"
                await self._book.set_status(
                    reclaim, moved(reclaim, ReclaimPhase.STOPPED, ReclaimState.UNDO_BLOCKED, message)
                )
                raise
            message = (
                f"What was changed since is left as it is. {left}"
                if left
                else f"{workload} was started again."
            )
        elif by_whom := await self._stopper.reverted(namespace, stop):
            state, message = ReclaimState.REVERTED, f"{by_whom} gpuquota leaves it so."
        else:
            age = now() - (reclaim.status.stopped_at or 0)
            self._queue.add_after(key, min(max(age / 4, _SOONEST), _LATEST))
            return
        await self._book.set_status(reclaim, moved(reclaim, phase, state, message, now()))
