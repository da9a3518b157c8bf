"""What a team's quotas say about the team: its budget, and who holds what."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.annotations import stored_budget, stored_team_hint, stored_use
from gpuquota.model.names import REST_OF_TEAM_REPORT
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share


@dataclass(frozen=True, slots=True)
class TeamTotal:
    """Over the quotas that were given; it is the whole team only if they all were."""

    budget: Fraction
    used: Share | None  # None while any namespace's use is unknown
    allowance: Share | None  # None for those who see one namespace only
    namespaces: int  # 0 if unknown


def team_totals(quotas: Iterable[Quota]) -> dict[str, TeamTotal]:
    """By part, for policies and models with sharedGPUs."""
    totals: dict[str, TeamTotal] = {}
    for quota in quotas:
        policy, notice, budget = quota.part, stored_team_hint(quota), stored_budget(quota)
        if policy and notice and budget:
            so_far, used = (
                totals.get(policy) or TeamTotal(notice.budget, NOTHING, NOTHING, 0),
                stored_use(quota),
            )
            totals[policy] = TeamTotal(
                notice.budget,
                so_far.used + used if so_far.used and used else None,
                (so_far.allowance or NOTHING) + (budget.gpus or NOTHING),
                so_far.namespaces + 1,
            )
    return totals


AMOUNT = r"([0-9]{1,19}(?:/[1-9][0-9]{0,18})?)"
_REPORT = re.compile(rf"([0-9]{{1,9}}) {AMOUNT} {AMOUNT}")  # namespaces in the team, compute, memory


def team_reports(quotas: Sequence[Quota]) -> Iterator[tuple[Quota, str | None]]:
    """What each of one team's quotas should report. None while any use is unknown."""
    uses = [stored_use(each) for each in quotas]
    total = sum(filter(None, uses), NOTHING) if all(uses) else None
    for quota, own in zip(quotas, uses, strict=True):
        rest = total - own if total and own else None
        yield quota, f"{len(quotas)} {rest.compute} {rest.memory}" if rest else None


def reported_totals(quotas: Iterable[Quota], is_current: bool) -> dict[str, TeamTotal]:
    """For one namespace's quotas. Without an operator, nobody keeps the reports current."""
    totals = {}
    for quota in filter(stored_team_hint, quotas):
        report = _REPORT.fullmatch(quota.reports.get(REST_OF_TEAM_REPORT, ""))
        for name, own in team_totals([quota]).items():
            used = own.used + Share.of(report[2], report[3]) if own.used and report and is_current else None
            totals[name] = TeamTotal(own.budget, used, None, int(report[1]) if report else 0)
    return totals
