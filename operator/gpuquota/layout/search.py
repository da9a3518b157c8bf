"""Finds the best solution: solve with nodes pooled, pack, and pool fewer wherever the packing fails."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count

from gpuquota.layout.puzzle import PodRole, Puzzle
from gpuquota.layout.solution import Bin, Packing, Score, Solution, served_in
from gpuquota.model.errors import GpuquotaError

_MOST_SINGLED_OUT = 8  # from one bin in one round; more are split in halves


@dataclass(frozen=True)
class SearchResult:
    solution: Solution
    proven: bool  # that none is better
    more_at_most: int | None  # how many more pods the best one could serve; None if that is not known


def search(puzzle: Puzzle, seconds_left: Callable[[], float], roughly: bool = False) -> SearchResult:
    """`roughly`: as many pods must be served, but moves and changes may be a few too many."""
    if not find_spec("highspy"):
        raise GpuquotaError(
            "the image leaves out the solver that `layout` needs; run `pip install .` in a clone"
        )
    # Imported here: the solver is large, and only this command needs it.
    from gpuquota.layout.packing import pack
    from gpuquota.layout.program import Program

    def packings(first: Packing) -> Iterator[Packing]:
        """Keeps the nodes that were filled, and solves for the rest. That proves nothing, and finds good answers."""
        yield (packing := first)
        settled = -1
        while (
            sum(map(len, packing.failed)) > _MOST_SINGLED_OUT
            and len(packing.filled) > settled
            and seconds_left() > 0
        ):
            settled = len(packing.filled)
            if not (rest := Program(puzzle, blocks, packing.filled).solve(seconds_left, (), roughly=True)):
                return
            yield (packing := pack(puzzle, rest.bins))

    best = pack(puzzle, [Bin({name: each[0] for name, each in puzzle.choices.items()}, Counter())]).solution
    assert best  # no pod has to move
    wanted = {n for n, each in enumerate(puzzle.groups) if each.role in (PodRole.WAITING, PodRole.SPARE)}
    if not any(
        choice.takes & wanted or choice.released for each in puzzle.choices.values() for choice in each
    ):
        return SearchResult(best, True, 0)
    blocks, numbers, levels = dict.fromkeys(puzzle.choices, 0), count(1), len(puzzle.priorities)
    reached: Score = ()  # the first goals, in which `best` cannot be beaten
    most_served: Score = ()  # by priority; it still holds when a later round is cut short
    more = None
    while seconds_left() > 0 and (sketch := Program(puzzle, blocks).solve(seconds_left, reached, roughly)):
        first = pack(puzzle, sketch.bins)
        for packing in packings(first):
            if packing.solution and packing.solution.score > best.score:
                best = packing.solution
        pairs = enumerate(zip(best.score, sketch.bound, strict=False))
        reached = best.score[: next((i for i, (ours, most) in pairs if ours < most), len(sketch.bound))]
        if len(sketch.bound) >= levels:
            most_served = sketch.bound[:levels]
        if len(most_served) == levels and best.score[:levels][:-1] == most_served[:-1]:
            more = sum(most_served) - served_in(puzzle, best.score)
        if len(reached) == len(best.score) or (roughly and not first.failed):
            return SearchResult(best, not roughly, more)
        sizes = Counter(blocks.values())
        # Nodes are split by block, since one bin has only those of a block that made the same choice.
        pooled = [names for names in first.failed if sizes[blocks[names[0]]] > 1]
        if not pooled:
            break
        for names in pooled:
            halves, few = (next(numbers), next(numbers)), len(names) <= _MOST_SINGLED_OUT
            for place, name in enumerate(names):
                blocks[name] = next(numbers) if few else halves[place * 2 // len(names)]
    return SearchResult(best, False, more)
