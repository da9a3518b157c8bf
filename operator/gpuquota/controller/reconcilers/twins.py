"""Keeps the twins of the cluster's PriorityClasses: see model/priority.py."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import MERGE, ApiError
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.gpu_models.inventory import listed_models
from gpuquota.model import names
from gpuquota.model.meta import Json
from gpuquota.model.pods import Pod
from gpuquota.model.priority import PriorityClass, Twin, twin_of

log = logging.getLogger(__name__)

# Long enough for the permits to go, and for the watch to bring the last pod that they let in.
_UNUSED_FOR = 3.0
_NEEDED = (kinds.PRIORITY_CLASS, kinds.GUARD)


class TwinWriter:
    def __init__(self, leader: LeaderState) -> None:
        self._leader, self._classes = leader, leader.store[kinds.PRIORITY_CLASS]
        self._queue: WorkQueue[str] = WorkQueue(self._reconcile)
        self._unwanted_since: dict[str, float] = {}
        leader.on_twins.append(self._enqueue)
        leader.listen(kinds.PRIORITY_CLASS, lambda _old, _new: self._enqueue())
        leader.listen(kinds.POLICY, lambda _old, _new: self._enqueue())
        leader.listen(kinds.POD, self._pod_changed)
        leader.listen(
            kinds.QUOTA, lambda old, new: self._enqueue() if old and old.model and not new else None
        )
        leader.on_health(self._enqueue)

    async def run(self) -> None:
        self._enqueue()
        await self._queue.run(1)

    def _enqueue(self) -> None:
        self._queue.add("twins")

    def _pod_changed(self, old: Pod | None, _new: Pod | None) -> None:
        if old and old.spec.priority_class in self._unwanted_since:
            self._queue.add_after("twins", 1.0)

    async def _reconcile(self, _key: str) -> None:
        leader, problems = self._leader, dict[str, str]()
        twins = leader.inventory.twins
        if unreadable := next(leader.store.problems(_NEEDED), ""):
            self._report(
                dict.fromkeys(twins.capped, unreadable) if "not been listed" not in unreadable else {}
            )
        if unreadable or leader.unreadable or not twins.known:
            return
        failure = None
        for wanted in twins.wanted():
            try:
                await self._ensure(wanted)
            except ApiError as error:
                failure = failure or error
                if (twin := twin_of(wanted.meta.name)) and not writes.is_stale(error):
                    problems[twin.model] = f"the PriorityClass {twin.name}: {error}"
        self._report(problems)
        await self._remove_unwanted()
        await self._arm_the_guard()
        if failure:
            raise failure

    async def _ensure(self, wanted: PriorityClass) -> None:
        client, found = self._leader.client, self._classes.get(wanted.meta.name)
        if found and not found.is_twin:
            raise ApiError(423, "gpuquota did not create it. Delete or rename it.")
        if found and (found.value, found.preemption) == (wanted.value, wanted.preemption):
            return
        # Its original was created anew with another value, which cannot be edited. Pods keep the one that they have.
        if found:
            await writes.delete(client, self._classes, found)
        arms = not any(each.arms_guard for each in self._ours())
        await writes.create(client, self._classes, _manifest(replace(wanted, arms_guard=arms)))
        log.info("created a twin", extra={"priorityClass": wanted.meta.name})

    def _ours(self) -> Iterator[PriorityClass]:
        return (each for each in self._classes.all() if each.is_twin)

    async def _remove_unwanted(self) -> None:
        leader, now = self._leader, self._leader.clock.monotonic()
        documents = (
            replace(each.document, spec=each.last_good_spec or each.document.spec)
            for each in leader.policies.values()
        )
        # A quota that was orphaned with its policy's deletion still counts its model's twins.
        orphaned = {each.model for each in leader.store[kinds.QUOTA].all() if each.model and not each.owners}
        listed = listed_models(documents) | orphaned
        self._unwanted_since = {
            each.meta.name: self._unwanted_since.get(each.meta.name, now)
            for each in self._ours()
            if not (
                leader.inventory.twins.is_faithful(each)
                and (twin_of(each.meta.name) or Twin("", "")).model in listed
            )
        }
        pods = leader.store[kinds.POD]
        if not self._unwanted_since or pods.gap():
            return
        in_use = {each.spec.priority_class for each in pods.all() if each.is_charged(leader.clock.now())}
        for name, since in self._unwanted_since.items():
            if now - since < _UNUSED_FOR:
                self._queue.add_after("twins", _UNUSED_FOR)
            elif name not in in_use and (found := self._classes.get(name)):
                await self._arm_the_guard(without=name)
                await writes.delete(leader.client, self._classes, found)
                log.info("removed a twin", extra={"priorityClass": name})

    async def _arm_the_guard(self, without: str = "") -> None:
        """One twin is the guard's parameter, so a cluster without twins pays nothing for it."""
        twins = [each for each in self._ours() if each.meta.name != without]
        if twins and not any(each.arms_guard for each in twins):
            path = kinds.PRIORITY_CLASS.path(name=twins[0].meta.name)
            change = {"metadata": {"labels": {names.TWIN_GUARD_LABEL: "true"}}}
            stored = await self._leader.client.write(
                "PATCH", path, change, MERGE, fieldManager=writes.MANAGER
            )
            if record := kinds.PRIORITY_CLASS.parse(stored):
                self._classes.learn(record)

    def _report(self, problems: dict[str, str]) -> None:
        leader = self._leader
        if problems != leader.twin_problems:
            leader.twin_problems = problems
            for state in leader.parts.values():
                for namespace in state.members:
                    leader.enqueue_quota(state.name, namespace)


def _manifest(twin: PriorityClass) -> Json:
    model, original = twin_of(twin.meta.name) or ("", "")
    return {
        "apiVersion": f"{kinds.PRIORITY_CLASS.group}/v1",
        "kind": kinds.PRIORITY_CLASS.name,
        "metadata": {
            "name": twin.meta.name,
            "labels": {names.TWIN_LABEL: model}
            | ({names.TWIN_GUARD_LABEL: "true"} if twin.arms_guard else {}),
        },
        "value": twin.value,
        "preemptionPolicy": twin.preemption,
        "description": f"As {original or 'no class'}, for pods that gpuquota counts against the GPU model {model}.",
    }
