"""Divides each account's hours in a period among its users and labels, so that the parts add up to it exactly."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC
from fractions import Fraction

from gpuquota.ledger.page import Account, Gap, Page
from gpuquota.ledger.series import Held, HeldSeries
from gpuquota.model.periods import PeriodKind, period_at

_Parts = dict[Account, HeldSeries]


def divided(ledger: Page, span: Gap) -> Iterator[tuple[Account, Held]]:
    """What was held while no label was kept stays with the account that has none."""
    parts: dict[Account, _Parts] = defaultdict(dict)
    for account, series in ledger.details.items():
        parts[account.whole][account] = series
    for account, series in ledger.accounts.items():
        whole = series.held(*span)
        if whole.part_seconds:
            yield from _divide(account, series, parts[account], whole, span).items()


def _divide(
    account: Account, series: HeldSeries, parts: _Parts, whole: Held, span: Gap
) -> dict[Account, Held]:
    found = {key: held for key, each in parts.items() if (held := each.held(*span)).part_seconds > 0}
    rest = whole.part_seconds - sum(each.part_seconds for each in found.values())
    if not rest:
        return found
    estimated = sum(each.estimated for each in found.values())
    # The account and its parts are folded into different totals, so each may be prorated differently.
    if found and (rest < 0 or ((estimated or whole.estimated) and _is_all_labelled(series, parts, span))):
        return _stretched(found, rest, estimated)
    return found | {account: Held(rest, rest if estimated else min(whole.estimated, rest))}


def _is_all_labelled(series: HeldSeries, parts: _Parts, span: Gap) -> bool:
    """In the whole days or months around the period, which no total spans."""
    kind: PeriodKind = "Month" if any(each.is_by_month for each in parts.values()) else "Day"
    around = period_at(kind, UTC, span[0]).start, period_at(kind, UTC, span[1] - 1).end
    return (
        sum(each.held(*around).part_seconds for each in parts.values()) >= series.held(*around).part_seconds
    )


def _stretched(
    found: dict[Account, Held], rest: Fraction | int, estimated: Fraction | int
) -> dict[Account, Held]:
    """What is exact stays so, if the estimates can make up the difference."""
    if estimated <= 0 or estimated + rest < 0:
        found = {key: Held(each.part_seconds, each.part_seconds) for key, each in found.items()}
        estimated = sum(each.estimated for each in found.values())
    growth = Fraction(rest, estimated)
    return {
        key: Held(each.part_seconds + each.estimated * growth, each.estimated * (1 + growth))
        for key, each in found.items()
    }
