"""What the cluster adds to telemetry: who holds GPUs, who owns them, and what they may hold."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from gpuquota.budget.annotations import QuotaRules, stored_rules
from gpuquota.fleet.dra import stock
from gpuquota.fleet.dra.profiles import draws, mig_profile, read_device
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.fleet.nodes import Offer, node_offers
from gpuquota.fleet.vendors import AMD_PRODUCT, DEFAULT_RESOURCE, GKE_ACCELERATOR
from gpuquota.model.devices import Allocation
from gpuquota.model.findings import Code
from gpuquota.model.meta import Meta, Owner
from gpuquota.model.pods import Pod
from gpuquota.model.records import Hardware
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.applying import QuotaIndex
from gpuquota.usage.stopping import caution
from gpuquota.usage.telemetry import DraDevice, Period, PodName

_LONGEST_OWNER_CHAIN = 5


@dataclass(frozen=True, slots=True)
class ClaimFacts:
    name: str
    owner: str  # Kind/name; empty if it has none
    consumers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class PodFacts:
    meta: Meta
    owner: str  # Kind/name of the workload at the top
    silenced: frozenset[str]  # by the pod or its owners
    running: bool
    since: float | None
    node: str
    model: str
    gpus: float  # of compute
    replica: bool  # it holds a time slice, or shares a DRA device
    claimed_memory: float | None  # MiB, where a claim takes part of a shared device
    dra_devices: tuple[DraDevice, ...] = ()
    owners: tuple[Owner, ...] = ()  # from its own to the top one
    replicas: int | None = None  # of the highest owner that was read
    claims: tuple[ClaimFacts, ...] = ()
    devices: int = 0  # cards, MIG instances or time slices
    caution: str = ""  # why the usual command must not be used to stop its top owner

    def part_of(self, period: Period) -> float:
        """How much of a period it was on its node."""
        if self.since is None or period.end is None or not period.seconds:
            return float(self.since is None or period.end is None or self.since <= period.end)
        return min(1.0, max(0.0, (period.end - self.since) / period.seconds))


@dataclass(frozen=True, slots=True)
class PolicyFacts:
    namespaces: frozenset[str]
    budget: float | None  # for all of them together


@dataclass(frozen=True)
class Estate:
    """Empty where there is only telemetry. Small enough to hand to another process."""

    pods: Mapping[PodName, PodFacts] = field(default_factory=dict)
    nodes: Mapping[str, Meta] = field(default_factory=dict)
    silenced: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by namespace
    policies: Mapping[str, PolicyFacts] = field(default_factory=dict)
    budgets: Mapping[str, float] = field(default_factory=dict)
    allowances: Mapping[str, float] = field(default_factory=dict)
    profiles: frozenset[str] = frozenset()  # MIG profiles on offer
    dra_devices: Mapping[str, list[DraDevice]] = field(default_factory=dict)  # by the card's UUID
    taint_api: str = "resource.k8s.io/v1alpha3"
    whole_cards: Mapping[str, DraDevice] = field(default_factory=dict)  # by the UUID in lower case

    def meta(self, holder: PodName) -> Meta:
        return self.pods[holder].meta if holder in self.pods else Meta("Pod", holder.pod, holder.namespace)

    def owner(self, holder: PodName) -> str:
        return self.pods[holder].owner if holder in self.pods else ""

    def most(self, holder: PodName) -> float:
        """A pod holds its time slice only, though by default the exporter gives it the whole card."""
        return self.pods[holder].gpus if holder in self.pods and self.pods[holder].replica else math.inf

    def silences(self, holder: PodName, code: Code) -> bool:
        by_pod = holder in self.pods and code in self.pods[holder].silenced
        return by_pod or code in self.silenced.get(holder.namespace, ())


class _Survey:
    def __init__(self, snapshot: Snapshot, inventory: Inventory) -> None:
        self.inventory = inventory
        self.nodes = {each.meta.name: each.hardware for each in snapshot.nodes}
        self.workloads = {(each.meta.namespace, each.meta.ref): each for each in snapshot.workloads}
        self.shares: dict[DraDevice, float] = {}
        self.models: dict[DraDevice, str] = {}
        self.whole_cards: dict[str, DraDevice] = {}
        self.by_card: dict[str, list[DraDevice]] = defaultdict(list)
        self.profiles = {
            each.name.partition("/mig-")[2] for each in inventory.resources.values() if each.offered
        } - {""}
        for pool, slices in stock.by_pool(snapshot.slices).items():
            counters = stock.counter_sets(slices)
            for device in (device for each in slices for device in each.devices):
                name = DraDevice(*pool, device.name)
                reading = read_device(device.shape, draws(device.consumes, counters) or ())
                self.shares[name] = float(reading.share.compute)
                if uuid := device.attribute("parentUUID") or device.attribute("uuid"):
                    self.by_card[str(uuid)].append(name)
                if uuid and not device.attribute("parentUUID") and not mig_profile(device.shape):
                    self.whole_cards[str(uuid).lower()] = name
                self.models[name] = str(device.attribute("productName") or "")
                self.profiles.update(filter(None, [mig_profile(device.shape)]))
        self.allocations: dict[PodName, list[Allocation]] = defaultdict(list)
        self.holders: dict[DraDevice, set[PodName]] = defaultdict(set)
        self.claims: dict[PodName, list[ClaimFacts]] = defaultdict(list)
        naming = _pods_by_claim(snapshot)
        for claim in snapshot.claims:
            if any(inventory.device_class(name) for name in claim.cost) or not snapshot.classes:
                pods = {each.name for each in claim.consumers if each.resource in ("pods", "")}
                if len(pods) < len(claim.consumers):
                    pods |= naming.get((claim.meta.namespace, claim.meta.name), set())
                holders = [PodName(claim.meta.namespace, name) for name in pods]
                users = {f"{each.resource or 'pods'}/{each.name}" for each in claim.consumers}
                users |= {f"pods/{name}" for name in pods}
                owner = claim.meta.owner
                facts = ClaimFacts(
                    claim.meta.name, f"{owner.kind}/{owner.name}" if owner else "", tuple(sorted(users))
                )
                for holder in holders if claim.allocations else ():
                    self.claims[holder].append(facts)
                for each in (each for each in claim.allocations if not each.admin_access):
                    self.holders[DraDevice(each.driver, each.pool, each.device)].update(holders)
                    for holder in holders:
                        self.allocations[holder].append(each)

    def owners(self, meta: Meta) -> tuple[tuple[Owner, ...], frozenset[str], int | None]:
        chain: list[Owner] = []
        silenced, owner, replicas = meta.silenced, meta.owner, None
        while owner and len(chain) < _LONGEST_OWNER_CHAIN:
            chain.append(owner)
            if not (above := self.workloads.get((meta.namespace, f"{owner.kind}/{owner.name}"))):
                break
            silenced, owner, replicas = (
                silenced | above.meta.silenced,
                above.meta.owner,
                above.replicas or replicas,
            )
        return tuple(chain), silenced, replicas

    def pod(self, pod: Pod, holder: PodName) -> PodFacts | None:
        hardware = self.nodes.get(pod.node)
        offers: dict[str, Offer] = (
            {each.name: each for each in node_offers(hardware, self.inventory.classifier)} if hardware else {}
        )
        allocations = self.allocations.get(holder, [])
        devices = sorted({DraDevice(each.driver, each.pool, each.device) for each in allocations})
        # A device counts once, however many claims and pods have it.
        gpus = sum(self.shares.get(each, 1.0) / len(self.holders[each]) for each in devices)
        replica = any(each.shared for each in allocations) or any(
            len(self.holders[each]) > 1 for each in devices
        )
        taken = [amount for each in allocations for name, amount in each.consumed if name.endswith("memory")]
        memory = float(max(taken)) / 2**20 if any(taken) else None
        served_by_claim = gpus > 0
        named = 0
        for name, count in pod.spec.cost.items():
            before = gpus
            if name in offers:
                gpus += float(offers[name].reading.share.compute * count)
                replica |= offers[name].reading.why.startswith("1 of ")
            elif not served_by_claim and (resource := self.inventory.named(name)):
                gpus += float(resource.share.compute * count)
            elif not served_by_claim and self.inventory.classifier.is_gpu(name):
                gpus += float(Resource(name).share.compute * count)
            named += int(count) * (gpus > before)
        if not gpus:
            return None
        owners, silenced, replicas = self.owners(pod.meta)
        top = f"{owners[-1].kind}/{owners[-1].name}" if owners else ""
        return PodFacts(
            replace(pod.meta, origin=None),
            top,
            silenced,
            pod.phase not in ("Succeeded", "Failed"),
            pod.started_at or pod.scheduled_at or pod.meta.created,
            pod.node,
            next(filter(None, [*map(self.models.get, devices), _model(hardware)]), ""),
            gpus,
            replica,
            memory,
            tuple(devices),
            owners,
            replicas,
            tuple(self.claims.get(holder, ())),
            len(devices) + named,
            caution(owners[-1], self.workloads.get((pod.meta.namespace, top))) if owners else "",
        )


def _model(hardware: Hardware | None) -> str:
    """The vendor's name for a node's cards, or failing that the cloud's."""
    labels = dict(hardware.labels if hardware else ())
    amd = (value for label, value in labels.items() if AMD_PRODUCT.fullmatch(label))
    return labels.get(f"{DEFAULT_RESOURCE}.product") or next(amd, "") or labels.get(GKE_ACCELERATOR, "")


def _pods_by_claim(snapshot: Snapshot) -> dict[tuple[str, str], set[str]]:
    """The running pods that name each claim. A claim that is reserved for a group does not list them."""
    pods = defaultdict(set)
    for pod in snapshot.pods:
        if pod.node and pod.phase not in ("Succeeded", "Failed"):
            for claim in (*(each.claim for each in pod.spec.claims), *(made for _, made in pod.made_claims)):
                pods[pod.meta.namespace, claim or ""].add(pod.meta.name)
    return pods


def _budgets(index: QuotaIndex) -> tuple[dict[str, PolicyFacts], dict[str, float], dict[str, float]]:
    """Policies, and each namespace's budget and allowance. A scoped policy bounds only some pods."""
    members: dict[str, dict[str, QuotaRules]] = {name: {} for name in index.policies}
    budgets: dict[str, float] = {}
    allowances: dict[str, float] = {}
    for quota in (*index.snapshot.quotas, *(each.quota for each in index.unwritten())):
        if not quota.policy or quota.model or not (name := quota.meta.namespace):
            continue
        rules = members.get(quota.policy, {})[name] = stored_rules(quota)
        allowance = rules.allowance if name in index.stored[quota.meta.name] else None
        for least, amount in () if quota.all_scopes else ((budgets, rules.ceiling), (allowances, allowance)):
            if amount:
                least[name] = min(float(amount.gpus), least.get(name, math.inf))
    policies = {
        name: PolicyFacts(frozenset(each), _together(each.values())) for name, each in members.items()
    }
    return policies, budgets, allowances


def _together(members: Collection[QuotaRules]) -> float | None:
    ceilings = [each.ceiling.gpus for each in members if each.ceiling]
    return (
        float(min([sum(ceilings), *(each.team.budget for each in members if each.team)]))
        if ceilings
        else None
    )


def estate_of(snapshot: Snapshot, inventory: Inventory) -> Estate:
    survey = _Survey(snapshot, inventory)
    placed = {PodName(each.meta.namespace, each.meta.name): each for each in snapshot.pods if each.node}
    release = snapshot.kubernetes or (1, 0)
    version = "v1" if release >= (1, 37) else "v1beta2" if release >= (1, 36) else "v1alpha3"
    return Estate(
        {holder: facts for holder, pod in placed.items() if (facts := survey.pod(pod, holder))},
        {each.meta.name: replace(each.meta, origin=None) for each in snapshot.nodes},
        {each.meta.name: each.meta.silenced for each in snapshot.namespaces if each.meta.silenced},
        *_budgets(QuotaIndex(snapshot, inventory)),
        frozenset(survey.profiles),
        dict(survey.by_card),
        f"resource.k8s.io/{version}",
        survey.whole_cards,
    )
