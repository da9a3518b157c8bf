"""Turns the lives of nodes and DRA pools into the fleet's size over time."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache
from math import ceil
from typing import NamedTuple

from gpuquota.api.fields import MOST_GPUS
from gpuquota.fleet.classifier import Classifier
from gpuquota.fleet.dra.stock import newest
from gpuquota.fleet.labels import physical_cards
from gpuquota.fleet.models import node_model
from gpuquota.fleet.size import cards_on, pool_cards
from gpuquota.ledger.book import Book
from gpuquota.ledger.holdings import LONGEST_MODEL, model_of
from gpuquota.ledger.page import FLEET, NO_POLICY, Account
from gpuquota.ledger.series import PARTS
from gpuquota.model.devices import PoolKey, Slice
from gpuquota.model.records import Hardware, Node


class FleetRules(NamedTuple):
    classifier: Classifier
    model_labels: tuple[str, ...]  # the policies', by which their accounts name a model


class _Cards(NamedTuple):
    gpus: int
    model: str


_NO_CARDS = _Cards(0, "")


class FleetMeter:
    """A place is a node, or a pool that is on none."""

    def __init__(self, book: Book, node: Callable[[str], Node | None], rules: FleetRules) -> None:
        self._book, self._node, self.rules = book, node, rules
        self._counted: dict[str, tuple[Account, int]] = {}  # by place
        self._pools: dict[str, dict[PoolKey, _Cards]] = defaultdict(dict)  # by place
        self._places: dict[PoolKey, str] = {}

    def pool_changed(self, key: PoolKey, slices: Collection[Slice], moment: int) -> None:
        before = self._places.pop(key, None)
        if before is not None:
            del self._pools[before][key]
            if not self._pools[before]:
                del self._pools[before]
        if slices:
            pool = newest(slices)
            place, count = pool_cards(pool)
            model = next((model_of(device) for each in pool for device in each.devices), "")
            self._places[key], self._pools[place][key] = place, _Cards(ceil(count), model)
            self.count(place, moment)
        if before is not None:
            self.count(before, moment)

    def count(self, place: str, moment: int) -> None:
        """From that moment on, it has the cards that it has now."""
        before, wanted = self._counted.pop(place, None), _stake(self._cards(place))
        if wanted:
            self._counted[place] = wanted
        if before != wanted:
            if before:
                self._book.hold(before[0], moment, -before[1])
            if wanted:
                self._book.hold(wanted[0], moment, wanted[1])

    def _cards(self, place: str) -> _Cards:
        """Whole cards, as on an invoice: what a MIG layout leaves unused is paid for too."""
        pools, node = self._pools.get(place, {}).values(), self._node(place)
        found = _Cards(sum(each.gpus for each in pools), max(pools).model) if pools else _NO_CARDS
        # A device plugin and a DRA driver may both offer a node's cards.
        if node and (gpus := _on_node(node.hardware, self.rules.classifier)) > found.gpus:
            models = (node_model(node, label) for label in (*self.rules.model_labels, None))
            return _Cards(gpus, next(filter(None, models), found.model))
        return found


@lru_cache(maxsize=1024)
def _on_node(hardware: Hardware, classifier: Classifier) -> int:
    return physical_cards(dict(hardware.labels)) or ceil(cards_on(hardware, classifier))


@lru_cache(maxsize=256)
def _stake(cards: _Cards) -> tuple[Account, int] | None:
    parts = min(cards.gpus, MOST_GPUS) * PARTS
    return (Account(FLEET, NO_POLICY, cards.model[:LONGEST_MODEL]), parts) if parts else None
