"""Writes a quota's places, for the namespace's reconciler. services/places.py decides on them."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import ceil

from gpuquota.budget.places import Place, Purpose, holder_of, live_places, operators_count, stored_places
from gpuquota.budget.refusals import KeyRefusal, parse_refusal
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.live import list_kind
from gpuquota.cluster.parse.services import parse_wish
from gpuquota.controller.counting import HasItsTurn, UseCounter
from gpuquota.controller.gate import PAUSE, Gate, Urgency
from gpuquota.controller.state import WRITES_AT_ONCE, LeaderState
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Meta
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.records import Event, Quota
from gpuquota.services.census import Census
from gpuquota.services.places import (
    BURST_SECONDS,
    KeptPlaces,
    ServiceWish,
    counted_in_a_burst,
    has_services_or_places,
    has_waited,
    holds_up_freeing,
    keep_places,
    place_reports,
    short_of_pods,
    stored_records,
)

log = logging.getLogger(__name__)

_LOOK_AGAIN = 3.0  # no watch shows that a service has been scaled down or deleted
_EVENTS_LAST = 30.0
_FAILED_CREATES = kinds.event_kind("FailedCreate")


class PlaceKeeper:
    def __init__(self, leader: LeaderState, counter: UseCounter, gate: Gate) -> None:
        self._gate = gate
        self._leader, self._counter, self._queue = leader, counter, leader.queues.namespaces
        # By a quota's uid. What was read comes with the time until which it will do.
        self._surges: dict[str, tuple[Place, ...]] = {}
        self._wishes: dict[str, dict[str, tuple[float, ServiceWish]]] = {}  # by holder
        self._refused: dict[str, tuple[float, set[str]]] = {}
        leader.listen(kinds.QUOTA, self._quota_changed)

    def set_surge(self, quota: Quota, places: Sequence[Place]) -> None:
        """These replace its surge places. Until this is called, those of an earlier leader stay."""
        self._surges[quota.meta.uid] = tuple(places)
        self._leader.look_at(quota.meta.namespace, 0)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if old and (new is None or new.meta.uid != old.meta.uid):
            self._surges.pop(old.meta.uid, None)
            self._wishes.pop(old.meta.uid, None)
            self._refused.pop(old.meta.uid, None)

    async def write(self, part: str, namespace: str, has_its_turn: HasItsTurn) -> None:
        home = self._leader.store[kinds.NAMESPACE].get(namespace)
        if home is None or home.meta.deleted_at or self._leader.unreadable:
            return
        await self._counter.attempt(
            namespace, f"places of {part}", partial(self._write, part, namespace, has_its_turn)
        )

    async def _write(self, part: str, namespace: str, has_its_turn: HasItsTurn) -> None:
        leader = self._leader
        if (quota := leader.quota(part, namespace)) is None or quota.part != part:
            return
        census = {} if quota.warn_only else self._counter.census(quota)
        if not (census or has_services_or_places(quota) or self._surges.get(quota.meta.uid)):
            return
        # From one moment, before anything is awaited.
        held, can_see = self._counter.held(quota), self._counter.can_see(namespace)
        kept = await self._kept(quota, census, can_see)
        now = leader.server_now()
        surges = self._surges.get(quota.meta.uid, live_places(quota, now, Purpose.SURGE))
        places = () if quota.warn_only else (*kept.places, *(each for each in surges if each.until > now))
        if places:
            self._queue.add_after(namespace, _LOOK_AGAIN)
        counted = {key: ceil(count) for key, count in held.items() if key in quota.hard}
        if not can_see:
            counted = operators_count(quota)
        elif stored_places(quota) and (wait := BURST_SECONDS - self._gate.quiet_for(namespace)) > 0:
            counted = counted_in_a_burst(quota, counted, kept.places)
            self._queue.add_after(namespace, max(wait, PAUSE))
        reports = place_reports(kept.records, places, counted)
        if all(quota.reports.get(name) == text for name, text in reports.items()):
            return
        is_urgent = places != stored_places(quota) or holds_up_freeing(quota, held, census)
        if not (is_urgent or has_its_turn(quota, Urgency.SOON)):
            return
        await writes.patch_quota(leader.client, leader.store[kinds.QUOTA], quota, quota.lifted, reports, {})
        for holder in {each.holder for each in kept.places} - {each.holder for each in stored_places(quota)}:
            log.info("kept a place", extra={"policy": part, "namespace": namespace, "workload": holder})

    async def _kept(self, quota: Quota, census: Census, can_see: bool) -> KeptPlaces:
        leader = self._leader
        if quota.warn_only:
            return KeptPlaces({}, ())
        if not can_see:
            # The record would hold Kubernetes' recount back, where the operator cannot take its place.
            is_for_long = leader.store.unreadable_in(quota.meta.namespace)
            places = live_places(quota, leader.server_now(), Purpose.KEPT)
            return KeptPlaces({} if is_for_long else stored_records(quota), tuple(places))
        wishes = await self._read_wishes(quota, short_of_pods(quota, census))
        return keep_places(quota, census, wishes, leader.server_now())

    async def _read_wishes(self, quota: Quota, holders: Sequence[str]) -> dict[str, ServiceWish]:
        """One that cannot be read for now is left out."""
        now, known = self._leader.clock.monotonic(), self._wishes.pop(quota.meta.uid, {})
        found = {each: known[each] for each in holders if each in known and now < known[each][0]}
        unread = [each for each in holders if each not in found]
        overdue = any(has_waited(quota, each, self._leader.server_now()) for each in unread)
        refused = await self._backing_off(quota) if overdue else set()
        waiting = iter(unread)

        async def read() -> None:
            for holder in waiting:
                if wish := await self._read_wish(quota.meta.namespace, holder):
                    each = {key: count for key, count in wish.each.items() if key in quota.hard}
                    wish = replace(wish, each=each, is_waiting=wish.is_waiting or holder in refused)
                    found[holder] = now + _LOOK_AGAIN / 2, wish

        await asyncio.gather(*(read() for _ in unread[:WRITES_AT_ONCE]))
        if found:
            self._wishes[quota.meta.uid] = found
        return {holder: wish for holder, (_, wish) in found.items()}

    async def _read_wish(self, namespace: str, holder: str) -> ServiceWish | None:
        kind, _, name = holder.partition("/")
        try:
            raw = await self._leader.client.find(kinds.workload_kind(kind, "apps").path(namespace, name))
            return parse_wish(kind, raw) if raw else ServiceWish(0)
        except GpuquotaError as error:
            log.warning("cannot read %s in %s: %s", holder, namespace, error)
            return None

    async def _backing_off(self, quota: Quota) -> set[str]:
        now, uid = self._leader.clock.monotonic(), quota.meta.uid
        if uid not in self._refused or self._refused[uid][0] <= now:
            self._refused[uid] = (
                now + _EVENTS_LAST,
                await self._last_refused_by_a_gpu_quota(quota.meta.namespace),
            )
        return self._refused[uid][1]

    async def _last_refused_by_a_gpu_quota(self, namespace: str) -> set[str]:
        """The services whose controllers are backing off for that, and for no other reason."""
        try:
            listing = await list_kind(self._leader.client, _FAILED_CREATES, _FAILED_CREATES.path(namespace))
        except ApiError as error:
            log.warning("cannot read the Events in %s: %s", namespace, error)
            return set()
        events = sorted(
            (each for each in listing.records if isinstance(each, Event)),
            key=lambda each: each.last_seen or 0,
        )
        latest = {holder_of(Meta(each.about.kind, each.about.name)): each.message for each in events}
        return {holder for holder, message in latest.items() if holder and _is_a_gpu_quotas(message)}


def _is_a_gpu_quotas(message: str) -> bool:
    refusal = parse_refusal(message)
    return refusal.quota.startswith(QUOTA_PREFIX) if isinstance(refusal, KeyRefusal) else refusal is not None
