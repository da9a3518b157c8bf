"""Whether a claim could be allocated now, and if not, why not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from gpuquota.fleet.dra.selectors import Failure, matches
from gpuquota.fleet.dra.stock import Stock, consumption, stocks
from gpuquota.model.devices import MOST_DEVICES_IN_A_CLAIM, Amounts, Claim, Device, DeviceRequest, Reach
from gpuquota.model.snapshot import Snapshot

_MOST_STEPS = 200_000
_INCOMPLETE_POOLS_ARE_SKIPPED = (1, 35)


class Outcome(StrEnum):
    FITS = "Fits"
    NO_CLASS = "NoSuchClass"
    NO_MATCH = "NoDeviceMatches"
    TOO_FEW = "TooFewDevices"  # no node would have enough, even if they were all free
    ALL_ALLOCATED = "AllAllocated"
    COUNTERS_EXHAUSTED = "CountersExhausted"
    CAPACITY_EXHAUSTED = "CapacityExhausted"
    TAINTED = "Tainted"
    POOL_INCOMPLETE = "PoolIncomplete"
    CONSTRAINED = "ConstraintUnmet"
    UNKNOWN = "Unknown"


@dataclass(frozen=True, slots=True)
class Fit:
    outcome: Outcome
    message: str
    fix: str = ""  # where it fits: why the scheduler may not agree, if there is a reason
    node: str = ""  # one where it fits


_FIXES = {
    Outcome.NO_CLASS: "Check its spelling against `kubectl get deviceclasses`.",
    Outcome.NO_MATCH: "Compare the selectors and capacity requests with `kubectl get resourceslices -o yaml`.",
    Outcome.TOO_FEW: "A claim is served by one node. Ask for fewer devices.",
    Outcome.ALL_ALLOCATED: "Wait for a claim to be released, or add devices. `gpuquota pools` shows what is free.",
    Outcome.COUNTERS_EXHAUSTED: "Ask for a profile that `gpuquota pools` shows as allocatable, or wait.",
    Outcome.CAPACITY_EXHAUSTED: "Ask for less capacity, or wait for a share to be released.",
    Outcome.TAINTED: "Have the taint removed, or tolerate it in the request.",
    Outcome.POOL_INCOMPLETE: "Check the driver's pods and their logs.",
    Outcome.CONSTRAINED: "Loosen spec.devices.constraints, or wait for matching devices to be released.",
}
_COUNTERS_KEPT = (
    "The scheduler may still refuse it: a partition that it turns down for a taint or a constraint keeps its "
    "counters for that attempt. Leave such partitions out with a selector."
)
_OBSTACLES = {
    Outcome.POOL_INCOMPLETE: "in an incomplete pool",
    Outcome.ALL_ALLOCATED: "allocated",
    Outcome.TAINTED: "tainted",
    Outcome.COUNTERS_EXHAUSTED: "short of a shared counter",
    Outcome.CAPACITY_EXHAUSTED: "short of capacity",
}


@dataclass(frozen=True, slots=True, eq=False)
class _Candidate:
    request: DeviceRequest
    stock: Stock
    device: Device
    share: Amounts | None  # what it would take of a shareable device
    withheld: bool  # the scheduler passes over its pool

    def obstacle(self) -> tuple[Outcome, str] | None:
        stock, device, request = self.stock, self.device, self.request
        if self.withheld:
            return Outcome.POOL_INCOMPLETE, stock.key[1]
        if stock.is_taken(device) and not request.admin_access:
            return Outcome.ALL_ALLOCATED, ""
        for taint in stock.taints.get(device.name, ()):
            if not any(each.tolerates(taint) for each in request.tolerations):
                return Outcome.TAINTED, str(taint)
        if counter := stock.short_counter(device):
            return Outcome.COUNTERS_EXHAUSTED, counter
        for capacity, (name, amount) in zip(device.shape.capacity, self.share or (), strict=False):
            if amount > stock.capacity_left(device, capacity):
                return Outcome.CAPACITY_EXHAUSTED, name
        return None


_Offer = dict[DeviceRequest, list[_Candidate]]  # what one node can reach


class _TooHardError(Exception):
    """The search was cut short."""


def explain_claim(claim: Claim, snapshot: Snapshot) -> Fit:
    """For a claim or a template, from the classes, slices, taint rules and every namespace's claims.

    It judges devices only: a pod's own needs, such as CPU and affinity, can still keep it off the node.
    """
    if claim.allocations:
        return Fit(Outcome.FITS, "It is allocated.")
    for kind in ("DeviceClass", "ResourceSlice", "ResourceClaim"):
        if kind in snapshot.unread:
            return Fit(Outcome.UNKNOWN, f"{kind} objects were not read: {snapshot.unread[kind]}.")
    if not snapshot.slices and "ResourceSlice" not in snapshot.complete:
        return Fit(Outcome.UNKNOWN, "No ResourceSlice was read.", "Add them to the input.")
    classes = {each.meta.name: each.selectors for each in snapshot.classes}
    requests = [request for alternatives in claim.requests for request in alternatives]
    for name in (each.device_class for each in requests if each.device_class not in classes):
        if "DeviceClass" in snapshot.complete:
            return _refusal(Outcome.NO_CLASS, f"There is no DeviceClass {name}.")
        return Fit(Outcome.UNKNOWN, f"The DeviceClass {name} was not read.", "Add it to the input.")

    strict = snapshot.kubernetes is None or snapshot.kubernetes >= _INCOMPLETE_POOLS_ARE_SKIPPED
    by_node: dict[str, _Offer] = defaultdict(lambda: defaultdict(list))
    failures: dict[str, Fit] = {}
    for stock in stocks(snapshot):
        flawed = stock.flaw is not None
        for request in requests:
            withheld = flawed and (strict or request.count is None)
            for device in stock.devices.values():
                answer = matches(classes[request.device_class] + request.selectors, device)
                if isinstance(answer, Failure):
                    failures.setdefault(device.reach.node, _unevaluated(request, stock, device, answer))
                elif answer and (share := _share(request, device)) is not None:
                    found = _Candidate(
                        request, stock, device, share if device.shape.shareable else None, withheld
                    )
                    by_node[device.reach.node][request].append(found)
    everywhere = by_node.pop("", {})
    offers = {
        node: {each: [*by_node.get(node, {}).get(each, ()), *everywhere.get(each, ())] for each in requests}
        for node in ["", *by_node]
    }
    # A selector that fails on one device ends the scheduler's attempt.
    return next(iter(failures.values()), None) or _place(claim, offers) or _diagnose(claim, offers.values())


def _refusal(outcome: Outcome, message: str) -> Fit:
    return Fit(outcome, message, _FIXES[outcome])


def _unevaluated(request: DeviceRequest, stock: Stock, device: Device, failure: Failure) -> Fit:
    return Fit(
        Outcome.UNKNOWN,
        f"A selector of request {request.name} cannot be evaluated on {stock.key[1]}/{device.name}: "
        f"{failure.reason}.",
        "The scheduler gives up on a selector that fails. Test device.driver first, and use has() on "
        "attributes that some devices lack.",
    )


def _share(request: DeviceRequest, device: Device) -> Amounts | None:
    """What the request would take of each capacity; None if the device could never give that."""
    wanted, share = dict(request.capacity), []
    for capacity in device.shape.capacity:
        amount = consumption(capacity, wanted.pop(capacity.name, None))
        if amount is None or amount > capacity.value:
            return None
        share.append((capacity.name, amount))
    return None if wanted else tuple(share)


class _Search:
    """Backtracking over one node's devices at a time, with one allowance of steps for all nodes."""

    def __init__(self, claim: Claim) -> None:
        self.claim, self.steps = claim, 0

    def run(self, offer: _Offer) -> list[_Candidate] | None:
        self.offer = offer
        self.chosen: list[_Candidate] = []
        return self._request(0)

    def _request(self, index: int) -> list[_Candidate] | None:
        if index == len(self.claim.requests):
            return list(self.chosen)
        for request in self.claim.requests[index]:
            count = len(self.offer[request]) if request.count is None else request.count
            if 0 < count <= MOST_DEVICES_IN_A_CLAIM - len(self.chosen):
                free = [each for each in self.offer[request] if not each.obstacle()]
                if (found := self._pick(index, free, count)) is not None:
                    return found
        return None

    def _pick(self, index: int, free: Sequence[_Candidate], count: int) -> list[_Candidate] | None:
        if not count:
            return self._request(index + 1)
        for position, each in enumerate(free[: max(len(free) - count + 1, 0)]):
            self.steps += 1
            if self.steps > _MOST_STEPS:
                raise _TooHardError
            if each.obstacle() or not self._agrees(each):
                continue
            self.chosen.append(each)
            if not each.request.admin_access:
                each.stock.take(each.device, each.share)
            try:
                rest = [other for other in free[position + 1 :] if not other.obstacle()]
                self.steps += len(rest) // 4
                if (found := self._pick(index, rest, count - 1)) is not None:
                    return found
            finally:
                self.chosen.pop()
                if not each.request.admin_access:
                    each.stock.give_back(each.device, each.share)
        return None

    def _agrees(self, new: _Candidate) -> bool:
        if new.share is None and any(each.device is new.device for each in self.chosen):
            return False
        for rule in (each for each in self.claim.constraints if each.covers(new.request.name)):
            value = new.device.attribute(rule.attribute)
            others = (
                each.device.attribute(rule.attribute)
                for each in self.chosen
                if rule.covers(each.request.name)
            )
            if value is None or any((other == value) == rule.distinct for other in others):
                return False
        return True


def _place(claim: Claim, offers: dict[str, _Offer]) -> Fit | None:
    search, doubt = _Search(claim), None
    for node, offer in offers.items():
        try:
            chosen = search.run(offer)
        except _TooHardError:
            return Fit(Outcome.UNKNOWN, "There are too many ways to combine the devices to try them all.")
        if chosen is None:
            continue
        if len({each.device.reach for each in chosen} - {Reach()}) > 1:
            doubt = Fit(
                Outcome.UNKNOWN, "The devices are free, but it is not known if one node reaches them all."
            )
            continue
        where = f" on {node}" if node else ""
        caveat = _COUNTERS_KEPT if _may_lose_counters(claim, offer, chosen) else ""
        return Fit(Outcome.FITS, f"The devices that it needs are free{where}.", caveat, node)
    return doubt


def _may_lose_counters(claim: Claim, offer: _Offer, chosen: list[_Candidate]) -> bool:
    """The scheduler draws a device's counters before it checks taints and constraints, and keeps them drawn."""

    def sets(each: _Candidate) -> set[tuple[Stock, str]]:
        return {(each.stock, counter_set.name) for counter_set in each.device.consumes}

    def may_be_turned_down(each: _Candidate) -> bool:
        if obstacle := each.obstacle():
            return obstacle[0] == Outcome.TAINTED and not each.stock.short_counter(each.device)
        return any(rule.covers(each.request.name) for rule in claim.constraints)

    needed = {name for each in chosen for name in sets(each)}
    return any(sets(each) & needed and may_be_turned_down(each) for found in offer.values() for each in found)


def _diagnose(claim: Claim, offers: Iterable[_Offer]) -> Fit:
    offers = list(offers)

    def fits(part: Claim) -> bool:
        return _place(part, {str(index): each for index, each in enumerate(offers)}) is not None

    for alternatives in claim.requests:
        if not fits(replace(claim, requests=(alternatives,), constraints=())):
            verdicts = [_shortage(each, offers) for each in alternatives]
            # Of the alternatives, the one that waiting can help.
            lead = min(verdicts, key=lambda each: each.outcome in (Outcome.NO_MATCH, Outcome.TOO_FEW))
            return replace(lead, message=" ".join(each.message for each in verdicts))
    if claim.constraints and fits(replace(claim, constraints=())):
        attributes = ", ".join(each.attribute for each in claim.constraints)
        return _refusal(
            Outcome.CONSTRAINED, f"Enough devices are free, but none meet the constraint on {attributes}."
        )
    return _refusal(Outcome.ALL_ALLOCATED, "Each request fits alone, but no node has room for them together.")


def _shortage(request: DeviceRequest, offers: Sequence[_Offer]) -> Fit:
    subject = f"Request {request.name} (class {request.device_class})"
    most = max(len(offer[request]) for offer in offers)
    if not most:
        return _refusal(Outcome.NO_MATCH, f"{subject} matches no device.")
    needed = request.count or min(len(offer[request]) for offer in offers if offer[request])
    if needed > min(most, MOST_DEVICES_IN_A_CLAIM):
        limit = (
            f"no node has more than {most}" if needed > most else f"a claim holds {MOST_DEVICES_IN_A_CLAIM}"
        )
        return _refusal(Outcome.TOO_FEW, f"{subject} needs {needed} devices, and {limit}.")
    matching = list(dict.fromkeys(each for offer in offers for each in offer[request]))
    obstacles = [found for each in matching if (found := each.obstacle())]
    tally, examples = Counter(outcome for outcome, _ in obstacles), dict(reversed(obstacles))
    parts = [
        f"{tally[outcome]} {words}" + (f" ({examples[outcome]})" if examples[outcome] else "")
        for outcome, words in _OBSTACLES.items()
        if tally[outcome]
    ]
    if free := len(matching) - len(obstacles):
        parts.append(f"{free} free")
    message = f"{subject} needs {request.count or 'all'} on one node. Of {len(matching)} matching: {', '.join(parts)}."
    sizes = ((len(offer[request]), sum(not each.obstacle() for each in offer[request])) for offer in offers)
    if any(usable >= (request.count or reached) > 0 for reached, usable in sizes):
        return _refusal(Outcome.COUNTERS_EXHAUSTED, f"{message} The free ones compete for the same counters.")
    # Devices in use are the normal state, so any other obstacle says more.
    return _refusal(max(tally, key=lambda each: (each != Outcome.ALL_ALLOCATED, tally[each])), message)
