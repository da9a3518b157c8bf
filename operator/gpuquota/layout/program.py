"""The puzzle as an integer program, solved by HiGHS one goal after another.

The nodes of a block are pooled: pods need to fit only in their sum. That is small and quick, and promises no
less than the truth. With a block for each node it is the truth.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import highspy

from gpuquota.fleet.placements import CardLayout
from gpuquota.layout.hardware import resource_of
from gpuquota.layout.puzzle import Choice, PodRole, Puzzle
from gpuquota.layout.solution import Bin, Score, Sketch, choice_score, pod_score

_Sum = dict[int, float]  # coefficients by variable


@dataclass
class _Pool:
    choices: list[tuple[int, Choice]] = field(default_factory=list)  # with how many nodes make each
    pods: dict[int, int] = field(default_factory=dict)  # by group: how many go there
    layouts: dict[CardLayout, int] = field(default_factory=dict)  # how many cards have each


class Program:
    """Numbers in a `_Pool` and a `_Sum` are those of variables."""

    def __init__(self, puzzle: Puzzle, blocks: Mapping[str, int]) -> None:
        self._puzzle = puzzle
        self._upper: list[float] = []
        self._rows: list[tuple[float, _Sum, float]] = []
        self._scores: list[tuple[int, Score]] = []
        self._pools: dict[Hashable, _Pool] = defaultdict(_Pool)
        self._nodes: list[tuple[list[str], list[tuple[int, Hashable]]]] = []
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for name, choices in puzzle.choices.items():
            alike[blocks[name], choices].append(name)
        for names in alike.values():
            self._add_nodes(names, blocks[names[0]])
        for pool in self._pools.values():
            self._add_pool(pool)
        self._add_totals()

    def _variable(self, most: float) -> int:
        self._upper.append(most)
        return len(self._upper) - 1

    def _add_nodes(self, names: list[str], block: int) -> None:
        made = []
        for choice in self._puzzle.choices[names[0]]:
            nodes, key = self._variable(len(names)), (block, choice.takes, choice.geometry, choice.cards)
            self._pools[key].choices.append((nodes, choice))
            self._scores.append((nodes, choice_score(self._puzzle, choice)))
            made.append((nodes, key))
        self._rows.append((len(names), {nodes: 1 for nodes, _ in made}, len(names)))
        self._nodes.append((names, [*made]))

    def _add_pool(self, pool: _Pool) -> None:
        groups, first = self._puzzle.groups, pool.choices[0][1]
        for number in sorted(first.takes):
            is_spare = groups[number].role is PodRole.SPARE
            pool.pods[number] = self._variable(highspy.kHighsInf if is_spare else len(groups[number].pods))
            self._scores.append((pool.pods[number], pod_score(self._puzzle, groups[number])))
        devices = {name for number in pool.pods for name in groups[number].devices}
        if first.geometry:
            useful = (
                each for each in first.geometry.layouts if any(resource_of(n) in devices for n, _ in each)
            )
            pool.layouts = {each: self._variable(highspy.kHighsInf) for each in useful}
            cards = {nodes: -float(first.cards) for nodes, _ in pool.choices}
            self._at_most(dict.fromkeys(pool.layouts.values(), 1.0) | cards)
        free = [(nodes, dict(choice.free)) for nodes, choice in pool.choices]
        for name in sorted(devices.union(*(choice.tight for _, choice in pool.choices))):
            asked = {
                pods: need for number, pods in pool.pods.items() if (need := groups[number].needs.get(name))
            }
            if first.geometry and name in devices:
                made = {
                    cards: -float(count)
                    for layout, cards in pool.layouts.items()
                    for profile, count in layout
                    if resource_of(profile) == name
                }
                self._at_most({**asked, **made})
                most = max(-int(each) for each in made.values()) * first.cards
                had = dict.fromkeys((nodes for nodes, _ in free), most)
            else:
                had = {nodes: amounts.get(name, 0) for nodes, amounts in free}
                scale = max(asked.values())
                self._at_most(
                    {key: each / scale for key, each in asked.items()}
                    | {k: -v / scale for k, v in had.items()}
                )
            # A pod runs on one node: four nodes with three cards each hold no pod of four.
            for size in sorted(set(asked.values()) - {1}) if name in devices else ():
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

    def solve(self, seconds_left: Callable[[], float], gap: float) -> Sketch | None:
        """None if time ran out before any answer. `gap` is how far from its best a goal may be left."""
        highs, count = self._load(gap), len(self._upper)
        columns = list(range(count))
        values: list[float] | None = None
        proven = True
        for goal in self._goals():
            if (seconds := seconds_left()) <= 0:
                proven = False
                break
            highs.setOptionValue("time_limit", seconds)
            highs.changeColsCost(count, columns, [-goal.get(each, 0.0) for each in columns])
            if values:
                highs.setSolution(count, columns, values)
            highs.run()
            proven &= highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
            if not (found := highs.getSolution()).value_valid:
                break
            values = [float(round(each)) for each in found.col_value]
            reached = sum(weight * values[each] for each, weight in goal.items())
            highs.addRow(reached - 0.5, highspy.kHighsInf, len(goal), list(goal), list(goal.values()))
        return self._sketch([int(each) for each in values], proven) if values else None

    def _goals(self) -> Iterator[_Sum]:
        for place in range(len(self._scores[0][1])):
            if goal := {each: float(score[place]) for each, score in self._scores if score[place]}:
                yield goal

    def _load(self, gap: float) -> highspy.Highs:
        highs, count = highspy.Highs(), len(self._upper)  # type: ignore[no-untyped-call]
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("mip_rel_gap", gap)
        highs.addVars(count, [0.0] * count, self._upper)
        for column in range(count):
            highs.changeColIntegrality(column, highspy.HighsVarType.kInteger)
        for least, row, most in self._rows:
            terms = {each: weight for each, weight in row.items() if weight}
            highs.addRow(least, most, len(terms), list(terms), list(terms.values()))
        return highs

    def _sketch(self, values: list[int], proven: bool) -> Sketch:
        bins = {
            key: Bin(
                {},
                Counter({number: values[each] for number, each in pool.pods.items() if values[each]}),
                Counter({layout: values[each] for layout, each in pool.layouts.items() if values[each]}),
            )
            for key, pool in self._pools.items()
        }
        for names, made in self._nodes:
            # The last names stay as they are, so that changes go to the first.
            left = list(names)
            for place, (nodes, key) in enumerate(made):
                for _ in range(values[nodes]):
                    name = left.pop()
                    bins[key].nodes[name] = self._puzzle.choices[name][place]
        goals = range(len(self._scores[0][1]))
        score = tuple(sum(score[place] * values[each] for each, score in self._scores) for place in goals)
        return Sketch([each for each in bins.values() if each.nodes], score, proven)
