"""The operator's own count of what a quota should have in status.used.

It goes by what a pod or claim asks for, which nobody can change, and by what only Kubernetes writes: a pod's phase,
and the time of its deletion. A tenant chooses the grace period, and one that overflows is in budget/uncounted.py.
A claim's annotation and owner are its author's, so guards/cel/claim_edit_guard.cel keeps them to the scheduler.
"""

from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction

from gpuquota.budget.charges import Charge, ChargeRules, KeyAmounts, total
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod
from gpuquota.model.quantity import LARGEST_QUANTITY
from gpuquota.model.records import Quota, Scope
from gpuquota.recount.unseen import UnseenCharges


def charge_of(holder: Pod | Claim) -> Charge:
    return Charge.of_pod(holder.meta, holder.spec) if isinstance(holder, Pod) else Charge.of_claim(holder)


def charges_at(now: float, rules: ChargeRules, holders: Collection[Pod | Claim]) -> list[Charge]:
    """Those that Kubernetes' own recount would find."""
    pods = (each for each in holders if isinstance(each, Pod) and each.is_charged(now))
    claims = [each for each in holders if isinstance(each, Claim)]
    return list(rules.charges((each for each in pods if not each.grace_overflowed), claims))


def sum_in_scope(charges: Iterable[Charge], scopes: Sequence[Scope]) -> dict[str, Fraction]:
    return total(each.amounts for each in charges if each.is_in(scopes))


def uncharged(quota: Quota, held: KeyAmounts) -> dict[str, Fraction]:
    """The true use of each key for which the quota has less."""
    return {
        key: held[key] for key, used in quota.used.items() if used < min(held.get(key, 0), LARGEST_QUANTITY)
    }


def freed(unseen: UnseenCharges, held: KeyAmounts) -> dict[str, Fraction]:
    """The most that can be in use of each key for which the quota has more."""
    used = unseen.quota.used
    most = {key: held.get(key, Fraction(0)) + unseen.count(key) for key in used}
    return {key: count for key, count in most.items() if count < used[key]}
