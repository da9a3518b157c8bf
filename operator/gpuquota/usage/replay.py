"""Telemetry from saved scrapes: the same figures that queries.py asks a Prometheus for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from statistics import fmean, median_low

from gpuquota.model.quantity import format_duration
from gpuquota.usage import dcgm
from gpuquota.usage.dcgm import Metric
from gpuquota.usage.metric_names import METRICS
from gpuquota.usage.scrapes import UNTIMED, Series
from gpuquota.usage.settings import UsageSettings
from gpuquota.usage.symptoms import SYMPTOMS, Symptom
from gpuquota.usage.telemetry import DeviceId, Period, PodName, PodReading, Reading, Telemetry
from gpuquota.usage.throughput import throughput_of

SampleWeights = Mapping[float, float]  # for each scrape of a card, the part of the period that it stands for


class _Clock:
    """A scrape stands for the time since the one before, unless that is too long ago."""

    def __init__(self, times: Mapping[str, set[float]], settings: UsageSettings, offset: float) -> None:
        self.times = {uuid: sorted(each - {UNTIMED}) for uuid, each in times.items()}
        self.longest = settings.step or dcgm.LOOKBACK
        gaps = [later - earlier for each in self.times.values() for earlier, later in pairwise(each)]
        self.usual_gap = median_low(gaps) if gaps else 0.0
        self.interval = min(self.usual_gap, self.longest)
        timed = [each for each in self.times.values() if each]
        self.last = max((each[-1] for each in timed), default=None)
        self.period = Period(self.last)
        if gaps and self.last is not None:
            span = self.last - min(each[0] for each in timed) + self.interval
            self.period = Period(self.last - offset, settings.window or span)

    def weights(self, uuid: str, seconds: float) -> SampleWeights:
        """Over the last `seconds` of the period."""
        times, end = self.times.get(uuid, []), self.period.end
        if end is None or not self.period.seconds:
            return dict.fromkeys(times or [UNTIMED], 1.0)
        weights = {}
        for before, moment in pairwise([float("-inf"), *times]):
            if end - seconds < moment <= end:
                gap = moment - before if moment - before <= self.longest else self.interval
                weights[moment] = min(gap, moment - (end - seconds)) / seconds
        return weights

    def current(self, uuid: str) -> float | None:
        """The card's last scrape, if that is recent."""
        end = self.period.end
        if end is None or not self.period.seconds:
            return max(self.times.get(uuid) or [UNTIMED])
        return max((each for each in self.times[uuid] if end - self.longest <= each <= end), default=None)


def _samples(series: Iterable[Series], metric: Metric, weights: SampleWeights) -> dict[float, list[float]]:
    """Valid values by time. One time has several where a card is shared, or scraped twice."""
    found = defaultdict(list)
    for each in series:
        if each.name == metric.name:
            for moment, value in zip(each.times, each.values, strict=True):
                if moment in weights and dcgm.is_valid(metric, value / each.scale):
                    found[moment].append(value / (metric.unit * each.scale))
    return found


def _activity(
    series: list[Series], device: DeviceId, weights: SampleWeights, stuck: bool = False
) -> dict[float, list[float]]:
    found: dict[float, list[float]] = {}
    if not device.instance:  # under MIG, GPU_UTIL is a false 0
        # Beside each pod's own GPU_UTIL on a time-sliced card there is one for the card, which wins.
        for replicas in (True, False):
            found |= _samples(
                (each for each in series if ("vgpu" in each.labels) == replicas), dcgm.UTIL, weights
            )
    engine = _samples(series, dcgm.ENGINE, weights)
    return engine | found if stuck else found | engine


def _peak(series: list[Series], metric: Metric, weights: SampleWeights) -> float | None:
    return max(_values(_samples(series, metric, weights)), default=None)


def _is_ratio(series: Series) -> bool:
    return series.name == dcgm.UTIL.name and series.scale != 1


def _moments(series: Iterable[Series]) -> set[float]:
    names = {metric.name for metric in dcgm.PRESENCE}
    return {moment for each in series if each.name in names for moment in each.times}


def _time(moments: Iterable[float], weights: SampleWeights) -> float:
    return min(1.0, sum(weights.get(moment, 0.0) for moment in moments))


def _mean(samples: Mapping[float, list[float]], weights: SampleWeights) -> float | None:
    total = sum(weights[moment] for moment in samples)
    return (
        sum(fmean(values) * weights[moment] for moment, values in samples.items()) / total if total else None
    )


def _values(samples: Mapping[float, list[float]]) -> Iterator[float]:
    return (value for values in samples.values() for value in values)


def _shows(symptom: Symptom, series: Series, weights: SampleWeights, seconds: float) -> bool:
    samples = _samples([series], symptom.metric, weights)
    values = [max(samples[moment]) for moment in sorted(samples)]
    if symptom.measure == "peak":
        return any(value >= symptom.limit for value in values)
    gained = sum(later - earlier if later >= earlier else later for earlier, later in pairwise(values))
    return gained > 0 and gained >= symptom.limit * (seconds if symptom.measure == "rate" else 1)


class _Replay:
    def __init__(self, series: list[Series], settings: UsageSettings, offset: float) -> None:
        self.settings = settings
        self.telemetry = Telemetry(Period(None))
        self.exporters = {dcgm.exporter_of(each.labels) for each in series if each.name in METRICS}
        self.by_device: dict[DeviceId, list[Series]] = defaultdict(list)
        times: dict[str, set[float]] = defaultdict(set)
        for each in series:
            if each.name in METRICS and (device := dcgm.identify(self.telemetry, each.labels)):
                self.by_device[device].append(each)
                times[device.uuid].update(each.times)
        self.rescale_percentages()
        self.clock = _Clock(times, settings, offset)
        self.telemetry.period = self.clock.period
        if self.clock.last is not None and any(UNTIMED in each for each in times.values()):
            self.telemetry.partial = True
            self.telemetry.note(
                "Some samples have a time and some have none. Put the time in each file's name."
            )
        if self.clock.usual_gap > self.clock.longest:
            self.telemetry.note(
                f"The scrapes are {format_duration(self.clock.usual_gap)} apart, and each counts for "
                f"{format_duration(self.clock.longest)}; the rest is unknown. --step makes each count for longer."
            )

    def rescale_percentages(self) -> None:
        peaks: dict[str, float] = {}
        for device, series in self.by_device.items():
            values = (value for each in filter(_is_ratio, series) for value in each.values)
            peak = max((value for value in values if dcgm.is_valid(dcgm.UTIL, value)), default=0.0)
            peaks[device.uuid] = max(peak, peaks.get(device.uuid, 0.0))
        percentages = dcgm.percentage_cards(peaks, self.telemetry)
        for device, series in self.by_device.items():
            if device.uuid in percentages:
                series[:] = (replace(each, scale=1) if _is_ratio(each) else each for each in series)

    def holder(self, series: Series) -> PodName | None:
        holder = dcgm.holder_of(series.labels)
        own = (
            holder is None
            or holder in self.exporters
            or re.fullmatch(self.settings.exporter_pods, holder.pod)
        )
        return None if own else holder

    def read_card(self, uuid: str, devices: list[DeviceId]) -> None:
        card, seconds = self.telemetry.cards[uuid], self.clock.period.seconds
        weights = self.clock.weights(uuid, seconds)
        series = [each for device in devices for each in self.by_device[device]]
        card.seen = _time(_moments(series), weights)
        card.xids = frozenset(int(code) for code in _values(_samples(series, dcgm.XID, weights)) if code)
        card.symptoms = frozenset(
            symptom.metric.name
            for symptom in SYMPTOMS
            for each in series
            if each.name == symptom.metric.name and _shows(symptom, each, weights, seconds)
        )
        recent = self.clock.weights(uuid, self.settings.idle_after) if seconds else {}
        for device in devices:
            self.read_device(device, weights, recent, self.clock.current(uuid))

    def read_device(
        self, device: DeviceId, weights: SampleWeights, recent: SampleWeights, last: float | None
    ) -> None:
        series, reading = self.by_device[device], self.telemetry.devices[device]
        peaks = (_peak(series, metric, weights) for metric in (dcgm.ENGINE, dcgm.UTIL))
        reading.stuck = not device.instance and dcgm.is_stuck(*peaks)
        others = (_peak(series, metric, recent) or 0 for metric in (dcgm.UTIL, *dcgm.OTHER_WORK))
        reading.other_work = any(peak >= self.settings.idle_below for peak in others)
        kinds = {(each.name, "vgpu" in each.labels) for each in series}
        both = {(dcgm.UTIL.name, True), (dcgm.UTIL.name, False)}
        reading.measures_pods = both <= kinds and (dcgm.ENGINE.name, True) not in kinds
        self.fill(reading, device, series, weights, last)
        reading.memory_free = min(_values(_samples(series, dcgm.MEMORY_FREE, weights)), default=None)
        by_holder = defaultdict(list)
        for each in series:
            if holder := self.holder(each):
                by_holder[holder].append(each)
        reading.held = _time(_moments(each for own in by_holder.values() for each in own), weights)
        for holder, own in by_holder.items():
            holding = self.telemetry.holdings[device, holder]
            self.fill(holding, device, own, weights, last)
            self.fill_recent(holding, device, own, recent)

    def fill(
        self,
        reading: Reading,
        device: DeviceId,
        series: list[Series],
        weights: SampleWeights,
        last: float | None,
    ) -> None:
        moments, activity = (
            _moments(series),
            _activity(series, device, weights, self.telemetry.devices[device].stuck),
        )
        reading.seen, reading.current = _time(moments, weights), last in moments
        reading.measured, reading.mean = _time(activity, weights), _mean(activity, weights)
        reading.peak = max(_values(activity), default=None)
        reading.sm = _mean(_samples(series, dcgm.SM, weights), weights)
        reading.memory_peak = _peak(series, dcgm.MEMORY_USED, weights)

    def fill_recent(
        self, holding: PodReading, device: DeviceId, series: list[Series], recent: SampleWeights
    ) -> None:
        activity, idle = _activity(series, device, recent), self.settings.idle_after
        holding.recent_peak = max(_values(activity), default=None)
        holding.recent_measured = _time(activity, recent)
        start = (self.clock.period.end or 0) - idle
        latest = start + idle * dcgm.START_SLACK + self.clock.interval
        holding.recent_from_start = any(start - dcgm.LOOKBACK <= each <= latest for each in _moments(series))

    def any_card_seen(self) -> float:
        if not self.clock.period.seconds:
            return 1.0
        self.clock.times[""] = sorted({moment for each in self.clock.times.values() for moment in each})
        return min(1.0, sum(self.clock.weights("", self.clock.period.seconds).values()))


def replay_telemetry(series: list[Series], settings: UsageSettings, offset: float = 0.0) -> Telemetry:
    """The period ends `offset` seconds before the last scrape."""
    replay = _Replay(series, settings, offset)
    by_card = defaultdict(list)
    for device in replay.by_device:
        by_card[device.uuid].append(device)
    for uuid, devices in by_card.items():
        replay.read_card(uuid, devices)
    telemetry, period = replay.telemetry, replay.clock.period
    telemetry.seen = replay.any_card_seen()
    if period.start is not None and period.end is not None:
        telemetry.throughput = throughput_of(_highest(series, period.start, period.end), period.start)
    return telemetry


def _highest(series: list[Series], start: float, end: float) -> Iterator[tuple[str, dcgm.Labels, float]]:
    for each in series:
        if each.name not in METRICS:
            pairs = zip(each.times, each.values, strict=True)
            if values := [value for moment, value in pairs if start < moment <= end and 0 <= value < 1e12]:
                yield each.name, each.labels, max(values)
