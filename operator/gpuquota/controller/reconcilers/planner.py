"""Follows the fleet, policies and namespaces, and works out which quotas need another look."""

import asyncio
import logging
import time
from typing import Any

from gpuquota.cluster import kinds
from gpuquota.controller.state import LeaderState, PolicyState
from gpuquota.controller.tasks import rest_after, woken
from gpuquota.fleet.dra.classes import ClassWeight
from gpuquota.fleet.inventory import Inventory, take_inventory
from gpuquota.model.errors import InputError
from gpuquota.model.names import QUOTA_PREFIX
from gpuquota.model.records import Document, Namespace, Node, Quota
from gpuquota.policy.recall import class_weights, named_classes, recall
from gpuquota.policy.render import render

log = logging.getLogger(__name__)

_DEBOUNCE = 0.02
_RETIREMENT_CHECK = 60.0


def _revision(policy: Document | None) -> object:
    return policy and (policy.revision, policy.meta.deleted_at)


def _rendering_inputs(inventory: Inventory) -> object:
    """All of the inventory that `render` reads. Nodes coming and going seldom change it."""
    resources = inventory.resources.items()
    return [
        (key, each.share, each.extended_resource, bool(each.sources)) for key, each in resources
    ], inventory.free_classes


class Planner:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._wake = asyncio.Event()
        self._fleet_changed = True
        self._classes: tuple[ClassWeight, ...] | None = None
        self._named: frozenset[str] = frozenset()
        self._inputs: object = None
        self._was_unreadable = False
        leader.inventory = recall(leader.store.snapshot())
        leader.listen(kinds.NODE, self._node_changed)
        leader.listen(kinds.DEVICE_CLASS, self._devices_changed)
        leader.listen(kinds.SLICE, self._devices_changed)
        leader.listen(kinds.POLICY, self._policy_changed)
        leader.listen(kinds.NAMESPACE, self._namespace_changed)
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.on_health(self._health_changed)
        self._refresh()
        self._enqueue_every_quota()

    async def run(self) -> None:
        leader = self._leader
        while True:
            deadlines = (
                [] if leader.inventory.changes_at is None else [leader.inventory.changes_at - time.time()]
            )
            if leader.settings.retire_after is not None:
                deadlines.append(_RETIREMENT_CHECK)
            await woken(self._wake, max(min(deadlines), 0.5) if deadlines else None)
            await asyncio.sleep(_DEBOUNCE)
            if leader.unreadable:
                continue
            began = time.monotonic()
            self._fleet_changed |= bool(deadlines)
            self._refresh()
            if self._was_unreadable:
                self._was_unreadable = False
                self._enqueue_every_quota()
            await asyncio.sleep(rest_after(time.monotonic() - began))

    def _health_changed(self) -> None:
        self._was_unreadable |= bool(self._leader.unreadable)
        self._wake.set()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (old and old.hardware) != (new and new.hardware):
            self._fleet_changed = True
            self._wake.set()

    def _devices_changed(self, _old: Any, _new: Any) -> None:
        self._classes = None
        self._wake.set()

    def _policy_changed(self, old: Document | None, new: Document | None) -> None:
        if _revision(old) != _revision(new):
            self._wake.set()

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        meta = (new or old).meta  # type: ignore[union-attr]
        if meta.name.startswith(QUOTA_PREFIX):
            policy = meta.name.removeprefix(QUOTA_PREFIX)
            self._leader.enqueue_quota(policy, meta.namespace)
            self._leader.enqueue_team(policy)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        name = (new or old).meta.name  # type: ignore[union-attr]
        for state in self._leader.policies.values():
            was_member = name in state.members
            self._place(state, name, new)
            if was_member or name in state.members or name in state.missing:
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
            self._quota_changed(None, quota)
        for state in self._leader.policies.values():
            self._enqueue(state)

    def _enqueue(self, state: PolicyState) -> None:
        for namespace in sorted(state.members | state.ledger.rows.keys()):
            self._leader.enqueue_quota(state.name, namespace)
        self._leader.enqueue_team(state.name)
        self._leader.enqueue_status(state.name)

    def _refresh(self) -> None:
        leader = self._leader
        self._take_inventory()
        inputs = (_rendering_inputs(leader.inventory), leader.store.kubernetes)
        documents = {each.meta.name: each for each in leader.store[kinds.POLICY].all()}
        for name in leader.policies.keys() - documents.keys():
            self._enqueue(leader.policies.pop(name))
        for name, document in documents.items():
            state = leader.policies.get(name)
            if state is None or inputs != self._inputs or _revision(state.document) != _revision(document):
                self._render(leader.policies.setdefault(name, PolicyState(document)), document)
        self._inputs = inputs

    def _take_inventory(self) -> None:
        leader = self._leader
        snapshot = leader.store.snapshot(())
        named = named_classes(snapshot)
        if self._classes is None or named != self._named:
            self._classes, self._named = class_weights(snapshot, leader.settings), named
        elif not self._fleet_changed:
            return
        self._fleet_changed = False
        quotas = leader.store[kinds.QUOTA].all() if leader.settings.retire_after is not None else ()
        in_use = {key for quota in quotas for key, amount in quota.used.items() if amount}
        inventory = take_inventory(
            snapshot.nodes, self._classes, leader.inventory, time.time(), leader.settings, in_use
        )
        if inventory != leader.inventory:
            leader.inventory = inventory
            leader.enqueue_report()

    def _render(self, state: PolicyState, document: Document) -> None:
        leader, before = self._leader, (state.rendered, state.invalid)
        state.document = document
        try:
            state.rendered, state.invalid = render(document, leader.inventory, leader.store.kubernetes), ""
        except InputError as error:
            state.rendered, state.invalid = None, str(error)
        leader.enqueue_status(state.name)
        if (state.rendered, state.invalid) == before:
            return
        if state.invalid:
            log.warning("invalid policy: %s", state.invalid, extra={"policy": state.name})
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
