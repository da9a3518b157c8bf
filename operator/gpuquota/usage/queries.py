"""Telemetry from a Prometheus, in a number of queries that does not depend on the size of the fleet.

Means and peaks come from every sample. How long something was there comes from a grid of moments,
because only a subquery can count a card once while several series describe it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from gpuquota.usage import dcgm
from gpuquota.usage.dcgm import Labels, Metric
from gpuquota.usage.prometheus import Prometheus, QueryError
from gpuquota.usage.promql import Grid, duration, either, selector
from gpuquota.usage.settings import DEFAULT_WINDOW, Matcher, UsageSettings
from gpuquota.usage.symptoms import SYMPTOMS, Symptom
from gpuquota.usage.telemetry import Period, PodName, Reading, Telemetry
from gpuquota.usage.throughput import throughput_queries

_WHOLE_CARD = Matcher("GPU_I_ID", "=", "")  # under MIG, GPU_UTIL is a false 0
_CARD = ", ".join(dcgm.UUID_LABELS)
_DEVICE = ", ".join(dcgm.DEVICE_LABELS)
_IDENTITY = ", ".join([_DEVICE, "modelName", "gpu", *dcgm.NODE_LABELS, *dcgm.DRA_LABELS])


@dataclass(frozen=True, slots=True)
class _Scope:
    """Which series to read, and which labels to keep."""

    by: str
    matchers: tuple[Matcher, ...]
    grid: Grid
    # Sentinels are rare, and leaving them out is slow, so that is done only once one has been seen.
    careful: bool = False

    def where(self, *matchers: Matcher) -> "_Scope":
        return replace(self, matchers=(*self.matchers, *matchers))

    def series(self, metric: Metric) -> str:
        return selector(metric.name, (*self.matchers, *([_WHOLE_CARD] if metric is dcgm.UTIL else [])))

    def values(self, metric: Metric) -> str:
        return f"({self.series(metric)} {_valid(metric)})" if self.careful else self.series(metric)

    def samples(self, metric: Metric, summary: str) -> str:
        if not self.careful:
            return f"{self.series(metric)}[{self.grid.window}]"
        step = f"{summary}_over_time({self.series(metric)}[{self.grid.step}]) {_valid(metric)}"
        # `* 1` drops the metric's name, as the function does, so that both sides make one series.
        return f"({step} or {self.values(metric)} * 1)[{self.grid.subquery}]"

    def extreme(self, metric: Metric, which: str = "max") -> str:
        return f"{which} by ({self.by}) ({which}_over_time({self.samples(metric, which)})) / {metric.unit:g}"

    def mean(self, metric: Metric) -> str:
        return f"{self._ratio(self.samples(metric, 'avg'))} / {metric.unit:g}"

    def step_mean(self, metric: Metric) -> str:
        """The mean over one step, so that a time with many series weighs no more than one with few."""
        # Not a sum over a count: dividing two vectors at every step grows faster than the fleet.
        mean = f"avg by ({self.by}) (avg_over_time({self.series(metric)}[{self.grid.step}]))"
        if self.careful:
            mean = f"({mean} {_valid(metric)} or max by ({self.by}) ({self.values(metric)}))"
        return f"{mean} / {metric.unit:g}"

    def present(self) -> str:
        names = Matcher("__name__", "=~", "|".join(metric.name for metric in dcgm.PRESENCE))
        return f"group by ({self.by}) ({selector('', (names, *self.matchers))})"

    def measured(self) -> str:
        return _activity(lambda metric: f"group by ({self.by}) ({self.values(metric)})")

    def ever(self, span: str) -> str:
        """`span` is a range in brackets, and perhaps an offset."""
        counts = (f"count_over_time({selector(each.name, self.matchers)}{span})" for each in dcgm.PRESENCE)
        return either(f"group by ({self.by}) ({each})" for each in counts)

    def time_share(self, vector: str) -> str:
        return f"count_over_time(({vector})[{self.grid.subquery}]) / {self.grid.points}"

    def _ratio(self, samples: str) -> str:
        return (
            f"sum by ({self.by}) (sum_over_time({samples})) / sum by ({self.by}) (count_over_time({samples}))"
        )


def _valid(metric: Metric) -> str:
    return f">= 0 <= {metric.highest:g}"


def _activity(read: Callable[[Metric], str]) -> str:
    return either(map(read, (dcgm.ENGINE, dcgm.UTIL)))


def _device_mean(scope: _Scope) -> str:
    # Beside each pod's own GPU_UTIL on a time-sliced card there is one for the card, which wins.
    card_only = scope.where(Matcher("vgpu", "=", "")).step_mean(dcgm.UTIL)
    replicas = scope.where(Matcher("vgpu", "!=", "")).step_mean(dcgm.UTIL)
    return (
        f"avg_over_time({either([scope.step_mean(dcgm.ENGINE), card_only, replicas])}[{scope.grid.subquery}])"
    )


def _symptom(scope: _Scope, symptom: Symptom) -> str:
    if symptom.measure == "peak":
        return scope.extreme(symptom.metric)
    function = "rate" if symptom.measure == "rate" else "increase"
    gained = f"{function}({scope.samples(symptom.metric, 'max')})"
    return f"max by ({scope.by}) ({gained}) / {symptom.metric.unit:g}"


class _Reader:
    def __init__(self, prometheus: Prometheus, settings: UsageSettings, end: float) -> None:
        self.prometheus, self.settings, self.end = prometheus, settings, end
        self.seconds = settings.window or DEFAULT_WINDOW
        self.telemetry = Telemetry(Period(end, self.seconds))
        self.devices = _Scope(_DEVICE, settings.filters, Grid.of(end, self.seconds, settings.step))
        self.cards = replace(self.devices, by=_CARD)
        self.exporters: set[PodName] = set()

    def rows(self, expression: str) -> list[tuple[Labels, float]]:
        return [(row.metric, float(row.value[1])) for row in self.prometheus.query(expression, self.end)]

    def valid_rows(
        self, scope: _Scope, build: Callable[[_Scope], str], highest: float
    ) -> tuple[list[tuple[Labels, float]], _Scope]:
        """Also gives back the scope, made careful if it had to be."""
        rows = self.rows(build(scope))
        if not scope.careful and not all(0 <= value <= highest for _, value in rows):
            return self.valid_rows(replace(scope, careful=True), build, highest)
        return [row for row in rows if 0 <= row[1] <= highest], scope

    def holders(self, build: Callable[[_Scope], str]) -> Callable[[_Scope], str]:
        """The same, for each pod on each device, under whichever labels name the pod."""

        def for_holders(scope: _Scope) -> str:
            branches = []
            for namespace, pod in dcgm.HOLDER_LABELS:
                named = scope.where(Matcher(pod, "!=", ""), Matcher(pod, "!~", self.settings.exporter_pods))
                branches.append(build(replace(named, by=f"{_DEVICE}, {namespace}, {pod}")))
                scope = scope.where(Matcher(pod, "=", ""))
            return either(branches)

        return for_holders

    def store(self, field: str, rows: list[tuple[Labels, float]]) -> None:
        """A row is about a holding if it names a pod. Two rows about one thing are two scrapes of it."""
        for labels, value in rows:
            device, holder = dcgm.device_of(labels), dcgm.holder_of(labels)
            if device is None or holder in self.exporters:
                continue
            reading: Reading = (
                self.telemetry.holdings[device, holder] if holder else self.telemetry.devices[device]
            )
            before = getattr(reading, field)
            setattr(reading, field, value > 0 if isinstance(before, bool) else max(value, before or 0.0))

    def read(self, field: str, scope: _Scope, build: Callable[[_Scope], str], highest: float = 2) -> _Scope:
        rows, scope = self.valid_rows(scope, build, highest)
        self.store(field, rows)
        return scope

    @contextmanager
    def optional(self, what: str) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            self.telemetry.note(f"{what} is unknown: {error}")

    def read_fleet(self) -> None:
        holder_labels = (label for pair in dcgm.HOLDER_LABELS for label in pair)
        every = ", ".join([_IDENTITY, *holder_labels])
        for labels, _ in self.rows(replace(self.devices, by=every).ever(f"[{self.devices.grid.window}]")):
            self.exporters.update(filter(None, [dcgm.exporter_of(labels)]))
            dcgm.identify(self.telemetry, labels)

    def read_time(self) -> None:
        devices, holders = self.devices, self.holders(_Scope.present)(self.devices)
        for labels, value in self.rows(devices.time_share(self.cards.present())):
            if device := dcgm.device_of(labels):
                card = self.telemetry.cards[device.uuid]
                card.seen = max(card.seen, value)
        self.store("seen", self.rows(devices.time_share(devices.present())))
        self.store("seen", self.rows(devices.time_share(holders)))
        self.store("held", self.rows(devices.time_share(f"group by ({_DEVICE}) {holders}")))
        self.store("current", self.rows(devices.present()))
        self.store("current", self.rows(holders))
        self.telemetry.seen = max((card.seen for card in self.telemetry.cards.values()), default=0.0)

    def read_activity(self) -> None:
        peak = self.holders(lambda scope: _activity(scope.extreme))

        def measured(scope: _Scope) -> str:
            return scope.time_share(self.holders(_Scope.measured)(scope))

        scope = self.read("peak", self.devices, lambda scope: _activity(scope.extreme))
        scope = self.read("mean", scope, _device_mean)
        self.read("measured", scope, lambda scope: scope.time_share(scope.measured()))
        self.read("mean", scope, self.holders(lambda scope: _activity(scope.mean)))
        self.read("peak", scope, peak)
        self.read("measured", scope, measured)

        idle = self.settings.idle_after
        if idle == self.seconds:
            for holding in self.telemetry.holdings.values():
                holding.recent_peak, holding.recent_measured = holding.peak, holding.measured
        else:
            recent = self.read("recent_peak", replace(scope, grid=Grid.of(self.end, idle)), peak)
            self.read("recent_measured", recent, measured)
        slack = idle * dcgm.START_SLACK
        span = f"[{duration(slack + dcgm.LOOKBACK)}] offset {duration(idle - slack)}"
        self.read("recent_from_start", scope, self.holders(lambda scope: scope.ever(span)))

    def read_details(self) -> None:
        def sm(scope: _Scope) -> str:
            return scope.mean(dcgm.SM)

        def used(scope: _Scope) -> str:
            return scope.extreme(dcgm.MEMORY_USED)

        with self.optional("SM activity"):
            self.read("sm", self.read("sm", self.devices, sm), self.holders(sm))
        with self.optional("Memory"):
            most = dcgm.MEMORY_USED.highest
            self.read(
                "memory_peak", self.read("memory_peak", self.devices, used, most), self.holders(used), most
            )
            self.read("memory_free", self.devices, lambda scope: scope.extreme(dcgm.MEMORY_FREE, "min"), most)

    def read_health(self) -> None:
        with self.optional("The cards' health"):
            # The metric holds the last code only, so a later, harmless one must not hide it, nor a higher one.
            series = f"{self.cards.series(dcgm.XID)}[{self.cards.grid.window}]"
            codes = (
                f"{which}_over_time({series}) > 0 {_valid(dcgm.XID)}" for which in ("max", "min", "last")
            )
            for labels, _ in self.rows(
                either(f'count_values by ({_IDENTITY}) ("xid", {each})' for each in codes)
            ):
                if device := dcgm.identify(self.telemetry, labels):
                    self.telemetry.cards[device.uuid].xids |= {int(float(labels["xid"]))}
            for symptom in SYMPTOMS:
                self.read_symptom(symptom)

    def read_symptom(self, symptom: Symptom) -> None:
        highest = {"peak": symptom.metric.highest, "growth": 1e6, "rate": 2}[symptom.measure]
        rows, _ = self.valid_rows(
            replace(self.cards, by=_IDENTITY),
            lambda scope: f"{_symptom(scope, symptom)} >= {symptom.limit:g}",
            highest,
        )
        for labels, _value in rows:
            if device := dcgm.identify(self.telemetry, labels):
                self.telemetry.cards[device.uuid].symptoms |= {symptom.metric.name}

    def read_throughput(self) -> None:
        # With a fleet that comes and goes, no one card tells how much of the period has telemetry.
        for _, value in self.rows(self.cards.time_share(replace(self.cards, by="").present())):
            self.telemetry.seen = value
        with self.optional("What kube-state-metrics says"):
            for field, expression in throughput_queries(
                self.end, self.seconds, self.settings.filters
            ).items():
                for _, value in self.rows(expression):
                    setattr(
                        self.telemetry.throughput, field, int(value) if field == "finished_jobs" else value
                    )


def query_telemetry(
    prometheus: Prometheus, settings: UsageSettings, end: float, throughput: bool = False
) -> Telemetry:
    prometheus.warnings = []
    reader = _Reader(prometheus, settings, round(end, 3))
    reader.read_fleet()
    if reader.telemetry.cards:
        reader.read_time()
        reader.read_activity()
        reader.read_details()
    reader.read_health()
    if throughput:
        reader.read_throughput()
    for warning in prometheus.warnings:
        reader.telemetry.partial = True
        reader.telemetry.note(f"{prometheus.server.name} gave a partial answer: {warning}")
    return reader.telemetry
