"""A Deployment's new pod that waits for the GPUs of its old ones, which wait for it."""

from dataclasses import replace

from gpuquota.explain.causes import Blockage, Cause, CauseReason
from gpuquota.explain.family import Relations, Relative
from gpuquota.fleet.dra.fit import Outcome

# What an old pod's end can cure.
_FULL = (
    CauseReason.OVER_BUDGET,
    CauseReason.OVER_LIMIT,
    CauseReason.TEAM_BUDGET_SPENT,
    CauseReason.ALL_ALLOCATED,
    CauseReason.FRAGMENTED,
    Outcome.COUNTERS_EXHAUSTED,
    Outcome.CAPACITY_EXHAUSTED,
)
_FIX = (
    "In its strategy, set maxSurge: 0 and maxUnavailable: 1, or type: Recreate. To keep every replica up, make "
    "room for one more pod."
)


def with_rollout(blockage: Blockage, relations: Relations) -> Blockage:
    full = list(filter(_is_full, blockage.causes))
    meta = blockage.objects[0]
    revision = relations.named(meta.namespace, meta.owner) if meta.kind == "Pod" else relations.member(meta)
    deployment = relations.owner(revision) if revision and revision.meta.kind == "ReplicaSet" else None
    if not (full and revision and deployment and deployment.workload and deployment.workload.must_surge):
        return blockage
    old = [
        each.meta.ref
        for other in relations.children(deployment.meta)
        if other is not revision
        for each in relations.children(other.meta)
        if _holds_a_device(each)
    ]
    if not old:
        return blockage
    who = f"old pod, {old[0]}, holds" if len(old) == 1 else f"{len(old)} old pods hold"
    message = (
        f"The update of {deployment.meta.ref} waits for itself. Its own {who} the GPUs until a new pod is ready, "
        "and no new pod can start without them."
    )
    others = (replace(each, fix="") if each in full else each for each in blockage.causes)
    return replace(blockage, causes=(Cause(CauseReason.ROLLOUT_BLOCKED, message, _FIX), *others))


def _is_full(cause: Cause) -> bool:
    is_too_large = (
        cause.reason == CauseReason.OVER_LIMIT and cause.would_fit is not None and not cause.holders
    )
    return cause.reason in _FULL and not is_too_large


def _holds_a_device(member: Relative) -> bool:
    pod = member.pod
    return bool(pod and pod.node and not pod.has_finished and pod.meta.deleted_at is None)
