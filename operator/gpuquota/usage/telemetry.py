"""What telemetry says about one period, in one shape whether it came from Prometheus or from files.

Every length of time here is a fraction of the period. Activity runs from 0 to 1, and memory is in MiB.
None means unknown.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class DeviceId(NamedTuple):
    """A whole card, or one MIG instance. A new layout reuses instance numbers, so the profile counts too."""

    uuid: str
    instance: str = ""
    profile: str = ""


class PodName(NamedTuple):
    namespace: str
    pod: str


class DraDevice(NamedTuple):
    driver: str
    pool: str
    device: str


@dataclass(frozen=True, slots=True)
class Period:
    end: float | None  # None: scrapes that do not say when they were taken
    seconds: float = 0.0

    @property
    def start(self) -> float | None:
        return None if self.end is None else self.end - self.seconds

    def hours(self, gpus: float) -> float | None:
        """GPU-hours, from a mean number of GPUs."""
        return gpus * self.seconds / 3600 if self.seconds else None


@dataclass(slots=True)
class Reading:
    seen: float = 0.0
    measured: float = 0.0  # the part of `seen` with a valid activity
    mean: float | None = None
    peak: float | None = None
    sm: float | None = None
    memory_peak: float | None = None
    current: bool = False  # still reported when the period ended


@dataclass(slots=True)
class DeviceReading(Reading):
    held: float = 0.0  # by at least one pod
    memory_free: float | None = None  # the least
    dra: DraDevice | None = None
    time_sliced: bool = False  # the exporter says so
    measures_pods: bool = False  # its pods have figures of their own, and not the card's
    stuck: bool = False  # the engine's metric stayed at 0, so its figures are GPU_UTIL's
    other_work: bool = False  # a second metric reached the idle limit in the idle window

    @property
    def memory(self) -> float | None:
        if self.memory_peak is None or self.memory_free is None:
            return None
        return self.memory_peak + self.memory_free


@dataclass(slots=True)
class PodReading(Reading):
    """One pod on one device. The `recent` fields cover the idle window instead of the period."""

    recent_peak: float | None = None
    recent_measured: float = 0.0
    recent_from_start: bool = False


@dataclass(slots=True)
class CardFacts:
    node: str = ""
    node_rank: int = 0  # of the label that gave the node's name; lower is surer
    model: str = ""
    index: str = ""
    seen: float = 0.0
    xids: frozenset[int] = frozenset()
    symptoms: frozenset[str] = frozenset()  # names of metrics that passed their limit


@dataclass(slots=True)
class Throughput:
    """What kube-state-metrics says of GPU pods and Jobs."""

    pending_seconds: float | None = None  # the mean, from creation to a node
    finished_jobs: int | None = None
    job_seconds: float | None = None  # the mean


@dataclass(slots=True)
class Telemetry:
    period: Period
    seen: float = 0.0  # any card at all
    cards: dict[str, CardFacts] = field(default_factory=lambda: defaultdict(CardFacts))
    devices: dict[DeviceId, DeviceReading] = field(default_factory=lambda: defaultdict(DeviceReading))
    holdings: dict[tuple[DeviceId, PodName], PodReading] = field(
        default_factory=lambda: defaultdict(PodReading)
    )
    throughput: Throughput = field(default_factory=Throughput)
    partial: bool = False  # some data is known to be missing, so work may have gone unseen
    simulated: bool = False
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
