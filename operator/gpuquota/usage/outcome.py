"""What the operator asks of a usage round, what it gets back, and how little of that status shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from gpuquota.api.usage import PolicyUsage
from gpuquota.model.findings import Finding
from gpuquota.model.quantity import format_gpus
from gpuquota.usage.estate import Estate
from gpuquota.usage.server import Server
from gpuquota.usage.settings import UsageSettings

OUT_OF_MEMORY = "usage ran out of memory. Give it more, or read less with --prometheus-filter."
STEP = 10  # percent
LEAST_COVERAGE = 0.5
_STICKY = 0.8 * STEP  # a figure near the middle of two steps must not flip between them


@dataclass(frozen=True)
class Task:
    server: Server
    settings: UsageSettings
    estate: Estate
    only_idleness: bool = False  # for reclaim


@dataclass(frozen=True, slots=True)
class Figures:
    allocated: bool
    utilisation: float | None
    coverage: float
    idle_gpus: float | None


@dataclass(frozen=True)
class UsageSummary:
    policies: Mapping[str, Figures] = field(default_factory=dict)
    namespaces: Mapping[str, Figures] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    error: str = ""
    idle: Mapping[str, bool] = field(default_factory=dict)  # by uid, of the pods that telemetry names


def coarse(figures: Figures, shown: int | None, window: str) -> PolicyUsage:
    """`shown` is the percentage that status has now."""
    if not figures.allocated:
        return PolicyUsage(state="NothingAllocated")
    if figures.utilisation is None or figures.idle_gpus is None or figures.coverage < LEAST_COVERAGE:
        return PolicyUsage(state="NoData")
    exact = figures.utilisation * 100
    percent = shown if shown is not None and abs(exact - shown) < _STICKY else round(exact / STEP) * STEP
    idle = format_gpus(Fraction(figures.idle_gpus))
    return PolicyUsage(state="Measured", utilisation_percent=percent, idle_gpus=idle, window=window)
