"""Which twins and capped classes a namespace may use: those that one of its quotas counts.

A guard cannot look for a quota, but it can ask the authorizer. So each permit is the name of a subject of the
namespace's mark (install/coverage.py). Without the model's quota there is none, and the model is refused.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product

from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.scopes import Traits
from gpuquota.fleet.twins import Twins
from gpuquota.model.names import CLASS_KEY_SUFFIX, CLASS_PERMIT_PREFIX, key_subject
from gpuquota.model.priority import Twin, original_of, twin_of
from gpuquota.model.records import Quota


def permits(quotas: Collection[Quota], twins: Collection[str]) -> frozenset[str]:
    """`quotas` are one namespace's. `twins` are those that exist and are like their originals."""
    managed = [each for each in quotas if each.policy]
    found = {name for quota in managed for name in _permitted_by(quota, twins)}
    # A scoped policy takes a moment to learn of a new twin.
    scoped = [each for each in managed if each.selector and not each.model]
    return frozenset(name for name in found if not any(tells_apart(each, name) for each in scoped))


def needed_permits(part: Rendered, twins: Twins) -> set[str]:
    if part.model_part is None:
        return set()
    if part.model_part.counts == "claims":
        return {CLASS_PERMIT_PREFIX + key_subject(key) for key in part.hard}
    return {Twin(part.model_part.model, each).name for each in twins.originals_for(part.model_part.model)}


def tells_apart(quota: Quota, twin: str) -> bool:
    """Whether a quota's scopes could match a pod with this twin and not with its original, or the reverse."""
    either = (False, True)
    pods = (Traits(twin, *flags) for flags in product(either, either, either))
    return any(
        each.match(quota.all_scopes)
        != replace(each, priority_class=original_of(twin)).match(quota.all_scopes)
        for each in pods
    )


def _permitted_by(quota: Quota, twins: Collection[str]) -> Iterator[str]:
    if quota.model:
        yield from (name for scope in quota.selector[-1:] for name in scope.values if name in twins)
        yield from (
            CLASS_PERMIT_PREFIX + key_subject(key) for key in quota.hard if key.endswith(CLASS_KEY_SUFFIX)
        )
    elif table := stored_rules(quota).models:
        # Manifests that name a twin keep working when their model's cap is lifted.
        free = {each.name for each in table.models if not each.capped}
        yield from (name for name in twins if (twin := twin_of(name)) and twin.model in free)
