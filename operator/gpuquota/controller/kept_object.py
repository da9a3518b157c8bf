"""One object that sums up the whole cluster, and is worked out anew when anything that it depends on changes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack

from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.controller.tasks import WorkQueue, rest_after

_LEAST_REST = 0.05


class KeptObject:
    """It has caches of its own, so that a missing right or CRD holds up nothing else."""

    def __init__(
        self, leader: LeaderState, name: str, reconcile: Callable[[], Awaitable[None]], *watched: Kind
    ) -> None:
        self.store = Store(watched)
        self._leader, self._name, self._reconcile = leader, name, reconcile
        self._queue: WorkQueue[str] = WorkQueue(self._work)
        leader.on_health(self.wake)

    def wake(self, *_changed: object) -> None:
        self._queue.add(self._name)

    async def run(self) -> None:
        caches = self.store.caches.values()
        with ExitStack() as until_done:
            subscribe(self.store.on_health, self.wake, until_done)
            for cache in caches:
                subscribe(cache.listeners, self.wake, until_done)
            async with asyncio.TaskGroup() as group:
                group.create_task(self._queue.run(1))
                for cache in caches:
                    group.create_task(keep_current(self._leader.client, self.store, cache))

    async def _work(self, _name: str) -> None:
        if any(self.store.problems()):
            return
        now = self._leader.clock.monotonic
        began = now()
        await self._reconcile()
        # A round costs as much as the cluster is large, so a stream of changes shares one.
        await asyncio.sleep(max(rest_after(now() - began), _LEAST_REST))
