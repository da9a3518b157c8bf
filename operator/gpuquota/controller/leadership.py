"""Leadership through a Lease, with a hard deadline on the leader's own clock."""

import asyncio
import logging
import math
import secrets
import socket
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

from gpuquota.cluster.client import APPLY, ApiError, Client
from gpuquota.cluster.kinds import NAMESPACE
from gpuquota.cluster.writes import MANAGER
from gpuquota.controller.clock import SYSTEM_CLOCK, Clock
from gpuquota.controller.heartbeat import Heartbeat
from gpuquota.controller.tasks import cancel, woken
from gpuquota.model.meta import Json, format_time
from gpuquota.model.names import COUNTING_ANNOTATION, HEARTBEAT_NAME, LEASE_NAME, SYSTEM_NAMESPACE

log = logging.getLogger(__name__)


class NotLeader(ApiError):
    def __init__(self) -> None:
        super().__init__(423, "this replica is no longer the leader")


class Leadership:
    def __init__(
        self, client: Client, namespace: str | None, duration: float, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.problem: str | None = "the lease has not been read yet"
        self.heartbeat = Heartbeat()
        self._client, self._clock = client, clock
        self._namespace = namespace
        self._duration = duration
        self._deadline = -math.inf
        self._owners: list[Json] = []
        self._heartbeat_problem = ""
        self._seen: tuple[str, float] = ("", 0.0)  # the lease's version, and since when

    @property
    def leading(self) -> bool:
        return self._clock.monotonic() < self._deadline

    def require(self) -> None:
        if not self.leading:
            raise NotLeader

    async def run(
        self, lead: Callable[[], Coroutine[Any, Any, None]], counting_at: Callable[[], float | None]
    ) -> None:
        """Runs `lead` whenever this replica holds the lease. `counting_at` is Leader's."""
        work: asyncio.Task[None] | None = None
        try:
            while True:
                # Leadership that has lapsed is over, even if the lease turns out to be ours still.
                lapsed = await self._try_to_hold()
                if work and (lapsed or not self.leading):
                    log.warning("no longer the leader")
                    await cancel(work)
                    work = None
                if self.leading and work is None:
                    log.info("leading", extra={"identity": self.identity})
                    work = asyncio.create_task(lead())
                if self.leading and (now := counting_at()) is not None:
                    await self._say_it_counts(now)
                await woken(self.heartbeat.has_news, self._duration / (7 if self.leading else 15))
        finally:
            if work:
                await cancel(work)
                await self._release()

    async def _say_it_counts(self, now: float) -> None:
        """For guards/cel/recount_guard.cel, which says why this is not in the Lease. `now` is the API server's."""
        # Not for long, since each recount that is held back after a crash doubles Kubernetes' wait before the next.
        until = {COUNTING_ANNOTATION: format_time(now + self._duration / 3)}
        metadata = {"name": HEARTBEAT_NAME, "annotations": until, "ownerReferences": self._owners}
        body = {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": []}}
        path = f"/api/v1/namespaces/{self._namespace}/limitranges/{HEARTBEAT_NAME}"
        try:
            async with asyncio.timeout(self._duration / 7):
                await self._client.write("PATCH", path, body, APPLY, fieldManager=MANAGER, force="true")
            self._heartbeat_problem = ""
        except TimeoutError:
            pass  # the next is about due
        except ApiError as error:
            if not self._heartbeat_problem:
                log.warning("cannot tell the recount guard that the operator counts: %s", error)
            self._heartbeat_problem = str(error)

    async def _try_to_hold(self) -> bool:
        """True if this replica was not leading when the answer came."""
        began = self._clock.monotonic()
        try:
            async with asyncio.timeout(self._duration / 4):
                held = await self._hold()
            self.problem = None
        except (ApiError, TimeoutError) as error:
            if not (isinstance(error, ApiError) and error.status == 409):  # another replica was quicker
                problem = f"cannot hold the lease: {str(error) or 'the API server did not answer in time'}"
                if problem != self.problem:
                    log.warning(problem)
                self.problem = problem
            return not self.leading
        lapsed = not self.leading
        # Well before anyone else may take the lease, counted from before the request left.
        self._deadline = began + self._duration * 2 / 3 if held else -math.inf
        return lapsed

    async def _path(self) -> str:
        if self._namespace is None:
            # Run by hand, it must contend with an installed operator if there is one.
            installed = await self._client.find(NAMESPACE.path(name=SYSTEM_NAMESPACE))
            self._namespace = SYSTEM_NAMESPACE if installed else "default"
        self.heartbeat.namespace = self._namespace
        return f"/apis/coordination.k8s.io/v1/namespaces/{self._namespace}/leases"

    async def _hold(self) -> bool:
        path = await self._path()
        lease = await self._client.find(f"{path}/{LEASE_NAME}")
        stamp = datetime.fromtimestamp(self._clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        mine = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._duration),
            "renewTime": stamp,
        }
        if lease is None:
            first = {"metadata": {"name": LEASE_NAME}, "spec": mine | {"acquireTime": stamp}}
            self._keep(await self._client.write("POST", path, first))
            return True
        self.heartbeat.exchange(lease, self.leading)
        spec = lease.get("spec", {})
        if spec.get("holderIdentity") != self.identity:
            if not self._has_expired(lease):
                return False
            mine |= {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", 0) + 1}
        self._keep(await self._client.write("PUT", f"{path}/{LEASE_NAME}", lease | {"spec": spec | mine}))
        return True

    def _keep(self, lease: Json) -> None:
        """The heartbeat goes when the Lease does."""
        owner = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "name": LEASE_NAME}
        self._owners = [owner | {"uid": lease["metadata"]["uid"]}]

    def _has_expired(self, lease: Json) -> bool:
        """By how long it has stood still on this clock; the holder's clock may differ."""
        spec, version = lease.get("spec", {}), lease["metadata"]["resourceVersion"]
        if version != self._seen[0]:
            self._seen = (version, self._clock.monotonic())
        duration: float = spec.get("leaseDurationSeconds") or self._duration
        return not spec.get("holderIdentity") or self._clock.monotonic() - self._seen[1] > duration

    async def _release(self) -> None:
        """So that a standby need not wait for the lease to run out."""
        self._deadline = -math.inf
        try:
            async with asyncio.timeout(3):
                path = f"{await self._path()}/{LEASE_NAME}"
                lease = await self._client.get(path)
                if lease["spec"].get("holderIdentity") == self.identity:
                    await self._client.write(
                        "PUT", path, lease | {"spec": lease["spec"] | {"holderIdentity": ""}}
                    )
        except (ApiError, TimeoutError):
            log.warning("could not release the lease; a standby takes over when it runs out")
