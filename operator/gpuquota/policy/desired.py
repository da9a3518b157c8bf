"""The quotas that a namespace should have. The operator writes them, and every command goes by them."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from gpuquota.api.grant import GrantSpec
from gpuquota.budget.amounts import Units
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.schedule import Basis, HoursSpentPeriod, Step
from gpuquota.budget.weights import Budget
from gpuquota.model.share import Share
from gpuquota.policy.render import key_limits, largest_budget
from gpuquota.schedule.timeline import timeline


def desired(
    rendered: Rendered,
    grants: Sequence[GrantSpec],
    closures: Sequence[HoursSpentPeriod],
    namespace: str | None,
    now: float,
) -> Rendered:
    """A policy's main quota, or a model's, as its grants and its spent GPU-hours make it at that time.

    A team's namespaces share one result, for None, to which `annotations_for` adds each one's allowance.
    Outside a team, None gives only the limits of the whole policy.
    """
    if rendered.limits.ceiling is None or not (grants or closures):
        return rendered
    weights, most = rendered.budget.weights, largest_budget(rendered.budget.weights, len(rendered.shares))
    stages = tuple(
        each._replace(limits=each.limits.at_most(most))
        for each in timeline(rendered.spec, now, rendered.model, grants, closures)
    )
    limits = stages[0].limits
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
        hard={
            **rendered.hard,
            **key_limits(Fraction(highest), rendered.caps, rendered.shares, rendered.rules.surge),
        },
        budget=Budget(weights, steps[0].limit),
        rules=rendered.rules if limits.team is not None else replace(rendered.rules, schedule=schedule),
        limits=limits,
        stages=stages,
    )
