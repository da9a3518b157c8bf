"""Keeps a look at a large policy small: which namespaces to look into, and which workloads to hold in memory."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import replace

from gpuquota.budget.annotations import stored_use
from gpuquota.budget.charges import Charge, total
from gpuquota.budget.scopes import Traits
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING
from gpuquota.reclaim.over_budget import QuotasByNamespace
from gpuquota.reclaim.workloads import GpuWorkload, NamespaceUse

LONGEST = 1200  # workloads; more than may have notice at a time


def may_be_over(quotas: QuotasByNamespace, stored: Mapping[tuple[str, str], Quota]) -> Iterator[str]:
    """The namespaces that may have a part in an excess, by Kubernetes' count. One that has no count may."""
    held = NOTHING
    for name, wanted in quotas.items():
        quota, ceiling = stored.get((wanted.part, name)), wanted.limits.of(name).ceiling
        used = stored_use(quota) if quota else None
        if ceiling is not None and (used is None or used.gpus > ceiling):
            yield name
        held += used or NOTHING
        if wanted.limits.team is not None and (used is None or held.gpus > wanted.limits.team):
            yield from quotas
            return


class Shortlist:
    """The workloads that would be stopped first, and those whose uids are `pinned`. Use is kept whole."""

    def __init__(self, pinned: Container[str]) -> None:
        self._pinned = pinned
        self._use: dict[str, NamespaceUse] = {}
        self._always: list[GpuWorkload] = []
        self._first: list[GpuWorkload] = []

    def add(self, namespace: str, use: NamespaceUse, matters: Callable[[GpuWorkload], object]) -> None:
        self._use[namespace] = replace(use, workloads=(), charges=_summed(use.charges))
        for each in filter(matters, use.workloads):
            is_pinned = any(uid in self._pinned for uid in (each.uid, *each.family))
            (self._always if is_pinned else self._first).append(each)
        if len(self._first) > 2 * LONGEST:
            self._cut()

    def by_namespace(self) -> dict[str, NamespaceUse]:
        self._cut()
        workloads = defaultdict(list)
        for each in (*self._always, *self._first):
            workloads[each.namespace].append(each)
        return {name: replace(use, workloads=workloads[name]) for name, use in self._use.items()}

    def _cut(self) -> None:
        self._first = sorted(self._first, key=lambda each: each.rank)[:LONGEST]


def _summed(charges: Iterable[Charge]) -> list[Charge]:
    """One for all those that no scope can tell apart."""
    alike: dict[Traits | None, list[Charge]] = defaultdict(list)
    for each in charges:
        alike[Traits.of(each.spec) if each.spec else None].append(each)
    return [replace(group[0], amounts=total(each.amounts for each in group)) for group in alike.values()]
