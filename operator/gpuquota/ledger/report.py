"""GPU-hours and their cost between two moments, from the ledger."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from fractions import Fraction
from itertools import chain

from gpuquota.ledger.page import Account, Gap, Page, gaps_within, merged_gaps
from gpuquota.ledger.series import as_hours
from gpuquota.model.meta import Json
from gpuquota.model.quantity import format_duration

GROUPINGS = ("namespace", "policy", "model")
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
    by: Collection[str] = GROUPINGS
    namespace: str | None = None
    price: PriceOf | None = None
    operator_is_down: bool = False

    def local(self, moment: int) -> str:
        return datetime.fromtimestamp(moment, self.zone).isoformat().replace("+00:00", "Z")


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
        return {key: None if each is None else float(round(each, _DECIMALS)) for key, each in exact.items()}

    def names(self) -> Json:
        """Each where all of the accounts agree on it."""
        found = {name: {getattr(each, name) or None for each in self.accounts} for name in GROUPINGS}
        return {name: values.pop() if len(values) == 1 else None for name, values in found.items()}


def hours_report(ledger: Page | None, question: Question) -> Json:
    """`ledger` is all the pages combined."""
    rows: dict[tuple[str, ...], _Tally] = defaultdict(_Tally)
    total, unpriced, has_repeats = _Tally(), set(), False
    for account, series in ledger.accounts.items() if ledger else ():
        if question.namespace not in (None, account.namespace):
            continue
        held, estimated = map(as_hours, series.held(question.since, question.until))
        if not held:
            continue
        price = question.price(account.model) if question.price else None
        if question.price and price is None:
            unpriced.add(account.model or "an unknown model")
        has_repeats |= account.repeat
        if not account.repeat:
            total.add(account, held, estimated, price)
        if not account.repeat or "policy" in question.by:
            key = tuple(getattr(account, name) for name in GROUPINGS if name in question.by)
            rows[key].add(account, held, estimated, price)
    gaps = unmetered(ledger, question)
    is_known = bool(rows) or _was_metered(
        ledger, question, gaps if question.namespace else _everywhere(ledger, question)
    )
    figures = total.figures() | ({} if question.price else {"cost": None, "repeatedCost": None})
    return {
        "period": {
            "since": question.local(question.since),
            "until": question.local(question.until),
            "timeZone": str(question.zone),
        },
        "rows": [row.names() | row.figures() for _, row in sorted(rows.items())],
        "total": figures if is_known else dict.fromkeys(figures),
        "unmeteredSeconds": sum(end - start for start, end in gaps),
        "unmetered": [{"since": question.local(start), "until": question.local(end)} for start, end in gaps],
        "unmeteredNamespaces": sorted(_namespace_gaps(ledger, question)),
        "ledgerBegan": question.local(ledger.began) if ledger else None,
        "meteredThrough": question.local(ledger.through) if ledger else None,
        "notes": list(_notes(ledger, question, gaps, total, unpriced, has_repeats)),
    }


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
    """Before the ledger began, no policy is known to have existed. That time counts only if it is all there is."""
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
        yield f"The ledger has no hours of {question.namespace}. Only namespaces under a policy are metered."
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
        where = ", ".join(names[:_MOST_NAMED]) + " and others" * (len(names) > _MOST_NAMED)
        yield f"Not all that was held in {where} could be counted, so some of that time is unmetered only there."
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
