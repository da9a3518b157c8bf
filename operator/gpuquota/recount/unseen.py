"""Charges whose pods or claims the operator has not seen yet. It must not release those.

Kubernetes charges a quota first, and stores the object afterwards. The charge has a time in the quota's
managedFields and the object a creationTimestamp, both in whole seconds of one API server's clock, and the
object's is never the later. So the charges since any second, less the objects created since that second, are
at least what is on its way.
"""

from collections import Counter
from dataclasses import dataclass, field

from gpuquota.budget.charges import Charge
from gpuquota.model.records import Quota

# An object that is not stored this long after its charge is taken to have failed. budget_guard.cel has it too.
SETTLE_SECONDS = 5


@dataclass(slots=True)
class _Second:
    touched_at: float
    balance: Counter[str] = field(default_factory=Counter)  # by key: charged, less seen


class UnseenCharges:
    """For one quota. It must be shown every version of it, in order."""

    def __init__(self, quota: Quota, now: float, is_settled: bool) -> None:
        """Unless the quota's last charge is known to have settled, all of its use may be on its way."""
        self.quota = quota
        self._first = int(quota.status_changed or 0)
        self._forgotten = self._first if is_settled else self._first - 1
        before = Counter({key: int(count) for key, count in quota.used.items() if count})
        self._seconds = {self._first: _Second(now, before)} if before and not is_settled else {}

    def quota_changed(self, quota: Quota, now: float) -> None:
        before, self.quota = self.quota.used, quota
        rises = {
            key: int(count - before.get(key, 0))
            for key, count in quota.used.items()
            if count > before.get(key, 0)
        }
        if rises:
            self._balance(max(int(quota.status_changed or 0), self._forgotten + 1), now).update(rises)

    def arrived(self, charge: Charge, now: float) -> None:
        second = max(int(charge.meta.created or 0), self._first)
        if second > self._forgotten and charge.is_in(self.quota.all_scopes):
            self._balance(second, now).subtract({key: int(count) for key, count in charge.amounts.items()})

    def count(self, key: str) -> int:
        return max(sum(each.balance[key] for each in self._seconds.values()), 0)

    @property
    def next_expiry(self) -> float | None:
        return self._seconds[min(self._seconds)].touched_at + SETTLE_SECONDS if self._seconds else None

    def overdue(self, now: float) -> int | None:
        """If a charge's object is late, the last second in which it can have been created.

        Its create has then failed, or the operator's watch is behind.
        """
        late, expired = Counter[str](), self._expired(now)
        for second in expired:
            late.update(self._seconds[second].balance)
        return expired[-1] if +late else None

    def forget_expired(self, now: float) -> None:
        for second in self._expired(now):
            self._forgotten = second
            del self._seconds[second]

    def _expired(self, now: float) -> list[int]:
        """Oldest first, and with no gap: the sum is an upper bound only over all the seconds since one."""
        order = sorted(self._seconds)
        recent = (
            index for index, each in enumerate(order) if now < self._seconds[each].touched_at + SETTLE_SECONDS
        )
        return order[: next(recent, len(order))]

    def _balance(self, second: int, now: float) -> Counter[str]:
        entry = self._seconds.setdefault(second, _Second(now))
        entry.touched_at = now
        return entry.balance
