"""Gives each pod of a sketch a node. What comes out is checked in whole numbers, and so can be promised."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gpuquota.fleet.placements import CardLayout
from gpuquota.layout.hardware import profile_of, resource_of
from gpuquota.layout.puzzle import Choice, PodGroup, PodRole, Puzzle
from gpuquota.layout.repair import repaired
from gpuquota.layout.solution import Bin, Packing, Solution, choice_score, pod_score


@dataclass(eq=False)
class _Load:
    """A node while it is being filled."""

    name: str
    choice: Choice
    free: dict[str, int] = field(init=False)
    pods: Counter[int] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.free = dict(self.choice.free)

    def room_for(self, group: PodGroup) -> int:
        needs = group.needs_on(self.choice.geometry)
        return min(left // needs[name] for name, left in self.free.items() if name in needs)

    def add(self, number: int, group: PodGroup, count: int) -> int:
        """As many as fit, of that many. Returns how many that was."""
        if not count or number not in self.choice.takes or not (count := min(count, self.room_for(group))):
            return 0
        self.pods[number] += count
        for name, need in group.needs_on(self.choice.geometry).items():
            if name in self.free:
                self.free[name] -= need * count
        return count


def pack(puzzle: Puzzle, bins: Iterable[Bin]) -> Packing:
    groups, failed = puzzle.groups, []
    loads: list[_Load] = []
    for each in bins:
        loads += (own := _filled(groups, each))
        if _placed(own) != each.pods:
            failed.append(list(each.nodes))

    short = {name for names in failed for name in names}
    filled = {e.name: (e.choice, e.pods.copy()) for e in loads if e.choice.changed or e.name in short}

    # What did not fit may fit elsewhere, and so may pods that the sketch left out.
    lifted, placed = Counter(number for load in loads for number in load.choice.lifts), _placed(loads)
    for number in sorted(range(len(groups)), key=lambda each: _rank(groups[each])):
        group = groups[number]
        wanted = {PodRole.WAITING: len(group.pods), PodRole.SPARE: 1 << 30}.get(group.role, lifted[number])
        left = wanted - placed[number]
        for load in loads if left else ():
            left -= load.add(number, group, left)
        for place, load in enumerate(loads if left and group.role is not PodRole.SPARE else ()):
            if left and (changed := _partitioned_anew(puzzle, load, number)):
                loads[place] = changed
                left -= changed.add(number, group, left)
        if left and group.role in (PodRole.MOVING, PodRole.RESIZED):
            return Packing(None, failed, filled)
    return Packing(_solution(puzzle, loads), failed, filled)


def _placed(loads: Iterable[_Load]) -> Counter[int]:
    placed: Counter[int] = Counter()
    for load in loads:
        placed.update(load.pods)
    return placed


def _rank(group: PodGroup) -> tuple[int, int, int]:
    """Pods that must have a place; then by priority, the smallest first."""
    return {PodRole.WAITING: 1, PodRole.SPARE: 2}.get(group.role, 0), -group.priority, group.size


def _partitioned_anew(puzzle: Puzzle, load: _Load, number: int) -> _Load | None:
    """The node with a new layout, if that moves no pod and holds its pods and one more."""
    for choice in () if load.choice.changed or load.choice.lifts else puzzle.choices[load.name]:
        if choice.changed and not choice.lifts and number in choice.takes:
            new = _Load(load.name, choice)
            kept = all(
                new.add(each, puzzle.groups[each], count) == count for each, count in load.pods.items()
            )
            if kept and new.room_for(puzzle.groups[number]):
                return new
    return None


def _solution(puzzle: Puzzle, loads: list[_Load]) -> Solution:
    groups, choices = puzzle.groups, {}
    for load in loads:
        # A node that got no pod need not change.
        in_vain = load.choice.changed and not (load.pods or load.choice.lifts)
        choices[load.name] = puzzle.choices[load.name][0] if in_vain else load.choice
    scores = [choice_score(puzzle, each) for each in (Choice(frozenset(), ()), *choices.values())]
    for number, count in _placed(loads).items():
        scores.append(tuple(each * count for each in pod_score(puzzle, groups[number])))
    spare = [number for number, each in enumerate(groups) if each.role is PodRole.SPARE]
    return Solution(
        choices,
        {each.name: each.pods for each in loads if each.pods},
        {load.name: load.pods[number] for number in spare for load in loads},
        tuple(map(sum, zip(*scores, strict=True))),
    )


def _filled(groups: list[PodGroup], sketched: Bin) -> list[_Load]:
    def checked(dealt: Iterable[Mapping[int, int]]) -> list[_Load]:
        loads = [_Load(name, choice) for name, choice in sketched.nodes.items()]
        for load, pods in zip(loads, dealt, strict=True):
            for number in sorted(pods, key=lambda each: _rank(groups[each])):
                load.add(number, groups[number], pods[number])
        return loads

    dealt = _deal(groups, sketched) if sketched.pods else [Counter() for _ in sketched.nodes]
    if _placed(loads := checked(dealt)) == sketched.pods:
        return loads
    numbers, limits = list(sketched.pods), [dict(each.free) for each in sketched.nodes.values()]
    resources, geometry = sorted({name for each in limits for name in each}), loads[0].choice.geometry
    better = repaired(
        [[groups[number].needs_on(geometry).get(name, 0) for name in resources] for number in numbers],
        [[each.get(name, 0) for name in resources] for each in limits],
        [[each[number] for number in numbers] for each in dealt],
    )
    return checked(dict(zip(numbers, each, strict=True)) for each in better)


def _deal(groups: list[PodGroup], sketched: Bin) -> list[Counter[int]]:
    """Every pod to a node, even if that overfills it. Pods of one device each always get their device.

    The instances are arranged on all the bin's cards together, and a node is dealt a card when it needs one.
    """
    choices = list(sketched.nodes.values())
    free, blank = [Counter(dict(each.free)) for each in choices], [each.cards for each in choices]
    stock: Counter[CardLayout] = Counter()
    if geometry := choices[0].geometry:
        wanted: Counter[str] = Counter()
        for number, count in sketched.pods.items():
            wanted.update({profile_of(name): each * count for name, each in groups[number].devices.items()})
        stock.update(geometry.arrange(wanted, sum(blank)) or ())

    def deal_cards(node: int, group: PodGroup) -> bool:
        for name, count in group.devices.items():
            while free[node][name] < count:
                cards = [each for each in +stock if profile_of(name) in dict(each)] if blank[node] else []
                if not cards:
                    return False
                card = max(cards, key=lambda each: dict(each)[profile_of(name)])
                stock[card] -= 1
                blank[node] -= 1
                free[node].update({resource_of(profile): each for profile, each in card})
        return True

    def order(node: int, group: PodGroup) -> tuple[float, int]:
        """A pod of several devices takes the closest fit. Others go where most CPU is left for each device."""
        devices = sum(free[node][name] for name in group.devices) + blank[node]
        if sum(group.devices.values()) > 1:
            return devices + (1 << 20) * (devices < sum(group.devices.values())), node
        copies = (free[node][name] / group.needs[name] for name in choices[node].tight if name in group.needs)
        return -min(copies, default=1 << 20) / max(1, devices), node

    dealt: list[Counter[int]] = [Counter() for _ in choices]
    hardest = sorted(sketched.pods, key=lambda each: (sum(groups[each].devices.values()), groups[each].size))
    for number in reversed(hardest):
        group, left = groups[number], sketched.pods[number]
        heap = sorted(order(node, group) for node in range(len(choices)))
        while heap and left:
            if deal_cards(node := heapq.heappop(heap)[1], group):
                free[node].subtract(group.needs)
                dealt[node][number] += 1
                left -= 1
                heapq.heappush(heap, order(node, group))
        for extra in range(left):
            dealt[(number + extra) % len(choices)][number] += 1
    return dealt
