"""Wakes a controller that is backing off, once its pod would fit. It takes the rights to reclaim."""

import math
from dataclasses import dataclass, replace

from gpuquota.budget.refusals import parse_refusal
from gpuquota.cluster import kinds
from gpuquota.cluster.client import MERGE, ApiError
from gpuquota.cluster.parse.shortfall import POD_CREATORS, parse_shortfall
from gpuquota.cluster.writes import MANAGER
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Owner
from gpuquota.model.pods import Workload
from gpuquota.model.records import Document, Event, Quota
from gpuquota.reclaim.stops import STOP_GUARD, SWITCHES
from gpuquota.services.wake import BACKS_OFF, RETRY_ANNOTATION, should_wake
from gpuquota.teams.waits import refusal_times

# A DaemonSet backs off too, but gpuquota has no right to change one.
WAKEABLE = {key: kind for key, kind in POD_CREATORS.items() if key in SWITCHES and kind.name in BACKS_OFF}
_PAUSE = 2.5  # after a refusal. It doubles with each wake that does not use the free GPUs.
_FORGOTTEN_AFTER = 3600.0  # a controller that still lacks pods is refused more often than that
_MOST_IN_A_NAMESPACE = 20  # a tenant can write any number of Events


@dataclass
class _Sleeper:
    kind: kinds.Kind
    refused_at: float
    maker: Workload | None = None  # as last read, so that a change of use costs no read
    woken_at: float = -math.inf
    wakes: int = 0  # since its pod last did not fit

    @property
    def due(self) -> float:
        return max(self.refused_at + _PAUSE, self.woken_at + _PAUSE * 2.0**self.wakes)


class Waker:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._sleepers: dict[str, dict[Owner, _Sleeper]] = {}  # by namespace, the latest refusal last
        self._queue: WorkQueue[str] = WorkQueue(self._look_at)
        leader.listen(kinds.REFUSALS, lambda _old, new: self._refused(new) if new else None)
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.listen(kinds.GUARD_BINDING, self._binding_changed)
        self._catch_up()

    async def run(self) -> None:
        await self._queue.run(2)

    def _has_rights(self) -> bool:
        """They are installed with this guard."""
        return self._leader.store[kinds.GUARD_BINDING].get(STOP_GUARD) is not None

    def _binding_changed(self, old: Document | None, new: Document | None) -> None:
        if new and not old and new.meta.name == STOP_GUARD:
            self._catch_up()

    def _catch_up(self) -> None:
        for event in self._leader.store[kinds.REFUSALS].all():
            self._refused(event)

    def _refused(self, event: Event) -> None:
        kind, namespace = WAKEABLE.get((event.about_group, event.about.kind)), event.meta.namespace
        if not (kind and self._has_rights() and parse_refusal(event.message)):
            return
        inside = self._sleepers.setdefault(namespace, {})
        _, at = refusal_times(event, self._leader.server_now())
        sleeper = inside[event.about] = inside.pop(event.about, _Sleeper(kind, at))
        sleeper.refused_at = max(sleeper.refused_at, at)
        if len(inside) > _MOST_IN_A_NAMESPACE:
            del inside[next(iter(inside))]
        self._queue.add_after(namespace, _PAUSE)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if (quota := new or old) and quota.meta.namespace in self._sleepers:
            self._queue.add(quota.meta.namespace)

    async def _look_at(self, namespace: str) -> None:
        inside = self._sleepers.get(namespace, {})
        is_governed = any(each.policy for each in self._leader.store[kinds.QUOTA].inside(namespace))
        for about, sleeper in list(inside.items()):
            try:
                sleeps = is_governed and self._has_rights() and await self._tend(namespace, about, sleeper)
            except ApiError as error:
                if error.status not in (403, 404, 422):
                    raise
                sleeps = False  # its next refusal brings it back
            if not sleeps:
                inside.pop(about, None)
        if not inside:
            self._sleepers.pop(namespace, None)

    async def _tend(self, namespace: str, about: Owner, sleeper: _Sleeper) -> bool:
        """False once it needs no waking."""
        now = self._leader.server_now()
        if now > sleeper.refused_at + _FORGOTTEN_AFTER:
            return False
        if sleeper.maker and not self._fits(sleeper.maker, now):
            sleeper.wakes = 0
            return True
        if now < sleeper.due:
            self._queue.add_after(namespace, sleeper.due - now)
            return True
        sleeper.maker = await self._read(namespace, about, sleeper.kind)
        if sleeper.maker and self._fits(sleeper.maker, now):
            metadata = {"uid": sleeper.maker.meta.uid, "annotations": {RETRY_ANNOTATION: str(int(now))}}
            path = sleeper.kind.path(namespace, about.name)
            await self._leader.client.write(
                "PATCH", path, {"metadata": metadata}, MERGE, fieldManager=MANAGER
            )
            sleeper.woken_at, sleeper.wakes = now, sleeper.wakes + 1
        return sleeper.maker is not None

    def _fits(self, maker: Workload, now: float) -> bool:
        return should_wake(
            maker, -math.inf, self._leader.store[kinds.QUOTA].inside(maker.meta.namespace), now
        )

    async def _read(self, namespace: str, about: Owner, kind: kinds.Kind) -> Workload | None:
        """None unless it asks for a GPU pod now."""
        raw = await self._leader.client.find(kind.path(namespace, about.name))
        try:
            if not (raw and isinstance(maker := kind.parse(raw), Workload) and about.uid == maker.meta.uid):
                return None
            pods = self._leader.store[kinds.POD].inside(namespace)
            shortfall = parse_shortfall(maker, raw, [each for each in pods if not each.has_finished])
        except InputError:
            return None
        return replace(maker, missing_pods=shortfall.missing) if shortfall and shortfall.missing else None
