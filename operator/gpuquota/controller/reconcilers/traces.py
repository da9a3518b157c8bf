"""Keeps a trace beside each of a team's quotas, and reads from it which bare pods were refused. See teams/calls.py."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from gpuquota.cluster import kinds, writes
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.reconcilers.demand import Demands
from gpuquota.controller.reconcilers.probe import GuardProbe
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.names import TEAM_ANNOTATION, TRACE_PREFIX, TRACED_REPORT, trace_name
from gpuquota.model.records import Quota
from gpuquota.teams.calls import ALWAYS, RENEWAL, SETTLE, Caller, is_trace_of, rise, trace_manifest, window
from gpuquota.teams.waits import Wait

_POLL, _LONGEST_PAUSE = 1.0, 120.0

_Key = tuple[str, str]  # a team, and one of its namespaces


class Traces:
    def __init__(self, leader: LeaderState, demands: Demands, probe: GuardProbe) -> None:
        self._leader, self._demands, self._probe = leader, demands, probe
        self._store = Store([kinds.TRACE])
        self._traces = self._store[kinds.TRACE]
        self._callers: dict[str, dict[str, Caller]] = defaultdict(dict)  # by team and namespace
        self._writes: WorkQueue[_Key] = WorkQueue(self._reconcile)
        self._listening: WorkQueue[_Key] = WorkQueue(self._listen)
        self._reviews: WorkQueue[_Key] = WorkQueue(self._review)
        self._created: dict[_Key, tuple[float, float]] = {}  # when, and the pause before the next time
        self._is_needed = asyncio.Event()
        self._traces.listeners.append(self._trace_changed)
        leader.listen(kinds.QUOTA, self._quota_changed)
        for kind in (kinds.GUARD, kinds.GUARD_BINDING):
            # The probe has to look at them first.
            leader.listen(kind, lambda _old, _new: self._enqueue_all(_POLL))
        leader.on_health(self._enqueue_all)
        subscribe(leader.on_coverage, self._enqueue_in, leader.cleanup)
        self._enqueue_all()

    async def run(self) -> None:
        await self._is_needed.wait()  # a cluster without a team does not pay for the watch
        with ExitStack() as until_done:
            subscribe(self._store.on_health, self._enqueue_all, until_done)
            async with asyncio.TaskGroup() as group:
                group.create_task(keep_current(self._leader.client, self._store, self._traces))
                for queue, workers in ((self._writes, 4), (self._listening, 1), (self._reviews, 1)):
                    group.create_task(queue.run(workers))

    def calls_on(self, part: str) -> list[Wait]:
        return [wait for caller in self._callers.get(part, {}).values() for wait in caller.waits]

    def _enqueue_all(self, delay: float = 0) -> None:
        self._enqueue(self._leader.store[kinds.QUOTA].all(), delay)

    def _enqueue_in(self, namespaces: Iterable[str]) -> None:
        self._enqueue(each for name in namespaces for each in self._leader.store[kinds.QUOTA].inside(name))

    def _enqueue(self, quotas: Iterable[Quota], delay: float = 0) -> None:
        for quota in quotas:
            if (TRACED_REPORT in quota.reports or TEAM_ANNOTATION in quota.annotations) and quota.part:
                self._is_needed.set()
                self._writes.add_after((quota.part, quota.meta.namespace), delay)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if old and new and (caller := self._caller(new.part or "", new.meta.namespace)):
            caller.charged(rise(old, new), self._leader.clock.now())
        if _shape(old) != _shape(new):
            changed = [each for each in (old, new) if each]
            self._enqueue(changed)
            self._enqueue_in([changed[0].meta.namespace])

    def _trace_changed(self, old: Any, new: Any) -> None:
        key = (new or old).meta.name.removeprefix(TRACE_PREFIX), (new or old).meta.namespace
        if _shape(old) != _shape(new):
            self._writes.add(key)
        if old and new and (caller := self._caller(*key)) and (amounts := rise(old, new)):
            caller.traced(amounts)
            self._listening.add_after(key, SETTLE)

    def _caller(self, part: str, namespace: str) -> Caller | None:
        return self._callers.get(part, {}).get(namespace)

    async def _listen(self, key: _Key) -> None:
        leader, demands = self._leader, self._demands
        if (caller := self._caller(*key)) and (quota := leader.quota(*key)):
            before = caller.heard_at
            caller.listen(
                quota, demands.priority_of(None), demands.was_just_refused(*key), leader.clock.now()
            )
            if caller.heard_at != before:
                leader.enqueue_team(key[0])
                self._writes.add(key)
                self._reviews.add_after(key, _POLL)

    async def _review(self, key: _Key) -> None:
        if caller := self._caller(*key):
            before = [(each.queued_at, each.gathers) for each in caller.waits]
            caller.review(self._leader.clock.now())
            if before != [(each.queued_at, each.gathers) for each in caller.waits]:
                self._leader.enqueue_team(key[0])
            if caller.waits:
                self._reviews.add_after(key, _POLL)

    def _is_traced(self, part: str, namespace: str) -> bool:
        """A policy that only warns refuses nothing, and under Optimistic all that is free can be had at once."""
        state = self._leader.state_of(part)
        if not (state and state.rendered and state.shared and namespace in state.members):
            return False
        return not (state.rendered.spec.optimistic or state.rendered.spec.warn_only)

    async def _reconcile(self, key: _Key) -> None:
        if not (self._leader.unreadable or self._traces.problem):
            # Only the budget guard refuses what is let through to the trace.
            is_safe = await self._keep_trace(key) and self._probe.budget_guard_is_intact()
            self._publish(key, self._window(key) if is_safe else None)

    async def _keep_trace(self, key: _Key) -> bool:
        """True once there is one that counts."""
        leader, (part, namespace) = self._leader, key
        home, quota = leader.store[kinds.NAMESPACE].get(namespace), leader.quota(part, namespace)
        trace: Quota | None = self._traces.get(trace_name(part), namespace)
        if not (self._is_traced(*key) and home and not home.meta.deleted_at and quota and quota.part == part):
            if self._callers.get(part, {}).pop(namespace, None):
                leader.enqueue_team(part)
            self._created.pop(key, None)
        elif trace is None:
            await self._create(key, quota)
        elif is_trace_of(quota, trace):
            self._callers[part].setdefault(namespace, Caller(part, namespace))
            return bool(trace.used)
        if trace:
            await writes.delete(leader.client, self._traces, trace)
        return False

    async def _create(self, key: _Key, quota: Quota) -> None:
        """Ever more slowly while it fails, or something changes it. Limits come first."""
        now, (at, pause) = self._leader.clock.monotonic(), self._created.get(key, (-math.inf, 0.0))
        is_failing = any(key[1] in each.failures for each in [self._leader.state_of(key[0])] if each)
        if now < at + pause or is_failing or self._leader.has_backlog():
            self._writes.add_after(key, max(at + pause - now, _POLL))
            return
        self._created[key] = now, min(4 * pause, _LONGEST_PAUSE) if now < at + 2 * _LONGEST_PAUSE else _POLL
        await writes.create(self._leader.client, self._traces, trace_manifest(quota))

    def _window(self, key: _Key) -> str:
        leader, caller, quota = self._leader, self._caller(*key), self._leader.quota(*key)
        if not (caller and quota) or len(leader.store[kinds.QUOTA].inside(key[1])) == 1:
            return ALWAYS
        self._writes.add_after(key, RENEWAL / 2)
        now = leader.server_now()
        heard_at = caller.heard_at and caller.heard_at + now - leader.clock.now()
        return window(quota.reports.get(TRACED_REPORT), heard_at, now)

    def _publish(self, key: _Key, text: str | None) -> None:
        if (quota := self._leader.quota(*key)) and quota.part == key[0]:
            self._leader.publish(quota, TRACED_REPORT, text)


def _shape(quota: Quota | None) -> object:
    """All that bears on a trace. Use and allowance change with every pod."""
    return quota and (
        (quota.meta.uid, quota.owners, quota.hard, quota.all_scopes, bool(quota.used), quota.warn_only),
        (TEAM_ANNOTATION in quota.annotations, quota.reports.get(TRACED_REPORT)),
    )
