"""Gives notice, withdraws it, and makes the stop when it is due. One policy at a time.

A stop has three steps: its changes are recorded, they are made, and the phase becomes Stopped. The first names
the version of the GPUReclaim that was judged, so a `keep` that came first wins. Whoever finds a record without
the third step reads the workload to see whether the second happened.
"""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from http import HTTPStatus

from gpuquota.api.conditions import Verdict
from gpuquota.api.reclaim import ReclaimPhase, ReclaimReason, ReclaimState, ReclaimStatus
from gpuquota.api.reclaim_rules import ReclaimRules
from gpuquota.api.status import Reason
from gpuquota.api.stops import Stop, StopChange, Way
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.stopper import Stopper
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.reclaim.book import ReclaimBook
from gpuquota.controller.reclaim.idleness import IdleMeter, IdleSource
from gpuquota.controller.reclaim.survey import Case, Judgement, Surveyor
from gpuquota.controller.state import HOLDERS, LeaderState, PolicyState, subscribe
from gpuquota.controller.tasks import NotYet, WorkQueue
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.records import Document
from gpuquota.reclaim import notices
from gpuquota.reclaim.notices import NoticeTerms
from gpuquota.reclaim.records import Reclaim
from gpuquota.reclaim.stops import Changed, LeftAlone, Protected
from gpuquota.reclaim.workloads import GpuWorkload

log = logging.getLogger(__name__)

MOST_OPEN = 1000  # notices in the cluster; each takes memory
_LOOK_AGAIN = 60.0
_DEBOUNCE = 0.5
_TRY_AGAIN = 30.0  # after a stop was blocked
_RECONSIDER = 600.0  # a workload that was left alone
_WRITE_LANDS = 90.0  # a write that got no answer has landed by then, or never will
_INTERRUPTED = "Its stop was interrupted before it changed anything, and is checked again."
_PACED = "It waits its turn: as many workloads as may be were stopped in the last hour."
_APPLIED = Verdict(
    "True", Reason.RULES_APPLIED, "The rules are applied. `gpuquota reclaim list` shows what they found."
)
_ONLY_LISTED = Verdict(
    "False",
    Reason.WARN_ONLY,
    "enforcement is Warn, so nothing is stopped. `gpuquota reclaim list` shows what would be.",
)


def _rules_of(state: PolicyState | None) -> ReclaimRules | None:
    return state.rendered.spec.reclaim if state and state.rendered else None


class Notices:
    def __init__(
        self, leader: LeaderState, desired: DesiredQuotas, book: ReclaimBook, source: IdleSource | None
    ) -> None:
        self._leader, self._book, self._now = leader, book, leader.server_now
        self._queue: WorkQueue[str] = WorkQueue(self._reconcile)
        self._meter = IdleMeter(leader, source, self.enqueue) if source else None
        self._surveyor, self._stopper = Surveyor(leader, desired, book, self._meter), Stopper(leader.client)
        self._one_stop = asyncio.Lock()  # so that the pace, and what is about to be free, are exact
        self._tried_at: dict[str, float] = {}  # by the uid of a GPUReclaim
        self._paced_until = 0.0
        self._pauses: dict[str, float] = {}  # by policy
        book.listen(self._reclaim_changed)
        book.store.on_health.append(self._enqueue_all)
        leader.listen(kinds.POLICY, self._policy_changed)

    async def run(self) -> None:
        self._enqueue_all()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._queue.run(4))
            await self._book.is_wanted.wait()
            if self._meter:
                group.create_task(self._meter.run())
            for kind in (*HOLDERS, kinds.QUOTA, kinds.REFUSALS):
                self._leader.listen(
                    kind, lambda old, new: self._namespace_changed((new or old).meta.namespace)
                )
            for kind in (kinds.GUARD, kinds.GUARD_BINDING):
                self._leader.listen(kind, lambda _old, _new: self._enqueue_all())
            self._leader.on_health(self._enqueue_all)
            subscribe(self._leader.on_users, self._use_changed, self._leader.cleanup)

    def enqueue(self, policy: str) -> None:
        self._queue.add_after(policy, self._pauses.get(policy, _DEBOUNCE))

    def _enqueue_all(self) -> None:
        for policy in {
            *(name for name, state in self._leader.policies.items() if _rules_of(state)),
            *self._book.open_counts(),
        }:
            self.enqueue(policy)

    def _policy_changed(self, old: Document | None, new: Document | None) -> None:
        versions = [each for each in (old, new) if each]
        if any("reclaim" in each.spec for each in versions) and not (
            old and new and old.revision == new.revision
        ):
            self._queue.add_after(versions[0].meta.name, _DEBOUNCE)

    def _namespace_changed(self, namespace: str) -> None:
        for quota in self._leader.store[kinds.QUOTA].inside(namespace):
            self._use_changed(quota.policy)

    def _use_changed(self, policy: str) -> None:
        if policy in self._pauses:
            self.enqueue(policy)

    def _reclaim_changed(self, old: Reclaim | None, new: Reclaim | None) -> None:
        if old and not (new and new.is_open):
            self._tried_at.pop(old.meta.uid, None)
        for each in filter(None, (old, new)):
            self._queue.add_after(each.spec.policy, _DEBOUNCE)

    async def _reconcile(self, policy: str) -> None:
        leader, began = self._leader, self._leader.clock.monotonic()
        state, stored = leader.policies.get(policy), leader.store[kinds.POLICY].get(policy)
        if (stored and stored.revision) != (state and state.document.revision):
            raise NotYet("the policy has not been rendered")
        rules = _rules_of(state)
        if rules:
            self._book.is_wanted.set()
        if problem := self._book.unreadable():
            self._report(state, problem)
            return
        failures: list[GpuquotaError] = []
        unsettled = set()
        for reclaim in self._book.open_for(policy):
            try:
                await self._finish(reclaim)
            except GpuquotaError as error:
                failures.append(error)
                unsettled.add(reclaim.key)
        judgement = await self._judge(state)
        self._report(state, judgement.problem)
        for reclaim in (each for each in self._book.open_for(policy) if each.key not in unsettled):
            try:
                judgement = await self._advance(reclaim, judgement) or judgement
            except GpuquotaError as error:
                failures.append(error)
        failures += await self._give_notices(policy, judgement)
        self._sleep(policy, rules, leader.clock.monotonic() - began)
        if failures:  # one workload never holds up the rest
            raise failures[0]

    def _sleep(self, policy: str, rules: ReclaimRules | None, worked: float) -> None:
        if rules:
            # However busy its namespaces are, a policy takes a small part of the operator's time.
            self._pauses[policy] = min(max(10 * worked, _DEBOUNCE), _LOOK_AGAIN)
        else:
            self._pauses.pop(policy, None)
            self._surveyor.forget(policy)
        delays = [max(each / 4, 1) for each in (rules.failing_for, rules.held_for) if each] if rules else []
        for reclaim in self._book.open_for(policy):
            delays.append(left if (left := reclaim.spec.due - self._now()) > 0 else _TRY_AGAIN)
        if rules or delays:
            self._queue.add_after(policy, min([_LOOK_AGAIN, *delays]))

    def _report(self, state: PolicyState | None, problem: Verdict | None) -> None:
        if state and state.rendered:
            spec = state.rendered.spec
            verdict = problem or (_ONLY_LISTED if spec.warn_only else _APPLIED) if spec.reclaim else None
            if verdict != state.reclaiming:
                state.reclaiming = verdict
                self._leader.enqueue_status(state.name)

    async def _judge(self, state: PolicyState | None, afresh: str | None = None) -> Judgement:
        leader = self._leader
        if state is None or (rules := _rules_of(state)) is None:
            return Judgement()
        if state.invalid:
            return Judgement(
                problem=Verdict("False", Reason.INVALID_SPEC, "Nothing is stopped until the spec is valid.")
            )
        if cause := leader.unreadable or next(iter(leader.store.unreadable_in("")), ""):
            return Judgement(
                problem=Verdict("Unknown", Reason.CLUSTER_UNREADABLE, f"{cause}. Nothing is stopped.")
            )
        if problem := self._book.unguarded():
            return Judgement(problem=problem)
        judgement = await self._surveyor.judge(state, rules, afresh)
        for namespace, cause in list(judgement.unread.items())[:1]:
            message = f"Nothing is stopped in {namespace}: {cause}"
            judgement.problem = judgement.problem or Verdict("Unknown", Reason.OBJECT_UNREADABLE, message)
        return judgement

    def _terms(self, policy: str, history: Collection[Reclaim]) -> NoticeTerms | None:
        state = self._leader.policies.get(policy)
        rules = _rules_of(state)
        return (
            NoticeTerms.of_policy(rules, state.rendered.spec.warn_only, history)
            if state and state.rendered and rules
            else None
        )

    def _standing(self, reclaim: Reclaim, judgement: Judgement) -> ReclaimStatus | None:
        history = self._book.history(reclaim.meta.namespace, reclaim.spec.workload.uid)
        state = self._leader.policies.get(reclaim.spec.policy)
        # A policy that has never been valid to this leader may still ask for it.
        terms = (
            NoticeTerms.of_notice(reclaim.spec)
            if state and state.invalid
            else self._terms(reclaim.spec.policy, history)
        )
        return notices.standing(reclaim, terms, judgement.holds(reclaim), self._now())

    async def _give_notices(self, policy: str, judgement: Judgement) -> list[GpuquotaError]:
        failures = []
        noticed = {each.spec.workload.uid for each in self._book.open_for(policy)}
        spare = MOST_OPEN - sum(self._book.open_counts().values())
        for case in judgement.cases.values():
            if spare > 0 and case.workload.uid not in noticed:
                noticed.add(case.workload.uid)
                try:
                    spare -= await self._give_notice(policy, case)
                except GpuquotaError as error:
                    failures.append(error)
        return failures

    async def _give_notice(self, policy: str, case: Case) -> bool:
        workload, evidence = case.workload, case.evidence
        history = self._book.history(workload.namespace, workload.uid)
        if (terms := self._terms(policy, history)) is None or notices.rests(history, self._now()):
            return False
        try:
            way: Way | None = (await self._prepare(workload)).way
        except Protected as error:
            way = error.stop.way
        except LeftAlone as error:
            way, evidence = None, f"{evidence} It is left alone. {error}"
        spec = notices.notice(policy, case.reason, workload, case.gpus, evidence, way, terms, self._now())
        name = notices.name_for(
            policy, workload, lambda name: self._book.get(workload.namespace, name) is not None
        )
        reclaim = await self._book.create(workload.namespace, name, spec)
        self._tried_at[reclaim.meta.uid] = self._now()
        if status := notices.standing(reclaim, terms, True, self._now()):
            await self._book.set_status(reclaim, status)
        return True

    async def _prepare(self, workload: GpuWorkload) -> Stop:
        if workload.why_left_alone:
            raise LeftAlone(workload.why_left_alone)
        if workload.is_surge:
            top = workload.top
            return Stop(
                way=Way.EVICT,
                changes=(StopChange(api_version="v1", kind=top.kind, name=top.name, uid=top.uid),),
            )
        return await self._stopper.prepare([pod.meta for pod in workload.pods])

    def _may_try(self, reclaim: Reclaim, pause: float) -> bool:
        if self._now() < self._tried_at.get(reclaim.meta.uid, 0) + pause:
            return False
        self._tried_at[reclaim.meta.uid] = self._now()
        return True

    async def _advance(self, reclaim: Reclaim, judgement: Judgement) -> Judgement | None:
        """Returns a newer judgement, if it made one."""
        status, case = self._standing(reclaim, judgement), judgement.case_of(reclaim)
        if status and status.phase is ReclaimPhase.FAILED and case and self._may_try(reclaim, _RECONSIDER):
            with suppress(LeftAlone):
                with suppress(Protected):
                    await self._prepare(case.workload)
                status = notices.withdrawn(ReclaimState.REASON_ENDED, "It can be stopped now.", self._now())
        if status is None:
            if (
                reclaim.status.state is ReclaimState.BLOCKED
                and case
                and await self._is_still_blocked(reclaim, case)
            ):
                return None
            async with self._one_stop:
                if reclaim.status.stop or not self._is_paced():  # an interrupted stop has been counted
                    return await self._stop(reclaim)
            status = notices.pending(ReclaimState.PACED, _PACED)
        await self._set_pending(reclaim, status)
        return None

    async def _is_still_blocked(self, reclaim: Reclaim, case: Case) -> bool:
        """It spares telemetry and the API server the full check."""
        if not self._may_try(reclaim, _TRY_AGAIN):
            return True
        try:
            await self._prepare(case.workload)
        except (Protected, LeftAlone):
            return True
        return False

    def _is_paced(self) -> bool:
        if self._now() >= self._paced_until:  # many may be due, and each count goes over all pods
            pods = (
                each.meta
                for each in self._leader.store[kinds.POD].all()
                if each.node and not each.has_finished
            )
            if notices.may_stop_another(
                self._book.all(), len({(each.owner or each).uid for each in pods}), self._now()
            ):
                return False
            self._paced_until = self._now() + _TRY_AGAIN
        return True

    async def _set_pending(self, reclaim: Reclaim, status: ReclaimStatus) -> None:
        """Only `_finish` drops the record of a stop, because only it knows that the stop was not made."""
        if reclaim.status.stop is None:
            await self._book.set_status(reclaim, status)

    async def _stop(self, reclaim: Reclaim) -> Judgement:
        """Everything is checked once more, on what the API server and telemetry say now."""
        leader, policy, namespace = self._leader, reclaim.spec.policy, reclaim.meta.namespace
        state = leader.policies.get(policy)
        rules = _rules_of(state)
        if reclaim.spec.reason is ReclaimReason.IDLE and self._meter and rules and rules.idle_for:
            await self._meter.refresh(rules.idle_for, reclaim.spec.due)
        revision = state and state.document.revision
        judgement = await self._judge(state, afresh=namespace)
        status, case = self._standing(reclaim, judgement), judgement.case_of(reclaim)
        if status or case is None:
            await self._set_pending(reclaim, status or reclaim.status)
            return judgement
        try:
            stop = await self._prepare(case.workload)
        except (Protected, LeftAlone) as error:
            await self._set_pending(reclaim, self._blocked(reclaim, error))
            return judgement
        current = await writes.reread(leader.client, leader.store[kinds.POLICY], policy)
        if current is None or current.revision != revision or current.meta.deleted_at is not None:
            raise NotYet("the policy has changed")
        was_in_doubt = reclaim.status.stop is not None
        reclaim = await self._book.set_status(reclaim, notices.stopping(stop, self._now()))
        try:
            await self._stopper.stop(namespace, stop)
        except (Protected, Changed, ApiError) as error:
            if was_in_doubt or (isinstance(error, ApiError) and not _is_a_refusal(error)):
                raise
            await self._stopper.restore(namespace, stop)
            await self._book.set_status(reclaim, self._blocked(reclaim, error))
            return judgement
        await self._book.set_status(reclaim, notices.stopped(reclaim))
        log.info("stopped %s in %s: %s", reclaim.spec.workload, namespace, case.evidence)
        return await self._judge(state)

    def _blocked(self, reclaim: Reclaim, error: Exception) -> ReclaimStatus:
        self._tried_at[reclaim.meta.uid] = self._now()
        return notices.pending(ReclaimState.BLOCKED, f"It is due, and will be tried again. {error}")

    async def _finish(self, reclaim: Reclaim) -> None:
        """Of a stop that was recorded and then interrupted: it counts if it was made whole, else it is taken back."""
        namespace = reclaim.meta.namespace
        if (stop := reclaim.status.stop) is None:
            return
        is_settled = self._now() >= (reclaim.status.stopped_at or 0) + _WRITE_LANDS
        if stop.can_be_undone:
            was_made = not await self._stopper.reverted(namespace, stop)
        else:
            pod = await self._stopper.find(namespace, stop.changes[0])
            was_made = pod is None or "deletionTimestamp" in pod["metadata"]
        if was_made:
            await self._book.set_status(reclaim, notices.stopped(reclaim))
            return
        await self._stopper.restore(namespace, stop)
        if is_settled:
            await self._book.set_status(reclaim, notices.pending(ReclaimState.UNCONFIRMED, _INTERRUPTED))


def _is_a_refusal(error: ApiError) -> bool:
    """The write was surely not made."""
    return HTTPStatus.BAD_REQUEST <= error.status < HTTPStatus.INTERNAL_SERVER_ERROR
