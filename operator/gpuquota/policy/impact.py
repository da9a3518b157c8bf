"""What a planned policy would mean for the pods and claims that are there now."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.admission import needs_key
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.charges import Holders
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.surge import surge_in_use
from gpuquota.model import names
from gpuquota.model.share import NOTHING, Share
from gpuquota.policy.plan import PolicyPlan, QuotaPlan


@dataclass(frozen=True, slots=True)
class Use:
    """GPUs, at the policy's new weights."""

    at_least: Share
    exact: bool
    surge: Share = NOTHING  # the part of it that a rolling update may hold beyond the budget

    def exceeds(self, budget: Fraction | None) -> bool | None:
        """None: what is known is within the budget, and not everything is known."""
        if budget is not None and (self.at_least - self.surge).gpus > budget:
            return True
        return False if self.exact or budget is None else None


@dataclass(frozen=True, slots=True)
class Excess:
    """A name of which more is in use than the policy would allow."""

    name: str
    used: Fraction
    limit: int


@dataclass(frozen=True, slots=True)
class Impact:
    namespace: str
    use: Use
    over_budget: bool | None
    allowance: Share | None  # in a team: what the operator has lent it for now
    excesses: tuple[Excess, ...]


def impacts(plan: PolicyPlan, holders: Holders) -> list[Impact]:
    return [_impact(each.desired, each, holders) for each in plan.quotas if each.desired]


def team_use(members: Iterable[Impact]) -> Use:
    uses = [each.use for each in members]
    surge = sum((each.surge for each in uses), NOTHING)
    return Use(sum((each.at_least for each in uses), NOTHING), all(each.exact for each in uses), surge)


def _impact(rendered: Rendered, plan: QuotaPlan, holders: Holders) -> Impact:
    used = holders.use(plan.namespace, rendered.selector, rendered.hard)
    surge = surge_in_use(plan.stored, holders.now) if plan.stored and rendered.rules.surge else NOTHING
    use = Use(rendered.budget.weights.cost(used), rendered.hard.keys() <= used.keys(), surge)
    # The name guard refuses a GPU name that has no key, which comes to a limit of 0.
    keyless = (
        key for key in used if key.startswith(names.RESOURCE_KEY_PREFIX) and needs_key(rendered.rules, key)
    )
    limits = dict.fromkeys(keyless, 0) | dict(rendered.hard)
    caps = {rule.name or rule.device_class: rule.max for rule in rendered.spec.resources or ()}
    excesses = tuple(
        Excess(names.key_subject(key), used[key], limit)
        for key, limit in sorted(limits.items())
        # Any other limit only restates the budget.
        if used.get(key, 0) > limit and limit in (0, caps.get(names.key_subject(key)))
    )
    allowance = stored_rules(plan.stored).allowance if plan.stored else None
    return Impact(
        plan.namespace, use, use.exceeds(rendered.limits.of(plan.namespace).ceiling), allowance, excesses
    )
