"""Answers to the puzzle, and what makes one better than another."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from gpuquota.layout.puzzle import Choice, PodGroup, PodRole, Puzzle

# Compared from the left; more is better. Pods served at each priority, the highest first. Then free nodes and
# free cards, when right-sizing. Then, negated: pods moved, nodes changed, moved pods that have no controller,
# and the price and the size of the cards that are partitioned.
Score = tuple[int, ...]


def choice_score(puzzle: Puzzle, choice: Choice) -> Score:
    costs = (-len(choice.lifts), -choice.changed, -choice.unowned, *(-each for each in choice.cost))
    return (*[0] * len(puzzle.priorities), int(choice.released > 0), choice.released, *costs)


def pod_score(puzzle: Puzzle, group: PodGroup) -> Score:
    served = (int(group.role is PodRole.WAITING and group.priority == each) for each in puzzle.priorities)
    return (*served, 0, int(group.role is PodRole.SPARE), 0, 0, 0, 0, 0)


def served_in(puzzle: Puzzle, score: Score) -> int:
    return sum(score[: len(puzzle.priorities)])


@dataclass
class Bin:
    """Pooled nodes, and what the program puts on them together."""

    nodes: dict[str, Choice]
    pods: Counter[int]  # by group


@dataclass(frozen=True)
class Sketch:
    """The program's answer, in which pods have yet to be given nodes."""

    bins: list[Bin]
    bound: Score  # the first goals, as far as it is proven that no answer is better in them


@dataclass(frozen=True)
class Solution:
    choices: Mapping[str, Choice]  # by node
    pods: Mapping[str, Counter[int]]  # by node and group
    spare_cards: Mapping[str, int]  # by node
    score: Score


@dataclass(frozen=True)
class Packing:
    solution: Solution | None  # None: a pod that must move has no place
    failed: list[list[str]]  # the nodes of each bin that did not hold its pods
    filled: Mapping[
        str, tuple[Choice, Counter[int]]
    ]  # those nodes and the changed ones, with the pods that fit
