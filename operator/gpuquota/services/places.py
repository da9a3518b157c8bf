"""A replacement keeps its predecessor's place.

The quota records what each service holds, a line each: "<holder> <pods> <amounts> <pods gone> <since when>". A service
that now holds less, and whose controller still wants the pods, gets the difference as a place. So a new leader needs
no memory, and a place is never more than its service held.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate
from math import ceil

from gpuquota.budget.charges import KeyAmounts
from gpuquota.budget.places import (
    COUNTED_REPORT,
    PLACES_REPORT,
    Place,
    Purpose,
    WholeCounts,
    added,
    counts_text,
    live_places,
    operators_count,
    parse_counts,
    places_text,
    stored_places,
)
from gpuquota.model.names import REPORT_PREFIX
from gpuquota.model.records import Quota
from gpuquota.services.census import Census, PodTally, ServicePods

SERVICES_REPORT = (
    f"{REPORT_PREFIX}services"  # while it is there, the recount guard leaves all freeing to the operator
)

# How long a place waits once its pod has gone. It is also how long one outlasts the operator.
PLACE_SECONDS = 120
# For a controller that is known to be waiting. After a refusal, its next try can be 1,000 s away.
LONGEST_PLACE_SECONDS = 1080
BURST_SECONDS = (
    0.5  # after a charge, how long requests that passed the name guard beside it may still be on their way
)
MOST_PLACES = 100  # on one quota, so that the guards stay within CEL's cost limit
_RENEWAL, _NOTICE = 60, 10
_LONGEST_RECORD = (
    48_000  # characters. With the places, that is well within an object's 256 KiB of annotations.
)
_LINE = re.compile(r"(\w+/\S+) ([0-9]{1,9}) (\S+) ([0-9]{1,9}) ([0-9]{1,12})")


@dataclass(frozen=True, slots=True)
class ServiceRecord:
    pods: int = 0  # that are charged
    amounts: WholeCounts = field(default_factory=dict)
    gone: int = 0  # pods for which its place has GPUs
    since: int = 0  # when the first of those went


@dataclass(frozen=True, slots=True)
class ServiceWish:
    """What a service's controller wants."""

    replicas: int
    each: KeyAmounts = field(default_factory=dict)  # by its template
    is_waiting: bool = False  # it is backing off from a refusal by a GPU quota, or starts its pods in turn


@dataclass(frozen=True, slots=True)
class KeptPlaces:
    records: Mapping[str, ServiceRecord]
    places: tuple[Place, ...]  # oldest first


def stored_records(quota: Quota) -> Mapping[str, ServiceRecord]:
    return _parse(quota.reports.get(SERVICES_REPORT, ""))


@lru_cache(maxsize=256)
def _parse(text: str) -> Mapping[str, ServiceRecord]:
    lines = filter(None, map(_LINE.fullmatch, text.split("\n")))
    return {
        each[1]: ServiceRecord(int(each[2]), parse_counts(each[3]), int(each[4]), int(each[5]))
        for each in lines
    }


def short_of_pods(quota: Quota, census: Census) -> list[str]:
    """The services that may be due a place. `keep_places` needs to know what their controllers want."""
    records = stored_records(quota)
    return [
        holder
        for holder in dict.fromkeys((*records, *census))
        for record, pods in [(records.get(holder, ServiceRecord()), census.get(holder, ServicePods()))]
        if pods.stopping.pods or pods.live.pods < record.pods + record.gone
    ]


def has_waited(quota: Quota, holder: str, now: float) -> bool:
    """Whether its place is about to lapse, unless its controller is waiting."""
    record = stored_records(quota).get(holder, ServiceRecord())
    return bool(record.gone) and now >= record.since + PLACE_SECONDS - _NOTICE


def keep_places(quota: Quota, census: Census, wishes: Mapping[str, ServiceWish], now: float) -> KeptPlaces:
    """A service that is not in `wishes` is taken to want all that it had."""
    stored = {each.holder: each for each in live_places(quota, now, Purpose.KEPT)}
    before, records = stored_records(quota), {}
    places: list[Place] = []
    for holder in dict.fromkeys((*stored, *before, *sorted(census))):
        record, pods = before.get(holder, ServiceRecord()), census.get(holder, ServicePods())
        wish = wishes.get(holder) or ServiceWish(record.pods + record.gone + pods.uncounted)
        if len(places) == MOST_PLACES:
            wish = ServiceWish(0)
        record, place = _follow(holder, record, stored.get(holder), pods, wish, int(now))
        places += [place] if place else []
        if record.amounts or place:
            records[holder] = record
    return KeptPlaces(records, tuple(places))


def _follow(
    holder: str, record: ServiceRecord, old: Place | None, pods: ServicePods, wish: ServiceWish, now: int
) -> tuple[ServiceRecord, Place | None]:
    charged, missing = pods.charged, max(wish.replicas - pods.live.pods - pods.uncounted, 0)
    patience = LONGEST_PLACE_SECONDS if wish.is_waiting or pods.stopping.pods else PLACE_SECONDS
    waiting = (
        PodTally(record.gone, dict(old.amounts)) if old and now < record.since + patience else PodTally()
    )
    held = added([record.amounts, waiting.amounts])
    lost = PodTally(record.pods + waiting.pods - charged.pods, _less(held, charged.amounts))
    gone = _at_most(lost, missing)
    stopping = _at_most(pods.stopping, missing - gone.pods)
    since = 0 if not gone.pods else record.since if waiting.pods else now
    record = ServiceRecord(charged.pods, charged.amounts, gone.pods, since)
    if not (gone.pods or stopping.pods):
        return record, None
    template = {key: ceil(count) for key, count in wish.each.items()}
    sizes = [_at_most(gone, 1).amounts, _at_most(stopping, 1).amounts, template]
    each = {key: max(size.get(key, 0) for size in sizes) for size in sizes for key in size}
    is_fresh = old and old.until > now + _RENEWAL and old.amounts == gone.amounts
    until = old.until if old and is_fresh else now + PLACE_SECONDS
    return record, Place(Purpose.KEPT, holder, until, gone.amounts, stopping.amounts, each)


def _less(counts: WholeCounts, others: WholeCounts) -> dict[str, int]:
    return added([counts, {key: -count for key, count in others.items()}])


def _at_most(group: PodTally, pods: int) -> PodTally:
    """The share of that many of its pods."""
    if (pods := min(pods, group.pods)) <= 0 or not group.amounts:
        return PodTally()
    return PodTally(pods, {key: -(-count * pods // group.pods) for key, count in group.amounts.items()})


def not_to_be_freed(quota: Quota, held: KeyAmounts, census: Census) -> dict[str, Fraction]:
    """`held`, and what has gone since the quota was written. That is freed once the quota says whose it is."""
    unrecorded = added(
        _less(record.amounts, census.get(holder, ServicePods()).charged.amounts)
        for holder, record in stored_records(quota).items()
    )
    counted = operators_count(quota)
    return {
        key: Fraction(max(held.get(key, 0) + unrecorded.get(key, 0), counted.get(key, 0)))
        for key in quota.used
    }


def counted_in_a_burst(quota: Quota, counted: WholeCounts, places: Iterable[Place]) -> dict[str, int]:
    """A count that covers a charge tells the budget guard that the burst is over. So it rises only by places taken."""
    before = (each.amounts for each in stored_places(quota) if each.purpose is Purpose.KEPT)
    most = added([operators_count(quota), _less(added(before), added(each.amounts for each in places))])
    return {key: min(count, most.get(key, 0)) for key, count in counted.items()}


def place_reports(
    records: Mapping[str, ServiceRecord], places: tuple[Place, ...], counted: WholeCounts
) -> dict[str, str | None]:
    """The annotations. None removes one."""
    keys = (key for each in places for key in (*each.amounts, *each.stopping, *each.each))
    return {
        SERVICES_REPORT: "\n".join(sorted(_lines(records))) or None,
        PLACES_REPORT: places_text(places),
        COUNTED_REPORT: counts_text({**dict.fromkeys(keys, 0), **counted}) if places else None,
    }


def _lines(records: Mapping[str, ServiceRecord]) -> Iterator[str]:
    lines = [
        f"{holder} {each.pods} {counts_text(each.amounts)} {each.gone} {each.since}"
        for holder, each in records.items()
    ]
    ends = accumulate(len(each) + 1 for each in lines)
    return (line for line, end in zip(lines, ends, strict=True) if end <= _LONGEST_RECORD)


def holds_up_freeing(quota: Quota, held: KeyAmounts, census: Census) -> bool:
    """Whether GPUs stay charged until the quota has been written."""
    return any(count > held.get(key, 0) for key, count in not_to_be_freed(quota, held, census).items())


def has_services_or_places(quota: Quota) -> bool:
    return SERVICES_REPORT in quota.reports or bool(stored_places(quota))
