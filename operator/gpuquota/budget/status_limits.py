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
from gpuquota.model.names import CLASS_KEY_SUFFIX, LIFTED
from gpuquota.model.records import Quota

# A quota with one of these keys is charged for every pod: Kubernetes refuses a pod that leaves one unset.
_EVERY_POD = frozenset(
    {"pods", "count/pods"}
    | {side + name for side in ("", "requests.", "limits.") for name in ("cpu", "memory")}
)


def status_limits(quota: Quota, contended: Collection[Quota] = ()) -> dict[str, Fraction]:
    """`contended` are the namespace's other quotas whose writes may conflict."""
    rules, limits = stored_rules(quota), dict(quota.hard)
    if rules.budget is None or rules.ceiling is None:
        return limits
    for key, more in policy_room(quota).items():
        # Room for such a class leaves out the claims that the scheduler has yet to make.
        if not any(key in each.class_keys for each in rules.aliases):
            limits[key] = min(quota.used[key] + more, limits[key])
    return limits | dict.fromkeys(keys_to_lift(quota, contended), Fraction(LIFTED))


def keys_to_lift(quota: Quota, contended: Collection[Quota]) -> frozenset[str]:
    exposed = (key for key in quota.hard if not all(_counts_too(other, key) for other in contended))
    return liftable(quota, exposed)


def liftable(quota: Quota, keys: Iterable[str]) -> frozenset[str]:
    """Those that the budget alone holds to their limit. A cap is enforced by its key, so that stays."""
    rules = stored_rules(quota).at_highest(0, math.inf)
    budget, ceiling = rules.budget, rules.ceiling
    if budget is None or ceiling is None or quota.warn_only:
        return frozenset()
    weighed = (key for key in keys if key in budget.weights.keys and key in quota.hard)
    return frozenset(
        key for key in weighed if not budget.weights.cost({key: quota.hard[key] + 1}).fits(ceiling)
    )


def admits_its_budget(quota: Quota) -> bool:
    """False while status.hard still has a limit from before the budget was raised."""
    enforced: Mapping[str, Fraction] = quota.enforced or {}
    return enforced == quota.hard or all(
        enforced.get(key, limit) >= limit for key, limit in status_limits(quota).items()
    )


def _counts_too(other: Quota, key: str) -> bool:
    is_a_pods = not key.endswith(CLASS_KEY_SUFFIX) and not _EVERY_POD.isdisjoint(other.hard)
    return not other.all_scopes and (key in other.hard or is_a_pods)
