"""Follows the fleet, policies and namespaces, and works out which quotas need another look."""

import asyncio
import logging
import time
from typing import Any

from gpuquota.cluster import kinds
from gpuquota.controller.state import PolicyState, Term
from gpuquota.controller.tasks import rest_after, woken
from gpuquota.fleet.classes import ClassWeight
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
    def __init__(self, term: Term) -> None:
        self._term = term
        self._wake = asyncio.Event()
        self._fleet_changed = True
        self._classes: tuple[ClassWeight, ...] | None = None
        self._named: frozenset[str] = frozenset()
        self._inputs: object = None
        self._was_unreadable = False
        term.inventory = recall(term.store.snapshot())
        term.listen(kinds.NODE, self._node_changed)
        term.listen(kinds.DEVICE_CLASS, self._devices_changed)
        term.listen(kinds.SLICE, self._devices_changed)
        term.listen(kinds.POLICY, self._policy_changed)
        term.listen(kinds.NAMESPACE, self._namespace_changed)
        term.listen(kinds.QUOTA, self._quota_changed)
        term.on_health(self._health_changed)
        self._refresh()
        self._touch_every_quota()

    async def run(self) -> None:
        term = self._term
        while True:
            deadlines = [] if term.inventory.changes_at is None else [term.inventory.changes_at - time.time()]
            if term.settings.retire_after is not None:
                deadlines.append(_RETIREMENT_CHECK)
            await woken(self._wake, max(min(deadlines), 0.5) if deadlines else None)
            await asyncio.sleep(_DEBOUNCE)
            if term.unreadable:
                continue
            began = time.monotonic()
            self._fleet_changed |= bool(deadlines)
            self._refresh()
            if self._was_unreadable:
                self._was_unreadable = False
                self._touch_every_quota()
            await asyncio.sleep(rest_after(time.monotonic() - began))

    def _health_changed(self) -> None:
        self._was_unreadable |= bool(self._term.unreadable)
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
            self._term.touch_quota(policy, meta.namespace)
            self._term.touch_team(policy)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        name = (new or old).meta.name  # type: ignore[union-attr]
        for state in self._term.policies.values():
            was_member = name in state.members
            self._place(state, name, new)
            if was_member or name in state.members or name in state.missing:
                self._term.touch_quota(state.name, name)
                self._term.touch_team(state.name)
                self._term.touch_status(state.name)

    def _place(self, state: PolicyState, name: str, namespace: Namespace | None) -> None:
        if state.rendered is None:
            return
        selected = namespace is not None and state.rendered.selects(namespace)
        (state.members.add if selected else state.members.discard)(name)
        if namespace is None and name in state.rendered.listed:
            state.missing[name] = None
        else:
            state.missing.pop(name, None)

    def _touch_every_quota(self) -> None:
        for quota in self._term.store[kinds.QUOTA].all():
            self._quota_changed(None, quota)
        for state in self._term.policies.values():
            self._touch(state)

    def _touch(self, state: PolicyState) -> None:
        for namespace in sorted(state.members | state.ledger.rows.keys()):
            self._term.touch_quota(state.name, namespace)
        self._term.touch_team(state.name)
        self._term.touch_status(state.name)

    def _refresh(self) -> None:
        term = self._term
        self._take_inventory()
        inputs = (_rendering_inputs(term.inventory), term.store.kubernetes)
        documents = {each.meta.name: each for each in term.store[kinds.POLICY].all()}
        for name in term.policies.keys() - documents.keys():
            self._touch(term.policies.pop(name))
        for name, document in documents.items():
            state = term.policies.get(name)
            if state is None or inputs != self._inputs or _revision(state.document) != _revision(document):
                self._render(term.policies.setdefault(name, PolicyState(document)), document)
        self._inputs = inputs

    def _take_inventory(self) -> None:
        term = self._term
        snapshot = term.store.snapshot(())
        named = named_classes(snapshot)
        if self._classes is None or named != self._named:
            self._classes, self._named = class_weights(snapshot, term.settings), named
        elif not self._fleet_changed:
            return
        self._fleet_changed = False
        quotas = term.store[kinds.QUOTA].all() if term.settings.retire_after is not None else ()
        in_use = {key for quota in quotas for key, amount in quota.used.items() if amount}
        inventory = take_inventory(
            snapshot.nodes, self._classes, term.inventory, time.time(), term.settings, in_use
        )
        if inventory != term.inventory:
            term.inventory = inventory
            term.touch_report()

    def _render(self, state: PolicyState, document: Document) -> None:
        term, before = self._term, (state.rendered, state.invalid)
        state.document = document
        try:
            state.rendered, state.invalid = render(document, term.inventory, term.store.kubernetes), ""
        except InputError as error:
            state.rendered, state.invalid = None, str(error)
        term.touch_status(state.name)
        if (state.rendered, state.invalid) == before:
            return
        if state.invalid:
            log.warning("invalid policy: %s", state.invalid, extra={"policy": state.name})
        namespaces = term.store[kinds.NAMESPACE]
        state.members, state.missing, state.team_settled = set(), {}, False
        if state.rendered:
            selected = namespaces.all() if state.rendered.spec.namespace_selector else ()
            for name in sorted({*state.rendered.listed, *(each.meta.name for each in selected)}):
                self._place(state, name, namespaces.get(name))
        else:
            state.members = {
                each.meta.namespace for each in term.store[kinds.QUOTA].all() if each.policy == state.name
            }
        state.unvisited = set(state.members)
        self._touch(state)
