"""Policies as limits. In a cluster only their quotas bind; in files they stand in for those quotas."""

from collections import defaultdict
from dataclasses import replace

from gpuquota.audit.limits import Limit, limit_of_quota
from gpuquota.audit.offers import Offers
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.warn_only import if_enforced
from gpuquota.model.meta import Meta
from gpuquota.model.names import key_subject
from gpuquota.model.records import Quota
from gpuquota.policy.applying import QuotaIndex


def unwritten_limits(index: QuotaIndex, offers: Offers) -> dict[str, list[Limit]]:
    """By namespace."""
    found = defaultdict(list)
    for policy, rendered, quota in index.unwritten():
        about = quota.meta if rendered.model else policy.meta
        found[quota.meta.namespace].append(limit_of_desired(about, rendered, quota, offers))
    return found


def limit_of_desired(about: Meta, rendered: Rendered, quota: Quota, offers: Offers) -> Limit:
    spec, limit = rendered.spec, limit_of_quota(if_enforced(quota), offers)
    assert limit
    pinned = {rule.name or rule.device_class for rule in spec.resources or () if rule.weight is not None}
    guessed = frozenset(
        key
        for key in rendered.hard
        if rendered.limits.ceiling and key not in offers.shares and key_subject(key) not in pinned
    )
    now = replace(limit, about=about, used=None, guessed=guessed, warn_only=spec.warn_only, later=None)
    return replace(now, later=replace(now, ceiling=limit.later.ceiling)) if limit.later else now
