"""Numbers that disagree: QuotaNotSynced, UsageDrift and OverBudget. Each is normal for a moment."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.audit.fixes import comment, number
from gpuquota.audit.keys import IMPLICIT_KEYS_SINCE
from gpuquota.audit.limits import Limit
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.charges import KeyAmounts, pod_cost, total
from gpuquota.budget.scopes import matches_scopes
from gpuquota.budget.surge import surge_ends, surge_in_use
from gpuquota.model.card_parts import PARTS_KEY
from gpuquota.model.findings import Code, Finding, Severity
from gpuquota.model.meta import Meta
from gpuquota.model.names import CLASS_KEY_SUFFIX, RECOUNT_KEY, key_subject
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share
from gpuquota.services.advice import TAKE_BACK, describe_surge, stuck_update

_CHECK_CONTROLLER = comment("Check that kube-controller-manager is running, and read its log.")
_SHRINK = comment("Raise the budget, or delete some pods or claims. A budget by itself evicts nothing.")


@dataclass(frozen=True, slots=True)
class TeamPart:
    """One namespace's part in a shared budget."""

    budget: Fraction
    use: Share


def unsynced_quotas(tenant: Tenant) -> Iterator[Finding]:
    for quota in tenant.quotas:
        # A manifest has no status yet.
        if quota.synced or not (tenant.offers.listed.live or quota.meta.uid or quota.enforced):
            continue
        enforced = quota.enforced or {}
        lagging = sorted(
            key
            for key in {*quota.hard, *enforced} - {RECOUNT_KEY}
            if quota.hard.get(key) != enforced.get(key)
            and (quota.policy or tenant.offers.key(key).is_counted)
        )
        if lagging:
            key = lagging[0]
            wanted, real = (
                number(each[key]) if key in each else "no limit" for each in (quota.hard, enforced)
            )
            message = (
                f"Admission goes by status.hard, which has {real} for {key} where the spec has {wanted}."
            )
            yield Finding(
                Code.QUOTA_NOT_SYNCED, Severity.WARNING, quota.meta, key, message, _CHECK_CONTROLLER
            )


def usage_drift(tenant: Tenant) -> Iterator[Finding]:
    """A dump is one look, and its kinds were not read at one instant, so there this is only a hint."""
    live = tenant.offers.listed.live
    for limit in (*tenant.limits, *tenant.model_limits):
        if not limit.used:
            continue
        least, leaving = tenant.recount(limit.scopes), _leaving(tenant, limit)
        for key in sorted(limit.hard.keys() & limit.used.keys()):
            counted = least.get(key, 0)
            difference = limit.used[key] - counted
            if 0 <= difference <= leaving.get(key, 0) or not _can_recount(key, tenant):
                continue
            # The difference, unlike the two counts, holds still while pods come and go.
            message = f"status.used of {key} is {number(abs(difference))} " + (
                "above a recount, so requests that would fit are refused."
                if difference > 0
                else "below a recount, so the limit can be overrun."
            )
            fix = comment("Kubernetes recounts every five minutes, and at any edit of spec.hard.")
            if not live:
                fix = comment("Files show one moment. Audit the cluster to see whether this lasts.")
            yield Finding(
                Code.USAGE_DRIFT, Severity.WARNING if live else Severity.INFO, limit.about, key, message, fix
            )


def _leaving(tenant: Tenant, limit: Limit) -> KeyAmounts:
    """Pods past their grace period, which stay charged until Kubernetes next looks."""
    return total(
        pod_cost(pod.spec)
        for pod in tenant.pods
        if pod.meta.deleted_at is not None
        and not pod.is_charged(tenant.now)
        and matches_scopes(pod.spec, limit.scopes)
    )


def _can_recount(key: str, tenant: Tenant) -> bool:
    offers = tenant.offers
    if key.endswith(CLASS_KEY_SUFFIX):
        return offers.listed.claims
    if (offers.kubernetes or IMPLICIT_KEYS_SINCE) >= IMPLICIT_KEYS_SINCE:
        # Such versions also charge a class's claims to its name. Files that name no version may be of one.
        unseen = offers.listed.live and not offers.listed.classes
        in_doubt = not offers.listed.claims or (offers.kubernetes is None and tenant.claims)
        if unseen or (key in offers.served.values() and in_doubt):
            return False
    return offers.listed.pods


def over_budget(tenant: Tenant) -> Iterator[Finding]:
    for limit in (*tenant.limits, *tenant.model_limits):
        if not limit.policy:
            continue
        amounts = _in_use(tenant, limit)
        about = limit.about if limit.used is not None else tenant.meta
        quota = _surge_quota(tenant, limit)
        allowed = limit.surging if quota and limit.surging and surge_ends(quota, tenant.now) else limit
        if allowed.overdraft(amounts) and (over := limit.overdraft(amounts)):
            use, ceiling = map(format_gpus, over)
            message, fix = (
                f"GPUs in use come to {use}, and {limit.owner} allows the namespace {ceiling}.",
                _SHRINK,
            )
            if quota and (stuck := stuck_update(quota, tenant.now)):
                message += f" {describe_surge(quota, tenant.now)}"
                fix = f"{comment(TAKE_BACK)}\n" + comment(
                    f"kubectl rollout undo deployment/{stuck} -n {tenant.name}"
                )
            yield Finding(Code.OVER_BUDGET, Severity.WARNING, about, limit.policy, message, fix)
            continue
        for key, amount in sorted(amounts.items()):
            if amount > allowed.hard.get(key, amount):
                message = (
                    f"The namespace holds {number(amount)} of {key_subject(key)}, and {limit.owner} "
                    f"allows it {number(limit.hard[key])}."
                )
                yield Finding(Code.OVER_BUDGET, Severity.WARNING, about, key_subject(key), message, _SHRINK)


def team_parts(tenant: Tenant) -> dict[str, TeamPart]:
    """By policy."""
    return {
        limit.policy: TeamPart(limit.team, limit.weights.cost(_in_use(tenant, limit)) - _surge(tenant, limit))
        for limit in tenant.limits
        if limit.policy and limit.team is not None and limit.weights
    }


def _surge_quota(tenant: Tenant, limit: Limit) -> Quota | None:
    return next((each for each in tenant.quotas if each.meta == limit.about), None) if limit.surging else None


def _surge(tenant: Tenant, limit: Limit) -> Share:
    return surge_in_use(quota, tenant.now) if (quota := _surge_quota(tenant, limit)) else NOTHING


def team_over_budget(policy: Meta, budget: Fraction, use: Share) -> Iterator[Finding]:
    """Sound with only some of the team's namespaces too: the others can only add to the use."""
    if use.gpus > budget:
        message = f"The team's GPUs in use come to {format_gpus(use.gpus)}, and its budget is {format_gpus(budget)}."
        yield Finding(Code.OVER_BUDGET, Severity.WARNING, policy, policy.name, message, _SHRINK)


def _in_use(tenant: Tenant, limit: Limit) -> KeyAmounts:
    """The larger of Kubernetes' count and ours: a pod that slipped past a recount is there all the same."""
    recount, used, zero = (
        tenant.recount(limit.scopes),
        total([limit.used or {}, limit.uncounted]),
        Fraction(0),
    )
    amounts = {
        key: max(recount.get(key, zero), used.get(key, zero))
        for key in (*limit.hard, PARTS_KEY)
        if (key in recount or used.get(key)) and key not in limit.guessed
    }
    return {key: amount for key, amount in amounts.items() if amount}
