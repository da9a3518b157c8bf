"""Asks telemetry which pods are idle: now and then for notices, and afresh before each stop."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from gpuquota.controller.jobs.usage import in_a_worker
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import woken
from gpuquota.fleet.inventory import Inventory
from gpuquota.model.snapshot import Snapshot
from gpuquota.usage.estate import estate_of
from gpuquota.usage.outcome import Task, UsageSummary
from gpuquota.usage.server import Server
from gpuquota.usage.settings import UsageSettings

_SHORTEST_INTERVAL = 2.0
_FRESH = 10.0  # one measurement serves the stops of this many seconds


class IdleSource(Protocol):
    @property
    def interval(self) -> float: ...

    async def measure(self, snapshot: Snapshot, inventory: Inventory, seconds: int) -> UsageSummary:
        """Its `idle`, or its `error`."""


@dataclass(frozen=True)
class PrometheusIdleSource:
    server: Server
    settings: UsageSettings
    interval: float

    async def measure(self, snapshot: Snapshot, inventory: Inventory, seconds: int) -> UsageSummary:
        settings = replace(self.settings, idle_after=seconds)
        return await in_a_worker(
            self.server,
            lambda: Task(self.server, settings, estate_of(snapshot, inventory), only_idleness=True),
        )


@dataclass(frozen=True, slots=True)
class IdleReading:
    namespaces: frozenset[str]
    idle: Mapping[str, bool]  # by uid, of the pods that telemetry names
    error: str
    began: float
    ended: float


class IdleMeter:
    """Policies with the same idleFor share a measurement."""

    def __init__(self, leader: LeaderState, source: IdleSource, on_reading: Callable[[str], None]) -> None:
        self._leader, self._source, self._on_reading = leader, source, on_reading
        self._readings: dict[int, IdleReading] = {}
        self._wake, self._lock = asyncio.Event(), asyncio.Lock()

    async def run(self) -> None:
        while True:
            wanted, now = self._wanted(), self._leader.server_now
            self._readings = {seconds: each for seconds, each in self._readings.items() if seconds in wanted}
            for seconds, policies in wanted.items():
                covers = self._covering(seconds, self._namespaces(policies))
                if not covers or now() >= covers.ended + self._interval(seconds):
                    await self._measure(seconds, now())
            due = (each.ended + self._interval(seconds) for seconds, each in self._readings.items())
            await woken(self._wake, max(min(due) - now(), 0.1) if self._readings else None)
            await asyncio.sleep(1)

    def latest(self, seconds: int, namespaces: Collection[str]) -> IdleReading | None:
        if (reading := self._covering(seconds, namespaces)) is None:
            self._wake.set()
        return reading

    async def refresh(self, seconds: int, not_before: float) -> None:
        """Afterwards the latest reading is of this moment."""
        await self._measure(seconds, not_before, self._leader.server_now() - _FRESH)

    def _covering(self, seconds: int, namespaces: Collection[str]) -> IdleReading | None:
        reading = self._readings.get(seconds)
        return reading if reading and reading.namespaces.issuperset(namespaces) else None

    def _interval(self, seconds: int) -> float:
        """At least twice in a window, so that no work falls between two readings."""
        return max(min(self._source.interval, seconds / 2), _SHORTEST_INTERVAL)

    def _wanted(self) -> dict[int, list[str]]:
        wanted = defaultdict(list)
        for name, state in self._leader.policies.items():
            if state.rendered and (rules := state.rendered.spec.reclaim) and rules.idle_for:
                wanted[rules.idle_for].append(name)
        return wanted

    def _namespaces(self, policies: Collection[str]) -> frozenset[str]:
        states = filter(None, map(self._leader.policies.get, policies))
        return frozenset(name for each in states for name in each.members)

    async def _measure(self, seconds: int, began_after: float, ended_after: float = 0) -> None:
        leader = self._leader
        async with self._lock:
            last = self._readings.get(seconds)
            if last and last.began > began_after and last.ended > ended_after:
                return
            policies = self._wanted().get(seconds, [])
            namespaces, began = self._namespaces(policies), leader.server_now()
            found = await self._source.measure(leader.store.snapshot(namespaces), leader.inventory, seconds)
            self._readings[seconds] = IdleReading(
                namespaces, found.idle, found.error, began, leader.server_now()
            )
        for policy in policies:
            self._on_reading(policy)
