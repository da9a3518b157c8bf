"""What one GPU name is worth on one node, from the name, the node's labels and its counts."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction

from gpuquota.fleet import vendors
from gpuquota.fleet.cards import VGPU_CARD_GIGABYTES, find_card, profile_share
from gpuquota.fleet.labels import (
    MOST_REPLICAS,
    NodeLabels,
    intel_cards,
    label_number,
    matching,
    physical_cards,
    provider_cards,
)
from gpuquota.model.records import Hardware
from gpuquota.model.share import WHOLE, Share

HAMI_SLOT = "a HAMi slot, whose size each pod chooses"

_VGPU = re.compile(r"(?:([A-Z]+\d+[A-Z]*)|[A-Za-z0-9]+)(?:-([1-7]))?-([1-9]\d{0,2})[ABCQ]$")
_PROFILE_IN_A_NAME = re.compile(r"(?<![a-z0-9])([1-7]g)[-_.](\d+gb)")
_SMALLEST_PART = 512  # MiB; a smaller number is in another unit
_AMD_PARTS = {"spx": 1, "dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}
_AMD_DIES = {"MI300A": 6, "MI308X": 4}  # CPX makes a partition of each; the other cards have 8


@dataclass(frozen=True, slots=True)
class NodeShare:
    share: Share
    why: str
    known: bool = True
    labelled: bool = True  # False: labels that would say more may still arrive
    conflict: str = ""  # how the node's labels and counts contradict each other


_CARD = NodeShare(WHOLE, "whole card")


def _unknown(why: str) -> NodeShare:
    return NodeShare(WHOLE, why, known=False)


def _contradicted(conflict: str) -> NodeShare:
    return NodeShare(WHOLE, "the node's labels and counts disagree", known=False, conflict=conflict)


def read_share(name: str, hardware: Hardware) -> NodeShare:
    rule = vendors.find_rule(name)
    if hardware.hami and (is_hami_slot(name, hardware) or (rule and rule.share == "labels")):
        return _unknown(HAMI_SLOT)
    if rule is None:
        return NodeShare(WHOLE, "taken to be a whole card")
    # Capacity, unlike allocatable, does not fall when a device is unhealthy.
    labels, offered = dict(hardware.labels), dict(hardware.capacity or hardware.allocatable)
    match rule.share:
        case Share():
            return NodeShare(rule.share, rule.meaning)
        case "labels":
            return _read_nvidia(name, labels, offered)
        case "vgpu" | "model":
            return read_vgpu(name) or _read_named_card(name, labels, offered)
        case "amd":
            return _read_amd(name, labels, offered.get(name, 0))
        case "intel":
            return _read_intel(labels, offered)
        case "memory":
            return _read_memory(name, labels, offered)
        case None:
            return _unknown(f"{rule.meaning} of unknown size")


def is_hami_slot(name: str, hardware: Hardware) -> bool:
    """HAMi can count its slots under any name, which then offers as many as the node's annotation lists."""
    alike = {
        each for each, count in hardware.capacity or hardware.allocatable if count == hardware.hami_slots > 0
    }
    return name in alike and (name == vendors.DEFAULT_RESOURCE or vendors.DEFAULT_RESOURCE not in alike)


def read_vgpu(product: str) -> NodeShare | None:
    """None unless the name ends as a vGPU's does: A10-12Q, or A100-1-5C on a MIG instance."""
    match = _VGPU.search(product)
    if not match:
        return None
    model, slices, gigabytes = match[1] or "", match[2], int(match[3])
    total = VGPU_CARD_GIGABYTES.get(model, 0)
    if gigabytes > total:
        return _unknown("a vGPU of a card that is not in the table")
    part = Fraction(gigabytes, total)
    if not slices:
        return NodeShare(Share.of(part), f"vGPU with {gigabytes} of {total} GB")
    profile = f"{slices}g.{gigabytes}gb"
    return _read_profile(profile, re.sub(r"(?<=\d)[A-Z]+$", "", model) + f"-{total}GB")


def _read_profile(profile: str, model: str, compute_slices: int | None = None) -> NodeShare:
    share, card = profile_share(profile, model, compute_slices), find_card(model)
    if share is None:
        where = f" on {card.model if card else model}" if model else ""
        return _unknown(f"MIG profile {profile}{where} is not in the table of cards")
    return NodeShare(share, f"MIG {profile} on {card.model if card else 'an unidentified card'}")


def _read_nvidia(name: str, labels: NodeLabels, offered: dict[str, int]) -> NodeShare:
    # Labels keep the base name when replicas are renamed to .shared.
    base = name.removesuffix(".shared")
    product = (
        labels.get(f"{base}.product")
        or labels.get(f"{vendors.DEFAULT_RESOURCE}.product")
        or labels.get(vendors.GKE_ACCELERATOR, "")
    )
    model, _, profile = product.removesuffix("-SHARED").partition("-MIG-")
    if base != vendors.DEFAULT_RESOURCE:
        profile = base.partition("/mig-")[2]
    profile = profile or labels.get(vendors.GKE_PARTITION, "")
    slices = label_number(labels.get(f"{base}.slices.ci"))
    device = _read_profile(profile, model, slices) if profile else read_vgpu(model) or _read_card(labels)

    devices = label_number(labels.get(f"{base}.count"))
    if not profile:
        # A count of cards takes in those that are partitioned, which are offered under other names.
        alone = not any(count and each.startswith("nvidia.com/mig-") for each, count in offered.items())
        devices = (devices or provider_cards(labels)) if alone else None
    reading = _read_replicas(name, base, device, labels, offered, devices) if device.known else device
    return replace(
        reading, labelled=bool(product) or vendors.GKE_PARTITION in labels or reading.share != WHOLE
    )


def _read_card(labels: NodeLabels) -> NodeShare:
    """A cloud may rent a part of a card under the card's own name. Only its memory then tells."""
    sizes = (*matching(labels, vendors.PROVIDER_MEMORY), labels.get(f"{vendors.DEFAULT_RESOURCE}.memory"))
    mebibytes = max(label_number(each) or 0 for each in sizes)
    names = " ".join(labels.get(each, "") for each in vendors.MODEL_LABELS).upper()
    model = next((each for each in re.findall(r"[A-Z0-9]+", names) if each in VGPU_CARD_GIGABYTES), "")
    total = VGPU_CARD_GIGABYTES.get(model, 0)
    # Some memory is always kept back, so this rounds to the larger share.
    parts = total * 1024 // mebibytes if mebibytes >= _SMALLEST_PART else 0
    if parts < 2 or "-MIG-" in names:
        return _CARD
    return NodeShare(Share.of(Fraction(1, parts)), f"part of a {total} GB {model}, with {mebibytes} MiB")


def _read_named_card(name: str, labels: NodeLabels, offered: dict[str, int]) -> NodeShare:
    base, short = name.removesuffix(".shared"), name.partition("/")[2]
    profile = _PROFILE_IN_A_NAME.search(short.lower())
    if not profile and re.search(r"(?i)(^|[-_.])(mig|vgpu|grid)([-_.]|$)", short):
        return _unknown("a part of a card, whose name does not give its size")
    device = _CARD
    if profile:
        model = labels.get(f"{vendors.DEFAULT_RESOURCE}.product", short[: profile.start()])
        device = _read_profile(".".join(profile.groups()), model)
    devices = label_number(labels.get(f"{base}.count"))
    # A patched plugin renames the resource, and leaves the labels under the usual name.
    usual = [
        label_number(labels.get(f"{vendors.DEFAULT_RESOURCE}.{each}")) or 0 for each in ("count", "replicas")
    ]
    if f"{base}.replicas" not in labels and offered.get(name) == usual[0] * usual[1] > 0:
        return _read_replicas(name, vendors.DEFAULT_RESOURCE, device, labels, offered, usual[0])
    return _read_replicas(name, base, device, labels, offered, devices) if device.known else device


def _read_replicas(
    name: str, base: str, device: NodeShare, labels: NodeLabels, offered: dict[str, int], devices: int | None
) -> NodeShare:
    """`base` begins the labels that describe the name. `devices` is how many the node has to replicate."""
    if offered.get(f"{name}.shared"):
        return device  # only the renamed devices are replicas
    is_renamed = name.endswith(".shared")
    on_gke = labels.get(vendors.GKE_SHARING) in ("time-sharing", "mps")
    label = vendors.GKE_CLIENTS if on_gke else f"{base}.replicas"
    strategy = labels.get(vendors.GKE_SHARING if on_gke else f"{base}.sharing-strategy")
    replicas = 1 if strategy == "none" else label_number(labels.get(label))
    if replicas is None and labels.get(label, "0") != "0":
        return _unknown(f"a replica, but {label} is not a number from 1 to {MOST_REPLICAS}")
    if is_renamed and offered.get(name.removesuffix(".shared")):
        devices = None  # some of them are not replicated
    kind = "MPS replicas" if strategy == "mps" else "time-sliced replicas"
    reading = _divide(name, device, replicas, kind, offered.get(name, 0), devices)
    marked = is_renamed or labels.get(f"{base}.product", "").endswith("-SHARED") or strategy is not None
    if replicas is None and marked and reading == device:
        return _unknown("a replica, but no label says of how many")
    return reading


def _part(device: NodeShare, parts: int, kind: str) -> NodeShare:
    if parts == 1 or not device.known:
        return device
    return NodeShare(device.share * Fraction(1, parts), f"1 of {parts} {kind} of a {device.why}")


def _divide(
    name: str, device: NodeShare, parts: int | None, kind: str, offered: int, devices: int | None
) -> NodeShare:
    """A label may give the parts of a device, and so may the counts. If they differ, the larger share stands."""
    if not offered or not devices or offered == devices * (parts or 1):
        return _part(device, parts or 1, kind)
    counted, rest = divmod(offered, devices)
    if parts is None and not rest and counted <= MOST_REPLICAS:
        return _part(device, counted, "replicas")
    each = f" of {parts} {kind} each" if parts and parts > 1 else ""
    conflict = f"it offers {offered} {name}, and its labels count {devices} device{'s' * (devices > 1)}{each}"
    if (parts or 1) == 1:
        return _contradicted(conflict) if offered > devices else replace(device, conflict=conflict)
    # With a remainder, a card has gone missing and the others are still divided as the label says.
    return replace(_part(device, parts or 1 if rest else min(parts or 1, counted), kind), conflict=conflict)


def _read_amd(name: str, labels: NodeLabels, offered: int) -> NodeShare:
    card, is_plain = NodeShare(WHOLE, "whole AMD card"), name == "amd.com/gpu"
    layout = next(iter(matching(labels, vendors.AMD_PARTITION)), "") if is_plain else name.partition("/")[2]
    cards = provider_cards(labels) if is_plain else None
    if not layout:
        return _divide(name, card, None, "partitions", offered, cards)
    mode = layout.lower()[:3]
    if mode not in _AMD_PARTS:
        return _unknown(f"an AMD partition of the unknown mode {layout}")
    product = " ".join(matching(labels, vendors.AMD_PRODUCT)).upper()
    dies = (count for model, count in _AMD_DIES.items() if mode == "cpx" and model in product)
    parts = next(dies, _AMD_PARTS[mode])
    if is_plain and offered % parts:
        return _contradicted(f"it offers {offered} {name}, and its labels say {layout}, or {parts} to a card")
    return _divide(name, card, parts, f"{mode.upper()} partitions", offered, cards)


def _read_intel(labels: NodeLabels, offered: dict[str, int]) -> NodeShare:
    """The plugin's -shared-dev-num multiplies the count, and no label records it."""
    card, cards = NodeShare(WHOLE, "whole Intel card"), intel_cards(labels)
    total = offered.get("gpu.intel.com/i915", 0) + offered.get("gpu.intel.com/xe", 0)
    # The labels also count cards that the plugin leaves out, such as one without a driver.
    return _divide("Intel GPUs", card, None, "replicas", total, cards if total > (cards or 0) else None)


def _read_memory(name: str, labels: NodeLabels, offered: dict[str, int]) -> NodeShare:
    cards = (
        offered.get("aliyun.com/gpu-count") or offered.get("volcano.sh/gpu-number") or physical_cards(labels)
    )
    units = offered.get(name, 0) // cards if cards else 0
    if not 0 < units <= MOST_REPLICAS:
        return _unknown("memory of a shared card, on a node that does not count its cards")
    return NodeShare(Share.of(Fraction(1, units)), f"1 of {units} units of a shared card's memory")
