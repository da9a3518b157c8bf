"""Remembers each quota's desired state, and has the quota written when that changes."""

from dataclasses import dataclass, replace
from math import inf

from gpuquota.api.grant import GrantSpec
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.schedule import HoursSpentPeriod
from gpuquota.cluster import kinds
from gpuquota.controller.reconcilers.hours import HoursKeeper
from gpuquota.controller.state import LeaderState, PolicyState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.hours.status import with_spent_hours
from gpuquota.model.records import Document
from gpuquota.policy.desired import desired
from gpuquota.schedule.grants import Grants

_LONGEST_SLEEP = 60.0  # the clock may be set meanwhile

# A policy or its model's part, and a namespace unless it is for all of them.
_QuotaKey = tuple[str, str | None]


@dataclass(slots=True)
class _Known:
    inputs: tuple[Rendered, tuple[GrantSpec, ...], tuple[HoursSpentPeriod, ...]]
    result: Rendered
    namespaces: set[str] | None  # for which the grants were looked up; None once a grant has changed

    @property
    def changes_at(self) -> float:
        return self.result.stages[1].start if len(self.result.stages) > 1 else inf


class DesiredQuotas:
    def __init__(self, leader: LeaderState, hours: HoursKeeper) -> None:
        self._leader, self._hours = leader, hours
        self._grants = Grants(leader.store[kinds.GRANT].all())
        self._known: dict[_QuotaKey, _Known] = {}
        self._queue: WorkQueue[_QuotaKey] = WorkQueue(self._look_again)
        leader.listen(kinds.GRANT, self._grant_changed)

    async def run(self) -> None:
        await self._queue.run(1)

    def of(self, state: PolicyState, namespace: str | None) -> Rendered | None:
        """It is worked out when it is asked for, so nothing is ever written from a limit that has passed."""
        rendered = state.rendered
        if rendered is None or not (rendered.spec.gpu_hours or self._grants.has_any(rendered.name)):
            return rendered
        key, now = (state.name, None if state.shared else namespace), self._leader.server_now()
        known, covered = self._known.get(key), {key[1]} if key[1] else state.members
        if known and known.namespaces == covered and known.inputs[0] is rendered:
            grants, namespaces = known.inputs[1], known.namespaces
        else:
            grants, namespaces = self._grants.for_quota(rendered, sorted(covered), now), set(covered)
        inputs = (rendered, grants, self._hours.closures(state, key[1]))
        if known is None or known.inputs != inputs or now >= known.changes_at:
            if known:  # whoever asks first, those who wrote the former must hear of it
                self._leader.enqueue_limits(state, key[1])
            inputs = (rendered, tuple(each for each in grants if each.until > now), inputs[2])
            known = self._known[key] = _Known(inputs, desired(*inputs, key[1], now), namespaces)
            self._sleep(key)
        known.inputs, known.namespaces = inputs, namespaces  # the same objects compare fastest
        return known.result

    def shown(self, state: PolicyState) -> Rendered | None:
        """With the limits that each of the policy's namespaces has now. It is for showing, not for writing."""
        rendered = self.of(state, None)
        if rendered is None or not state.hours:
            return rendered
        return replace(
            rendered, limits=with_spent_hours(rendered.limits, rendered.spec.gpu_hours, state.hours)
        )

    def _sleep(self, key: _QuotaKey) -> None:
        left = self._known[key].changes_at - self._leader.server_now()
        self._queue.add_after(key, min(left, _LONGEST_SLEEP))

    async def _look_again(self, key: _QuotaKey) -> None:
        state = self._leader.state_of(key[0])
        is_wanted = state and (key[1] is None or (key[1] in state.members and not state.shared))
        if state and is_wanted and self.of(state, key[1]) is not state.rendered:
            self._sleep(key)
        else:
            self._known.pop(key, None)

    def _grant_changed(self, old: Document | None, new: Document | None) -> None:
        if old and new and (old.revision, old.meta.deleted_at) == (new.revision, new.meta.deleted_at):
            return
        for grant in self._grants.put((new or old).meta.name, new):  # type: ignore[union-attr]
            for state in self._leader.states_of(grant.policy):
                own = () if state.shared else [grant.namespace] if grant.namespace else state.members
                for name in (None, *own):
                    if known := self._known.get((state.name, name)):
                        known.namespaces = None
                    if name is None or name in state.members:
                        self._leader.enqueue_limits(state, name)
