"""The pods that a layout could serve, and why the other waiting pods are left out."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from gpuquota.fleet.inventory import Inventory
from gpuquota.layout.budgets import Budgets, is_created, lacks_a_key
from gpuquota.layout.hardware import depends_on_layout
from gpuquota.layout.hosts import Hosts, Needs, Wishes, devices_in, is_live
from gpuquota.model.pods import Pod
from gpuquota.model.snapshot import Snapshot

_MOST_MISSING = 1000  # of one workload
# The scheduler's complaints about things that are checked here too.
_UNDERSTOOD = re.compile(
    r"Insufficient |Too many pods|node affinity/selector|NodeAffinity|taint|unschedulable"
)
_SELECTOR = re.compile(r"node affinity/selector|NodeAffinity")
_NO_ROOM = re.compile(r"Insufficient |Too many pods")
_SHORT = re.compile(r"(\d+) Insufficient (\S*[^\s.,])")
_TALLY = re.compile(r"^(0/\d+ nodes are available[:.]? ?|no nodes available to schedule pods)")
_COMPLAINT = re.compile(r"(?:^|, )(\d+) ([^,]+)")


@dataclass(frozen=True, slots=True)
class WaitingPod:
    pod: Pod  # for one that a workload cannot create yet, with the workload's name
    needs: Needs
    wishes: Wishes
    priority: int
    fits_now: bool


@dataclass(frozen=True)
class Waiting:
    pods: list[WaitingPod]  # highest priority first, then oldest
    ignored: list[tuple[Pod, str]]
    budgets: Budgets


def asks_for_layout(pod: Pod) -> bool:
    """Whether it has no node, and asks for a GPU whose number a layout decides."""
    return not pod.node and is_live(pod) and any(map(depends_on_layout, pod.spec.cost))


def lacks_more_everywhere(pod: Pod, where_selected: bool = False) -> bool:
    """Whether the scheduler found every node short of something else too. It sees pods without GPUs.

    `where_selected` leaves out the nodes that it turned down for another reason than room.
    """
    if not (tally := re.match(r"0/(\d+) nodes", pod.unschedulable)):
        return False
    message, nodes = _complaints(pod), int(tally[1])
    if where_selected:
        nodes -= sum(int(count) for count, text in _COMPLAINT.findall(message) if not _NO_ROOM.match(text))
    return any(int(count) >= nodes and not depends_on_layout(name) for count, name in _SHORT.findall(message))


def _complaints(pod: Pod) -> str:
    return _TALLY.sub("", pod.unschedulable.partition(" preemption:")[0])


def missing_pods(snapshot: Snapshot) -> Iterator[Pod]:
    """A profile that no node has ever offered has no key, so pods for it are refused and never get to wait."""
    for workload in snapshot.workloads:
        for _, spec in workload.templates if workload.missing_pods else ():
            pod = Pod(replace(workload.meta, uid=""), spec)
            if asks_for_layout(pod) and lacks_a_key(snapshot.quotas, pod):
                yield from [pod] * min(workload.missing_pods or 0, _MOST_MISSING)


def find_waiting(
    pods: Iterable[Pod],
    hosts: Hosts,
    snapshot: Snapshot,
    inventory: Inventory,
    now: float,
    also_asked: Iterable[str] = (),
) -> Waiting:
    """`pods` ask for a layout. `also_asked` are names that running pods would ask for after the change."""
    candidates, ignored = [], []
    places: dict[Hashable, tuple[bool, bool]] = {}
    priorities = {each.meta.name: each.value for each in snapshot.priority_classes}
    for pod in sorted(pods, key=lambda each: _turn(each, _priority(each, priorities))):
        needs, wishes = hosts.needs(pod), hosts.wishes(pod)
        if (key := (id(needs), wishes)) not in places:
            places[key] = _places(hosts, needs, wishes)
        fits_now, fits_later = places[key]
        reason = _other_reason(pod, needs, hosts, fits_now)
        if not reason and not (fits_now or fits_later):
            reason = "no node that it may run on could hold it, under any layout that can be chosen"
        if reason:
            ignored.append((pod, reason))
        else:
            candidates.append(WaitingPod(pod, needs, wishes, _priority(pod, priorities), fits_now))
    asked = {*also_asked, *(name for each in candidates for name in devices_in(each.needs))}
    budgets = Budgets(snapshot, inventory, now, (each.pod for each in candidates), asked)
    admitted = []
    for each in candidates:
        if budgets.take(each.pod):
            admitted.append(each)
        else:
            ignored.append((each.pod, "it does not fit a budget or quota"))
    return Waiting(admitted, ignored, budgets)


def _priority(pod: Pod, classes: Mapping[str, int]) -> int:
    """A manifest or a template has only its class's name."""
    return pod.spec.scheduling.priority or classes.get(pod.spec.priority_class, 0)


def _turn(pod: Pod, priority: int) -> tuple[bool, int, float, str, str]:
    """Pods that exist have their charge, whatever comes later."""
    meta = pod.meta
    return not is_created(pod), -priority, meta.created or 0, meta.namespace, meta.name


def _places(hosts: Hosts, needs: Needs, wishes: Wishes) -> tuple[bool, bool]:
    """Whether it fits on a node as it is; and whether on one that is emptied and partitioned anew."""
    every = hosts.by_name.values()
    if any(host.as_it_is.holds(needs) and wishes.accepts(host.as_it_is) for host in every):
        return True, True
    return False, any(
        wishes.accepts(room) and room.holds(needs) for host in every for room in host.partitioned_anew
    )


def _other_reason(pod: Pod, needs: Needs, hosts: Hosts, fits_now: bool) -> str:
    if pod.spec.scheduling.gated:
        return "a scheduling gate holds it"
    if pod.spec.claims:
        return "it also needs a DRA claim"
    if pod.detail and pod.detail.unfollowed:
        return f"where it may run depends on {pod.detail.unfollowed}, which is not followed here"
    if hosts.neighbours.depends_on_waiting_pods(pod):
        return "its pod affinity or anti-affinity depends on pods that have no node yet"
    message = _complaints(pod)
    # Under the single strategy a pod selects its profile, so the complaint is about the selector.
    about_gpus = any(name in message for name in devices_in(needs)) or _SELECTOR.search(message)
    understood = all(_UNDERSTOOD.search(text) for _, text in _COMPLAINT.findall(message))
    if message and (not about_gpus or (fits_now and not understood)):
        return "the scheduler gives another reason"
    return ""
