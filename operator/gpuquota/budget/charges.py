"""Who holds a namespace's devices, and so what a quota there is charged, or would be."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.lifted import parse_limits
from gpuquota.budget.scopes import matches_scopes
from gpuquota.model.card_parts import MILLION, PARTS_KEY, WHOLE_KEY
from gpuquota.model.devices import Claim, DeviceClass
from gpuquota.model.meta import Meta
from gpuquota.model.names import (
    CLASS_KEY_SUFFIX,
    CLASS_RESOURCE_PREFIX,
    UNCOUNTED_REPORT,
    class_key,
    key_subject,
    resource_key,
)
from gpuquota.model.pods import Pod, PodSpec
from gpuquota.model.records import Quota, Scope
from gpuquota.model.snapshot import Snapshot

KeyAmounts = Mapping[str, Fraction]  # by quota key
NAMES_COUNT_CLAIMS_SINCE = (1, 35)


def pod_cost(spec: PodSpec) -> dict[str, Fraction]:
    """A class's implicit name is left out: the claim that the scheduler makes for it is charged."""
    return {
        resource_key(name): amount
        for name, amount in spec.cost.items()
        if not name.startswith(CLASS_RESOURCE_PREFIX)
    } | part_cost(spec)


def part_cost(spec: PodSpec) -> dict[str, Fraction]:
    """Only a budget's weights count it. Kubernetes does not."""
    return {PARTS_KEY: Fraction(spec.card_part.millionths)} if spec.card_part else {}


def as_named(key: str, amount: Fraction) -> tuple[str, Fraction]:
    """A resource and how many of it, for a reader."""
    return (key_subject(WHOLE_KEY), amount / MILLION) if key == PARTS_KEY else (key_subject(key), amount)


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


@dataclass(frozen=True, slots=True)
class ChargeRules:
    """What a cluster's Kubernetes charges. From 1.35, a claim is also charged to its class's resource names."""

    class_names: Mapping[str, str | None] | None = None  # extendedResourceName, by class; None before 1.35

    @classmethod
    def of(cls, kubernetes: tuple[int, int] | None, classes: Iterable[DeviceClass]) -> "ChargeRules":
        """Files that name no version stand for 1.34."""
        if kubernetes is None or kubernetes < NAMES_COUNT_CLAIMS_SINCE:
            return cls()
        return cls({each.meta.name: each.extended_resource for each in classes})

    def of_pod(self, meta: Meta, spec: PodSpec) -> Charge:
        if self.class_names is None:
            return Charge.of_pod(meta, spec)
        amounts = {resource_key(name): amount for name, amount in spec.cost.items()}
        return Charge(meta, amounts | part_cost(spec), spec)

    def of_claim(self, claim: Claim, paid_by_pod: KeyAmounts | None = None) -> Charge:
        """`paid_by_pod` is the charge of the pod for which the scheduler made the claim."""
        amounts = claim_cost(claim)
        if self.class_names is not None:
            by_name = total(
                {resource_key(name): Fraction(count)}
                for device_class, count in claim.cost.items()
                for name in filter(
                    None, (CLASS_RESOURCE_PREFIX + device_class, self.class_names.get(device_class))
                )
            )
            rest = {key: count - (paid_by_pod or {}).get(key, 0) for key, count in by_name.items()}
            amounts |= {key: count for key, count in rest.items() if count > 0}
        return Charge(claim.meta, amounts)

    def surely_charged(self, holder: Pod | Claim) -> Charge:
        """The least that admission has charged for it."""
        if isinstance(holder, Pod):
            return self.of_pod(holder.meta, holder.spec)
        return Charge.of_claim(holder) if holder.for_a_name else self.of_claim(holder)

    def charges(self, pods: Iterable[Pod], claims: Collection[Claim]) -> Iterator[Charge]:
        """Of each pod and then of each claim, in order. `pods` are those that are still charged."""
        by_pod = {}
        for pod in pods:
            by_pod[pod.meta.uid] = (charge := self.of_pod(pod.meta, pod.spec)).amounts
            yield charge
        # A pod pays for one claim: its oldest.
        made = sorted((each for each in claims if each.for_a_name), key=_age)
        paid = {id(each): by_pod.pop(each.meta.owner.uid, None) for each in made if each.meta.owner}
        yield from (self.of_claim(each, paid.get(id(each))) for each in claims)


def _age(claim: Claim) -> tuple[float, str]:
    return claim.meta.created or 0, claim.meta.name


class Holders:
    """A snapshot's pods, claims and quotas, by namespace."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._charges: dict[str, list[Charge]] = defaultdict(list)
        self._quotas: dict[str, list[Quota]] = defaultdict(list)
        self.now = now
        self.rules = ChargeRules.of(snapshot.kubernetes, snapshot.classes)
        for each in self.rules.charges(
            (pod for pod in snapshot.pods if pod.is_charged(now)), snapshot.claims
        ):
            self._charges[each.meta.namespace].append(each)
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
            elif self._knows_holders(key, bool(scopes)):
                used.setdefault(key, Fraction(0))
        reported = (parse_limits(each.reports.get(UNCOUNTED_REPORT, "")).get(PARTS_KEY) for each in alike)
        if not self.knows_pods and (parts := max(filter(None, reported), default=None)):
            used[PARTS_KEY] = parts
        return used

    def _knows_holders(self, key: str, is_scoped: bool) -> bool:
        if key.endswith(CLASS_KEY_SUFFIX):
            return self.knows_claims or is_scoped
        counts_claims = key_subject(key) in (self.rules.class_names or {}).values() and not is_scoped
        return self.knows_pods and (self.knows_claims or not counts_claims)
