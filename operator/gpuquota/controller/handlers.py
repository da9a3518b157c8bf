"""kopf's handlers: start-up, clean-up, login, and the events of gpuquota's own kinds."""

import asyncio
import itertools
import logging
import signal
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import kopf

from gpuquota.cluster.own_kinds import OwnKinds
from gpuquota.cluster.store import Cache
from gpuquota.cluster.watch import apply_event
from gpuquota.controller.tasks import backoff, cancel, supervised

log = logging.getLogger(__name__)

_RETRY_PAUSE = 2.0

Services = Mapping[str, Callable[[], Awaitable[None]]]  # what runs from start-up to clean-up, by name


async def run_kopf(own_kinds: OwnKinds, services: Services) -> None:
    """Until SIGTERM or SIGINT."""
    for runs in itertools.count():
        run = _KopfRun(own_kinds, services)
        try:
            await run.until_stopped()
        except Exception as error:  # kopf gives up on an error in the middle of a watch
            log.error("kopf stopped: %r; starting again", error)
            await asyncio.sleep(backoff(runs + 4))
        else:
            run.signalled |= not run.found_new_crd
        if run.signalled:
            return


class _KopfRun:
    def __init__(self, own_kinds: OwnKinds, services: Services) -> None:
        self._own_kinds = own_kinds
        self._services = {**services, "discovery": self._stop_for_a_new_crd}
        self._tasks: list[asyncio.Task[None]] = []
        self._stop = asyncio.Event()
        self.found_new_crd = self.signalled = False

    async def until_stopped(self) -> None:
        registry = kopf.OperatorRegistry()
        kopf.on.startup(registry=registry, id="start-up")(self._start_up)
        kopf.on.cleanup(registry=registry, id="clean-up")(self._clean_up)
        kopf.on.login(registry=registry, id="login")(self._log_in)
        for cache in self._own_kinds.caches:
            # An event handler keeps no state in the object: no finalizer, annotation or status.
            resource = (cache.kind.group, cache.kind.versions[0], cache.kind.plural)
            kopf.on.event(*resource, registry=registry, id=cache.kind.plural)(partial(_changed, cache))
        await kopf.operator(registry=registry, clusterwide=True, standalone=True, stop_flag=self._stop)

    async def _start_up(self, settings: kopf.OperatorSettings, **_: Any) -> None:
        settings.posting.enabled = False
        settings.scanning.disabled = True  # it would need the right to watch every CRD
        settings.process.ultimate_exiting_timeout = None  # it would kill a process that has started again
        settings.networking.error_backoffs = itertools.repeat(_RETRY_PAUSE)
        settings.networking.request_timeout = 15
        # The caches are filled from one whole list.
        settings.watching.chunk_size, settings.watching.initial_streaming = None, False
        settings.watching.server_timeout, settings.watching.client_timeout = 40, 55
        self._own_kinds.start_over()
        self._tasks = [asyncio.create_task(supervised(name, run)) for name, run in self._services.items()]

    async def _clean_up(self, **_: Any) -> None:
        # kopf has stopped listening, and a signal must still prevent another run.
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, setattr, self, "signalled", True)
        self._stop.set()  # or kopf waits 5 s for the task that watches the flag
        # When one watcher fails, kopf leaves the others running, and then hangs as it sweeps them up.
        watchers = (each for each in asyncio.all_tasks() if each.get_name().startswith("watcher for "))
        await cancel(*self._tasks, *watchers)

    async def _log_in(self, **_: Any) -> kopf.AiohttpSession:
        server, session = self._own_kinds.open_session()
        return kopf.AiohttpSession(server=server, aiohttp_session=session)

    async def _stop_for_a_new_crd(self) -> None:
        """kopf looks for CRDs only when it starts."""
        kind = await self._own_kinds.newly_served()
        log.info("the CRD of %s has been installed; starting again", kind.name)
        self.found_new_crd = True
        self._stop.set()


async def _changed(cache: Cache, event: kopf.RawEvent, **_: Any) -> None:
    if event["type"] is not None:  # None: from a list, which OwnKinds has taken whole
        apply_event(cache, dict(event))
