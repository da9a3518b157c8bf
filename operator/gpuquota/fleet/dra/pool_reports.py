"""Pools as the cluster report and `gpuquota pools` print them."""

from collections.abc import Iterable
from decimal import Decimal

from gpuquota.api.pools import (
    PoolReport,
    ProfileReport,
    RemainderReport,
    ReportedCounts,
    RequestReport,
    RequestSupport,
)
from gpuquota.fleet.dra.pool_answers import PoolAnswer, Reported
from gpuquota.fleet.dra.pools import Pool, Remainder
from gpuquota.model.devices import Amount
from gpuquota.model.meta import format_time

SUPPORT_MESSAGES: dict[RequestSupport, str] = {
    "Served": "Figures are computed from slices and claims; Kubernetes' own are under reported.",
    "NotServed": "This cluster does not serve ResourcePoolStatusRequests, which need Kubernetes 1.36 and the "
    "DRAResourcePoolStatus gate. Figures are computed from slices and claims.",
    "Disabled": "--pool-status-interval is 0s. Figures are computed from slices and claims.",
    "Unknown": "It is not yet known whether ResourcePoolStatusRequests are served. Figures are computed from "
    "slices and claims.",
}

_MOST_POOLS = 50
_MOST_ENTRIES = 8
_MOST_BYTES = 40_000


def format_amount(amount: Amount) -> str:
    """As a Kubernetes quantity. Counts stay plain numbers."""
    if amount.denominator != 1:
        return f"{Decimal(amount.numerator) / amount.denominator:f}"
    for power, suffix in ((4, "Ti"), (3, "Gi"), (2, "Mi")):
        if amount and amount % 1024**power == 0:
            return f"{amount // 1024**power}{suffix}"
    return str(amount)


def describe_pool(pool: Pool, reported: Reported | None = None, most: int | None = None) -> PoolReport:
    """Each list is cut to `most` entries."""
    lists = (pool.profiles, pool.counters, pool.capacity)
    return PoolReport(
        driver=pool.driver,
        pool=pool.name,
        source="Computed",
        **pool.counts._asdict(),
        node=pool.node or None,
        generation=pool.generation,
        complete=pool.flaw is None,
        problem=pool.flaw,
        with_room=pool.with_room if pool.capacity else None,
        profiles=[ProfileReport(**each._asdict()) for each in pool.profiles[:most]] or None,
        counters=_remainders(pool.counters, most),
        capacity=_remainders(pool.capacity, most),
        omitted=sum(len(each) - len(each[:most]) for each in lists) or None,
        reported=describe_reported(reported) if reported else None,
    )


def describe_reported(reported: Reported) -> ReportedCounts:
    return ReportedCounts(
        source="ResourcePoolStatusRequest",
        **reported.counts._asdict(),
        time=format_time(reported.time),
        error=reported.error,
    )


def describe_answer(answer: PoolAnswer) -> RequestReport:
    return RequestReport(result=answer.result, time=format_time(answer.time), message=answer.message)


def for_the_report(pools: Iterable[tuple[Pool, Reported | None]]) -> list[PoolReport]:
    """The first pools, up to a number and a size."""
    listed: list[PoolReport] = []
    size = 0
    for pool, reported in pools:
        described = describe_pool(pool, reported, _MOST_ENTRIES)
        size += len(described.model_dump_json(exclude_none=True))
        if len(listed) == _MOST_POOLS or size > _MOST_BYTES:
            break
        listed.append(described)
    return listed


def _remainders(remainders: tuple[Remainder, ...], most: int | None) -> list[RemainderReport] | None:
    if len(remainders) > len(remainders[:most]):  # those in use say more
        remainders = tuple(sorted(remainders, key=lambda each: each.left == each.total))
    return [
        RemainderReport(
            name=each.name,
            total={name: format_amount(amount) for name, amount in each.total},
            remaining={name: format_amount(amount) for name, amount in each.left},
        )
        for each in remainders[:most]
    ] or None
