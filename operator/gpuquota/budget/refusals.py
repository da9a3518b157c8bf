"""Reading the API server's refusals, as they appear in errors and Events."""

import re
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.model.errors import InputError
from gpuquota.model.quantity import parse_quantity

_NUMBER = r"(\d{1,19}(?:\.\d\d)?)"
_BUDGET = re.compile(
    rf"exceeded GPU budget of policy (\S+): requested {_NUMBER}, in use {_NUMBER}, "
    rf"(budget|allowance) {_NUMBER} \(GPUs, by (compute|memory)\)"
)
_KEY = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)")
_NAME = re.compile(r"(\S{1,320}) has no key in the GPU quota of policy (\S+) yet")
_ROUNDING = Fraction(1, 200)


@dataclass(frozen=True, slots=True)
class BudgetRefusal:
    """By the budget guard. Amounts are in GPUs, rounded to two decimals."""

    policy: str
    requested: Fraction  # concurrent requests are charged, and refused, together
    used: Fraction
    limit: Fraction
    dimension: str
    shared: bool  # the limit is an allowance from a team's budget

    @property
    def requested_at_most(self) -> Fraction:
        return (
            self.requested
            if self.requested.denominator == 1 and self.requested
            else self.requested + _ROUNDING
        )


@dataclass(frozen=True, slots=True)
class KeyRefusal:
    """By Kubernetes' own check of a key's limit. Amounts are by key."""

    quota: str
    requested: dict[str, Fraction]
    used: dict[str, Fraction]
    limited: dict[str, Fraction]


@dataclass(frozen=True, slots=True)
class NameRefusal:
    """By the name guard."""

    policy: str
    subject: str


def parse_refusal(message: str) -> BudgetRefusal | KeyRefusal | NameRefusal | None:
    if match := _BUDGET.search(message):
        policy, requested, used, kind, limit, dimension = match.groups()
        return BudgetRefusal(
            policy, Fraction(requested), Fraction(used), Fraction(limit), dimension, kind != "budget"
        )
    if match := _NAME.search(message):
        return NameRefusal(match[2], match[1])
    if match := _KEY.search(message):
        try:
            return KeyRefusal(match[1], *(_amounts(text) for text in match.groups()[1:]))
        except InputError:
            return None
    return None


def _amounts(text: str) -> dict[str, Fraction]:
    pairs = (term.partition("=") for term in text.rstrip('.,;)]"').split(","))
    return {key: parse_quantity(amount) for key, _, amount in pairs}
