"""The only writer of managed quotas. For one namespace it gathers, decides, compares, and patches each at most once.

A team's allowances are decided in teams.py, which awaits each write through `write`.
"""

import asyncio
import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from gpuquota.budget.annotations import NO_EPOCH, stored_rules
from gpuquota.budget.desired_quota import Rendered, is_current
from gpuquota.budget.status_limits import keys_to_lift, liftable
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.controller.counting import UseCounter
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.gate import PAUSE, Gate, Urgency
from gpuquota.controller.metrics import RECONCILE_SECONDS
from gpuquota.controller.places import PlaceKeeper
from gpuquota.controller.reconcilers.probe import GuardProbe
from gpuquota.controller.split_demand import SplitDemand
from gpuquota.controller.state import WRITES_AT_ONCE, LeaderState, PolicyState
from gpuquota.controller.tasks import NotYet, Retries, rest_after
from gpuquota.controller.write_attempts import WriteAttempts
from gpuquota.gpu_models.permits import needed_permits
from gpuquota.gpu_models.split import CapSide, split_writes
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.names import QUOTA_PREFIX, RECOUNT_KEY, UNCOUNTED_REPORT
from gpuquota.model.records import Document, Namespace, Quota
from gpuquota.model.share import Share
from gpuquota.policy.namespaces import State, observe

log = logging.getLogger(__name__)

_Wanted = tuple[Rendered, Mapping[str, str] | None]  # with the annotations of an allowance


class NamespaceReconciler:
    def __init__(self, leader: LeaderState, desired: DesiredQuotas, probe: GuardProbe) -> None:
        self._desired = desired
        self._leader, self._probe, self._queue = leader, probe, leader.queues.namespaces
        self._quotas, self._gate = leader.store[kinds.QUOTA], Gate(leader.clock)
        self.counter, self._splits = UseCounter(leader, self._gate), SplitDemand(leader)
        self.places = PlaceKeeper(leader, self.counter, self._gate)
        self._attempts = WriteAttempts(leader.clock)
        self._retries: Retries[tuple[str, str]] = Retries()  # by namespace and part
        self._unfinished: dict[str, set[str]] = {}  # parts, by namespace
        self._to_recount: set[str] = set()  # quotas, by uid
        leader.listen(kinds.QUOTA, self._quota_changed)
        leader.on_health(self._enqueue_all)
        for kind in (kinds.GUARD, kinds.GUARD_BINDING, kinds.DEVICE_CLASS):
            leader.listen(kind, lambda _old, _new: self._enqueue_all())

    async def run(self) -> None:
        await self._queue.serve(self._reconcile, WRITES_AT_ONCE)

    def _enqueue_all(self) -> None:
        for quota in self._quotas.all():
            self._leader.look_at(quota.meta.namespace, PAUSE)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        quota = new or old
        if old and new is None:
            self._leader.drop_reports(old)
            self._to_recount.discard(old.meta.uid)
        elif old and new:
            self._gate.quota_changed(old, new)
        if old and new and replace(old, used=new.used) == new:
            if new.policy:
                self._queue.add_after(new.meta.namespace, PAUSE)
        elif quota and quota.meta.name.startswith(QUOTA_PREFIX):
            self._leader.enqueue_quota(quota.meta.name.removeprefix(QUOTA_PREFIX), quota.meta.namespace)
        elif quota:
            self._leader.look_at(quota.meta.namespace, 0)

    async def _reconcile(self, namespace: str) -> None:
        leader, began = self._leader, self._leader.clock.monotonic()
        parts = leader.queues.quotas.pop(namespace, set()) | self._unfinished.pop(namespace, set())
        parts |= {each.part for each in self._quotas.inside(namespace) if each.part}
        if self.counter.needs_a_recount(namespace):
            self._to_recount |= {
                each.meta.uid for each in self._quotas.inside(namespace) if each.policy and not each.warn_only
            }
        # While the caches are behind, nothing else is written. The planner queues every quota again afterwards.
        wanted = {} if leader.unreadable else dict(self._differences(namespace, parts))
        blocked: set[str] = set()
        for part in dict.fromkeys((*wanted, *sorted(parts))):
            state = leader.state_of(part)
            if part not in blocked and not await self._settle(part, namespace, wanted.get(part)):
                # The other side of a split cap may be raised only after this write.
                blocked |= {str(each.other) for each in [state and state.split_part] if each}
        for part in () if leader.unreadable else parts | wanted.keys():
            self._record(part, namespace)
        RECONCILE_SECONDS.observe(leader.clock.monotonic() - began)
        await asyncio.sleep(rest_after(self.counter.time_spent(), 1.0))

    def _differences(self, namespace: str, parts: Collection[str]) -> Iterator[tuple[str, _Wanted]]:
        """The quotas that are not as their policies want them, in the order in which to write them."""
        leader, caps = self._leader, set()
        for state in filter(None, map(leader.state_of, sorted(parts))):
            if namespace not in state.members or state.shared or not self._may_change(state.name, namespace):
                continue
            quota = leader.quota(state.name, namespace)
            if (part := state.split_part) is None:
                if (rendered := self._desired.of(state, namespace)) and not (
                    quota and is_current(rendered, quota)
                ):
                    yield state.name, (rendered, None)
            elif (part.policy, part.model) not in caps:
                caps.add((part.policy, part.model))
                yield from self._split_differences(state, namespace)

    def _split_differences(self, state: PolicyState, namespace: str) -> Iterator[tuple[str, _Wanted]]:
        leader, part = self._leader, state.split_part
        other = leader.parts.get(str(part.other)) if part else None
        if not (part and other and namespace in other.members and self._may_change(other.name, namespace)):
            return
        sides = {
            own.counts: CapSide(rendered, leader.quota(each.name, namespace))
            for each in (state, other)
            if (own := each.split_part) and (rendered := self._desired.of(each, namespace))
        }
        if len(sides) < 2:
            return
        cap = Share.of(sides["model"].rendered.limits.of(namespace).ceiling or 0)
        demand = self._splits.favoured(part, namespace)
        steps = list(split_writes(sides, cap, *demand, leader.identity, leader.server_now()))
        quota = sides["model"].quota
        only_moves = steps and all(each.is_current for each in sides.values())
        if (
            only_moves
            and quota
            and (leader.store.unreadable_in(namespace) or not self._has_its_turn(quota, Urgency.SOON))
        ):
            return
        yield from ((rendered.part, (rendered, annotations)) for rendered, annotations in steps)

    def _may_change(self, part: str, namespace: str) -> bool:
        """Not a stranger's quota, nor one whose policy has never been valid or is being deleted."""
        leader, quota = self._leader, self._leader.quota(part, namespace)
        home: Namespace | None = leader.store[kinds.NAMESPACE].get(namespace)
        if (quota and quota.part != part) or home is None or home.meta.deleted_at is not None:
            return False
        owner = leader.policies.get(leader.policy_of(part))
        latest: Document | None = leader.store[kinds.POLICY].get(leader.policy_of(part))
        return owner is None or not (owner.rendered is None or (latest or owner.document).meta.deleted_at)

    def _has_its_turn(self, quota: Quota, urgency: Urgency) -> bool:
        if delay := self._gate.delay(quota, urgency, self._leader.has_backlog()):
            self._queue.add_after(quota.meta.namespace, delay)
        return not delay

    async def _settle(self, part: str, namespace: str, wanted: _Wanted | None) -> bool:
        """False if it failed, or rests after failing. That stops neither its status nor the other quotas."""
        state, key, was_written = self._leader.state_of(part), (namespace, part), False
        stored = self._leader.quota(part, namespace)
        if not (delay := self._retries.rest(key)):
            try:
                was_written = await self._write_spec(state, part, namespace, wanted)
                # To wait for its turn is no success.
                if was_written or not (stored and self._leader.reports_due(stored)):
                    self._retries.succeeded(key)
                if state and not (self._leader.unreadable or (state.shared and namespace in state.members)):
                    state.failures.pop(namespace, None)
            except GpuquotaError as error:
                delay = self._retries.failed(key, error)
                if state and wanted and isinstance(error, ApiError) and not writes.is_stale(error):
                    state.failures[namespace] = str(error)
        if delay:
            self._unfinished.setdefault(namespace, set()).add(part)
            self._queue.add_after(namespace, delay)
        if not was_written and (quota := self._leader.quota(part, namespace)) and quota.part == part:
            # A pod whose grace period has overflowed leaves status.used only once the annotations have it.
            may_count = not delay or UNCOUNTED_REPORT not in self.counter.reports(quota)
            await self.counter.write_status(quota, may_count, self._has_its_turn)
            await self.places.write(part, namespace, self._has_its_turn)
        return not delay

    async def _write_spec(
        self, state: PolicyState | None, part: str, namespace: str, wanted: _Wanted | None
    ) -> bool:
        leader, quota = self._leader, self._leader.quota(part, namespace)
        home: Namespace | None = leader.store[kinds.NAMESPACE].get(namespace)
        if wanted:
            await self.write(*wanted, namespace, quota)
            self._queue.add(namespace)  # no event follows a write that a webhook undid
            log.info(
                "updated a quota" if quota else "created a quota",
                extra={"policy": part, "namespace": namespace},
            )
            return True
        if quota is None or quota.part != part or home is None or home.meta.deleted_at:
            return False
        if quota.meta.uid in self._to_recount:
            await writes.prompt_recount(leader.client, self._quotas, quota)
            self._to_recount.discard(quota.meta.uid)
            return True
        if leader.unreadable:
            return False
        # Without an owner, its policy was deleted with --cascade=orphan, to keep it.
        is_kept = leader.policy_of(part) not in leader.policies and not quota.owners
        if not (is_kept or (state and namespace in state.members)) and self._may_change(part, namespace):
            await self._remove(leader.policy_of(part), home, quota)
            return True
        lifted, counts = self._keys_to_lift(quota, quota), self.counter.reports(quota)
        reports = leader.reports_due(quota)
        if (
            lifted == quota.lifted
            and not counts
            and not (reports and self._has_its_turn(quota, Urgency.LATER))
        ):
            return False
        await writes.patch_quota(leader.client, self._quotas, quota, lifted, counts, reports)
        return True

    async def write(
        self, rendered: Rendered, annotations: Mapping[str, str] | None, namespace: str, old: Quota | None
    ) -> None:
        """Brings one quota in line with its policy, if it is still as `old` has it."""
        leader = self._leader
        if old and old.owners != (rendered.owner,):
            # Deleting a policy with --cascade=orphan takes its quotas' owner away. To put it back would delete them.
            policy = await writes.reread(leader.client, leader.store[kinds.POLICY], rendered.name)
            if policy is None or policy.meta.deleted_at is not None or policy.meta.uid != rendered.owner.uid:
                raise ApiError(409, f"policy {rendered.name} has been deleted")
        manifest = rendered.manifest(namespace, annotations)
        new = kinds.QUOTA.parse(manifest)
        assert isinstance(new, Quota)
        reports = leader.reports_due(old) if old else {}
        if new.model and (old is None or old.warn_only != new.warn_only):
            # What is older than the cap must count from the write that brings the cap into force.
            if not (new.warn_only or self.counter.can_see(namespace)):
                raise NotYet("the pods and claims that hold the model cannot be seen")
            reports[UNCOUNTED_REPORT] = self.counter.uncounted(new)
        added = sorted(old.hard.keys() - new.hard.keys()) if old else []
        with self._attempts.watching(manifest, added, counts=RECOUNT_KEY not in added):
            lifted = self._keys_to_lift(new, old)
            await writes.write_quota(leader.client, self._quotas, manifest, new, old, lifted, reports)

    def _keys_to_lift(self, quota: Quota, stored: Quota | None) -> frozenset[str]:
        """A lifted key needs the budget guard. A quota that has outlived its policy may outlive that too."""
        if not quota.owners or (is_intact := self._probe.budget_guard_is_intact()) is False:
            return frozenset()
        if is_intact is None:
            return liftable(quota, stored.lifted if stored else ())
        return keys_to_lift(quota, self._quotas.inside(quota.meta.namespace))

    async def _remove(self, policy: str, namespace: Namespace, quota: Quota) -> None:
        leader, name, state = self._leader, namespace.meta.name, self._leader.policies.get(policy)
        # A namespace that moves between policies is never without a limit.
        for other in (each for each in leader.policies.values() if name in each.members and each.rendered):
            successor = leader.quota(other.name, name)
            if not (successor and successor.part == other.name and successor.synced):
                raise NotYet(f"the quota stays until the one of policy {other.name} is in force")
        # The caches are not in step with each other, and a wrong delete lifts a limit: ask the server.
        document: Document | None = await writes.reread(leader.client, leader.store[kinds.POLICY], policy)
        now: Namespace | None = await writes.reread(leader.client, leader.store[kinds.NAMESPACE], name)
        if (document and document.revision) != (state and state.document.revision) or now != namespace:
            raise NotYet("the caches are behind the API server")
        await writes.delete(leader.client, self._quotas, quota)
        log.info("removed a quota", extra={"policy": policy, "namespace": name})

    def _is_in_force(self, rendered: Rendered, quota: Quota) -> bool:
        """With its keys lifted where they must be; a model's, with its permits and its part of a split cap."""
        needed = needed_permits(rendered, self._leader.inventory.twins)
        return (
            self._keys_to_lift(quota, quota) <= quota.lifted
            and (not rendered.split or stored_rules(quota).epoch != NO_EPOCH)
            and needed <= self._leader.permits.get(quota.meta.namespace, frozenset())
        )

    def _record(self, part: str, name: str) -> None:
        leader = self._leader
        if (state := leader.state_of(part)) is None:
            return
        namespace = leader.store[kinds.NAMESPACE].get(name) if name in state.members else None
        rendered, quota = self._desired.of(state, name), leader.quota(part, name)
        failure = state.failures.get(name) or leader.twin_problems.get(
            (rendered and rendered.model) or "", ""
        )
        row = observe(part, rendered, namespace, quota, failure) if namespace else None
        if (
            row
            and row.state == State.SYNCED
            and rendered
            and quota
            and not self._is_in_force(rendered, quota)
        ):
            row = replace(row, state=State.SYNCING)
        if state.namespaces.put(name, row, leader.clock.now()) or name in state.unvisited:
            state.unvisited.discard(name)
            leader.enqueue_status(part)
