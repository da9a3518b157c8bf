"""Keeps the status of each managed quota true: what still fits, and what is in use."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction

from gpuquota.budget.annotations import quota_at, stored_rules
from gpuquota.budget.recount import freed, is_overcharged, uncharged
from gpuquota.budget.status_limits import keys_to_lift, status_limits
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.live import list_kind
from gpuquota.controller.charges import HOLDERS, ChargeWatch
from gpuquota.controller.state import WRITES_AT_ONCE, LeaderState
from gpuquota.controller.tasks import NotYet, WorkQueue, rest_after
from gpuquota.controller.traffic import LONGEST_WAIT, PAUSE, Traffic
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota

log = logging.getLogger(__name__)

# Kubernetes puts spec.hard back within five minutes. Until then, a scheduled rise needs its room.
_FORESIGHT = 600.0


class QuotaStatusWriter:
    def __init__(self, leader: LeaderState, guards_are_intact: Callable[[], bool]) -> None:
        self._leader, self._now, self._guards_are_intact = leader, leader.clock.monotonic, guards_are_intact
        self._queue: WorkQueue[str] = WorkQueue(self._reconcile)  # of namespaces
        self._charges = ChargeWatch(leader, self._enqueue)
        self._traffic = Traffic(leader.clock)
        leader.is_calm = self._traffic.is_calm
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.on_health(self._enqueue_all)
        for kind in (kinds.GUARD, kinds.GUARD_BINDING):
            leader.listen(kind, lambda _old, _new: self._enqueue_all())

    async def run(self) -> None:
        self._enqueue_all()
        await self._queue.run(WRITES_AT_ONCE)

    def _enqueue_all(self) -> None:
        for quota in self._leader.store[kinds.QUOTA].all():
            self._enqueue(quota.meta.namespace)

    def _is_managed(self, namespace: str) -> bool:
        return any(each.policy for each in self._leader.store[kinds.QUOTA].inside(namespace))

    def _enqueue(self, namespace: str, delay: float = PAUSE) -> None:
        if self._is_managed(namespace):
            self._queue.add_after(namespace, delay)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        namespace = (new or old).meta.namespace  # type: ignore[union-attr]
        if old and new and old.used != new.used and self._is_managed(namespace):
            self._traffic.quota_changed(old, new)
            self._enqueue(namespace)
        else:
            self._enqueue(namespace, 0)

    async def _reconcile(self, namespace: str) -> None:
        leader, traffic = self._leader, self._traffic
        in_a_burst, churning = not traffic.takes_a_turn(namespace), traffic.churning(namespace)
        if not traffic.forget_if_old(namespace):
            self._queue.add_after(namespace, PAUSE if in_a_burst else LONGEST_WAIT)
        home = leader.store[kinds.NAMESPACE].get(namespace)
        if leader.unreadable or home is None or home.meta.deleted_at:
            return
        if leader.has_backlog():  # quotas that limit nothing yet come first
            self._queue.add_after(namespace, LONGEST_WAIT)
            return
        quotas: list[Quota] = list(leader.store[kinds.QUOTA].inside(namespace))
        # The two sides of a split cap are rewritten as use moves, and one must not undo the other's refusals.
        split = {name for name, each in leader.parts.items() if each.split}
        unsteady = [each for each in quotas if each.meta.name in churning or each.part in split]
        for quota in (each for each in quotas if each.policy in leader.policies and each.enforced):
            strict = stored_rules(quota).strict
            if quota.warn_only:
                continue
            if not (quota.synced or strict):  # the recount that would sync a strict one may be refused
                continue
            contended = [each for each in (quotas if strict else unsteady) if each is not quota]
            try:
                await self._update(quota, contended, in_a_burst)
            except ApiError as error:
                if not writes.is_stale(error):
                    raise
                self._enqueue(namespace)

    async def _update(self, quota: Quota, contended: list[Quota], in_a_burst: bool) -> None:
        leader = self._leader
        # The guards of an earlier release refuse these writes, and a lifted key needs the budget guard.
        if not self._guards_are_intact():
            if quota.enforced == quota.hard and not quota.lifted:
                return
            contended = []
        client, quotas, now = leader.client, leader.store[kinds.QUOTA], leader.clock.now()
        highest = quota_at(quota, now, now + _FORESIGHT)
        lifted = keys_to_lift(quota, contended if stored_rules(quota).strict else ())
        if lifted != quota.lifted:
            await writes.write_lifted_keys(client, quotas, quota, lifted)
            return
        used, enforced = await self._corrected_use(quota, in_a_burst), quota.enforced or {}
        limits = status_limits(replace(highest, used={**quota.used, **used}), contended)
        changed = {key: limit for key, limit in limits.items() if enforced.get(key, limit) != limit}
        # Beside a model's quota a write waits for calm, as long as the key of some name is still exact.
        can_wait = len(changed) < len(limits) and any(
            each.model for each in quotas.inside(quota.meta.namespace)
        )
        may_lower = self._traffic.is_calm(quota.meta.namespace) if can_wait else not in_a_burst
        if used or any(may_lower or limit > enforced[key] for key, limit in changed.items()):
            await writes.write_quota_status(client, quotas, quota, changed, used)
        if raised := sorted(key for key, count in used.items() if count > quota.used[key]):
            facts = {"policy": quota.policy, "namespace": quota.meta.namespace, "keys": raised}
            log.warning("recorded GPUs that Kubernetes had admitted without a charge", extra=facts)

    async def _corrected_use(self, quota: Quota, in_a_burst: bool) -> dict[str, Fraction]:
        """The keys whose use is wrong. It holds only for this version of the quota, which the write names."""
        namespace, strict = quota.meta.namespace, stored_rules(quota).strict
        if any(self._leader.store.problems(HOLDERS)) or (in_a_burst and not strict):
            return {}
        began = self._now()
        short = uncharged(quota, self._cached(namespace))
        await asyncio.sleep(rest_after(self._now() - began, LONGEST_WAIT))
        # The cache may still have a pod that Kubernetes has seen go, so the API server has the last word.
        if short and not in_a_burst and (short := uncharged(quota, await self._listed(namespace))):
            return short
        # Kubernetes frees what a pod held when it ends. A charge for one that was refused stays for minutes.
        uncertain = self._charges.uncertain_keys(quota)
        if not strict and not is_overcharged(quota, self._cached(namespace), uncertain):
            self._charges.forget(namespace, quota.meta.name)
            return {}
        if (unseen := self._charges.unseen(quota)) is None:
            return {}
        now = self._now()
        if unseen.has_overdue(now) and not all(map(self._is_cached, await self._listed(namespace))):
            raise NotYet("the watch on pods or claims is behind")
        unseen.forget_expired(now)
        if unseen.next_expiry is not None:
            self._queue.add_after(namespace, max(unseen.next_expiry - now, PAUSE))
        if self._charges.unseen(quota) is not unseen:  # the quota or a watch changed meanwhile
            return {}
        return freed(unseen, self._cached(namespace), uncertain)

    def _cached(self, namespace: str) -> Iterator[Pod | Claim]:
        return (each for kind in HOLDERS for each in self._leader.store[kind].inside(namespace))

    def _is_cached(self, holder: Pod | Claim) -> bool:
        return self._leader.store[kinds.POD if isinstance(holder, Pod) else kinds.CLAIM].has_seen(holder)

    async def _listed(self, namespace: str) -> list[Pod | Claim]:
        found: list[Pod | Claim] = []
        for kind in HOLDERS:
            if version := self._leader.store[kind].served_version:
                listing = await list_kind(self._leader.client, kind, kind.path(namespace, version=version))
                found += [each for each in listing.records if isinstance(each, Pod | Claim)]
        return found
