"""What the quota watch shows of each namespace's traffic, so that the operator's writes can keep out of its way."""

import math
from collections import deque
from dataclasses import dataclass, field

from gpuquota.controller.clock import Clock
from gpuquota.model.records import Quota

# A write in the middle of a burst would only conflict with its charges.
PAUSE = 0.05
LONGEST_WAIT = 1.0
# A conflict on a model's quota also undoes the other quotas' refusals, and a busy API server leaves longer gaps.
_CALM = 1.0
# A quota whose use falls this often is being recounted while it is charged.
_CHURN_FALLS, _CHURN_SECONDS = 2, 5.0


@dataclass(slots=True)
class _Namespace:
    run_began: float = -math.inf  # of changes in a managed quota's use
    latest: float = -math.inf
    falls: dict[str, deque[float]] = field(default_factory=dict)  # by quota


class Traffic:
    def __init__(self, clock: Clock) -> None:
        self._now = clock.monotonic
        self._namespaces: dict[str, _Namespace] = {}

    def quota_changed(self, old: Quota, new: Quota) -> None:
        seen, now = self._namespaces.setdefault(new.meta.namespace, _Namespace()), self._now()
        if any(count < old.used.get(key, 0) for key, count in new.used.items()):
            seen.falls.setdefault(new.meta.name, deque(maxlen=_CHURN_FALLS)).append(now)
        # Kubernetes' first count of a key is no traffic.
        if new.policy and any(count != old.used.get(key, count) for key, count in new.used.items()):
            seen.run_began = seen.run_began if now - seen.latest < PAUSE else now
            seen.latest = now

    def takes_a_turn(self, namespace: str) -> bool:
        """False in a burst, but for once in LONGEST_WAIT."""
        seen, now = self._namespaces.get(namespace), self._now()
        if seen is None or now - seen.latest >= PAUSE:
            return True
        if is_due := now - seen.run_began >= LONGEST_WAIT:
            seen.run_began = now
        return is_due

    def is_calm(self, namespace: str) -> bool:
        seen = self._namespaces.get(namespace)
        return seen is None or self._now() - seen.latest >= _CALM

    def churning(self, namespace: str) -> set[str]:
        """The quotas' names."""
        seen, oldest = self._namespaces.get(namespace, _Namespace()), self._now() - _CHURN_SECONDS
        return {
            name for name, times in seen.falls.items() if len(times) == _CHURN_FALLS and times[0] > oldest
        }

    def forget_if_old(self, namespace: str) -> bool:
        """True if there is nothing left to wait for."""
        seen, oldest = self._namespaces.get(namespace, _Namespace()), self._now() - _CHURN_SECONDS
        if is_old := self.is_calm(namespace) and all(times[-1] <= oldest for times in seen.falls.values()):
            self._namespaces.pop(namespace, None)
        return is_old
