"""The fleet's hours in a period, and how many of them nobody held."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

from gpuquota.ledger.page import FLEET, Gap, Page
from gpuquota.ledger.series import DAY, HeldSeries, as_hours


@dataclass(frozen=True)
class FleetHours:
    """Of one model, without its rate."""

    model: str
    whole: Fraction
    held: Fraction
    unknown: Fraction  # not seen to be held, in time that is unmetered

    @property
    def unheld(self) -> Fraction:
        return self.whole - self.held - self.unknown


def fleet_hours(ledger: Page, span: Gap, gaps: list[Gap]) -> list[FleetHours]:
    fleet: dict[str, list[HeldSeries]] = defaultdict(list)
    held: dict[str, list[HeldSeries]] = defaultdict(list)
    for account, series in chain(ledger.accounts.items(), ledger.details.items()):
        if not account.repeat and not account.labels:
            (fleet if account.namespace == FLEET else held)[account.model].append(series)
    found = (
        _of_model(model, _sum(fleet[model], span), _sum(held[model], span), span, gaps)
        for model in sorted(fleet.keys() | held.keys())
    )
    return [each for each in found if each.whole or each.held]


def _of_model(model: str, fleet: HeldSeries, held: HeldSeries, span: Gap, gaps: list[Gap]) -> FleetHours:
    whole, used = (each.held(*span).part_seconds for each in (fleet, held))
    unseen = sum(max(fleet.held(*gap).part_seconds - held.held(*gap).part_seconds, 0) for gap in gaps)
    return FleetHours(model, *map(as_hours, (whole, used, min(unseen, max(whole - used, 0)))))


def _sum(every: Iterable[HeldSeries], span: Gap) -> HeldSeries:
    """As far as it bears on the period, so that each gap costs one look and not one for each account."""
    whole, (since, until) = HeldSeries(), span
    totals: Counter[Gap] = Counter()
    for series in every:
        for at, parts in series.changes.items():
            whole.change(min(max(at, since), until), parts)
        for start, end, amount in series.totals_from(since - DAY, until):
            totals[start, end] += amount
    for (start, end), amount in sorted(totals.items()):
        whole.add_total(start, end, amount)
    return whole
