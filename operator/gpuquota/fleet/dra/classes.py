"""What each DeviceClass is worth."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from gpuquota.fleet.dra.profiles import draws, read_device
from gpuquota.fleet.dra.selectors import Failure, Selector, SelectorResult, selector
from gpuquota.fleet.dra.stock import by_pool, counter_sets
from gpuquota.fleet.shares import NodeShare
from gpuquota.model.devices import Attributes, DeviceClass, Shape, Slice
from gpuquota.model.share import WHOLE, Share


@dataclass(frozen=True, slots=True)
class ClassMatch:
    """The devices of one size that a class selects."""

    share: Share
    why: str
    pools: tuple[str, ...]  # driver/pool
    devices: int
    known: bool = True  # False: charged as a whole GPU for want of better


@dataclass(frozen=True, slots=True)
class ClassWeight:
    name: str
    is_gpu: bool
    matches: tuple[ClassMatch, ...] = ()  # empty while no device on offer matches
    extended_resource: str | None = None


@dataclass(eq=False)
class _Lot:
    """Devices of one shape and one size."""

    shape: Shape
    reading: NodeShare
    pools: list[str] = field(default_factory=list)  # one entry a device
    own: list[Attributes] = field(default_factory=list)  # likewise
    own_names: set[str] = field(default_factory=set)


class _Census:
    """The devices on offer, sorted into lots in one pass, so that a class costs one evaluation a lot."""

    def __init__(self, slices: Iterable[Slice], drivers: Collection[str] | None) -> None:
        lots: dict[object, _Lot] = {}
        for (driver, name), pool in by_pool(slices).items():
            if drivers is not None and driver not in drivers:
                continue
            label, sets = f"{driver}/{name}", counter_sets(pool)
            for device in (device for each in pool for device in each.devices):
                drawn = draws(device.consumes, sets) if device.consumes else ()
                if drawn is None:
                    continue
                if (lot := lots.get((device.shape, drawn))) is None:
                    lot = lots[device.shape, drawn] = _Lot(device.shape, read_device(device.shape, drawn))
                lot.pools.append(label)
                lot.own.append(device.own)
                for attribute, _ in device.own:
                    lot.own_names.add(attribute)
        self.lots = list(lots.values())
        self._splits: dict[object, list[_Lot]] = {}
        self._pools: dict[tuple[_Lot, ...], tuple[str, ...]] = {}

    def answers(self, lot: _Lot, selectors: list[Selector]) -> Iterator[tuple[SelectorResult, _Lot]]:
        read = frozenset(name for name in lot.own_names if any(each.reads(name) for each in selectors))
        for part in self._split(lot, read) if read else (lot,):
            found = (each.matches(lot.shape, part.own[0]) for each in selectors)
            yield next((each for each in found if each is not True), True), part

    def _split(self, lot: _Lot, read: frozenset[str]) -> list[_Lot]:
        """For selectors that tell a lot's devices apart, by UUID for example."""
        if (lot, read) not in self._splits:
            parts: dict[Attributes, _Lot] = {}
            for pool, own in zip(lot.pools, lot.own, strict=True):
                seen = tuple(each for each in own if each[0] in read)
                parts.setdefault(seen, _Lot(lot.shape, lot.reading, own=[seen])).pools.append(pool)
            self._splits[lot, read] = list(parts.values())
        return self._splits[lot, read]

    def match(self, reading: NodeShare, lots: tuple[_Lot, ...]) -> ClassMatch:
        if lots not in self._pools:
            self._pools[lots] = tuple(sorted({pool for lot in lots for pool in lot.pools}))
        devices = sum(len(lot.pools) for lot in lots)
        return ClassMatch(reading.share, reading.why, self._pools[lots], devices, reading.known)


@dataclass(frozen=True)
class _Weighing:
    classes: tuple[DeviceClass, ...]
    slices: tuple[Slice, ...]
    settings: tuple[frozenset[str], frozenset[str]]
    weights: tuple[ClassWeight, ...]


_last: list[_Weighing] = []


def weigh_classes(
    classes: tuple[DeviceClass, ...],
    slices: tuple[Slice, ...],
    drivers: Collection[str],
    named: Collection[str],
) -> tuple[ClassWeight, ...]:
    """`drivers` are the GPU drivers; `named` are classes that a policy names, which makes them GPUs.

    The last result is kept, and is returned for as long as the same tuples are passed.
    """
    settings = (frozenset(drivers), frozenset(named))
    for last in _last:
        if last.classes is classes and last.slices is slices and last.settings == settings:
            return last.weights
    census = _Census(slices if classes else (), None if named else drivers)
    weights = tuple(_weigh(each, census, drivers, each.meta.name in named) for each in classes)
    _last[:] = [_Weighing(classes, slices, settings, weights)]
    return weights


def weigher(slices: Iterable[Slice], drivers: Collection[str]) -> Callable[[DeviceClass], ClassWeight]:
    """For weighing classes that need not exist against the same devices."""
    census = _Census(slices, drivers)
    return lambda device_class: _weigh(device_class, census, drivers, named=False)


def _weigh(device_class: DeviceClass, census: _Census, drivers: Collection[str], named: bool) -> ClassWeight:
    selectors = [selector(each) for each in device_class.selectors]
    possible = {driver for driver in drivers if not any(each.rules_out(driver) for each in selectors)}
    suspect = named or any(not any(_is_foreign(each, driver) for each in selectors) for driver in possible)
    found: dict[NodeShare, list[_Lot]] = defaultdict(list)
    lacking: dict[NodeShare, list[_Lot]] = defaultdict(list)
    for lot in (lot for lot in census.lots if named or lot.shape.driver in drivers):
        for answer, part in census.answers(lot, selectors):
            if answer is True:
                found[lot.reading].append(part)
            elif isinstance(answer, Failure) and suspect:
                (lacking if answer.name_missing else found)[_unevaluated(answer)].append(part)
    # A selector that works on no device at all is more likely misspelt than selective.
    found = found or lacking
    if suspect and not found:
        found = {_unevaluated(each.program): [] for each in selectors if isinstance(each.program, Failure)}
    matches = [census.match(reading, tuple(lots)) for reading, lots in found.items()]
    matches.sort(key=lambda each: (each.share, each.why), reverse=True)
    is_gpu = suspect or bool(matches)
    return ClassWeight(device_class.meta.name, is_gpu, tuple(matches), device_class.extended_resource)


def _is_foreign(chosen: Selector, driver: str) -> bool:
    """Whether a selector that names no driver still needs attributes of another one, as a NIC's may."""
    domains = chosen.domains | chosen.tested_domains
    near = any(
        each in (driver, "device.driver") or each.endswith(("kubernetes.io", "k8s.io")) for each in domains
    )
    if near or not domains or not chosen.is_spelt_out or isinstance(chosen.program, Failure):
        return False
    return all(chosen.matches(Shape.of(driver, (), (), shareable)) is not True for shareable in (False, True))


def _unevaluated(failure: Failure) -> NodeShare:
    return NodeShare(WHOLE, f"its selector cannot be evaluated ({failure.reason})", known=False)
