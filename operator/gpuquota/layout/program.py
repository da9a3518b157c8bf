"""The puzzle as an integer program, solved by HiGHS one goal after another.

The nodes of a block are pooled: pods need to fit only in their sum. That is small and quick, and promises no
less than the truth. With a block for each node it is the truth.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

import highspy

from gpuquota.layout.puzzle import Choice, PodRole, Puzzle
from gpuquota.layout.solution import Bin, Score, Sketch, choice_score, pod_score

_Sum = dict[int, float]  # coefficients by variable
_ROUGH_GAP = 0.05


@dataclass
class _Pool:
    choices: list[tuple[int, Choice]] = field(default_factory=list)  # with how many nodes make each
    pods: dict[int, int] = field(default_factory=dict)  # by group: how many go there
    least: Counter[int] = field(default_factory=Counter)


class Program:
    """Numbers in a `_Pool` and a `_Sum` are those of variables."""

    def __init__(
        self,
        puzzle: Puzzle,
        blocks: Mapping[str, int],
        filled: Mapping[str, tuple[Choice, Counter[int]]] | None = None,
    ) -> None:
        """`filled` nodes keep their choice, and at least those pods."""
        self._filled = filled or {}
        self._puzzle = puzzle
        self._upper: list[float] = []
        self._rows: list[tuple[float, _Sum, float]] = []
        self._scores: list[tuple[int, Score]] = []
        self._pools: dict[Hashable, _Pool] = defaultdict(_Pool)
        self._nodes: list[tuple[list[str], list[tuple[int, Hashable, int]]]] = []
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for name, choices in puzzle.choices.items():
            alike[name if name in self._filled else (blocks[name], choices)].append(name)
        for names in alike.values():
            self._add_nodes(names, blocks[names[0]])
        for pool in self._pools.values():
            self._add_pool(pool)
        self._add_totals()

    def _variable(self, most: float) -> int:
        self._upper.append(most)
        return len(self._upper) - 1

    def _add_nodes(self, names: list[str], block: int) -> None:
        made: list[tuple[int, Hashable, int]] = []
        settled = self._filled.get(names[0])
        for place, choice in enumerate(self._puzzle.choices[names[0]]):
            if settled and choice is not settled[0]:
                continue
            # A node that is short of CPU is pooled only with its equals, or it would borrow the others'.
            key = (
                names[0] if settled else (block, choice.takes, choice.geometry, choice.tight and choice.free)
            )
            nodes = self._variable(len(names))
            self._pools[key].least = settled[1] if settled else Counter()
            self._pools[key].choices.append((nodes, choice))
            self._scores.append((nodes, choice_score(self._puzzle, choice)))
            made.append((nodes, key, place))
        self._rows.append((len(names), {nodes: 1 for nodes, *_ in made}, len(names)))
        self._nodes.append((names, made))

    def _add_pool(self, pool: _Pool) -> None:
        groups, first = self._puzzle.groups, pool.choices[0][1]
        for number in sorted(first.takes):
            is_spare = groups[number].role is PodRole.SPARE
            pool.pods[number] = self._variable(highspy.kHighsInf if is_spare else len(groups[number].pods))
            self._scores.append((pool.pods[number], pod_score(self._puzzle, groups[number])))
        self._rows += [
            (count, {pool.pods[number]: 1}, highspy.kHighsInf) for number, count in pool.least.items()
        ]
        needs = {pods: groups[number].needs_on(first.geometry) for number, pods in pool.pods.items()}
        free = {nodes: dict(choice.free) for nodes, choice in pool.choices}
        for name, _ in first.free:
            asked = {pods: each[name] for pods, each in needs.items() if name in each}
            had = {nodes: each[name] for nodes, each in free.items()}
            # Amounts of memory are far too large for the solver's tolerances.
            scale = max(asked.values()) if name in first.tight else 1
            self._at_most({k: v / scale for k, v in asked.items()} | {k: -v / scale for k, v in had.items()})
            # A pod runs on one node: four nodes with three cards each hold no pod of four.
            for size in sorted(set(asked.values()) - {1}):
                if any(each % size for each in had.values()):
                    whole = {pods: float(need // size) for pods, need in asked.items()}
                    self._at_most(whole | {nodes: -(count // size) for nodes, count in had.items()})

    def _add_totals(self) -> None:
        placed: dict[int, _Sum] = defaultdict(dict)
        lifted: dict[int, _Sum] = defaultdict(dict)
        moves: _Sum = {}
        for pool in self._pools.values():
            for number, pods in pool.pods.items():
                placed[number][pods] = 1
            for nodes, choice in pool.choices:
                moves[nodes] = choice.moves
                for number, count in Counter(choice.lifts).items():
                    lifted[number][nodes] = -count
        by_template: dict[Hashable, int] = {}
        for number, group in enumerate(self._puzzle.groups):
            if group.role is PodRole.WAITING:
                self._at_most(placed[number], len(group.pods))
            elif group.role is not PodRole.SPARE:
                self._rows.append((0, placed[number] | lifted[number], 0))
            if group.role is PodRole.RESIZED:
                if group.template not in by_template:
                    by_template[group.template] = self._variable(1)
                self._rows.append((0, lifted[number] | {by_template[group.template]: len(group.pods)}, 0))
        if self._puzzle.max_moves is not None:
            self._at_most(moves, self._puzzle.max_moves)

    def _at_most(self, terms: _Sum, limit: float = 0) -> None:
        self._rows.append((-highspy.kHighsInf, terms, limit))

    def solve(self, seconds_left: Callable[[], float], reached: Score, roughly: bool) -> Sketch | None:
        """None if time ran out before any answer. `reached` are the first goals' best values, where known."""
        highs, count = self._load(), len(self._upper)
        columns, levels = list(range(count)), len(self._puzzle.priorities)
        values: list[float] | None = None
        bound: list[int] = []
        for place in range(len(self._scores[0][1])):
            goal = {each: float(score[place]) for each, score in self._scores if score[place]}
            best, proven = reached[place] if place < len(reached) else 0, True
            if goal and place >= len(reached):
                if (seconds := seconds_left()) <= 0:
                    break
                gap = _ROUGH_GAP if roughly and place >= levels else 0.0
                highs.setOptionValue("time_limit", seconds)
                highs.setOptionValue("mip_rel_gap", gap)
                highs.changeColsCost(count, columns, [-goal.get(each, 0.0) for each in columns])
                if values:
                    highs.setSolution(count, columns, values)
                highs.run()
                if not (found := highs.getSolution()).value_valid:
                    break
                values = [float(round(each)) for each in found.col_value]
                best = round(sum(weight * values[each] for each, weight in goal.items()))
                proven = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal and not gap
            if proven and len(bound) == place:
                bound.append(best)
            if goal:
                highs.addRow(best - 0.5, highspy.kHighsInf, len(goal), list(goal), list(goal.values()))
        return self._sketch([int(each) for each in values], tuple(bound)) if values else None

    def _load(self) -> highspy.Highs:
        highs, count = highspy.Highs(), len(self._upper)  # type: ignore[no-untyped-call]
        highs.setOptionValue("output_flag", False)
        highs.addVars(count, [0.0] * count, self._upper)
        for column in range(count):
            highs.changeColIntegrality(column, highspy.HighsVarType.kInteger)
        for least, row, most in self._rows:
            terms = {each: weight for each, weight in row.items() if weight}
            highs.addRow(least, most, len(terms), list(terms), list(terms.values()))
        return highs

    def _sketch(self, values: list[int], bound: Score) -> Sketch:
        bins = {
            key: Bin({}, +Counter({number: values[each] for number, each in pool.pods.items()}))
            for key, pool in self._pools.items()
        }
        for names, made in self._nodes:
            # The last names stay as they are, so that changes go to the first.
            left = list(names)
            for nodes, key, place in made:
                for _ in range(values[nodes]):
                    name = left.pop()
                    bins[key].nodes[name] = self._puzzle.choices[name][place]
        return Sketch([each for each in bins.values() if each.nodes], bound)
