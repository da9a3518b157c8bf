"""The one reader and writer of a managed quota's annotations. docs/architecture.md gives their format."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from gpuquota.budget.amounts import Units
from gpuquota.budget.weights import Budget, Line, Weights
from gpuquota.model import names
from gpuquota.model.records import Quota
from gpuquota.model.share import DIMENSIONS, Share

Epoch = tuple[int, str]  # ordered; the text tells two writers with the same number apart
NO_EPOCH: Epoch = (0, "")

_LINE = re.compile(r"([a-z][a-z0-9./-]*) ([0-9]{1,19}|-) ([1-9][0-9]{0,18}) (\S+)")
_WEIGHT = re.compile(r"([^=]+)=([1-9][0-9]{0,18})")
_NO_WEIGHTS = "-"  # of a policy that has no budget and caps no GPU
_NOTICE = re.compile(r"(\d{1,7}(?:\.\d{1,6})?) (\d{1,7}(?:\.\d{1,6})?) (room|spent)")


@dataclass(frozen=True, slots=True)
class Notice:
    """What the guards need to word a refusal in a team. It limits nothing."""

    budget: Fraction
    ceiling: Fraction
    spent: bool

    @property
    def text(self) -> str:
        numbers = (f"{float(each):.6f}".rstrip("0").rstrip(".") for each in (self.budget, self.ceiling))
        return f"{' '.join(numbers)} {'spent' if self.spent else 'room'}"

    def is_on(self, quota: Quota) -> bool:
        return quota.annotations.get(names.TEAM_ANNOTATION) == self.text


@dataclass(frozen=True, slots=True)
class QuotaRules:
    """All that the annotations say. A part that cannot be read is None."""

    budget: Budget | None = None  # in a team, its limit is the allowance of the moment
    governs: str | None = None  # a pattern for the names that must have a key
    ignores: str | None = None  # and for those among them that are not GPUs
    free_classes: frozenset[str] | None = None  # every other class must have a key
    team: Notice | None = None
    epoch: Epoch = NO_EPOCH
    strict: bool = False  # only the operator lowers use while charges arrive

    @property
    def ceiling(self) -> Share | None:
        """The most that the namespace can ever hold."""
        return Share.of(self.team.ceiling) if self.team else self.budget.gpus if self.budget else None

    @property
    def allowance(self) -> Share | None:
        return self.budget.gpus if self.team and self.budget else None

    def as_annotations(self) -> dict[str, str]:
        budget, free = self.budget, self.free_classes
        weighed = names.BUDGETS_ANNOTATION if budget and budget.limit else names.WEIGHTS_ANNOTATION
        texts = {
            names.GOVERNS_ANNOTATION: self.governs,
            names.IGNORES_ANNOTATION: self.ignores,
            names.FREE_CLASSES_ANNOTATION: None if free is None else ",".join(sorted(free)),
            weighed: _budget_text(budget) if budget else None,
            names.TEAM_ANNOTATION: self.team.text if self.team else None,
            names.TERM_ANNOTATION: None if self.epoch == NO_EPOCH else f"{self.epoch[0]} {self.epoch[1]}",
            names.STRICT_ANNOTATION: "true" if self.strict else None,
        }
        return {name: text for name, text in texts.items() if text is not None}


def stored_rules(quota: Quota) -> QuotaRules:
    return _parse_rules(tuple(quota.annotations.items()))


@lru_cache(maxsize=4096)
def _parse_rules(annotations: tuple[tuple[str, str], ...]) -> QuotaRules:
    texts = dict(annotations)
    free = texts.get(names.FREE_CLASSES_ANNOTATION)
    return QuotaRules(
        parse_budget(texts.get(names.BUDGETS_ANNOTATION) or texts.get(names.WEIGHTS_ANNOTATION, "")),
        texts.get(names.GOVERNS_ANNOTATION),
        texts.get(names.IGNORES_ANNOTATION),
        None if free is None else frozenset(filter(None, free.split(","))),
        _parse_notice(texts.get(names.TEAM_ANNOTATION, "")),
        parse_epoch(texts.get(names.TERM_ANNOTATION, "")),
        strict=names.STRICT_ANNOTATION in texts,
    )


def stored_budget(quota: Quota) -> Budget | None:
    return stored_rules(quota).budget


def stored_notice(quota: Quota) -> Notice | None:
    """None unless the quota is part of a team's budget."""
    return stored_rules(quota).team


def stored_use(quota: Quota) -> Share | None:
    """GPUs charged to a managed quota; None until Kubernetes has counted every key."""
    budget = stored_budget(quota)
    return budget.weights.cost(quota.used) if budget and budget.weights.keys <= quota.used.keys() else None


def lasting_annotations(quota: Quota) -> dict[str, str]:
    """Without those that the operator changes as a team runs, whatever the policy says."""
    moving = (names.TEAM_ANNOTATION, names.TERM_ANNOTATION)
    return {name: text for name, text in quota.annotations.items() if name not in moving}


@lru_cache(maxsize=1024)
def _budget_text(budget: Budget) -> str:
    return "\n".join(
        f"{name} {budget.limit[name] if budget.limit else '-'} {budget.weights.units[name]} "
        + (",".join(f"{key}={weight}" for key, weight in weights) or _NO_WEIGHTS)
        for name, weights in budget.weights.lines
    )


@lru_cache(maxsize=4096)
def parse_budget(text: str) -> Budget | None:
    """None if the text is not what gpuquota writes."""
    lines = []
    heads: dict[str, tuple[str, str]] = {}  # by dimension: its limit, and the units in a GPU
    for line in text.split("\n"):
        match = _LINE.fullmatch(line)
        terms = (
            [_WEIGHT.fullmatch(term) for term in match[4].split(",")]
            if match and match[4] != _NO_WEIGHTS
            else []
        )
        if (
            not match
            or not all(terms)
            or heads.setdefault(match[1], (match[2], match[3])) != match.group(2, 3)
        ):
            return None
        lines.append(Line(match[1], tuple((term[1], int(term[2])) for term in terms if term)))
    if tuple(heads)[: len(DIMENSIONS)] != DIMENSIONS:
        return None
    weights = Weights(Units.of({name: int(unit) for name, (_, unit) in heads.items()}), tuple(lines))
    if any(limit == "-" for limit, _ in heads.values()):
        return Budget(weights, None)
    return Budget(weights, Units.of({name: int(limit) for name, (limit, _) in heads.items()}))


def _parse_notice(text: str) -> Notice | None:
    if not (match := _NOTICE.fullmatch(text)):
        return None
    # Six decimals are enough to get back a fraction such as 1/7.
    budget, ceiling = (Fraction(each).limit_denominator(1000) for each in match.group(1, 2))
    return Notice(budget, ceiling, match[3] == "spent")


def parse_epoch(text: str) -> Epoch:
    match = re.fullmatch(r"([0-9]{1,18}) (\S+)", text)
    return (int(match[1]), match[2]) if match else NO_EPOCH
