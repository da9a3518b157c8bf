"""Long-running tasks: waking them, queueing their work and keeping them alive."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from gpuquota.model.errors import GpuquotaError

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

_LONGEST_BACKOFF = 8.0
_ORDINARY_FAILURES = 5  # a few are only conflicts


class NotYet(GpuquotaError):
    """Work that must wait for something else. It is tried again, at growing intervals."""


def backoff(failures: int) -> float:
    return float(min(0.05 * 2 ** min(failures, 16), _LONGEST_BACKOFF))


def rest_after(worked: float, longest: float = 5.0) -> float:
    """Seconds to pause, so that work which never runs out gets a fifth of the time."""
    return min(4 * worked, longest)


async def woken(event: asyncio.Event, timeout: float | None = None) -> None:
    """Waits for the event or the timeout, and clears the event."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    event.clear()


async def cancel(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def supervised(name: str, run: Callable[[], Awaitable[None]]) -> None:
    """Runs a task again when it fails, so that one fault never stops the rest."""
    while True:
        try:
            return await run()
        except GpuquotaError as error:
            log.warning("%s: %s; trying again", name, error)
        except Exception:
            log.exception("%s failed, which is a bug; starting it again", name)
        await asyncio.sleep(2)


class Retries(Generic[K]):
    """Backs off from work that fails, for each key by itself."""

    def __init__(self) -> None:
        self._failures: dict[K, int] = {}
        self._resting_until: dict[K, float] = {}

    def rest(self, key: K) -> float:
        """How long it must still be left alone. A change to the key does not cut that short."""
        return max(self._resting_until.get(key, 0) - asyncio.get_running_loop().time(), 0)

    def succeeded(self, key: K) -> None:
        self._failures.pop(key, None)
        self._resting_until.pop(key, None)

    def failed(self, key: K, error: Exception) -> float:
        """When to try again."""
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        if not isinstance(error, GpuquotaError):
            log.error("working on %s failed, which is a bug", key, exc_info=error)
        elif failures == _ORDINARY_FAILURES:
            log.warning("working on %s: %s; still trying", key, error)
        delay: float = max(backoff(failures - 1), getattr(error, "retry_after", 0.0))
        if not isinstance(error, NotYet) and getattr(error, "status", None) != 409:
            self._resting_until[key] = asyncio.get_running_loop().time() + delay
        return delay


class KeyQueue(Generic[K]):
    """Keys to bring up to date. A key is queued once, worked on by one worker at a time, and retried."""

    def __init__(self) -> None:
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._queued: set[K] = set()
        self._active: set[K] = set()
        self._retries: Retries[K] = Retries()
        self._timers: dict[K, asyncio.TimerHandle] = {}

    def add(self, key: K) -> None:
        if key not in self._queued:
            self._queued.add(key)
            if key not in self._active:
                self._ready.put_nowait(key)

    def add_after(self, key: K, delay: float) -> None:
        """Of several delays for a key, the shortest wins."""
        loop = asyncio.get_running_loop()
        timer = self._timers.get(key)
        if timer is None or timer.when() > loop.time() + delay:
            if timer:
                timer.cancel()
            self._timers[key] = loop.call_later(delay, self._ring, key)

    def _ring(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    async def serve(self, work: Callable[[K], Awaitable[None]], workers: int) -> None:
        try:
            await asyncio.gather(*(self._serve(work) for _ in range(workers)))
        finally:
            for timer in self._timers.values():
                timer.cancel()
            self._timers.clear()

    async def _serve(self, work: Callable[[K], Awaitable[None]]) -> None:
        while True:
            key = await self._ready.get()
            self._queued.discard(key)
            if rest := self._retries.rest(key):
                self.add_after(key, rest)
                continue
            self._active.add(key)
            try:
                await work(key)
                self._retries.succeeded(key)
            except Exception as error:
                self.add_after(key, self._retries.failed(key, error))
            finally:
                self._active.discard(key)
                if key in self._queued:
                    self._ready.put_nowait(key)
            await asyncio.sleep(0)  # work that needs no write never yields by itself


class WorkQueue(KeyQueue[K]):
    def __init__(self, work: Callable[[K], Awaitable[None]]) -> None:
        super().__init__()
        self._work = work

    async def run(self, workers: int) -> None:
        await self.serve(self._work, workers)
