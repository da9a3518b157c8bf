"""Asking Kubernetes about pools with ResourcePoolStatusRequests."""

import asyncio
import secrets
import time
from contextlib import suppress

from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.parse.fields import Raw, entries, section
from gpuquota.fleet.dra.pool_answers import PoolAnswer, Reported
from gpuquota.fleet.dra.pools import Counts
from gpuquota.model.meta import parse_time
from gpuquota.model.names import GROUP
from gpuquota.model.quantity import format_duration

REQUEST = Kind(
    "ResourcePoolStatusRequest",
    "resourcepoolstatusrequests",
    "resource.k8s.io",
    "",
    lambda _meta, _raw: None,
    versions=("v1alpha3",),
    optional=True,
)
ASKER_LABEL = f"{GROUP}/asked-by"
MOST_POOLS = 1000  # the API's largest limit; it has no paging

_FIRST_POLL, _SLOWEST_POLL = 0.05, 2.0
_PARTING_DELETE = 2.0
_LONGEST_MESSAGE = 300


class PoolAsker:
    """Holds one request at a time. `name` marks its requests, so that it sweeps up no one else's."""

    def __init__(self, client: Client, name: str, timeout: float) -> None:
        self._client, self._name, self._timeout = client, name, timeout
        self._unsure = False  # whether a request of ours may still exist

    async def is_served(self) -> bool:
        return await self._client.served_version(REQUEST) is not None

    async def sweep(self) -> None:
        """Deletes what a crash or a failed delete left behind."""
        self._unsure = True
        found = await self._client.get(REQUEST.path(), labelSelector=f"{ASKER_LABEL}={self._name}")
        for each in found.get("items") or ():
            await self._delete(each["metadata"]["name"])
        self._unsure = False

    async def ask(self, driver: str, pool: str | None = None) -> PoolAnswer:
        """About one pool, or all of a driver's. A refusal by the API server is an answer too."""
        try:
            if self._unsure:
                await self.sweep()
            return await self._ask(driver, pool)
        except ApiError as error:
            return PoolAnswer("Error", time.time(), str(error)[:_LONGEST_MESSAGE])

    async def _ask(self, driver: str, pool: str | None) -> PoolAnswer:
        # Named here, so that it can be deleted even if the reply to its creation is lost.
        name = f"gpuquota-{secrets.token_hex(5)}"
        request = {
            "apiVersion": f"{REQUEST.group}/{REQUEST.versions[0]}",
            "kind": REQUEST.name,
            "metadata": {"name": name, "labels": {ASKER_LABEL: self._name}},
            "spec": {"driver": driver, "limit": MOST_POOLS, **({"poolName": pool} if pool else {})},
        }
        self._unsure = True
        try:
            await self._client.write("POST", REQUEST.path(), request)
            return await self._wait(name)
        finally:
            # Also when cancelled, so it must be brief; whatever stops it, the next sweep makes up for.
            with suppress(Exception):
                await asyncio.wait_for(self._delete(name), _PARTING_DELETE)
                self._unsure = False

    async def _wait(self, name: str) -> PoolAnswer:
        deadline, pause = time.monotonic() + self._timeout, _FIRST_POLL
        while (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(pause, left))
            pause = min(2 * pause, _SLOWEST_POLL)
            if answer := parse_answer(await self._client.get(REQUEST.path(name=name)), time.time()):
                return answer
        return PoolAnswer(
            "NoAnswer",
            time.time(),
            f"No answer came in {format_duration(self._timeout)}. Kubernetes gives none while a pool is "
            "incomplete, or if kube-controller-manager lacks the DRAResourcePoolStatus gate.",
        )

    async def _delete(self, name: str) -> None:
        try:
            await self._client.write("DELETE", REQUEST.path(name=name))
        except ApiError as error:
            if error.status != 404:
                raise


def parse_answer(raw: Raw, now: float) -> PoolAnswer | None:
    """None while the request is unanswered."""
    try:
        status = section(raw, "status")
        ended = {
            each.get("type"): each for each in entries(status, "conditions") if each.get("status") == "True"
        }
        condition = ended.get("Failed") or ended.get("Complete")
        if condition is None:
            return None
        at = parse_time(condition.get("lastTransitionTime")) or now
        if "Failed" in ended:
            return PoolAnswer(
                "Failed", at, str(condition.get("message") or condition.get("reason"))[:_LONGEST_MESSAGE]
            )
        pools = {str(each["poolName"]): _reported(each, at) for each in entries(status, "pools")}
        count = _count(status.get("poolCount")) or len(pools)
    except (KeyError, ValueError) as error:
        return PoolAnswer("Error", now, f"The answer could not be read: {error}"[:_LONGEST_MESSAGE])
    if count > len(pools):
        return PoolAnswer(
            "Truncated", at, f"The answer holds the first {len(pools)} of {count} pools.", pools
        )
    return PoolAnswer("Complete", at, f"The answer holds {count} of {count} pools.", pools)


def _reported(raw: Raw, at: float) -> Reported:
    counts = Counts(*(_count(raw.get(f"{field}Devices")) for field in Counts._fields))
    error = raw.get("validationError")
    return Reported(counts, at, str(error)[:_LONGEST_MESSAGE] if error else None)


def _count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None
