"""A policy's quota as grants and GPU-hours make it, for one namespace or for a team."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache

from gpuquota.api.grant import GrantSpec, valid_grants
from gpuquota.budget.amounts import Units
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.schedule import Basis, Step
from gpuquota.budget.timeline import Closure, closures_in, timeline
from gpuquota.budget.weights import Budget
from gpuquota.model.records import Quota
from gpuquota.model.share import Share
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.grants import applicable
from gpuquota.policy.render import Rendered, key_limits, largest_budget


def bearing_on(
    rendered: Rendered, grants: Iterable[GrantSpec], namespaces: Collection[str], now: float
) -> tuple[GrantSpec, ...]:
    """The grants of GPUs, present and to come, for these namespaces."""
    return tuple(
        each
        for each in grants
        if each.gpus
        and each.until > now
        and applicable(each, rendered.spec)
        and rendered.model in (None, each.model)
        if each.namespace is None or each.namespace in namespaces
    )


def timed_as_stored(
    rendered: Rendered,
    snapshot: Snapshot,
    quotas: Mapping[str, Quota],
    namespaces: Collection[str],
    now: float,
) -> Callable[[str | None], Rendered]:
    """For a plan: the quota of each namespace. Only the ledger knows the hours, so they stay as `quotas` have them."""
    grants, is_team = (
        [spec for _, spec in valid_grants(snapshot.grants, rendered.name)],
        rendered.limits.team is not None,
    )

    @cache
    def for_holder(namespace: str | None) -> Rendered:
        covered = [namespace] if namespace else namespaces
        stored = [quotas[name] for name in covered if name in quotas] if namespace or is_team else []
        found = (closures_in(stored_rules(each).schedule) for each in stored if rendered.spec.gpu_hours)
        return timed(
            rendered,
            bearing_on(rendered, grants, covered, now),
            next(filter(None, found), ()),
            namespace,
            now,
        )

    return lambda namespace: for_holder(None if is_team else namespace)


def timed(
    rendered: Rendered,
    grants: Sequence[GrantSpec],
    closures: Sequence[Closure],
    namespace: str | None,
    now: float,
) -> Rendered:
    """Outside a team, a quota is rendered for one namespace. With None, only the limits are of use."""
    if rendered.limits.ceiling is None or not (grants or closures):
        return rendered
    weights, most = rendered.budget.weights, largest_budget(rendered.budget.weights, len(rendered.shares))
    stages = tuple(
        each._replace(limits=each.limits.at_most(most))
        for each in timeline(rendered.spec, now, rendered.model, grants, closures)
    )
    limits = replace(stages[0].limits, changes_at=stages[1].start if len(stages) > 1 else None)
    ceilings = [
        (each.limits.of(namespace).ceiling if namespace else each.limits.highest_ceiling) or Fraction(0)
        for each in stages
    ]

    def in_units(gpus: Fraction) -> Units:
        return weights.in_units(Share.of(gpus))

    steps = [
        Step(each.start, in_units(gpus), each.basis) for each, gpus in zip(stages, ceilings, strict=True)
    ]
    schedule = tuple(steps if stages[0].basis == Basis.HOURS_SPENT else steps[1:])
    # The keys never go below the policy's own budget, because each change to them starts a recount.
    highest = max(rendered.limits.highest_ceiling or 0, *ceilings)
    return replace(
        rendered,
        hard={**rendered.hard, **key_limits(Fraction(highest), rendered.caps, rendered.shares)},
        budget=Budget(weights, steps[0].limit),
        rules=rendered.rules if limits.team is not None else replace(rendered.rules, schedule=schedule),
        limits=limits,
        stages=stages,
    )
