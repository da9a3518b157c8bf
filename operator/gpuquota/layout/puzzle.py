"""The choice of layouts as a problem in numbers: groups of alike pods, and what can be done with each node."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

from gpuquota.fleet.placements import Geometry
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.layout.hardware import depends_on_layout, resource_of
from gpuquota.layout.hosts import Host, Hosts, Needs, NodeRoom, Wishes, devices_in
from gpuquota.layout.moves import PodMove
from gpuquota.layout.waiting import WaitingPod
from gpuquota.model.pods import Pod
from gpuquota.model.scheduling import ANYWHERE
from gpuquota.model.share import WHOLE


class PodRole(Enum):
    WAITING = "waiting"
    MOVING = "moving"  # must have a place if it is taken off its node
    RESIZED = "resized"  # likewise; and the pods of one template change together or not at all
    SPARE = "spare"  # no pods: whole cards that are kept free


@dataclass(eq=False)
class PodGroup:
    role: PodRole
    needs: Needs
    wishes: Wishes
    priority: int = 0
    template: Hashable = None
    pods: list[Pod] = field(default_factory=list)
    devices: Needs = field(init=False)

    def __post_init__(self) -> None:
        self.devices = devices_in(self.needs)


@dataclass(frozen=True)
class Choice:
    """One thing that can be done with a node. Nodes with equal choices are interchangeable."""

    takes: frozenset[int]  # the groups that may go there
    free: tuple[tuple[str, int], ...]  # no more of anything than pods could use
    tight: frozenset[str] = frozenset()  # what could run out before the devices do
    geometry: Geometry | None = None
    cards: int = 0  # that can have any layout
    lifts: tuple[int, ...] = ()  # the group of each pod that is taken off
    moves: int = 0  # those of them that count against the limit
    unowned: int = 0  # those of them that no controller would create again
    changed: bool = False
    released: int = 0  # its cards, if it is to hold no GPU pod
    room: NodeRoom | None = field(default=None, compare=False)
    leaving: tuple[PodMove, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Puzzle:
    groups: list[PodGroup]
    choices: Mapping[str, tuple[Choice, ...]]  # by node; the first leaves it as it is
    max_moves: int | None

    @cached_property
    def priorities(self) -> list[int]:
        return sorted({each.priority for each in self.groups if each.role is PodRole.WAITING}, reverse=True)


def build_puzzle(
    hosts: Hosts,
    waiting: Sequence[WaitingPod],
    moves: Mapping[int, PodMove],
    max_moves: int | None,
    release: bool,
) -> Puzzle:
    """`moves` has each running pod that may move, by its id. With `release`, free cards and nodes are a goal."""
    groups: dict[Hashable, int] = {}
    found: list[PodGroup] = []

    def join(pod: Pod, role: PodRole, needs: Needs, wishes: Wishes, apart: Hashable = None) -> int:
        priority = pod.spec.scheduling.priority if role is PodRole.WAITING else 0
        number = groups.setdefault((role, frozenset(needs.items()), wishes, apart), len(found))
        if number == len(found):
            found.append(PodGroup(role, needs, wishes, priority, apart))
        found[number].pods.append(pod)
        return number

    for each in waiting:
        join(each.pod, PodRole.WAITING, each.needs, each.wishes)
    # A node with DRA has no part in giving capacity back, not even as a place to move to.
    usable = (host for host in hosts.by_name.values() if not (release and host.has_dra))
    leavers = {host: _who_could_leave(host, moves, max_moves) for host in usable}
    group_of = {
        id(move): join(
            move.pod,
            PodRole.RESIZED if move.profile else PodRole.MOVING,
            move.needs,
            move.wishes,
            move.template,
        )
        for everyone, resized in leavers.values()
        for move in everyone or resized
    }
    if release:
        found.append(PodGroup(PodRole.SPARE, {DEFAULT_RESOURCE: 1}, Wishes(ANYWHERE)))
    measure = _Measure(found)

    def lifting(choice: Choice, leaving: list[PodMove]) -> Choice:
        return replace(
            choice,
            lifts=tuple(sorted(group_of[id(each)] for each in leaving)),
            moves=sum(not each.profile for each in leaving),
            unowned=sum(each.pod.meta.owner is None for each in leaving),
            leaving=tuple(leaving),
        )

    choices = {}
    for host, (everyone, resized) in leavers.items():
        own = [measure.choice(host.as_it_is)]
        if resized:
            own.append(lifting(measure.choice(host.without(each.pod for each in resized)), resized))
        if everyone is not None and host.partitioning:
            anew = (measure.choice(room) for room in host.partitioned_anew)
            own += [lifting(each, everyone) for each in anew if each.takes]
            if release:
                cards = len(host.partitioning.cards)
                own.append(lifting(Choice(frozenset(), (), changed=bool(everyone), released=cards), everyone))
        if own[1:] or own[0].takes:
            choices[host.name] = tuple(own)
    return Puzzle(found, choices, max_moves)


def _who_could_leave(
    host: Host, moves: Mapping[int, PodMove], max_moves: int | None
) -> tuple[list[PodMove] | None, list[PodMove]]:
    """All its GPU pods, if they may all go; and those that would restart anyway, on a smaller profile."""
    movable = [moves[id(pod)] for pod, _ in host.residents if id(pod) in moves]
    resized = [each for each in movable if each.profile]
    allowed = max_moves is None or len(movable) - len(resized) <= max_moves
    return movable if host.partitioning and allowed and len(movable) == len(host.residents) else None, resized


class _Measure:
    """Turns a NodeRoom into a Choice, leaving out what cannot matter, so that more nodes are alike."""

    def __init__(self, groups: Sequence[PodGroup]) -> None:
        self._groups = groups
        self._wishes: dict[Wishes, list[int]] = {}
        for number, group in enumerate(groups):
            if group.role is not PodRole.SPARE:
                self._wishes.setdefault(group.wishes, []).append(number)
        self._spare = [number for number, each in enumerate(groups) if each.role is PodRole.SPARE]
        self._label_keys = sorted({key for each in self._wishes for key in each.label_keys})
        self._barred = list({nodes for each in self._wishes for nodes in each.barred})
        self._takes: dict[Hashable, tuple[frozenset[int], dict[str, dict[str, tuple[int, int]]]]] = {}
        self._accepted: dict[Hashable, list[int]] = {}

    def choice(self, room: NodeRoom) -> Choice:
        if room.geometry:
            layouts = [
                {resource_of(name): n * room.cards for name, n in each} for each in room.geometry.layouts
            ]
        else:
            layouts = [{name: count for name, count in devices_in(room.free).items() if count > 0}]
        takes, per_device = self._taken_by(room, frozenset(name for each in layouts for name in each))
        wanted = {name for number in takes for name in self._groups[number].devices}
        free = {} if room.geometry else {name: count for name, count in layouts[0].items() if name in wanted}
        tight = set()
        for resource, amounts in per_device.items():
            most = max(
                sum(n * amounts[name][1] for name, n in each.items() if name in amounts) for each in layouts
            )
            free[resource] = min(left := room.left(resource), most)
            if left < most:
                tight.add(resource)
                # A device is of no use without the CPU for the least of its pods.
                for name, (least, _) in amounts.items():
                    if least and name in free:
                        free[name] = min(free[name], left // least)
        return Choice(
            takes,
            tuple(sorted(free.items())),
            frozenset(tight),
            room.geometry,
            room.cards,
            changed=room.changed,
            room=room,
        )

    def _taken_by(
        self, room: NodeRoom, offered: frozenset[str]
    ) -> tuple[frozenset[int], dict[str, dict[str, tuple[int, int]]]]:
        """The groups; and by resource and device, the least and the most that their pods need for one device."""
        host = room.host
        view = (
            tuple(map(room.labels.get, self._label_keys)),
            tuple(host.name in each for each in self._barred),
            (host.taints, room.share, room.changed, room.option, bool(host.partitioning)),
        )
        if view not in self._accepted:
            accepted = (numbers for wishes, numbers in self._wishes.items() if wishes.accepts(room))
            spare = self._spare if host.partitioning and room.share == WHOLE else []
            self._accepted[view] = [*(number for numbers in accepted for number in numbers), *spare]
        if (view, offered) not in self._takes:
            takes = frozenset(
                each for each in self._accepted[view] if self._groups[each].devices.keys() <= offered
            )
            self._takes[view, offered] = takes, _needs_per_device(self._groups[each] for each in takes)
        return self._takes[view, offered]


def _needs_per_device(some: Iterable[PodGroup]) -> dict[str, dict[str, tuple[int, int]]]:
    groups = list(some)
    found: dict[str, dict[str, tuple[int, int]]] = {}
    for resource in {name for each in groups for name in each.needs if not depends_on_layout(name)}:
        amounts = found[resource] = {}
        for group in groups:
            need = group.needs.get(resource, 0)
            for name, count in group.devices.items():
                low, high = need // count, -(-need // count)
                least, most = amounts.get(name, (low, high))
                amounts[name] = min(least, low), max(most, high)
    return found
