"""The report of hours as a table, and as CSV."""

from collections.abc import Callable, Sequence

import click

from gpuquota.cli.output import print_table
from gpuquota.ledger.report import GROUPINGS, Question
from gpuquota.model.meta import Json
from gpuquota.model.wording import UNKNOWN
from gpuquota.usage.sheet import csv_table
from gpuquota.usage.wording import money

_FIGURES = ("gpuHours", "heldGPUHours", "estimatedGPUHours", "repeatedGPUHours", "cost")


def hours(amount: float | None) -> str:
    """A few seconds never read as nothing."""
    if amount is None:
        return UNKNOWN
    return f"{amount:.6f}".rstrip("0") if 0 < abs(amount) < 0.01 else f"{amount:,.2f}"


def figure_columns(
    data: Json, question: Question, wide: bool
) -> Sequence[tuple[str, str, Callable[[float | None], str]]]:
    """Heading, key and format, of those that say something."""
    rows = data["rows"]
    optional = {
        ("Held", "heldGPUHours"): any(row["heldGPUHours"] != row["gpuHours"] for row in rows),
        ("Estimated", "estimatedGPUHours"): any(row["estimatedGPUHours"] for row in rows),
        ("Repeated", "repeatedGPUHours"): any(row["repeatedGPUHours"] for row in rows),
    }
    columns = [("GPU-hours", "gpuHours"), *(each for each, is_used in optional.items() if wide or is_used)]
    return [(*each, hours) for each in columns] + [("Cost", "cost", money)] * bool(question.price)


def print_rows(data: Json, question: Question, wide: bool) -> None:
    names, columns = [name for name in GROUPINGS if name in question.by], figure_columns(data, question, wide)
    click.echo(f"{data['period']['since']} to {data['period']['until']}\n")
    total = dict.fromkeys(names, "") | {names[0]: "TOTAL"} | data["total"]
    print_table(
        [each.upper() for each in (*names, *(heading for heading, _, _ in columns))],
        (
            [
                *(UNKNOWN if row[name] is None else row[name] for name in names),
                *(say(row[key]) for _, key, say in columns),
            ]
            for row in (*data["rows"], total)
        ),
    )


def as_csv(data: Json) -> str:
    """Without a total, and with each cost once, so that it can be summed. Each row has the period's unmetered time."""
    context = {
        "since": data["period"]["since"],
        "until": data["period"]["until"],
        "meteredThrough": data["meteredThrough"],
        "unmeteredSeconds": data["unmeteredSeconds"],
    }
    columns = (*GROUPINGS, *_FIGURES, *context, "repeatedCost")
    billed = (
        row | context | {"cost": row["cost"] and round(row["cost"] - row["repeatedCost"], 6)}
        for row in data["rows"]
    )
    return csv_table(columns, ([cells[name] for name in columns] for cells in billed))
