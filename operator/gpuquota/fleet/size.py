"""How many physical GPUs the cluster has, and has had: a pool that scales to zero leaves no node to count."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

from gpuquota.api.report import FleetReport
from gpuquota.fleet.classifier import Classifier
from gpuquota.fleet.dra.overlaps import cards_in
from gpuquota.fleet.dra.stock import by_pool
from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.labels import physical_cards
from gpuquota.fleet.nodes import node_offers
from gpuquota.model.devices import Slice
from gpuquota.model.meta import parse_time
from gpuquota.model.records import Hardware, Node
from gpuquota.model.share import NOTHING, stored_amount

REMEMBERED_FOR = 30 * 86400
_MADE_ON_DEMAND = "karpenter.sh/nodepool"


@dataclass(frozen=True, slots=True)
class FleetSize:
    gpus: Fraction
    most: Fraction  # seen at once, lately
    smaller_since: float | None = None
    may_grow: bool = False  # there are signs of a pool whose size cannot be seen


def measure_fleet(
    nodes: Collection[Node],
    slices: Iterable[Slice],
    inventory: Inventory,
    drivers: Collection[str],
    before: FleetSize | None,
    now: float,
) -> FleetSize:
    by_place: dict[str, Fraction] = defaultdict(Fraction)
    for (driver, _), pool in by_pool(slices).items():
        if driver in drivers:
            place, cards = pool_cards(pool)
            by_place[place] += cards
    on_demand = False
    for node in nodes:
        # A device plugin and a DRA driver may both offer a node's cards.
        if cards := max(
            cards_on(node.hardware, inventory.classifier), by_place.get(node.meta.name, Fraction(0))
        ):
            by_place[node.meta.name] = cards
            on_demand = on_demand or any(label == _MADE_ON_DEMAND for label, _ in node.shared_labels)
    gpus = Fraction(sum(by_place.values()))
    most, since = gpus, None
    if before and before.most > gpus and now < (before.smaller_since or now) + REMEMBERED_FOR:
        most, since = before.most, before.smaller_since or now
    # A name also goes when its cards are partitioned anew, but then the fleet is no smaller.
    lost_a_name = any(each.absent_since is not None for each in inventory.resources.values())
    return FleetSize(
        gpus, most, since, not gpus or on_demand or (lost_a_name and (before is None or most > gpus))
    )


def pool_cards(pool: Sequence[Slice]) -> tuple[str, Fraction]:
    """Its node, or else its own name; and its physical cards."""
    devices = [each for part in pool for each in part.devices]
    return next((each.reach.node for each in devices), "") or pool[0].pool, cards_in(devices)


@lru_cache(maxsize=1024)
def cards_on(hardware: Hardware, classifier: Classifier) -> Fraction:
    """By capacity, which outlasts a restart of the device plugin."""
    capacity = dict(hardware.capacity)
    offers = node_offers(hardware, classifier)
    total = sum(
        (each.reading.share * max(each.count, capacity.get(each.name, 0)) for each in offers), NOTHING
    ).gpus
    return min(total, Fraction(physical_cards(dict(hardware.labels)) or total))


def remembered_size(report_status: Mapping[str, Any]) -> FleetSize | None:
    try:
        stored = FleetReport.model_validate(report_status.get("fleet"))
        return FleetSize(
            stored_amount(stored.gpus), stored_amount(stored.most_gpus), parse_time(stored.smaller_since)
        )
    except ValueError:
        return None
