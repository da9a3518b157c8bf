"""The choice of layouts as a problem in numbers: groups of alike pods, and what can be done with each node."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cache, cached_property

from gpuquota.fleet.placements import Geometry
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.layout.costs import Cost
from gpuquota.layout.hardware import depends_on_layout, profile_of, resource_of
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
    _needs_on: dict[Geometry, Needs] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.devices = devices_in(self.needs)

    @cached_property
    def size(self) -> int:
        """Roughly, to put groups in order: its slices, then its CPU."""
        slices = (int(profile_of(name)[0]) if profile_of(name)[0].isdecimal() else 7 for name in self.devices)
        return sum(map(int.__mul__, slices, self.devices.values())) * 10**9 + self.needs.get("cpu", 0)

    def needs_on(self, geometry: Geometry | None) -> Needs:
        """On cards that can have any layout, a device is so many of each scarce set of slices."""
        if geometry and geometry not in self._needs_on:
            slices = {
                _slices(index): sum(taken.get(profile_of(name), 0) * n for name, n in self.devices.items())
                for index, (_, taken) in enumerate(geometry.limits)
            }
            self._needs_on[geometry] = {**self.needs, **{name: n for name, n in slices.items() if n}}
        return self._needs_on[geometry] if geometry else self.needs


def _slices(index: int) -> str:
    return f"slices {index}"


@dataclass(frozen=True)
class Choice:
    """One thing that can be done with a node. Nodes with equal choices are interchangeable."""

    takes: frozenset[int]  # the groups that may go there
    free: tuple[tuple[str, int], ...]  # its devices or slices, and what is tight
    tight: frozenset[str] = frozenset()  # what could run out before the devices do
    geometry: Geometry | None = None
    cards: int = 0  # that can have any layout
    lifts: tuple[int, ...] = ()  # the group of each pod that is taken off
    moves: int = 0  # those of them that count against the limit
    unowned: int = 0  # those of them that no controller would create again
    changed: bool = False
    released: int = 0  # its cards, if it is to hold no GPU pod
    cost: Cost = (0, 0)  # of its cards, if they are partitioned anew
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
    costs: Mapping[str, Cost] | None = None,
) -> Puzzle:
    """`moves` has each running pod that may move, by its id. With `release`, free cards and nodes are a goal."""
    groups: dict[Hashable, int] = {}
    found: list[PodGroup] = []

    def join(
        pod: Pod, role: PodRole, needs: Needs, wishes: Wishes, apart: Hashable = None, priority: int = 0
    ) -> int:
        number = groups.setdefault((role, frozenset(needs.items()), wishes, apart, priority), len(found))
        if number == len(found):
            found.append(PodGroup(role, needs, wishes, priority, apart))
        found[number].pods.append(pod)
        return number

    for each in waiting:
        join(each.pod, PodRole.WAITING, each.needs, each.wishes, priority=each.priority)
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
            cost = costs[host.name] if costs else (0, 0)
            own += [lifting(replace(each, cost=cost), everyone) for each in anew if each.takes]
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
        self._accepted: dict[Hashable, frozenset[int]] = {}
        self._choices: dict[Hashable, Choice] = {}
        self._needs_per_device = cache(self._find_needs_per_device)

    def choice(self, room: NodeRoom) -> Choice:
        geometry, groups = room.geometry, self._groups
        if geometry:
            layouts = _most_devices(geometry, room.cards)
            free = {_slices(index): size * room.cards for index, (size, _) in enumerate(geometry.limits)}
        else:
            free = {name: count for name, count in devices_in(room.free).items() if count > 0}
            layouts = [free]
        offered = frozenset(name for each in layouts for name in each)
        accepted = self._accepted_by(room, offered)
        left = free | {name: room.left(name) for name in self._needs_per_device(accepted)}
        if (key := (accepted, geometry, frozenset(left.items()))) not in self._choices:
            takes = frozenset(
                number
                for number in accepted
                if all(
                    need <= left.get(name, need) for name, need in groups[number].needs_on(geometry).items()
                )
            )
            tight = frozenset(
                resource
                for resource, amounts in self._needs_per_device(takes).items()
                if any(
                    left[resource] < sum(n * amounts.get(name, 0) for name, n in e.items()) for e in layouts
                )
            )
            asked = {name for number in takes for name in groups[number].needs_on(geometry)}
            kept = tuple((name, left[name]) for name in sorted(tight | (asked & free.keys())))
            self._choices[key] = Choice(takes, kept, tight, geometry, room.cards)
        return replace(self._choices[key], changed=room.changed, room=room)

    def _accepted_by(self, room: NodeRoom, offered: frozenset[str]) -> frozenset[int]:
        """The groups that may go there, and whose devices it offers."""
        host = room.host
        view = (
            tuple(map(room.labels.get, self._label_keys)),
            tuple(host.name in each for each in self._barred),
            (host.taints, room.share, room.changed, room.option, bool(host.partitioning), offered),
        )
        if view not in self._accepted:
            accepted = (
                numbers for wishes, numbers in self._wishes.items() if offered and wishes.accepts(room)
            )
            spare = self._spare if host.partitioning and room.share == WHOLE else []
            every = (*(number for numbers in accepted for number in numbers), *spare)
            self._accepted[view] = frozenset(n for n in every if self._groups[n].devices.keys() <= offered)
        return self._accepted[view]

    def _find_needs_per_device(self, numbers: frozenset[int]) -> dict[str, dict[str, int]]:
        """By resource and device: the most that a pod of these groups needs for one such device."""
        found: dict[str, dict[str, int]] = {}
        for group in (self._groups[each] for each in numbers):
            for resource in (name for name in group.needs if not depends_on_layout(name)):
                amounts = found.setdefault(resource, {})
                for name, count in group.devices.items():
                    amounts[name] = max(amounts.get(name, 0), -(-group.needs[resource] // count))
        return found


@cache
def _most_devices(geometry: Geometry, cards: int) -> list[dict[str, int]]:
    return [{resource_of(name): count * cards for name, count in each} for each in geometry.layouts]
