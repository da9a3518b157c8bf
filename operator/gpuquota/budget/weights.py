"""The weights and limits in a managed quota's annotation, which the budget guard reads.

One line a bound: `<dimension> <limit> <units per GPU> <key>=<weight>,...`, all in whole units.
A dimension has two lines where Kubernetes counts one device under two keys; both must hold.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from math import ceil, floor, lcm

from gpuquota.model.names import BUDGETS_ANNOTATION, WEIGHTS_ANNOTATION
from gpuquota.model.records import Quota
from gpuquota.model.share import DIMENSIONS, Share

Pair = tuple[int, int]  # (compute, memory), each in its own units

_LINE = re.compile(r"(compute|memory) ([0-9]{1,19}|-) ([1-9][0-9]{0,18}) (\S+)")
_WEIGHT = re.compile(r"([^=]+)=([1-9][0-9]{0,18})")


@dataclass(frozen=True)
class Weights:
    units: Pair  # in one GPU
    lines: tuple[tuple[int, tuple[tuple[str, int], ...]], ...]  # (index of the dimension, weight by key)

    @classmethod
    def of(cls, views: list[Mapping[str, Share]]) -> "Weights":
        """Each view is one way to add up a quota's keys without counting a device twice."""
        shares = [share for view in views for share in view.values()]
        units = (
            lcm(*(share.compute.denominator for share in shares)),
            lcm(*(share.memory.denominator for share in shares)),
        )
        return cls(
            units,
            tuple(
                (index, tuple((key, int(getattr(view[key], name) * units[index])) for key in sorted(view)))
                for view in views
                for index, name in enumerate(DIMENSIONS)
            ),
        )

    def total(self, amounts: Mapping[str, Fraction] | Mapping[str, int]) -> Pair:
        """What these amounts, by key, cost."""
        totals = [0, 0]
        for index, weights in self.lines:
            line = sum(weight * ceil(amounts[key]) for key, weight in weights if key in amounts)
            totals[index] = max(totals[index], line)
        return totals[0], totals[1]

    def cost(self, amounts: Mapping[str, Fraction] | Mapping[str, int]) -> Share:
        return self.in_gpus(self.total(amounts))

    def in_gpus(self, pair: Pair) -> Share:
        return Share(Fraction(pair[0], self.units[0]), Fraction(pair[1], self.units[1]))

    def in_units(self, share: Share) -> Pair:
        """Rounded down: a part of a unit admits nothing."""
        return floor(share.compute * self.units[0]), floor(share.memory * self.units[1])

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(key for _, weights in self.lines for key, _ in weights)

    @cached_property
    def _terms(self) -> list[str]:
        return [",".join(f"{key}={weight}" for key, weight in weights) for _, weights in self.lines]

    def text(self, limit: Pair | None) -> str:
        return "\n".join(
            f"{DIMENSIONS[index]} {limit[index] if limit else '-'} {self.units[index]} {terms}"
            for (index, _), terms in zip(self.lines, self._terms, strict=True)
        )


@dataclass(frozen=True)
class Budget:
    weights: Weights
    limit: Pair | None  # None: the policy has no budget, and the weights only measure use

    @cached_property
    def gpus(self) -> Share | None:
        return self.weights.in_gpus(self.limit) if self.limit else None


@lru_cache(maxsize=4096)
def parse_budget(text: str) -> Budget | None:
    """None if the text is not what gpuquota writes."""
    lines = []
    units: dict[int, int] = {}
    limits: dict[int, str] = {}
    for line in text.split("\n"):
        match = _LINE.fullmatch(line)
        terms = [_WEIGHT.fullmatch(term) for term in match[4].split(",")] if match else []
        if not match or not all(terms):
            return None
        index = DIMENSIONS.index(match[1])
        if (limits.setdefault(index, match[2]), units.setdefault(index, int(match[3]))) != (
            match[2],
            int(match[3]),
        ):
            return None
        lines.append((index, tuple((term[1], int(term[2])) for term in terms if term)))
    if len(units) != len(DIMENSIONS):
        return None
    limit = None if "-" in limits.values() else (int(limits[0]), int(limits[1]))
    return Budget(Weights((units[0], units[1]), tuple(lines)), limit)


def stored_budget(quota: Quota) -> Budget | None:
    return parse_budget(
        quota.annotations.get(BUDGETS_ANNOTATION) or quota.annotations.get(WEIGHTS_ANNOTATION, "")
    )


def stored_use(quota: Quota) -> Share | None:
    """GPUs charged to a managed quota; None until Kubernetes has counted every key."""
    budget = stored_budget(quota)
    if budget is None or not budget.weights.keys <= quota.used.keys():
        return None
    return budget.weights.cost(quota.used)
