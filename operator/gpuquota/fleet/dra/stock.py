"""One pool's devices, and what allocations have left of them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from gpuquota.fleet.dra.selectors import matches
from gpuquota.model.devices import (
    Allocation,
    Amount,
    Amounts,
    Capacity,
    Device,
    DeviceClass,
    PoolKey,
    Slice,
    Taint,
    TaintRule,
)
from gpuquota.model.snapshot import Snapshot


def newest(slices: Collection[Slice]) -> list[Slice]:
    """A pool is its slices of the highest generation."""
    generation = max(each.generation for each in slices)
    return sorted((each for each in slices if each.generation == generation), key=lambda each: each.meta.name)


def by_pool(slices: Iterable[Slice]) -> dict[PoolKey, list[Slice]]:
    pools: dict[PoolKey, list[Slice]] = defaultdict(list)
    for each in slices:
        pools[each.pool_key].append(each)
    return {key: found if len(found) == 1 else newest(found) for key, found in sorted(pools.items())}


def counter_sets(slices: Iterable[Slice]) -> dict[str, Amounts]:
    return {name: counters for each in slices for name, counters in each.counter_sets}


def consumption(capacity: Capacity, wanted: Amount | None) -> Amount | None:
    """What a request takes, once its policy has rounded it up; None if the policy allows no such amount."""
    if wanted is None:
        return capacity.value if capacity.default is None else capacity.default
    if capacity.minimum is not None:
        above = max(wanted - capacity.minimum, 0)
        wanted = capacity.minimum + (-(-above // capacity.step) * capacity.step if capacity.step else above)
        return wanted if capacity.maximum is None or wanted <= capacity.maximum else None
    if capacity.valid_values:
        return next((each for each in capacity.valid_values if each >= wanted), None)
    return wanted


class TaintRules:
    """Indexed by pool, so that a rule for one node costs the others nothing."""

    def __init__(self, rules: Iterable[TaintRule] = (), classes: Iterable[DeviceClass] = ()) -> None:
        self._classes = {each.meta.name: each.selectors for each in classes}
        self._by_pool: dict[str | None, list[TaintRule]] = {}
        for rule in rules:
            self._by_pool.setdefault(rule.pool, []).append(rule)

    def blocking(self, pool: str, device: Device) -> tuple[Taint, ...]:
        """The device's own taints and those of rules, where they keep claims away."""
        if not (self._by_pool or device.taints):
            return ()
        rules = [*self._by_pool.get(None, ()), *self._by_pool.get(pool, ())]
        ruled = (rule.taint for rule in rules if rule.taint and self._selects(rule, device))
        return tuple(dict.fromkeys(each for each in (*device.taints, *ruled) if each.blocks))

    def _selects(self, rule: TaintRule, device: Device) -> bool:
        if rule.driver not in (None, device.shape.driver) or rule.device not in (None, device.name):
            return False
        of_class = () if rule.device_class is None else self._classes.get(rule.device_class)
        return of_class is not None and matches(of_class + rule.selectors, device) is True


class Stock:
    """A working copy: `take` and `give_back` change it, so that a search can try devices out."""

    def __init__(
        self, slices: Collection[Slice], allocations: Sequence[Allocation], rules: TaintRules
    ) -> None:
        self.slices = newest(slices)
        self.key = self.slices[0].pool_key
        self.allocations = allocations
        self.devices = {device.name: device for each in self.slices for device in each.devices}
        self.counter_sets = counter_sets(self.slices)
        self.taints = {
            name: found
            for name, device in self.devices.items()
            if (found := rules.blocking(self.key[1], device))
        }
        self.counters = {name: dict(counters) for name, counters in self.counter_sets.items()}
        self.holders: dict[str, int] = {}
        self._exclusive: set[str] = set()
        self._consumed: dict[tuple[str, str], Amount] = {}
        for each in allocations:
            if not each.admin_access and each.device in self.devices:
                self.take(self.devices[each.device], each.consumed if each.shared else None)

    @property
    def flaw(self) -> str | None:
        """Why the slices do not add up to a pool."""
        first = self.slices[0]
        if len(self.slices) != first.slice_count:
            return f"has {len(self.slices)} of {first.slice_count} slices at generation {first.generation}"
        if len(self.devices) != sum(len(each.devices) for each in self.slices):
            return "lists a device twice"
        wanted = {each.name for device in self.devices.values() for each in device.consumes}
        if missing := wanted - self.counter_sets.keys():
            return f"lacks the counter set {min(missing)}"
        return None

    def is_taken(self, device: Device) -> bool:
        """Whether a holder keeps everybody else out."""
        return device.name in (self._exclusive if device.shape.shareable else self.holders)

    def short_counter(self, device: Device) -> str | None:
        """A counter that has too little left for the device. One in use has drawn its part already."""
        for name, counters in () if device.name in self.holders else device.consumes:
            left = self.counters.get(name, {})
            for counter, amount in counters:
                if left.get(counter, 0) < amount:
                    return f"{name}/{counter}"
        return None

    def capacity_left(self, device: Device, capacity: Capacity) -> Amount:
        if self.is_taken(device):
            return 0
        return max(capacity.value - self._consumed.get((device.name, capacity.name), 0), 0)

    def has_room(self, device: Device) -> bool:
        """Whether the smallest share that the device's policies allow still fits."""
        return not self.is_taken(device) and all(
            (left := self.capacity_left(device, each)) >= (least := consumption(each, 0) or 0)
            and (left > 0 or not each.value or (each.default is not None and not least))
            for each in device.shape.capacity
        )

    def take(self, device: Device, share: Amounts | None = None) -> None:
        """All of a device, or a share of its capacity."""
        self._move(device, share, 1)
        if share is None:
            self._exclusive.add(device.name)

    def give_back(self, device: Device, share: Amounts | None = None) -> None:
        self._move(device, share, -1)
        if share is None:
            self._exclusive.discard(device.name)

    def _move(self, device: Device, share: Amounts | None, sign: int) -> None:
        before = self.holders.pop(device.name, 0)
        if before + sign:
            self.holders[device.name] = before + sign
        for name, counters in device.consumes if 0 in (before, before + sign) else ():
            left = self.counters.get(name, {})
            for counter, amount in counters:
                if counter in left:
                    left[counter] -= sign * amount
        for name, amount in share or ():
            self._consumed[device.name, name] = self._consumed.get((device.name, name), 0) + sign * amount


def stocks(snapshot: Snapshot, drivers: Collection[str] | None = None) -> Iterable[Stock]:
    """Each pool of these drivers, or of all, in order of name."""
    allocations: dict[PoolKey, list[Allocation]] = defaultdict(list)
    for claim in snapshot.claims:
        for each in claim.allocations:
            allocations[each.pool_key].append(each)
    rules = TaintRules(snapshot.taint_rules, snapshot.classes)
    pools = by_pool(each for each in snapshot.slices if drivers is None or each.driver in drivers)
    return (Stock(slices, allocations.get(key, ()), rules) for key, slices in pools.items())
