"""Marks the namespaces that have a quota in force, for the guards that ask."""

import asyncio
from contextlib import ExitStack
from typing import Any

from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import APPLY
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.controller.tasks import WorkQueue, woken
from gpuquota.gpu_models.permits import permits
from gpuquota.install.coverage import mark
from gpuquota.model.names import BUDGETED_ACCOUNT, COVERAGE_GUARD, COVERAGE_MARK, NEIGHBOUR_GUARD
from gpuquota.model.records import Mark, Quota
from gpuquota.policy.coverage import gives_cover, has_a_whole_budget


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

    def _permits(self, namespace: str, old: Mark | None) -> frozenset[str]:
        leader, twins = self._leader, self._leader.inventory.twins
        if twins.known:
            usable = {
                each.meta.name for each in leader.store[kinds.PRIORITY_CLASS].all() if twins.is_faithful(each)
            }
        else:
            usable = set(old.permits if old else ())
        return permits(leader.store[kinds.QUOTA].inside(namespace), usable)

    def _mark_changed(self, old: Any, new: Any) -> None:
        leader, namespace = self._leader, (new or old).meta.namespace
        if new and new.intact and new.permits:
            leader.permits[namespace] = new.permits
        else:
            leader.permits.pop(namespace, None)
        for state in leader.parts.values():
            if namespace in state.members:
                leader.enqueue_quota(state.name, namespace)

    async def _mark(self) -> None:
        leader, store = self._leader, Store([kinds.MARK])
        marks, quotas = store[kinds.MARK], leader.store[kinds.QUOTA]

        async def reconcile(namespace: str) -> None:
            home = leader.store[kinds.NAMESPACE].get(namespace)
            if marks.problem or quotas.gap([namespace]) or (home and home.meta.deleted_at):
                return
            in_force: list[Quota] = [each for each in quotas.inside(namespace) if gives_cover(each)]
            has_neighbour = any(not each.policy for each in quotas.inside(namespace))
            is_asked_for = has_neighbour or leader.store[kinds.GUARD].get(COVERAGE_GUARD)
            old: Mark | None = marks.get(COVERAGE_MARK, namespace)
            covered, permitted = bool(is_asked_for and in_force), self._permits(namespace, old)
            budgeted = any(map(has_a_whole_budget, in_force))
            accounts = [COVERAGE_MARK] * covered + [BUDGETED_ACCOUNT] * budgeted + sorted(permitted)
            managed = [each for each in quotas.inside(namespace) if each.policy] if permitted else in_force
            owners = sorted((each.meta.name, each.meta.uid) for each in managed if accounts)
            stored_as = old and (
                sorted((each.name, each.uid) for each in old.owners),
                old.covered,
                old.budgeted,
                old.permits,
            )
            if old and not (owners and old.intact):
                await writes.delete(leader.client, marks, old)
            elif not old and accounts == [BUDGETED_ACCOUNT] and leader.has_backlog():
                queue.add_after(namespace, 1.0)  # this mark only saves the guards time, so quotas come first
            elif owners and stored_as != (owners, covered, budgeted, permitted):
                path = kinds.MARK.path(namespace, COVERAGE_MARK)
                body = mark(namespace, owners, accounts)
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
            subscribe(marks.listeners, self._mark_changed, until_done)
            subscribe(leader.on_twins, enqueue_all, until_done)
            for kind in (kinds.GUARD, kinds.PRIORITY_CLASS):
                subscribe(leader.store[kind].listeners, lambda _old, _new: enqueue_all(), until_done)
            for each in (store, leader.store):
                subscribe(each.on_health, enqueue_all, until_done)
            await asyncio.gather(keep_current(leader.client, store, marks), queue.run(8))
