"""What each key weighs, and the weighted sum that a budget bounds."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import ceil, floor, lcm
from typing import NamedTuple

from gpuquota.budget.amounts import Units
from gpuquota.model.card_parts import MILLION, PARTS_KEY, WHOLE_KEY
from gpuquota.model.share import DIMENSIONS, Share

KeyCounts = Mapping[str, Fraction | int]  # by quota key


class Line(NamedTuple):
    """One sum that must stay within its dimension's limit."""

    dimension: str
    weights: tuple[tuple[str, int], ...]  # by key

    def total(self, counts: KeyCounts) -> int:
        return ceil(self.exact_total(counts))

    def exact_total(self, counts: KeyCounts) -> Fraction | int:
        """Parts of cards need not come to whole units."""
        whole = sum(weight * ceil(counts[key]) for key, weight in self.weights if key in counts)
        if PARTS_KEY not in counts:
            return whole
        return whole + Fraction(dict(self.weights).get(WHOLE_KEY, 0) * counts[PARTS_KEY], MILLION)


@dataclass(frozen=True)
class Weights:
    """A dimension has several lines where Kubernetes counts one device under two keys. All must hold."""

    units: Units  # in one GPU
    lines: tuple[Line, ...]

    @classmethod
    def of(cls, views: list[Mapping[str, Share]]) -> "Weights":
        """Each view is one way to add up a quota's keys without counting a device twice."""
        shares = [share for view in views for share in view.values()]
        units = {name: lcm(*(getattr(share, name).denominator for share in shares)) for name in DIMENSIONS}
        lines = (
            Line(name, tuple((key, int(getattr(view[key], name) * unit)) for key in sorted(view)))
            for view in views
            for name, unit in units.items()
        )
        return cls(Units.of(units), tuple(lines))

    def total(self, amounts: KeyCounts) -> Units:
        totals = dict.fromkeys(self.units.dimensions, 0)
        for line in self.lines:
            totals[line.dimension] = max(totals[line.dimension], line.total(amounts))
        return Units.of(totals)

    def cost(self, amounts: KeyCounts) -> Share:
        if PARTS_KEY not in amounts:
            return self.in_gpus(self.total(amounts))
        totals = (
            max(line.exact_total(amounts) for line in self.lines if line.dimension == name)
            for name in DIMENSIONS
        )
        return Share(*map(Fraction, totals, self.units))

    def in_gpus(self, amount: Units) -> Share:
        return Share(*map(Fraction, amount[: len(DIMENSIONS)], self.units))

    def in_units(self, share: Share) -> Units:
        """Rounded down: a part of a unit admits nothing."""
        units = zip(self.units.dimensions, self.units, strict=True)
        return Units.of({name: floor(getattr(share, name, share.gpus) * unit) for name, unit in units})

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(key for line in self.lines for key, _ in line.weights)

    def is_in_every_line(self, key: str) -> bool:
        """False for either of two keys that count the same devices."""
        return all(key in dict(line.weights) for line in self.lines)


@dataclass(frozen=True)
class Budget:
    weights: Weights
    limit: Units | None  # None: the policy has no budget, and the weights only measure use

    @cached_property
    def gpus(self) -> Share | None:
        return self.weights.in_gpus(self.limit) if self.limit else None

    def overdraft(self, used: KeyCounts) -> dict[str, int]:
        """A count for one key that is over the limit, and more than is in use, since use may always fall."""
        line = self.weights.lines[0]
        key, weight = max(line.weights, key=lambda term: term[1])
        return {key: max(self.limit[line.dimension] if self.limit else 0, line.total(used)) * 2 // weight + 1}
