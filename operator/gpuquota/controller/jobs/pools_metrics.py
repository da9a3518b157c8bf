"""Pools as Prometheus metrics. A figure that is unknown has no series."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuquota.api.pools import DraReport
from gpuquota.fleet.dra.pool_answers import Reported
from gpuquota.fleet.dra.pools import Counts, Pool

MOST_POOLS = 500
_MOST_DETAILS = 2000  # series in each of the families that have several for a pool


@dataclass(frozen=True)
class PoolFigures:
    dra: DraReport | None = None
    pools: tuple[tuple[Pool, Reported | None], ...] = ()
    requests: Mapping[tuple[str, str], int] = field(default_factory=dict)


class PoolMetrics(Collector):
    """`figures` is replaced whole, so a scrape on another thread sees one state."""

    def __init__(self) -> None:
        self.figures = PoolFigures()

    def collect(self) -> Iterator[Metric]:
        figures = self.figures
        if figures.dra:
            yield from _cluster_wide(figures.dra, figures.requests)
            yield from _counts(figures.pools)
            yield from _details([pool for pool, _ in figures.pools])


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpuquota_{name}", meaning, labels=labels)


def _cluster_wide(dra: DraReport, requests: Mapping[tuple[str, str], int]) -> Iterator[Metric]:
    pools = _gauge("dra_pools", "A driver's pools, by whether their figures are known.", "driver", "counted")
    devices = _gauge("dra_devices", "Devices in all of a driver's counted pools.", "driver", "state")
    for each in dra.drivers:
        pools.add_metric([each.driver, "true"], each.pool_count - each.uncounted_pools)
        pools.add_metric([each.driver, "false"], each.uncounted_pools)
        for state in (name for name in Counts._fields if getattr(each, name) is not None):
            devices.add_metric([each.driver, state], getattr(each, state))
    served = _gauge("pool_status_served", "1 if the cluster serves ResourcePoolStatusRequests.")
    if dra.status_requests in ("Served", "NotServed"):
        served.add_metric([], dra.status_requests == "Served")
    asked = CounterMetricFamily(
        "gpuquota_pool_status_requests", "ResourcePoolStatusRequests made.", labels=["driver", "result"]
    )
    for labels, count in requests.items():
        asked.add_metric(labels, count)
    yield from (pools, devices, served, asked)


def _counts(pools: tuple[tuple[Pool, Reported | None], ...]) -> Iterator[Metric]:
    devices = _gauge("pool_devices", "Devices in a pool.", "driver", "pool", "state", "source")
    answered = _gauge(
        "pool_reported_timestamp_seconds", "When Kubernetes last counted a pool.", "driver", "pool"
    )
    for pool, reported in pools:
        sources = {"Computed": pool.counts}
        if reported:
            sources["ResourcePoolStatusRequest"] = reported.counts
            answered.add_metric(pool.key, reported.time)
        for source, counts in sources.items():
            for state, count in counts._asdict().items():
                if count is not None:
                    devices.add_metric([*pool.key, state, source], count)
    yield from (devices, answered)


def _details(pools: list[Pool]) -> Iterator[Metric]:
    families = (
        (
            _gauge(
                "pool_profile_allocatable", "How many more of a profile fit.", "driver", "pool", "profile"
            ),
            (([*p.key, each.name], each.allocatable) for p in pools for each in p.profiles),
        ),
        (
            _gauge(
                "pool_counter_remaining", "What is left of a counter.", "driver", "pool", "set", "counter"
            ),
            (
                ([*p.key, each.name, name], left)
                for p in pools
                for each in p.counters
                for name, left in each.left
            ),
        ),
        (
            _gauge(
                "pool_capacity_remaining",
                "What is left of a shareable device.",
                "driver",
                "pool",
                "device",
                "capacity",
            ),
            (
                ([*p.key, each.name, name], left)
                for p in pools
                for each in p.capacity
                for name, left in each.left
            ),
        ),
    )
    for family, samples in families:
        for labels, value in islice(samples, _MOST_DETAILS):
            family.add_metric(labels, float(value))
        yield family
