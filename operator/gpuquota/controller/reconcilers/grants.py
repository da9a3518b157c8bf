"""Writes each grant's status, and warns before an end that would leave use above the budget."""

from collections import defaultdict

from gpuquota.api.conditions import Verdict, stored_conditions
from gpuquota.api.grant import GrantReason, GrantSpec, parse_grant
from gpuquota.budget.limits import granted_at, limits_of
from gpuquota.cluster import kinds, writes
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.state import LeaderState, PolicyState
from gpuquota.controller.tasks import NotYet, WorkQueue
from gpuquota.model.errors import InputError
from gpuquota.model.meta import format_time
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Document, Namespace, Quota
from gpuquota.policy.namespaces import State, observe
from gpuquota.schedule import grants

WARNING_TIME = 86400.0
_DEBOUNCE = 0.1
_USE_DEBOUNCE, _USE_DEBOUNCE_PER_GRANT = 1.0, 0.05
_LONGEST_SLEEP = 60.0


class GrantStatusWriter:
    def __init__(self, leader: LeaderState, desired: DesiredQuotas) -> None:
        self._desired = desired
        self._leader = leader
        self._grants = grants.Grants(leader.store[kinds.GRANT].all())
        self._queue: WorkQueue[str] = WorkQueue(self._reconcile)
        self._ending: dict[str, set[str]] = defaultdict(set)  # by policy: the grants that end soon
        self._warned: dict[str, set[object]] = defaultdict(set)  # by grant
        leader.listen(kinds.GRANT, self._grant_changed)
        leader.listen(kinds.POLICY, self._policy_changed)
        leader.listen(kinds.NAMESPACE, self._namespace_changed)
        leader.listen(kinds.QUOTA, self._quota_changed)

    async def run(self) -> None:
        for grant in self._leader.store[kinds.GRANT].all():
            self._queue.add(grant.meta.name)
        await self._queue.run(2)

    def _enqueue(self, field: str, name: str) -> None:
        for grant in self._leader.store[kinds.GRANT].all():
            if grant.spec.get(field) == name:
                self._queue.add_after(grant.meta.name, _DEBOUNCE)

    def _grant_changed(self, old: Document | None, new: Document | None) -> None:
        name = (new or old).meta.name  # type: ignore[union-attr]
        self._grants.put(name, new)
        self._queue.add(name)

    def _policy_changed(self, old: Document | None, new: Document | None) -> None:
        if (old and old.revision) != (new and new.revision):
            self._enqueue("policy", (new or old).meta.name)  # type: ignore[union-attr]

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        self._enqueue("namespace", (new or old).meta.name)  # type: ignore[union-attr]

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        if self._ending and new and (old is None or old.used != new.used):
            ending = self._ending.get(new.policy or "", ())
            for name in ending:
                self._queue.add_after(name, max(_USE_DEBOUNCE, len(ending) * _USE_DEBOUNCE_PER_GRANT))

    async def _reconcile(self, name: str) -> None:
        leader, now = self._leader, self._leader.server_now()
        document: Document | None = leader.store[kinds.GRANT].get(name)
        for names in self._ending.values():
            names.discard(name)
        if document is None or document.meta.deleted_at is not None:
            self._warned.pop(name, None)
            return
        if leader.unreadable:
            raise NotYet("the cluster cannot be read")
        try:
            grant = parse_grant(document.spec)
        except InputError as error:
            verdict = Verdict("False", GrantReason.INVALID_SPEC, f"{error}. Until then, it adds nothing.")
        else:
            verdict = self._judge(document, grant, now)
            moments = (grant.start or 0, grant.until - WARNING_TIME, grant.until)
            if delays := [each - now for each in moments if each > now]:
                self._queue.add_after(name, min(*delays, _LONGEST_SLEEP))
            if verdict.reason == GrantReason.IN_FORCE and grant.gpus and grant.until - now <= WARNING_TIME:
                self._ending[grant.policy].add(name)
                self._warn(document, grant)
        status = grants.grant_status(document, verdict, now).as_json()
        if status != document.status:
            await writes.write_status(leader.client, leader.store[kinds.GRANT], document, status)
        if verdict == grants.SYNCING:
            raise NotYet("the quotas do not have the grant yet")

    def _judge(self, document: Document, grant: GrantSpec, now: float) -> Verdict:
        leader = self._leader
        if now >= grant.until:
            return grants.ended(grant)
        policy, state = leader.store[kinds.POLICY].get(grant.policy), leader.policies.get(grant.policy)
        if policy is None:
            return grants.policy_missing(grant)
        if state is None or state.document.revision != policy.revision:
            raise NotYet("the planner is about to render the policy")
        if state.rendered is None:
            message = f"Policy {grant.policy} is invalid: {state.invalid}."
            return Verdict("False", GrantReason.POLICY_INVALID, message)
        namespace = leader.store[kinds.NAMESPACE].get(grant.namespace) if grant.namespace else None
        if found := grants.obstacle(grant, state.rendered.spec, namespace):
            return found
        ready = stored_conditions(document.status).get("Ready", {})
        was_ready = (ready.get("status"), ready.get("observedGeneration")) == ("True", document.generation)
        if was_ready or all(self._is_written(part, grant) for part in leader.states_of(grant.policy)):
            return grants.in_order(grant, state.rendered.spec, now)
        return grants.SYNCING

    def _is_written(self, state: PolicyState, grant: GrantSpec) -> bool:
        """A quota that cannot be written is the policy's to report."""
        leader = self._leader
        if state.shared and not state.failures and state.settled_for is not self._desired.of(state, None):
            return False
        for name in _affected(state, grant):
            namespace, quota = leader.store[kinds.NAMESPACE].get(name), leader.quota(state.name, name)
            wanted, failure = self._desired.of(state, name), state.failures.get(name, "")
            if namespace and observe(state.name, wanted, namespace, quota, failure).state == State.SYNCING:
                return False
        return True

    def _warn(self, document: Document, grant: GrantSpec) -> None:
        leader, warned = self._leader, self._warned[document.meta.name]
        for state in (each for each in leader.states_of(grant.policy) if each.rendered):
            assert state.rendered
            model = state.rendered.model
            if model not in (None, grant.model):
                continue
            names = state.members if state.shared else _affected(state, grant)
            left = self._grants.for_quota(state.rendered, names, grant.until)
            limits, rows = (
                limits_of(state.rendered.spec, model, granted_at(left, grant.until)),
                state.namespaces.rows,
            )
            uses = {name: share for name in names if name in rows and (share := rows[name].used)}
            for namespace, used, budget in grants.overruns(limits, uses, _affected(state, grant)):
                once = f"{document.meta.uid} {grant.until} {state.name} {namespace}"
                if once in warned:
                    continue
                warned.add(once)
                message = (
                    f"Grant {document.meta.name} ends at {format_time(grant.until)}. {namespace or 'The team'} holds "
                    f"{format_gpus(used)} {f'{model} ' if model else ''}GPUs, "
                    f"above the budget of {format_gpus(budget)} that follows. "
                    "New GPU pods and claims will be refused until enough have finished. Only reclaim stops any."
                )
                # A namespace's own users cannot see the grant.
                holders = [namespace] if namespace else [name for name, each in uses.items() if each.gpus]
                quotas = filter(None, (leader.quota(state.name, name) for name in holders))
                for about in (document.meta, *(each.meta for each in quotas)):
                    leader.events.emit(about, "GrantEnding", message, warning=True, once=once)


def _affected(state: PolicyState, grant: GrantSpec) -> list[str]:
    return [grant.namespace] if grant.namespace else sorted(state.members)
