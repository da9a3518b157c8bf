"""Namespaces that a policy selects and that have no quota of it, as after the emergency way out."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

from gpuquota.api.policy import parse_spec
from gpuquota.budget.annotations import Notice
from gpuquota.budget.charges import Holders
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta
from gpuquota.model.names import quota_name
from gpuquota.model.records import Document, Quota
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.render import render


def lacking_quotas(snapshot: Snapshot) -> Iterator[tuple[Document, list[str]]]:
    """Each valid policy that has such namespaces, with their names."""
    if not {"Namespace", "ResourceQuota"} <= snapshot.complete:
        return
    written = {(each.part, each.meta.namespace) for each in snapshot.quotas}
    for policy in snapshot.policies:
        with suppress(InputError):
            spec = parse_spec(policy.spec)
            listed, selector = set(spec.namespaces or ()), spec.namespace_selector
            found = [
                each.meta.name
                for each in snapshot.namespaces
                if each.meta.name in listed or (selector and selector.matches(each.labels))
                if each.meta.deleted_at is None and (policy.meta.name, each.meta.name) not in written
            ]
            if found:
                yield policy, found


def absent_quotas(snapshot: Snapshot, now: float) -> Iterator[Quota]:
    """The quotas that should be there, with what the pods and claims would be charged."""
    if not (lacking := list(lacking_quotas(snapshot))):
        return
    inventory, holders = inventory_of(snapshot, now), Holders(snapshot, now)
    for policy, namespaces in lacking:
        with suppress(InputError):
            wanted = render(policy, inventory, snapshot.kubernetes, now)
            for name in namespaces:
                team, ceiling = wanted.limits.team, wanted.limits.of(name).ceiling
                notice = None if team is None or ceiling is None else Notice(team, ceiling, False)
                yield Quota(
                    Meta("ResourceQuota", quota_name(wanted.name), name),
                    {key: Fraction(most) for key, most in wanted.hard.items()},
                    used=holders.use(name, wanted.selector, wanted.hard)
                    if "Node" in snapshot.complete
                    else {},
                    selector=wanted.selector,
                    annotations=wanted.annotations_for(team=notice),
                    owners=(wanted.owner,),
                )
