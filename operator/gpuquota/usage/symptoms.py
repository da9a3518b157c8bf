"""The signs of a failing card. A new sign is a row here."""

from dataclasses import dataclass
from typing import Literal

from gpuquota.model.findings import Severity
from gpuquota.usage.dcgm import Metric, dcgm_metric

# XIDs that point at the card. Those that an application can cause (13, 31, 43, 45, 68, 109) are left out.
HARDWARE_XIDS = {
    48: "double-bit ECC error",
    62: "micro-controller halt",
    63: "memory row remapped",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    92: "many single-bit ECC errors",
    94: "contained ECC error",
    95: "uncontained ECC error",
    119: "GSP timeout",
    120: "GSP error",
    140: "unrecovered ECC error",
    143: "failed to initialise",
}


@dataclass(frozen=True, slots=True)
class Symptom:
    metric: Metric
    # peak: the highest value. growth: what a counter gained. rate: that, by the second, in the metric's unit.
    measure: Literal["peak", "growth", "rate"]
    limit: float  # the least that counts
    text: str
    severity: Severity = Severity.WARNING


def _count(old: str, new: str) -> Metric:
    return dcgm_metric(old, new, 2e9)


def _throttling(cause: str) -> Metric:
    """Nanoseconds under the old name, and seconds under the new."""
    new = f"DEV_GPU_{cause}_THROTTLE_SECONDS_TOTAL"
    return dcgm_metric(f"DEV_{cause}_VIOLATION", new, 9e18, unit=1e9, scale=1e-9)


def _temperature(part: str) -> Metric:
    return dcgm_metric(f"DEV_{part}_TEMP", f"DEV_{part}_TEMP_CELSIUS", 200)


SYMPTOMS = (
    Symptom(
        _count("DEV_ECC_DBE_VOL_TOTAL", ""), "peak", 1, "has had uncorrectable ECC errors", Severity.ERROR
    ),
    Symptom(
        _count("DEV_ROW_REMAP_FAILURE", "DEV_ROW_REMAP_FAILED"),
        "peak",
        1,
        "could not remap a bad memory row",
        Severity.ERROR,
    ),
    Symptom(
        _count("DEV_UNCORRECTABLE_REMAPPED_ROWS", "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL"),
        "growth",
        0.5,
        "remapped memory after an uncorrectable error",
        Severity.ERROR,
    ),
    Symptom(_throttling("THERMAL"), "rate", 0.01, "was throttled by heat for 1% of the time or more"),
    # A busy, healthy card meets its power cap now and then.
    Symptom(_throttling("POWER"), "rate", 0.25, "was throttled by power for 25% of the time or more"),
    Symptom(_temperature("GPU"), "peak", 90, "reached 90 °C"),
    Symptom(_temperature("MEMORY"), "peak", 95, "had memory at 95 °C"),
)
