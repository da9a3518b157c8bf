"""The only place where the controller reads the time. Tests pass a clock of their own."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time  # seconds since 1970
    monotonic: Callable[[], float] = time.monotonic  # for durations


SYSTEM_CLOCK = Clock()


class ServerClock:
    """The API server's time, by which pods are bound and deleted. This machine's may be wrong, or jump."""

    def __init__(self, clock: Clock) -> None:
        self._monotonic = clock.monotonic
        self._offset = clock.now() - clock.monotonic()

    def now(self) -> float:
        return self._monotonic() + self._offset

    def hear(self, date: str, took: float) -> None:
        """A Date header names the second in which it was written. Move no further than it proves."""
        with suppress(ValueError):
            earliest = parsedate_to_datetime(date).timestamp() - self._monotonic()
            self._offset = min(max(self._offset, earliest), earliest + 1 + took)
