"""When the operator may write to a namespace's quotas. A write in a burst would conflict with its charges."""

import math
from dataclasses import dataclass, field
from enum import IntEnum

from gpuquota.controller.clock import Clock
from gpuquota.model.records import Quota

PAUSE = 0.05
# The pause between charges that a write waits for, and for how long at most. A conflict on a model's quota also
# undoes the other quotas' refusals, so its writes are more patient.
_MAIN, _MODEL = (PAUSE, 1.0), (1.0, 10.0)
_DEBOUNCE, _BETWEEN_REPORTS = 0.5, 0.05


def was_charged(old: Quota, new: Quota) -> bool:
    """Kubernetes' first count of a key is no charge."""
    return any(count > old.used.get(key, count) for key, count in new.used.items())


class Urgency(IntEnum):
    """Limits and freed GPUs are written at once, and do not ask."""

    LATER = 0  # what people read: between bursts, one at a time, and after every limit in the cluster
    SOON = 1  # what makes refusals more exact: between bursts


@dataclass(slots=True)
class _Namespace:
    charged_at: float
    waiting_since: dict[tuple[str, Urgency], float] = field(default_factory=dict)  # by quota


class Gate:
    def __init__(self, clock: Clock) -> None:
        self._now = clock.monotonic
        self._busy: dict[str, _Namespace] = {}
        self._turns: dict[tuple[str, str], float] = {}  # of what can wait until later, by namespace and quota
        self._last_turn = -math.inf

    def quota_changed(self, old: Quota, new: Quota) -> None:
        if new.policy and was_charged(old, new):
            self._busy.setdefault(new.meta.namespace, _Namespace(0)).charged_at = self._now()

    def quiet_for(self, namespace: str) -> float:
        """Seconds since the last charge that has not been forgotten."""
        return self._now() - self._busy[namespace].charged_at if namespace in self._busy else math.inf

    def forget(self, namespace: str) -> None:
        self._busy.pop(namespace, None)

    def delay(self, quota: Quota, urgency: Urgency, has_backlog: bool) -> float:
        """How long to wait before asking again. 0 gives the write its turn."""
        now, place = self._now(), (quota.meta.namespace, quota.meta.name)
        if urgency is Urgency.LATER:
            if place not in self._turns or (has_backlog and self._turns[place] <= now):
                self._turns[place] = self._last_turn = max(
                    now + _DEBOUNCE, self._last_turn + _BETWEEN_REPORTS
                )
            if self._turns[place] > now:
                return max(self._turns[place] - now, 0.001)
        elif has_backlog and quota.meta.namespace not in self._busy:
            return _DEBOUNCE  # nobody is asking there, and other namespaces have no limit yet
        if busy := self._busy.get(quota.meta.namespace):
            (pause, patience), key = _MODEL if quota.model else _MAIN, (quota.meta.name, urgency)
            if now - busy.charged_at < pause and now - busy.waiting_since.setdefault(key, now) < patience:
                return max(busy.charged_at + pause - now, PAUSE)
            busy.waiting_since.pop(key, None)
        if urgency is Urgency.LATER:
            del self._turns[place]
        return 0
