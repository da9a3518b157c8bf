"""Reads a ReplicaSet and its Deployment, to tell whether it is the new side of a rolling update."""

from collections.abc import Collection

from gpuquota.budget.charges import KeyAmounts, claim_cost, total
from gpuquota.cluster import kinds
from gpuquota.cluster.client import Client
from gpuquota.cluster.parse.fields import Raw, parse_meta
from gpuquota.cluster.parse.rollout import is_rolling_to
from gpuquota.model.devices import Claim
from gpuquota.model.meta import Owner
from gpuquota.model.pods import Workload
from gpuquota.services.rollouts import Revision

_REPLICA_SET, _DEPLOYMENT = (kinds.kind_of("apps/v1", name) for name in ("ReplicaSet", "Deployment"))


async def read_revision(
    client: Client, namespace: str, replica_set: Owner, siblings: Collection[Owner], dra_version: str | None
) -> Revision | None:
    """`siblings` may be its older revisions. Anyone can name an owner, so each is checked by its uid."""

    async def find(kind: kinds.Kind, wanted: Owner | None) -> Raw | None:
        if wanted is None or wanted.kind != kind.name:
            return None
        raw = await client.find(kind.path(namespace, wanted.name))
        return raw if raw and raw["metadata"]["uid"] == wanted.uid else None

    raw = await find(_REPLICA_SET, replica_set)
    if raw is None or not isinstance(workload := _REPLICA_SET.read(raw), Workload):
        return None
    parent = await find(_DEPLOYMENT, workload.meta.owner)
    if parent is None or not is_rolling_to(parent, raw):
        return None
    older = set()
    for each in siblings:
        if (other := await find(_REPLICA_SET, each)) and parse_meta(
            each.kind, other, None
        ).owner == workload.meta.owner:
            older.add(each.uid)
    if (claimed := await _claimed(client, workload, dra_version)) is None:
        return None
    deployment = parse_meta(_DEPLOYMENT.name, parent, None)
    return Revision(workload, deployment, parent["spec"]["replicas"], claimed, frozenset(older))


async def _claimed(client: Client, workload: Workload, dra_version: str | None) -> KeyAmounts | None:
    """None if a template is missing: the pod's size is then unknown."""
    costs = []
    for name in filter(None, (each.template for each in workload.templates[0][1].claims)):
        raw = await client.find(kinds.CLAIM_TEMPLATE.path(workload.meta.namespace, name, dra_version or ""))
        if raw is None or not isinstance(template := kinds.CLAIM_TEMPLATE.read(raw), Claim):
            return None
        costs.append(claim_cost(template))
    return total(costs)
