"""The report as CSV: one table, in which `level` says what a row is about."""

import csv
import io
from collections.abc import Iterable, Iterator

from gpuquota.model.meta import Json

COLUMNS = (
    *("level", "policy", "namespace", "pod", "owner", "node", "uuid", "model", "budget", "allowance"),
    *(
        "allocatedGPUs",
        "usedGPUs",
        "utilisation",
        "peak",
        "smActivity",
        "memoryPeakMiB",
        "memoryMiB",
        "coverage",
    ),
    *("allocatedGPUHours", "usedGPUHours", "idleGPUHours", "unknownGPUHours"),
    *("allocatedCost", "usedCost", "idleCost", "fleetGPUHours", "fleetCost", "sharedCardFigures"),
)
_LEVELS = {"policies": "policy", "namespaces": "namespace", "pods": "pod", "nodes": "node", "gpus": "gpu"}


def safe_cell(value: object) -> object:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
    text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _rows(data: Json) -> Iterator[Json]:
    yield {"level": "cluster", **data["cluster"]}
    yield {"level": "allocated", **data["cluster"]["allocated"]}
    for section, level in _LEVELS.items():
        yield from ({"level": level, **row} for row in data[section])


def as_csv(data: Json) -> str:
    """An unknown figure is an empty cell. With a comparison, the table is that instead."""
    if comparison := data.get("comparison"):
        rows = ([key, was, comparison["after"][key]] for key, was in comparison["before"].items())
        return csv_table(["figure", "before", "after"], rows)
    return csv_table(COLUMNS, (map(row.get, COLUMNS) for row in _rows(data)))


def csv_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    # Quoted throughout, so that a spreadsheet which splits at semicolons cannot start a cell inside a name.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerows(map(safe_cell, row) for row in (header, *rows))
    return text.getvalue()
