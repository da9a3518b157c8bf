"""Compares what the policies promise with the fleet, for their status, the report and the findings."""

import asyncio
from typing import Any

from gpuquota.audit.checks.subscription import subscription_findings
from gpuquota.cluster import kinds
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import rest_after, woken
from gpuquota.fleet.size import measure_fleet, remembered_size
from gpuquota.model.names import REPORT_NAME
from gpuquota.model.records import Document, Node
from gpuquota.policy.promises import Promise, Subscription, subscription

_DEBOUNCE = 1.0
_GLANCE = 60.0  # the fleet's largest size is forgotten in time


class SubscriptionWatch:
    def __init__(self, leader: LeaderState) -> None:
        self._leader, self._wake = leader, asyncio.Event()
        report: Document | None = leader.store[kinds.REPORT].get(REPORT_NAME)
        self._fleet = remembered_size(report.status) if report else None
        self._fleet_changed = True
        self._policies: object = None  # what `_totals` was worked out from
        self._promises: list[Promise] = []
        self._totals: Subscription | None = None
        self._posted: Subscription | None = None
        leader.listen(kinds.NODE, self._node_changed)
        for kind in (kinds.SLICE, kinds.CLASSIFICATION):
            leader.listen(kind, self._devices_changed)
        leader.listen(kinds.NAMESPACE, lambda _old, _new: self._wake.set())
        leader.listen(kinds.POLICY, self._policy_changed)

    async def run(self) -> None:
        leader = self._leader
        while True:
            began = leader.clock.monotonic()
            self._policies = None
            if (totals := self.current(afresh=True)) and not leader.unreadable:
                leader.board.post("subscription", subscription_findings(self._promises, totals))
                if totals != self._posted:
                    leader.enqueue_report()
                for promise in (each for each in self._promises if each.guarantees):
                    leader.enqueue_status(promise.policy.name)
                self._posted = totals
            rest = rest_after(leader.clock.monotonic() - began)
            await woken(self._wake, _GLANCE)
            await asyncio.sleep(max(_DEBOUNCE, 5 * rest))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (old and old.hardware) != (new and new.hardware):
            self._devices_changed(old, new)

    def _devices_changed(self, _old: Any, _new: Any) -> None:
        self._fleet_changed = True
        self._wake.set()

    def _policy_changed(self, old: Document | None, new: Document | None) -> None:
        if (old and (old.meta, old.generation)) != (new and (new.meta, new.generation)):
            self._wake.set()

    def current(self, afresh: bool = False) -> Subscription | None:
        """A new policy counts at once, so that its first status is right. Changes of the fleet wait for `run`."""
        leader, store = self._leader, self._leader.store
        if leader.unreadable:
            return self._totals
        if (
            self._totals is None
            or self._fleet is None
            or (afresh and (self._fleet_changed or self._fleet.smaller_since))
        ):
            self._fleet_changed = False
            nodes, slices = store[kinds.NODE].all(), store[kinds.SLICE].all()
            self._fleet = measure_fleet(
                nodes, slices, leader.inventory, leader.settings.drivers, self._fleet, leader.clock.now()
            )
        documents: tuple[Document, ...] = store[kinds.POLICY].all()
        states = [(each, state) for each in documents if (state := leader.policies.get(each.meta.name))]
        policies = [(state.document.revision, len(state.members)) for _, state in states]
        if policies != self._policies:
            self._policies = policies
            self._promises = [
                Promise.of(document.meta, state.rendered.spec, frozenset(state.members))
                for document, state in states
                if state.rendered
            ]
            self._totals = subscription(self._promises, self._fleet)
        return self._totals
