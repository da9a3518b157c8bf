"""Where each namespace stands, read from its managed quota alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.budget.admission import policy_room
from gpuquota.budget.annotations import stored_budget, stored_notice, stored_use
from gpuquota.model.names import key_subject
from gpuquota.model.records import Document, Quota
from gpuquota.model.share import Share, gpus_of
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.status import stored_conditions


@dataclass(frozen=True, slots=True)
class Standing:
    namespace: str
    policy: str
    enforced: str  # True, False or Unknown
    budget: Fraction | None  # None: the policy has caps only
    used: Share | None  # None: not counted yet
    room: Fraction | None
    team_budget: Fraction | None
    allowance: Fraction | None
    resources: tuple[tuple[str, int, int], ...]  # name, in use, how many more would be admitted


def standings(snapshot: Snapshot) -> list[Standing]:
    policies = {each.meta.name: each for each in snapshot.policies}
    found = (
        _standing(quota, quota.policy, policies.get(quota.policy))
        for quota in snapshot.quotas
        if quota.policy
    )
    return sorted(found, key=lambda each: (each.namespace, each.policy))


def policy_problems(snapshot: Snapshot, namespace: str | None) -> Iterator[str]:
    """Policies that are not in force, which may have no quota to show for it."""
    shown = {quota.policy for quota in snapshot.quotas if quota.meta.namespace == namespace}
    for policy in snapshot.policies:
        listed = policy.spec.get("namespaces")
        if (
            namespace
            and policy.meta.name not in shown
            and not (isinstance(listed, list) and namespace in listed)
        ):
            continue
        status, message = _enforced(policy)
        if status != "True":
            yield f"policy {policy.meta.name}: {message}"


def _enforced(policy: Document) -> tuple[str, str]:
    condition = stored_conditions(policy.status).get("Enforced", {})
    if not condition or condition.get("observedGeneration") != policy.generation:
        return "Unknown", "the operator has not seen this spec yet. Is it running?"
    return str(condition.get("status")), f"{condition.get('reason')}: {condition.get('message')}"


def _standing(quota: Quota, policy: str, document: Document | None) -> Standing:
    budget, used, notice = stored_budget(quota), stored_use(quota), stored_notice(quota)
    limit = budget.gpus if budget else None
    least = min(limit.compute, limit.memory) if limit else None
    left = limit - used if limit and used else None
    return Standing(
        quota.meta.namespace,
        policy,
        "False" if not quota.synced else _enforced(document)[0] if document else "Unknown",
        notice.ceiling if notice else gpus_of(limit),
        used,
        max(min(left.compute, left.memory), Fraction(0)) if left else None,
        notice.budget if notice else None,
        least if notice else None,
        tuple(
            (key_subject(key), int(quota.used[key]), more)
            for key, more in sorted(policy_room(quota).items())
            if used
        ),
    )
