"""The layout of each card of a changed node. The solver says only which instances the node must have."""

from collections import Counter
from collections.abc import Iterable

from gpuquota.fleet.placements import CardLayout
from gpuquota.layout.hardware import Partitioning, profile_of
from gpuquota.layout.puzzle import Choice, PodRole, Puzzle


def totals(cards: Iterable[CardLayout]) -> Counter[str]:
    """By profile."""
    return sum((Counter(dict(each)) for each in cards), Counter[str]())


def cards_after(
    puzzle: Puzzle, choice: Choice, pods: Counter[int], now: Partitioning
) -> tuple[CardLayout, ...]:
    geometry, count = now.geometry, len(now.cards)
    if choice.room and choice.room.option:
        return (geometry.uniform(choice.room.option),) * count
    needed = _instances(puzzle, pods)
    if needed <= totals(now.cards):
        return now.cards  # its pods leave only to make room for others
    cards = [geometry.filled(each) for each in geometry.arrange(needed, count) or ()]

    # Pods that are planned for other nodes may come here, so spare cards first make room for those.
    groups = puzzle.groups
    waiting = {each: len(groups[each].pods) for each in choice.takes if groups[each].role is PodRole.WAITING}
    wanted = _instances(puzzle, Counter(waiting) | pods)
    for profile in needed:
        while len(cards) < count and totals(cards)[profile] < wanted[profile]:
            cards.append(geometry.uniform(profile))

    # The other cards keep their layout, and a layout that stays keeps its card.
    after: list[CardLayout | None] = [None] * count
    for layout in sorted(cards, key=lambda each: each not in now.cards):
        blank = [index for index, each in enumerate(after) if each is None]
        after[next((index for index in reversed(blank) if now.cards[index] == layout), blank[0])] = layout
    return tuple(new or old or cards[0] for new, old in zip(after, now.cards, strict=True))


def _instances(puzzle: Puzzle, pods: Counter[int]) -> Counter[str]:
    found: Counter[str] = Counter()
    for number, count in pods.items():
        found.update({profile_of(name): each * count for name, each in puzzle.groups[number].devices.items()})
    return found
