"""The GPU nodes as a scheduler sees them: what runs there, what is left, and which pods each would take."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil

from gpuquota.fleet.nodes import node_offers
from gpuquota.fleet.placements import Geometry
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.layout.allowed_models import AllowedModels
from gpuquota.layout.hardware import Partitioning, depends_on_layout, profile_of, read_partitioning
from gpuquota.layout.neighbours import ONE_TO_A_NODE, Neighbours
from gpuquota.model.devices import Taint
from gpuquota.model.pods import Pod
from gpuquota.model.records import Node
from gpuquota.model.scheduling import NODE_NAME, Expressions, Scheduling, any_term_matches
from gpuquota.model.share import NOTHING, WHOLE, Share
from gpuquota.model.snapshot import Snapshot

# By resource: devices are counted, and CPU, memory and the like are in thousandths.
Needs = Mapping[str, int]

_PLENTY = 1 << 80
# A real node lists these. One that was written by hand may not, and is then taken to have enough.
_USUAL = dict.fromkeys(("cpu", "memory", "pods"), _PLENTY)
_NVIDIA_DRIVER = "gpu.nvidia.com"


@dataclass(frozen=True, slots=True)
class Wishes:
    """All that decides which nodes a pod may go to, besides room."""

    scheduling: Scheduling
    required: tuple[tuple[Expressions, ...], ...] = ()  # further node affinities, such as its volumes'
    barred: tuple[frozenset[str], ...] = ()
    # What its nvidia.com/gpu must be worth. None: a whole card, unless it selects a size or the node has it already.
    least: Share | None = NOTHING

    @property
    def label_keys(self) -> set[str]:
        return self.scheduling.label_keys | {
            each.key for terms in self.required for term in terms for each in term
        }

    def accepts(self, room: "NodeRoom") -> bool:
        if not self.could_be_bound(room):
            return False
        if self.least is not None:
            return self.least.fits(room.share)
        return not room.changed or room.share == WHOLE or self._selects_size(room)

    def could_be_bound(self, room: "NodeRoom") -> bool:
        return (
            self.scheduling.selects(room.labels)
            and self.scheduling.tolerates(room.host.taints)
            and all(any_term_matches(terms, room.labels) for terms in self.required)
            and not any(room.host.name in each for each in self.barred)
        )

    def _selects_size(self, room: "NodeRoom") -> bool:
        """A list of one model's names, with the whole card's among them, selects the model and no size."""
        terms = self.scheduling.node_affinity or ()
        listed = (value for term in terms for each in term if each.operator == "In" for value in each.values)
        values = (*dict(self.scheduling.node_selector).values(), *listed)
        whole = room.host.partitioned_anew[0]
        return any(each.endswith(room.option or "") for each in values) and not self.could_be_bound(whole)


@dataclass(eq=False)
class NodeRoom:
    """What a node has left for pods: as it is, or emptied of GPU pods and partitioned anew."""

    host: "Host"
    labels: Mapping[str, str]
    free: dict[str, int]
    share: Share  # of one nvidia.com/gpu
    changed: bool = False
    option: str | None = None
    # Where each card can have any layout, `free` has no devices, and these say what can be had.
    geometry: Geometry | None = None
    cards: int = 0

    def left(self, resource: str) -> int:
        return max(0, self.free.get(resource, 0) + resource.startswith(ONE_TO_A_NODE))

    def holds(self, needs: Needs) -> bool:
        devices = {}
        for name, amount in needs.items():
            if self.geometry and depends_on_layout(name):
                devices[profile_of(name)] = amount
            elif amount > self.left(name):
                return False
        return self.geometry is None or self.geometry.holds(devices, self.cards)


@dataclass(eq=False)
class Host:
    node: Node
    labels: dict[str, str]
    partitioning: Partitioning | None  # None: its layout stays
    left_alone: str  # why, if its cards have MIG
    has_dra: bool = False  # DRA manages its cards, or it serves an allocated claim
    residents: list[tuple[Pod, Needs]] = field(default_factory=list)  # the pods that use its GPUs
    bystanders: list[tuple[Pod, Needs]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.node.meta.name

    @cached_property
    def taints(self) -> tuple[Taint, ...]:
        parts = (each.rpartition(":") for each in self.node.taints)
        found = [Taint(*pair.partition("=")[::2], effect) for pair, _, effect in parts]
        return (
            *found,
            *[Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")] * self.node.unschedulable,
        )

    @cached_property
    def _emptied(self) -> dict[str, int]:
        free = _USUAL | dict(self.node.host_resources) | dict(self.node.hardware.allocatable)
        return _less(free, self.bystanders)

    @cached_property
    def as_it_is(self) -> NodeRoom:
        offers = node_offers(self.node.hardware)
        share = next((each.reading.share for each in offers if each.name == DEFAULT_RESOURCE), WHOLE)
        return NodeRoom(self, self.labels, _less(self._emptied, self.residents), share)

    def without(self, leaving: Iterable[Pod]) -> NodeRoom:
        """As it is, once some of its pods have left."""
        gone = set(map(id, leaving))
        staying = [each for each in self.residents if id(each[0]) not in gone]
        return NodeRoom(self, self.labels, _less(self._emptied, staying), self.as_it_is.share)

    @cached_property
    def partitioned_anew(self) -> list[NodeRoom]:
        if not (now := self.partitioning):
            return []
        free = {name: amount for name, amount in self._emptied.items() if not depends_on_layout(name)}
        return [
            NodeRoom(
                self,
                now.labels_after(self.labels, option),
                free | ({DEFAULT_RESOURCE: now.devices(option)} if option else {}),
                now.share(option),
                changed=True,
                option=option,
                geometry=None if option else now.geometry,
                cards=0 if option else len(now.cards),
            )
            for option in now.options
        ]


def _less(free: Needs, pods: Iterable[tuple[Pod, Needs]]) -> dict[str, int]:
    left = dict(free)
    for _, needs in pods:
        for name, amount in needs.items():
            left[name] = left.get(name, 0) - amount
    return left


def is_live(pod: Pod) -> bool:
    """To the scheduler, a pod that is being deleted holds its devices until it is gone."""
    return pod.phase not in ("Succeeded", "Failed") and bool(pod.node or pod.meta.deleted_at is None)


def devices_in(needs: Needs) -> dict[str, int]:
    return {name: count for name, count in needs.items() if depends_on_layout(name)}


class Hosts:
    def __init__(self, snapshot: Snapshot) -> None:
        labels = {each.meta.name: each.labels | {NODE_NAME: each.meta.name} for each in snapshot.nodes}
        pods = self.pods = list(filter(is_live, snapshot.pods))
        self.neighbours = Neighbours(pods, labels)
        self._models = AllowedModels(snapshot)
        self._volumes = {each.claim: each.node_affinity for each in snapshot.volumes}
        self._needs: dict[Hashable, tuple[Pod, Needs]] = {}
        with_dra = _nodes_with_dra(snapshot)
        self.by_name: dict[str, Host] = {}
        for node in sorted(snapshot.nodes, key=lambda each: each.meta.name):
            name, found = node.meta.name, read_partitioning(node.hardware)
            if found == "" and not any(depends_on_layout(each) for each, _ in node.hardware.allocatable):
                continue
            reasons = {
                "DRA manages its cards, or it serves a claim": name in with_dra,
                "it is cordoned": node.unschedulable,
                "it is being deleted": node.meta.deleted_at is not None,
                "its cards are not MIG capable": labels[name].get("nvidia.com/mig.capable") == "false",
            }
            reason = next((text for text, holds in reasons.items() if holds and found), "")
            if reason or isinstance(found, str):
                self.by_name[name] = Host(node, labels[name], None, reason or str(found), name in with_dra)
            else:
                self.by_name[name] = Host(node, labels[name], found, "")
        for pod in pods:
            if host := self.by_name.get(pod.node):
                needs = self.needs(pod)
                uses_gpus = pod.spec.bypasses or any(map(depends_on_layout, needs))
                # NVIDIA's own pods see every card, and MIG manager stops them itself.
                is_operand = not devices_in(needs) and belongs_to_node(pod) if uses_gpus else False
                (host.residents if uses_gpus and not is_operand else host.bystanders).append((pod, needs))

    def needs(self, pod: Pod) -> Needs:
        """Alike pods get the same object. They share their amounts already, which makes them quick to tell."""
        spec, exclusive = pod.spec, self.neighbours.exclusive(pod)
        containers = (*spec.containers, spec.whole_pod) if spec.whole_pod else spec.containers
        key = (id(spec.overhead), exclusive, *((c.role, id(c.requests), id(c.limits)) for c in containers))
        if key not in self._needs:
            asked = {name: ceil(each if "/" in name else each * 1000) for name, each in spec.requests.items()}
            needs = {name: each for name, each in asked.items() if each > 0}
            # The pod is kept so that no other object gets the ids in the key.
            self._needs[key] = pod, needs | {"pods": 1000} | dict.fromkeys(exclusive, 1)
        return self._needs[key][1]

    def wishes(self, pod: Pod) -> Wishes:
        claims = pod.detail.volume_claims if pod.detail else ()
        volumes = (self._volumes.get((pod.meta.namespace, each)) for each in claims)
        least: Share | None = NOTHING
        if DEFAULT_RESOURCE in self.needs(pod):
            least = self.by_name[pod.node].as_it_is.share if pod.node else None
        barred = tuple(filter(None, (*self.neighbours.barred(pod), *self._models.barred(pod))))
        return Wishes(pod.spec.scheduling, tuple(filter(None, volumes)), barred, least)


def belongs_to_node(pod: Pod) -> bool:
    """A DaemonSet's pod or a static one, which no drain removes."""
    return pod.meta.owner is not None and pod.meta.owner.kind in ("DaemonSet", "Node")


def _nodes_with_dra(snapshot: Snapshot) -> set[str]:
    """A pool is named after its node as a rule, which serves where no slice was read."""
    by_pool: dict[tuple[str, str], set[str]] = defaultdict(set)
    for part in snapshot.slices:
        by_pool[part.pool_key] |= {part.node, *(each.reach.node for each in part.devices)}
    allocations = [each for claim in snapshot.claims for each in claim.allocations]
    return {
        *(name for (driver, _), names in by_pool.items() if driver == _NVIDIA_DRIVER for name in names),
        *(name for each in allocations for name in by_pool.get(each.pool_key, {each.pool})),
        *(pod.node for pod in snapshot.pods if pod.spec.claims and is_live(pod)),
    }
