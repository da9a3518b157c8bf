"""The GPUReclaims of the cluster. They are watched only once a policy asks for reclaim, or some exist."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast

from gpuquota.api.conditions import Verdict
from gpuquota.api.reclaim import ReclaimPhase, ReclaimSpec, ReclaimState, ReclaimStatus
from gpuquota.api.status import Reason
from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import ApiError
from gpuquota.cluster.reclaims import RECLAIM
from gpuquota.cluster.store import Listener, Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import cancel, woken
from gpuquota.model.meta import Meta
from gpuquota.model.names import API_VERSION, POLICY_LABEL
from gpuquota.model.records import Document
from gpuquota.reclaim.records import Reclaim
from gpuquota.reclaim.stops import RECLAIM_GUARDS

_ASK_AGAIN = 5.0
_INSTALL = "Run `kubectl apply -k config/reclaim`, or set the chart's reclaim.enabled."
_NO_RIGHTS = Verdict(
    "False",
    Reason.RIGHTS_MISSING,
    f"The operator has no rights to reclaim, so nothing is stopped. {_INSTALL}",
)
_NO_CRD = Verdict(
    "False",
    Reason.RIGHTS_MISSING,
    "GPUReclaim is not served, so nothing is stopped. Run `kubectl apply -k crds`.",
)
_STARTING = Verdict("Unknown", Reason.NOT_CHECKED, "The GPUReclaims have not been read yet.")
# The Event on the workload, and whether it is a warning. The other states pass without one.
_EVENTS = {
    ReclaimState.AWAITING_APPROVAL: ("ReclaimPending", True),
    ReclaimState.NOTICE: ("ReclaimPending", True),
    ReclaimState.BLOCKED: ("ReclaimBlocked", True),
    ReclaimState.STOPPED: ("Reclaimed", True),
    ReclaimState.EVICTED: ("Reclaimed", True),
    ReclaimState.UNDONE: ("ReclaimUndone", False),
    ReclaimState.UNDO_BLOCKED: ("ReclaimUndoBlocked", True),
    ReclaimState.REVERTED: ("ReclaimReverted", True),
    ReclaimState.REASON_ENDED: ("ReclaimWithdrawn", False),
    ReclaimState.POLICY_CHANGED: ("ReclaimWithdrawn", False),
    ReclaimState.LEFT_ALONE: ("ReclaimImpossible", True),
}


def _discard(index: dict[Any, dict[Any, Reclaim]], outer: object, inner: object) -> None:
    if index.get(outer, {}).pop(inner, None) and not index[outer]:
        del index[outer]


class ReclaimBook:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self.store = Store([RECLAIM])
        self.cache = self.store[RECLAIM]
        self.is_wanted = asyncio.Event()
        self._denied: Verdict | None = None
        self._by_workload: dict[
            tuple[str, str], dict[str, Reclaim]
        ] = {}  # by namespace and uid, and then by name
        self._open: dict[str, dict[tuple[str, str], Reclaim]] = {}  # by policy
        self.listen(self._changed)

    def listen(self, listener: Callable[[Reclaim | None, Reclaim | None], None]) -> None:
        self.cache.listeners.append(cast(Listener, listener))

    def _changed(self, old: Reclaim | None, new: Reclaim | None) -> None:
        if old:
            _discard(self._by_workload, (old.meta.namespace, old.spec.workload.uid), old.meta.name)
            _discard(self._open, old.spec.policy, old.key)
        if new:
            self._by_workload.setdefault((new.meta.namespace, new.spec.workload.uid), {})[new.meta.name] = new
        if new and new.is_open:
            self._open.setdefault(new.spec.policy, {})[new.key] = new

    async def run(self) -> None:
        while not self.is_wanted.is_set():
            try:
                if await self._has_any():  # a stopped workload keeps its way back after its policy has gone
                    self.is_wanted.set()
                await self.is_wanted.wait()
            except ApiError:
                await asyncio.sleep(_ASK_AGAIN)
        changed = asyncio.Event()
        self.store.on_health.append(changed.set)
        watch = asyncio.create_task(keep_current(self._leader.client, self.store, self.cache))
        try:
            while not watch.done():
                await woken(changed, _ASK_AGAIN)
                if self.cache.problem or self._denied:
                    with suppress(ApiError):  # the cache says so already
                        await self._has_any()
            await watch
        finally:
            await cancel(watch)

    async def _has_any(self) -> bool:
        """It also finds out whether the operator may know."""
        denied, items = None, []
        try:
            items = (await self._leader.client.get(RECLAIM.path(), limit="1"))["items"]
        except ApiError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            denied = _NO_RIGHTS if error.status == HTTPStatus.FORBIDDEN else _NO_CRD
        if denied != self._denied:
            self._denied = denied
            self.store.health_changed()
        return bool(items)

    def unreadable(self) -> Verdict | None:
        if self._denied or not self.cache.listed:
            return self._denied or _STARTING
        if self.cache.served_version is None:
            return _NO_CRD
        problem = self.cache.problem
        return (
            Verdict("Unknown", Reason.CLUSTER_UNREADABLE, f"{problem}. Nothing is stopped.")
            if problem
            else None
        )

    def unguarded(self) -> Verdict | None:
        """Without its guards, a tenant could approve."""
        for kind in (kinds.GUARD, kinds.GUARD_BINDING):
            for name in (each for each in RECLAIM_GUARDS if not self._leader.store[kind].get(each)):
                message = f"{kind.name}/{name} is missing, so nothing is stopped. {_INSTALL}"
                return Verdict("False", Reason.GUARD_MISSING, message)
        return None

    def all(self) -> Collection[Reclaim]:
        return self.cache.all()

    def inside(self, namespace: str) -> Collection[Reclaim]:
        return self.cache.inside(namespace)

    def history(self, namespace: str, uid: str) -> Collection[Reclaim]:
        """Of one workload, under any policy."""
        return self._by_workload.get((namespace, uid), {}).values()

    def open_counts(self) -> dict[str, int]:
        return {policy: len(each) for policy, each in self._open.items()}

    def open_for(self, policy: str) -> list[Reclaim]:
        """The longest due first, each at its latest version."""
        found = filter(None, (self.get(*key) for key in self._open.get(policy, ())))
        return sorted(found, key=lambda each: (each.spec.due, each.key))

    def get(self, namespace: str, name: str) -> Reclaim | None:
        found: Reclaim | None = self.cache.get(name, namespace)
        return found

    async def create(self, namespace: str, name: str, spec: ReclaimSpec) -> Reclaim:
        """It has no owner: the record must outlast the workload and the policy."""
        metadata = {"name": name, "namespace": namespace, "labels": {POLICY_LABEL: spec.policy}}
        body = {"apiVersion": API_VERSION, "kind": RECLAIM.name, "metadata": metadata, "spec": spec.as_json()}
        await writes.create(self._leader.client, self.cache, body)
        return self._written(namespace, name)

    async def set_status(self, reclaim: Reclaim, status: ReclaimStatus) -> Reclaim:
        """It fails if anyone has changed the GPUReclaim since it was read, as by keeping it."""
        if status == reclaim.status:
            return reclaim
        await writes.write_status(self._leader.client, self.cache, cast(Document, reclaim), status.as_json())
        stored = self._written(*reclaim.key)
        if status.state is not reclaim.status.state:
            self._announce(stored)
        return stored

    async def delete(self, reclaim: Reclaim) -> None:
        await writes.delete(
            self._leader.client, self.cache, cast(Document, self.get(*reclaim.key) or reclaim)
        )

    def _written(self, namespace: str, name: str) -> Reclaim:
        if (stored := self.get(namespace, name)) is None:
            raise ApiError(HTTPStatus.NOT_FOUND, f"GPUReclaim/{name} in {namespace} is gone")
        return stored

    def _announce(self, reclaim: Reclaim) -> None:
        spec, status = reclaim.spec, reclaim.status
        if spec.warn_only or status.state not in _EVENTS:
            return
        (reason, is_warning), about = _EVENTS[status.state], spec.workload
        evidence = f"{spec.evidence} " * (status.phase in (ReclaimPhase.PENDING, ReclaimPhase.STOPPED))
        self._leader.events.emit(
            Meta(about.kind, about.name, reclaim.meta.namespace, about.uid),
            reason,
            f"{evidence}{status.message} See {reclaim.meta.ref}.",
            is_warning,
            once=reclaim.meta.uid,
            api_version=about.api_version,
        )
