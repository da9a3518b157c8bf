"""Has the cache of pods keep the labels that policies name, and no others. A new key is read for the pods that exist."""

import asyncio
from dataclasses import replace

from gpuquota.cluster import kinds
from gpuquota.cluster.live import list_kind
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.controller.tasks import woken
from gpuquota.model.pods import Pod


def named_labels(leader: LeaderState) -> frozenset[str]:
    specs = (state.rendered.spec for state in leader.policies.values() if state.rendered)
    return frozenset(key for spec in specs for key in spec.label_keys)


class PodLabelReader:
    def __init__(self, leader: LeaderState) -> None:
        self._leader, self._cache = leader, leader.store[kinds.POD]
        self._wake = asyncio.Event()
        subscribe(leader.on_coverage, lambda _: self._wake.set(), leader.cleanup)
        leader.on_health(self._wake.set)

    async def run(self) -> None:
        cache = self._cache
        while True:
            cache.label_keys = named_labels(self._leader)
            cache.labels_read &= cache.label_keys
            # A list that is under way may have dropped the new key, so it must end first.
            if (new := cache.label_keys - cache.labels_read) and not cache.problem:
                await self._read(min(new))
            else:
                await woken(self._wake)

    async def _read(self, key: str) -> None:
        leader, cache = self._leader, self._cache
        for pod in (await list_kind(leader.client, cache.reader, cache.kind.path(), labels=key)).records:
            assert isinstance(pod, Pod)
            if held := cache.no_newer_than(pod):
                cache.amend(replace(held, labels=pod.labels))
        cache.labels_read |= {key}
        for state in leader.policies.values():
            if state.rendered and key in state.rendered.spec.label_keys:
                leader.coverage_changed(state.members)
