"""Marks the namespaces that have a quota in force, where the neighbour guard or the coverage guard will ask."""

import asyncio
from contextlib import ExitStack

from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import APPLY
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.controller.tasks import WorkQueue, woken
from gpuquota.install.coverage import mark
from gpuquota.model.names import COVERAGE_GUARD, COVERAGE_MARK, NEIGHBOUR_GUARD
from gpuquota.model.records import Mark, Quota
from gpuquota.policy.coverage import gives_cover


class Marker:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._guards_changed = asyncio.Event()
        leader.listen(kinds.GUARD, lambda _old, _new: self._guards_changed.set())

    async def run(self) -> None:
        # The right to watch marks is installed with those guards, so this watch is not among the others.
        while True:
            await self._until(installed=True)
            async with asyncio.TaskGroup() as group:
                marking = group.create_task(self._mark())
                await self._until(installed=False)
                marking.cancel()

    async def _until(self, installed: bool) -> None:
        while any(map(self._leader.store[kinds.GUARD].get, (NEIGHBOUR_GUARD, COVERAGE_GUARD))) != installed:
            await woken(self._guards_changed)

    async def _mark(self) -> None:
        leader, store = self._leader, Store([kinds.MARK])
        marks, quotas = store[kinds.MARK], leader.store[kinds.QUOTA]

        async def reconcile(namespace: str) -> None:
            home = leader.store[kinds.NAMESPACE].get(namespace)
            if marks.problem or quotas.problem or (home and home.meta.deleted_at):
                return
            in_force: list[Quota] = [each for each in quotas.inside(namespace) if gives_cover(each)]
            has_neighbour = any(not each.policy for each in quotas.inside(namespace))
            is_asked_for = has_neighbour or leader.store[kinds.GUARD].get(COVERAGE_GUARD)
            owners = sorted((each.meta.name, each.meta.uid) for each in in_force if is_asked_for)
            old: Mark | None = marks.get(COVERAGE_MARK, namespace)
            if old and not (owners and old.intact):
                await writes.delete(leader.client, marks, old)
            elif owners and (old is None or sorted((each.name, each.uid) for each in old.owners) != owners):
                path = kinds.MARK.path(namespace, COVERAGE_MARK)
                body = mark(namespace, owners)
                stored = await leader.client.write(
                    "PATCH", path, body, APPLY, fieldManager=writes.MANAGER, force="true"
                )
                if record := kinds.MARK.parse(stored):
                    marks.learn(record)

        def enqueue_all() -> None:
            for record in (*quotas.all(), *marks.all()):
                queue.add(record.meta.namespace)

        queue: WorkQueue[str] = WorkQueue(reconcile)
        with ExitStack() as until_done:
            for cache in (marks, quotas):
                subscribe(
                    cache.listeners, lambda old, new: queue.add((new or old).meta.namespace), until_done
                )
            subscribe(leader.store[kinds.GUARD].listeners, lambda _old, _new: enqueue_all(), until_done)
            for each in (store, leader.store):
                subscribe(each.on_health, enqueue_all, until_done)
            await asyncio.gather(keep_current(leader.client, store, marks), queue.run(8))
