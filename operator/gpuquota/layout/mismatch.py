"""Pods that wait only because of how cards are partitioned. No solver is needed to tell."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from gpuquota.fleet.inventory import Inventory
from gpuquota.layout.budgets import is_created
from gpuquota.layout.hosts import Host, Hosts, NodeRoom, devices_in
from gpuquota.layout.waiting import WaitingPod, asks_for_layout, find_waiting, lacks_more_everywhere
from gpuquota.model.pods import Pod
from gpuquota.model.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Mismatch:
    pod: Pod
    resource: str
    node: str  # one that has the room, with the fewest pods to move
    moves: int

    @property
    def message(self) -> str:
        return f"It waits only for how cards are partitioned: another MIG layout would make room for {self.resource}."

    @property
    def fix(self) -> str:
        if self.moves:
            return "Run `gpuquota layout`. Running pods would have to move, which --max-moves allows."
        return "Run `gpuquota layout` for the new layout. No running pod has to move."


def find_mismatches(
    snapshot: Snapshot, inventory: Inventory, now: float, pods: Iterable[Pod] | None = None
) -> Iterator[Mismatch]:
    """Each pod is judged alone: some node could hold it beside all that runs there, if partitioned anew."""
    asking = list(filter(asks_for_layout, filter(is_created, snapshot.pods) if pods is None else pods))
    if not asking:
        return
    hosts = Hosts(snapshot)
    changeable = sorted((each for each in hosts.by_name.values() if each.partitioning), key=_moves)
    if not changeable:
        return
    found: dict[Hashable, Host | None] = {}
    for each in find_waiting(asking, hosts, snapshot, inventory, now).pods:
        if each.fits_now or lacks_more_everywhere(each.pod):
            continue
        is_crowded = lacks_more_everywhere(each.pod, where_selected=True)
        if (key := (id(each.needs), each.wishes, is_crowded)) not in found:
            # A node that it selects only once it is partitioned anew may still have room.
            open_ones = (
                host for host in changeable if not (is_crowded and each.wishes.could_be_bound(host.as_it_is))
            )
            found[key] = next((host for host in open_ones if _would_make_room(host, each, hosts)), None)
        if host := found[key]:
            yield Mismatch(each.pod, " and ".join(devices_in(each.needs)), host.name, _moves(host))


def _moves(host: Host) -> int:
    return len(host.residents)


def _would_make_room(host: Host, waiting: WaitingPod, hosts: Hosts) -> bool:
    now = host.as_it_is
    if not _has_unused_slices(host):
        return False
    if waiting.wishes.accepts(now) and now.holds(devices_in(waiting.needs)):
        return False  # it has the devices, and lacks something else
    return any(_holds_all(room, waiting, hosts) for room in host.partitioned_anew)


def _has_unused_slices(host: Host) -> bool:
    """A quick way to pass over a full node."""
    now = host.partitioning
    if now is None or any(count > 0 for count in devices_in(host.as_it_is.free).values()):
        return now is not None
    return not all(each in now.geometry.layouts for each in now.cards) or len(set(now.cards)) > 1


def _holds_all(room: NodeRoom, waiting: WaitingPod, hosts: Hosts) -> bool:
    if not waiting.wishes.accepts(room):
        return False
    together = Counter(waiting.needs)
    for _, needs in room.host.residents:
        together.update(needs)
    return room.holds(together) and all(hosts.wishes(pod).accepts(room) for pod, _ in room.host.residents)
