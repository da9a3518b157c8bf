"""Why a count of HAMi's slots can be more than the cards that pods hold, or that there are."""

from collections.abc import Iterable
from fractions import Fraction

from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.fleet.shares import HAMI_SLOT
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.model.pods import Container, Pod
from gpuquota.model.quantity import format_gpus

SLOTS_COUNT_WHOLE = (
    "Each HAMi slot counts as a whole GPU unless a policy gives it a weight, because a quota cannot see how "
    "much of the card a pod asks for."
)


def is_slot(resource: Resource) -> bool:
    return any(each.why == HAMI_SLOT for each in resource.sources)


def slot_note(inventory: Inventory, pods: Iterable[Pod] = ()) -> str:
    """Empty in a fleet without HAMi."""
    return explain_slots(pods) if any(map(is_slot, inventory.resources.values())) else ""


def explain_slots(pods: Iterable[Pod]) -> str:
    slots = cards = Fraction(0)
    for pod in (each for each in pods if each.node and not each.has_finished):
        for container in (each for each in pod.spec.containers if each.role != "init"):
            if part := _stated_part(container):
                count = container.limits.get(DEFAULT_RESOURCE, Fraction(0))
                slots, cards = slots + count, cards + count * part
    stated = f" {format_gpus(slots)} of those in use ask for {format_gpus(cards)} in all."
    return SLOTS_COUNT_WHOLE + stated * (cards < slots)


def _stated_part(container: Container) -> Fraction | None:
    """Without a percentage of memory, HAMi gives all of it, or megabytes of a card whose size is not known here."""
    if memory := container.limits.get("nvidia.com/gpumem-percentage"):
        return min(max(memory, container.limits.get("nvidia.com/gpucores", memory)) / 100, Fraction(1))
    return None
