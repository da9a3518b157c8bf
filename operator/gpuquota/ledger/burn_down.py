"""Each team's hours over a report's period: what was left of its limit, or without one, what it had spent."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from gpuquota.hours.balance import Opening, balance, opening
from gpuquota.hours.report import HoursReport
from gpuquota.ledger.page import Page
from gpuquota.ledger.report import Question
from gpuquota.ledger.spending import Spending

_SAMPLES = 96
_MOST_PERIODS = 100


@dataclass(frozen=True)
class BurnDown:
    policy: str
    namespace: str | None  # None: all of the policy's
    spent: Fraction  # in the report's period
    points: list[tuple[int, Fraction]]
    last: HoursReport | None = None  # None: there is no limit, and the points are hours spent
    period: str = ""
    period_start: int = 0  # of the last


def teams(ledger: Page, question: Question) -> Iterator[tuple[str, str | None]]:
    """What a limit applies to: a policy, and unless that shares its hours, a namespace."""
    namespaces: dict[str, set[str]] = defaultdict(set)
    for account, series in ledger.accounts.items():
        is_asked_for = question.namespace in (None, account.namespace)
        if is_asked_for and series.held(question.since, question.until).part_seconds:
            namespaces[account.policy].add(account.namespace)
    for policy, names in sorted(namespaces.items()):
        terms = ledger.terms(policy, min(question.until - 1, ledger.through))
        if terms and not terms.shared:
            yield from ((policy, name) for name in sorted(names))
        else:
            yield policy, question.namespace


def burn_down(
    ledger: Page, spending: Spending, question: Question, policy: str, namespace: str | None
) -> BurnDown:
    spent = partial(spending.spent, policy, namespace)
    since, until = max(question.since, ledger.began), min(question.until - 1, ledger.through)
    moments = {since + (until - since) * step // _SAMPLES for step in range(_SAMPLES + 1)}
    total, terms = spent(question.since, question.until), ledger.terms(policy, until)
    # One namespace's hours say nothing of what its team has left.
    if terms is None or (terms.shared and namespace):
        return BurnDown(policy, namespace, total, [(at, spent(question.since, at)) for at in sorted(moments)])
    history = spending.limits(policy, terms.shared)
    grants = [each for each in spending.grants(policy) if terms.shared or each.namespace in (None, namespace)]
    latest = next(each for at, each in reversed(history) if each and at <= until)
    edge = latest.period_at(since).end
    for _ in range(_MOST_PERIODS):
        if edge <= until:
            moments |= {edge - 1, edge}
            edge = latest.period_at(edge).end
    points, last = [], None
    opened: Opening | None = None
    for moment in sorted(moments):
        so_far = [each for each in history if each[0] <= moment]
        # A limit that is set in the middle of a period counts all of that period.
        if not so_far or so_far[-1][1] is None:
            so_far = history[: len(so_far) + 1]
        if (limit := so_far[-1][1]) is None or limit.period_at(so_far[-1][0]).start > moment:
            continue
        if opened is None or opened.period != limit.period_at(moment):
            opened = opening(so_far, grants, spent, moment)
        last = balance(limit, opened, spent, Fraction(0), moment)[0]
        points.append((moment, last.allowed - last.spent))
    return BurnDown(policy, namespace, total, points, last, terms.period, latest.period_at(until).start)
