"""What an amount of GPU memory comes to, as a part of a card."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from gpuquota.fleet import vendors
from gpuquota.fleet.labels import label_number, matching
from gpuquota.model.names import CARD_MEMORY_REPORT
from gpuquota.model.pods import PodSpec
from gpuquota.model.records import Hardware, Node
from gpuquota.model.snapshot import Snapshot


@lru_cache(maxsize=1024)
def card_memory(hardware: Hardware) -> int | None:
    """In MiB, of a card that the node offers as nvidia.com/gpu."""
    labels = dict(hardware.labels)
    if not any(name == vendors.DEFAULT_RESOURCE and count for name, count in hardware.allocatable):
        return None
    sizes = (labels.get(f"{vendors.DEFAULT_RESOURCE}.memory"), *matching(labels, vendors.PROVIDER_MEMORY))
    return next(filter(None, map(label_number, sizes)), None)


def smallest_card(nodes: Iterable[Node]) -> int | None:
    """A budget charges the most that a request is worth anywhere."""
    return min(filter(None, (card_memory(each.hardware) for each in nodes)), default=None)


def on_card(spec: PodSpec, mebibytes: int | None) -> PodSpec:
    part = spec.card_part
    return (
        replace(spec, card_part=replace(part, card_mebibytes=mebibytes)) if part and part.mebibytes else spec
    )


def with_card_memory(snapshot: Snapshot) -> Snapshot:
    """For someone who may not read nodes, the quotas have the operator's figure."""
    templates = (spec for each in snapshot.workloads for _, spec in each.templates)
    specs = (*(each.spec for each in snapshot.pods), *templates)
    if not any(each.card_part and each.card_part.mebibytes for each in specs):
        return snapshot
    reported = (label_number(each.reports.get(CARD_MEMORY_REPORT)) for each in snapshot.quotas)
    card = smallest_card(snapshot.nodes) or min(filter(None, reported), default=None)
    return replace(
        snapshot,
        pods=tuple(replace(each, spec=on_card(each.spec, card)) for each in snapshot.pods),
        workloads=tuple(
            replace(each, templates=tuple((path, on_card(spec, card)) for path, spec in each.templates))
            for each in snapshot.workloads
        ),
    )
