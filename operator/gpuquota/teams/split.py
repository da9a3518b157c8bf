"""Divides one model's cap in a namespace between its pods and its claims, which no single quota can count."""

from collections.abc import Mapping
from fractions import Fraction
from math import floor
from typing import NamedTuple

from gpuquota.model.parts import PartKind
from gpuquota.model.share import DIMENSIONS, NOTHING, Share, largest


class Side(NamedTuple):
    allowance: Share = NOTHING
    use: Share | None = None  # None: not counted yet

    @property
    def held(self) -> Share:
        return largest([self.allowance, self.use or NOTHING])


def split(
    cap: Share, sides: Mapping[PartKind, Side], favoured: PartKind, is_waiting: bool
) -> dict[PartKind, Share]:
    """The allowances to reach. Each side keeps what it uses, and gets half of the rest in whole GPUs.

    The favoured side gets the odd one, or all of the rest if it has been refused.
    """
    other: PartKind = "claims" if favoured == "model" else "model"
    mine, theirs = sides[favoured].use, sides[other].use
    if mine is None or theirs is None:
        return {name: _least(side.allowance, cap) for name, side in sides.items()}
    free = _less(cap, mine + theirs)
    half = Fraction(0 if is_waiting else floor(min(free.compute, free.memory) / 2))
    # Above the cap, neither may start anything until the two together are below it.
    given = _least(theirs + Share.of(half), _less(cap, mine))
    return {other: given, favoured: _less(cap, largest([given, theirs]))}


def may_rise_to(cap: Share, other: Side) -> Share:
    """The most that one side can be given, by what the other is stored as holding."""
    return NOTHING if other.use is None else _less(cap, other.held)


def _less(a: Share, b: Share) -> Share:
    return Share(*(max(getattr(a, each) - getattr(b, each), Fraction(0)) for each in DIMENSIONS))


def _least(a: Share, b: Share) -> Share:
    return Share(*(min(getattr(a, each), getattr(b, each)) for each in DIMENSIONS))
