"""What one node offers, and where it contradicts itself."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from gpuquota.fleet import vendors
from gpuquota.fleet.classifier import BY_NAME, Classifier, ResourceKind
from gpuquota.fleet.labels import discovered_cards, physical_cards, provider_cards
from gpuquota.fleet.shares import NodeShare, is_hami_slot, read_share
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Hardware
from gpuquota.model.share import NOTHING

# A node may advertise any text. No pod can ask for such a name, and one would make every quota invalid.
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_FITS_IN_A_KEY = re.compile(
    rf"(?!requests\.)(?=[^/]{{1,244}}/){_DNS_LABEL}(\.{_DNS_LABEL})*/[A-Za-z0-9]([-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?"
)


@dataclass(frozen=True, slots=True)
class Offer:
    name: str
    count: int  # allocatable; 0 while the device plugin is down
    reading: NodeShare


@lru_cache(maxsize=1024)
def advertised(
    hardware: Hardware, classifier: Classifier = BY_NAME
) -> tuple[tuple[str, int, ResourceKind], ...]:
    """Each extended resource, and how many are allocatable. Old names linger at 0, and are left out."""
    allocatable = dict(hardware.allocatable)
    names = {name for name, count in hardware.allocatable + hardware.capacity if count > 0}

    def kind(name: str) -> ResourceKind:
        found = classifier.kind(name)
        return (
            ResourceKind.GPU if found is ResourceKind.UNCLASSIFIED and is_hami_slot(name, hardware) else found
        )

    return tuple(
        (name, max(allocatable.get(name, 0), 0), kind(name))
        for name in sorted(names)
        if _FITS_IN_A_KEY.fullmatch(name)
    )


@lru_cache(maxsize=1024)
def node_offers(hardware: Hardware, classifier: Classifier = BY_NAME) -> tuple[Offer, ...]:
    """The GPU names that a node advertises."""
    return tuple(
        # Without the conflict, which has this node's counts in it, alike readings of all nodes are equal.
        Offer(name, count, replace(read_share(name, hardware), conflict=""))
        for name, count, kind in advertised(hardware, classifier)
        if kind is ResourceKind.GPU
    )


@lru_cache(maxsize=1024)
def is_reconfiguring(hardware: Hardware) -> bool:
    return dict(hardware.labels).get(vendors.MIG_STATE) in ("pending", "rebooting")


@lru_cache(maxsize=1024)
def contradictions(hardware: Hardware, classifier: Classifier = BY_NAME) -> tuple[tuple[str, str], ...]:
    """Each resource that the node's labels contradict, and how."""
    offers = [each for each in node_offers(hardware, classifier) if each.count]
    if not offers or is_reconfiguring(hardware):
        return ()
    found = [(each.name, text) for each in offers if (text := read_share(each.name, hardware).conflict)]
    labels = dict(hardware.labels)
    cards, by_provider = physical_cards(labels), provider_cards(labels)
    nvidia = [each for each in offers if each.name.startswith("nvidia.com/") and each.reading.known]
    total = sum((each.reading.share * each.count for each in nvidia), NOTHING).gpus
    if cards and total > cards and not found:
        text = f"its entries add up to {format_gpus(total)} cards, and its labels count {cards}, so some may be stale"
        found.append((nvidia[0].name, text))
    if by_provider and discovered_cards(labels) not in (None, by_provider) and not found:
        found.append(
            (offers[0].name, f"its provider counts {by_provider} cards, and GPU Feature Discovery {cards}")
        )
    return tuple(found)


class MigFault(NamedTuple):
    problem: str  # it follows the node's name
    fix: str


@lru_cache(maxsize=1024)
def mig_fault(hardware: Hardware) -> MigFault | None:
    """Why the node does not offer the MIG layout that it was given, by its own labels."""
    labels = dict(hardware.labels)
    layout = f"the layout {name}" if (name := labels.get(vendors.MIG_CONFIG)) else "its layout"
    if is_reconfiguring(hardware):
        return None
    if any(key.endswith(".product") and "-MIG-INVALID" in value for key, value in labels.items()):
        return MigFault(
            f"is labelled MIG-INVALID, so its cards are not offered: under the single strategy every card must have "
            f"instances of one and the same profile, and {layout} has several profiles, or a card with none",
            f"Set {vendors.MIG_CONFIG} to a layout of one profile, or change the MIG strategy to mixed.",
        )
    if labels.get(vendors.MIG_STATE) == "failed":
        return MigFault(
            f"is labelled {vendors.MIG_STATE}=failed: MIG manager could not apply {layout}",
            "Read the log of the node's nvidia-mig-manager pod. Usually the cards lack a profile of the layout, "
            "or are in use.",
        )
    return None
