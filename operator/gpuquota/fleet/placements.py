"""Which MIG instances fit on a card together. Each may start only at certain memory slices."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from gpuquota.fleet.cards import CARDS, Card

# What one card offers: (profile, count), the largest first. Empty: MIG is on, with no instance.
CardLayout = tuple[tuple[str, int], ...]

WHOLE_CARD = "whole"  # stands where a profile does, for a card with MIG off
MIG_OFF: CardLayout = ((WHOLE_CARD, 1),)

# A card's memory slices; where each of its profiles may start, in the order of `Card.profiles`; and the sets
# of slices that can run out. Instances fit on some cards exactly if no such set is asked for too often.
_SEVEN_SLICES = (
    8,
    ((0, 1, 2, 3, 4, 5, 6), (0, 2, 4, 6), (0, 2, 4), (0, 4), (0,), (0,)),
    ({0}, {0, 2, 4}, set(range(7)), set(range(8))),
)
_A30 = 4, ((0, 1, 2, 3), (0, 2), (0,)), (set(range(4)),)

_Counts = tuple[int, ...]  # by profile, the largest first


class Instance(NamedTuple):
    profile: str
    start: int
    size: int  # in memory slices


class Geometry:
    """The legal layouts of one model. Get it from `geometry_of`."""

    def __init__(
        self,
        card: Card,
        memory_slices: int,
        starts: tuple[tuple[int, ...], ...],
        scarce: tuple[set[int], ...],
    ) -> None:
        self.card, self.memory_slices = card, memory_slices
        self.profiles = tuple(card.profiles)[::-1]
        self._starts = dict(zip(card.profiles, starts, strict=True))
        self._sizes = [int(card.profiles[each].memory * memory_slices) for each in self.profiles]
        self._legal: dict[_Counts, tuple[Instance, ...]] = {}
        for placed in self.placements():
            self._legal.setdefault(self._counts(Counter(each.profile for each in placed)), placed)
        self._full = sorted((each for each in self._legal if self._is_full(each)), reverse=True)
        # Those to which nothing can be added. Every legal layout is part of one.
        self.layouts = (*map(self._layout, self._full), MIG_OFF)
        # For each scarce set of slices: how many a card has, and the fewest that each profile can take.
        self.limits = [(len(each), self._least_taken(each)) for each in scarce]

    def _least_taken(self, slices: set[int]) -> dict[str, int]:
        return {WHOLE_CARD: len(slices)} | {
            profile: min(len(slices & set(range(start, start + size))) for start in self._starts[profile])
            for profile, size in zip(self.profiles, self._sizes, strict=True)
        }

    def placements(self, start: int = 0) -> Iterator[tuple[Instance, ...]]:
        """Every way to place instances from this memory slice on."""
        if start >= self.memory_slices:
            yield ()
            return
        for profile, size in zip(self.profiles, self._sizes, strict=True):
            if start in self._starts[profile]:
                yield from ((Instance(profile, start, size), *rest) for rest in self.placements(start + size))
        yield from self.placements(start + 1)

    def positions(self, layout: CardLayout) -> tuple[Instance, ...]:
        """One legal place for each instance."""
        if layout == MIG_OFF:
            return (Instance(WHOLE_CARD, 0, self.memory_slices),)
        return self._legal[self._counts(dict(layout))]

    def uniform(self, profile: str) -> CardLayout:
        """As many of one profile as fit."""
        return ((profile, len(self._starts[profile])),) if profile != WHOLE_CARD else MIG_OFF

    def fewest_cards(self, wanted: Mapping[str, int]) -> int | None:
        """None if the card lacks one of the profiles."""
        if not all(name == WHOLE_CARD or name in self._starts for name, count in wanted.items() if count):
            return None
        totals = (
            (size, sum(taken.get(name, 0) * n for name, n in wanted.items())) for size, taken in self.limits
        )
        return max(-(-total // size) for size, total in totals)

    def holds(self, wanted: Mapping[str, int], cards: int) -> bool:
        return (fewest := self.fewest_cards(wanted)) is not None and fewest <= cards

    def arrange(self, wanted: Mapping[str, int], cards: int) -> list[CardLayout] | None:
        """Exactly these instances, on the fewest cards. None if that takes more than `cards`.

        The largest go first, each to the highest start that is free on any card. That never blocks a later one:
        a profile's places nest inside those of the larger ones, and a higher place holds no more than a lower one.
        """
        if (fewest := self.fewest_cards(wanted)) is None or fewest > cards:
            return None
        whole = wanted.get(WHOLE_CARD, 0)
        taken, held = [0] * (fewest - whole), [[0] * len(self.profiles) for _ in range(fewest - whole)]
        for index, (profile, left) in enumerate(zip(self.profiles, self._counts(wanted), strict=True)):
            for start in reversed(self._starts[profile]) if left else ():
                slices = ((1 << self._sizes[index]) - 1) << start
                for card in [card for card, each in enumerate(taken) if not each & slices][:left]:
                    taken[card] |= slices
                    held[card][index] += 1
                    left -= 1
        return [*(self._layout(tuple(each)) for each in sorted(held, reverse=True)), *[MIG_OFF] * whole]

    def spread(self, offered: Mapping[str, int], cards: int) -> list[CardLayout] | None:
        """The likeliest layouts of a node that offers these: alike on all its partitioned cards, if they can be."""
        found = self.arrange(offered, cards)
        whole, counts = offered.get(WHOLE_CARD, 0), self._counts(offered)
        if found is None or whole == cards:
            return found
        each = tuple(count // (cards - whole) for count in counts)
        if each in self._legal and sum(each) * (cards - whole) == sum(counts):
            return [self._layout(each)] * (cards - whole) + [MIG_OFF] * whole
        return found + [()] * (cards - len(found))

    def filled(self, layout: CardLayout) -> CardLayout:
        """With the rest of the card put to use: by more of the same profiles if possible, else by large ones."""
        if layout in (MIG_OFF, ()):
            return MIG_OFF
        counts = self._counts(dict(layout))

        def new_profiles(full: _Counts) -> int:
            return sum(bool(have) and not asked for have, asked in zip(full, counts, strict=True))

        return self._layout(min((f for f in self._full if all(map(int.__le__, counts, f))), key=new_profiles))

    def _counts(self, by_profile: Mapping[str, int]) -> _Counts:
        return tuple(by_profile.get(each, 0) for each in self.profiles)

    def _layout(self, counts: _Counts) -> CardLayout:
        return tuple(each for each in zip(self.profiles, counts, strict=True) if each[1])

    def _is_full(self, counts: _Counts) -> bool:
        return not any(
            (*counts[:index], count + 1, *counts[index + 1 :]) in self._legal
            for index, count in enumerate(counts)
        )


def geometry_of(card: Card) -> Geometry | None:
    """None where the start positions are not known."""
    return _geometry(card.model)


@cache
def _geometry(model: str) -> Geometry | None:
    card = next(each for each in CARDS if each.model == model)
    known = _SEVEN_SLICES if card.slices == 7 else _A30 if model == "A30" else None
    return Geometry(card, *known) if known else None
