"""The GPUs that DRA gives to pods which ask by a class's resource name, such as nvidia.com/gpu."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from gpuquota.fleet.dra.selectors import matches, selector
from gpuquota.fleet.dra.stock import by_pool
from gpuquota.fleet.models import device_model
from gpuquota.model.devices import Device, DeviceClass, Shape, Slice


class Served(NamedTuple):
    device_class: str
    name: str  # the class's extendedResourceName
    node: str  # empty if the devices are not tied to one
    product: str | None  # None: the driver does not say
    devices: int


def served_by_name(
    classes: Iterable[DeviceClass], slices: Collection[Slice], drivers: Collection[str]
) -> Iterator[Served]:
    named = [each for each in classes if each.extended_resource]
    pools = by_pool(each for each in slices if each.driver in drivers) if named else {}
    devices = [device for pool in pools.values() for each in pool for device in each.devices]
    for each in named:
        found = Counter((device.reach.node, device.shape) for device in _selected(each, devices))
        for (node, shape), count in found.items():
            yield Served(each.meta.name, each.extended_resource or "", node, device_model(shape), count)


def _selected(device_class: DeviceClass, devices: Iterable[Device]) -> Iterator[Device]:
    """A selector is asked once for each shape, unless it reads what tells alike devices apart."""
    selectors = [selector(each) for each in device_class.selectors]
    by_shape: dict[Shape, bool] = {}
    for device in devices:
        if (is_selected := by_shape.get(device.shape)) is None:
            is_selected = matches(device_class.selectors, device) is True
            if not any(each.reads(name) for each in selectors for name, _ in device.own):
                by_shape[device.shape] = is_selected
        if is_selected:
            yield device
