"""Why a claim is not allocated, and who has the devices."""

from collections import Counter
from fractions import Fraction

from gpuquota.explain.causes import Cause, Holder
from gpuquota.fleet.dra.fit import Outcome, explain_claim
from gpuquota.fleet.dra.selectors import matches
from gpuquota.model.devices import Claim, PoolKey
from gpuquota.model.snapshot import Snapshot

_HELD = (Outcome.ALL_ALLOCATED, Outcome.COUNTERS_EXHAUSTED, Outcome.CAPACITY_EXHAUSTED)


def allocation_causes(claim: Claim, snapshot: Snapshot) -> list[Cause]:
    verdict = explain_claim(claim, snapshot)
    if verdict.outcome is Outcome.FITS:
        return []
    holders = _holders(claim, snapshot) if verdict.outcome in _HELD else ()
    return [Cause(verdict.outcome, verdict.message, verdict.fix, holders)]


def scheduler_caveat(claim: Claim, snapshot: Snapshot) -> str:
    """Why the scheduler may refuse a claim that fits; empty if no reason is known."""
    verdict = explain_claim(claim, snapshot)
    return verdict.fix if verdict.outcome is Outcome.FITS else ""


def _holders(claim: Claim, snapshot: Snapshot) -> tuple[Holder, ...]:
    """Of the pools that could serve it: any device there may draw on the counters that it needs."""
    pools = _pools(claim, snapshot)
    held = Counter(
        other.meta.namespace
        for other in snapshot.claims
        for each in other.allocations
        if each.pool_key in pools and not each.admin_access
    )
    return tuple(
        Holder(f"Namespace/{name}", (("devices", Fraction(count)),)) for name, count in held.most_common()
    )


def _pools(claim: Claim, snapshot: Snapshot) -> set[PoolKey]:
    classes = {each.meta.name: each.selectors for each in snapshot.classes}
    tests = [classes[each.device_class] + each.selectors for choices in claim.requests for each in choices]
    return {
        each.pool_key
        for each in snapshot.slices
        if any(matches(selectors, device) is True for selectors in tests for device in each.devices)
    }
