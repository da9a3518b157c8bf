"""From a snapshot to advice: which nodes to partition anew, and where each pod then has a place."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from gpuquota.fleet.inventory import Inventory
from gpuquota.fleet.placements import CardLayout
from gpuquota.layout.cards_after import cards_after
from gpuquota.layout.contention import contested_nodes
from gpuquota.layout.costs import ProductPrice, node_costs
from gpuquota.layout.hardware import Partitioning, resource_of
from gpuquota.layout.hosts import Host, Hosts
from gpuquota.layout.moves import PodMove, Sizes, find_moves
from gpuquota.layout.puzzle import PodRole, Puzzle, build_puzzle
from gpuquota.layout.search import search
from gpuquota.layout.solution import Solution, served_in
from gpuquota.layout.waiting import Waiting, asks_for_layout, find_waiting, missing_pods
from gpuquota.model.pods import Pod
from gpuquota.model.snapshot import Snapshot

# What more moves would gain is only a hint. It gets this long, or twice what the advice took.
_HINT_SECONDS = 2.0
_KEPT_FOR_THE_HINT = 0.2  # of the time limit


@dataclass(frozen=True)
class LayoutSettings:
    max_moves: int | None = 0  # None: any number
    seconds: float = 10.0
    namespace: str | None = None  # only its waiting pods are served
    sizes: Sizes | None = None  # given when right-sizing, which makes free nodes and cards a goal
    price_of: ProductPrice = lambda _product: None


@dataclass(frozen=True)
class NodeChange:
    host: Host
    before: Partitioning
    cards: tuple[CardLayout, ...]  # afterwards
    option: str | None  # the one profile of all its cards, unless the strategy is mixed
    moves: tuple[PodMove, ...]


@dataclass(frozen=True)
class Gain:
    """What would be served with more moves."""

    max_moves: int
    served: int


@dataclass(frozen=True)
class Freed:
    """What right-sizing frees, beyond what is free without it. Cards are counted by product."""

    cards: Mapping[str, int]
    nodes: int
    cards_in_nodes: Mapping[str, int]
    emptied: list[NodeChange]  # nodes that its GPU pods leave for good
    already_empty: list[Host]


@dataclass(frozen=True)
class Advice:
    waiting: Waiting
    served: list[tuple[Pod, str]]  # with a node that has a place for it
    moved: list[tuple[PodMove, str]]
    changes: list[NodeChange]
    proven: bool  # that no advice is better
    more_at_most: int | None  # how many more pods the best advice could serve, if that is known
    gain: Gain | None
    gain_known: bool  # False: time ran out before it was settled whether more moves would serve more
    freed: Freed | None
    contested: list[str]  # nodes where the scheduler could give a place to another pod than planned
    left_alone: list[tuple[Host, str]]


def advise(
    snapshot: Snapshot, inventory: Inventory, now: float, settings: LayoutSettings, clock: Callable[[], float]
) -> Advice:
    """`clock` is monotonic, and serves only the time limit."""
    hosts, sizes, release = Hosts(snapshot), settings.sizes or {}, settings.sizes is not None
    asking = (*filter(asks_for_layout, snapshot.pods), *missing_pods(snapshot))
    pods = (each for each in asking if settings.namespace in (None, each.meta.namespace))
    waiting = find_waiting(pods, hosts, snapshot, inventory, now, map(resource_of, sizes.values()))
    moves, stuck = find_moves(hosts, waiting.budgets, sizes)
    costs = node_costs(hosts, settings.price_of)
    puzzle = build_puzzle(hosts, waiting.pods, moves, settings.max_moves, release, costs)

    start = clock()

    def until(seconds: float) -> Callable[[], float]:
        return lambda: start + min(seconds, settings.seconds) - clock()

    could_move_more = bool(moves) and settings.max_moves is not None
    seconds_left = until(settings.seconds * (1 - _KEPT_FOR_THE_HINT * could_move_more))
    # What is free without right-sizing comes first: it is quick, and the savings cannot be stated without it.
    usual = search(build_puzzle(hosts, waiting.pods, {}, 0, True), seconds_left) if release else None
    result = search(puzzle, seconds_left)
    solution = result.solution
    needed = sum(each.moves for each in solution.choices.values())
    if moves and result.proven and needed != settings.max_moves:
        # Of equally good answers, which one the solver finds depends on the limit. Moves to spare must not change it.
        exact = build_puzzle(hosts, waiting.pods, moves, needed, release, costs)
        if (again := search(exact, seconds_left).solution).score == solution.score:
            puzzle, solution = exact, again
    took = clock() - start
    gain, gain_known = None, True
    if could_move_more and served_in(puzzle, solution.score) < len(waiting.pods):
        unlimited = build_puzzle(hosts, waiting.pods, moves, None, False)
        gain, gain_known = _gain(
            unlimited, solution, settings.max_moves or 0, until(took + max(_HINT_SECONDS, 2 * took))
        )

    changes = list(_changes(hosts, puzzle, solution))
    served, moved = _places(puzzle, solution)
    reasons = ((host, host.left_alone or stuck.get(name, "")) for name, host in hosts.by_name.items())
    return Advice(
        waiting,
        served,
        moved,
        changes,
        result.proven and (usual is None or usual.proven),
        result.more_at_most,
        gain,
        gain_known,
        _freed(hosts, solution, usual.solution) if usual else None,
        contested_nodes(puzzle, solution, {each.host.name: each.cards for each in changes}),
        [each for each in reasons if each[1]],
    )


def _gain(
    unlimited: Puzzle, best: Solution, allowed: int, seconds_left: Callable[[], float]
) -> tuple[Gain | None, bool]:
    result, levels = search(unlimited, seconds_left, roughly=True), len(unlimited.priorities)
    if result.solution.score[:levels] <= best.score[:levels]:
        return None, result.more_at_most == 0
    moves = sum(each.moves for each in result.solution.choices.values())
    # With no more moves than were allowed, it only shows that the advice was cut short.
    return Gain(moves, served_in(unlimited, result.solution.score)) if moves > allowed else None, True


def _changes(hosts: Hosts, puzzle: Puzzle, solution: Solution) -> Iterator[NodeChange]:
    for name, choice in sorted(solution.choices.items()):
        host = hosts.by_name[name]
        if choice.changed and choice.room and host.partitioning:
            cards = cards_after(puzzle, choice, solution.pods.get(name, Counter()), host.partitioning)
            yield NodeChange(host, host.partitioning, cards, choice.room.option, choice.leaving)


def _places(puzzle: Puzzle, solution: Solution) -> tuple[list[tuple[Pod, str]], list[tuple[PodMove, str]]]:
    """Of alike pods that wait, the oldest are served, as the scheduler would."""
    leaving = {id(move.pod): move for choice in solution.choices.values() for move in choice.leaving}
    queues = [
        iter(group.pods if group.role is PodRole.WAITING else [p for p in group.pods if id(p) in leaving])
        for group in puzzle.groups
    ]
    placed = [
        (next(queues[number]), name)
        for name, counts in sorted(solution.pods.items())
        for number in counts.elements()
        if puzzle.groups[number].role is not PodRole.SPARE
    ]
    return (
        [(pod, name) for pod, name in placed if id(pod) not in leaving],
        [(leaving[id(pod)], name) for pod, name in placed if id(pod) in leaving],
    )


def _freed(hosts: Hosts, solution: Solution, usual: Solution) -> Freed:
    cards: Counter[str] = Counter()
    in_nodes: Counter[str] = Counter()
    for sign, each in ((1, solution), (-1, usual)):
        for name, choice in each.choices.items():
            if now := hosts.by_name[name].partitioning:
                cards[now.product] += sign * (choice.released + each.spare_cards.get(name, 0))
                in_nodes[now.product] += sign * choice.released
    released = [hosts.by_name[name] for name, choice in sorted(solution.choices.items()) if choice.released]
    emptied = (
        NodeChange(host, now, now.cards, None, solution.choices[host.name].leaving)
        for host in released
        if host.residents and (now := host.partitioning)
    )
    return Freed(
        cards if cards.total() > 0 else {},
        max(0, len(released) - sum(each.released > 0 for each in usual.choices.values())),
        in_nodes if in_nodes.total() > 0 else {},
        list(emptied),
        [host for host in released if not host.residents],
    )
