"""ShadowedBudget: a policy allows more than another limit in the same namespace lets anyone use."""

from collections.abc import Iterable, Iterator, Sequence

from gpuquota.audit.fixes import comment, number
from gpuquota.audit.limits import Limit
from gpuquota.audit.tenant import Tenant
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.names import key_subject
from gpuquota.model.quantity import format_gpus


def shadowed_budgets(tenant: Tenant) -> Iterator[Finding]:
    """A policy on trial counts too: the trial sees no demand above the other limit."""
    if tenant.limits:
        yield from shadows([*tenant.limits, *tenant.trial_limits], tenant.limits)


def shadows(budgets: Iterable[Limit], limits: Sequence[Limit]) -> Iterator[Finding]:
    """Both are of one namespace. Each finding is about the lower limit."""
    said = set()
    for budget in (each for each in budgets if each.policy):
        for other in limits:
            pair = (budget.policy, other.about)
            if other.policy == budget.policy or pair in said or not set(other.scopes) <= set(budget.scopes):
                continue
            if finding := _by_policy(budget, other) if other.policy else _by_quota(budget, other):
                said.add(pair)
                yield finding


def _by_quota(budget: Limit, quota: Limit) -> Finding | None:
    lower = [
        key
        for key in sorted(quota.hard)
        if quota.hard[key] < budget.hard.get(key, 0) and key not in budget.guessed
    ]
    if not lower:
        return None
    weights = budget.weights
    key = max(lower, key=lambda each: (quota.hard[each] > 0, weights.cost({each: 1}).gpus if weights else 0))
    more = f", as it does for {len(lower) - 1} more" if len(lower) > 1 else ""
    message = (
        f"Policy {budget.policy} allows {number(budget.hard[key])} {key_subject(key)}, but {quota.about.ref} "
        f"allows {number(quota.hard[key])} and refuses first{more}."
    )
    fix = comment(
        f"Once the policy is enforced, remove {', '.join(lower)} from {quota.about.ref}, or from what makes it."
    )
    return Finding(Code.SHADOWED_BUDGET, Severity.WARNING, quota.about, budget.policy or "", message, fix)


def _by_policy(budget: Limit, other: Limit) -> Finding | None:
    """A department's shared budget is meant to be more than any one of its namespaces gets."""
    if (
        budget.ceiling is None
        or other.ceiling is None
        or budget.ceiling == budget.team
        or other.ceiling >= budget.ceiling
    ):
        return None
    message = (
        f"Policy {budget.policy} allows {format_gpus(budget.ceiling)} GPUs, but policy {other.policy} allows the "
        f"namespace {format_gpus(other.ceiling)} and refuses first."
    )
    fix = comment(
        f"Every policy applies. To give the namespace more, raise policy {other.policy} or leave it out there."
    )
    return Finding(Code.SHADOWED_BUDGET, Severity.WARNING, other.about, budget.policy or "", message, fix)
