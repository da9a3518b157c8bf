"""What is really free in each DRA pool."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from gpuquota.fleet.dra.overlaps import DevicePlugins, Overlap, find_overlaps
from gpuquota.fleet.dra.profiles import draws, profile_name
from gpuquota.fleet.dra.stock import Stock, stocks
from gpuquota.model.devices import Amounts, Device, PoolKey, Taint
from gpuquota.model.meta import Meta
from gpuquota.model.snapshot import Snapshot


class Counts(NamedTuple):
    """Devices. None is unknown."""

    total: int | None = None
    allocated: int | None = None
    available: int | None = None
    unavailable: int | None = None

    def __str__(self) -> str:
        return ", ".join(
            f"{'?' if n is None else n} {name}" for name, n in zip(self._fields, self, strict=True)
        )


class Remainder(NamedTuple):
    """Of a counter set, or of a shareable device's capacity."""

    name: str
    total: Amounts
    left: Amounts


class Profile(NamedTuple):
    name: str
    devices: int
    allocatable: int  # how many more fit together, if nothing else is allocated


@dataclass(frozen=True, slots=True)
class Pool:
    meta: Meta  # of its first slice
    driver: str
    name: str
    generation: int
    node: str  # if it is all on one
    flaw: str | None  # why it is incomplete
    counts: Counts
    with_room: int = 0  # allocated devices that can take another share
    counters: tuple[Remainder, ...] = ()
    capacity: tuple[Remainder, ...] = ()
    profiles: tuple[Profile, ...] = ()
    tainted: tuple[tuple[str, tuple[Taint, ...]], ...] = ()  # by device, allocated or not
    # For comparing with Kubernetes' own figures, which also count devices that have left the pool.
    results: int = 0  # every allocation, admin access and shares included
    claimed: int = 0  # distinct devices, without admin access
    overlaps: tuple[Overlap, ...] = ()

    @property
    def key(self) -> PoolKey:
        return (self.driver, self.name)

    @property
    def exhausted(self) -> bool:
        return (
            bool(self.counts.total) and self.counts.available == 0 and not (self.with_room or self.overlaps)
        )


def compute_pools(snapshot: Snapshot, drivers: Collection[str]) -> tuple[Pool, ...]:
    """The snapshot must hold the claims and the pods of every namespace."""
    claims_known = "ResourceClaim" not in snapshot.unread
    plugins = DevicePlugins(
        (*snapshot.nodes, *snapshot.pods) if snapshot.slices else (), "Pod" not in snapshot.unread
    )
    return tuple(summarise(each, plugins, claims_known) for each in stocks(snapshot, drivers))


def summarise(stock: Stock, plugins: DevicePlugins, claims_known: bool) -> Pool:
    first, flaw = stock.slices[0], stock.flaw
    node = first.node if all(each.node == first.node for each in stock.slices) else ""
    head = (first.meta, first.driver, first.pool, first.generation, node, flaw)
    tainted, total = tuple(stock.taints.items()), len(stock.devices)
    overlaps = find_overlaps(stock, plugins)
    if flaw or not claims_known:
        return Pool(*head, Counts(None if flaw else total), tainted=tainted, overlaps=overlaps)
    barred = set(stock.taints).union(*(each.withheld for each in overlaps))
    usable = [each for name, each in stock.devices.items() if name not in barred]
    available = sum(each.name not in stock.holders and not stock.short_counter(each) for each in usable)
    return Pool(
        *head,
        Counts(total, len(stock.holders), available, total - len(stock.holders) - available),
        sum(each.name in stock.holders and stock.has_room(each) for each in usable),
        tuple(
            _remainder(name, held, tuple((key, max(left, 0)) for key, left in stock.counters[name].items()))
            for name, held in stock.counter_sets.items()
        ),
        tuple(_capacity(stock, each) for each in stock.devices.values() if each.shape.shareable),
        _profiles(stock, barred),
        tainted,
        len(stock.allocations),
        len({each.device for each in stock.allocations if not each.admin_access}),
        overlaps,
    )


# Alike pools share these.
_remainder = lru_cache(maxsize=1024)(Remainder)


def _capacity(stock: Stock, device: Device) -> Remainder:
    capacity = device.shape.capacity
    left = tuple((each.name, stock.capacity_left(device, each)) for each in capacity)
    return _remainder(device.name, tuple((each.name, each.value) for each in capacity), left)


def _profiles(stock: Stock, barred: Collection[str]) -> tuple[Profile, ...]:
    groups: dict[str, list[Device]] = defaultdict(list)
    for device in stock.devices.values():
        groups[profile_name(device.shape, draws(device.consumes, stock.counter_sets) or ())].append(device)
    return tuple(
        Profile(name, len(groups[name]), _fit_together(stock, groups[name], barred))
        for name in sorted(groups)
    )


def _fit_together(stock: Stock, devices: list[Device], barred: Collection[str]) -> int:
    """First come, first served, as the scheduler hands them out."""
    taken = []
    for device in devices:
        if device.name not in stock.holders and device.name not in barred and not stock.short_counter(device):
            stock.take(device)
            taken.append(device)
    for device in taken:
        stock.give_back(device)
    return len(taken)
