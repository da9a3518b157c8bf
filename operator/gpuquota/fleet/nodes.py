"""What each GPU name is worth on one node."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from gpuquota.fleet import vendors
from gpuquota.fleet.cards import VGPU_CARD_GIGABYTES, find_card, profile_share
from gpuquota.model.records import Hardware
from gpuquota.model.share import WHOLE, Share

MOST_REPLICAS = 1024
# A node may advertise any text. No pod can ask for such a name, and one would make every quota invalid.
_FITS_IN_A_KEY = re.compile(r"[a-z.]+/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


@dataclass(frozen=True, slots=True)
class NodeShare:
    share: Share
    why: str
    known: bool = True
    labelled: bool = True  # False: labels that would say more may still arrive


@dataclass(frozen=True, slots=True)
class Offer:
    name: str
    count: int  # allocatable; 0 while the device plugin is down
    reading: NodeShare


def _unknown(why: str) -> NodeShare:
    return NodeShare(WHOLE, why, known=False)


@lru_cache(maxsize=1024)
def node_offers(hardware: Hardware) -> tuple[Offer, ...]:
    """The GPU names that a node advertises. Old names linger at 0, and are left out."""
    allocatable = dict(hardware.allocatable)
    names = {name for name, count in hardware.allocatable + hardware.capacity if count > 0}
    return tuple(
        Offer(name, max(allocatable.get(name, 0), 0), read_share(name, hardware))
        for name in sorted(names)
        if vendors.is_gpu_name(name) and _FITS_IN_A_KEY.fullmatch(name)
    )


@lru_cache(maxsize=1024)
def is_reconfiguring(hardware: Hardware) -> bool:
    return dict(hardware.labels).get(vendors.MIG_STATE) in ("pending", "rebooting")


def read_share(name: str, hardware: Hardware) -> NodeShare:
    rule = vendors.find_rule(name)
    if rule is None or rule.share is None:
        return _unknown(f"{rule.meaning if rule else 'a device'} of unknown size")
    if isinstance(rule.share, Share):
        return NodeShare(rule.share, rule.meaning)
    if rule.share == "vgpu":
        return _read_vgpu(name)
    if hardware.hami:
        return _unknown("a HAMi slot, whose size each pod chooses")
    labels = dict(hardware.labels)
    # Labels keep the base name when replicas are renamed to .shared.
    base = name.removesuffix(".shared")
    product = (
        labels.get(f"{base}.product")
        or labels.get(f"{vendors.DEFAULT_RESOURCE}.product")
        or labels.get(vendors.GKE_ACCELERATOR, "")
    )
    device = _read_device(base, product, labels)
    reading = _read_replicas(name, device, labels, dict(hardware.allocatable)) if device.known else device
    return replace(reading, labelled=bool(product) or vendors.GKE_PARTITION in labels)


def _read_vgpu(name: str) -> NodeShare:
    match = re.search(r"_([A-Z0-9]+)-([1-9]\d{0,2})[A-Z]$", name)
    if not match or int(match[2]) > VGPU_CARD_GIGABYTES.get(match[1], 0):
        return _unknown("a vGPU of a card that is not in the table")
    total = VGPU_CARD_GIGABYTES[match[1]]
    return NodeShare(Share.of(Fraction(int(match[2]), total)), f"vGPU with {match[2]} of {total} GB")


def _read_device(base: str, product: str, labels: Mapping[str, str]) -> NodeShare:
    model, _, profile = product.removesuffix("-SHARED").partition("-MIG-")
    if base != vendors.DEFAULT_RESOURCE:
        profile = base.partition("/mig-")[2]
    profile = profile or labels.get(vendors.GKE_PARTITION, "")
    if not profile:
        return NodeShare(WHOLE, "whole card")
    share = profile_share(profile, model, _count(labels.get(f"{base}.slices.ci")))
    if share is None:
        return _unknown(f"MIG profile {profile} is not in the table of cards")
    card = find_card(model)
    return NodeShare(share, f"MIG {profile} on {card.model if card else 'an unidentified card'}")


def _read_replicas(
    name: str, device: NodeShare, labels: Mapping[str, str], offered: Mapping[str, int]
) -> NodeShare:
    base = name.removesuffix(".shared")
    if name == base and offered.get(f"{base}.shared"):
        return device  # only the renamed devices are replicas
    on_gke = labels.get(vendors.GKE_SHARING) in ("time-sharing", "mps")
    text = labels.get(vendors.GKE_CLIENTS if on_gke else f"{base}.replicas")
    strategy = labels.get(vendors.GKE_SHARING if on_gke else f"{base}.sharing-strategy")
    replicas = _count(text)
    if replicas is None:
        marked = name != base or labels.get(f"{base}.product", "").endswith("-SHARED")
        shared = marked or strategy not in (None, "none") or text not in (None, "0")
        return _unknown("a replica, but no label says of how many") if shared else device
    if replicas == 1 or strategy == "none":
        return device
    why = f"1 of {replicas} {'MPS' if strategy == 'mps' else 'time-sliced'} replicas of a {device.why}"
    return NodeShare(device.share * Fraction(1, replicas), why)


def _count(text: str | None) -> int | None:
    return (
        int(text) if text and re.fullmatch(r"[0-9]{1,4}", text) and 0 < int(text) <= MOST_REPLICAS else None
    )
