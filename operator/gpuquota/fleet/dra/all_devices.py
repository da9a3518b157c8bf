"""Claims with `allocationMode: All`, which Kubernetes charges as the most that any claim can hold."""

from collections import Counter
from collections.abc import Iterable

from gpuquota.fleet.dra.selectors import matches
from gpuquota.fleet.dra.stock import by_pool
from gpuquota.model.devices import MOST_DEVICES_IN_A_CLAIM, Claim, DeviceRequest
from gpuquota.model.snapshot import Snapshot

CHARGED_IN_FULL = f"allocationMode: All is charged as {MOST_DEVICES_IN_A_CLAIM} devices, however many it gets"
ASK_FOR_A_COUNT = "In place of allocationMode: All, give the request a count."


def requests_for_all(claims: Iterable[Claim]) -> list[DeviceRequest]:
    return [each for claim in claims for options in claim.requests for each in options if each.count is None]


def most_on_a_node(request: DeviceRequest, snapshot: Snapshot) -> int:
    """How many devices it could get. 0 if none was seen."""
    of_class = next((each for each in snapshot.classes if each.meta.name == request.device_class), None)
    if of_class is None:
        return 0
    by_node = Counter(
        device.reach.node
        for pool in by_pool(snapshot.slices).values()
        for each in pool
        for device in each.devices
        if matches(of_class.selectors + request.selectors, device) is True
    )
    return by_node.pop("", 0) + max(by_node.values(), default=0)
