"""Keeps each namespace's GPUUserLimit, by which the guard holds a user to their limit.

A pod is admitted on the figures of before the last few milliseconds, so a change is written to its own namespace
at once. The policy's other namespaces follow in a sweep, which also renews the figures before they lapse.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from gpuquota.api.conditions import Verdict
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.kinds import USER_LIMIT
from gpuquota.cluster.live import list_kind
from gpuquota.cluster.parse.user_limits import StoredUserLimit
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import CRD_MISSING, keep_current
from gpuquota.controller.state import HOLDERS, LeaderState, PolicyState, subscribe
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.devices import Claim
from gpuquota.model.labels import OTHER
from gpuquota.model.meta import Json, format_time
from gpuquota.model.names import API_VERSION
from gpuquota.model.pods import Pod
from gpuquota.users.figures import PolicyUsers, stored_spent
from gpuquota.users.hours import outlook
from gpuquota.users.rules import UserRules
from gpuquota.users.status import UserFacts, obstacle, within_limits

_LASTS, _RENEWED_AFTER, _SWEEP = 28, 6, 2.0  # seconds. What is left outlasts a change of leader
_NEVER = format_time(0)
_LONGEST_SLEEP = 600.0  # for the hours of a user who holds GPUs
_HOURS_DEBOUNCE = 0.2
_AT_ONCE = 200

_PolicyAndName = tuple[str, str]  # a policy, and a namespace or a user


class _Pace:
    """etcd keeps each version for minutes, so after a burst large objects are written less often."""

    _BYTES_A_SECOND, _BURST, _OVERHEAD = 400_000, 1_000_000, 8_000

    def __init__(self) -> None:
        self._paid_until = 0.0

    def wait(self, now: float) -> float:
        return max(self._paid_until - now - self._BURST / self._BYTES_A_SECOND, 0.0)

    def spend(self, size: int, now: float) -> None:
        self._paid_until = max(self._paid_until, now) + (size + self._OVERHEAD) / self._BYTES_A_SECOND


@dataclass
class _LimitedPolicy:
    users: PolicyUsers
    members: set[str] = field(default_factory=set)  # whose pods are counted
    written: set[str] = field(default_factory=set)  # those that have these rules
    due: set[str] = field(default_factory=set)  # those whose own write is on its way
    failures: dict[str, str] = field(default_factory=dict)
    pace: _Pace = field(default_factory=_Pace)
    hours_known: bool = False
    is_counting: bool = True  # its pods, so that the sums are too low to be written


class UserLimitWriter:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._store = Store((USER_LIMIT, kinds.CLAIM_TEMPLATE))
        self._policies: dict[str, _LimitedPolicy] = {}
        self._covering: dict[str, list[_LimitedPolicy]] = {}  # by namespace
        self._is_wanted = asyncio.Event()
        self._locks: WeakValueDictionary[_PolicyAndName, asyncio.Lock] = WeakValueDictionary()
        self._sweep_pace = _Pace()
        self._plans: WorkQueue[None] = WorkQueue(self._plan)
        self._writes: WorkQueue[_PolicyAndName] = WorkQueue(self._write_at_once)
        self._sweeps: WorkQueue[str] = WorkQueue(self._sweep)
        self._hours: WorkQueue[_PolicyAndName] = WorkQueue(self._follow_hours)
        self._endings: WorkQueue[_PolicyAndName] = WorkQueue(self._pod_ended)  # by namespace and name
        subscribe(leader.on_coverage, lambda _namespaces: self._plans.add(None), leader.cleanup)
        subscribe(leader.hours.users.listeners, self._hours_changed, leader.cleanup)
        leader.on_health(partial(self._plans.add, None))
        leader.listen(kinds.POD, self._pod_changed)
        leader.listen(kinds.CLAIM, partial(self._claim_changed, False))
        self._store.on_health.append(partial(self._plans.add, None))
        self._store[kinds.CLAIM_TEMPLATE].listeners.append(partial(self._claim_changed, True))
        self._store[USER_LIMIT].listeners.append(self._stored_changed)

    async def run(self) -> None:
        self._plans.add(None)
        async with asyncio.TaskGroup() as group:
            for queue in (self._plans, self._hours, self._endings):
                group.create_task(queue.run(1))
            group.create_task(self._writes.run(8))
            group.create_task(self._sweeps.run(4))
            # Nothing is watched until a policy limits users, or one that did has left an object behind.
            with suppress(ApiError):
                if (await list_kind(self._leader.client, USER_LIMIT, USER_LIMIT.path())).records:
                    self._is_wanted.set()
            await self._is_wanted.wait()
            for cache in self._store.caches.values():
                group.create_task(keep_current(self._leader.client, self._store, cache))

    def obstacle(self, state: PolicyState) -> Verdict | None:
        return obstacle(self._facts(state)) if self._rules(state) else None

    def within_limits(self, state: PolicyState) -> Verdict | None:
        return within_limits(self._facts(state)) if self._rules(state) else None

    def _facts(self, state: PolicyState) -> UserFacts:
        policy, cache = self._policies.get(state.name), self._store[USER_LIMIT]
        if cache.listed and cache.served_version is None:
            return UserFacts(unserved=f"GPUUserLimit: {CRD_MISSING}")
        unread = next(self._store.problems(), "") or next(self._leader.store.problems(HOLDERS), "")
        if policy is None or policy.users.rules != self._rules(state):
            return UserFacts(unread=unread)
        return UserFacts(
            self._leader.users.get(state.name),
            unread=unread,
            unwritten=self._active(state) - policy.written,
            failures=policy.failures,
            has_begun=True,
            is_folded=bool(policy.users.rules.spec.gpu_hours)
            and OTHER in self._leader.hours.users.names(state.name),
            hours_known=policy.hours_known,
        )

    def _rules(self, state: PolicyState) -> UserRules | None:
        rules = state.rendered and UserRules.of_policy(state.rendered, self._leader.inventory.card_mebibytes)
        return rules if rules and rules.spec.has_limits else None

    def _active(self, state: PolicyState) -> set[str]:
        found = map(self._leader.store[kinds.NAMESPACE].get, state.members)
        return {each.meta.name for each in found if each and each.meta.deleted_at is None}

    def _is_counted(self, policy: _LimitedPolicy) -> bool:
        """Until their label has been read, all pods look like one user's."""
        label = policy.users.rules.spec.label
        return not policy.is_counting and label in self._leader.store[kinds.POD].labels_read

    def _can_see(self, policy: _LimitedPolicy) -> bool:
        return self._is_counted(policy) and not any(self._leader.store.problems(HOLDERS))

    async def _plan(self, _key: None) -> None:
        leader, stored = self._leader, self._store[USER_LIMIT]
        wanted = {name: rules for name, state in leader.policies.items() if (rules := self._rules(state))}
        for name in self._policies.keys() - wanted.keys():
            self._drop(self._policies.pop(name))
            self._tell(name)
        for each in stored.all():
            self._stored_changed(None, each)
        if not wanted:
            return
        self._is_wanted.set()
        self._plans.add_after(None, _SWEEP)  # the ledger and the inventory have no listeners
        for name, rules in wanted.items():
            policy, state = self._policies.get(name), leader.policies.get(name)
            if state and all(each.listed for each in self._store.caches.values()):
                if policy is None or policy.users.rules != rules:
                    policy = self._start(rules, policy)
                await self._cover(policy, self._active(state))
                self._follow_ledger(policy)
                self._sweeps.add(name)
                if leader.users.get(name) is not self._known(name):
                    self._tell(name)
            leader.enqueue_status(name)

    def _start(self, rules: UserRules, before: _LimitedPolicy | None) -> _LimitedPolicy:
        """Until the ledger has been read, hours stay spent as they were."""
        policy = self._policies[rules.policy] = _LimitedPolicy(PolicyUsers(rules))
        if before:
            self._drop(before)
        stored = (each for each in self._store[USER_LIMIT].all() if each.meta.name == rules.policy)
        for user, moment in stored_spent(next((each.spec for each in stored), {})).items():
            policy.users.set_spent(user, moment if rules.spec.gpu_hours else None)
        return policy

    def _drop(self, policy: _LimitedPolicy, namespaces: Iterable[str] | None = None) -> None:
        for namespace in list(policy.members if namespaces is None else namespaces):
            policy.members.remove(namespace)
            policy.written.discard(namespace)
            policy.failures.pop(namespace, None)
            if rest := [each for each in self._covering.pop(namespace) if each is not policy]:
                self._covering[namespace] = rest

    async def _cover(self, policy: _LimitedPolicy, members: set[str]) -> None:
        leader, holdings, changed = self._leader, policy.users.holdings, set[str]()
        for namespace in policy.members - members:
            self._drop(policy, [namespace])
            changed |= holdings.forget(namespace)
            self._writes.add((holdings.rules.policy, namespace))
        self._users_changed(policy, changed, None)
        for namespace in members - policy.members:
            policy.is_counting = True
            policy.members.add(namespace)
            self._covering.setdefault(namespace, []).append(policy)
            for store, kind in ((self._store, kinds.CLAIM_TEMPLATE), (leader.store, kinds.CLAIM)):
                for each in store[kind].inside(namespace):
                    holdings.set_claim(kind is not kinds.CLAIM, namespace, each.meta.name, each)
            for count, each in enumerate(list(leader.store[kinds.POD].inside(namespace)), 1):
                self._count(policy, namespace, each.meta.name)
                if count % _AT_ONCE == 0:
                    await asyncio.sleep(0)  # the Lease must still be renewed
        policy.is_counting = False

    def _pod_changed(self, old: Any, new: Any) -> None:
        meta = (new or old).meta
        for policy in self._covering.get(meta.namespace, ()):
            self._count(policy, meta.namespace, meta.name)
            if (new or old).spec.claims:  # it may have taken or left one
                self._enqueue(policy, meta.namespace)

    async def _pod_ended(self, key: _PolicyAndName) -> None:
        """No event marks the moment at which Kubernetes gives up on a pod."""
        if pod := self._leader.store[kinds.POD].get(key[1], key[0]):
            self._pod_changed(None, pod)

    def _count(self, policy: _LimitedPolicy, namespace: str, name: str) -> None:
        pod: Pod | None = self._leader.store[kinds.POD].get(name, namespace)
        now = self._leader.server_now()
        self._users_changed(policy, policy.users.holdings.set_pod(namespace, name, pod, now), namespace)
        if pod and pod.charged_until is not None and pod.is_charged(now):
            self._endings.add_after((namespace, name), pod.charged_until - now + 0.1)

    def _claim_changed(self, is_template: bool, old: Any, new: Claim | None) -> None:
        meta = (new or old).meta
        for policy in self._covering.get(meta.namespace, ()):
            users = policy.users.holdings.set_claim(is_template, meta.namespace, meta.name, new)
            self._users_changed(policy, users, meta.namespace)
            self._enqueue(policy, meta.namespace)

    def _users_changed(self, policy: _LimitedPolicy, users: set[str], namespace: str | None) -> None:
        name, were_over = policy.users.rules.policy, not policy.users.over.isdisjoint(users)
        if not policy.users.update(users):
            return
        if namespace:
            self._enqueue(policy, namespace)
        if len(policy.members) > 1:
            self._sweeps.add(name)
        for user in users:
            self._hours_changed(name, user)
        if were_over or not policy.users.over.isdisjoint(users):
            self._tell(name)

    def _known(self, name: str) -> PolicyUsers | None:
        policy = self._policies.get(name)
        return policy.users if policy and self._can_see(policy) and policy.hours_known else None

    def _tell(self, name: str) -> None:
        leader = self._leader
        if users := self._known(name):
            leader.users[name] = users
        else:
            leader.users.pop(name, None)
        leader.enqueue_status(name)
        for listener in leader.on_users:
            listener(name)

    def _follow_ledger(self, policy: _LimitedPolicy) -> None:
        users, hours = policy.users, self._leader.hours
        was_known, policy.hours_known = policy.hours_known, hours.known or not users.rules.spec.gpu_hours
        if policy.hours_known and not was_known and users.rules.spec.gpu_hours:
            for user in {*hours.users.names(users.rules.policy), *users.spent, *users.holdings.totals}:
                self._hours.add((users.rules.policy, user))

    def _hours_changed(self, name: str, user: str) -> None:
        if (policy := self._policies.get(name)) and policy.users.rules.spec.gpu_hours:
            self._hours.add_after((name, user), _HOURS_DEBOUNCE)

    async def _follow_hours(self, key: _PolicyAndName) -> None:
        (name, user), leader, policy = key, self._leader, self._policies.get(key[0])
        if policy is None or user == OTHER or (terms := policy.users.rules.spec.gpu_hours) is None:
            return
        if not leader.hours.known:
            policy.hours_known = False
            self._tell(name)
            return
        hours, now = leader.hours.users, leader.server_now()
        rate, spent = hours.rate(name, user, now), partial(hours.spent, name, user)
        returns_at, changes_at = outlook(terms, hours.limits(name), spent, rate, int(now))
        if policy.users.set_spent(user, returns_at):
            self._sweeps.add(name)
            self._tell(name)
        if rate or returns_at:
            self._hours.add_after(key, min(changes_at - now, _LONGEST_SLEEP if rate else float("inf")))

    def _stored_changed(self, old: Any, new: Any) -> None:
        """The sweep mends an edit. What is missing or not wanted should not wait for it."""
        meta = (new or old).meta
        policy = self._policies.get(meta.name)
        if new is None or policy is None or meta.namespace not in policy.members:
            self._writes.add((meta.name, meta.namespace))

    def _enqueue(self, policy: _LimitedPolicy, namespace: str) -> None:
        if namespace not in policy.due and not policy.is_counting:
            policy.due.add(namespace)
            wait, key = (
                policy.pace.wait(self._leader.clock.monotonic()),
                (policy.users.rules.policy, namespace),
            )
            self._writes.add_after(key, wait) if wait else self._writes.add(key)

    async def _write_at_once(self, key: _PolicyAndName) -> None:
        policy = self._policies.get(key[0])
        await self._write(*key, policy.pace if policy else self._sweep_pace)

    async def _sweep(self, name: str) -> None:
        policy = self._policies.get(name)
        for namespace in list(policy.members) if policy else ():
            await asyncio.sleep(self._sweep_pace.wait(self._leader.clock.monotonic()))
            if policy and namespace not in policy.due and namespace not in policy.failures:
                try:
                    await self._write(name, namespace, self._sweep_pace)
                except ApiError:
                    self._writes.add((name, namespace))  # which backs off, and holds up no other

    async def _write(self, name: str, namespace: str, pace: _Pace) -> None:
        leader, cache = self._leader, self._store[USER_LIMIT]
        async with self._locks.setdefault((name, namespace), asyncio.Lock()):
            policy, state = self._policies.get(name), leader.policies.get(name)
            old: StoredUserLimit | None = cache.get(name, namespace)
            if policy:
                policy.due.discard(namespace)
            if cache.problem or cache.served_version is None:
                return
            if state is None or namespace not in state.members or (state.rendered and not self._rules(state)):
                if old and not leader.unreadable:
                    await writes.delete(leader.client, cache, old)
                return
            if policy is None or not self._is_counted(policy) or namespace not in policy.members:
                return
            if body := self._manifest(policy, state, namespace, old):
                pace.spend(policy.users.size, leader.clock.monotonic())
                try:
                    await writes.put(leader.client, cache, body, old)
                except ApiError as error:
                    if error.status != 409:
                        policy.failures[namespace] = str(error)
                        leader.enqueue_status(name)
                    raise
            if policy.failures.pop(namespace, None) or namespace not in policy.written:
                policy.written.add(namespace)
                leader.enqueue_status(name)

    def _manifest(
        self, policy: _LimitedPolicy, state: PolicyState, namespace: str, old: StoredUserLimit | None
    ) -> Json | None:
        """None if the stored one will do. What the operator cannot see, it lets lapse."""
        users, now = policy.users, self._leader.server_now()
        metadata, spec = users.metadata(namespace), users.spec(namespace)
        until = str(old.spec.get("heldUntil")) if old else _NEVER
        is_same = (
            old is not None
            and old.spec == spec | {"heldUntil": until}
            and old.meta.owner == (state.rendered and state.rendered.owner)
            and old.warn_only == users.rules.warn_only
            and metadata["annotations"].items() <= old.annotations.items()
        )
        renews = self._can_see(policy) and bool(users.holdings.totals)
        is_fresh = format_time(now + _LASTS - _RENEWED_AFTER) <= until <= format_time(now + _LASTS + 1)
        if is_same and (is_fresh or not renews):
            return None
        owner = state.document.meta
        reference = {"apiVersion": API_VERSION, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
        return {
            "apiVersion": API_VERSION,
            "kind": USER_LIMIT.name,
            "metadata": metadata | {"ownerReferences": [reference | {"controller": True}]},
            "spec": spec | {"heldUntil": format_time(now + _LASTS) if renews else until},
        }
