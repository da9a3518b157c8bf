"""Figures as people read them. What is not known says so."""

from gpuquota.model.meta import Json
from gpuquota.model.quantity import format_duration
from gpuquota.model.wording import UNKNOWN
from gpuquota.usage.compare import Figure

SHARED_CARD = "* The figures of a shared card as a whole. The exporter does not say which pod did the work."


def percent(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio * 100:.1f}%"


def utilisation(row: Json) -> str:
    return percent(row["utilisation"]) + ("*" if row.get("sharedCardFigures") else "")


def whole_percent(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio:.0%}"


def number(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    if 0 < amount < 0.01:
        return "<0.01"
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.2f}".rstrip("0").rstrip(".")


def money(amount: float | None) -> str:
    return UNKNOWN if amount is None else f"{amount:,.2f}"


def memory(row: Json) -> str:
    peak, size = row["memoryPeakMiB"], row["memoryMiB"]
    return UNKNOWN if peak is None else f"{peak / 1024:.0f}{f'/{size / 1024:.0f}' if size else ''}Gi"


def figure(kind: Figure, value: float | None) -> str:
    if kind.unit == "seconds":
        return UNKNOWN if value is None else format_duration(value)
    return {"ratio": percent, "money": money, "number": number}[kind.unit](value)


def period(data: Json) -> str:
    seconds, end = data["period"]["seconds"], data["period"]["end"]
    if seconds:
        return f"The {format_duration(seconds + 0.5)} to {end}"
    return f"One moment, {end}" if end else "Scrapes with no time"
