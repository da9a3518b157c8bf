"""What a policy's owner should know of its names: which go uncounted, and which are undercharged."""

from collections.abc import Iterator, Mapping

from gpuquota.api.policy import PolicySpec, ResourceRule
from gpuquota.fleet.classifier import ResourceKind
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.fleet.slots import SLOTS_COUNT_WHOLE, is_slot
from gpuquota.model.findings import Code
from gpuquota.model.names import key_subject
from gpuquota.model.quantity import format_gpus
from gpuquota.model.share import Share, largest

_MOST_UNCLASSIFIED = 5


def is_charged(rule: ResourceRule, inventory: Inventory) -> bool:
    """Listing a name makes it a GPU, unless it is known to be something else and is given no weight."""
    kind = inventory.classifier.kind(rule.name) if rule.name else ResourceKind.GPU
    return rule.weight is not None or kind in (ResourceKind.GPU, ResourceKind.UNCLASSIFIED)


def uncounted_names(spec: PolicySpec, inventory: Inventory, covers_all: bool) -> Iterator[str]:
    rules = spec.resources or ()
    for rule in rules:
        if rule.max is None and not is_charged(rule, inventory):
            yield f"{rule.name} is not a GPU, so its entry has no effect. Give it a max, or a weight to charge it."
    listed = {rule.name for rule in rules}
    unclassified = [each for each in inventory.unclassified if each.name not in listed] if covers_all else []
    yield from (f"{Code.UNCLASSIFIED_RESOURCE}: {each.advice}" for each in unclassified[:_MOST_UNCLASSIFIED])
    if (more := len(unclassified) - _MOST_UNCLASSIFIED) > 0:
        yield f"{Code.UNCLASSIFIED_RESOURCE}: and {more} more; `gpuquota inventory` lists them."


def whole_slots(resources: Mapping[str, Resource], pinned: Mapping[str, Share]) -> Iterator[str]:
    if any(is_slot(each) for key, each in resources.items() if key not in pinned):
        yield f"{SLOTS_COUNT_WHOLE} So the GPUs in use can come to more than the fleet has."


def low_weights(
    resources: Mapping[str, Resource], pinned: Mapping[str, Share], aliases: Mapping[str, str]
) -> Iterator[str]:
    for key, weight in pinned.items():
        sellers = [key, *(each for each, name_key in aliases.items() if name_key == key)]
        worth = largest(resources[each].known_share for each in sellers).gpus
        if worth > weight.gpus:
            yield (
                f"The weight of {key_subject(key)} is pinned at {weight.gpus}, and on some nodes one is worth "
                f"{worth}, so each GPU of the budget can hold {format_gpus(worth / weight.gpus)} there."
            )
