"""What a team's quotas say about the team: its budget, and who holds what."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.annotations import stored_budget, stored_notice, stored_use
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
        policy, notice, budget = quota.part, stored_notice(quota), stored_budget(quota)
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
