"""Who holds a namespace's devices, and so what a quota there is charged, or would be."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.scopes import matches_scopes
from gpuquota.model.devices import Claim
from gpuquota.model.meta import Meta
from gpuquota.model.names import CLASS_KEY_SUFFIX, CLASS_RESOURCE_PREFIX, class_key, resource_key
from gpuquota.model.pods import PodSpec
from gpuquota.model.records import Quota, Scope
from gpuquota.model.snapshot import Snapshot

KeyAmounts = Mapping[str, Fraction]  # by quota key


def pod_cost(spec: PodSpec) -> dict[str, Fraction]:
    """A class's implicit name is left out: the claim that the scheduler makes for it is charged."""
    return {
        resource_key(name): amount
        for name, amount in spec.cost.items()
        if not name.startswith(CLASS_RESOURCE_PREFIX)
    }


def claim_cost(claim: Claim) -> dict[str, Fraction]:
    return {class_key(name): Fraction(count) for name, count in claim.cost.items()}


def total(costs: Iterable[Mapping[str, Fraction]]) -> dict[str, Fraction]:
    sums: dict[str, Fraction] = {}
    for cost in costs:
        for key, amount in cost.items():
            sums[key] = sums[key] + amount if key in sums else amount
    return sums


@dataclass(frozen=True, slots=True)
class Charge:
    """What one pod or claim adds to the quotas that count it."""

    meta: Meta
    amounts: KeyAmounts
    spec: PodSpec | None = None  # None: a claim

    @classmethod
    def of_pod(cls, meta: Meta, spec: PodSpec) -> "Charge":
        return cls(meta, pod_cost(spec), spec)

    @classmethod
    def of_claim(cls, claim: Claim) -> "Charge":
        return cls(claim.meta, claim_cost(claim))

    def is_in(self, scopes: Sequence[Scope]) -> bool:
        return matches_scopes(self.spec, scopes) if self.spec else not scopes


class Holders:
    """A snapshot's pods, claims and quotas, by namespace."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._charges: dict[str, list[Charge]] = defaultdict(list)
        self._quotas: dict[str, list[Quota]] = defaultdict(list)
        for pod in snapshot.pods:
            if pod.is_charged(now):
                self._charges[pod.meta.namespace].append(Charge.of_pod(pod.meta, pod.spec))
        for claim in snapshot.claims:
            self._charges[claim.meta.namespace].append(Charge.of_claim(claim))
        for quota in snapshot.quotas:
            self._quotas[quota.meta.namespace].append(quota)
        self.knows_pods = bool(snapshot.pods) or "Pod" in snapshot.complete
        self.knows_claims = bool(snapshot.claims) or "ResourceClaim" in snapshot.complete

    def charges(self, namespace: str, scopes: Sequence[Scope] = ()) -> list[Charge]:
        return [each for each in self._charges.get(namespace, ()) if each.is_in(scopes)]

    def quotas(self, namespace: str) -> Sequence[Quota]:
        return self._quotas.get(namespace, ())

    def use(self, namespace: str, scopes: Sequence[Scope], keys: Iterable[str]) -> dict[str, Fraction]:
        """Use by key: of `keys`, and of whatever else is held. A key whose use is unknown is left out.

        Kubernetes' own count is taken where a quota with the same scopes has one.
        """
        used = total(each.amounts for each in self.charges(namespace, scopes))
        alike = [each for each in self.quotas(namespace) if set(each.all_scopes) == set(scopes)]
        for key in keys:
            counted = [each.used[key] for each in alike if key in each.used]
            if counted:
                used[key] = max(counted)
            elif (self.knows_claims or scopes) if key.endswith(CLASS_KEY_SUFFIX) else self.knows_pods:
                used.setdefault(key, Fraction(0))
        return used
