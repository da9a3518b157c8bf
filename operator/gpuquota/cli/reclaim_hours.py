"""What `gpuquota report` adds where workloads were stopped."""

from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from gpuquota.hours.report import format_hours
from gpuquota.model.meta import Json
from gpuquota.model.wording import some
from gpuquota.reclaim.history import DAY, KEPT_STOPPED, given_back
from gpuquota.reclaim.records import Reclaim


def reclaimed(reclaims: Iterable[Reclaim], start: float, end: float, now: float) -> Json | None:
    """The GPU-hours that stops gave back in a period, with a sentence that says so. None if there were none."""
    hours: dict[str, Fraction] = defaultdict(Fraction)
    for each in reclaims:
        if amount := given_back([each], start, min(end, now)):
            hours[each.meta.namespace] += amount
    if not hours:
        return None
    ranked = sorted(hours.items(), key=lambda each: (-each[1], each[0]))
    total, is_complete = sum(hours.values(), Fraction(0)), start >= now - KEPT_STOPPED
    summary = (
        f"Reclaim gave back {format_hours(total)} GPU-hours: "
        f"{some([f'{format_hours(amount)} in {name}' for name, amount in ranked], 5)}. "
        "A stop counts until its workload starts again, for at most a day."
    )
    if not is_complete:
        summary += f" Stops are remembered for {KEPT_STOPPED // DAY} days, so there may have been more."
    return {
        "gpuHours": round(float(total), 6),
        "namespaces": [{"namespace": name, "gpuHours": round(float(amount), 6)} for name, amount in ranked],
        "complete": is_complete,
        "summary": summary,
    }
