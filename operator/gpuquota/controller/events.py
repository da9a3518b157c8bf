"""Kubernetes Events. They are a courtesy: one that cannot be written is dropped."""

import asyncio
import hashlib
import logging

from gpuquota.cluster.client import ApiError, Client
from gpuquota.controller.clock import SYSTEM_CLOCK, Clock
from gpuquota.model.meta import Json, Meta, format_time
from gpuquota.model.names import API_VERSION

log = logging.getLogger(__name__)

_MOST_WAITING = 2000
_SECONDS_BETWEEN = 0.05


class Events:
    def __init__(self, client: Client, clock: Clock = SYSTEM_CLOCK) -> None:
        self._client, self._clock = client, clock
        self._waiting: asyncio.Queue[Json] = asyncio.Queue(_MOST_WAITING)

    def emit(
        self, about: Meta, reason: str, message: str, warning: bool, once: str = "", api_version: str = ""
    ) -> None:
        """Events with the same `once` share a name, so a new leader does not repeat them."""
        now = self._clock.now()
        digest = hashlib.sha256(f"{about.uid} {reason} {once or now}".encode()).hexdigest()[:16]
        involved = {
            "apiVersion": api_version
            or (API_VERSION if about.kind in ("GPUQuotaPolicy", "GPUGrant") else "v1"),
            "kind": about.kind,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        }
        event = {
            "metadata": {
                "name": f"{about.name[:200].rstrip('.-')}.{digest}",
                "namespace": about.namespace or "default",
            },
            "involvedObject": involved,
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1000],
            "source": {"component": "gpuquota"},
            "firstTimestamp": format_time(now),
            "lastTimestamp": format_time(now),
            "count": 1,
        }
        if not self._waiting.full():
            self._waiting.put_nowait(event)

    async def run(self) -> None:
        while True:
            event = await self._waiting.get()
            try:
                await self._client.write(
                    "POST", f"/api/v1/namespaces/{event['metadata']['namespace']}/events", event
                )
            except ApiError as error:
                if error.status != 409:
                    log.info("dropped an Event: %s", error)
            await asyncio.sleep(_SECONDS_BETWEEN)
