"""What a team's quotas say about the team: its budget, and who holds what."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.weights import stored_budget, stored_use
from gpuquota.model.names import TEAM_ANNOTATION
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share

_NOTICE = re.compile(r"(\d{1,7}(?:\.\d{1,6})?) (\d{1,7}(?:\.\d{1,6})?) (room|spent)")


@dataclass(frozen=True, slots=True)
class Notice:
    """What the budget guard needs to word a refusal. It limits nothing."""

    budget: Fraction
    ceiling: Fraction
    spent: bool

    @property
    def text(self) -> str:
        numbers = (f"{float(each):.6f}".rstrip("0").rstrip(".") for each in (self.budget, self.ceiling))
        return f"{' '.join(numbers)} {'spent' if self.spent else 'room'}"


def stored_notice(quota: Quota) -> Notice | None:
    """None unless the quota is part of a team's budget."""
    match = _NOTICE.fullmatch(quota.annotations.get(TEAM_ANNOTATION, ""))
    if not match:
        return None
    # Six decimals are enough to get back a fraction such as 1/7.
    budget, ceiling = (Fraction(each).limit_denominator(1000) for each in match.groups()[:2])
    return Notice(budget, ceiling, match[3] == "spent")


@dataclass(frozen=True, slots=True)
class TeamTotal:
    """Over the quotas that were given; it is the whole team only if they all were."""

    budget: Fraction
    used: Share | None  # None while any namespace's use is unknown
    allowance: Share
    namespaces: int


def team_totals(quotas: Iterable[Quota]) -> dict[str, TeamTotal]:
    """By policy, for policies with sharedGPUs."""
    totals: dict[str, TeamTotal] = {}
    for quota in quotas:
        policy, notice, budget = quota.policy, stored_notice(quota), stored_budget(quota)
        if policy and notice and budget:
            so_far, used = (
                totals.get(policy) or TeamTotal(notice.budget, NOTHING, NOTHING, 0),
                stored_use(quota),
            )
            totals[policy] = TeamTotal(
                notice.budget,
                so_far.used + used if so_far.used and used else None,
                so_far.allowance + (budget.gpus or NOTHING),
                so_far.namespaces + 1,
            )
    return totals
