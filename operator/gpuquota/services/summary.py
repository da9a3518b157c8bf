"""A quota's places in GPUs, for `status` and `why`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.annotations import stored_budget
from gpuquota.budget.places import Place, added, stored_places
from gpuquota.model.records import Quota


@dataclass(frozen=True, slots=True)
class PlaceSummary:
    quota: Quota
    place: Place
    gpus: Fraction
    stopping: Fraction  # the part of them that old pods still hold


def summarise(quotas: Iterable[Quota], now: float) -> Iterator[PlaceSummary]:
    for quota in quotas:
        budget = stored_budget(quota) if quota.policy and stored_places(quota) else None
        for place in stored_places(quota):
            if budget and place.until > now and (amounts := added([place.amounts, place.stopping])):
                cost = budget.weights.cost
                yield PlaceSummary(quota, place, cost(amounts).gpus, cost(place.stopping).gpus)
