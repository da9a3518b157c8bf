"""GPU-hours and their cost between two moments, from the ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from fractions import Fraction
from functools import cached_property
from itertools import chain

from gpuquota.ledger import bounds
from gpuquota.ledger.breakdown import divided
from gpuquota.ledger.fleet_report import FleetHours, fleet_hours
from gpuquota.ledger.page import NO_POLICY, USER, Account, Gap, Page, gaps_within, merged_gaps
from gpuquota.ledger.series import DAY, Held, as_hours
from gpuquota.model.labels import OTHER
from gpuquota.model.meta import Json
from gpuquota.model.quantity import format_duration

GROUPINGS = ("namespace", "policy", "model")
BY_USER, BY_LABEL = "user", "label:"
_USUAL_LAG = 60  # the ledger of a running operator is a few seconds behind
_MOST_NAMED = 5
_DECIMALS = 6  # a second of a seventh of a GPU is 0.00004 hours

PriceOf = Callable[[str], Fraction | None]  # by model


@dataclass(frozen=True)
class Question:
    since: int
    until: int
    zone: tzinfo
    now: int
    by: Sequence[str] = GROUPINGS
    namespace: str | None = None
    price: PriceOf | None = None
    operator_is_down: bool = False

    def local(self, moment: int) -> str:
        return datetime.fromtimestamp(moment, self.zone).isoformat().replace("+00:00", "Z")

    @cached_property
    def keys(self) -> dict[str, str]:
        """Of an account's labels, by the grouping that asks for each."""
        user = {BY_USER: USER} if BY_USER in self.by else {}
        return user | {each: each.removeprefix(BY_LABEL) for each in self.by if each.startswith(BY_LABEL)}

    @cached_property
    def columns(self) -> list[str]:
        """What a row is about, in order."""
        return [*(name for name in GROUPINGS if name in self.by), *self.keys]


def bears_on(page: Page, since: int, until: int) -> bool:
    """A page can correct the one before, and a dump's may be confirmed for a day more."""
    return page.through + 2 * DAY > since and (page.first or page.since - 2 * DAY < until)


@dataclass
class _Tally:
    accounts: list[Account] = field(default_factory=list)
    hours: Fraction = Fraction(0)
    held: Fraction = Fraction(0)
    estimated: Fraction = Fraction(0)
    repeated: Fraction = Fraction(0)
    cost: Fraction | None = Fraction(0)
    repeated_cost: Fraction = Fraction(0)

    def add(self, account: Account, held: Fraction, estimated: Fraction, price: Fraction | None) -> None:
        self.accounts.append(account)
        self.hours += held * account.rate
        self.held += held
        self.estimated += estimated * account.rate
        self.repeated += held * account.rate * account.repeat
        self.cost = None if price is None or self.cost is None else self.cost + held * price
        self.repeated_cost += held * (price or 0) * account.repeat

    def figures(self) -> Json:
        exact = {
            "gpuHours": self.hours,
            "heldGPUHours": self.held,
            "estimatedGPUHours": self.estimated,
            "repeatedGPUHours": self.repeated,
            "cost": self.cost,
            "repeatedCost": None if self.cost is None else self.repeated_cost,
        }
        return _rounded(exact)

    def names(self, question: Question) -> Json:
        """Each where all of the accounts agree on it. Labels only where they were asked for."""
        found = {name: {getattr(each, name) for each in self.accounts} for name in GROUPINGS}
        agreed = {name: values.pop() if len(values) == 1 else None for name, values in found.items()}
        labels = {key: self.accounts[0].label(key) or None for key in question.keys.values()}
        return {name: None if each in ("", NO_POLICY) else each for name, each in agreed.items()} | {
            "user": labels.pop(USER, None),
            "labels": labels,
        }


def _rounded(exact: Mapping[str, Fraction | None]) -> Json:
    return {key: None if each is None else float(round(each, _DECIMALS)) for key, each in exact.items()}


def _held(ledger: Page, question: Question) -> Iterator[tuple[Account, Held]]:
    span = question.since, question.until
    if question.keys:
        return divided(ledger, span)
    return ((account, series.held(*span)) for account, series in ledger.accounts.items())


def _row_of(account: Account, question: Question) -> tuple[object, ...]:
    """What has no value comes last."""
    values = (account.label(key) or "" for key in question.keys.values())
    return (
        *(getattr(account, name) for name in GROUPINGS if name in question.by),
        *((not value, value == OTHER, value) for value in values),
    )


def hours_report(ledger: Page | None, question: Question) -> Json:
    """`ledger` is all the pages combined."""
    rows: dict[tuple[object, ...], _Tally] = defaultdict(_Tally)
    total, unpriced, has_repeats = _Tally(), set(), False
    unkept: dict[str, Fraction] = defaultdict(Fraction)  # by key
    for account, found in _held(ledger, question) if ledger else ():
        if question.namespace not in (None, account.namespace) or not found.part_seconds:
            continue
        held, estimated = map(as_hours, found)
        price = question.price(account.model) if question.price else None
        if question.price and price is None:
            unpriced.add(account.model or "an unknown model")
        has_repeats |= account.repeat
        if not account.repeat:
            total.add(account, held, estimated, price)
            for key in (each for each in question.keys.values() if account.label(each) is None):
                unkept[key] += held * account.rate
        if not account.repeat or "policy" in question.by:
            rows[_row_of(account, question)].add(account, held, estimated, price)
    gaps = unmetered(ledger, question)
    is_known = bool(rows) or _was_metered(
        ledger, question, gaps if question.namespace else _everywhere(ledger, question)
    )
    figures = total.figures() | ({} if question.price else {"cost": None, "repeatedCost": None})
    fleet, fleet_notes = _fleet(ledger, question, gaps) if is_known else (None, [])
    return {
        "period": {
            "since": question.local(question.since),
            "until": question.local(question.until),
            "timeZone": str(question.zone),
        },
        "rows": [row.names(question) | row.figures() for _, row in sorted(rows.items())],
        "total": figures if is_known else dict.fromkeys(figures),
        "fleet": fleet,
        "unmeteredSeconds": sum(end - start for start, end in gaps),
        "unmetered": [{"since": question.local(start), "until": question.local(end)} for start, end in gaps],
        "unmeteredNamespaces": sorted(_namespace_gaps(ledger, question)),
        "ledgerBegan": question.local(ledger.began) if ledger else None,
        "meteredThrough": question.local(ledger.through) if ledger else None,
        "notes": [
            *_notes(ledger, question, gaps, total, unpriced, has_repeats),
            *_label_notes(question, total, unkept),
            *fleet_notes,
        ],
    }


def _fleet(ledger: Page | None, question: Question, gaps: list[Gap]) -> tuple[Json | None, list[str]]:
    """Only in a report of the whole cluster."""
    if ledger is None or question.namespace:
        return None, []
    if unknown := merged_gaps(ledger.fleet_gaps, question.since, question.until):
        return None, [
            f"The fleet's hours are unknown: its size was not recorded for some or all of the time from "
            f"{question.local(unknown[0][0])} to {question.local(unknown[-1][1])}. If an earlier version of "
            "gpuquota ran then, it did not meter namespaces without a policy either."
        ]
    models = fleet_hours(ledger, (question.since, question.until), gaps)
    over = ", ".join(each.model or "an unknown model" for each in models if each.unheld < 0)
    note = (
        f"More of {over} was held than the fleet had. A weight can make it so, as can MIG partitions, each of "
        "which counts as the larger of its shares, and a pod whose node has gone."
    )
    rows = [{"model": each.model or None} | _fleet_figures([each], question.price) for each in models]
    return _fleet_figures(models, question.price) | {"models": rows}, [note] * bool(over)


def _fleet_figures(models: Sequence[FleetHours], price: PriceOf | None) -> Json:
    def hours(name: str) -> Fraction:
        return Fraction(sum(getattr(each, name) for each in models))

    def cost(name: str) -> Fraction | None:
        if price is None or any(price(each.model) is None for each in models):
            return None
        return Fraction(sum(getattr(each, name) * price(each.model) for each in models))

    return _rounded(
        {
            "gpuHours": hours("whole"),
            "heldGPUHours": hours("held"),
            "unheldGPUHours": hours("unheld"),
            "unknownGPUHours": hours("unknown"),
            "cost": cost("whole"),
            "unheldCost": cost("unheld"),
        }
    )


def _label_notes(question: Question, total: _Tally, unkept: Mapping[str, Fraction]) -> Iterator[str]:
    for key in question.keys.values():
        what, field_name = ("user", "perUser.label") if key == USER else (f"label {key}", "reportLabels")
        if key in unkept:
            yield (
                f"For {float(unkept[key]):,.2f} GPU-hours no {what} is on record, so they are in the row that has "
                f"none. It is kept while a policy names it in {field_name}; a statement may drop its oldest months."
            )
        if names := sorted({each.namespace for each in total.accounts if each.label(key) == OTHER}):
            bound = (
                f"{bounds.MOST_USERS:,} users"
                if key == USER
                else f"{bounds.MOST_VALUES} values of a label, {bounds.MOST_COMBINATIONS} combinations of labels "
                f"and {bounds.MOST_PAIRS:,} pairs of a user and a combination"
            )
            yield f"In {_some(names)}, {OTHER} stands for every further {what}: a namespace keeps {bound} a month."


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + " and others" * (len(names) > _MOST_NAMED)


def _was_metered(ledger: Page | None, question: Question, gaps: list[Gap]) -> bool:
    """For at least a second of the period."""
    if ledger is None:
        return False
    since, until = max(question.since, ledger.began), min(question.until, ledger.through)
    return until - since > sum(end - start for start, end in merged_gaps(gaps, since, until))


def unmetered(ledger: Page | None, question: Question) -> list[Gap]:
    """In any of the namespaces that the report is about."""
    gaps = chain(_everywhere(ledger, question), *_namespace_gaps(ledger, question).values())
    return merged_gaps(gaps, question.since, question.until)


def _namespace_gaps(ledger: Page | None, question: Question) -> dict[str, list[Gap]]:
    found = gaps_within(ledger.namespace_gaps if ledger else {}, question.since, question.until)
    return {name: gaps for name, gaps in found.items() if question.namespace in (None, name)}


def _everywhere(ledger: Page | None, question: Question) -> list[Gap]:
    """Before the ledger began, gpuquota is not known to have run. That time counts only if it is all there is."""
    until = min(question.until, max(question.now, ledger.through if ledger else 0))
    if ledger is None or question.until <= ledger.began:
        return merged_gaps([(question.since, until)], 0, until)
    is_behind = question.operator_is_down or question.now - ledger.through > _USUAL_LAG
    return merged_gaps([*ledger.gaps, *[(ledger.through, until)] * is_behind], question.since, until)


def _notes(
    ledger: Page | None,
    question: Question,
    gaps: list[Gap],
    total: _Tally,
    unpriced: Iterable[str],
    repeats: bool,
) -> Iterator[str]:
    if ledger is None:
        return
    if question.namespace and all(each.namespace != question.namespace for each in ledger.accounts):
        yield f"The ledger has no hours of {question.namespace}."
    if ledger.began > question.since:
        yield f"The ledger began at {question.local(ledger.began)}. It knows nothing of the time before."
    if ledger.through < question.until:
        yield f"The figures go as far as {question.local(ledger.through)}."
    if gaps and ledger.began < question.until:
        seconds, many = sum(end - start for start, end in gaps), len(gaps) > 1
        yield (
            f"Unmetered: {format_duration(seconds)} in {len(gaps)} gap{'s' * many}, {'the first ' * many}from "
            f"{question.local(gaps[0][0])}. Pods that came and went then are missing, so the true hours may be higher."
        )
    if names := sorted(_namespace_gaps(ledger, question)):
        yield f"Not all that was held in {_some(names)} could be counted, so some of that time is unmetered only there."
    if total.estimated:
        yield (
            f"{float(total.estimated):,.2f} GPU-hours are estimated: the period begins or ends inside a day of which "
            "only the total is kept. Whole days in UTC, or in the time zone of a policy's gpuHours, are exact."
        )
    if repeats:
        yield "Some pods are under two policies. Each policy's rows have them, and the total has them once."
    if unpriced:
        yield f"No --price fits {', '.join(sorted(unpriced))}, so that cost is unknown."
    zones = {
        terms.time_zone
        for policy in {each.policy for each in total.accounts}
        if (terms := ledger.terms(policy, question.until))
    }
    if others := sorted(zones - {str(question.zone)}):
        yield f"This report is in {question.zone}, and a policy's periods are in {others[0]}. See --time-zone."
