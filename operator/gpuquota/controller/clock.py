"""The only place where the controller reads the time. Tests pass a clock of their own."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time  # seconds since 1970
    monotonic: Callable[[], float] = time.monotonic  # for durations


SYSTEM_CLOCK = Clock()
