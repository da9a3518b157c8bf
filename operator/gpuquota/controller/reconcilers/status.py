"""Writes each policy's status when it changes, and an Event when a condition does."""

import logging

from gpuquota.api.conditions import stored_conditions
from gpuquota.api.status import PolicyStatus, Reason
from gpuquota.cluster import kinds, writes
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.reconcilers.probe import GuardProbe
from gpuquota.controller.reconcilers.subscription import SubscriptionWatch
from gpuquota.controller.reconcilers.trials import Trials
from gpuquota.controller.reconcilers.users import UserLimitWriter
from gpuquota.controller.state import DEBOUNCE, ESSENTIAL, LeaderState, PolicyState
from gpuquota.model.records import Document
from gpuquota.policy.namespaces import State
from gpuquota.policy.status import SYNC_PATIENCE, Facts, policy_status

log = logging.getLogger(__name__)

_FIGURES_INTERVAL = 2.0  # how often use alone may rewrite a status
# A watch that is opened again within this long is not worth a change of status.
_UNREADABLE_PATIENCE = 3.0
_PASSING = (Reason.SYNCING, Reason.PROBING, Reason.NOT_CHECKED, Reason.GUARANTEE_PENDING)
_PASSING_PATIENCE = 3.0
_ECHOES = ("Ready", "Reconciling", "Stalled")


def _is_pending(state: PolicyState) -> bool:
    return bool(state.unvisited) or (state.shared and bool(state.members) and not state.team_settled)


class StatusWriter:
    def __init__(
        self,
        leader: LeaderState,
        desired: DesiredQuotas,
        probe: GuardProbe,
        trials: Trials,
        promises: SubscriptionWatch,
        users: UserLimitWriter,
    ) -> None:
        self._desired, self._users = desired, users
        self._leader, self._probe, self._clock = leader, probe, leader.clock
        self._trials, self._promises, self._queue = trials, promises, leader.queues.statuses
        self._written_at: dict[str, float] = {}
        self._passing_since: dict[str, float] = {}
        self._unreadable_since: float | None = None
        self._announced: dict[str, dict[str, str]] = {}
        self.latest: dict[str, PolicyStatus] = {}
        leader.listen(kinds.POLICY, lambda old, new: leader.enqueue_status((new or old).meta.name))
        leader.on_health(self._health_changed)

    async def run(self) -> None:
        await self._queue.serve(self._publish, 4)

    def _health_changed(self) -> None:
        failing = any(self._leader.store.problems((*ESSENTIAL, kinds.GUARD, kinds.GUARD_BINDING)))
        self._unreadable_since = (self._unreadable_since or self._clock.monotonic()) if failing else None
        for policy in self._leader.policies:
            self._leader.enqueue_status(policy)

    async def _publish(self, policy: str) -> None:
        leader, state = self._leader, self._leader.policies.get(policy)
        stored: Document | None = leader.store[kinds.POLICY].get(policy)
        if state is None or stored is None:
            for memory in (self.latest, self._written_at, self._passing_since, self._announced):
                memory.pop(policy, None)
            return
        if self._unreadable_since and self._clock.monotonic() - self._unreadable_since < _UNREADABLE_PATIENCE:
            self._queue.add_after(policy, 0.5)
            return
        if stored.revision != state.document.revision and not leader.unreadable:
            return  # the planner is about to render it
        status = self.latest[policy] = policy_status(self._facts(state, stored), self._clock.now())
        for syncing in filter(
            None, (each.namespaces.by_state[State.SYNCING] for each in (state, *leader.parts_of(state)))
        ):
            left = next(iter(syncing.values())) + SYNC_PATIENCE - self._clock.now()
            if left > 0:
                self._queue.add_after(policy, left)
        wanted = status.as_json()
        if wanted == stored.status:
            self._passing_since.pop(policy, None)
            return
        if self._is_transient(stored, status):
            self._queue.add_after(policy, DEBOUNCE)
            return
        wait = self._written_at.get(policy, -_FIGURES_INTERVAL) + _FIGURES_INTERVAL - self._clock.monotonic()
        if wait > 0 and wanted["conditions"] == stored.status.get("conditions"):
            self._queue.add_after(policy, wait)
            return
        await writes.write_status(leader.client, leader.store[kinds.POLICY], stored, wanted)
        self._written_at[policy] = self._clock.monotonic()
        self._announce(stored, status)

    def _is_transient(self, stored: Document, status: PolicyStatus) -> bool:
        """A new leader, key or namespace takes a moment to check. That alone should not show as a change."""
        before, name = stored_conditions(stored.status), stored.meta.name
        passing = stored.status.get("observedGeneration") == stored.generation and any(
            each.reason in _PASSING and before.get(each.type, {}).get("reason") not in _PASSING
            for each in status.conditions or ()
        )
        if not passing:
            self._passing_since.pop(name, None)
            return False
        return (
            self._clock.monotonic() - self._passing_since.setdefault(name, self._clock.monotonic())
            < _PASSING_PATIENCE
        )

    def _facts(self, state: PolicyState, stored: Document) -> Facts:
        leader, has_hours = self._leader, bool(state.rendered and state.rendered.spec.gpu_hours)
        return Facts(
            stored,
            self._desired.shown(state),
            state.namespaces,
            invalid=state.invalid,
            unreadable=leader.unreadable,
            unreadable_objects=[
                line
                for namespace in sorted(leader.store.namespaces_with_unreadable())
                if not namespace or namespace in state.members
                for line in leader.store.unreadable_in(namespace)
            ],
            guards=self._probe.obstacle(state) or self._users.obstacle(state),
            users=self._users.within_limits(state),
            missing=state.missing,
            pending=_is_pending(state),
            parts=tuple(
                Facts(
                    stored,
                    self._desired.shown(each),
                    each.namespaces,
                    pending=_is_pending(each),
                    name_is_taken=each.name in leader.policies,
                )
                for each in leader.parts_of(state)
            ),
            model_use=state.model_use,
            unguaranteed=state.unguaranteed,
            reclaiming=state.reclaiming,
            audited=leader.board.audited,
            worst_finding=leader.board.worst_in(state.members),
            usage=leader.board.usage.get(state.name),
            last_good_spec=state.last_good_spec,
            hours=state.hours if has_hours else {},
            hours_unknown=has_hours and bool(state.members) and not state.hours,
            fleet=promised.verdict if state.shared and (promised := self._promises.current()) else None,
            trial=self._trials.status(state.name)
            if state.rendered and state.rendered.spec.warn_only
            else None,
        )

    def _announce(self, before: Document, status: PolicyStatus) -> None:
        stored = {name: str(each.get("reason")) for name, each in stored_conditions(before.status).items()}
        announced = self._announced.setdefault(
            before.meta.name, {name: reason for name, reason in stored.items() if reason not in _PASSING}
        )
        for condition in status.conditions or ():
            last = announced.get(condition.type)
            if condition.type in _ECHOES or condition.reason in (*_PASSING, last):
                continue
            announced[condition.type] = condition.reason
            fine = condition.status == "True" or condition.reason in (Reason.NO_NAMESPACES, Reason.WARN_ONLY)
            if last or not fine or condition.type == "Enforced":
                self._leader.events.emit(before.meta, condition.reason, condition.message, warning=not fine)
                facts = {"policy": before.meta.name, "condition": condition.type, "reason": condition.reason}
                log.log(logging.INFO if fine else logging.WARNING, "%s", condition.message, extra=facts)
