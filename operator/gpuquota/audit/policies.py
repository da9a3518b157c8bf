"""Policies as limits. In a cluster only their quotas bind; in files they stand in for those quotas."""

from collections import defaultdict
from dataclasses import replace

from gpuquota.api.grant import invalid_grants
from gpuquota.api.policy import LabelSelector
from gpuquota.audit.limits import Limit, limit_of_policy
from gpuquota.audit.names import USUAL_CLASSES
from gpuquota.audit.offers import Offers
from gpuquota.audit.tenant import Tenant
from gpuquota.budget.limits import PolicyLimits
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.model.errors import InputError
from gpuquota.model.kueue import ClusterQueue, KueueConfig
from gpuquota.model.meta import Meta
from gpuquota.model.names import class_key, resource_key
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.render import render

_NAME_LABEL = "kubernetes.io/metadata.name"


class StandIns:
    """The limits that the policies in some files would set."""

    def __init__(self, snapshot: Snapshot, inventory: Inventory, offers: Offers) -> None:
        self.problems = list(invalid_grants(snapshot.grants))
        self._by_name: dict[str, list[Limit]] = defaultdict(list)
        self._by_selector: list[tuple[LabelSelector, set[str], Limit]] = []  # with the labels it asks about
        self._with_members: dict[Meta, PolicyLimits] = {}
        inventory = _with_names_asked_for(inventory, snapshot)
        for policy in snapshot.policies:
            try:
                rendered = render(policy, inventory, snapshot.kubernetes)
            except InputError as error:
                where = f"{policy.meta.origin}: " if policy.meta.origin else ""
                self.problems.append(f"{where}{policy.meta.ref}: {error}")
                continue
            limit = limit_of_policy(policy.meta, rendered, offers)
            if rendered.limits.members:
                self._with_members[policy.meta] = rendered.limits
            for name in rendered.listed:
                self._by_name[name].append(limit)
            if selector := rendered.spec.namespace_selector:
                asked = {
                    *(selector.match_labels or ()),
                    *(each.key for each in selector.match_expressions or ()),
                }
                self._by_selector.append((selector, asked, limit))

    @property
    def listed(self) -> list[str]:
        """The namespaces that the policies name."""
        return list(self._by_name)

    def place(self, tenant: Tenant) -> None:
        """Gives the tenant its limits. Without its name or its labels, some may be unknowable."""
        listed = self._by_name.get(tenant.name, [])
        labels = (
            tenant.namespace.labels if tenant.namespace else {_NAME_LABEL: tenant.name} if tenant.name else {}
        )
        tenant.policy_limits = list(listed)
        tenant.in_doubt = not tenant.name and bool(self._by_name)
        for selector, asked, limit in self._by_selector:
            if limit in listed:
                continue
            if tenant.namespace is None and not asked <= labels.keys():
                tenant.in_doubt = True
            elif selector.matches(labels):
                tenant.policy_limits.append(limit)
        if tenant.name and self._with_members:
            tenant.policy_limits = [self._for_member(each, tenant.name) for each in tenant.policy_limits]

    def _for_member(self, limit: Limit, namespace: str) -> Limit:
        limits = self._with_members.get(limit.about)
        return replace(limit, ceiling=limits.of(namespace).ceiling) if limits else limit


def _with_names_asked_for(inventory: Inventory, snapshot: Snapshot) -> Inventory:
    """Files may hold no nodes, and a budget counts every GPU name all the same."""
    specs = [
        *(pod.spec for pod in snapshot.pods),
        *(spec for each in snapshot.workloads for _, spec in each.templates),
    ]
    names = {name for spec in specs for each in spec.containers for name in (*each.limits, *each.requests)}
    for each in snapshot.custom:
        names |= {name for _, name in each.kueue.quotas} if isinstance(each.kueue, ClusterQueue) else set()
        names |= set(each.kueue.charges) if isinstance(each.kueue, KueueConfig) else set()
    asked = {resource_key(name): Resource(name) for name in names if inventory.classifier.is_gpu(name)}
    classes = {name for claim in (*snapshot.claims, *snapshot.claim_templates) for name in claim.cost}
    asked |= {class_key(name): Resource(name, is_class=True) for name in classes & USUAL_CLASSES}
    return replace(inventory, resources={**asked, **inventory.resources})
