"""A team's total for those who may read one of its quotas only.

Each quota reports what the team's other namespaces hold. So a namespace's own pods show at once, and cause
no write to the quota that they are being charged to.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from gpuquota.budget.annotations import stored_notice, stored_use
from gpuquota.model.names import REST_OF_TEAM_REPORT
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share
from gpuquota.teams.totals import TeamTotal, team_totals

_AMOUNT = r"([0-9]{1,19}(?:/[1-9][0-9]{0,18})?)"
_REPORT = re.compile(rf"([0-9]{{1,9}}) {_AMOUNT} {_AMOUNT}")  # namespaces in the team, compute, memory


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
    for quota in filter(stored_notice, quotas):
        report = _REPORT.fullmatch(quota.reports.get(REST_OF_TEAM_REPORT, ""))
        for name, own in team_totals([quota]).items():
            used = own.used + Share.of(report[2], report[3]) if own.used and report and is_current else None
            totals[name] = TeamTotal(own.budget, used, None, int(report[1]) if report else 0)
    return totals
