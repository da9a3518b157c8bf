"""Follows the fleet, policies and namespaces, and works out which quotas need another look."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpuquota.cluster import kinds
from gpuquota.controller.state import LeaderState, PolicyState, subscribe
from gpuquota.controller.tasks import rest_after, woken
from gpuquota.fleet.classifier import Classifier
from gpuquota.fleet.dra.classes import ClassWeight
from gpuquota.fleet.inventory import Inventory, take_inventory
from gpuquota.gpu_models import inventory as model_inventory
from gpuquota.model.errors import InputError
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.records import Document, Namespace, Node, Quota
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.recall import class_weights, keys_in_use, named_classes, recall
from gpuquota.policy.render import render
from gpuquota.policy.status import stored_last_good_spec

log = logging.getLogger(__name__)

_DEBOUNCE = 0.02
_RETIREMENT_CHECK = 60.0
_WEIGHED = (kinds.NODE, kinds.DEVICE_CLASS, kinds.SLICE, kinds.CLASSIFICATION)


def _revision(policy: Document | None) -> object:
    return policy and (policy.revision, policy.meta.deleted_at)


def _rendering_inputs(inventory: Inventory) -> object:
    """All of the inventory that `render` reads. Nodes coming and going seldom change it."""
    resources = inventory.resources.items()
    return (
        [
            (key, each.share, each.known_share, each.extended_resource, bool(each.sources))
            for key, each in resources
        ],
        [each.name for each in inventory.unclassified],
        inventory.free_classes,
        inventory.classifier,
        inventory.card_mebibytes,
        model_inventory.rendering_inputs(inventory),
    )


class Planner:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._wake = asyncio.Event()
        self._fleet_changed = True
        self._classes: tuple[ClassWeight, ...] = ()
        self._weighed_for: frozenset[str] | None = None  # the named classes; None once devices change
        self._inputs: object = None
        self._was_unreadable = False
        leader.inventory = recall(leader.store.snapshot())
        leader.listen(kinds.NODE, self._node_changed)
        leader.listen(kinds.DEVICE_CLASS, self._devices_changed)
        leader.listen(kinds.SLICE, self._devices_changed)
        for kind in (kinds.CLASSIFICATION, kinds.PRIORITY_CLASS, kinds.GUARD):
            leader.listen(kind, self._classification_changed)
        leader.listen(kinds.POLICY, self._policy_changed)
        leader.listen(kinds.NAMESPACE, self._namespace_changed)
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.on_health(self._health_changed)
        subscribe(leader.store.on_unreadable, self._unreadable_changed, leader.cleanup)

    async def start(self) -> None:
        await self._refresh()
        self._enqueue_every_quota()

    async def run(self) -> None:
        leader = self._leader
        while True:
            changes_at = leader.inventory.changes_at
            deadlines = [] if changes_at is None else [changes_at - leader.clock.now()]
            if leader.settings.retire_after is not None:
                deadlines.append(_RETIREMENT_CHECK)
            await woken(self._wake, max(min(deadlines), 0.5) if deadlines else None)
            await asyncio.sleep(_DEBOUNCE)
            if leader.unreadable:
                continue
            began = leader.clock.monotonic()
            self._fleet_changed |= bool(deadlines)
            await self._refresh()
            if self._was_unreadable:
                self._was_unreadable = False
                self._enqueue_every_quota()
            await asyncio.sleep(rest_after(leader.clock.monotonic() - began))

    def _health_changed(self) -> None:
        self._was_unreadable |= bool(self._leader.unreadable)
        self._fleet_changed |= not self._leader.inventory.twins.known
        self._wake.set()

    def _unreadable_changed(self, namespace: str) -> None:
        if not namespace:
            self._fleet_changed = True
            self._wake.set()
        for state in (*self._leader.policies.values(), *self._leader.parts.values()):
            if namespace in state.members:
                self._leader.enqueue_quota(state.name, namespace)
            self._leader.enqueue_team(state.name)
            self._leader.enqueue_status(state.name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        is_changed = (
            old and new and (old.shared_labels, old.unschedulable) != (new.shared_labels, new.unschedulable)
        )
        has_models = is_changed and any(
            each.rendered and each.rendered.spec.models for each in self._leader.policies.values()
        )
        if has_models or (old and old.hardware) != (new and new.hardware):
            self._fleet_changed = True
            self._wake.set()

    def _classification_changed(self, _old: Any, _new: Any) -> None:
        self._fleet_changed = True
        self._wake.set()

    def _devices_changed(self, _old: Any, _new: Any) -> None:
        self._weighed_for = None
        self._wake.set()

    def _policy_changed(self, old: Document | None, new: Document | None) -> None:
        if _revision(old) != _revision(new):
            self._fleet_changed |= any(map(model_inventory.uses_models, (old, new)))
            self._wake.set()

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        meta = (new or old).meta  # type: ignore[union-attr]
        if meta.name.startswith(QUOTA_PREFIX):
            self._leader.enqueue_team(meta.name.removeprefix(QUOTA_PREFIX))

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        name = (new or old).meta.name  # type: ignore[union-attr]
        for state in (*self._leader.policies.values(), *self._leader.parts.values()):
            was_member = name in state.members
            self._place(state, name, new)
            if was_member or name in state.members or name in state.missing:
                self._leader.coverage_changed([name])
                self._leader.enqueue_quota(state.name, name)
                self._leader.enqueue_team(state.name)
                self._leader.enqueue_status(state.name)

    def _place(self, state: PolicyState, name: str, namespace: Namespace | None) -> None:
        if state.rendered is None:
            return
        selected = namespace is not None and state.rendered.selects(namespace)
        (state.members.add if selected else state.members.discard)(name)
        if namespace is None and name in state.rendered.listed:
            state.missing[name] = None
        else:
            state.missing.pop(name, None)

    def _enqueue_every_quota(self) -> None:
        for quota in self._leader.store[kinds.QUOTA].all():
            if part := quota.part:
                self._leader.enqueue_quota(part, quota.meta.namespace)
                self._leader.enqueue_team(part)
        for state in (*self._leader.policies.values(), *self._leader.parts.values()):
            self._enqueue(state)

    def _enqueue(self, state: PolicyState) -> None:
        self._leader.coverage_changed(state.members | state.namespaces.rows.keys())
        for namespace in sorted(state.members | state.namespaces.rows.keys()):
            self._leader.enqueue_quota(state.name, namespace)
        self._leader.enqueue_team(state.name)
        self._leader.enqueue_status(state.name)

    async def _refresh(self) -> None:
        leader = self._leader
        await self._weigh_classes()
        if self._fleet_changed:
            self._take_inventory()
        inputs = (_rendering_inputs(leader.inventory), leader.store.kubernetes)
        documents = {each.meta.name: each for each in leader.store[kinds.POLICY].all()}
        for name in leader.policies.keys() - documents.keys():
            self._enqueue(leader.policies.pop(name))
            self._drop_parts(name)
            if name in leader.parts:  # it had the name of another policy's model
                self._revisit(leader.parts[name])
        for name, document in documents.items():
            state = leader.policies.get(name)
            if state is None or inputs != self._inputs or _revision(state.document) != _revision(document):
                self._render(document)
        self._inputs = inputs

    def _with_specs_in_force(self, snapshot: Snapshot) -> Snapshot:
        in_force = (replace(each, spec=self._last_good_spec(each) or {}) for each in snapshot.policies)
        return replace(snapshot, policies=(*snapshot.policies, *in_force))

    async def _weigh_classes(self) -> None:
        snapshot = self._with_specs_in_force(self._leader.store.snapshot(()))
        if (named := named_classes(snapshot)) != self._weighed_for:
            self._weighed_for = named
            # A thousand device shapes take seconds, during which the lease must still be renewed.
            self._classes = await asyncio.to_thread(class_weights, snapshot, self._leader.settings)
            self._fleet_changed = True

    def _last_good_spec(self, policy: Document) -> Mapping[str, Any] | None:
        state = self._leader.policies.get(policy.meta.name)
        is_known = state is not None and state.document.meta.uid == policy.meta.uid
        return state.last_good_spec if state and is_known else stored_last_good_spec(policy)

    def _take_inventory(self) -> None:
        leader = self._leader
        self._fleet_changed = False
        settings = replace(
            leader.settings, incomplete=any(leader.store[each].unreadable for each in _WEIGHED)
        )
        inventory = take_inventory(
            leader.store[kinds.NODE].all(),
            self._classes,
            leader.inventory,
            leader.clock.now(),
            settings,
            keys_in_use(leader.store[kinds.QUOTA].all()),
            Classifier.of(leader.store[kinds.CLASSIFICATION].all()),
        )
        before = leader.inventory
        snapshot = replace(
            self._with_specs_in_force(leader.store.snapshot(())), quotas=leader.store[kinds.QUOTA].all()
        )
        inventory = model_inventory.with_models(inventory, before, snapshot, leader.clock.now(), settings)
        if inventory != before:
            leader.inventory = inventory
            leader.enqueue_report()
            for callback in leader.on_inventory:
                callback()
        for callback in leader.on_twins if inventory.twins != before.twins else ():
            callback()

    def _render(self, document: Document) -> None:
        leader, last_good = self._leader, self._last_good_spec(document)
        state = leader.policies.setdefault(document.meta.name, PolicyState(document))
        before, state.document = (state.rendered, state.invalid), document
        try:
            state.rendered = render(document, leader.inventory, leader.store.kubernetes)
            state.invalid, state.last_good_spec = "", document.spec
            if last_good not in (None, document.spec):
                self._fleet_changed |= bool(last_good and last_good.get("models"))
                self._wake.set()  # a class that only the old spec named is no longer a GPU class
        except InputError as error:
            state.rendered, state.invalid, state.last_good_spec = None, str(error), last_good
            with suppress(InputError):
                fallback = replace(document, spec=last_good or {})
                state.rendered = render(fallback, leader.inventory, leader.store.kubernetes)
        leader.enqueue_status(state.name)
        self._adopt_parts(state)
        if (state.rendered, state.invalid) == before:
            return
        if state.invalid:
            log.warning("invalid policy: %s", state.invalid, extra={"policy": state.name})
        self._revisit(state)

    def _adopt_parts(self, state: PolicyState) -> None:
        """Each quota of a capped model is written, and shared in a team, as a policy's main quota is."""
        wanted = {each.part: each for each in state.rendered.parts} if state.rendered else {}
        self._drop_parts(state.name, wanted)
        for name, rendered in wanted.items():
            part = self._leader.parts.setdefault(name, PolicyState(state.document))
            before, part.rendered, part.document = part.rendered, rendered, state.document
            if rendered != before:
                self._revisit(part)

    def _drop_parts(self, policy: str, keep: Collection[str] = ()) -> None:
        parts = self._leader.parts
        for name in [
            name for name, each in parts.items() if each.document.meta.name == policy and name not in keep
        ]:
            self._enqueue(parts.pop(name))

    def _revisit(self, state: PolicyState) -> None:
        leader = self._leader
        namespaces = leader.store[kinds.NAMESPACE]
        state.members, state.missing, state.team_settled = set(), {}, False
        if state.rendered:
            selected = namespaces.all() if state.rendered.spec.namespace_selector else ()
            for name in sorted({*state.rendered.listed, *(each.meta.name for each in selected)}):
                self._place(state, name, namespaces.get(name))
        else:
            state.members = {
                each.meta.namespace for each in leader.store[kinds.QUOTA].all() if each.policy == state.name
            }
        state.unvisited = set(state.members)
        self._enqueue(state)
