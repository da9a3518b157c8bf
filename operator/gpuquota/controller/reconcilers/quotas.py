"""Brings one managed quota at a time in line with its policy."""

import logging
import time

from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.controller.metrics import RECONCILE_SECONDS
from gpuquota.controller.state import WRITES_AT_ONCE, LeaderState, PolicyState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.records import Document, Namespace, Quota
from gpuquota.policy.namespaces import is_current, observe

log = logging.getLogger(__name__)

_CONFLICT_TRIES = 5


class QuotaWriter:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._queue: WorkQueue[tuple[str, str]] = WorkQueue(self._reconcile)
        leader.enqueue_quota = lambda policy, namespace: self._queue.add((policy, namespace))
        leader.quotas_waiting = lambda: self._queue.waiting

    async def run(self) -> None:
        await self._queue.run(WRITES_AT_ONCE)

    async def _reconcile(self, key: tuple[str, str]) -> None:
        policy, namespace = key
        if self._leader.unreadable:
            return  # the planner queues every quota again afterwards
        began = time.monotonic()
        try:
            for tries in range(1, _CONFLICT_TRIES + 1):
                try:
                    await self._write(policy, namespace)
                    return
                except ApiError as error:
                    # Every charge changes the quota's version, so in a burst a conflict is ordinary.
                    if not writes.is_stale(error) and (state := self._leader.policies.get(policy)):
                        state.failures[namespace] = str(error)
                    if error.status != 409 or tries == _CONFLICT_TRIES:
                        raise
        finally:
            self._record(policy, namespace)
            RECONCILE_SECONDS.observe(time.monotonic() - began)

    async def _write(self, policy: str, name: str) -> None:
        leader = self._leader
        state, quota = leader.policies.get(policy), leader.quota(policy, name)
        namespace: Namespace | None = leader.store[kinds.NAMESPACE].get(name)
        member = state is not None and name in state.members
        if state and member and state.shared:
            return  # the team's steward writes these
        frozen = state is not None and (state.rendered is None or state.document.meta.deleted_at is not None)
        ours = quota is None or quota.policy == policy
        if ours and not frozen and namespace and namespace.meta.deleted_at is None:
            if state and state.rendered and member:
                if quota is None or not is_current(state.rendered, quota):
                    manifest, scopes = state.rendered.manifest(name), state.rendered.selector
                    await writes.write_quota(
                        leader.client, leader.store[kinds.QUOTA], manifest, quota, scopes
                    )
                    log.info(
                        "updated a quota" if quota else "created a quota",
                        extra={"policy": policy, "namespace": name},
                    )
            elif quota:
                await self._remove(policy, state, namespace, quota)
        if state:
            state.failures.pop(name, None)

    async def _remove(
        self, policy: str, state: PolicyState | None, namespace: Namespace, quota: Quota
    ) -> None:
        leader, name = self._leader, namespace.meta.name
        if state is None and not quota.owners:
            return  # the policy was deleted with --cascade=orphan, to keep its quotas
        # A namespace that moves between policies is never without a limit.
        for other in leader.policies.values():
            if name in other.members and other.rendered and not leader.quota(other.name, name):
                self._queue.add_after((policy, name), 0.2)
                return
        # The caches are not in step with each other, and a wrong delete lifts a limit: ask the server.
        document: Document | None = await writes.reread(leader.client, leader.store[kinds.POLICY], policy)
        now: Namespace | None = await writes.reread(leader.client, leader.store[kinds.NAMESPACE], name)
        if (document and document.revision) != (state and state.document.revision) or now != namespace:
            self._queue.add_after((policy, name), 0.2)
            return
        await writes.delete(leader.client, leader.store[kinds.QUOTA], quota)
        log.info("removed a quota", extra={"policy": policy, "namespace": name})

    def _record(self, policy: str, name: str) -> None:
        leader = self._leader
        if (state := leader.policies.get(policy)) is None:
            return
        namespace = leader.store[kinds.NAMESPACE].get(name) if name in state.members else None
        failure = state.failures.get(name, "")
        row = (
            observe(policy, state.rendered, namespace, leader.quota(policy, name), failure)
            if namespace
            else None
        )
        if state.ledger.put(name, row, time.time()) or name in state.unvisited:
            state.unvisited.discard(name)
            leader.enqueue_status(policy)
