"""Keeps the status of each managed quota true: what still fits, and what is in use.

The recount guard holds Kubernetes' own count back while charges arrive, so this returns freed GPUs in its place.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from gpuquota.budget.annotations import quota_at
from gpuquota.budget.charges import KeyAmounts
from gpuquota.budget.recount import charges_at, freed, sum_in_scope, uncharged
from gpuquota.budget.status_limits import keys_to_lift, status_limits
from gpuquota.budget.unseen import SETTLE_SECONDS
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.controller.charges import ChargeWatch, list_holders
from gpuquota.controller.state import WRITES_AT_ONCE, LeaderState
from gpuquota.controller.tasks import NotYet, WorkQueue, rest_after
from gpuquota.controller.traffic import LONGEST_WAIT, PAUSE, Traffic
from gpuquota.model.devices import Claim
from gpuquota.model.names import CLASS_KEY_SUFFIX, RECOUNT_KEY, UNCOUNTED_REPORT
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota

log = logging.getLogger(__name__)

# Kubernetes puts spec.hard back within five minutes. Until then, a scheduled rise needs its room.
_FORESIGHT = 600.0
# After this long without a charge, the guards let a recount pass. Their clock has whole seconds.
_RECOUNTS_PASS = SETTLE_SECONDS + 2


class QuotaStatusWriter:
    def __init__(self, leader: LeaderState, budget_guard_is_intact: Callable[[], bool | None]) -> None:
        self._leader, self._now, self._guard_is_intact = (
            leader,
            leader.clock.monotonic,
            budget_guard_is_intact,
        )
        self._queue: WorkQueue[str] = WorkQueue(self._reconcile)  # of namespaces
        self._charges = ChargeWatch(leader, self._enqueue)
        self._traffic = Traffic(leader.clock)
        self.is_counting = self._charges.is_counting
        leader.is_calm = self._traffic.is_calm
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.on_health(self._enqueue_all)
        for kind in (kinds.GUARD, kinds.GUARD_BINDING, kinds.DEVICE_CLASS):
            leader.listen(kind, lambda _old, _new: self._enqueue_all())

    async def run(self) -> None:
        self._enqueue_all()
        await self._queue.run(WRITES_AT_ONCE)

    def _enqueue_all(self) -> None:
        for quota in self._leader.store[kinds.QUOTA].all():
            self._enqueue(quota.meta.namespace)

    def _enqueue(self, namespace: str, delay: float = PAUSE) -> None:
        if any(each.policy for each in self._leader.store[kinds.QUOTA].inside(namespace)):
            self._queue.add_after(namespace, delay)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        namespace = (new or old).meta.namespace  # type: ignore[union-attr]
        if not (old and new and old.used != new.used):
            self._enqueue(namespace, 0)
        elif new.policy:
            self._traffic.quota_changed(old, new)
            self._enqueue(namespace)

    async def _reconcile(self, namespace: str) -> None:
        leader, traffic = self._leader, self._traffic
        home, quotas = leader.store[kinds.NAMESPACE].get(namespace), leader.store[kinds.QUOTA]
        managed = [each for each in quotas.inside(namespace) if each.policy and each.enforced]
        managed = [each for each in managed if not each.warn_only]
        if home is None or home.meta.deleted_at or not managed:
            traffic.forget(namespace)
            return
        in_a_burst, quiet = not traffic.takes_a_turn(namespace), traffic.quiet_for(namespace)
        if quiet < _RECOUNTS_PASS:
            self._queue.add_after(namespace, PAUSE if in_a_burst else _next_look(quiet))
        elif quiet < math.inf:
            # Each recount that was held back has doubled Kubernetes' wait before the next, up to minutes.
            if not (self.is_counting() and self._charges.can_see(namespace)):
                await asyncio.gather(
                    *(writes.prompt_recount(leader.client, quotas, each) for each in managed)
                )
                self._queue.add(namespace)
            traffic.forget(namespace)
        if leader.unreadable:
            return
        if leader.has_backlog() and quiet >= _RECOUNTS_PASS:  # quotas that limit nothing yet come first
            self._queue.add_after(namespace, LONGEST_WAIT)
            return
        for name in [each.meta.name for each in managed]:
            try:
                if quota := quotas.get(name, namespace):
                    await self._update(quota, in_a_burst)
            except ApiError as error:
                if not writes.is_stale(error):
                    self._charges.doubt()
                    raise
                self._enqueue(namespace)

    async def _update(self, quota: Quota, in_a_burst: bool) -> None:
        """At most one write. Another pass follows it."""
        leader, namespace, began = self._leader, quota.meta.namespace, self._now()
        client, quotas = leader.client, leader.store[kinds.QUOTA]
        if (lifted := self._keys_to_lift(quota)) != quota.lifted:
            await writes.write_lifted_keys(client, quotas, quota, lifted)
            return
        held = None
        if self._charges.can_see(namespace):
            # First, because such a pod leaves status.used only once it is recorded here.
            if (text := leader.uncounted(quota)) != quota.reports.get(UNCOUNTED_REPORT):
                await writes.write_reports(client, quotas, quota, {UNCOUNTED_REPORT: text})
                return
            held = sum_in_scope(leader.charges_in(namespace), quota.all_scopes)
        rest = rest_after(self._now() - began, LONGEST_WAIT)
        used = {} if held is None else await self._corrected_use(quota, held, in_a_burst)
        # Kubernetes copies new keys into the status with a recount, which may be held back.
        is_busy = self._traffic.quiet_for(namespace) < _RECOUNTS_PASS
        keys = self._keys_to_sync(quota, held) if is_busy and held is not None else {}
        enforced, now = quota.enforced or {}, leader.server_now()
        then = replace(quota_at(quota, now, now + _FORESIGHT), used={**quota.used, **used})
        limits = {
            key: limit for key, limit in status_limits(then).items() if enforced.get(key, limit) != limit
        }
        may_lower = self._traffic.is_calm(namespace) if quota.model else not in_a_burst
        if used or keys or any(may_lower or limit > enforced[key] for key, limit in limits.items()):
            hard = {**limits, **{key: quota.hard.get(key) for key in keys}}
            await writes.write_quota_status(client, quotas, quota, hard, {**used, **keys})
        if raised := sorted(key for key, count in used.items() if count > quota.used[key]):
            facts = {"policy": quota.policy, "namespace": namespace, "keys": raised}
            log.warning("recorded GPUs that Kubernetes had admitted without a charge", extra=facts)
        await asyncio.sleep(rest)

    def _keys_to_lift(self, quota: Quota) -> frozenset[str]:
        """A lifted key needs the budget guard. A quota that has outlived its policy may outlive that too."""
        if not quota.owners or (is_intact := self._guard_is_intact()) is False:
            return frozenset()
        beside = self._leader.store[kinds.QUOTA].inside(quota.meta.namespace)
        return keys_to_lift(quota, beside) if is_intact else quota.lifted

    def _keys_to_sync(self, quota: Quota, held: KeyAmounts) -> dict[str, Fraction | None]:
        """The use of each key that the status lacks, and None for each that the spec has lost."""
        wanted, present = quota.hard.keys() - {RECOUNT_KEY}, (quota.enforced or {}).keys() - {RECOUNT_KEY}
        has_claims = self._leader.store[kinds.CLAIM].served_version
        added = (key for key in wanted - present if has_claims or not key.endswith(CLASS_KEY_SUFFIX))
        return {**dict.fromkeys(present - wanted), **{key: held.get(key, Fraction(0)) for key in added}}

    async def _corrected_use(self, quota: Quota, held: KeyAmounts, in_a_burst: bool) -> dict[str, Fraction]:
        """The keys whose use is wrong. It holds only for this version of the quota, which the write names."""
        leader, namespace, now = self._leader, quota.meta.namespace, self._now()
        if (unseen := self._charges.unseen(quota)) is None:
            return {}
        is_short, overdue = not in_a_burst and uncharged(quota, held), unseen.overdue(now)
        if is_short or overdue is not None:
            # The caches may be behind, so the API server has the last word.
            if (listed := await list_holders(leader, namespace)) is None:
                return {}
            charges = charges_at(leader.server_now(), leader.charge_rules(), listed)
            if is_short and (short := uncharged(quota, sum_in_scope(charges, quota.all_scopes))):
                return short
            due = (each for each in listed if overdue is not None and (each.meta.created or 0) <= overdue)
            if not all(map(self._is_cached, due)):
                self._charges.doubt()
                raise NotYet("the watch on pods or claims is behind")
            held = sum_in_scope(leader.charges_in(namespace), quota.all_scopes)
        unseen.forget_expired(now)
        if unseen.next_expiry is not None:
            self._queue.add_after(namespace, max(unseen.next_expiry - self._now(), PAUSE))
        # No event marks the moment when Kubernetes gives up on a pod that does not stop.
        ends = (each.charged_until for each in leader.store[kinds.POD].inside(namespace))
        if waits := [each - leader.server_now() for each in ends if each and each >= leader.server_now()]:
            self._queue.add_after(namespace, min(waits) + PAUSE)
        if self._charges.unseen(quota) is not unseen:  # the quota or a watch changed meanwhile
            return {}
        return freed(unseen, held)

    def _is_cached(self, holder: Pod | Claim) -> bool:
        return self._leader.store[kinds.POD if isinstance(holder, Pod) else kinds.CLAIM].has_seen(holder)


def _next_look(quiet: float) -> float:
    """Once the namespace is calm, and again once recounts pass."""
    return max((LONGEST_WAIT if quiet < LONGEST_WAIT else _RECOUNTS_PASS) - quiet, PAUSE)
