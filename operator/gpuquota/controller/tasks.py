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


class WorkQueue(Generic[K]):
    """Keys to bring up to date. A key is queued once, worked on by one worker at a time, and retried."""

    def __init__(self, work: Callable[[K], Awaitable[None]]) -> None:
        self._work = work
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._queued: set[K] = set()
        self._active: set[K] = set()
        self._failures: dict[K, int] = {}
        self._resting_until: dict[K, float] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}

    @property
    def waiting(self) -> int:
        return len(self._queued)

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

    async def run(self, workers: int) -> None:
        try:
            await asyncio.gather(*(self._serve() for _ in range(workers)))
        finally:
            for timer in self._timers.values():
                timer.cancel()
            self._timers.clear()

    async def _serve(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            key = await self._ready.get()
            self._queued.discard(key)
            if (rest := self._resting_until.get(key, 0) - loop.time()) > 0:
                self.add_after(key, rest)  # a change to the key does not cut its backoff short
                continue
            self._resting_until.pop(key, None)
            self._active.add(key)
            try:
                await self._work(key)
                self._failures.pop(key, None)
            except Exception as error:
                failures = self._failures[key] = self._failures.get(key, 0) + 1
                if not isinstance(error, GpuquotaError):
                    log.exception("working on %s failed, which is a bug", key)
                elif failures == 5:  # a few are ordinary conflicts
                    log.warning("working on %s: %s; still trying", key, error)
                delay = max(backoff(failures - 1), getattr(error, "retry_after", 0.0))
                if not isinstance(error, NotYet) and getattr(error, "status", None) != 409:
                    self._resting_until[key] = loop.time() + delay
                self.add_after(key, delay)
            finally:
                self._active.discard(key)
                if key in self._queued:
                    self._ready.put_nowait(key)
            await asyncio.sleep(0)  # work that needs no write never yields by itself
