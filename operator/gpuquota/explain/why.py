"""Why a pod, workload or claim is refused or pending: first admission, then claims, then nodes."""

from collections.abc import Collection
from dataclasses import replace

from gpuquota.audit.embedded import EmbeddedQuotas, made_by
from gpuquota.audit.offers import offers_of
from gpuquota.explain.causes import Blockage, Cause, CauseReason, Explanation
from gpuquota.explain.holders import StuckHolders
from gpuquota.explain.inquiry import Inquiry, Subject, is_stored, is_waiting
from gpuquota.explain.limits import gang_blockages, trial_remark
from gpuquota.explain.pending import Pending, claim_name, named_claim
from gpuquota.explain.places import with_places
from gpuquota.explain.preview import preview, would_pass
from gpuquota.explain.relatives import held_up
from gpuquota.explain.rollouts import with_rollout
from gpuquota.explain.workloads import follow, is_a_group, of_pods
from gpuquota.fleet.inventory import Inventory
from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.related import Surroundings
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.applying import with_applying_quotas

# Kinds of which other namespaces' objects matter too.
SHARED_KINDS = frozenset(("Pod", "ResourceClaim", "ResourceQuota"))


def explain(
    subject: Subject,
    snapshot: Snapshot,
    inventory: Inventory,
    now: float,
    everywhere: Collection[str] = SHARED_KINDS,
    around: Surroundings | None = None,
) -> Explanation:
    """`everywhere` are the shared kinds that were read in all namespaces, and not only in the subject's."""
    namespace, snapshot = subject.meta.namespace, with_applying_quotas(snapshot, inventory, now)
    snapshot = _with_embedded_quotas(snapshot, namespace)
    inquiry = Inquiry(namespace, snapshot, around or Surroundings(), inventory, now, everywhere, subject)
    if isinstance(subject, Workload):
        found = _workload(inquiry, subject)
    else:
        found = _pod(inquiry, subject) if isinstance(subject, Pod) else _claim(inquiry, subject)
    if not found.blockages:
        remark = trial_remark(subject, is_stored(subject), snapshot) + _overcharge(inquiry, subject)
        remark += "" if is_stored(subject) else inquiry.users.remark(namespace, "Pod" in everywhere)
        return with_places(replace(found, summary=found.summary + remark), inquiry)
    stuck = StuckHolders(namespace, snapshot, now)
    blockages = (with_rollout(each, inquiry) for each in found.blockages)
    named = (replace(each, causes=tuple(map(stuck.named_in, each.causes))) for each in blockages)
    return with_places(replace(found, blockages=tuple(named)), inquiry)


def _with_embedded_quotas(snapshot: Snapshot, namespace: str) -> Snapshot:
    """One that its controller has made a ResourceQuota of is there already."""
    made = [each for each in snapshot.quotas if each.meta.namespace == namespace]
    embedded = (each for each in EmbeddedQuotas(snapshot).stand_ins if each.meta.namespace == namespace)
    unmade = (each for each in embedded if not any(made_by(quota, each.meta) for quota in made))
    return replace(snapshot, quotas=(*snapshot.quotas, *unmade))


def _workload(inquiry: Inquiry, workload: Workload) -> Explanation:
    found = follow(inquiry, workload)
    if not workload.at_once:
        return found
    offers = offers_of(inquiry.snapshot, inquiry.inventory, inquiry.sight)
    gang = tuple(gang_blockages(workload, inquiry.snapshot, offers, inquiry.now))
    return replace(
        found, blockages=(*gang, *(each for each in found.blockages if not (gang and each.is_a_doubt)))
    )


def _pod(inquiry: Inquiry, pod: Pod) -> Explanation:
    if not is_stored(pod):
        return preview(inquiry, pod.meta, [pod.spec])
    if pod.phase == "Succeeded":
        return Explanation(pod.meta, (), "has ended (Succeeded), and holds no GPU")
    blockages = of_pods(inquiry, [pod])
    family = inquiry.relations.family(pod.meta)[1:]
    if blockages:
        groups = (held_up(inquiry, each, with_events=False) for each in family if is_a_group(each))
        blockages += filter(None, groups if is_waiting(pod) else ())
    else:  # a leader may own its workers
        owned = (each.workload for each in inquiry.relations.children(pod.meta) if each.workload)
        blockages += (each for workload in owned for each in follow(inquiry, workload).blockages)
    state = f"is on the node {pod.node}" + ", and about to start" * (pod.phase == "Pending")
    return Explanation(
        pod.meta, tuple(blockages), state if pod.meta.deleted_at is None else "is being deleted"
    )


def _claim(inquiry: Inquiry, claim: Claim) -> Explanation:
    meta, pending = claim.meta, Pending(inquiry)
    if claim.allocations:
        devices = ", ".join(f"{each.pool}/{each.device}" for each in claim.allocations)
        return Explanation(meta, (), f"is allocated: {devices}")
    if not is_stored(claim):
        refusals = pending.claim_refusals(claim)
        causes = tuple(refusals or pending.allocation(claim))
        state = "would be refused" if refusals else "would not be allocated"
        return Explanation(
            meta, (Blockage((meta,), state, None, causes),) if causes else (), would_pass(inquiry)
        )
    users = [
        pod
        for pod in inquiry.snapshot.pods
        if pod.meta.namespace == meta.namespace
        and is_waiting(pod)
        and any(claim_name(pod, each) == meta.name for each in pod.spec.claims)
    ]
    waiting = pending.blockage(users[:1]) if users else None
    causes = tuple(pending.allocation(claim)) or (waiting.causes if waiting else (_unused(inquiry),))
    blockage = Blockage((meta,), "not allocated", meta.created, causes, waiting.reported if waiting else "")
    return Explanation(meta, (blockage,), "")


def _unused(inquiry: Inquiry) -> Cause:
    if not inquiry.sight.pods:
        return Cause(CauseReason.UNKNOWN, "Its devices are free, and no Pod was read.")
    message = "Its devices are free, but a claim is allocated only when a pod that uses it is scheduled."
    fix = "Use it in a pod, or delete it: it is charged to the quota meanwhile."
    return Cause(CauseReason.NO_POD, message, fix)


def _overcharge(inquiry: Inquiry, subject: Subject) -> str:
    pending = Pending(inquiry)
    if isinstance(subject, Claim):
        claims: list[Claim | None] = [subject]
    else:
        pods = (
            [subject]
            if isinstance(subject, Pod)
            else [Pod(subject.meta, spec) for _, spec in subject.templates]
        )
        claims = [
            named_claim(inquiry.snapshot.claims, pod.meta.namespace, claim_name(pod, each))
            or pending.template(pod, each)
            for pod in pods
            for each in pod.spec.claims
        ]
    found = next((each for claim in claims if claim for each in pending.overcharges.of(claim)), None)
    return f". {found.message} {found.fix.removesuffix('.')}" if found else ""
