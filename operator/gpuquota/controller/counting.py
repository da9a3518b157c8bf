"""Counts a namespace's use as Kubernetes does, and keeps each managed quota's status true by it.

The recount guard holds Kubernetes' own count back while charges arrive, so this returns freed GPUs in its place.
"""

import logging
import math
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from fractions import Fraction
from functools import partial

from gpuquota.budget.aliases import served_report
from gpuquota.budget.annotations import quota_at, stored_rules
from gpuquota.budget.charges import KeyAmounts
from gpuquota.budget.status_limits import status_limits
from gpuquota.budget.uncounted import never_stopping, parts_of_cards, uncounted_text
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.controller.charges import ChargeWatch, list_holders
from gpuquota.controller.gate import PAUSE, Gate, Urgency
from gpuquota.controller.state import HOLDERS, LeaderState
from gpuquota.controller.tasks import NotYet, Retries
from gpuquota.gpu_models.use import older_than_the_cap
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.devices import Claim
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.names import (
    CARD_MEMORY_REPORT,
    CLASS_KEY_SUFFIX,
    RECOUNT_KEY,
    SERVED_REPORT,
    UNCOUNTED_REPORT,
)
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota
from gpuquota.recount.count import charges_at, freed, sum_in_scope, uncharged
from gpuquota.recount.unseen import SETTLE_SECONDS
from gpuquota.services.census import Census, take_census
from gpuquota.services.places import SERVICES_REPORT, has_services_or_places, not_to_be_freed

log = logging.getLogger(__name__)

# Kubernetes puts spec.hard back within five minutes. Until then, a scheduled rise needs its room.
_FORESIGHT = 600.0
# After this long without a charge, the guards let a recount pass. Their clock has whole seconds.
_RECOUNTS_PASS = SETTLE_SECONDS + 2
_DOUBT_LASTS = 15.0  # longer than any backoff

HasItsTurn = Callable[[Quota, Urgency], bool]


class UseCounter:
    def __init__(self, leader: LeaderState, gate: Gate) -> None:
        self._leader, self._gate, self._now = leader, gate, leader.clock.monotonic
        self._queue, self._charges = leader.queues.namespaces, ChargeWatch(leader)
        self._retries: Retries[tuple[str, str]] = Retries()
        self._doubted_until, self._spent = -math.inf, 0.0
        self.can_see = self._charges.can_see

    def is_counting(self) -> bool:
        """Whether the operator can return freed GPUs. Its heartbeat says so, and the recount guard goes by that."""
        has_a_gap = self._charges.has_a_gap() or self._leader.unreadable
        return not has_a_gap and self._now() >= self._doubted_until

    def time_spent(self) -> float:
        """On counting, since this was last asked."""
        spent, self._spent = self._spent, 0.0
        return spent

    def needs_a_recount(self, namespace: str) -> bool:
        """Each recount that was held back has doubled Kubernetes' wait before the next, up to minutes.

        So where the operator cannot count, it prompts one after each run of charges.
        """
        if (quiet := self._gate.quiet_for(namespace)) < _RECOUNTS_PASS:
            self._queue.add_after(namespace, _RECOUNTS_PASS - quiet + PAUSE)
            return False
        self._gate.forget(namespace)
        return quiet < math.inf and not (self.is_counting() and self.can_see(namespace))

    def reports(self, quota: Quota) -> dict[str, str | None]:
        """The annotations that the guards add to its use, where they are out of date."""
        if not self.can_see(quota.meta.namespace):
            return {}
        pods, claims = (self._leader.store[kind].inside(quota.meta.namespace) for kind in HOLDERS)
        aliases = stored_rules(quota).aliases
        texts = {
            SERVED_REPORT: served_report(aliases, pods, claims) if aliases else None,
            UNCOUNTED_REPORT: self.uncounted(quota),
            CARD_MEMORY_REPORT: self._card_memory(quota, pods),
        }
        return {name: text for name, text in texts.items() if quota.reports.get(name) != text}

    def _card_memory(self, quota: Quota, pods: Iterable[Pod]) -> str | None:
        """Only where cards are shared out, so that no other cluster's quotas change with it."""
        is_installed = any(map(self._leader.store[kinds.NAMESPACE].get, RESERVATION_NAMESPACES))
        is_needed = (
            is_installed or CARD_MEMORY_REPORT in quota.reports or any(each.spec.card_part for each in pods)
        )
        return str(self._leader.inventory.card_mebibytes or 1) if is_needed and not quota.model else None

    def uncounted(self, quota: Quota) -> str | None:
        """A trial counts every pod by itself, but its status needs the parts of cards."""
        leader, began = self._leader, self._now()
        holders, policy = leader.holders_in(quota.meta.namespace), leader.policies.get(quota.policy or "")
        amounts = list(parts_of_cards(quota, holders, leader.inventory.card_mebibytes, leader.server_now()))
        if quota.warn_only:
            return uncounted_text(quota, amounts)
        amounts += never_stopping(quota, holders)
        if quota.model:
            if not (policy and policy.rendered):
                return quota.reports.get(UNCOUNTED_REPORT)  # nothing says which model a pod has
            nodes, now = leader.store[kinds.NODE], leader.server_now()
            amounts += older_than_the_cap(policy.rendered, quota.part or "", holders, nodes.get, now)
        self._spent += self._now() - began
        return uncounted_text(quota, amounts)

    async def write_status(self, quota: Quota, may_count: bool, has_its_turn: HasItsTurn) -> None:
        """If what is in use, or what still fits, is not as it says."""
        namespace, home = quota.meta.namespace, self._leader.store[kinds.NAMESPACE].get(quota.meta.namespace)
        if (
            quota.warn_only
            or not quota.enforced
            or home is None
            or home.meta.deleted_at
            or self._leader.unreadable
        ):
            return
        # Where services run, a recount that would also free GPUs is held back until this has freed them.
        if not (quota.synced or self._is_busy(namespace) or SERVICES_REPORT in quota.reports):
            return  # Kubernetes is about to sync it
        await self.attempt(
            namespace, quota.meta.name, partial(self._write_status, quota, may_count, has_its_turn)
        )

    async def attempt(self, namespace: str, name: str, write: Callable[[], Awaitable[None]]) -> None:
        """A write that freeing depends on. If it fails, it is tried again, and Kubernetes may recount meanwhile."""
        if not (delay := self._retries.rest(key := (namespace, name))):
            try:
                await write()
                self._retries.succeeded(key)
            except GpuquotaError as error:
                delay = PAUSE
                if not (isinstance(error, ApiError) and writes.is_stale(error)):
                    self._doubted_until, delay = self._now() + _DOUBT_LASTS, self._retries.failed(key, error)
        if delay:
            self._queue.add_after(namespace, delay)

    async def _write_status(self, quota: Quota, may_count: bool, has_its_turn: HasItsTurn) -> None:
        leader, namespace = self._leader, quota.meta.namespace
        used: dict[str, Fraction] = {}
        keys: dict[str, Fraction | None] = {}
        if may_count and self.can_see(namespace):
            held = self.held(quota)
            used = await self._corrected_use(quota, held, has_its_turn)
            # Kubernetes copies new keys into the status with a recount, which may be held back.
            keys = self._keys_to_sync(quota, held) if self._is_busy(namespace) else {}
        enforced, now = quota.enforced or {}, leader.server_now()
        then = replace(quota_at(quota, now, now + _FORESIGHT), used={**quota.used, **used})
        limits = {
            key: limit for key, limit in status_limits(then).items() if enforced.get(key, limit) != limit
        }
        is_urgent = used or keys or any(limit > enforced[key] for key, limit in limits.items())
        if is_urgent or (limits and has_its_turn(quota, Urgency.SOON)):
            hard = {**limits, **{key: quota.hard.get(key) for key in keys}}
            await writes.write_quota_status(
                leader.client, leader.store[kinds.QUOTA], quota, hard, {**used, **keys}
            )
        if raised := sorted(key for key, count in used.items() if count > quota.used[key]):
            facts = {"policy": quota.policy, "namespace": namespace, "keys": raised}
            log.warning("recorded GPUs that Kubernetes had admitted without a charge", extra=facts)

    def _is_busy(self, namespace: str) -> bool:
        return self._gate.quiet_for(namespace) < _RECOUNTS_PASS

    def held(self, quota: Quota) -> KeyAmounts:
        began = self._now()
        held = sum_in_scope(self._leader.charges_in(quota.meta.namespace), quota.all_scopes)
        self._spent += self._now() - began
        return held

    def _keys_to_sync(self, quota: Quota, held: KeyAmounts) -> dict[str, Fraction | None]:
        """The use of each key that the status lacks, and None for each that the spec has lost."""
        wanted, present = quota.hard.keys() - {RECOUNT_KEY}, (quota.enforced or {}).keys() - {RECOUNT_KEY}
        has_claims = self._leader.store[kinds.CLAIM].served_version
        added = (key for key in wanted - present if has_claims or not key.endswith(CLASS_KEY_SUFFIX))
        return {**dict.fromkeys(present - wanted), **{key: held.get(key, Fraction(0)) for key in added}}

    async def _corrected_use(
        self, quota: Quota, held: KeyAmounts, has_its_turn: HasItsTurn
    ) -> dict[str, Fraction]:
        """The keys whose use is wrong. It holds only for this version of the quota, which the write names."""
        leader, namespace, now = self._leader, quota.meta.namespace, self._now()
        if (unseen := self._charges.unseen(quota)) is None:
            return {}
        is_short, overdue = uncharged(quota, held) and has_its_turn(quota, Urgency.SOON), unseen.overdue(now)
        if is_short or overdue is not None:
            # The caches may be behind, so the API server has the last word.
            if (listed := await list_holders(leader, namespace)) is None:
                return {}
            charges = charges_at(leader.server_now(), leader.charge_rules(), listed)
            if is_short and (short := uncharged(quota, sum_in_scope(charges, quota.all_scopes))):
                return short
            due = (each for each in listed if overdue is not None and (each.meta.created or 0) <= overdue)
            if not all(map(self._is_cached, due)):
                raise NotYet("the watch on pods or claims is behind")
            held = self.held(quota)
        unseen.forget_expired(now)
        if unseen.next_expiry is not None:
            self._queue.add_after(namespace, max(unseen.next_expiry - self._now(), PAUSE))
        # No event marks the moment when Kubernetes gives up on a pod that does not stop.
        ends = (each.charged_until for each in leader.store[kinds.POD].inside(namespace))
        if waits := [each - leader.server_now() for each in ends if each and each >= leader.server_now()]:
            self._queue.add_after(namespace, min(waits) + PAUSE)
        if self._charges.unseen(quota) is not unseen:  # the quota or a watch changed meanwhile
            return {}
        if (lower := freed(unseen, held)) and has_services_or_places(quota):
            lower = freed(unseen, not_to_be_freed(quota, held, self.census(quota)))
        return lower

    def census(self, quota: Quota) -> Census:
        leader, began = self._leader, self._now()
        found = take_census(
            quota, leader.holders_in(quota.meta.namespace), leader.charge_rules(), leader.server_now()
        )
        self._spent += self._now() - began
        return found

    def _is_cached(self, holder: Pod | Claim) -> bool:
        return self._leader.store[kinds.POD if isinstance(holder, Pod) else kinds.CLAIM].has_seen(holder)
