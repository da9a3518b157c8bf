"""The one reader and writer of a managed quota's annotations. The format is in docs/internals/stored-formats.md."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache, reduce
from math import inf

from pydantic import ValidationError

from gpuquota.api.users import PerUser
from gpuquota.budget.aliases import Alias, with_unserved
from gpuquota.budget.amounts import Units, higher
from gpuquota.budget.model_table import ModelTable, parse_table
from gpuquota.budget.places import without_lapsed_places
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, Basis, Schedule, Step, begun
from gpuquota.budget.uncounted import with_uncounted
from gpuquota.budget.weights import Budget, KeyCounts, Line, Weights
from gpuquota.model import names
from gpuquota.model.errors import InputError
from gpuquota.model.meta import format_time, parse_time
from gpuquota.model.records import Quota
from gpuquota.model.share import DIMENSIONS, Share
from gpuquota.model.snapshot import Snapshot

Epoch = tuple[int, str]  # ordered; the text tells two writers with the same number apart
NO_EPOCH: Epoch = (0, "")

_PER_USER = f"{names.GROUP}/per-user"
_LINE = re.compile(r"([a-z][a-z0-9./-]*) ([0-9]{1,19}|-) ([1-9][0-9]{0,18}) (\S+)")
_WEIGHT = re.compile(r"([^=]+)=([1-9][0-9]{0,18})")
_NO_WEIGHTS = "-"  # of a policy that has no budget and caps no GPU
_GPUS = r"(\d{1,7}(?:\.\d{1,6})?)"
_NOTICE = re.compile(rf"{_GPUS} {_GPUS} (room|spent)")
_SURGE = re.compile(r"([0-9]{1,19}(?:/[1-9][0-9]{0,29})?) ([0-9]{1,10})")
_STEP = re.compile(rf"(\d{{4}}-\d\d-\d\dT\d\d:\d\d:\d\dZ) (\S+) (\S+)(?: {_GPUS} {_GPUS})?")


@dataclass(frozen=True, slots=True)
class TeamBudgetHint:
    """What the guards need to word a refusal in a team. It limits nothing."""

    budget: Fraction
    ceiling: Fraction
    spent: bool

    @property
    def text(self) -> str:
        return f"{_gpus_text(self.budget, self.ceiling)} {'spent' if self.spent else 'room'}"

    def is_on(self, quota: Quota) -> bool:
        return quota.annotations.get(names.TEAM_ANNOTATION) == self.text


@dataclass(frozen=True, slots=True)
class SurgeTerms:
    """A policy's surge, for those who may not read the policy. It admits nothing by itself."""

    gpus: Fraction
    seconds: int


@dataclass(frozen=True, slots=True)
class QuotaRules:
    """All that the annotations say. A part that cannot be read is None."""

    budget: Budget | None = None  # in a team, its limit is the allowance of the moment
    governs: str | None = None  # a pattern for the names that must have a key
    ignores: str | None = None  # and for those among them that are not GPUs
    free_classes: frozenset[str] | None = None  # every other class must have a key
    team: TeamBudgetHint | None = None
    epoch: Epoch = NO_EPOCH
    strict: bool = False  # an early recount is held back with no operator too
    schedule: Schedule = ()  # a step that has begun replaces the budget's limit
    aliases: tuple[Alias, ...] = ()
    models: ModelTable | None = None  # on the main quota
    other_models: tuple[str, ...] = ()  # on a model's quota: those that its refusals may suggest
    surge: SurgeTerms | None = None  # on the main quota
    per_user: PerUser | None = None  # likewise

    @property
    def hours_spent(self) -> bool:
        step = begun(self.schedule, ALWAYS_IN_FORCE)
        return step is not None and step.basis == Basis.HOURS_SPENT

    @property
    def has_fallen_back(self) -> bool:
        """Whether an offer has run out, which no running operator lets happen."""
        step = begun(self.schedule, ALWAYS_IN_FORCE)
        return step is not None and step.basis == Basis.FALLBACK

    def at(self, now: float) -> "QuotaRules":
        """With the limit that is in force then, and the steps that are still to come."""
        step = begun(self.schedule, now)
        if step is None or self.budget is None:
            return self
        reason = (
            (replace(step, start=ALWAYS_IN_FORCE),)
            if step.basis in (Basis.HOURS_SPENT, Basis.FALLBACK)
            else ()
        )
        return replace(
            self,
            budget=Budget(self.budget.weights, step.limit),
            team=TeamBudgetHint(*step.team, self.team.spent) if self.team and step.team else self.team,
            schedule=(*reason, *(each for each in self.schedule if each.start > now)),
        )

    def at_highest(self, now: float, until: float) -> "QuotaRules":
        """With the highest limit between two times, as if it were for good."""
        rules = self.at(now)
        steps = [each for each in rules.schedule if each.start <= until]
        if not steps or rules.budget is None or rules.budget.limit is None:
            return replace(rules, schedule=())
        limit = reduce(higher, (each.limit for each in steps), rules.budget.limit)
        team = rules.team and replace(
            rules.team, ceiling=max([rules.team.ceiling, *(each.team[1] for each in steps if each.team)])
        )
        return replace(rules, budget=Budget(rules.budget.weights, limit), team=team, schedule=())

    @property
    def ceiling(self) -> Share | None:
        """The most that the namespace can hold, until the next step."""
        return Share.of(self.team.ceiling) if self.team else self.budget.gpus if self.budget else None

    @property
    def highest_ceiling(self) -> Share | None:
        """Now, or at any step to come."""
        return self.at_highest(ALWAYS_IN_FORCE, inf).ceiling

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
            names.SCHEDULE_ANNOTATION: "\n".join(map(_step_text, self.schedule)) or None,
            names.ALIASES_ANNOTATION: "\n".join(" ".join((key, *rest)) for key, rest in self.aliases) or None,
            names.TEAM_ANNOTATION: self.team.text if self.team else None,
            names.TERM_ANNOTATION: None if self.epoch == NO_EPOCH else f"{self.epoch[0]} {self.epoch[1]}",
            names.STRICT_ANNOTATION: "true" if self.strict else None,
            names.OTHER_MODELS_ANNOTATION: ",".join(self.other_models) or None,
            names.SURGE_ANNOTATION: f"{self.surge.gpus} {self.surge.seconds}" if self.surge else None,
            _PER_USER: self.per_user.model_dump_json(by_alias=True, exclude_none=True)
            if self.per_user
            else None,
            **(self.models.annotations if self.models else {}),
        }
        return {name: text for name, text in texts.items() if text is not None}


def stored_rules(quota: Quota) -> QuotaRules:
    return _parse_rules(tuple(quota.annotations.items()))


@lru_cache(maxsize=4096)
def _parse_rules(annotations: tuple[tuple[str, str], ...]) -> QuotaRules:
    texts = dict(annotations)
    free = texts.get(names.FREE_CLASSES_ANNOTATION)
    budget = parse_budget(texts.get(names.BUDGETS_ANNOTATION) or texts.get(names.WEIGHTS_ANNOTATION, ""))
    return QuotaRules(
        budget,
        texts.get(names.GOVERNS_ANNOTATION),
        texts.get(names.IGNORES_ANNOTATION),
        None if free is None else frozenset(filter(None, free.split(","))),
        _parse_notice(texts.get(names.TEAM_ANNOTATION, "")),
        parse_epoch(texts.get(names.TERM_ANNOTATION, "")),
        aliases=_parse_aliases(texts.get(names.ALIASES_ANNOTATION, "")),
        models=parse_table(texts),
        other_models=tuple(filter(None, texts.get(names.OTHER_MODELS_ANNOTATION, "").split(","))),
        strict=names.STRICT_ANNOTATION in texts,
        per_user=_parse_per_user(texts.get(_PER_USER)),
        surge=_parse_surge(texts.get(names.SURGE_ANNOTATION, "")),
        schedule=_parse_schedule(texts.get(names.SCHEDULE_ANNOTATION, ""), budget),
    )


def quota_at(quota: Quota, now: float, until: float | None = None) -> Quota:
    """The quota as the guards read it at that time; with `until`, at its highest limit up to then."""
    if names.SCHEDULE_ANNOTATION not in quota.annotations:
        return quota
    rules = stored_rules(quota)
    then = rules.at(now) if until is None else rules.at_highest(now, until)
    if then == rules:
        return quota
    others = {name: text for name, text in quota.annotations.items() if name != names.SCHEDULE_ANNOTATION}
    return replace(quota, annotations=others | then.as_annotations())


def has_offer(quota: Quota) -> bool:
    """Whether it has one, or has one that has run out."""
    steps = stored_rules(quota).schedule if names.SCHEDULE_ANNOTATION in quota.annotations else ()
    return bool(steps) and steps[0].basis == Basis.OFFER


def without_offer(quota: Quota) -> Quota:
    """With only what is surely its own."""
    if not has_offer(quota):
        return quota
    steps = (each for each in stored_rules(quota).schedule if each.basis not in (Basis.OFFER, Basis.FALLBACK))
    others = {name: text for name, text in quota.annotations.items() if name != names.SCHEDULE_ANNOTATION}
    return replace(quota, annotations=others | QuotaRules(schedule=tuple(steps)).as_annotations())


def stored_budget(quota: Quota) -> Budget | None:
    return stored_rules(quota).budget


def stored_team_hint(quota: Quota) -> TeamBudgetHint | None:
    """None unless the quota is part of a team's budget."""
    return stored_rules(quota).team


def counted(quota: Quota) -> KeyCounts:
    """The use by key that a managed quota's budget goes by."""
    return with_uncounted(with_unserved(stored_rules(quota).aliases, quota), quota)


def stored_use(quota: Quota) -> Share | None:
    """GPUs charged to a managed quota; None until Kubernetes has counted every key."""
    budget = stored_budget(quota)
    return (
        budget.weights.cost(counted(quota)) if budget and budget.weights.keys <= quota.used.keys() else None
    )


def lasting_annotations(quota: Quota) -> dict[str, str]:
    """Without those that the operator changes as a team runs, whatever the policy says."""
    moving = {names.TEAM_ANNOTATION, names.TERM_ANNOTATION}
    if names.TEAM_ANNOTATION in quota.annotations:
        moving.add(names.SCHEDULE_ANNOTATION)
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


def _parse_aliases(text: str) -> tuple[Alias, ...]:
    lines = (line.split() for line in text.splitlines())
    return tuple(Alias(keys[0], tuple(keys[1:])) for keys in lines if len(keys) > 1)


def _parse_surge(text: str) -> SurgeTerms | None:
    match = _SURGE.fullmatch(text)
    return SurgeTerms(Fraction(match[1]), int(match[2])) if match else None


def _parse_per_user(text: str | None) -> PerUser | None:
    try:
        return PerUser.model_validate_json(text) if text else None
    except (ValidationError, InputError):
        return None


def _parse_notice(text: str) -> TeamBudgetHint | None:
    if not (match := _NOTICE.fullmatch(text)):
        return None
    return TeamBudgetHint(*_parse_gpus(match[1], match[2]), match[3] == "spent")


def _gpus_text(budget: Fraction, ceiling: Fraction) -> str:
    return " ".join(f"{float(each):.6f}".rstrip("0").rstrip(".") for each in (budget, ceiling))


def _parse_gpus(budget: str, ceiling: str) -> tuple[Fraction, Fraction]:
    return _unrounded(Fraction(budget)), _unrounded(Fraction(ceiling))


def _unrounded(written: Fraction) -> Fraction:
    """Six decimals are enough to get back a fraction such as 1/7."""
    simple = written.limit_denominator(1000)
    return simple if abs(simple - written) * 10**6 <= Fraction(1, 2) else written


def _step_text(step: Step) -> str:
    limits = ",".join(f"{name}={step.limit[name]}" for name in step.limit.dimensions)
    return f"{format_time(step.start)} {limits} {step.basis}" + (
        f" {_gpus_text(*step.team)}" if step.team else ""
    )


def _parse_schedule(text: str, budget: Budget | None) -> Schedule:
    """Empty if the text is not what gpuquota writes."""
    if not text or budget is None or budget.limit is None:
        return ()
    steps = []
    try:
        for line in text.split("\n"):
            if not (match := _STEP.fullmatch(line)):
                return ()
            limits = {name: int(limit) for name, limit in (each.split("=") for each in match[2].split(","))}
            limit = Units.of({name: limits.get(name, budget.limit[name]) for name in budget.limit.dimensions})
            team = _parse_gpus(match[4], match[5]) if match[4] else None
            steps.append(Step(int(parse_time(match[1]) or 0), limit, Basis(match[3]), team))
    except ValueError:
        return ()
    return tuple(steps)


def parse_epoch(text: str) -> Epoch:
    match = re.fullmatch(r"([0-9]{1,18}) (\S+)", text)
    return (int(match[1]), match[2]) if match else NO_EPOCH


def snapshot_at(snapshot: Snapshot, now: float) -> Snapshot:
    """A step of a quota's schedule is in force from its time, whether or not an operator runs."""
    quotas = (without_lapsed_places(quota_at(each, now), now) for each in snapshot.quotas)
    return replace(snapshot, now=now, quotas=tuple(quotas))
