"""The report of hours as a table, and as CSV."""

from collections.abc import Callable, Sequence

import click

from gpuquota.cli.output import print_table
from gpuquota.ledger.report import BY_LABEL, GROUPINGS, Question
from gpuquota.model.meta import Json
from gpuquota.model.wording import UNKNOWN
from gpuquota.usage.sheet import csv_table
from gpuquota.usage.wording import money

_FIGURES = ("gpuHours", "heldGPUHours", "estimatedGPUHours", "repeatedGPUHours", "cost")
_FLEET_FIGURES = {
    "fleetGPUHours": "gpuHours",
    "fleetUnheldGPUHours": "unheldGPUHours",
    "fleetUnknownGPUHours": "unknownGPUHours",
}
_NONE = "(none)"
_FLEET_COLUMNS = (("Fleet GPU-hours", "gpuHours"), ("Held", "heldGPUHours"), ("Unheld", "unheldGPUHours"))

ReportColumn = tuple[str, str, Callable[[float | None], str]]  # heading, key and format


def hours(amount: float | None) -> str:
    """A few seconds never read as nothing."""
    if amount is None:
        return UNKNOWN
    return f"{amount:.6f}".rstrip("0") if 0 < abs(amount) < 0.01 else f"{amount:,.2f}"


def figure_columns(data: Json, question: Question, wide: bool) -> Sequence[ReportColumn]:
    """Those that say something."""
    rows = data["rows"]
    optional = {
        ("Held", "heldGPUHours"): any(row["heldGPUHours"] != row["gpuHours"] for row in rows),
        ("Estimated", "estimatedGPUHours"): any(row["estimatedGPUHours"] for row in rows),
        ("Repeated", "repeatedGPUHours"): any(row["repeatedGPUHours"] for row in rows),
    }
    columns = [("GPU-hours", "gpuHours"), *(each for each, is_used in optional.items() if wide or is_used)]
    return [(*each, hours) for each in columns] + [("Cost", "cost", money)] * bool(question.price)


def fleet_columns(fleet: Json, question: Question) -> Sequence[ReportColumn]:
    columns = [*_FLEET_COLUMNS, *[("Unknown", "unknownGPUHours")] * bool(fleet["unknownGPUHours"])]
    costs = [("Cost", "cost", money), ("Unheld cost", "unheldCost", money)]
    return [(*each, hours) for each in columns] + costs * bool(question.price)


def _value(row: Json, name: str) -> str | None:
    value: str | None = row["labels"][name.removeprefix(BY_LABEL)] if name.startswith(BY_LABEL) else row[name]
    return value


def cell(row: Json, name: str) -> str:
    return _value(row, name) or (UNKNOWN if name == "model" else _NONE)


def print_rows(data: Json, question: Question, wide: bool) -> None:
    click.echo(f"{data['period']['since']} to {data['period']['until']}\n")
    _print(question.columns, figure_columns(data, question, wide), data["rows"], data["total"])
    if (fleet := data["fleet"]) and fleet["models"]:
        click.echo()
        _print(["model"], fleet_columns(fleet, question), fleet["models"], fleet)


def _print(names: Sequence[str], columns: Sequence[ReportColumn], rows: Sequence[Json], total: Json) -> None:
    lines = [([cell(row, name) for name in names], row) for row in rows]
    lines.append((["TOTAL", *[""] * (len(names) - 1)], total))
    print_table(
        [
            *(name.removeprefix(BY_LABEL).upper() for name in names),
            *(heading.upper().replace(" ", "-") for heading, _, _ in columns),
        ],
        ([*cells, *(say(row[key]) for _, key, say in columns)] for cells, row in lines),
    )


def as_csv(data: Json, question: Question) -> str:
    """Without a total, and with each cost once, so that it can be summed. Each row has the period's own figures."""
    context = {
        "since": data["period"]["since"],
        "until": data["period"]["until"],
        "meteredThrough": data["meteredThrough"],
        "unmeteredSeconds": data["unmeteredSeconds"],
    }
    fleet = {name: (data["fleet"] or {}).get(key) for name, key in _FLEET_FIGURES.items()}
    names, figures = (*GROUPINGS, *question.keys), (*_FIGURES, *context, "repeatedCost", *fleet)
    billed = (
        row | context | fleet | {"cost": row["cost"] and round(row["cost"] - row["repeatedCost"], 6)}
        for row in data["rows"]
    )
    return csv_table(
        (*names, *figures),
        ([*(_value(row, name) for name in names), *(row[name] for name in figures)] for row in billed),
    )
