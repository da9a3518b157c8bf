"""The names under which a metric can be stored: old or new, and as a collector may have changed it."""

from dataclasses import dataclass

from gpuquota.usage import dcgm
from gpuquota.usage.dcgm import Metric
from gpuquota.usage.settings import Matcher
from gpuquota.usage.symptoms import SYMPTOMS

METRICS = {
    metric.name: metric
    for metric in (
        *(*dcgm.PRESENCE, *dcgm.OTHER_WORK, dcgm.MEMORY_FREE, dcgm.XID),
        *(each.metric for each in SYMPTOMS),
    )
}
# OpenTelemetry's collector adds `_total` to a counter. The exporter types these as counters.
_COUNTERS = {each.metric for each in SYMPTOMS if each.measure != "peak"}


@dataclass(frozen=True, slots=True)
class StoredName:
    metric: Metric
    name: str
    scale: float  # a value under this name, over the same under the metric's own
    matchers: tuple[Matcher, ...] = ()  # the series that have this scale

    @property
    def unit(self) -> str:
        return f"{self.metric.unit * self.scale:.12g}"

    @property
    def valid(self) -> str:
        """PromQL that leaves sentinels out."""
        return f">= 0 <= {self.metric.highest * self.scale:.12g}"

    @property
    def may_be_percentage(self) -> bool:
        return self.metric is dcgm.UTIL and self.scale != 1


def stored_names(metric: Metric) -> list[StoredName]:
    """The usual ones. Each is asked for by name, since Google's Prometheus refuses a pattern for names."""
    counter = metric in _COUNTERS or metric.name.endswith("_TOTAL")
    return [
        StoredName(metric, spelling, scale)
        for name, scale in metric.names.items()
        for ending in ["", *(["_total"] if counter else [])]
        for spelling in (name + ending, name.lower() + ending)
    ]


_BY_UPPER_CASE = {
    name + ending: (metric, scale)
    for metric in METRICS.values()
    for name, scale in metric.names.items()
    for ending in ("", "_TOTAL")
}


def recognise(name: str) -> StoredName | None:
    """In any letter case."""
    found = _BY_UPPER_CASE.get(name.upper())
    return StoredName(found[0], name, found[1]) if found else None
