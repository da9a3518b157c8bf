"""What every GPU name and class in the cluster is worth, given what it was worth before."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from gpuquota.fleet.dra.classes import ClassWeight
from gpuquota.fleet.nodes import NodeShare, is_reconfiguring, node_offers, read_share
from gpuquota.fleet.vendors import DEFAULT_RESOURCE, GPU_DRIVERS
from gpuquota.model.names import class_key, resource_key
from gpuquota.model.records import Hardware, Node
from gpuquota.model.share import WHOLE, Share, largest

MOST_NAMES = 400
_LONGEST_CLASS = 225  # its key's prefix must still be a DNS name


@dataclass(frozen=True, slots=True)
class FleetSettings:
    drivers: tuple[str, ...] = GPU_DRIVERS
    grace: float = 600.0
    retire_after: float | None = None


@dataclass(frozen=True, slots=True)
class Source:
    """One meaning of a name, and the nodes (for a class, the pools) that give it."""

    share: Share
    why: str
    nodes: tuple[str, ...] = ()
    known: bool = True
    held_since: float | None = None


@dataclass(frozen=True)
class Resource:
    """A GPU name or a GPU class."""

    name: str
    is_class: bool = False
    sources: tuple[Source, ...] = ()  # empty if nothing has ever offered it
    offered: int = 0
    absent_since: float | None = None
    extended_resource: str | None = None  # the name under which pods can ask for a class

    @property
    def key(self) -> str:
        return class_key(self.name) if self.is_class else resource_key(self.name)

    @cached_property
    def share(self) -> Share:
        if self.sources:
            return largest(source.share for source in self.sources)
        return WHOLE if self.is_class else read_share(self.name, Hardware()).share

    @property
    def ambiguous(self) -> bool:
        return len({source.share for source in self.sources if source.known}) > 1

    @property
    def unknown(self) -> bool:
        return any(not source.known for source in self.sources)

    @property
    def why(self) -> str:
        if not self.sources:
            return "never seen on offer"
        top = max(self.sources, key=lambda source: source.share)
        others = len({source.share for source in self.sources}) - 1
        return top.why + (f" (the largest of {others + 1} sizes)" if others else "")


@dataclass(frozen=True)
class Inventory:
    resources: Mapping[str, Resource] = field(default_factory=dict)  # by quota key
    free_classes: frozenset[str] = frozenset()  # classes that are not GPUs
    unsettled: Mapping[str, float] = field(default_factory=dict)  # node -> since when
    changes_at: float | None = None  # when time alone next changes the result
    left_out: int = 0  # new names beyond MOST_NAMES; the name guard refuses them

    def named(self, name: str) -> Resource | None:
        return self.resources.get(resource_key(name))

    def device_class(self, name: str) -> Resource | None:
        return self.resources.get(class_key(name))


@dataclass
class _Sighting:
    """Everything that offers one name right now."""

    settled: dict[NodeShare, list[str]] = field(default_factory=lambda: defaultdict(list))
    unsettled: dict[NodeShare, list[str]] = field(default_factory=lambda: defaultdict(list))
    offered: int = 0

    @property
    def is_understood(self) -> bool:
        return all(reading.known for reading in (*self.settled, *self.unsettled))


def take_inventory(
    nodes: Iterable[Node],
    classes: Iterable[ClassWeight],
    before: Inventory,
    now: float,
    settings: FleetSettings,
    in_use: Collection[str] = (),
) -> Inventory:
    """`in_use` holds the keys that something is still charged to; those are never retired."""
    sightings, settled, unsettled = _survey(nodes, before, now, settings.grace)
    current = {resource_key(name): Resource(name) for name in (DEFAULT_RESOURCE, *sightings)}
    by_key = {resource_key(name): sighting for name, sighting in sightings.items()}
    free = set()
    for weight in classes:
        if not weight.is_gpu:
            free.add(weight.name)
            continue
        if len(weight.name) > _LONGEST_CLASS:
            continue
        key = class_key(weight.name)
        current[key] = Resource(weight.name, is_class=True, extended_resource=weight.extended_resource)
        sighting = by_key[key] = _Sighting(offered=sum(match.devices for match in weight.matches))
        for match in weight.matches:
            sighting.settled[NodeShare(match.share, match.why, match.known)].extend(match.pools)
            settled.update(match.pools)

    resources = {}
    deadlines = [since + settings.grace for since in unsettled.values()]
    kept = {resource_key(DEFAULT_RESOURCE), *before.resources} - {class_key(name) for name in free}
    new = sorted(current.keys() - kept, key=lambda key: (not by_key[key].is_understood, key))
    room = max(MOST_NAMES - len(kept), 0)
    for key in sorted([*kept, *new[:room]]):
        old = before.resources.get(key)
        base = current.get(key) or replace(before.resources[key], extended_resource=None)
        resource = _update(base, old, by_key.get(key, _Sighting()), settled, now, settings.grace)
        if settings.retire_after is not None and resource.absent_since is not None and key not in current:
            deadlines.append(resource.absent_since + settings.retire_after)
            if deadlines[-1] <= now and key not in in_use:
                continue
        deadlines += [
            each.held_since + settings.grace for each in resource.sources if each.held_since is not None
        ]
        resources[key] = resource
    changes_at = min((at for at in deadlines if at > now), default=None)
    return Inventory(resources, frozenset(free), unsettled, changes_at, len(new[room:]))


def _survey(
    nodes: Iterable[Node], before: Inventory, now: float, grace: float
) -> tuple[dict[str, _Sighting], set[str], dict[str, float]]:
    sightings: dict[str, _Sighting] = defaultdict(_Sighting)
    settled: set[str] = set()
    unsettled: dict[str, float] = {}
    for node in nodes:
        name, offers = node.meta.name, node_offers(node.hardware)
        if is_reconfiguring(node.hardware):
            unsettled[name] = before.unsettled.get(name, now)
        elif any(not offer.reading.labelled for offer in offers) and (node.meta.created or 0) + grace > now:
            unsettled[name] = node.meta.created or now
        waiting = name in unsettled and now < unsettled[name] + grace
        if not waiting:
            settled.add(name)
        for offer in offers:
            sighting = sightings[offer.name]
            sighting.offered += offer.count
            (sighting.unsettled if waiting else sighting.settled)[offer.reading].append(name)
    return sightings, settled, unsettled


def _update(
    base: Resource, old: Resource | None, sighting: _Sighting, settled: set[str], now: float, grace: float
) -> Resource:
    past = old.sources if old else ()
    # A node in flux says nothing about a name that already has a weight.
    readings = sighting.settled if past else {**sighting.unsettled, **sighting.settled}
    sources = [
        Source(each.share, each.why, tuple(sorted(names)), each.known) for each, names in readings.items()
    ]
    if sources:
        seen = largest(source.share for source in sources)
        for source in past:
            since = now if source.held_since is None else source.held_since
            came_down = bool(source.nodes) and settled.issuperset(source.nodes)
            if not source.share.fits(seen) and not came_down and now < since + grace:
                sources.append(replace(source, held_since=since))
    ordered = tuple(sorted(sources, key=lambda source: (source.share, source.why), reverse=True)) or past
    absent_since = None
    if ordered and not sighting.offered:
        absent_since = old.absent_since if old and old.absent_since is not None else now
    return replace(base, sources=ordered, offered=sighting.offered, absent_since=absent_since)
