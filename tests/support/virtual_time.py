"""An event loop whose clock jumps to the next timer, so that an hour of the controller takes a moment."""

import asyncio
import selectors

from gpuquota.controller.clock import Clock
from tests.support.snapshots import NOW


class _Selector(selectors.SelectSelector):
    elapsed = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "nothing is left to wake the loop"
        self.elapsed += timeout + 1e-4  # each turn takes a little, so that a busy loop still lets time pass
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Work that is sent to a thread takes `thread_seconds`, and sees `in_thread` set."""

    def __init__(self, now=NOW):
        self._timer = _Selector()
        super().__init__(self._timer)
        self.thread_seconds, self.in_thread = 0.0, False
        self._epoch = now - self.time()
        self.clock = Clock(lambda: self._epoch + self.time(), self.time)

    def time(self):
        return self._timer.elapsed

    def advance(self, seconds):
        self.run_until_complete(asyncio.sleep(seconds))

    def run_in_executor(self, executor, function, *args):
        async def later():
            await asyncio.sleep(self.thread_seconds)
            self.in_thread = True
            try:
                return function(*args)
            finally:
                self.in_thread = False

        return self.create_task(later())
