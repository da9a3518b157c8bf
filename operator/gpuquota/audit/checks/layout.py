"""Pods that wait only because of how cards are partitioned."""

from collections.abc import Hashable, Iterator

from gpuquota.fleet.inventory import Inventory
from gpuquota.layout.mismatch import Mismatch, find_mismatches
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.snapshot import Snapshot


def layout_mismatches(snapshot: Snapshot, inventory: Inventory, now: float) -> Iterator[Finding]:
    """The snapshot must have every namespace's pods. One pod stands for all those of its owner."""
    first: dict[Hashable, Mismatch] = {}
    for each in find_mismatches(snapshot, inventory, now):
        meta = each.pod.meta
        first.setdefault((meta.namespace, meta.owner or meta.name, each.resource), each)
    for each in first.values():
        yield Finding(
            Code.LAYOUT_MISMATCH, Severity.WARNING, each.pod.meta, each.resource, each.message, each.fix
        )
