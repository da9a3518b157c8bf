"""An amount of physical GPU, in both of the dimensions that a budget bounds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.model.errors import InputError

DIMENSIONS = ("compute", "memory")
# A sum of amounts has a longer denominator than any of them. Both parts fit in a float, for those who show it.
_STORED = re.compile(r"[0-9]{1,300}(/[1-9][0-9]{0,299})?")
_MOST_STORED, _FINEST_STORED = 10**200, 10**90


@dataclass(frozen=True, slots=True, order=True)
class Share:
    compute: Fraction
    memory: Fraction

    @classmethod
    def of(cls, compute: Fraction | int | str, memory: Fraction | int | str | None = None) -> "Share":
        return cls(Fraction(compute), Fraction(compute if memory is None else memory))

    @property
    def gpus(self) -> Fraction:
        """The dimension that fills a budget first."""
        return max(self.compute, self.memory)

    def fits(self, other: "Share") -> bool:
        return self.compute <= other.compute and self.memory <= other.memory

    def __add__(self, other: "Share") -> "Share":
        return Share(self.compute + other.compute, self.memory + other.memory)

    def __sub__(self, other: "Share") -> "Share":
        return Share(self.compute - other.compute, self.memory - other.memory)

    def __mul__(self, factor: Fraction | int) -> "Share":
        return Share(self.compute * factor, self.memory * factor)


NOTHING = Share.of(0)
WHOLE = Share.of(1)


def stored_text(gpus: Fraction) -> str:
    """An amount that gpuquota worked out, as `stored_amount` reads it. It is exact unless that takes 90 digits."""
    return str(min(gpus, Fraction(_MOST_STORED)).limit_denominator(_FINEST_STORED))


def stored_amount(text: str) -> Fraction:
    if not _STORED.fullmatch(text):
        raise InputError(f"{text[:64]!r} is not a whole number or a fraction")
    return Fraction(text)


def gpus_of(share: Share | None) -> Fraction | None:
    return share.gpus if share else None


def largest(shares: Iterable[Share]) -> Share:
    """The smallest share that each of these fits into."""
    every = [NOTHING, *shares]
    return Share(max(share.compute for share in every), max(share.memory for share in every))
