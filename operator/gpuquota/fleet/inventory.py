"""What every GPU name and class in the cluster is worth, given what it was worth before."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from gpuquota.fleet.card_memory import smallest_card
from gpuquota.fleet.classifier import BY_NAME, Classifier, ResourceKind
from gpuquota.fleet.dra.classes import ClassWeight
from gpuquota.fleet.nodes import advertised, is_reconfiguring, node_offers
from gpuquota.fleet.products import Product
from gpuquota.fleet.shares import HAMI_SLOT, NodeShare, read_share
from gpuquota.fleet.twins import Twins
from gpuquota.fleet.vendors import DEFAULT_RESOURCE, GPU_DRIVERS
from gpuquota.model.names import class_key, resource_key
from gpuquota.model.records import Hardware, Node
from gpuquota.model.share import WHOLE, Share, largest

MOST_NAMES = 400
_FLOOD = 64  # no real node offers more GPU names than this
_LONGEST_CLASS = 225  # its key's prefix must still be a DNS name


@dataclass(frozen=True, slots=True)
class FleetSettings:
    drivers: tuple[str, ...] = GPU_DRIVERS
    grace: float = 600.0
    retire_after: float | None = None
    incomplete: bool = False  # a part of the fleet cannot be read, so nothing gets lighter or loses its key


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

    @cached_property
    def known_share(self) -> Share:
        """The most that it is known to be worth anywhere; nothing if that is known nowhere."""
        return largest(source.share for source in self.sources if source.known)

    @property
    def why(self) -> str:
        if not self.sources:
            return "never seen on offer"
        top = max(self.sources, key=lambda source: source.share)
        others = len({source.share for source in self.sources}) - 1
        return top.why + (f" (the largest of {others + 1} sizes)" if others else "")


@dataclass(frozen=True, slots=True)
class Uncharged:
    """An accelerator or an unclassified name that nodes offer. No budget counts it."""

    name: str
    kind: ResourceKind
    offered: int
    nodes: tuple[str, ...]

    @property
    def advice(self) -> str:
        return (
            f"{self.name} is on offer, and is not counted. If it is a GPU, write `gpuNames: [{self.name}]` in a "
            f"GPUClassification, or `resources: [{{name: {self.name}}}]` in a policy; if not, list it in otherNames."
        )


@dataclass(frozen=True)
class Inventory:
    resources: Mapping[str, Resource] = field(default_factory=dict)  # by quota key
    free_classes: frozenset[str] = frozenset()  # classes that are not GPUs
    unsettled: Mapping[str, float] = field(default_factory=dict)  # node -> since when
    changes_at: float | None = None  # when time alone next changes the result
    left_out: int = 0  # names beyond MOST_NAMES; the name guard refuses them
    uncharged: tuple[Uncharged, ...] = ()
    classifier: Classifier = BY_NAME  # with every name in `resources` as a GPU
    card_mebibytes: int | None = None  # of the smallest card that is offered as nvidia.com/gpu
    # gpu_models/inventory.py fills in the rest.
    products: tuple[Product[Resource], ...] = ()
    unknown_nodes: Mapping[str, tuple[str, ...]] = field(
        default_factory=dict
    )  # of no known model, by modelLabel
    class_conditions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # on a device's product
    device_products: frozenset[str] = frozenset()
    twins: Twins = field(default_factory=Twins)

    @property
    def unclassified(self) -> list[Uncharged]:
        return [each for each in self.uncharged if each.kind is ResourceKind.UNCLASSIFIED]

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


def take_inventory(
    nodes: Iterable[Node],
    classes: Iterable[ClassWeight],
    before: Inventory,
    now: float,
    settings: FleetSettings,
    in_use: Collection[str] = (),
    declared: Classifier = BY_NAME,
) -> Inventory:
    """`in_use` holds the keys that something is still charged to; those are never retired."""
    nodes, classes = tuple(nodes), tuple(classes)
    # A name under which pods get a GPU class is a GPU when a device plugin offers it, too.
    classifier = declared.with_gpus(
        each.extended_resource for each in classes if each.is_gpu and each.extended_resource
    )
    sightings, settled, unsettled = _survey(nodes, classifier, before, now, settings.grace)
    always = {resource_key(name): Resource(name) for name in (DEFAULT_RESOURCE, *declared.gpus)}
    current = always | {resource_key(name): Resource(name) for name in sightings}
    by_key = {resource_key(name): sighting for name, sighting in sightings.items()}
    free = set()
    for weight in classes:
        if not weight.is_gpu and not (settings.incomplete and before.device_class(weight.name)):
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
    kept = {
        key
        for key, each in before.resources.items()
        if settings.incomplete or _is_still_a_gpu(each, classifier, free)
    }
    for key in sorted(kept | current.keys()):
        old = before.resources.get(key)
        base = current.get(key) or before.resources[key]
        if key not in current and not settings.incomplete:
            base = replace(base, extended_resource=None)
        resources[key] = _update(base, old, by_key.get(key, _Sighting()), settled, now, settings)

    flooded = _flooded(resources)
    for key in resources.keys() - current.keys():
        since, patience = (
            resources[key].absent_since,
            settings.grace if key in flooded else settings.retire_after,
        )
        if since is not None and patience is not None and not settings.incomplete:
            deadlines.append(since + patience)
            if deadlines[-1] <= now and key not in in_use:
                del resources[key]

    def claim_to_a_place(key: str) -> tuple[bool, ...]:
        each = resources[key]
        needed = key in always or (key in in_use and key in kept)
        return not needed, key in flooded, each.unknown, key not in current, key not in kept

    losers = sorted(resources, key=claim_to_a_place)[MOST_NAMES:] if len(resources) > MOST_NAMES else []
    for key in losers:
        del resources[key]
    held = (source.held_since for each in resources.values() for source in each.sources)
    deadlines += [since + settings.grace for since in held if since is not None]
    return Inventory(
        resources,
        frozenset(free),
        unsettled,
        min((at for at in deadlines if at > now), default=None),
        sum(key in current for key in losers),
        _uncharged(nodes, classifier),
        classifier.with_gpus(each.name for each in resources.values() if not each.is_class),
        smallest_card(nodes) or before.card_mebibytes,
    )


def _is_still_a_gpu(resource: Resource, classifier: Classifier, free_classes: Collection[str]) -> bool:
    if resource.is_class:
        return resource.name not in free_classes
    kind = classifier.kind(resource.name)
    # Only a node can say that HAMi uses a name, and its nodes may have been scaled to zero.
    was_a_slot = kind is ResourceKind.UNCLASSIFIED and any(each.why == HAMI_SLOT for each in resource.sources)
    return kind is ResourceKind.GPU or was_a_slot


def _flooded(resources: Mapping[str, Resource]) -> set[str]:
    """The keys of names that only a node with a flood of names has offered."""
    origins = {
        key: {node for source in each.sources for node in source.nodes}
        for key, each in resources.items()
        if len(resources) > _FLOOD and not each.is_class
    }
    names = Counter(node for nodes in origins.values() for node in nodes)
    return {key for key, nodes in origins.items() if nodes and all(names[node] > _FLOOD for node in nodes)}


def _uncharged(nodes: Iterable[Node], classifier: Classifier) -> tuple[Uncharged, ...]:
    found: dict[tuple[str, ResourceKind], dict[str, int]] = defaultdict(dict)
    for node in nodes:
        for name, count, kind in advertised(node.hardware, classifier):
            if kind in (ResourceKind.ACCELERATOR, ResourceKind.UNCLASSIFIED):
                found[name, kind][node.meta.name] = count
    # Those on most nodes come first, so that one node's junk hides none of them.
    first = sorted(found, key=lambda each: (-len(found[each]), each))[:MOST_NAMES]
    return tuple(
        Uncharged(*each, sum(found[each].values()), tuple(sorted(found[each]))) for each in sorted(first)
    )


def _survey(
    nodes: Iterable[Node], classifier: Classifier, before: Inventory, now: float, grace: float
) -> tuple[dict[str, _Sighting], set[str], dict[str, float]]:
    sightings: dict[str, _Sighting] = defaultdict(_Sighting)
    settled: set[str] = set()
    unsettled: dict[str, float] = {}
    for node in nodes:
        name, offers = node.meta.name, node_offers(node.hardware, classifier)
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
    base: Resource,
    old: Resource | None,
    sighting: _Sighting,
    settled: set[str],
    now: float,
    settings: FleetSettings,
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
            is_held = settings.incomplete or (not came_down and now < since + settings.grace)
            if is_held and not source.share.fits(seen):
                sources.append(replace(source, held_since=since))
    ordered = tuple(sorted(sources, key=lambda source: (source.share, source.why), reverse=True)) or past
    absent_since = None
    if ordered and not sighting.offered:
        absent_since = old.absent_since if old and old.absent_since is not None else now
    return replace(base, sources=ordered, offered=sighting.offered, absent_since=absent_since)
