"""Which quotas apply in a snapshot: those that are stored, and the desired ones where a policy has none."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from gpuquota.api.grant import invalid_grants
from gpuquota.budget.annotations import TeamBudgetHint, snapshot_at, stored_rules
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.schedule import Basis, Step, hours_spent_periods
from gpuquota.fleet.inventory import Inventory, Resource
from gpuquota.fleet.vendors import GPU_DRIVERS
from gpuquota.model.errors import InputError
from gpuquota.model.kueue import ClusterQueue, KueueConfig
from gpuquota.model.meta import Meta
from gpuquota.model.names import class_key, quota_name, resource_key
from gpuquota.model.records import Document, Quota
from gpuquota.model.share import Share
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.desired import desired
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.render import render
from gpuquota.policy.selection import UNNAMED, Namespaces, valid_policies
from gpuquota.schedule.grants import Grants
from gpuquota.users.use import UserCounter

USUAL_CLASSES = frozenset((*GPU_DRIVERS, "mig.nvidia.com", "vfio.gpu.nvidia.com"))


class PolicyQuotas:
    """One policy's desired state in a snapshot. Only the ledger knows the hours, so they stay as the quotas have them."""

    def __init__(self, rendered: Rendered, state: "QuotaIndex") -> None:
        self._rendered, self._state = rendered, state
        self.selection = state.namespaces.select(rendered.spec)
        self._known: dict[object, Rendered] = {}
        self.whole = replace(
            self._part(rendered, None), parts=tuple(self._part(each, None) for each in rendered.parts)
        )

    def of(self, namespace: str) -> list[Rendered]:
        """The main quota, and then those of the capped models."""
        pairs = zip((self._rendered, *self._rendered.parts), (self.whole, *self.whole.parts), strict=True)
        return [self._part(part, namespace) if part.limits.team is None else whole for part, whole in pairs]

    def _part(self, part: Rendered, namespace: str | None) -> Rendered:
        state, now = self._state, self._state.snapshot.now
        covered = self.selection.names if namespace is None else {namespace}
        has_hours = part.spec.gpu_hours and not part.model and (namespace or part.limits.team is not None)
        stored = state.stored.get(quota_name(part.part), {})
        schedules = (stored_rules(stored[name]).schedule for name in sorted(covered) if name in stored)
        closures = next(filter(None, map(hours_spent_periods, schedules)), ()) if has_hours else ()
        # Namespaces with no grant of their own have the same quota.
        is_own = namespace is None or state.grants.has_any(part.name, namespace)
        key = (part.part, namespace if is_own else UNNAMED, closures)
        if key not in self._known:
            self._known[key] = desired(
                part, state.grants.for_quota(part, covered, now), closures, namespace, now
            )
        return self._known[key]


class Unwritten(NamedTuple):
    """A quota that a policy wants, and that is not stored."""

    policy: Document
    rendered: Rendered
    quota: Quota


class QuotaIndex:
    """A snapshot's namespaces, grants and quotas, arranged once for all of its policies."""

    def __init__(self, snapshot: Snapshot, inventory: Inventory | None = None) -> None:
        self._given = inventory
        self._renderings: dict[int, Rendered | InputError] = {}
        self.snapshot = snapshot = snapshot_at(snapshot, snapshot.now)
        self.namespaces, self.grants = Namespaces(snapshot), Grants(snapshot.grants)
        self.policies = {each.meta.name: each for each in snapshot.policies}
        self.stored: dict[str, dict[str, Quota]] = defaultdict(dict)  # by name and namespace
        self.of_models: dict[str | None, list[Quota]] = defaultdict(list)  # by policy
        for quota in snapshot.quotas:
            self.stored[quota.meta.name][quota.meta.namespace] = quota
            if quota.model:
                self.of_models[quota.policy].append(quota)

    @cached_property
    def lacking(self) -> list[tuple[Document, list[str]]]:
        """The policies that select a namespace where no quota of theirs is stored, with those namespaces."""
        if self.snapshot.is_live and not {"Namespace", "ResourceQuota"} <= self.snapshot.complete:
            return []
        found = []
        for policy, spec in valid_policies(self.snapshot):
            selection, stored = self.namespaces.select(spec), self.stored[quota_name(policy.meta.name)]
            wanted = [
                *sorted(selection.names),
                *[UNNAMED] * (selection.has_unnamed and not self.snapshot.is_live),
            ]
            if names := [name for name in wanted if name not in stored or not stored[name].policy]:
                found.append((policy, names))
        return found

    @cached_property
    def users(self) -> UserCounter:
        return UserCounter(self.snapshot)

    @cached_property
    def _inventory(self) -> Inventory:
        return _with_names_asked_for(
            self._given or inventory_of(self.snapshot, self.snapshot.now), self.snapshot
        )

    def _render(self, policy: Document) -> Rendered | InputError:
        if id(policy) not in self._renderings:
            try:
                self._renderings[id(policy)] = render(policy, self._inventory, self.snapshot.kubernetes)
            except InputError as error:
                self._renderings[id(policy)] = error
        return self._renderings[id(policy)]

    def problems(self) -> Iterator[str]:
        """What is wrong with the manifests of grants and policies."""
        yield from invalid_grants(self.snapshot.grants)
        for policy in self.snapshot.policies:
            if isinstance(error := self._render(policy), InputError):
                yield f"{f'{policy.meta.origin}: ' if policy.meta.origin else ''}{policy.meta.ref}: {error}"

    def unwritten(self) -> Iterator[Unwritten]:
        for policy, namespaces in self.lacking:
            if isinstance(rendered := self._render(policy), Rendered):
                wanted = PolicyQuotas(rendered, self)
                for name in namespaces:
                    for each in wanted.of(name):
                        if not each.model or name not in self.stored[quota_name(each.part)]:
                            yield Unwritten(policy, each, as_quota(each, name))


def with_applying_quotas(snapshot: Snapshot, inventory: Inventory, now: float) -> Snapshot:
    """As admission would see it then. In a cluster only stored quotas bind; in files, policies stand for theirs."""
    snapshot = snapshot_at(snapshot, now)
    if snapshot.is_live or not snapshot.policies:
        return snapshot
    unwritten = (each.quota for each in QuotaIndex(snapshot, inventory).unwritten())
    return replace(snapshot, quotas=(*snapshot.quotas, *unwritten))


def as_quota(rendered: Rendered, namespace: str) -> Quota:
    """As it would be stored, if its team had lent it all that it may hold."""
    steps = [
        Step(start, rendered.budget.weights.in_units(Share.of(ceiling)), basis, (limits.team, ceiling))
        for start, limits, basis in rendered.stages or [(0, rendered.limits, Basis.POLICY)]
        if limits.team is not None and (ceiling := limits.of(namespace).ceiling) is not None
    ]
    annotations = (
        rendered.annotations_for(
            steps[0].limit, TeamBudgetHint(*steps[0].team, False), schedule=tuple(steps[1:])
        )
        if steps and steps[0].team
        else rendered.annotations_for()
    )
    return Quota(
        Meta("ResourceQuota", quota_name(rendered.part), namespace),
        {key: Fraction(most) for key, most in rendered.hard.items()},
        selector=rendered.selector,
        labels=rendered.labels,
        annotations=annotations,
        owners=(rendered.owner,),
        warn_only=rendered.spec.warn_only,
    )


def _with_names_asked_for(inventory: Inventory, snapshot: Snapshot) -> Inventory:
    """Files may hold no nodes, and a budget counts every GPU name all the same."""
    if snapshot.is_live:
        return inventory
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
