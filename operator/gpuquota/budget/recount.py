"""The operator's own count of what a quota should have in status.used."""

from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction

from gpuquota.budget.charges import Charge, total
from gpuquota.budget.unseen import UnseenCharges
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota, Scope


def charge_of(holder: Pod | Claim) -> Charge:
    return Charge.of_pod(holder.meta, holder.spec) if isinstance(holder, Pod) else Charge.of_claim(holder)


def uncharged(quota: Quota, holders: Iterable[Pod | Claim]) -> dict[str, Fraction]:
    """The true use of each key for which the quota has less. What is being deleted may have been let go."""
    held = held_by((each for each in holders if each.meta.deleted_at is None), quota.all_scopes)
    return {key: held[key] for key, used in quota.used.items() if held.get(key, 0) > used}


def is_overcharged(quota: Quota, holders: Iterable[Pod | Claim], uncertain: Collection[str]) -> bool:
    """As it is for a moment whenever a pod is on its way or has just ended."""
    held = held_by(holders, quota.all_scopes)
    return any(used > held.get(key, 0) for key, used in quota.used.items() if key not in uncertain)


def freed(
    unseen: UnseenCharges, holders: Iterable[Pod | Claim], uncertain: Collection[str]
) -> dict[str, Fraction]:
    """The most that can be in use of each key for which the quota has more.

    `uncertain` are keys that Kubernetes may charge for more than is counted here. They are left to its recount.
    """
    held, used = held_by(holders, unseen.quota.all_scopes), unseen.quota.used
    most = {key: held.get(key, Fraction(0)) + unseen.count(key) for key in used if key not in uncertain}
    return {key: count for key, count in most.items() if count < used[key]}


def held_by(holders: Iterable[Pod | Claim], scopes: Sequence[Scope]) -> dict[str, Fraction]:
    charges = (charge_of(each) for each in holders if not (isinstance(each, Pod) and each.has_finished))
    return total(each.amounts for each in charges if each.is_in(scopes))
