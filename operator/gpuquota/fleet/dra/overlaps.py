"""Cards that are offered in two ways, which Kubernetes does not know to be the same cards."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from gpuquota.fleet.dra.profiles import read_device
from gpuquota.fleet.dra.stock import Stock
from gpuquota.fleet.labels import physical_cards
from gpuquota.fleet.nodes import node_offers
from gpuquota.fleet.vendors import PLUGIN_DOMAINS
from gpuquota.model.devices import Device
from gpuquota.model.pods import Pod
from gpuquota.model.records import Hardware, Node
from gpuquota.model.share import NOTHING
from gpuquota.model.snapshot import Record


class Overlap(NamedTuple):
    subject: str  # the node, or empty for an overlap inside the pool
    problem: str
    fix: str
    withheld: frozenset[str]  # devices that no claim holds, and that are not free


def partitioned_cards(devices: Collection[Device]) -> dict[str, list[Device]]:
    """By a whole card's name, its partitions that share no counters with it."""
    parts: dict[object, list[Device]] = defaultdict(list)
    for each in devices:
        if parent := each.attribute("parentUUID"):
            parts[parent].append(each)
    found = {}
    for card in devices if parts else ():
        counted = {each.name for each in card.consumes}
        own = parts.get(card.attribute("uuid"), ())
        if loose := [e for e in own if e is not card and counted.isdisjoint(c.name for c in e.consumes)]:
            found[card.name] = loose
    return found


def cards_in(devices: Collection[Device]) -> Fraction:
    """Devices that draw on one counter set are ways to cut one card, and so are a card's partitions."""
    parts = {each.name for found in partitioned_cards(devices).values() for each in found}
    apart = [each for each in devices if each.name not in parts]
    shapes = Counter(each.shape for each in apart if not each.consumes)
    return (
        len({drawn.name for each in apart for drawn in each.consumes})
        + sum((read_device(shape, ()).share * count for shape, count in shapes.items()), NOTHING).gpus
    )


class DevicePlugins:
    """What each node's device plugin offers, and which pods have taken from it."""

    def __init__(self, records: Iterable[Record] = (), pods_known: bool = True) -> None:
        self.pods_known = pods_known
        self._hardware: dict[str, Hardware] = {}
        self._pods: dict[str, dict[tuple[str, str], Pod]] = defaultdict(dict)
        for each in records:
            self.note(each, True)

    def note(self, record: Record | None, present: bool) -> str:
        """Returns the node that it bears on, if a plugin offers GPUs there."""
        if isinstance(record, Node):
            node = record.meta.name
            offered = self._hardware.pop(node, None)
            if present and node_offers(record.hardware):
                offered = self._hardware[node] = record.hardware
            return node if offered else ""
        if not (isinstance(record, Pod) and record.node):
            return ""
        pods, key = self._pods[record.node], (record.meta.namespace, record.meta.name)
        pods.pop(key, None)
        if present and not record.has_finished:
            pods[key] = record
        if not pods:
            del self._pods[record.node]
        return record.node if record.node in self._hardware else ""

    def overlap(self, node: str, devices: Collection[Device], stock: Stock) -> Overlap | None:
        if (hardware := self._hardware.get(node)) is None:
            return None
        driver = stock.key[0]
        domains = PLUGIN_DOMAINS.get(driver, (driver.partition(".")[2],))
        offers = [e for e in node_offers(hardware) if e.count and e.name.partition("/")[0] in domains]
        by_plugin = sum((each.reading.share * each.count for each in offers), NOTHING).gpus
        # A node's cards may be divided between the two.
        if not offers or by_plugin + cards_in(devices) <= (physical_cards(dict(hardware.labels)) or 0):
            return None
        names, cards = [each.name for each in offers], _by_card(devices)
        # Which cards the plugin gave out is recorded nowhere. At worst each is another that looks free.
        taken = sum(pod.spec.cost.get(name, 0) for pod in self._pods.get(node, {}).values() for name in names)
        unclaimed_first = sorted(cards.values(), key=lambda each: sum(name in stock.holders for name in each))
        return Overlap(
            node,
            f"The device plugin ({', '.join(names)}) and the DRA driver {driver} both offer "
            f"{_cards(len(cards))} of {node}, so a pod and a claim can get the same card.",
            "Run only one of them on the node. A DeviceClass with extendedResourceName can serve the plugin's name.",
            frozenset().union(*unclaimed_first[: ceil(taken) if self.pods_known else None]),
        )


def find_overlaps(stock: Stock, plugins: DevicePlugins) -> tuple[Overlap, ...]:
    by_node: dict[str, list[Device]] = defaultdict(list)
    for each in stock.devices.values():
        by_node[each.reach.node].append(each)
    found = (plugins.overlap(node, devices, stock) for node, devices in by_node.items())
    return tuple(filter(None, (_whole_and_cut(stock), *found)))


def _whole_and_cut(stock: Stock) -> Overlap | None:
    if not (cards := partitioned_cards(stock.devices.values())):
        return None
    of_claimed = (each.name for card, parts in cards.items() if card in stock.holders for each in parts)
    return Overlap(
        "",
        f"Pool {'/'.join(stock.key)} offers {_cards(len(cards))} both whole and as partitions, which name their card "
        "in parentUUID and share no counters with it, so two claims can get the same card.",
        "Restart the driver after a change of MIG layout, or use a release that publishes shared counters.",
        frozenset((*cards, *of_claimed)),
    )


def _by_card(devices: Iterable[Device]) -> Mapping[object, list[str]]:
    cards: dict[object, list[str]] = defaultdict(list)
    for each in devices:
        counters = each.consumes[0].name if each.consumes else None
        cards[counters or each.attribute("parentUUID") or each.attribute("uuid") or each.name].append(
            each.name
        )
    return cards


def _cards(count: int) -> str:
    return f"{count} card{'s' * (count != 1)}"
