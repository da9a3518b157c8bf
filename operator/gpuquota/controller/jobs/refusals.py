"""The side job that exports how many pods each refused service lacks.

An Event says that a workload was refused. Nothing says that it no longer is, so the workload is read.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import Gauge

from gpuquota.budget.refusals import KeyRefusal, parse_refusal
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.parse.shortfall import POD_CREATORS, parse_shortfall
from gpuquota.controller.jobs.context import Context
from gpuquota.controller.tasks import woken
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Owner
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.pods import Workload
from gpuquota.model.records import Event

_READ_EVERY = 60.0
_DEBOUNCE = 2.0
_MOST_IN_A_NAMESPACE = 20  # a tenant can write any number of Events
# A Job that waits for its turn is no outage.
_SERVICES = {key: kind for key, kind in POD_CREATORS.items() if key[0] in ("", "apps")}

_Refused = tuple[str, Owner]  # namespace, workload
_Labels = tuple[str, str, str]


class RefusalsJob:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._wake = asyncio.Event()
        self._read_at: dict[_Refused, float] = {}
        self._lacking: dict[_Refused, tuple[_Labels, int]] = {}
        self._gauge = Gauge(
            "gpuquota_refused_pods",
            "Pods that a service lacks because a GPU limit refuses them.",
            ("namespace", "kind", "workload"),
            registry=context.registry,
        )
        context.listen(kinds.REFUSALS, lambda _old, _new: self._wake.set())

    async def run(self) -> None:
        while True:
            await self.catch_up()
            await woken(self._wake, _READ_EVERY)
            await asyncio.sleep(_DEBOUNCE)

    async def catch_up(self) -> None:
        self._wake.clear()
        refused, now = dict(self._refused()), self._context.clock.monotonic()
        self._read_at = {
            key: at for key, at in self._read_at.items() if key in refused and now < at + _READ_EVERY
        }
        self._lacking = {key: each for key, each in self._lacking.items() if key in refused}
        for key in [each for each in refused if each not in self._read_at]:
            self._read_at[key] = now
            # If it cannot be read, what was last known of it stands.
            with suppress(ApiError, InputError):
                await self._read(key, refused[key])
            await self._context.give_way()
        totals: Counter[_Labels] = Counter()
        for labels, pods in self._lacking.values():
            totals[labels] += pods
        self._gauge.clear()
        for labels, pods in totals.items():
            self._gauge.labels(*labels).set(pods)

    def _refused(self) -> Iterator[tuple[_Refused, kinds.Kind]]:
        """The services whose latest refusal was for GPUs, the latest first."""
        seen: set[_Refused] = set()
        counts: Counter[str] = Counter()
        for event in sorted(self._context.snapshot().events, key=lambda each: -(each.last_seen or 0)):
            key, kind = (
                (event.meta.namespace, event.about),
                _SERVICES.get((event.about_group, event.about.kind)),
            )
            if (
                kind
                and key not in seen
                and counts[key[0]] < _MOST_IN_A_NAMESPACE
                and self._is_for_gpus(event)
            ):
                counts[key[0]] += 1
                yield key, kind
            seen.add(key)

    def _is_for_gpus(self, event: Event) -> bool:
        refusal = parse_refusal(event.message)
        if isinstance(refusal, KeyRefusal):
            return not self._context.inventory.resources.keys().isdisjoint(refusal.requested)
        return refusal is not None or f"ValidatingAdmissionPolicy '{QUOTA_PREFIX}" in event.message

    async def _read(self, key: _Refused, kind: kinds.Kind) -> None:
        (namespace, about), context = key, self._context
        raw = await context.client.find(kind.path(namespace, about.name))
        self._lacking.pop(key, None)
        if raw and isinstance(workload := kind.parse(raw), Workload) and about.uid in ("", workload.meta.uid):
            pods = [
                each for each in context.snapshot((namespace,)).pods if each.is_charged(context.clock.now())
            ]
            if (shortfall := parse_shortfall(workload, raw, pods)) and shortfall.missing:
                # A Deployment stays the same from one ReplicaSet to the next.
                owner = workload.meta.owner or about
                self._lacking[key] = (namespace, owner.kind, owner.name), shortfall.missing
