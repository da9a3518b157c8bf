"""What the quota watch shows of each namespace's traffic, so that the operator's writes can keep out of its way."""

import math
from dataclasses import dataclass

from gpuquota.controller.clock import Clock
from gpuquota.model.records import Quota

# A write in the middle of a burst would only conflict with its charges.
PAUSE = 0.05
LONGEST_WAIT = 1.0
# A conflict on a model's quota also undoes the other quotas' refusals, and a busy API server leaves longer gaps.
_CALM = 1.0


@dataclass(slots=True)
class _Namespace:
    run_began: float = -math.inf  # of charges to a managed quota
    latest: float = -math.inf


class Traffic:
    def __init__(self, clock: Clock) -> None:
        self._now = clock.monotonic
        self._namespaces: dict[str, _Namespace] = {}

    def quota_changed(self, old: Quota, new: Quota) -> None:
        # Kubernetes' first count of a key is no charge.
        if new.policy and any(count > old.used.get(key, count) for key, count in new.used.items()):
            seen, now = self._namespaces.setdefault(new.meta.namespace, _Namespace()), self._now()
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

    def quiet_for(self, namespace: str) -> float:
        """Seconds since the last charge that has not been forgotten."""
        return self._now() - self._namespaces.get(namespace, _Namespace()).latest

    def is_calm(self, namespace: str) -> bool:
        return self.quiet_for(namespace) >= _CALM

    def forget(self, namespace: str) -> None:
        self._namespaces.pop(namespace, None)
