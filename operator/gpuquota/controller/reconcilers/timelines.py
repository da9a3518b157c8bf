"""Applies grants and GPU-hours to what the planner has rendered, and has it written when it changes."""

from dataclasses import dataclass

from gpuquota.api.grant import GrantSpec, valid_grants
from gpuquota.budget.timeline import Closure
from gpuquota.cluster import kinds
from gpuquota.controller.reconcilers.hours import HoursKeeper
from gpuquota.controller.state import LeaderState, PolicyState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.records import Document
from gpuquota.policy.render import Rendered
from gpuquota.policy.timed import bearing_on, timed

_LONGEST_SLEEP = 60.0  # the clock may be set meanwhile

_TimedKey = tuple[str, str | None]  # a policy, and a namespace unless the limits are the whole policy's


@dataclass(slots=True)
class _Timed:
    inputs: tuple[Rendered, tuple[GrantSpec, ...], tuple[Closure, ...]]
    result: Rendered


class Timelines:
    def __init__(self, leader: LeaderState, hours: HoursKeeper) -> None:
        self._leader, self._hours = leader, hours
        self._grants: dict[str, list[GrantSpec]] = {}  # by policy
        self._known: dict[_TimedKey, _Timed] = {}
        self._queue: WorkQueue[_TimedKey] = WorkQueue(self._look_again)
        leader.timed = self._timed
        leader.listen(kinds.GRANT, self._grant_changed)
        for grant in leader.store[kinds.GRANT].all():
            if (policy := str(grant.spec.get("policy"))) not in self._grants:
                self._read_grants(policy)

    async def run(self) -> None:
        await self._queue.run(1)

    def _timed(self, state: PolicyState, namespace: str | None) -> Rendered | None:
        """It is worked out when it is asked for, so nothing is ever written from a limit that has passed."""
        rendered = state.rendered
        if rendered is None or not (rendered.spec.gpu_hours or rendered.owner.name in self._grants):
            return rendered
        key, now = (state.name, None if state.shared else namespace), self._leader.server_now()
        covered = [key[1]] if key[1] else state.members
        grants = bearing_on(rendered, self._grants.get(rendered.owner.name, ()), covered, now)
        inputs = (rendered, grants, self._hours.closures(state, key[1]))
        known = self._known.get(key)
        if known is None or known.inputs != inputs or now >= (known.result.limits.changes_at or now + 1):
            if known:  # whoever asks first, those who wrote the former must hear of it
                self._leader.enqueue_limits(state, key[1])
            known = self._known[key] = _Timed(inputs, timed(*inputs, key[1], now))
            self._sleep(key, known.result, now)
        known.inputs = inputs  # equal inputs compare fastest when they are the same objects
        return known.result

    def _sleep(self, key: _TimedKey, result: Rendered, now: float) -> None:
        self._queue.add_after(key, min((result.limits.changes_at or float("inf")) - now, _LONGEST_SLEEP))

    async def _look_again(self, key: _TimedKey) -> None:
        state, known = self._leader.state_of(key[0]), self._known.get(key)
        is_wanted = state and (key[1] is None or (key[1] in state.members and not state.shared))
        result = self._timed(state, key[1]) if state and is_wanted else None
        if state and result and result is not state.rendered:
            self._sleep(key, result, self._leader.server_now())
        elif known:
            del self._known[key]

    def _read_grants(self, policy: str) -> None:
        self._grants[policy] = [
            spec for _, spec in valid_grants(self._leader.store[kinds.GRANT].all(), policy)
        ]
        if not self._grants[policy]:
            del self._grants[policy]

    def _grant_changed(self, old: Document | None, new: Document | None) -> None:
        if old and new and (old.revision, old.meta.deleted_at) == (new.revision, new.meta.deleted_at):
            return
        for spec in (each.spec for each in (old, new) if each):
            policy, namespace = str(spec.get("policy")), spec.get("namespace")
            self._read_grants(policy)
            for state in self._leader.states_of(policy):
                for name in (None,) if state.shared else (None, *state.members):
                    if name is None or namespace in (None, name):
                        self._leader.enqueue_limits(state, name)
