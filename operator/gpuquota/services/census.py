"""What each Deployment and StatefulSet holds under a quota, by the owners that its pods name."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import ceil

from gpuquota.budget.charges import Charge, ChargeRules
from gpuquota.budget.places import added, holder_of
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota


@dataclass(slots=True)
class PodTally:
    pods: int = 0
    amounts: dict[str, int] = field(default_factory=dict)  # by key, with those of their own claims


@dataclass(slots=True)
class ServicePods:
    live: PodTally = field(default_factory=PodTally)
    stopping: PodTally = field(default_factory=PodTally)
    uncounted: int = 0  # live pods that this quota does not count, such as those on another model

    @property
    def charged(self) -> PodTally:
        return PodTally(
            self.live.pods + self.stopping.pods, added([self.live.amounts, self.stopping.amounts])
        )


Census = Mapping[str, ServicePods]  # by holder


def take_census(quota: Quota, holders: Collection[Pod | Claim], rules: ChargeRules, now: float) -> Census:
    """A pod is one of its service's only once it has all of its claims, since those are what takes a place."""
    pods = [
        (holder, each)
        for each in holders
        if isinstance(each, Pod) and (holder := holder_of(each.meta)) and each.is_charged(now)
    ]
    claims: dict[str, list[Claim]] = defaultdict(list)
    for each in holders if pods else ():
        if isinstance(each, Claim) and each.meta.owner:
            claims[each.meta.owner.uid].append(each)
    found: dict[str, ServicePods] = defaultdict(ServicePods)
    for holder, pod in pods:
        own, service = claims.get(pod.meta.uid, []), found[holder]
        amounts = added(_counted(quota, each) for each in rules.charges([pod], own))
        is_whole = sum(not each.for_a_name for each in own) >= sum(
            bool(each.template) for each in pod.spec.claims
        )
        is_live = pod.meta.deleted_at is None
        group = service.live if is_live else service.stopping
        group.pods += is_whole and bool(amounts)
        group.amounts = added([group.amounts, amounts])
        service.uncounted += is_whole and is_live and not amounts
    return dict(found)


def _counted(quota: Quota, charge: Charge) -> dict[str, int]:
    amounts = charge.amounts.items() if charge.is_in(quota.all_scopes) else ()
    return {key: ceil(count) for key, count in amounts if key in quota.hard}
