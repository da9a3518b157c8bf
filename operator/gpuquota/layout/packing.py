"""Gives each pod of a sketch a node. What comes out is checked in whole numbers, and so can be promised."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuquota.fleet.placements import CardLayout
from gpuquota.layout.hardware import profile_of, resource_of
from gpuquota.layout.puzzle import Choice, PodGroup, PodRole, Puzzle
from gpuquota.layout.solution import Bin, Solution, choice_score, pod_score


@dataclass(eq=False)
class _Load:
    """A node while it is being filled."""

    name: str
    choice: Choice
    free: Counter[str] = field(init=False)
    blank: int = field(init=False)  # cards that have no layout yet
    pods: Counter[int] = field(default_factory=Counter)
    instances: Counter[str] = field(default_factory=Counter)  # that its pods take, by profile

    def __post_init__(self) -> None:
        self.free, self.blank = Counter(dict(self.choice.free)), self.choice.cards

    def has_host_room(self, group: PodGroup) -> bool:
        return all(group.needs.get(name, 0) <= self.free[name] for name in self.choice.tight)

    def may_hold(self, group: PodGroup) -> bool:
        return bool(self.blank) or all(count <= self.free[name] for name, count in group.devices.items())

    def cards_for(self, group: PodGroup, stock: Counter[CardLayout]) -> list[CardLayout] | None:
        """The cards that it must be dealt from the stock to hold one more pod; None if there are too few."""
        short = {name: count - self.free[name] for name, count in group.devices.items()}
        dealt: list[CardLayout] = []
        for name in short:
            profile = profile_of(name)
            while short[name] > 0:
                left = [each for each, n in stock.items() if profile in dict(each) and n > dealt.count(each)]
                if not left or len(dealt) == self.blank:
                    return None
                dealt.append(max(left, key=lambda each: dict(each)[profile]))
                for each, count in dealt[-1]:
                    if resource_of(each) in short:
                        short[resource_of(each)] -= count
        return dealt

    def holds_somehow(self, group: PodGroup) -> bool:
        """With any layout, whatever it was dealt."""
        if not (geometry := self.choice.geometry):
            return all(count <= self.free[name] for name, count in group.devices.items())
        wanted = self.instances + Counter({profile_of(name): n for name, n in group.devices.items()})
        return geometry.holds(wanted, self.choice.cards)

    def deal(self, cards: list[CardLayout]) -> None:
        self.blank -= len(cards)
        for layout in cards:
            self.free.update({resource_of(profile): count for profile, count in layout})

    def add(self, number: int, group: PodGroup) -> None:
        self.pods[number] += 1
        self.free.subtract(group.needs)
        self.instances.update({profile_of(name): count for name, count in group.devices.items()})

    def order(self, group: PodGroup) -> tuple[float, ...]:
        """Lower is tried first. A pod of several devices takes the closest fit; others go where most CPU is left."""
        devices = sum(self.free[name] for name in group.devices)
        needed = (self.free[name] / group.needs[name] for name in self.choice.tight if name in group.needs)
        copies = min(needed, default=float("inf"))
        if sum(group.devices.values()) > 1:
            return devices + self.blank, -copies
        return -copies / max(1, devices + self.blank), -devices


def pack(puzzle: Puzzle, bins: Iterable[Bin]) -> tuple[Solution | None, list[list[str]]]:
    """The solution, unless a pod that must move has no place. Also the nodes of each bin that did not hold its pods."""
    groups, failed = puzzle.groups, []
    loads: list[_Load] = []
    for each in bins:
        own = [_Load(name, choice) for name, choice in each.nodes.items()]
        loads += own
        if not _fill_bin(groups, own, each):
            failed.append(_suspects(groups, own, each))

    # What did not fit may fit elsewhere, and so may pods that the sketch left out.
    lifted = Counter(number for load in loads for number in load.choice.lifts)
    placed = sum((load.pods for load in loads), Counter[int]())
    for number in sorted(range(len(groups)), key=lambda each: _rank(groups[each])):
        group = groups[number]
        wanted = {PodRole.WAITING: len(group.pods), PodRole.SPARE: 1 << 30}.get(group.role, lifted[number])
        left = wanted - placed[number]
        for load in loads if left else ():
            while (
                left
                and number in load.choice.takes
                and load.has_host_room(group)
                and load.holds_somehow(group)
            ):
                load.add(number, group)
                left -= 1
        if left and group.role in (PodRole.MOVING, PodRole.RESIZED):
            return None, failed

    # A node that got no pod need not change.
    choices = {
        each.name: each.choice
        if each.pods or each.choice.lifts or not each.choice.changed
        else puzzle.choices[each.name][0]
        for each in loads
    }
    scores = [choice_score(puzzle, each) for each in (Choice(frozenset(), ()), *choices.values())]
    for number, count in sum((load.pods for load in loads), Counter[int]()).items():
        scores.append(tuple(each * count for each in pod_score(puzzle, groups[number])))
    score = tuple(map(sum, zip(*scores, strict=True)))
    spare = [number for number, each in enumerate(groups) if each.role is PodRole.SPARE]
    spare_cards = {load.name: load.pods[number] for number in spare for load in loads}
    return Solution(
        choices, {each.name: each.pods for each in loads if each.pods}, spare_cards, score
    ), failed


def _rank(group: PodGroup) -> tuple[int, int]:
    return {PodRole.WAITING: 1, PodRole.SPARE: 2}.get(group.role, 0), -group.priority


def _fill_bin(groups: list[PodGroup], loads: list[_Load], sketched: Bin) -> bool:
    stock, complete = Counter(sketched.layouts), True

    def hardest_first(number: int) -> tuple[object, ...]:
        group = groups[number]
        return (
            -sum(group.devices.values()),
            group.role is PodRole.SPARE,
            -group.needs.get("cpu", 0),
            _rank(group),
        )

    for number in sorted(sketched.pods, key=hardest_first):
        group, left = groups[number], sketched.pods[number]
        heap = [(load.order(group), place) for place, load in enumerate(loads) if load.may_hold(group)]
        heapq.heapify(heap)
        while heap and left:
            place = heapq.heappop(heap)[1]
            load = loads[place]
            if load.has_host_room(group) and (cards := load.cards_for(group, stock)) is not None:
                stock.subtract(cards)
                load.deal(cards)
                load.add(number, group)
                left -= 1
                heapq.heappush(heap, (load.order(group), place))
        complete &= not left
    return complete


def _suspects(groups: list[PodGroup], loads: list[_Load], sketched: Bin) -> list[str]:
    """The nodes that have a device for a pod that was left over, and lack something else. Failing those, all."""
    placed = sum((load.pods for load in loads), Counter[int]())
    over = [groups[number] for number in sketched.pods - placed]
    blocked = [
        load.name
        for load in loads
        if any(load.may_hold(each) and not load.has_host_room(each) for each in over)
    ]
    return blocked or [load.name for load in loads]
