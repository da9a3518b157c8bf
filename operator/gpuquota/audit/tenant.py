"""One namespace's objects: what most checks look at."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath

from gpuquota.audit.limits import Limit, forbids, limit_of_quota
from gpuquota.audit.listed_kinds import exists
from gpuquota.audit.offers import Offers
from gpuquota.budget.charges import KeyAmounts, claim_cost, pod_cost, total
from gpuquota.budget.scopes import matches_scopes
from gpuquota.budget.warn_only import if_enforced
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.devices import Claim
from gpuquota.model.kueue import ClusterQueue
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.records import Namespace, Quota, Scope
from gpuquota.model.snapshot import Snapshot


@dataclass
class Tenant:
    name: str  # empty for manifests that name no namespace
    offers: Offers
    now: float
    namespace: Namespace | None = None
    quotas: list[Quota] = field(default_factory=list)
    pods: list[Pod] = field(default_factory=list)
    workloads: list[Workload] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    claim_templates: list[Claim] = field(default_factory=list)
    policy_limits: list[Limit] = field(default_factory=list)
    in_doubt: bool = False  # a policy in the files may or may not select it
    queues: Sequence[ClusterQueue] = ()  # those that it can use

    @property
    def meta(self) -> Meta:
        """A finding about a namespace is listed under that namespace."""
        meta = self.namespace.meta if self.namespace else Meta("Namespace", self.name)
        return replace(meta, namespace=self.name)

    @cached_property
    def _enforced(self) -> list[Limit]:
        stored = filter(None, (limit_of_quota(quota, self.offers) for quota in self.quotas))
        return [*stored, *(each for each in self.policy_limits if not each.warn_only)]

    @cached_property
    def limits(self) -> list[Limit]:
        found = (each for each in self._enforced if not each.model)
        return sorted(found, key=lambda limit: (bool(limit.scopes), limit.about.name))

    @cached_property
    def model_limits(self) -> list[Limit]:
        """The caps on models. Each is inside one of `limits`."""
        return [each for each in self._enforced if each.model]

    @property
    def trial_limits(self) -> list[Limit]:
        """What the policies that only warn would hold it to."""
        on_trial = (if_enforced(each) for each in self.quotas if each.warn_only and not each.model)
        own = (limit for quota in on_trial if (limit := limit_of_quota(quota, self.offers)))
        return [*own, *(each for each in self.policy_limits if each.warn_only and not each.model)]

    @property
    def has_all_limits(self) -> bool:
        return self.offers.listed.quotas and not self.in_doubt

    def covering(self, key: str) -> list[Limit]:
        if self.offers.is_accelerator(key):  # no budget counts it, and no guard refuses it
            return [limit for limit in self.limits if key in limit.hard]
        return [limit for limit in self.limits if limit.covers(key, self.offers)]

    def is_unlimited(self, key: str) -> bool:
        return not self.covering(key) and not any(forbids(quota, key) for quota in self.quotas)

    @cached_property
    def charged(self) -> list[tuple[Pod, KeyAmounts]]:
        """A scheduler's reservation pod is charged to nobody, unless someone has put a quota on it."""
        pods = () if self.name in RESERVATION_NAMESPACES and not self.limits else self.pods
        return [(pod, pod_cost(pod.spec)) for pod in pods if exists(pod) and pod.is_charged(self.now)]

    @cached_property
    def claimed(self) -> list[tuple[Claim, KeyAmounts]]:
        real = self.offers.listed.live
        return [(each, claim_cost(each)) for each in self.claims if real or each.meta.uid or each.allocations]

    @cached_property
    def claim_keys(self) -> dict[str, list[str]]:
        """By the claim's name."""
        return {claim.meta.name: list(claim_cost(claim)) for claim in self.claims}

    def recount(self, scopes: Sequence[Scope] = ()) -> KeyAmounts:
        """What Kubernetes should have in `status.used` of a quota with these scopes."""
        if not scopes:
            return self._recount
        return total(cost for pod, cost in self.charged if matches_scopes(pod.spec, scopes))

    @cached_property
    def _recount(self) -> KeyAmounts:
        pods, claims = (pod for pod, _ in self.charged), [claim for claim, _ in self.claimed]
        return total(each.amounts for each in self.offers.rules.charges(pods, claims))

    @cached_property
    def held(self) -> KeyAmounts:
        """GPUs that pods on nodes and allocated claims have, which proves that those names exist."""
        costs = [cost for pod, cost in self.charged if pod.node or pod.phase == "Running"]
        claimed = total(cost for claim, cost in self.claimed if claim.allocations)
        # A name that only a class serves is held through a claim, which is counted already.
        twice = {name for key, name in self.offers.served.items() if key in claimed} - self.offers.on_offer
        return {
            key: amount
            for key, amount in total([*costs, claimed]).items()
            if key not in twice and self.offers.key(key).is_counted and not self.offers.is_accelerator(key)
        }


def tenants(snapshot: Snapshot, offers: Offers, now: float, also: Iterable[str] = ()) -> Iterator[Tenant]:
    """Manifests without a namespace are taken to be applied together if they share a folder.

    `also` are namespaces that are wanted even if they hold nothing.
    """
    found: dict[tuple[str, str], dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for kind in ("quotas", "pods", "workloads", "claims", "claim_templates"):
        for record in getattr(snapshot, kind):
            meta: Meta = record.meta
            folder = str(PurePath(meta.origin.file).parent) if meta.origin and not meta.namespace else ""
            found[meta.namespace, folder][kind].append(record)
    found |= {(name, ""): {} for name in also if name and (name, "") not in found}
    namespaces = {each.meta.name: each for each in snapshot.namespaces}
    for (name, _), records in found.items():
        yield Tenant(name, offers, now, namespaces.get(name), **records)  # type: ignore[arg-type]
