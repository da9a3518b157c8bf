"""Findings about DRA pools and claims."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial

from gpuquota.fleet.dra.all_devices import ASK_FOR_A_COUNT, CHARGED_IN_FULL, most_on_a_node, requests_for_all
from gpuquota.fleet.dra.cheaper import Overcharges
from gpuquota.fleet.dra.classes import weigh_classes
from gpuquota.fleet.dra.pools import Pool, compute_pools
from gpuquota.fleet.dra.stock import by_pool
from gpuquota.model.devices import MOST_DEVICES_IN_A_CLAIM, Claim, Device, PoolKey, Value
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.meta import Meta, format_time
from gpuquota.model.names import REPORT_NAME
from gpuquota.model.snapshot import Snapshot
from gpuquota.model.wording import some
from gpuquota.policy.recall import named_classes

CLAIM_PATIENCE = 600.0

# Crossing one of these leaves the fast interconnect.
_FABRIC = re.compile(r"(?i)(nvlink|nvswitch|fabric|xgmi)_?(domain|island|group|hive)|clique|hive_?id")
# A claim for most of a node must cross these, so they count only where it need not have.
_BOARD = re.compile(r"(?i)pcie_?(root|switch)|numa")
_SAMPLE = 4

DevicesOf = Callable[[PoolKey], Mapping[str, Device]]


def dra_findings(
    snapshot: Snapshot, drivers: Collection[str], now: float, patience: float = CLAIM_PATIENCE
) -> Iterator[Finding]:
    """A claim that was not read can only make a pool fuller, so these hold for one namespace's claims too."""
    for pool in compute_pools(snapshot, drivers):
        yield from pool_findings(pool)
    yield from overcharged_claims(snapshot, drivers)
    yield from claims_for_all(snapshot, drivers)
    if not snapshot.claims:
        return
    weights = weigh_classes(snapshot.classes, snapshot.slices, drivers, named_classes(snapshot))
    free = {each.name for each in weights if not each.is_gpu}
    pools = by_pool(snapshot.slices)

    def devices_of(key: PoolKey) -> dict[str, Device]:
        return {device.name: device for each in pools.get(key, ()) for device in each.devices}

    for claim in snapshot.claims:
        since = waiting_since(claim, drivers, free)
        if since is not None and now >= since + patience:
            yield idle_claim(claim, since)
        yield from topology_splits(claim, drivers, devices_of)


def overcharged_claims(snapshot: Snapshot, drivers: Collection[str]) -> Iterator[Finding]:
    """A template speaks for the claims made from it, and one claim for the others like it in its namespace."""
    overcharges, said = Overcharges(snapshot.classes, snapshot.slices, drivers), set()
    made_last = sorted(snapshot.claims, key=lambda each: (each.meta.owner is not None, each.meta.name))
    for claim in (*snapshot.claim_templates, *made_last):
        for found in overcharges.of(claim):
            if claim.meta.owner is None or (claim.meta.namespace, found) not in said:
                said.add((claim.meta.namespace, found))
                yield Finding(
                    Code.OVERCHARGED_CLAIM,
                    Severity.INFO,
                    claim.meta,
                    found.device_class,
                    found.message,
                    found.fix,
                )


def claims_for_all(snapshot: Snapshot, drivers: Collection[str]) -> Iterator[Finding]:
    """A template speaks for the claims made from it. No count can stand in for a monitor's admin access."""
    written = (*snapshot.claim_templates, *(each for each in snapshot.claims if not each.meta.owner))
    asking = [
        (claim, each) for claim in written for each in requests_for_all([claim]) if not each.admin_access
    ]
    if not asking:
        return
    weights = weigh_classes(snapshot.classes, snapshot.slices, drivers, named_classes(snapshot))
    gpus = {*drivers, *(each.name for each in weights if each.is_gpu)}
    most_for = cache(partial(most_on_a_node, snapshot=snapshot))
    for claim, request in asking:
        if request.device_class in gpus and (most := most_for(request)) < MOST_DEVICES_IN_A_CLAIM:
            message = f"In request {request.name}, {CHARGED_IN_FULL}"
            message += f", and no node has more than {most}." if most else "."
            fix = ASK_FOR_A_COUNT + f" `count: {most}` takes the largest node." * bool(most)
            yield Finding(
                Code.OVERCHARGED_CLAIM, Severity.WARNING, claim.meta, request.device_class, message, fix
            )


def pool_findings(pool: Pool) -> Iterator[Finding]:
    subject = f"{pool.driver}/{pool.name}"
    if pool.flaw:
        yield Finding(
            Code.POOL_INCOMPLETE,
            Severity.WARNING,
            pool.meta,
            subject,
            f"Pool {subject} {pool.flaw}, so what is free there is unknown, and the scheduler may pass it over.",
            "A driver that is publishing does this for a moment. If it lasts, check the driver's pod and its log.",
        )
    for each in pool.overlaps:
        yield Finding(
            Code.OFFERED_TWICE, Severity.WARNING, pool.meta, each.subject or subject, each.problem, each.fix
        )
    if pool.exhausted:
        yield Finding(
            Code.POOL_EXHAUSTED,
            Severity.INFO,
            pool.meta,
            subject,
            f"Pool {subject} has nothing left to allocate: {pool.counts}.",
            "New claims go elsewhere or wait. If they wait, release unused claims or add devices.",
        )
    # One finding a pool: a rule for a node taints every placement on every card.
    if pool.tainted:
        taints = {str(taint) for _, found in pool.tainted for taint in found}
        yield Finding(
            Code.DEVICE_TAINTED,
            Severity.WARNING,
            pool.meta,
            f"{subject}/{pool.tainted[0][0]}" if len(pool.tainted) == 1 else subject,
            f"In pool {subject}, only claims that tolerate {_sample(taints)} can get "
            f"{_sample([name for name, _ in pool.tainted])}.",
            "Repair the device so that its driver lifts the taint, or delete the DeviceTaintRule that sets it.",
        )


def status_mismatch(key: PoolKey, pool: Pool | None, how: str) -> Finding:
    """Only the operator raises this: it takes several answers to tell a difference from a delay."""
    subject = "/".join(key)
    return Finding(
        Code.POOL_STATUS_MISMATCH,
        Severity.WARNING,
        pool.meta if pool else Meta("GPUClusterReport", REPORT_NAME),
        subject,
        f"Pool {subject} keeps differing from the answers to ResourcePoolStatusRequests: {how}.",
        "Run `gpuquota pools --request`. If its two rows agree, restart the operator; if not, check the log of "
        "kube-controller-manager.",
    )


def waiting_since(claim: Claim, drivers: Collection[str], free_classes: Collection[str]) -> float | None:
    """Since when a GPU claim has been charged while it serves no pod; None if it does, or that is unknown."""
    if claim.consumers or claim.meta.deleted_at is not None:
        return None
    of_gpus = any(each.driver in drivers for each in claim.allocations)
    if not of_gpus and (claim.allocations or all(name in free_classes for name in claim.cost)):
        return None
    return claim.status_changed or claim.meta.created


def idle_claim(claim: Claim, since: float) -> Finding:
    meta, subject = claim.meta, ",".join(sorted(claim.cost))
    inside = f" -n {meta.namespace}" if meta.namespace else ""
    if not claim.allocations:
        return Finding(
            Code.CLAIM_UNALLOCATED,
            Severity.WARNING,
            meta,
            subject,
            f"This claim has had no devices since {format_time(since)}, and is charged all the same.",
            f"If a pod is waiting for it, run `gpuquota why claim/{meta.name}{inside}`. If none is, delete it.",
        )
    devices = _sample([f"{each.pool}/{each.device}" for each in claim.allocations])
    owner = f"{meta.owner.kind}/{meta.owner.name}" if meta.owner else None
    return Finding(
        Code.CLAIM_UNUSED,
        Severity.WARNING,
        meta,
        subject,
        f"This claim holds {devices}, and no pod is using it. "
        + (f"Its owner is {owner}." if owner else "It has no owner, so nothing will delete it."),
        f"If it is no longer needed, delete {owner or 'it'} to release the devices and the budget.",
    )


def topology_splits(claim: Claim, drivers: Collection[str], devices_of: DevicesOf) -> Iterator[Finding]:
    held = [each for each in claim.allocations if each.driver in drivers and not each.admin_access]
    if len(held) < 2:
        return
    pools = {key: devices_of(key) for key in {each.pool_key for each in held}}
    values: dict[str, set[Value]] = defaultdict(set)
    for device in filter(None, (pools[each.pool_key].get(each.device) for each in held)):
        for name, value in device.attributes:
            values[name].add(value)
    # A constraint on the attribute shows that its author has thought about it.
    considered = {each.attribute for each in claim.constraints}
    for name in sorted(name for name in values if len(values[name]) > 1 and name not in considered):
        bare = name.rpartition("/")[2]
        on_fabric = bool(_FABRIC.search(bare))
        if on_fabric or (_BOARD.search(bare) and _largest_group(pools, name) >= len(held)):
            yield Finding(
                Code.TOPOLOGY_SPLIT,
                Severity.WARNING if on_fabric else Severity.INFO,
                claim.meta,
                name,
                f"This claim's devices differ in {bare} ({_sample({str(each) for each in values[name]})}), "
                "so traffic between them takes a slower path.",
                f"Add `constraints: [{{matchAttribute: {name}}}]` under spec.devices, and create the claim again.",
            )


def _largest_group(pools: Mapping[PoolKey, Mapping[str, Device]], attribute: str) -> int:
    groups = Counter(device.attribute(attribute) for pool in pools.values() for device in pool.values())
    return max(size for value, size in groups.items() if value is not None)


def _sample(names: Collection[str]) -> str:
    return some(sorted(names), _SAMPLE)
