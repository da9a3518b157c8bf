"""Counts each namespace's use by model, for the status and the metrics, and tells refusals which models are full."""

from typing import Any

from gpuquota.budget.annotations import quota_at, stored_team_hint
from gpuquota.cluster import kinds
from gpuquota.controller.state import HOLDERS, LeaderState, PolicyState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.gpu_models.use import UseByModel, use_by_model
from gpuquota.model.names import FULL_MODELS_REPORT

_DELAY = 0.3


class ModelCounter:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._queue: WorkQueue[str] = WorkQueue(self._count)  # of namespaces
        for kind in (kinds.QUOTA, *HOLDERS):
            leader.listen(kind, self._changed)
        leader.on_health(self._enqueue_all)

    async def run(self) -> None:
        self._enqueue_all()
        await self._queue.run(1)

    def _states(self, namespace: str) -> list[PolicyState]:
        return [
            each
            for each in self._leader.policies.values()
            if namespace in each.model_use
            or (each.rendered and each.rendered.spec.models and namespace in each.members)
        ]

    def _enqueue_all(self) -> None:
        for state in self._leader.policies.values():
            for namespace in state.members if state.rendered and state.rendered.spec.models else ():
                self._queue.add_after(namespace, _DELAY)

    def _changed(self, old: Any, new: Any) -> None:
        if self._states(namespace := (new or old).meta.namespace):
            self._queue.add_after(namespace, _DELAY)

    async def _count(self, namespace: str) -> None:
        leader, store, now = self._leader, self._leader.store, self._leader.server_now()
        if leader.has_backlog():
            self._queue.add_after(namespace, 1.0)
            return
        quotas = [quota_at(each, now) for each in store[kinds.QUOTA].inside(namespace)]
        holders = None if any(store.problems(HOLDERS)) else leader.holders_in(namespace)
        for state in self._states(namespace):
            main = next(
                (each for each in quotas if each.part == state.name and namespace in state.members), None
            )
            use = use_by_model(main, quotas, holders, store[kinds.NODE].get, now) if main else None
            if use != state.model_use.get(namespace):
                state.model_use.pop(namespace, None)
                state.model_use |= {namespace: use} if use else {}
                leader.enqueue_status(state.name)
            if use:
                self._report_full(state, namespace, use)

    def _report_full(self, state: PolicyState, namespace: str, use: UseByModel) -> None:
        quotas = [self._leader.quota(part.name, namespace) for part in self._leader.parts_of(state)]
        spent = {each.model for each in quotas if each and (team := stored_team_hint(each)) and team.spent}
        full = [
            each.name
            for each in use.models
            if (each.budget is not None and each.used and each.budget - each.used.gpus < 1)
            or (each.name in spent and (each.room or 0) < 1)
        ]
        for quota in quotas:
            if quota and quota.part:
                self._leader.publish(
                    quota, FULL_MODELS_REPORT, ",".join(each for each in full if each != quota.model) or None
                )
