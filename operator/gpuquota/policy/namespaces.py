"""The state of each of a policy's namespaces, with totals that one change updates in constant time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from itertools import islice

from sortedcontainers import SortedList

from gpuquota.budget.annotations import stored_budget, stored_use
from gpuquota.budget.desired_quota import Rendered, is_current
from gpuquota.budget.status_limits import admits_its_budget
from gpuquota.budget.surge import stored_surge, surge_in_use
from gpuquota.model.records import Namespace, Quota
from gpuquota.model.share import NOTHING, Share


class State(StrEnum):
    """Worst first."""

    CONFLICT = "Conflict"
    WRITE_FAILED = "WriteFailed"
    SYNCING = "Syncing"
    TERMINATING = "Terminating"
    SYNCED = "Synced"


_RANK = {state: rank for rank, state in enumerate(State)}


@dataclass(frozen=True, slots=True)
class NamespaceRow:
    namespace: str
    state: State
    used: Share | None = None
    limit: Share | None = None  # what the quota allows right now
    detail: str = ""
    surge: Share = NOTHING  # the part of `used` that a rolling update may hold beyond the limit

    @property
    def order(self) -> tuple[int, float, str]:
        return _RANK[self.state], -float(self.used.gpus) if self.used else 0.0, self.namespace


def observe(
    policy: str, rendered: Rendered | None, namespace: Namespace, quota: Quota | None, failure: str
) -> NamespaceRow:
    """Without `rendered`, the policy is invalid and its last good quota stands."""
    name = namespace.meta.name
    ours = quota if quota and quota.part == policy else None
    if namespace.meta.deleted_at is not None:
        state = State.TERMINATING
    elif quota and not ours:
        state = State.CONFLICT
    elif failure:
        state = State.WRITE_FAILED
    elif (
        ours and ours.synced and admits_its_budget(ours) and (rendered is None or is_current(rendered, ours))
    ):
        state = State.SYNCED
    else:
        state = State.SYNCING
    budget = stored_budget(ours) if ours else None
    # The operator writes the record anew when the surge runs out.
    surge = surge_in_use(ours, record.at) if ours and (record := stored_surge(ours)) else NOTHING
    return NamespaceRow(
        name, state, stored_use(ours) if ours else None, budget.gpus if budget else None, failure, surge
    )


class NamespaceTable:
    def __init__(self) -> None:
        self.rows: dict[str, NamespaceRow] = {}
        # Namespaces by state, with when they entered it; oldest first.
        self.by_state: Mapping[State, dict[str, float]] = {state: {} for state in State}
        self._total = NOTHING
        self._unknown = 0
        self.surges: dict[str, Share] = {}  # by namespace, where there is any
        self._order: SortedList[tuple[int, float, str]] = SortedList()
        self._uses: SortedList[tuple[Fraction, str]] = SortedList()

    def put(self, namespace: str, row: NamespaceRow | None, now: float) -> bool:
        """True if that changed anything."""
        old = self.rows.get(namespace)
        if old == row:
            return False
        if old:
            del self.rows[namespace]
            self._order.remove(old.order)
            self._count(old, -1)
            if row is None or row.state != old.state:
                del self.by_state[old.state][namespace]
        if row:
            self.rows[namespace] = row
            self._order.add(row.order)
            self._count(row, 1)
            self.by_state[row.state].setdefault(namespace, now)
        return True

    def _count(self, row: NamespaceRow, sign: int) -> None:
        if row.surge != NOTHING and sign > 0:
            self.surges[row.namespace] = row.surge
        elif row.surge != NOTHING:
            del self.surges[row.namespace]
        if row.used:
            self._total += row.used * sign
            (self._uses.add if sign > 0 else self._uses.remove)((row.used.gpus, row.namespace))
        elif row.state != State.TERMINATING:
            self._unknown += sign

    @property
    def active(self) -> int:
        return len(self.rows) - len(self.by_state[State.TERMINATING])

    @property
    def total(self) -> Share | None:
        """None while any namespace's use is unknown."""
        return None if self._unknown else self._total

    @property
    def known_total(self) -> Share:
        return self._total

    @property
    def fullest(self) -> tuple[Fraction, str] | None:
        """Among the namespaces whose use is known."""
        return self._uses[-1] if self._uses else None

    def fullest_first(self, count: int) -> Iterator[tuple[Fraction, str]]:
        return islice(reversed(self._uses), count)

    def first(self, count: int) -> list[NamespaceRow]:
        """Problems first, then the fullest."""
        return [self.rows[name] for _, _, name in islice(self._order, count)]
