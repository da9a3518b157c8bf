"""What the cluster offers, as the checks of one namespace need to know it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpuquota.audit.keys import Key, classify
from gpuquota.audit.listed_kinds import ListedKinds
from gpuquota.audit.names import USUAL_RESOURCES, Known
from gpuquota.budget.charges import ChargeRules
from gpuquota.fleet.classifier import BY_NAME, Classifier, ResourceKind
from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.nodes import node_offers
from gpuquota.model.names import RESOURCE_KEY_PREFIX, class_key, key_subject, resource_key
from gpuquota.model.share import Share
from gpuquota.model.snapshot import Snapshot

_CLASSES_SERVE_NAMES_SINCE = (1, 34)


@dataclass(frozen=True, slots=True)
class Offers:
    """It holds no counts, so it stays equal while nodes like the others come and go. Keys are quota keys."""

    listed: ListedKinds
    kubernetes: tuple[int, int] | None
    known: Known
    shares: Mapping[str, Share]  # only of what has been seen on offer
    on_offer: frozenset[str]  # by a node, or for a class by a pool
    existing: frozenset[str]  # those, and all else that a pod or claim can rightly ask for
    former: frozenset[str]
    served: Mapping[str, str]  # a class's key -> the key of the name under which pods can ask for it
    hami: bool
    classifier: Classifier = BY_NAME
    accelerators: frozenset[str] = frozenset()  # on offer, and not GPUs
    rules: ChargeRules = field(default_factory=ChargeRules)

    def is_accelerator(self, key: str) -> bool:
        return (
            key.startswith(RESOURCE_KEY_PREFIX)
            and self.classifier.kind(key_subject(key)) is ResourceKind.ACCELERATOR
        )

    def key(self, text: str) -> Key:
        """A doubtful misspelling stands only if the cluster is known not to have the name."""
        key = classify(text, self.kubernetes, self.known)
        if key.misspelt and not key.certain and not self.lacks(key):
            return replace(key, meant=key.subject, certain=True)
        return key

    def lacks(self, key: Key) -> bool:
        """Whether it is known that nothing offers the key's subject."""
        if key.counts in self.existing:
            return False
        if key.is_class:
            return self.listed.classes
        if self.listed.classes or (self.kubernetes and self.kubernetes < _CLASSES_SERVE_NAMES_SINCE):
            return self.listed.nodes
        # A class that was not seen may serve the name: likely if no node offers GPUs, or it is a usual name.
        hidden = self.listed.live and key.subject in USUAL_RESOURCES
        return self.listed.nodes and (key.misspelt or (bool(self.on_offer) and not hidden))


def offers_of(snapshot: Snapshot, inventory: Inventory, listed: ListedKinds) -> Offers:
    hardware = {node.hardware for node in snapshot.nodes}
    counts = {pair for each in hardware for pair in each.allocatable + each.capacity}
    # Capacity outlasts a restart of the device plugin, so a name that still has some is still on offer.
    classifier = inventory.classifier
    offered = {offer.name for each in hardware for offer in node_offers(each, classifier)}
    accelerators = {each.name for each in inventory.uncharged if each.kind is ResourceKind.ACCELERATOR}
    others = {name for name, count in counts if count > 0} - offered
    lingering = {
        name for name, _ in counts if classifier.kind(name) in (ResourceKind.GPU, ResourceKind.ACCELERATOR)
    }

    classes = {each.meta.name: each.extended_resource for each in snapshot.classes}
    gpu_classes = {name for name in classes if inventory.device_class(name)}
    served = {name: each for name, each in classes.items() if each and name in gpu_classes}
    others |= {each for name, each in classes.items() if each and name not in gpu_classes}

    seen = {key: each for key, each in inventory.resources.items() if each.sources}
    existing = {*map(resource_key, {*offered, *others, *served.values()}), *map(class_key, classes)}
    return Offers(
        listed,
        snapshot.kubernetes,
        Known(
            frozenset({*lingering, *served.values(), *classifier.gpus}),
            frozenset(each.name for each in inventory.resources.values() if each.is_class),
            frozenset(others - accelerators),
            inventory.free_classes,
            classifier.others,
        ),
        {key: each.share for key, each in seen.items()},
        frozenset(
            {
                *map(resource_key, offered),
                *(key for key, each in seen.items() if each.is_class and each.offered),
            }
        ),
        frozenset(existing),
        frozenset({*map(resource_key, lingering), *seen} - existing),
        {class_key(name): resource_key(each) for name, each in served.items()},
        any(each.hami for each in hardware),
        classifier,
        frozenset(map(resource_key, accelerators)),
        ChargeRules.of(snapshot.kubernetes, snapshot.classes),
    )
