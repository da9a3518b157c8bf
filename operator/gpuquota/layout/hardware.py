"""How a node's cards are partitioned, and what it would offer if they were partitioned otherwise."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from math import ceil

from gpuquota.fleet import vendors
from gpuquota.fleet.cards import find_card
from gpuquota.fleet.labels import physical_cards
from gpuquota.fleet.nodes import is_reconfiguring, node_offers
from gpuquota.fleet.placements import WHOLE_CARD, CardLayout, Geometry, geometry_of
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.model.records import Hardware
from gpuquota.model.share import WHOLE, Share

MIG_CONFIG = "nvidia.com/mig.config"
GKE_POOL = "cloud.google.com/gke-nodepool"
HOSTNAME = "kubernetes.io/hostname"
PRODUCT = f"{DEFAULT_RESOURCE}.product"
STRATEGY = "nvidia.com/mig.strategy"
MOST_CARDS = 32

_MIG_PREFIX = "nvidia.com/mig-"
# Under the single strategy these describe an instance, and so change with the profile.
_SIZE_LABEL = re.compile(r"nvidia\.com/gpu\.(memory|multiprocessors|engines\..+|slices\..+)")
# What a label will hold when that is not known yet. No selector can name it.
_NEW = "(new)"


class Strategy(StrEnum):
    MIXED = "mixed"
    SINGLE = "single"
    GKE = "gke"


def resource_of(profile: str) -> str:
    """Its name under the mixed strategy."""
    return DEFAULT_RESOURCE if profile == WHOLE_CARD else _MIG_PREFIX + profile


def profile_of(resource: str) -> str:
    return WHOLE_CARD if resource == DEFAULT_RESOURCE else resource.removeprefix(_MIG_PREFIX)


def depends_on_layout(resource: str) -> bool:
    return resource == DEFAULT_RESOURCE or resource.startswith(_MIG_PREFIX)


@dataclass(frozen=True)
class Partitioning:
    geometry: Geometry
    strategy: Strategy
    product: str  # without a profile
    cards: tuple[CardLayout, ...]  # a node gives only totals, so this is one arrangement that has them
    labelled: bool  # False: no label gives its strategy, and mixed is taken
    counted: bool  # False: no label counts the cards, and these are the fewest that hold what it offers

    @property
    def options(self) -> tuple[str | None, ...]:
        """The profiles that all its cards can be given alike. None: each card can have any layout."""
        if self.strategy is Strategy.MIXED:
            return (None,)
        return (WHOLE_CARD, *filter(self._is_supported, self.geometry.profiles))

    def _is_supported(self, profile: str) -> bool:
        """GKE's sizes leave out 4g, and an A100's 1g with double memory."""
        card = self.geometry.card
        doubled = card.model.startswith("A100") and profile == list(card.profiles)[1]
        return self.strategy is not Strategy.GKE or not (doubled or profile.startswith("4g."))

    def share(self, option: str | None) -> Share:
        """What one nvidia.com/gpu is under an option."""
        return self.geometry.card.profiles.get(option or WHOLE_CARD, WHOLE)

    def devices(self, profile: str) -> int:
        return self.geometry.uniform(profile)[0][1] * len(self.cards)

    def size_label(self, profile: str) -> tuple[str, str]:
        """What a pod selects to get this profile, where every size is called nvidia.com/gpu."""
        if self.strategy is Strategy.GKE:
            return vendors.GKE_PARTITION, profile
        return PRODUCT, self.product if profile == WHOLE_CARD else f"{self.product}-MIG-{profile}"

    def labels_after(self, labels: Mapping[str, str], option: str | None) -> dict[str, str]:
        if option is None:
            kept = {key: value for key, value in labels.items() if not key.startswith(_MIG_PREFIX)}
            products = {
                f"{resource_of(each)}.product": f"{self.product}-MIG-{each}"
                for each in self.geometry.profiles
            }
            return kept | products | {MIG_CONFIG: _NEW}
        if self.strategy is Strategy.GKE:
            # The node is replaced by one in a new pool.
            after = {**labels, GKE_POOL: _NEW, HOSTNAME: _NEW, vendors.GKE_PARTITION: option}
            return {key: value for key, value in after.items() if (key, value) != self.size_label(WHOLE_CARD)}
        kept = {key: value for key, value in labels.items() if not _SIZE_LABEL.fullmatch(key)}
        count = {f"{DEFAULT_RESOURCE}.count": str(self.devices(option))}
        return kept | count | dict([self.size_label(option)]) | {MIG_CONFIG: _NEW}


@lru_cache(maxsize=1024)
def read_partitioning(hardware: Hardware) -> Partitioning | str:
    """Text says why the node must be left alone. It is empty if its cards have no MIG."""
    labels = dict(hardware.labels)
    product, _, profile = (
        (labels.get(PRODUCT) or labels.get(vendors.GKE_ACCELERATOR, ""))
        .removesuffix("-SHARED")
        .partition("-MIG-")
    )
    if not (card := find_card(product)):
        return ""
    if not (geometry := geometry_of(card)):
        return f"where MIG instances may start on the {card.model} is not known"
    if is_reconfiguring(hardware):
        return "MIG manager is changing it"
    profile = profile or labels.get(vendors.GKE_PARTITION, "")
    offers = node_offers(hardware)
    if not (strategy := _strategy(labels, profile, [each.name for each in offers])):
        return f"its device plugin offers no MIG instances: {STRATEGY} is neither single nor mixed"
    offered = {profile or profile_of(each.name): each.count for each in offers}
    if unknown := [each for each in offered if each not in (WHOLE_CARD, *geometry.profiles)]:
        return f"it offers {unknown[0]}, which is not a plain profile of the {card.model}"
    if any(
        each.reading.share != card.profiles.get(profile or profile_of(each.name), WHOLE) for each in offers
    ):
        return "its devices are shared, or its labels and counts disagree"
    if hardware.hami:
        return "HAMi shares its cards"
    capacity = dict(hardware.capacity)
    if any(each.count < capacity.get(each.name, 0) for each in offers):
        return "some of its devices are not allocatable"

    counted = physical_cards(labels)
    if profile and offered and not counted:
        counted = ceil(offered[profile] / geometry.uniform(profile)[0][1])
    count = counted or len(geometry.arrange(offered, MOST_CARDS) or ())
    cards = geometry.spread(offered, count) if 0 < count <= MOST_CARDS else None
    # With MIG on and no instance a card offers nothing, but so does one whose device plugin is down.
    if cards is None or not (offered or labels.get(MIG_CONFIG) == "all-enabled"):
        return "what it offers does not match the cards that its labels count"
    labelled = strategy is not Strategy.MIXED or STRATEGY in labels or set(offered) != {WHOLE_CARD}
    return Partitioning(geometry, strategy, product, tuple(cards), labelled, bool(counted))


def _strategy(labels: Mapping[str, str], profile: str, names: list[str]) -> Strategy | None:
    if any(each.startswith(_MIG_PREFIX) for each in names):
        return None if profile else Strategy.MIXED
    if vendors.GKE_PARTITION in labels or (vendors.GKE_ACCELERATOR in labels and STRATEGY not in labels):
        return Strategy.GKE
    if profile:
        return Strategy.SINGLE
    return {"single": Strategy.SINGLE, "mixed": Strategy.MIXED}.get(labels.get(STRATEGY, "mixed"))
