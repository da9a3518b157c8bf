"""Finds the best solution: solve with nodes pooled, pack, and pool fewer wherever the packing fails."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count

from gpuquota.layout.packing import pack
from gpuquota.layout.puzzle import Puzzle
from gpuquota.layout.solution import Bin, Solution, served_in
from gpuquota.model.errors import GpuquotaError

_MOST_SINGLED_OUT = 8  # from one bin in one round; more are split in halves


@dataclass(frozen=True)
class SearchResult:
    solution: Solution
    proven: bool  # that none is better
    most_served: int | None  # no solution that serves the higher priorities as well serves more


def search(puzzle: Puzzle, seconds_left: Callable[[], float], gap: float = 0.0) -> SearchResult:
    """With a `gap`, it stops at a solution that is within that fraction of the best."""
    if not find_spec("highspy"):
        raise GpuquotaError(
            "the image leaves out the solver that `layout` needs; run `pip install .` in a clone"
        )
    # Imported here: the solver is large, and only this command needs it.
    from gpuquota.layout.program import Program

    as_they_are = Bin({name: each[0] for name, each in puzzle.choices.items()}, Counter(), Counter())
    best, _ = pack(puzzle, [as_they_are])
    assert best  # no pod has to move
    if not puzzle.groups or not puzzle.choices:
        return SearchResult(best, True, 0)
    blocks, numbers, most = dict.fromkeys(puzzle.choices, 0), count(1), None
    while seconds_left() > 0 and (sketch := Program(puzzle, blocks).solve(seconds_left, gap)):
        solution, failed = pack(puzzle, sketch.bins)
        if solution and solution.score > best.score:
            best = solution
        if not sketch.proven:
            break
        most = served_in(puzzle, sketch.score)
        if best.score >= sketch.score or (gap and served_in(puzzle, best.score) >= most * (1 - gap)):
            return SearchResult(best, not gap, most)
        sizes = Counter(blocks.values())
        # Nodes are split by block, since one bin has only those of a block that made the same choice.
        pooled = [names for names in failed if sizes[blocks[names[0]]] > 1]
        if not pooled:
            break
        for names in pooled:
            halves = (next(numbers), next(numbers))
            for place, name in enumerate(names):
                few = len(names) <= _MOST_SINGLED_OUT
                blocks[name] = next(numbers) if few else halves[place * 2 // len(names)]
    return SearchResult(best, False, most)
