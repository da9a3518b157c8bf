"""PromQL for the figures of devices and pods, under every name that a metric is stored by.

Means and peaks come from every sample. How long something was there comes from a grid of moments,
because only a subquery can count a card once while several series describe it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuquota.usage import dcgm
from gpuquota.usage.dcgm import Metric
from gpuquota.usage.metric_names import StoredName, stored_names
from gpuquota.usage.promql import Grid, either, selector, tagged
from gpuquota.usage.settings import Matcher
from gpuquota.usage.symptoms import Symptom

_WHOLE_CARD = tuple(Matcher(label, "=", "") for label in dcgm.INSTANCE_LABELS)
_PER_POD, _PER_CARD = Matcher("vgpu", "!=", ""), Matcher("vgpu", "=", "")


@dataclass(frozen=True, slots=True)
class SeriesScope:
    """Which series to read, and which labels to keep."""

    by: str
    matchers: tuple[Matcher, ...]
    grid: Grid
    # The names that the server is known to have. Each further name would slow a subquery down.
    found: Mapping[Metric, Sequence[StoredName]] = field(default_factory=dict)
    # Sentinels are rare, and leaving them out is slow, so that is done only once one has been seen.
    careful: bool = False

    def where(self, *matchers: Matcher) -> "SeriesScope":
        return replace(self, matchers=(*self.matchers, *matchers))

    def names(self, *metrics: Metric) -> list[StoredName]:
        return [name for each in metrics for name in self.found.get(each) or stored_names(each)]

    def series(self, name: StoredName) -> str:
        return selector(name.name, (*self.matchers, *name.matchers))

    def values(self, name: StoredName) -> str:
        return f"({self.series(name)} {name.valid})" if self.careful else self.series(name)

    def samples(self, name: StoredName, summary: str) -> str:
        if not self.careful:
            return f"{self.series(name)}[{self.grid.window}]"
        step = f"{summary}_over_time({self.series(name)}[{self.grid.step}]) {name.valid}"
        # `* 1` drops the metric's name, as the function does, so that both sides make one series.
        return f"({step} or {self.values(name)} * 1)[{self.grid.subquery}]"

    def extreme(self, metric: Metric, which: str = "max") -> str:
        return self._over_names(
            which, metric, lambda name: f"{which}_over_time({self.samples(name, which)})", scaled=True
        )

    def mean(self, metric: Metric) -> str:
        total = self._over_names(
            "sum", metric, lambda name: f"sum_over_time({self.samples(name, 'avg')})", scaled=True
        )
        count = self._over_names("sum", metric, lambda name: f"count_over_time({self.samples(name, 'avg')})")
        return f"{total} / {count}"

    def activity(self, read: Callable[["SeriesScope", Metric], str]) -> str:
        """The engine's, or failing that GPU_UTIL's."""
        return either([read(self, dcgm.ENGINE), read(self.whole_cards(), dcgm.UTIL)])

    def whole_cards(self) -> "SeriesScope":
        """Under MIG, GPU_UTIL is a false 0."""
        return self.where(*_WHOLE_CARD)

    def device_mean(self, engine: bool = True) -> str:
        # Beside each pod's own GPU_UTIL on a time-sliced card there is one for the card, which wins.
        branches = [
            *(self._step_mean(name) for name in self.names(dcgm.ENGINE) if engine),
            *(
                self.whole_cards().where(kind)._step_mean(name)
                for kind in (_PER_CARD, _PER_POD)
                for name in self.names(dcgm.UTIL)
            ),
        ]
        return f"avg_over_time({either(branches)}[{self.grid.subquery}])"

    def present(self) -> str:
        return f"group by ({self.by}) {either(map(self.series, self.names(*dcgm.PRESENCE)))}"

    def measured(self) -> str:
        engine = map(self.values, self.names(dcgm.ENGINE))
        return f"group by ({self.by}) {either([*engine, *map(self.whole_cards().values, self.names(dcgm.UTIL))])}"

    def ever(self, span: str, metrics: Iterable[Metric] = dcgm.PRESENCE) -> str:
        """`span` is a range in brackets, and perhaps an offset."""
        return either(
            f"group by ({self.by}) (count_over_time({self.series(name)}{span}))"
            for name in self.names(*metrics)
        )

    def measures_pods(self) -> str:
        """Devices whose pods have a GPU_UTIL each, beside the card's, and no engine metric that would win."""
        span, pods = f"[{self.grid.window}]", self.where(_PER_POD)
        both = f"{pods.ever(span, [dcgm.UTIL])} and {self.where(_PER_CARD).ever(span, [dcgm.UTIL])}"
        return f"({both}) unless {pods.ever(span, [dcgm.ENGINE])}"

    def symptom(self, symptom: Symptom) -> str:
        if symptom.measure == "peak":
            return self.extreme(symptom.metric)
        function = "rate" if symptom.measure == "rate" else "increase"
        return self._over_names(
            "max", symptom.metric, lambda name: f"{function}({self.samples(name, 'max')})", scaled=True
        )

    def time_share(self, vector: str) -> str:
        return f"count_over_time(({vector})[{self.grid.subquery}]) / {self.grid.points}"

    def _step_mean(self, name: StoredName) -> str:
        """The mean over one step, so that a time with many series weighs no more than one with few."""
        # Not a sum over a count: dividing two vectors at every step grows faster than the fleet.
        mean = f"avg by ({self.by}) (avg_over_time({self.series(name)}[{self.grid.step}]))"
        if self.careful:
            mean = f"({mean} {name.valid} or max by ({self.by}) ({self.values(name)}))"
        return f"{mean} / {name.unit}"

    def _over_names(
        self, aggregate: str, metric: Metric, read: Callable[[StoredName], str], scaled: bool = False
    ) -> str:
        """A window can hold both names of a metric, each for a part of it."""
        parts = [
            f"{aggregate} by ({self.by}) ({read(name)})" + (f" / {name.unit}" if scaled else "")
            for name in self.names(metric)
        ]
        if len(parts) == 1:
            return f"({parts[0]})"
        return f"{aggregate} by ({self.by}) {either(tagged(part, 'part', str(n)) for n, part in enumerate(parts))}"
