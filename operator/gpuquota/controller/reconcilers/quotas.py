"""Brings one managed quota at a time in line with its policy."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from gpuquota.budget.annotations import NO_EPOCH, stored_rules
from gpuquota.budget.status_limits import keys_to_lift
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.controller.metrics import RECONCILE_SECONDS
from gpuquota.controller.state import HOLDERS, WRITES_AT_ONCE, LeaderState, PolicyState, WriteAttempts
from gpuquota.controller.tasks import NotYet, WorkQueue
from gpuquota.model.meta import Json
from gpuquota.model.names import RECOUNT_KEY, UNCOUNTED_REPORT
from gpuquota.model.records import Document, Namespace, Quota
from gpuquota.policy.namespaces import State, is_current, observe
from gpuquota.policy.permits import needed_permits
from gpuquota.policy.render import Rendered

log = logging.getLogger(__name__)

_CONFLICT_TRIES = 5
_MOST_REWRITES = 5
_MOST_CONFLICTS, _CONFLICT_PATIENCE = 10, 10.0
_ATTEMPTS_REMEMBERED = 30.0  # longer than any backoff


async def write_quota(
    leader: LeaderState,
    state: PolicyState,
    rendered: Rendered,
    namespace: str,
    old: Quota | None,
    annotations: Mapping[str, str] | None = None,
) -> None:
    """A write that keeps being undone, or keeps conflicting, fails, so that it backs off and is reported."""
    if old and old.owners != (rendered.owner,):
        # Deleting a policy with --cascade=orphan takes its quotas' owner away. To put it back would delete them.
        policy = await writes.reread(leader.client, leader.store[kinds.POLICY], rendered.name)
        if policy is None or policy.meta.deleted_at is not None or policy.meta.uid != rendered.owner.uid:
            raise ApiError(409, f"policy {rendered.name} has been deleted")
    manifest, now = rendered.manifest(namespace, annotations), leader.clock.monotonic()
    content, attempts = hash(repr(manifest)), state.attempts.get(namespace)
    if attempts is None or attempts.content != content or now - attempts.latest > _ATTEMPTS_REMEMBERED:
        attempts = state.attempts[namespace] = WriteAttempts(content, now, now)
    attempts.latest = now
    if rendered.model and (old is None or old.warn_only != rendered.spec.warn_only):
        manifest["metadata"]["annotations"][UNCOUNTED_REPORT] = _older_than_the_cap(leader, manifest)
    try:
        await writes.write_quota(leader.client, leader.store[kinds.QUOTA], manifest, old, rendered.selector)
    except ApiError as error:
        attempts.conflicts += error.status == 409
        if (
            error.status == 409
            and attempts.conflicts > _MOST_CONFLICTS
            and now - attempts.began > _CONFLICT_PATIENCE
        ):
            raise ApiError(423, f"every write conflicts with another: {error}") from None
        raise
    was_prompted = old is not None and RECOUNT_KEY in old.hard
    attempts.writes, attempts.conflicts = attempts.writes + (not was_prompted), 0
    if attempts.writes > _MOST_REWRITES:
        added = sorted(old.hard.keys() - rendered.hard.keys()) if old else []
        change = f"adds {', '.join(added)} to it" if added else "changes it"
        raise ApiError(
            423, f"something {change} after every write. Exempt it from that webhook or controller."
        )


def _older_than_the_cap(leader: LeaderState, manifest: Json) -> str | None:
    """They must count from the write that brings the cap into force."""
    quota = kinds.QUOTA.parse(manifest)
    if not isinstance(quota, Quota) or quota.warn_only:
        return None
    if any(leader.store.problems(HOLDERS)):
        raise NotYet("the pods and claims that hold the model cannot be seen")
    return leader.uncounted(quota)


class QuotaWriter:
    def __init__(self, leader: LeaderState, budget_guard_is_intact: Callable[[], bool | None]) -> None:
        self._leader, self._guard_is_intact = leader, budget_guard_is_intact
        self._queue: WorkQueue[tuple[str, str]] = WorkQueue(self._reconcile)
        leader.enqueue_quota = lambda policy, namespace: self._queue.add((policy, namespace))
        leader.quotas_waiting = lambda: self._queue.waiting

    async def run(self) -> None:
        await self._queue.run(WRITES_AT_ONCE)

    async def _reconcile(self, key: tuple[str, str]) -> None:
        policy, namespace = key
        if self._leader.unreadable:
            return  # the planner queues every quota again afterwards
        began = self._leader.clock.monotonic()
        try:
            for tries in range(1, _CONFLICT_TRIES + 1):
                try:
                    await self._write(policy, namespace)
                    return
                except ApiError as error:
                    # Every charge changes the quota's version, so in a burst a conflict is ordinary.
                    if not writes.is_stale(error) and (state := self._leader.state_of(policy)):
                        state.failures[namespace] = str(error)
                    if error.status != 409 or tries == _CONFLICT_TRIES:
                        raise
        finally:
            self._record(policy, namespace)
            RECONCILE_SECONDS.observe(self._leader.clock.monotonic() - began)

    async def _write(self, policy: str, name: str) -> None:
        leader = self._leader
        state, quota = leader.state_of(policy), leader.quota(policy, name)
        namespace: Namespace | None = leader.store[kinds.NAMESPACE].get(name)
        member = state is not None and name in state.members
        if state and member and state.shared:
            return  # teams.py writes these
        if state and member and state.rendered and state.rendered.model_part and state.split:
            leader.enqueue_split(state.rendered.model_part, name)
            return
        owner = leader.policies.get(leader.policy_of(policy))
        latest: Document | None = leader.store[kinds.POLICY].get(leader.policy_of(policy))
        frozen = owner is not None and (
            owner.rendered is None or bool((latest or owner.document).meta.deleted_at)
        )
        ours = quota is None or quota.part == policy
        if ours and not frozen and namespace and namespace.meta.deleted_at is None:
            if state and member and (wanted := leader.timed(state, name)):
                if quota is None or not is_current(wanted, quota):
                    await write_quota(leader, state, wanted, name, quota)
                    self._queue.add((policy, name))  # no event follows a write that a webhook undid
                    log.info(
                        "updated a quota" if quota else "created a quota",
                        extra={"policy": policy, "namespace": name},
                    )
            elif quota:
                await self._remove(leader.policy_of(policy), owner, namespace, quota)
        if state:
            state.failures.pop(name, None)

    async def _remove(
        self, policy: str, state: PolicyState | None, namespace: Namespace, quota: Quota
    ) -> None:
        leader, name = self._leader, namespace.meta.name
        if state is None and not quota.owners:
            return  # the policy was deleted with --cascade=orphan, to keep its quotas
        # A namespace that moves between policies is never without a limit.
        for other in (each for each in leader.policies.values() if name in each.members and each.rendered):
            successor = leader.quota(other.name, name)
            if not (successor and successor.part == other.name and successor.synced):
                raise NotYet(f"the quota stays until the one of policy {other.name} is in force")
        # The caches are not in step with each other, and a wrong delete lifts a limit: ask the server.
        document: Document | None = await writes.reread(leader.client, leader.store[kinds.POLICY], policy)
        now: Namespace | None = await writes.reread(leader.client, leader.store[kinds.NAMESPACE], name)
        if (document and document.revision) != (state and state.document.revision) or now != namespace:
            raise NotYet("the caches are behind the API server")
        await writes.delete(leader.client, leader.store[kinds.QUOTA], quota)
        log.info("removed a quota", extra={"policy": policy, "namespace": name})

    def _awaits_lifting(self, quota: Quota) -> bool:
        """Until then, a write to another quota can undo its refusals."""
        beside = self._leader.store[kinds.QUOTA].inside(quota.meta.namespace)
        return bool(self._guard_is_intact()) and not keys_to_lift(quota, beside) <= quota.lifted

    def _is_usable(self, rendered: Rendered, quota: Quota) -> bool:
        """A model's quota admits nothing until it has its permits, and its part of a cap that is split."""
        needed = needed_permits(rendered, self._leader.inventory.twins)
        has_share = not rendered.split or stored_rules(quota).epoch != NO_EPOCH
        return has_share and needed <= self._leader.permits.get(quota.meta.namespace, frozenset())

    def _record(self, policy: str, name: str) -> None:
        leader = self._leader
        if (state := leader.state_of(policy)) is None:
            return
        namespace = leader.store[kinds.NAMESPACE].get(name) if name in state.members else None
        if namespace is None:
            state.attempts.pop(name, None)
        rendered, quota = leader.timed(state, name), leader.quota(policy, name)
        failure = state.failures.get(name) or leader.twin_problems.get(
            (rendered and rendered.model) or "", ""
        )
        row = observe(policy, rendered, namespace, quota, failure) if namespace else None
        if row and row.state == State.SYNCED and rendered and quota and not self._is_usable(rendered, quota):
            row = replace(row, state=State.SYNCING)
        elif row and row.state == State.SYNCED and quota and self._awaits_lifting(quota):
            row = replace(row, state=State.SYNCING)
            self._queue.add_after((policy, name), 1.0)  # no event follows if the other quota goes first
        if state.ledger.put(name, row, leader.clock.now()) or name in state.unvisited:
            state.unvisited.discard(name)
            leader.enqueue_status(policy)
