"""Telemetry from a Prometheus, in a number of queries that does not depend on the size of the fleet."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from gpuquota.usage import dcgm
from gpuquota.usage.dcgm import Labels, Metric
from gpuquota.usage.expressions import SeriesScope
from gpuquota.usage.metric_names import StoredName, recognise, stored_names
from gpuquota.usage.prometheus import Prometheus, PrometheusError, QueryError, number_in
from gpuquota.usage.promql import Grid, duration, either, selector, tagged
from gpuquota.usage.settings import DEFAULT_WINDOW, Matcher, UsageSettings
from gpuquota.usage.symptoms import SYMPTOMS, Symptom
from gpuquota.usage.telemetry import DeviceId, Period, PodName, Reading, Telemetry
from gpuquota.usage.throughput import throughput_queries

_CARD = ", ".join(dcgm.UUID_LABELS)
_DEVICE = ", ".join(dcgm.DEVICE_LABELS)
_IDENTITY = ", ".join([_DEVICE, *dcgm.MODEL_LABELS, "gpu", *dcgm.NODE_LABELS, *dcgm.DRA_LABELS])
_MOST_UNANSWERED = 3  # optional queries that may time out before the rest are given up

LabelledValues = list[tuple[Labels, float]]


class _Reader:
    def __init__(self, prometheus: Prometheus, settings: UsageSettings, end: float) -> None:
        self.prometheus, self.settings, self.end = prometheus, settings, end
        self.seconds = settings.window or DEFAULT_WINDOW
        self.telemetry = Telemetry(Period(end, self.seconds))
        self.found: dict[Metric, list[StoredName]] = {}
        grid = Grid.of(end, self.seconds, settings.step)
        self.devices = SeriesScope(_DEVICE, settings.filters, grid, self.found)
        self.cards = replace(self.devices, by=_CARD)
        self.recent = replace(self.devices, grid=Grid.of(end, settings.idle_after))
        # As far back as any query looks.
        self.longest = max(self.seconds, settings.idle_after) + dcgm.LOOKBACK
        self.exporters: set[PodName] = set()
        self.unanswered = 0
        self.incomplete: PrometheusError | None = None  # why an optional query has no answer

    def rows(self, expression: str) -> LabelledValues:
        if self.unanswered >= _MOST_UNANSWERED:
            raise PrometheusError(f"{self.prometheus.server.name} did not answer the queries before it.")
        return [(row.metric, row.number) for row in self.prometheus.query(expression, self.end)]

    def counted_rows(self, expression: str) -> LabelledValues:
        """For counts and lengths of time. No sample can make one NaN, so that means a faulty server."""
        rows = self.rows(expression)
        numbers = [row for row in rows if 0 <= row[1] < math.inf]
        if len(numbers) < len(rows):
            self.telemetry.partial = True
            self.telemetry.note(
                f"{self.prometheus.server.name} gave values that are no numbers; they are left out."
            )
        return numbers

    def valid_rows(
        self, scope: SeriesScope, build: Callable[[SeriesScope], str], highest: float
    ) -> tuple[LabelledValues, SeriesScope]:
        """Also gives back the scope, made careful if it had to be."""
        rows = self.rows(build(scope))
        if not scope.careful and not all(0 <= value <= highest for _, value in rows):
            return self.valid_rows(replace(scope, careful=True), build, highest)
        return [row for row in rows if 0 <= row[1] <= highest], scope

    def holders(self, build: Callable[[SeriesScope], str]) -> Callable[[SeriesScope], str]:
        """The same, for each pod on each device, under whichever labels name the pod."""

        def for_holders(scope: SeriesScope) -> str:
            branches = []
            for namespace, pod in dcgm.HOLDER_LABELS:
                named = scope.where(Matcher(pod, "!=", ""), Matcher(pod, "!~", self.settings.exporter_pods))
                branches.append(build(replace(named, by=f"{_DEVICE}, {namespace}, {pod}")))
                scope = scope.where(Matcher(pod, "=", ""))
            return either(branches)

        return for_holders

    def store(self, field: str, rows: LabelledValues) -> None:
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

    def read(
        self, field: str, scope: SeriesScope, build: Callable[[SeriesScope], str], highest: float = 2
    ) -> SeriesScope:
        rows, scope = self.valid_rows(scope, build, highest)
        self.store(field, rows)
        return scope

    @contextmanager
    def optional(self, what: str) -> Iterator[None]:
        try:
            yield
        except PrometheusError as error:
            self.incomplete = error
            self.unanswered += not isinstance(error, QueryError)
            self.telemetry.note(f"{what} is unknown: {error}")

    def find_names(self) -> None:
        """Which names the server has for the metrics that every subquery reads."""
        span = f"[{duration(self.longest)}]"
        there = (
            tagged(f"group(count_over_time({self.devices.series(name)}{span}))", "name", name.name)
            for name in self.devices.names(*dcgm.PRESENCE)
        )
        names = [labels.get("name", "") for labels, _ in self.rows(either(there))]
        if not names:
            # Perhaps in an unusual letter case. A server may refuse to look.
            anything = selector("", (Matcher("__name__", "=~", "(?i)dcgm_fi_.+"), *self.settings.filters))
            with suppress(QueryError):
                rows = self.rows(f"group by (__name__) (last_over_time({anything}{span}))")
                names = [labels.get("__name__", "") for labels, _ in rows]
        for name in filter(None, map(recognise, sorted(names))):
            self.found.setdefault(name.metric, []).append(name)
        for metric in dcgm.PRESENCE:
            self.found.setdefault(metric, stored_names(metric)[:1])

    def read_fleet(self) -> None:
        holder_labels = (label for pair in dcgm.HOLDER_LABELS for label in pair)
        every = ", ".join([_IDENTITY, "vgpu", *holder_labels])
        for labels, _ in self.rows(replace(self.devices, by=every).ever(f"[{self.devices.grid.window}]")):
            self.exporters.update(filter(None, [dcgm.exporter_of(labels)]))
            dcgm.identify(self.telemetry, labels)

    def rescale_percentages(self) -> None:
        ratios = [name for name in self.found[dcgm.UTIL] if name.may_be_percentage]
        if not ratios:
            return
        percentages = [replace(name, scale=1) for name in ratios]
        scope = replace(self.cards, grid=Grid.of(self.end, self.longest), found={dcgm.UTIL: percentages})
        rows, _ = self.valid_rows(
            scope, lambda scope: f"{scope.extreme(dcgm.UTIL)} * 100 > 0", dcgm.UTIL.highest
        )
        peaks = {dcgm.first_label(labels, dcgm.UUID_LABELS): peak for labels, peak in rows}
        cards = dcgm.percentage_cards(peaks, self.telemetry)
        if not cards:
            return
        # The shorter list of cards is spelt out. That is empty unless the fleet has both kinds.
        listed, rest = (percentages, ratios) if 2 * len(cards) <= len(peaks) else (ratios, percentages)
        uuids = "|".join(map(re.escape, sorted(cards if listed is percentages else peaks.keys() - cards)))
        among = tuple(Matcher(label, "=~", f"{uuids}|") for label in dcgm.UUID_LABELS)
        outside = tuple(Matcher(label, "!~", uuids) for label in dcgm.UUID_LABELS if uuids)
        self.found[dcgm.UTIL] = [
            *(name for name in self.found[dcgm.UTIL] if name not in ratios),
            *(replace(name, matchers=among) for name in listed if uuids),
            *(replace(name, matchers=outside) for name in rest),
        ]

    def read_time(self) -> None:
        devices, holders = self.devices, self.holders(SeriesScope.present)(self.devices)
        for labels, value in self.counted_rows(devices.time_share(self.cards.present())):
            if device := dcgm.device_of(labels):
                card = self.telemetry.cards[device.uuid]
                card.seen = max(card.seen, value)
        self.store("seen", self.counted_rows(devices.time_share(devices.present())))
        self.store("seen", self.counted_rows(devices.time_share(holders)))
        self.store("held", self.counted_rows(devices.time_share(f"group by ({_DEVICE}) {holders}")))
        self.store("current", self.counted_rows(devices.present()))
        self.store("current", self.counted_rows(holders))
        self.telemetry.seen = max((card.seen for card in self.telemetry.cards.values()), default=0.0)

    def read_activity(self) -> None:
        peak = self.holders(lambda scope: scope.activity(SeriesScope.extreme))

        def measured(scope: SeriesScope) -> str:
            return scope.time_share(self.holders(SeriesScope.measured)(scope))

        scope = self.read("peak", self.devices, lambda scope: scope.activity(SeriesScope.extreme))
        scope = self.read("mean", scope, SeriesScope.device_mean)
        self.read("measured", scope, lambda scope: scope.time_share(scope.measured()))
        self.read("mean", scope, self.holders(lambda scope: scope.activity(SeriesScope.mean)))
        self.read("peak", scope, peak)
        self.read("measured", scope, measured)

        idle = self.settings.idle_after
        if idle == self.seconds:
            for holding in self.telemetry.holdings.values():
                holding.recent_peak, holding.recent_measured = holding.peak, holding.measured
        else:
            recent = self.read("recent_peak", replace(scope, grid=self.recent.grid), peak)
            self.read("recent_measured", recent, measured)
        slack = idle * dcgm.START_SLACK
        span = f"[{duration(slack + dcgm.LOOKBACK)}] offset {duration(idle - slack)}"
        self.read("recent_from_start", scope, self.holders(lambda scope: scope.ever(span)))

    def device_values(
        self, scope: SeriesScope, build: Callable[[SeriesScope], str], highest: float = 2
    ) -> dict[DeviceId, float]:
        values: dict[DeviceId, float] = {}
        for labels, value in self.valid_rows(scope, build, highest)[0]:
            if (device := dcgm.device_of(labels)) and device in self.telemetry.devices:
                values[device] = max(value, values.get(device, 0.0))
        return values

    def read_second_opinion(self) -> None:
        """What GPU_UTIL says of the devices whose engine shows no work."""

        def peak(scope: SeriesScope) -> str:
            return scope.extreme(dcgm.UTIL)

        devices, peaks = self.telemetry.devices, self.device_values(self.devices, peak)
        recent = peaks if self.settings.idle_after == self.seconds else self.device_values(self.recent, peak)
        for device, reading in devices.items():
            reading.stuck = not device.instance and dcgm.is_stuck(reading.peak, peaks.get(device))
            reading.other_work = recent.get(device, 0) >= self.settings.idle_below
        if not any(each.stuck for each in devices.values()):
            return
        for field, build in (
            ("peak", peak),
            ("peak", self.holders(peak)),
            ("mean", lambda scope: scope.device_mean(engine=False)),
            ("mean", self.holders(lambda scope: scope.mean(dcgm.UTIL))),
        ):
            rows, _ = self.valid_rows(self.devices, build, 2)
            known = ((row, devices.get(about)) for row in rows if (about := dcgm.device_of(row[0])))
            self.store(field, [row for row, reading in known if reading and reading.stuck])

    def busy_devices(self, metrics: Sequence[Metric]) -> Iterable[DeviceId]:
        def busy(scope: SeriesScope) -> str:
            return either(f"{scope.extreme(each)} >= {self.settings.idle_below:g}" for each in metrics)

        return self.device_values(self.recent, busy, max(each.highest / each.unit for each in metrics))

    def read_other_work(self) -> None:
        devices = self.telemetry.devices
        with self.optional("Whether other engines, such as the video encoder, were busy"):
            for device in self.busy_devices(dcgm.OTHER_WORK):
                devices[device].other_work = True
        if any(each.time_sliced for each in devices.values()):
            with self.optional("Whether time-sliced pods have figures of their own"):
                for device in self.device_values(self.devices, SeriesScope.measures_pods):
                    devices[device].measures_pods = True

    def read_details(self) -> None:
        def sm(scope: SeriesScope) -> str:
            return scope.mean(dcgm.SM)

        def used(scope: SeriesScope) -> str:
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
        with self.optional("The cards' health (XID errors)"):
            # The metric holds the last code only, so a later, harmless one must not hide it, nor a higher one.
            codes = (
                f"{which}_over_time({self.cards.series(name)}[{self.cards.grid.window}]) > 0 {name.valid}"
                for name in self.cards.names(dcgm.XID)
                for which in ("max", "min", "last")
            )
            for labels, _ in self.rows(
                either(f'count_values by ({_IDENTITY}) ("xid", {each})' for each in codes)
            ):
                code = number_in(labels.get("xid"))
                if dcgm.is_valid(dcgm.XID, code) and (device := dcgm.identify(self.telemetry, labels)):
                    self.telemetry.cards[device.uuid].xids |= {int(code)}
        for symptom in SYMPTOMS:
            with self.optional(f"The cards' health ({symptom.metric.name})"):
                self.read_symptom(symptom)

    def read_symptom(self, symptom: Symptom) -> None:
        highest = {"peak": symptom.metric.highest, "growth": 1e6, "rate": 2}[symptom.measure]
        rows, _ = self.valid_rows(
            replace(self.cards, by=_IDENTITY),
            lambda scope: f"{scope.symptom(symptom)} >= {symptom.limit:g}",
            highest,
        )
        for labels, _value in rows:
            if device := dcgm.identify(self.telemetry, labels):
                self.telemetry.cards[device.uuid].symptoms |= {symptom.metric.name}

    def read_essentials(self) -> None:
        self.find_names()
        self.read_fleet()
        if self.telemetry.cards:
            self.rescale_percentages()
            self.read_time()
            self.read_activity()
            self.read_second_opinion()

    def read_any_card_seen(self) -> None:
        # With a fleet that comes and goes, no one card tells how much of the period has telemetry.
        for _, value in self.counted_rows(self.cards.time_share(replace(self.cards, by="").present())):
            self.telemetry.seen = value

    def read_throughput(self) -> None:
        for field, expression in throughput_queries(self.end, self.seconds, self.settings.filters).items():
            with self.optional("What kube-state-metrics says"):
                for value in filter(math.isfinite, (value for _, value in self.rows(expression))):
                    setattr(
                        self.telemetry.throughput, field, int(value) if field == "finished_jobs" else value
                    )


def query_activity(prometheus: Prometheus, settings: UsageSettings, end: float) -> Telemetry:
    """All that bears on idleness, for a decision to stop something. Any doubt about the answers raises."""
    prometheus.warnings = []
    reader = _Reader(prometheus, settings, round(end, 3))
    reader.read_essentials()
    devices = reader.telemetry.devices
    if devices:
        reader.read_other_work()
    if any(each.measures_pods for each in devices.values()):
        # The card's other work may be a neighbour's. But a pod's own figure leaves out video, so that may be its own.
        video = set(reader.busy_devices(dcgm.VIDEO))
        for device, reading in devices.items():
            reading.other_work = device in video if reading.measures_pods else reading.other_work
    if reader.incomplete:
        raise reader.incomplete
    if prometheus.warnings or reader.telemetry.partial:
        raise PrometheusError(f"{prometheus.server.name} gave a partial answer.")
    return reader.telemetry


def query_telemetry(
    prometheus: Prometheus, settings: UsageSettings, end: float, throughput: bool = False
) -> Telemetry:
    prometheus.warnings = []
    reader = _Reader(prometheus, settings, round(end, 3))
    reader.read_essentials()
    if throughput:
        reader.read_any_card_seen()
    # The rest is optional.
    if reader.telemetry.cards:
        reader.read_other_work()
        reader.read_details()
    reader.read_health()
    if throughput:
        reader.read_throughput()
    for warning in prometheus.warnings:
        reader.telemetry.partial = True
        reader.telemetry.note(f"{prometheus.server.name} gave a partial answer: {warning}")
    return reader.telemetry
