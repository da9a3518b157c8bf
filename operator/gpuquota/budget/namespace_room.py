"""How much more a namespace may take under all of its quotas together, and which of them binds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from math import floor

from gpuquota.budget.admission import enforced_limits, policy_room
from gpuquota.budget.annotations import stored_rules, stored_use
from gpuquota.budget.places import kept, surging
from gpuquota.budget.schedule import ALWAYS_IN_FORCE
from gpuquota.budget.weights import Weights
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, WHOLE, Share


@dataclass(frozen=True, slots=True)
class Room:
    gpus: Fraction | None  # None: unknown, or the policy has no budget and nothing else binds
    bound_by: Quota
    by_key: Mapping[str, int]  # how many more of each would be admitted


def counts_all_that(other: Quota, quota: Quota) -> bool:
    """Whether `other` refuses, and counts every pod that `quota` counts."""
    return not other.warn_only and not other.model and set(other.all_scopes) <= set(quota.all_scopes)


def namespace_room(quota: Quota, neighbours: Iterable[Quota]) -> Room:
    """For what a managed quota counts. `neighbours` are the namespace's quotas; it may be among them."""
    budget = stored_rules(quota).budget
    if budget is None or stored_use(quota) is None:
        return Room(None, quota, {})
    by_key, least, bound_by = policy_room(quota), _gpus_left(quota, quota, budget.weights), quota
    for other in sorted(neighbours, key=lambda each: each.meta.name):
        if other.meta.name == quota.meta.name or not counts_all_that(other, quota):
            continue
        limited = enforced_limits(other).keys() & by_key.keys()
        if not limited <= other.used.keys():
            return Room(None, other, {})
        theirs = policy_room(other) if other.policy else _keys_left(other, enforced_limits(other))
        by_key = {key: min(most, theirs.get(key, most)) for key, most in by_key.items()}
        left = _gpus_left(other, quota, budget.weights) if limited else None
        if left is not None and (least is None or left < least):
            least, bound_by = left, other
    return Room(None if budget.limit is None and bound_by is quota else least, bound_by, by_key)


def _gpus_left(limiter: Quota, quota: Quota, weights: Weights) -> Fraction | None:
    """What one quota leaves, by the weights of `quota`. None if it leaves the names in use alone."""
    rules, found = stored_rules(limiter), []
    caps = dict(limiter.hard if limiter.policy else enforced_limits(limiter))
    budget, used, ceiling = rules.budget, stored_use(limiter), rules.ceiling
    if limiter.policy and budget and budget.gpus and used and ceiling:
        is_shut = bool(surging(limiter, ALWAYS_IN_FORCE))
        withheld = budget.weights.cost(kept(limiter, ALWAYS_IN_FORCE))
        found.append(Fraction(0) if is_shut else _least(budget.gpus - used - withheld))
        # Most keys of a policy only restate its budget.
        caps = {key: most for key, most in caps.items() if budget.weights.cost({key: most + 1}).fits(ceiling)}
    caps = {key: most for key, most in caps.items() if key in weights.keys}
    if _caps_the_main_name(caps, quota, weights):
        found.append(weights.cost(_keys_left(limiter, caps)).gpus)
    return min(found, default=None)


def _caps_the_main_name(caps: Mapping[str, Fraction], quota: Quota, weights: Weights) -> bool:
    """That is the name that the namespace holds most of; while it holds nothing, any name for whole cards.

    A cap on another name shows in `Room.by_key` only, since it stops little of what the namespace runs.
    """
    if not caps:
        return False
    held = {key: weights.cost({key: quota.used[key]}) for key in sorted(weights.keys)}
    main = max(held, key=lambda key: held[key].gpus)
    if held[main] != NOTHING:
        return main in caps
    return caps.keys() == weights.keys or any(
        most and weights.cost({key: 1}) == WHOLE for key, most in caps.items()
    )


def _keys_left(quota: Quota, limits: Mapping[str, Fraction]) -> dict[str, int]:
    withheld = kept(quota, ALWAYS_IN_FORCE)
    return {
        key: max(floor(most - quota.used[key]) - withheld.get(key, 0), 0)
        for key, most in limits.items()
        if key in quota.used
    }


def _least(share: Share) -> Fraction:
    return max(min(share.compute, share.memory), Fraction(0))
