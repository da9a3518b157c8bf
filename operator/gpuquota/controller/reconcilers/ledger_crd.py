"""Applies the ledger's CRD. No install holds it, so that no removal deletes the ledger."""

import asyncio
from contextlib import suppress

from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import APPLY, ApiError, Client
from gpuquota.controller.tasks import WorkQueue
from gpuquota.install.crds import ledger_crd

_NAME = "the ledger's CRD"
_LOOKS, _PAUSE = 20, 0.05


class LedgerCrdWriter:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._queue: WorkQueue[str] = WorkQueue(self._apply)
        self._queue.add(_NAME)

    async def start(self) -> None:
        """One try before the ledger is read, so that a new install does not begin with a warning."""
        with suppress(ApiError):
            await self._apply(_NAME)

    async def run(self) -> None:
        await self._queue.run(1)

    async def _apply(self, _key: str) -> None:
        wanted = ledger_crd()
        path = f"/apis/{wanted['apiVersion']}/customresourcedefinitions/{wanted['metadata']['name']}"
        stored = await self._client.find(path)
        # Only on a difference, so as to take no field from an administrator who applies crds/.
        if (
            stored
            and stored["spec"]["versions"] == wanted["spec"]["versions"]
            and stored["metadata"].get("annotations", {}).items() >= wanted["metadata"]["annotations"].items()
        ):
            return
        await self._client.write("PATCH", path, wanted, APPLY, fieldManager=writes.MANAGER, force="true")
        for _ in range(_LOOKS):
            if await self._client.served_version(kinds.LEDGER):
                return
            await asyncio.sleep(_PAUSE)
