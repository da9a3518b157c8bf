"""What a managed quota's status.hard should be, so that the right check does the refusing.

Kubernetes checks a namespace's concurrent requests as one batch. Its own check of a key refuses just the
requests that don't fit, before anything is charged, whereas the budget guard refuses the whole batch and
leaves the other quotas charged. So each key is held at its use plus what still fits.

But if the write to another quota conflicts, Kubernetes checks the batch again against that quota alone, and
admits what it does not count. A refusal by the budget guard survives that. So where that can happen, the key
is lifted out of the way.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction

from gpuquota.budget.admission import policy_room
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.places import stored_places
from gpuquota.model.names import CLASS_KEY_SUFFIX, LIFTED, TRACED_REPORT
from gpuquota.model.records import Quota
from gpuquota.model.share import Share

# A quota with one of these keys is charged for every pod: Kubernetes refuses a pod that leaves one unset.
_EVERY_POD = frozenset(
    {"pods", "count/pods"}
    | {side + name for side in ("", "requests.", "limits.") for name in ("cpu", "memory")}
)


def status_limits(quota: Quota) -> dict[str, Fraction]:
    # A key's refusal would leave no trace: see teams/calls.py. Nothing calls beside a place.
    if TRACED_REPORT in quota.reports and not stored_places(quota):
        return dict(quota.hard) | dict.fromkeys(quota.lifted, Fraction(LIFTED))
    return _what_fits(quota)


def _what_fits(quota: Quota) -> dict[str, Fraction]:
    rules, limits = stored_rules(quota), dict(quota.hard)
    if rules.budget is None:
        return limits
    for key, more in _room_by_key(quota).items():
        # Room for such a class leaves out the claims that the scheduler has yet to make.
        if not any(key in each.class_keys for each in rules.aliases):
            limits[key] = min(quota.used[key] + more, limits[key])
    return limits | dict.fromkeys(quota.lifted, Fraction(LIFTED))


def _room_by_key(quota: Quota) -> dict[str, int]:
    """A key leaves out what is kept for as long as a replacement fits without it, and so stops a burst short of it."""
    free = policy_room(quota)
    if not (places := stored_places(quota)):
        return free
    return {
        key: free[key] if free[key] >= max(1, *(each.each.get(key, 0) for each in places)) else most
        for key, most in policy_room(quota, with_places=True).items()
    }


def keys_to_lift(quota: Quota, beside: Collection[Quota]) -> frozenset[str]:
    """`beside` are the namespace's quotas. It may be among them."""
    others = [each for each in beside if each.meta.name != quota.meta.name]
    exposed = (key for key in quota.hard if not all(_counts_too(other, key) for other in others))
    return liftable(quota, exposed)


def liftable(quota: Quota, keys: Iterable[str]) -> frozenset[str]:
    """A limit of 0 stays: the name guard refuses every such request, and its refusals are final."""
    return frozenset(key for key in keys if 0 < quota.hard.get(key, 0) < LIFTED and not quota.warn_only)


def caps_among(quota: Quota, keys: Collection[str]) -> frozenset[str]:
    """Those that the budget alone would not hold to their limit."""
    rules = stored_rules(quota).at_highest(0, math.inf)
    budget, ceiling = rules.budget, rules.ceiling
    if not keys or budget is None or ceiling is None:
        return frozenset(keys)
    most = ceiling + Share.of(rules.surge.gpus) if rules.surge else ceiling
    return frozenset(key for key in keys if budget.weights.cost({key: quota.hard[key] + 1}).fits(most))


def admits_its_budget(quota: Quota) -> bool:
    """False while status.hard still has a limit from before the budget was raised."""
    enforced: Mapping[str, Fraction] = quota.enforced or {}
    return enforced == quota.hard or all(
        enforced.get(key, limit) >= limit for key, limit in _what_fits(quota).items()
    )


def _counts_too(other: Quota, key: str) -> bool:
    is_a_pods = not key.endswith(CLASS_KEY_SUFFIX) and not _EVERY_POD.isdisjoint(other.hard)
    return not other.all_scopes and (key in other.hard or is_a_pods)
