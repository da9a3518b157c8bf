"""Feeds the fleet's meter from the caches, and notes the time in which only they could not be trusted."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import ExitStack

from gpuquota.cluster import kinds
from gpuquota.controller.state import HOLDERS, LeaderState, subscribe
from gpuquota.ledger.book import Book
from gpuquota.ledger.fleet_meter import FleetMeter, FleetRules
from gpuquota.ledger.lifetimes import LATE_NEWS
from gpuquota.model.devices import PoolKey, Slice
from gpuquota.model.records import Node


class FleetMetering:
    def __init__(self, leader: LeaderState, book: Book, pool: Callable[[PoolKey], Collection[Slice]]) -> None:
        self._leader, self._book, self._pool = leader, book, pool
        self._meter = FleetMeter(book, leader.store[kinds.NODE].get, self._rules())
        self._doubt: asyncio.TimerHandle | None = None

    def start(self, since: int, cleanup: ExitStack) -> None:
        """Catches up from the timestamps of what exists. `pool` must have heard of a slice before this does."""
        leader, store = self._leader, self._leader.store
        self._meter.rules = self._rules()
        subscribe(store[kinds.NODE].listeners, self._node_changed, cleanup)  # type: ignore[misc]
        subscribe(store[kinds.SLICE].listeners, self._slice_changed, cleanup)  # type: ignore[misc]
        subscribe(leader.on_inventory, self._rules_changed, cleanup)
        subscribe(leader.on_coverage, lambda _: self._rules_changed(), cleanup)
        subscribe(store.on_health, self._health_changed, cleanup)
        cleanup.callback(self._stop_doubting)
        for node in store[kinds.NODE].all():
            self._meter.count(node.meta.name, self._since(node, since))
        for each in sorted(store[kinds.SLICE].all(), key=lambda each: self._since(each, since)):
            self._count_pool(each, self._since(each, since))
        self._health_changed()

    def _now(self) -> int:
        return int(self._leader.server_now())

    def _since(self, record: Node | Slice, floor: int) -> int:
        return max(min(int(record.meta.created or 0), self._now()), floor)

    def _rules(self) -> FleetRules:
        specs = (state.rendered.spec for state in self._leader.policies.values() if state.rendered)
        labels = sorted({spec.model_label for spec in specs if spec.model_label})
        return FleetRules(self._leader.inventory.classifier, tuple(labels))

    def _rules_changed(self) -> None:
        if (rules := self._rules()) != self._meter.rules:
            self._meter.rules = rules
            for node in self._leader.store[kinds.NODE].all():
                self._meter.count(node.meta.name, self._now())

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            self._meter.count(node.meta.name, self._now())

    def _slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        for each in {each.pool_key: each for each in (old, new) if each}.values():
            self._count_pool(each, self._now())

    def _count_pool(self, part: Slice, moment: int) -> None:
        if part.driver in self._leader.settings.drivers:
            self._meter.pool_changed(part.pool_key, self._pool(part.pool_key), moment)

    def _health_changed(self) -> None:
        """Where pods cannot be seen either, the time is a gap anyway."""
        store, now = self._leader.store, self._now()
        if not any(store.problems((kinds.NODE, kinds.SLICE))):
            self._stop_doubting()
            self._book.set_fleet_unknown(now, False)
        elif self._doubt is None:
            self._doubt = asyncio.get_running_loop().call_later(LATE_NEWS, self._give_up, now)

    def _stop_doubting(self) -> None:
        if self._doubt:
            self._doubt.cancel()
            self._doubt = None

    def _give_up(self, since: int) -> None:
        self._doubt = None
        if any(self._leader.store.problems(HOLDERS)):
            self._health_changed()
        else:
            self._book.set_fleet_unknown(since, True)
