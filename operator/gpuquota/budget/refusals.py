"""The ways to be refused, and reading them back from errors and Events."""

import re
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from gpuquota.model.errors import InputError
from gpuquota.model.meta import parse_time
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.parts import ModelPart, model_part
from gpuquota.model.quantity import parse_quantity

_NUMBER = r"(\d{1,19}(?:\.\d\d)?)"
_BUDGET = re.compile(
    rf"exceeded GPU budget of policy (\S+): requested {_NUMBER}, in use {_NUMBER}, "
    rf"(budget|allowance) {_NUMBER} \(GPUs, by (\S+)\)"
)
_REFUSER = re.compile(rf"exceeded quota: {QUOTA_PREFIX}(\S{{1,253}}): exceeded GPU budget")
_KEY = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)")
_NAME = re.compile(r"(?<!\S)(\S{1,320}) has no key in the GPU quota of policy (\S+) yet")
_UNCOUNTABLE = re.compile(r"(?<!\S)(\S{1,320}) cannot be counted by policy (\S+), which has a scopeSelector")
_HOURS = re.compile(r"The GPU-hours are spent, and (?:do not come back|come back at ([-0-9T:]{19}Z))")
_ROUNDING = Fraction(1, 200)


class TeamState(StrEnum):
    """Why a team's namespace has no more allowance. Each value is the guards' phrase for it."""

    AT_CEILING = "One namespace may hold at most"
    SPENT = "is spent"
    HAS_ROOM = "so allowance may be on its way"
    FALLEN_BACK = "held to its own part of the team budget"


@dataclass(frozen=True, slots=True)
class BudgetRefusal:
    """Amounts are in GPUs. A message rounds them to two decimals."""

    policy: str
    requested: Fraction  # concurrent requests are charged, and refused, together
    used: Fraction
    limit: Fraction
    dimension: str
    shared: bool  # the limit is an allowance from a team's budget
    team: TeamState | None = None
    hours_spent: bool = False
    hours_return_at: int | None = None
    model_part: ModelPart | None = None  # None: it is the policy's whole budget

    @property
    def part(self) -> str:
        return str(self.model_part or self.policy)

    @property
    def team_has_room(self) -> bool:
        return self.team == TeamState.HAS_ROOM

    @property
    def requested_at_most(self) -> Fraction:
        return (
            self.requested
            if self.requested.denominator == 1 and self.requested
            else self.requested + _ROUNDING
        )


@dataclass(frozen=True, slots=True)
class KeyRefusal:
    """A key is full. Amounts are by key."""

    quota: str
    requested: dict[str, Fraction]
    used: dict[str, Fraction]
    limited: dict[str, Fraction]


@dataclass(frozen=True, slots=True)
class NameRefusal:
    """A GPU name or class has no key yet."""

    policy: str
    subject: str
    for_good: bool = False  # a class's implicit name, which no key of a scoped quota counts


Refusal = BudgetRefusal | KeyRefusal | NameRefusal


def parse_refusal(message: str) -> Refusal | None:
    if match := _BUDGET.search(message):
        policy, requested, used, kind, limit, dimension = match.groups()
        team = next((each for each in TeamState if each in message[match.end() :]), None)
        figures = (Fraction(requested), Fraction(used), Fraction(limit))
        hours = _HOURS.search(message, match.end())
        part = model_part(found[1]) if (found := _REFUSER.search(message)) and found[1] != policy else None
        return BudgetRefusal(
            policy,
            *figures,
            dimension,
            kind != "budget",
            team,
            bool(hours),
            _moment(hours[1]) if hours else None,
            part,
        )
    if match := _NAME.search(message):
        return NameRefusal(match[2], match[1])
    if match := _UNCOUNTABLE.search(message):
        return NameRefusal(match[2], match[1], for_good=True)
    if match := _KEY.search(message):
        try:
            return KeyRefusal(match[1], *(_amounts(text) for text in match.groups()[1:]))
        except InputError:
            return None
    return None


def _moment(text: str | None) -> int | None:
    try:
        moment = parse_time(text)
    except ValueError:
        return None
    return None if moment is None else int(moment)


def _amounts(text: str) -> dict[str, Fraction]:
    pairs = (term.partition("=") for term in text.rstrip('.,;)]"').split(","))
    amounts = {key: parse_quantity(amount) for key, _, amount in pairs}
    if min(amounts.values()) < 0:
        raise InputError("Kubernetes refuses no negative amount")
    return amounts
