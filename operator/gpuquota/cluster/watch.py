"""List and watch: keeps one cache true to the cluster, and says so when it cannot."""

import asyncio
import logging
import random

from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.kinds import NODE, Unreadable
from gpuquota.cluster.live import Listing, list_kind
from gpuquota.cluster.store import Cache, Store
from gpuquota.model.meta import Json
from gpuquota.model.names import GROUP

log = logging.getLogger(__name__)

# Short, so that a connection that hangs or a right that is gone is noticed within a minute.
_WATCH_SECONDS = (30, 45)
DISCOVERY_INTERVAL = 5.0
CRD_MISSING = "the CRD is not installed; run `kubectl apply -k crds`"
_LONGEST_PAUSE = 4.0
# After this many node events in a row that changed nothing, the next are read in batches.
_HEARTBEATS = 20
_HEARTBEAT_PACE = 0.3


async def keep_current(client: Client, store: Store, cache: Cache) -> None:
    kind, loop = cache.kind, asyncio.get_running_loop()
    position: str | None = None
    pause = 0.1
    while True:
        try:
            if position is None:
                position = await _relist(client, cache)
                store.set_problem(cache, None)
            if position is None:
                await asyncio.sleep(DISCOVERY_INTERVAL)
                continue
            began = loop.time()
            async for event in client.watch(
                kind.path(version=cache.served_version or ""),
                position,
                random.randint(*_WATCH_SECONDS),
                opened=lambda: store.set_problem(cache, None),
                pace=lambda: _HEARTBEAT_PACE if kind is NODE and cache.unchanged > _HEARTBEATS else 0.0,
                fieldSelector=kind.field_selector,
                labelSelector=kind.label_selector,
            ):
                position = apply_event(cache, event)
            pause = 0.1
            if loop.time() - began < 1:
                await asyncio.sleep(0.5)  # something closes every watch at once; don't spin
        except ApiError as error:
            # 410: the server no longer has that far back. 504: it has not got that far, as after a restore.
            if error.status in (404, 410, 504):
                position = None
            problem = f"cannot watch {kind.plural}: {error}"
            if problem != cache.problem:
                log.log(logging.INFO if error.status == 410 else logging.WARNING, problem)
            store.set_problem(cache, problem)
            await asyncio.sleep(max(error.retry_after, pause * random.uniform(0.5, 1)))
            pause = min(pause * 2, _LONGEST_PAUSE)


async def _relist(client: Client, cache: Cache) -> str | None:
    """Where to watch from; None if the cluster does not serve the kind."""
    kind = cache.kind
    version = await client.served_version(kind)
    if version is None and kind.group == GROUP and not kind.add_on:
        raise ApiError(404, CRD_MISSING)
    cache.begin_list()
    listing = await list_kind(client, cache.reader, kind.path(version=version)) if version else Listing()
    cache.served_version = version
    cache.replace(listing.records, listing.version, listing.unreadable)
    return listing.version if version else None


def apply_event(cache: Cache, event: Json) -> str:
    """Returns where to watch from next."""
    metadata = event["object"]["metadata"]
    version: str = metadata["resourceVersion"]
    if event["type"] != "BOOKMARK":
        found = None if event["type"] == "DELETED" else cache.reader.read(event["object"])
        if isinstance(found, Unreadable):
            cache.watched_unreadable(found)
        else:
            cache.watched(metadata.get("namespace", ""), metadata["name"], found, version)
    return version
