"""Watching a real server pass moments that a test chose, however slow the machine is."""

import time
from bisect import bisect_right

from gpuquota.sandbox.processes import wait_for

# Seconds between moments. A test that the clock overtakes tries again with the next.
_GAPS = (2, 6, 20, 60)


def in_time(attempt):
    """The first truthy result of `attempt(gap)`, which returns nothing if it came too late to see."""
    for gap in _GAPS:
        if result := attempt(gap):
            return result
    raise AssertionError(f"the test was never ready in time, even with {_GAPS[-1]} s between its moments")


def wait_before(moment, what, check):
    """Waits for `check`, but not past the moment."""
    wait_for(what, lambda: time.time() >= moment or check(), timeout=moment - time.time() + 60)


def answers_around(moments, ask):
    """What `ask` answered before the first moment, between each two, and after the last.

    An answer that was under way at a moment is left out. None if a stretch went by without any.
    """
    stretches = [[] for _ in range(len(moments) + 1)]

    def is_over():
        sent, answer, answered = bisect_right(moments, time.time()), ask(), bisect_right(moments, time.time())
        if sent == answered:
            stretches[sent].append(answer)
        return stretches[-1]

    wait_for("the last moment", is_over, timeout=max(moments[-1] - time.time(), 0) + 60)
    return stretches if all(stretches) else None
