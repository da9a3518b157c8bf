"""The workload that a pod or claim belongs to: the object that somebody wrote."""

from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.parse.fields import parse_meta
from gpuquota.controller.state import LeaderState
from gpuquota.model.meta import Meta, Owner
from gpuquota.model.pods import Pod

# As a rule, these are themselves made by a workload.
_MADE = {("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("batch/v1", "Job")}


async def workload_of(leader: LeaderState, meta: Meta) -> Owner:
    """As far as it can be followed: what is gone, or may not be read, ends the search."""
    if meta.owner and meta.owner.kind == kinds.POD.name:
        pod: Pod | None = leader.store[kinds.POD].get(meta.owner.name, meta.namespace)
        meta = pod.meta if pod else meta
    if (owner := meta.owner) is None:
        served = leader.store[kinds.CLAIM].served_version
        version = f"{kinds.CLAIM.group}/{served}" if meta.kind == kinds.CLAIM.name else "v1"
        return Owner(meta.kind, meta.name, meta.uid, version)
    if (owner.api_version, owner.kind) not in _MADE:
        return owner
    try:
        raw = await leader.client.find(
            kinds.kind_of(owner.api_version, owner.kind).path(meta.namespace, owner.name)
        )
    except ApiError as error:
        if error.status != 403:
            raise
        return owner
    return (parse_meta(owner.kind, raw, None).owner if raw else None) or owner
