"""What a snapshot is known to hold all of. Only then may a check conclude that something is missing."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuquota.model.pods import Pod
from gpuquota.model.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class ListedKinds:
    live: bool  # a cluster, not files
    nodes: bool
    classes: bool
    slices: bool
    quotas: bool
    pods: bool
    claims: bool


def listed_kinds(snapshot: Snapshot, partial: bool = False) -> ListedKinds:
    """Files are taken to hold all of a kind if they hold any of it, unless they are `partial`.

    A Node that only sets labels, a Pod that was never created and a DeviceClass without the slices that
    come with a dump are manifests. They say nothing of what else the cluster has.
    """
    if snapshot.complete or snapshot.unread:
        kinds = ("Node", "DeviceClass", "ResourceSlice", "ResourceQuota", "Pod", "ResourceClaim")
        return ListedKinds(True, *(kind in snapshot.complete for kind in kinds))
    if partial:
        return ListedKinds(False, False, False, False, False, False, False)
    return ListedKinds(
        live=False,
        nodes=any(node.meta.uid or node.hardware.allocatable for node in snapshot.nodes),
        classes=any(each.meta.uid or snapshot.slices for each in snapshot.classes),
        slices=bool(snapshot.slices),
        quotas=bool(snapshot.quotas or snapshot.policies),
        pods=any(exists(pod) for pod in snapshot.pods),
        claims=any(claim.meta.uid or claim.allocations for claim in snapshot.claims),
    )


def exists(pod: Pod) -> bool:
    """Read from a cluster, as opposed to a manifest that has yet to be applied."""
    return bool(pod.phase or pod.meta.uid)


# (field of ListedKinds, kind, what is lost without it)
_NEEDS = (
    ("quotas", "ResourceQuota", "namespaces without a limit"),
    ("nodes", "Node", "which names are on offer, and which of them have no key"),
    ("pods", "Pod", "use against a recount, and who holds GPUs"),
    ("classes", "DeviceClass", "which DRA classes exist, and which of them have no key"),
    ("slices", "ResourceSlice", "DRA pools, and which classes have devices"),
    ("claims", "ResourceClaim", "use of DRA classes"),
)
_FOR_USERS = {
    "RoleBinding": "who can set the label that names a pod's user",
    "GPUUserLimit": "which users hold GPUs with their hours spent",
}


def unchecked(snapshot: Snapshot, listed: ListedKinds, partial: bool = False) -> Iterator[str]:
    """What was not checked, and why: one line each."""
    if partial and not listed.live:
        yield "anything that may be in another file: --partial was given"
        return
    if listed.live:
        lost = {kind: what for _, kind, what in _NEEDS} | _FOR_USERS
        for kind, reason in snapshot.unread.items():
            yield f"{lost.get(kind, f'{kind} objects')}: {reason}"
        return
    has_dra = bool(snapshot.classes or snapshot.slices or snapshot.claims or snapshot.claim_templates)
    for field, kind, what in _NEEDS if has_dra else _NEEDS[:3]:
        if not getattr(listed, field):
            source = "" if kind == "ResourceQuota" else " from a cluster"
            yield f"{what}: the files hold no {'GPU ' if kind == 'Pod' else ''}{kind}{source}"
    if not has_dra:
        yield "DRA: the files hold no DeviceClass, ResourceSlice or ResourceClaim"
