"""Where the scheduler could spoil a plan. It binds one pod at a time, and keeps no place for a later one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from gpuquota.fleet.placements import CardLayout
from gpuquota.layout.cards_after import totals
from gpuquota.layout.hardware import resource_of
from gpuquota.layout.hosts import Needs, NodeRoom, devices_in
from gpuquota.layout.puzzle import PodGroup, PodRole, Puzzle
from gpuquota.layout.solution import Solution


def contested_nodes(
    puzzle: Puzzle, solution: Solution, cards: Mapping[str, Sequence[CardLayout]]
) -> list[str]:
    """Nodes with a promised place that a pod with other needs could take first. `cards` are the changed nodes'."""
    groups = puzzle.groups
    rooms = {name: choice.room for name, choice in solution.choices.items() if choice.room}
    supply = {name: _supply(room, cards.get(name, ())) for name, room in rooms.items()}
    in_play = Counter(number for choice in solution.choices.values() for number in choice.lifts)
    in_play.update(
        {number: len(each.pods) for number, each in enumerate(groups) if each.role is PodRole.WAITING}
    )
    left_out = in_play - sum(solution.pods.values(), Counter[int]())
    offering = [name for name in rooms if supply[name]]
    allowed = cache(lambda wishes: [name for name in offering if wishes.could_be_bound(rooms[name])])
    within = cache(
        lambda wishes, devices: frozenset(n for n in allowed(wishes) if devices <= supply[n].keys())
    )
    reach = {each: within(groups[each].wishes, frozenset(groups[each].devices)) for each in in_play}

    def is_contested(name: str, promised: Counter[int]) -> bool:
        comers = [each for each in in_play if name in reach[each]]
        counted = [(groups[each], in_play[each]) for each in comers]
        if solution.choices[name].tight and comers[1:] and _could_run_out(rooms[name], supply[name], counted):
            return True
        for device in {device for each in promised for device in groups[each].devices}:
            rivals = [each for each in comers if device in groups[each].devices]
            if sum(in_play[each] * groups[each].devices[device] for each in rivals) <= supply[name][device]:
                continue
            unlike = len({(reach[each], tuple(groups[each].devices.items())) for each in rivals}) > 1
            # A moved pod's replacement is the newest, and so the last in the scheduler's queue.
            moved = any(each in promised and groups[each].role is not PodRole.WAITING for each in rivals)
            if unlike or (moved and any(left_out[each] for each in rivals)):
                return True
        return False

    return [name for name, promised in sorted(solution.pods.items()) if is_contested(name, promised)]


def _supply(room: NodeRoom, cards: Sequence[CardLayout]) -> Counter[str]:
    if room.geometry:
        return Counter({resource_of(profile): count for profile, count in totals(cards).items()})
    return +Counter(devices_in(room.free))


def _could_run_out(room: NodeRoom, supply: Needs, comers: list[tuple[PodGroup, int]]) -> bool:
    """Whether the hungriest of these pods could use up the CPU or the like before the devices."""
    for resource in {name for group, _ in comers for name in group.needs if name not in group.devices}:
        devices, asked = dict(supply), 0
        for group, count in sorted(comers, key=lambda each: -each[0].needs.get(resource, 0)):
            pods = min(count, *(devices[name] // each for name, each in group.devices.items()))
            devices |= {name: devices[name] - pods * each for name, each in group.devices.items()}
            asked += pods * group.needs.get(resource, 0)
        if asked > room.left(resource):
            return True
    return False
