"""Where each namespace stands. A namespace's own quotas are enough, so its users can ask too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from gpuquota.api.conditions import Verdict
from gpuquota.api.status import Reason
from gpuquota.budget.annotations import stored_rules, stored_use
from gpuquota.budget.charges import Holders
from gpuquota.budget.namespace_room import namespace_room
from gpuquota.model.names import key_subject
from gpuquota.model.records import Quota
from gpuquota.model.share import Share, gpus_of
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.applying import QuotaIndex
from gpuquota.policy.enforcement import QUOTA_MISSING, Evidence, judge, operators_word

_NO_EVIDENCE = Evidence()
_MISSING = Verdict(
    "False",
    QUOTA_MISSING,
    "Its quota is missing, so GPUs there are unlimited, or refused if the namespace is new. "
    "The operator creates it.",
)
_NOT_IN_FILES = Verdict("Unknown", Reason.NOT_CHECKED, "The files hold the policy, and not its quota.")


@dataclass(frozen=True, slots=True)
class Standing:
    """Under one managed quota."""

    namespace: str
    policy: str
    enforced: str  # True, False or Unknown
    budget: Fraction | None  # None: the policy has caps only
    used: Share | None  # None: not counted yet
    room: Fraction | None  # the least that any of the namespace's quotas leaves
    team_budget: Fraction | None
    allowance: Fraction | None
    resources: tuple[tuple[str, int, int], ...]  # name, in use, how many more would be admitted
    reason: str = ""  # for `enforced`
    message: str = ""
    quota: Quota | None = None
    bound_by: Quota | None = None  # the quota that leaves the least room


def standings(snapshot: Snapshot, evidence: Evidence = _NO_EVIDENCE) -> list[Standing]:
    index = QuotaIndex(snapshot)
    snapshot, policies = index.snapshot, index.policies
    neighbours: dict[str, list[Quota]] = defaultdict(list)
    for quota in snapshot.quotas:
        neighbours[quota.meta.namespace].append(quota)
    found = [
        _standing(quota, judge(quota, policies.get(quota.policy), evidence), neighbours[quota.meta.namespace])
        for quota in snapshot.quotas
        if quota.policy and not quota.model
    ]
    return sorted((*found, *_without_a_quota(index)), key=lambda each: (each.namespace, each.policy))


def _without_a_quota(index: QuotaIndex) -> Iterator[Standing]:
    snapshot = index.snapshot
    holders, verdict = Holders(snapshot, snapshot.now), _MISSING if snapshot.is_live else _NOT_IN_FILES
    knows_weights = snapshot.nodes or "Node" in snapshot.complete
    for _, _, quota in index.unwritten():
        if quota.meta.namespace and not quota.model:
            used = holders.use(quota.meta.namespace, quota.selector, quota.hard) if knows_weights else {}
            found = _standing(replace(quota, used=used), verdict, ())
            yield replace(found, room=None, allowance=None, resources=(), bound_by=None)


def policy_problems(snapshot: Snapshot, namespace: str | None) -> Iterator[str]:
    """Policies that the operator says are not in force, which may have no quota to show for it."""
    shown = {quota.policy for quota in snapshot.quotas if quota.meta.namespace == namespace}
    for policy in snapshot.policies:
        listed = policy.spec.get("namespaces")
        if (
            namespace
            and policy.meta.name not in shown
            and not (isinstance(listed, list) and namespace in listed)
        ):
            continue
        word = operators_word(policy)
        if word.status != "True" and word.reason != Reason.WARN_ONLY:
            reason = "" if word.reason == Reason.NOT_CHECKED else f"{word.reason}: "
            yield f"policy {policy.meta.name}: {reason}{word.message}"


def _standing(quota: Quota, verdict: Verdict, neighbours: Sequence[Quota]) -> Standing:
    rules, room = stored_rules(quota), namespace_room(quota, neighbours)
    allowance = rules.allowance
    return Standing(
        quota.meta.namespace,
        quota.policy or "",
        verdict.status,
        gpus_of(rules.ceiling),
        stored_use(quota),
        room.gpus,
        rules.team.budget if rules.team else None,
        min(allowance.compute, allowance.memory) if allowance else None,
        tuple((key_subject(key), int(quota.used[key]), more) for key, more in sorted(room.by_key.items())),
        str(verdict.reason),
        verdict.message,
        quota,
        None if room.gpus is None else room.bound_by,
    )
