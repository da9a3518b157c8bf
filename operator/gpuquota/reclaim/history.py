"""What past GPUReclaims add up to, and how long they are kept."""

from collections.abc import Collection, Iterable
from fractions import Fraction

from gpuquota.api.reclaim import ReclaimPhase, ReclaimState
from gpuquota.reclaim.notices import PACE_WINDOW
from gpuquota.reclaim.records import Reclaim

DAY = 86400
# Nobody knows how long a workload would have run on, so a stop is credited with no more than this.
LONGEST_CREDIT = DAY
KEPT_WITHDRAWN, KEPT_STOPPED = DAY, 35 * DAY  # the latter covers last month's report
MOST_KEPT = 2000


def given_back(reclaims: Iterable[Reclaim], start: float, end: float) -> Fraction:
    """GPU-hours between two times: from each stop until the workload was started again or deleted."""
    hours = Fraction(0)
    for each in reclaims:
        since = each.status.stopped_at
        if since is not None and each.status.phase is not ReclaimPhase.PENDING:
            until = min(each.status.ended_at or end, since + LONGEST_CREDIT, end)
            hours += each.gpus * Fraction(max(until - max(since, start), 0)) / 3600
    return hours


def _over_at(reclaim: Reclaim) -> int | None:
    """None while it is open, or is the way back for a stopped workload."""
    status = reclaim.status
    return status.stopped_at if status.state is ReclaimState.EVICTED else status.ended_at


def expired(reclaims: Collection[Reclaim], now: float) -> list[Reclaim]:
    """Also the oldest beyond MOST_KEPT, unless the pace or a workload's rest still goes by them."""
    over = sorted(
        ((at, each) for each in reclaims if (at := _over_at(each)) is not None),
        key=lambda pair: (pair[1].status.stopped_at is not None, pair[0]),
        reverse=True,
    )
    return [
        each
        for place, (at, each) in enumerate(over)
        if now - at > _kept_for(each, is_surplus=place >= MOST_KEPT)
    ]


def _kept_for(reclaim: Reclaim, is_surplus: bool) -> int:
    if reclaim.status.stopped_at is None:
        return 0 if is_surplus else KEPT_WITHDRAWN
    return PACE_WINDOW if is_surplus else KEPT_STOPPED
