"""A loopback proxy between an operator and its API server, which records requests and can spoil them."""

import asyncio
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from gpuquota.model.names import HEARTBEAT_NAME
from gpuquota.sandbox.processes import free_port

# What a fault may return in place of a response.
HANG = "neither passed on nor answered"
LOSE_ANSWER = "passed on, but never answered"
FAIL_AFTERWARDS = "passed on, and then answered with a 502"

EXPIRED = {
    "type": "ERROR",
    "object": {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "message": "too old resource version",
        "reason": "Expired",
        "code": 410,
    },
}


def refusal(status, retry_after=None):
    body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": "injected", "code": status}
    return web.json_response(
        body, status=status, headers={"Retry-After": str(retry_after)} if retry_after else {}
    )


class Hold(threading.Event):
    """A fault: the request is passed on once this is set."""


@dataclass
class Request:
    at: float
    method: str
    path: str
    query: dict
    body: bytes
    status: int | None = None  # the API server's, or the injected one
    spoiled: bool = False

    @property
    def is_watch(self):
        return self.query.get("watch") == "true"

    @property
    def is_write(self):
        return self.method != "GET" and "dryRun" not in self.query

    @property
    def is_lease(self):
        """Or the heartbeat, which is renewed with it."""
        if HEARTBEAT_NAME in self.path:
            return True
        return "/leases" in self.path

    @property
    def writes_a_quota(self):
        return self.is_write and "/resourcequotas" in self.path


class _Watch:
    def __init__(self, muted):
        self.muted = muted
        self.ending = asyncio.get_running_loop().create_future()


class Proxy:
    """`fault(request)` returns None, a refusal(), a Hold or a fault from above. It speaks plain HTTP."""

    def __init__(self, api):
        self._api = api
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.requests = []
        self.fault = None
        self._watches = set()
        self._muting = False
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def since(self, moment):
        return [each for each in self.requests if each.at >= moment]

    def mute_watches(self):
        """Watches stay open and say nothing, for good, as when a load balancer forgets a connection."""

        async def mute():
            self._muting = True
            for watch in self._watches:
                watch.muted = True

        self._call(mute())

    def end_watches(self, last_event=None):
        async def end():
            self._muting = False
            for watch in self._watches:
                if not watch.ending.done():
                    watch.ending.set_result(json.dumps(last_event).encode() + b"\n" if last_event else b"")

        self._call(end())

    def heal(self):
        """For new requests. What hangs goes on hanging."""
        self.fault, self._muting = None, False

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    async def _start(self):
        self._upstream = aiohttp.ClientSession(
            self._api.server,
            connector=aiohttp.TCPConnector(ssl=self._api.tls, limit=0),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**22,
        )
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()

    async def _stop(self):
        await self._runner.cleanup()
        await self._upstream.close()

    async def _handle(self, incoming):
        body = await incoming.read()
        request = Request(time.monotonic(), incoming.method, incoming.path, dict(incoming.query), body)
        self.requests.append(request)
        fault = self.fault
        action = fault(request) if fault else None
        request.spoiled = action is not None
        if isinstance(action, web.Response):
            request.status = action.status
            return action
        if action is HANG:
            await asyncio.Future()
        while isinstance(action, Hold) and not action.is_set():
            await asyncio.sleep(0.01)
        wanted = ("Authorization", "Accept", "Content-Type", "User-Agent")
        headers = {name: incoming.headers[name] for name in wanted if name in incoming.headers}
        try:
            async with self._upstream.request(
                request.method, incoming.rel_url, data=body, headers=headers
            ) as answer:
                request.status = answer.status
                if action is LOSE_ANSWER:
                    await asyncio.Future()
                if action is FAIL_AFTERWARDS:
                    return refusal(502)
                kept = {
                    name: answer.headers[name]
                    for name in ("Content-Type", "Retry-After")
                    if name in answer.headers
                }
                if request.is_watch and answer.ok:
                    return await self._stream(incoming, answer, kept)
                return web.Response(status=answer.status, body=await answer.read(), headers=kept)
        except aiohttp.ClientError:
            return web.Response(status=502, text="Bad Gateway")

    async def _stream(self, incoming, answer, headers):
        response, watch = web.StreamResponse(headers=headers), _Watch(self._muting)

        async def pass_on():
            with suppress(aiohttp.ClientError, ConnectionError):
                async for line in answer.content:
                    if not watch.muted:
                        await response.write(line)
            if not watch.muted and not watch.ending.done():
                watch.ending.set_result(b"")

        self._watches.add(watch)
        await response.prepare(incoming)
        passing = asyncio.create_task(pass_on())
        try:
            await response.write(await watch.ending)
            return response
        finally:
            passing.cancel()
            self._watches.discard(watch)
