"""The GPU models that nodes have, or had: how pods can select each, and what its names are worth."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from gpuquota.fleet.classifier import Classifier
from gpuquota.fleet.models import node_model
from gpuquota.fleet.nodes import node_offers
from gpuquota.fleet.vendors import MODEL_LABELS, PROVIDER_MODEL_LABELS
from gpuquota.model.products import product_name
from gpuquota.model.records import Node

Label = tuple[str, str]
Weighed = TypeVar("Weighed")

MOST_PRODUCTS = 64
HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# These outlast their nodes, since a pool that is at zero comes back with them.
POOL_LABELS = (
    INSTANCE_TYPE,
    "beta.kubernetes.io/instance-type",
    "agentpool",
    "cloud.google.com/gke-nodepool",
    "cloud.google.com/machine-family",
    "eks.amazonaws.com/nodegroup",
    "karpenter.k8s.aws/instance-family",
    "karpenter.sh/nodepool",
    "kubernetes.azure.com/agentpool",
)
_MOST_VALUES = 32  # a label with more describes single nodes, not pools
_MOST_LASTING = 128
# What describes software or changes by itself. Each change would rewrite the quotas of every policy with models.
_NOISE = re.compile(
    r"feature\.node\.kubernetes\.io/|cloud\.google\.com/gke-(?!accelerator|gpu|nodepool|spot)"
    r"|nvidia\.com/(?!.*\.product$|gpu\.(family|memory|machine|compute\.major|sharing-strategy)$|mig\.config$)"
)
_KEY = re.compile(r"[-A-Za-z0-9_./]{1,317}")
_VALUE = re.compile(r"[-A-Za-z0-9_.]{1,63}")


class ServedCard(NamedTuple):
    """What DRA could give a pod on a product's nodes, when it asks by the class's resource name."""

    device_class: str
    product: str
    is_local: bool  # False: it is tied to no node


@dataclass(frozen=True)
class Product(Generic[Weighed]):
    name: str
    read_from: str = ""  # a policy's modelLabel; empty for the labels that gpuquota knows
    labels: frozenset[Label] = (
        frozenset()
    )  # of its nodes: those that name it, and those that tell pools apart
    # By quota key, on its nodes alone. A class is here if pods can ask for its devices by a resource name.
    resources: Mapping[str, Weighed] = field(default_factory=dict)
    most_on_a_node: Mapping[str, int] = field(default_factory=dict)  # by resource name
    nodes: tuple[str, ...] = ()  # those that it has now
    served: frozenset[ServedCard] = frozenset()
    is_cordoned: bool = False  # it has nodes, and each of them is

    @property
    def model_labels(self) -> list[Label]:
        keys = (self.read_from,) if self.read_from else MODEL_LABELS
        return sorted(each for each in self.labels if each[0] in keys)

    @property
    def spellings(self) -> str:
        """All that it is called, so that `match` may use any label's words."""
        return " ".join([self.name, *(product_name(value) for _, value in self.model_labels)])

    @property
    def is_exact(self) -> bool:
        """Whether more than a cloud provider's label names it."""
        return any(key not in PROVIDER_MODEL_LABELS for key, _ in self.model_labels)


def find_products(
    nodes: Iterable[Node],
    read_from: str,
    before: Collection[Product[Weighed]],
    classifier: Classifier,
    weigh: Callable[[list[Node], Mapping[str, Weighed]], Mapping[str, Weighed]],
    served: Mapping[str, Mapping[str, int]],
) -> tuple[list[Product[Weighed]], list[str]]:
    """Those of `before` that have no node now are kept. Also returns the GPU nodes of no known model.

    `served` has, by node, how many of each resource name DRA serves there.
    """
    known = {each.name: each for each in before if each.read_from == read_from}
    groups: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        if node_offers(node.hardware, classifier) or node.meta.name in served:
            groups[node_model(node, read_from)].append(node)
    unknown = [each.meta.name for each in groups.pop(None, ())]
    labels = {name: _labels(members, read_from) for name, members in groups.items() if name}
    seen = {name: Product[Weighed](name, read_from, frozenset(found)) for name, found in labels.items()}
    # A node has its provider's label before GPU Feature Discovery's, and is no other model for that.
    exact = [each for each in (*known.values(), *seen.values()) if each.is_exact]
    for vague in [each for each in (known | seen).values() if not each.is_exact and each.model_labels]:
        owners = {each.name for each in exact if each.labels.issuperset(vague.model_labels)}
        if len(owners) == 1 and (owner := owners.pop()) != vague.name:
            groups[owner] += groups.pop(vague.name, [])
            labels[owner] = labels.get(owner, set()) | labels.pop(vague.name, set())
            known.pop(vague.name, None)
    lasting = {*POOL_LABELS, *MODEL_LABELS, read_from}
    values: dict[str, set[str]] = defaultdict(set)
    for key, value in (each for found in labels.values() for each in found):
        values[key].add(value)

    products = {name: replace(each, nodes=(), is_cordoned=False) for name, each in known.items()}
    for name in (name for name in labels if groups[name]):
        old = known.get(name) or Product[Weighed](name, read_from)
        now = sorted(
            each for each in labels[name] if each[0] in lasting or len(values[each[0]]) <= _MOST_VALUES
        )
        remembered = sorted(each for each in old.labels if each[0] in lasting)
        most = dict(old.most_on_a_node)
        for offer in (
            each
            for hardware in {n.hardware for n in groups[name]}
            for each in node_offers(hardware, classifier)
        ):
            most[offer.name] = max(most.get(offer.name, 0), offer.count)
        for resource, count in (each for n in groups[name] for each in served.get(n.meta.name, {}).items()):
            most[resource] = max(most.get(resource, 0), count)
        products[name] = replace(
            old,
            labels=frozenset(now + remembered[:_MOST_LASTING]),
            resources=weigh(groups[name], old.resources),
            most_on_a_node=most,
            nodes=tuple(sorted(each.meta.name for each in groups[name])),
            is_cordoned=all(each.unschedulable for each in groups[name]),
        )
    # A model whose nodes are all still there, as another model, was only a wrong label.
    present = {node for each in products.values() for node in each.nodes}
    kept = [
        each
        for name, each in products.items()
        if each.nodes or not (known[name].nodes and present.issuperset(known[name].nodes))
    ]
    first = sorted(kept, key=lambda each: (-len(each.nodes), each.name))[:MOST_PRODUCTS]
    return sorted(first, key=lambda each: each.name), sorted(unknown)


def is_plain_label(key: str, value: str) -> bool:
    """Whether it can go into an annotation as it is. One from a file may hold anything."""
    return bool(_KEY.fullmatch(key) and _VALUE.fullmatch(value))


def _labels(nodes: Collection[Node], read_from: str) -> set[Label]:
    alike = {id(each.shared_labels): each.shared_labels for each in nodes}
    found = {
        (key, value)
        for labels in alike.values()
        for key, value in labels
        if value
        and key != HOSTNAME
        and (key == read_from or _tells_pools_apart(key))
        and _VALUE.fullmatch(value)
    }
    # A cloud's nodes come and go. Elsewhere, pods are often sent to a node by its name.
    if len(nodes) <= _MOST_VALUES + 1 and not any(
        key in (INSTANCE_TYPE, *PROVIDER_MODEL_LABELS) for key, _ in found
    ):
        hosts = (each.labels.get(HOSTNAME, "") for each in nodes)
        found |= {(HOSTNAME, each) for each in hosts if _VALUE.fullmatch(each)}
    return found


@lru_cache(maxsize=4096)
def _tells_pools_apart(key: str) -> bool:
    return bool(_KEY.fullmatch(key)) and not _NOISE.match(key)
