"""Evidence that the guards work: they are the ones that were shipped, and the budget guard refuses."""

import asyncio
import math

from gpuquota.api.conditions import Verdict
from gpuquota.api.status import Reason
from gpuquota.budget.annotations import quota_at, stored_budget
from gpuquota.budget.refusals import BudgetRefusal, parse_refusal
from gpuquota.cluster import kinds
from gpuquota.cluster.client import MERGE, ApiError
from gpuquota.controller.state import LeaderState, PolicyState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.guards.verify import check_guards
from gpuquota.model.names import quota_name
from gpuquota.policy.namespaces import State
from gpuquota.policy.status import PROBING

_INTERVAL = 20.0
# The API server takes a second or so to load a guard that has just been applied.
_PATIENCE = 5.0
_ORDINARY_USE = 10_000  # GPUs
_GUARD_KINDS = (kinds.GUARD, kinds.GUARD_BINDING)


def _has_a_budget_to_test(state: PolicyState) -> bool:
    rendered = state.rendered
    return rendered is not None and rendered.limits.ceiling is not None and not rendered.spec.warn_only


class GuardProbe:
    def __init__(self, leader: LeaderState, home: str | None) -> None:
        """`home` is the namespace of the Lease."""
        self._leader, self._now, self._home = leader, leader.clock.monotonic, home
        self._passed: dict[str, tuple[str, int]] = {}  # policy -> revision; oldest first
        self._failing: dict[str, tuple[float, Verdict]] = {}
        self._queue: WorkQueue[str] = WorkQueue(self._probe)
        self._check = check_guards(leader.store.snapshot(()).guards, home)
        for kind in _GUARD_KINDS:
            leader.listen(kind, lambda _old, _new: self._guards_changed())

    async def run(self) -> None:
        await asyncio.gather(self._queue.run(4), self._take_turns())

    def budget_guard_is_intact(self) -> bool | None:
        """None while that is unknown."""
        return None if any(self._leader.store.problems(_GUARD_KINDS)) else self._check.budget_guard_is_intact

    def obstacle(self, state: PolicyState) -> Verdict | None:
        """Why the policy's guards cannot be trusted, if there is a reason."""
        if problem := next(self._leader.store.problems(_GUARD_KINDS), None):
            return Verdict("Unknown", Reason.CLUSTER_UNREADABLE, f"The guards cannot be checked: {problem}")
        if self._check.problem:
            return self._check.problem
        namespaces = self._leader.store[kinds.NAMESPACE]
        for namespace in (
            filter(None, map(namespaces.get, sorted(state.members))) if self._check.selectors else ()
        ):
            if left_out := self._check.leaves_out(namespace):
                return left_out
        if not _has_a_budget_to_test(state):
            return None
        since, verdict = self._failing.get(state.name, (self._now(), PROBING))
        if self._now() - since >= _PATIENCE:
            return verdict
        if self._passed.get(state.name) == state.document.revision:
            return None
        if state.name not in self._failing:
            self._queue.add(state.name)
        return PROBING

    def _guards_changed(self) -> None:
        check = check_guards(self._leader.store.snapshot(()).guards, self._home)
        if check != self._check:
            self._check = check
            self._failing.clear()
            self._distrust()

    def _distrust(self) -> None:
        self._passed.clear()
        for name in self._leader.policies:
            self._leader.enqueue_status(name)

    async def _take_turns(self) -> None:
        """One guard serves every policy, so one probe an interval is enough to see it stop."""
        while True:
            await asyncio.sleep(_INTERVAL)
            usable = (name for name in self._passed if self._subject(name))
            if name := next(usable, None):
                self._queue.add(name)

    def _subject(self, policy: str) -> str | None:
        """A namespace whose quota can be probed."""
        state = self._leader.policies.get(policy)
        if state is None or not _has_a_budget_to_test(state):
            return None
        rows, fallback = state.namespaces.rows, None
        for name in (each for each in state.namespaces.by_state[State.SYNCED] if each not in state.unvisited):
            # Pods older than the policy can ask for so much that the guard refuses with an overflow instead.
            if (used := rows[name].used) is None or used.gpus <= _ORDINARY_USE:
                return name
            fallback = name
        return fallback

    async def _probe(self, policy: str) -> None:
        leader, namespace = self._leader, self._subject(policy)
        quota = leader.quota(policy, namespace) if namespace else None
        budget = stored_budget(quota_at(quota, 0, math.inf)) if quota else None
        if quota is None or budget is None or budget.limit is None or self._check.problem:
            self._failing.pop(policy, None)
            return
        document = leader.policies[policy].document
        used = {key: str(count) for key, count in budget.overdraft(quota.used).items()}
        path = kinds.QUOTA.path(namespace, quota_name(policy)) + "/status"
        try:
            await leader.client.write("PATCH", path, {"status": {"used": used}}, MERGE, dryRun="All")
            message = "The API server accepted a test charge over the budget. Check that it runs admission policies."
            verdict = Verdict("False", Reason.GUARD_NOT_ENFORCING, message)
            if policy in self._passed:
                self._distrust()
        except ApiError as error:
            if isinstance(parse_refusal(str(error)), BudgetRefusal):
                self._failing.pop(policy, None)
                self._passed.pop(policy, None)
                self._passed[policy] = document.revision
                leader.enqueue_status(policy)
                return
            verdict = Verdict(
                "Unknown", Reason.PROBE_FAILED, f"The budget guard could not be tested: {error}"
            )
        since = self._failing.get(policy, (self._now(),))[0]
        self._failing[policy] = (since, verdict)
        leader.enqueue_status(policy)
        self._queue.add_after(policy, 0.25 if self._now() - since < _PATIENCE else 3.0)
