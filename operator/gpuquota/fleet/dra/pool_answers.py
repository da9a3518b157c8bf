"""What Kubernetes answers to a ResourcePoolStatusRequest, and whether gpuquota's figures agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuquota.api.pools import RequestResult
from gpuquota.fleet.dra.pools import Counts, Pool

_COUNTS_DISTINCT_DEVICES = (1, 37)


@dataclass(frozen=True, slots=True)
class Reported:
    """One pool in an answer."""

    counts: Counts
    time: float
    error: str | None = None


@dataclass(frozen=True, slots=True)
class PoolAnswer:
    result: RequestResult
    time: float
    message: str
    pools: Mapping[str, Reported] = field(default_factory=dict)

    @property
    def usable(self) -> bool:
        return self.result in ("Complete", "Truncated")


def expected(pool: Pool, kubernetes: tuple[int, int] | None) -> list[Counts]:
    """What Kubernetes may answer about a complete pool. It ignores counters, and may subtract a device twice."""
    total = pool.counts.total or 0
    ways = [(pool.claimed, len(pool.tainted))]
    # 1.36 counts every allocation and no taint. Its patch releases may take over the newer way.
    if kubernetes is None or kubernetes < _COUNTS_DISTINCT_DEVICES:
        ways.insert(0, (pool.results, 0))
    return [Counts(total, held, max(total - held - tainted, 0), tainted) for held, tainted in ways]


def difference(
    pool: Pool | None, reported: Reported | None, kubernetes: tuple[int, int] | None
) -> str | None:
    """How the two disagree; None if they do not. An unknown count disagrees with nothing."""
    if pool is None:
        return None if reported is None else "Kubernetes reports it, and gpuquota has seen no slice of it"
    if reported is None:
        return "it has slices, and Kubernetes does not report it"
    if pool.counts.allocated is None:
        return None
    ways = expected(pool, kubernetes)
    if any(all(said in (None, due) for said, due in zip(reported.counts, way, strict=True)) for way in ways):
        return None
    return f"Kubernetes reports {reported.counts}; counted its way, the slices and claims give {ways[0]}"
