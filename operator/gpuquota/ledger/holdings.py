"""What a pod or a claim holds: which GPUs, and what share of a card each is."""

from collections.abc import Collection, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from gpuquota.fleet.card_memory import card_memory, on_card
from gpuquota.fleet.dra.profiles import draws, read_device
from gpuquota.fleet.dra.stock import counter_sets, newest
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.fleet.models import device_model
from gpuquota.fleet.shares import read_share
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.model.card_parts import MILLION
from gpuquota.model.devices import Allocation, Claim, Device, Slice
from gpuquota.model.names import CLASS_RESOURCE_PREFIX
from gpuquota.model.pods import Pod
from gpuquota.model.records import Hardware, Node

LONGEST_MODEL = 128


class HeldDevice(NamedTuple):
    """One allocation of a claim."""

    device_class: str
    driver: str
    gpus: Fraction | None  # None: no slice lists the device
    portion: Fraction  # of a device that several claims share
    model: str


def held_resources(pod: Pod, node: Node | None, inventory: Inventory) -> Iterator[tuple[str, Fraction]]:
    """Names and counts, without those that a claim serves: the claim is metered."""
    for name, count in pod.spec.cost.items():
        is_offered = node is not None and _offers(node.hardware, name)
        if not is_offered and (name.startswith(CLASS_RESOURCE_PREFIX) or _is_served(name, node, inventory)):
            continue
        yield name, count
    card = (node and card_memory(node.hardware)) or inventory.card_mebibytes
    if part := on_card(pod.spec, card).card_part:
        yield DEFAULT_RESOURCE, Fraction(part.millionths, MILLION)


def _is_served(name: str, node: Node | None, inventory: Inventory) -> bool:
    resource = inventory.named(name)
    may_be_a_plugins = node is None and resource is not None and bool(resource.sources)
    return not may_be_a_plugins and any(
        each.extended_resource == name and each.sources for each in inventory.resources.values()
    )


def resource_gpus(name: str, node: Node | None, inventory: Inventory) -> Fraction:
    """What one is worth on that node. A budget charges the most that it is worth anywhere."""
    if node and _offers(node.hardware, name):
        return _gpus_on(node.hardware, name)
    return (inventory.named(name) or Resource(name)).share.gpus


@lru_cache(maxsize=1024)
def _offers(hardware: Hardware, name: str) -> bool:
    return any(each == name and count for each, count in hardware.allocatable + hardware.capacity)


@lru_cache(maxsize=1024)
def _gpus_on(hardware: Hardware, name: str) -> Fraction:
    return read_share(name, hardware).share.gpus


def held_device(claim: Claim, allocation: Allocation, pool: Collection[Slice]) -> HeldDevice:
    requests = (request for alternatives in claim.requests for request in alternatives)
    device_class = next((each.device_class for each in requests if each.name == allocation.request), "")
    slices = newest(pool) if pool else []
    device = next(
        (found for each in slices for found in each.devices if found.name == allocation.device), None
    )
    if device is None:
        return HeldDevice(device_class, allocation.driver, None, Fraction(1), "")
    gpus = read_device(device.shape, draws(device.consumes, counter_sets(slices)) or ()).share.gpus
    portion = _portion(allocation, device)
    return _shared(HeldDevice(device_class, allocation.driver, gpus, portion, model_of(device)))


def model_of(device: Device) -> str:
    """As a node's label spells it."""
    return (device_model(device.shape) or "").replace(" ", "-")


@lru_cache(maxsize=256)
def _shared(device: HeldDevice) -> HeldDevice:
    """Thousands of claims hold the same few."""
    return device


def _portion(allocation: Allocation, device: Device) -> Fraction:
    whole = {each.name: each.value for each in device.shape.capacity}
    taken = (Fraction(amount) / whole[name] for name, amount in allocation.consumed if whole.get(name))
    return min(max(taken, default=Fraction(1)), Fraction(1))
