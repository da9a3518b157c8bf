"""`gpuquota usage`, for a terminal."""

from collections.abc import Callable

import click

from gpuquota.cli.output import print_table, printable
from gpuquota.cli.prose import say
from gpuquota.model.meta import Json
from gpuquota.usage import wording
from gpuquota.usage.compare import FIGURES
from gpuquota.usage.wording import money, number, percent, whole_percent

# By the value of --by: the section of the report, and the fields that name a row.
LEVELS = {
    "namespace": ("namespaces", ("namespace",)),
    "pod": ("pods", ("namespace", "pod")),
    "policy": ("policies", ("policy",)),
    "node": ("nodes", ("node",)),
    "gpu": ("gpus", ("node", "index")),
}
_MOST_FINDINGS = 10
_COLOURS = {"error": "red", "warning": "yellow"}

Columns = dict[str, Callable[[Json], object]]


def _field(key: str, show: Callable[[float | None], str]) -> Callable[[Json], str]:
    # Where nothing was allocated there is nothing to know.
    return lambda row: "-" if row[key] is None and row.get("allocatedGPUs") == 0 else show(row[key])


def _utilisation(row: Json) -> str:
    return "-" if row["utilisation"] is None and row.get("allocatedGPUs") == 0 else wording.utilisation(row)


def _text(key: str) -> Callable[[Json], str]:
    return lambda row: str(row[key] or "-")


def _columns(level: str, wide: bool, priced: bool) -> Columns:
    columns: Columns = {name.upper(): _text(name) for name in LEVELS[level][1]}
    hardware = level in ("node", "gpu")
    if level in ("namespace", "policy"):
        columns["BUDGET"] = lambda row: "-" if row["budget"] is None else number(row["budget"])
    if level == "node":
        columns["CARDS"] = _text("cards")
    if not hardware:
        columns["HELD"] = _field("allocatedGPUs", number)
    columns |= {"UTIL": _utilisation, "PEAK": _field("peak", whole_percent)}
    if wide or hardware:
        columns |= {"SM": _field("smActivity", percent), "MEMORY": wording.memory}
    if not hardware:
        if wide:
            columns |= {
                "HELD-H": _field("allocatedGPUHours", number),
                "USED-H": _field("usedGPUHours", number),
            }
        columns["IDLE-H"] = _field("idleGPUHours", number)
        if priced:
            columns |= {"COST": _field("allocatedCost", money)} if wide else {}
            columns["IDLE-COST"] = _field("idleCost", money)
    columns["COVERAGE"] = _field("coverage", whole_percent)
    extra = {"pod": ["owner"], "gpu": ["model", "uuid"]}.get(level, []) if wide else []
    return columns | {name.upper(): _text(name) for name in extra}


def _print_findings(findings: list[Json], wide: bool) -> None:
    shown = findings if wide else findings[:_MOST_FINDINGS]
    # The pods of one workload share a command, which is given after the last of them.
    last = {(each["namespace"], each["fix"]): each for each in shown}
    for each in shown:
        click.echo()
        where = " ".join(filter(None, [each["namespace"], each["object"]]))
        say(f"{each['severity']}: {each['code']} {where}", rest="  ", colour=_COLOURS.get(each["severity"]))
        fix, *manifest = each["fix"].split("\n")
        say(f"{each['message']} {fix}", "  ")
        for line in manifest if last[each["namespace"], each["fix"]] is each else ():
            click.echo(printable(line))
    if len(findings) > len(shown):
        click.echo(f"\nAnd {len(findings) - len(shown)} more findings; -o wide shows them all.")


def print_report(data: Json, level: str, wide: bool, priced: bool) -> None:
    cluster = data["cluster"]
    say(
        f"{wording.period(data)}{' (simulated)' if data['simulated'] else ''}: {cluster['cards']} "
        f"{'card' if cluster['cards'] == 1 else 'cards'}, utilisation {percent(cluster['utilisation'])}, "
        f"coverage {whole_percent(cluster['coverage'])}."
    )
    if comparison := data.get("comparison"):
        click.echo()
        figures = (each for each in FIGURES if priced or each.unit != "money")
        rows = (
            [each.title, *(wording.figure(each, comparison[side][each.key]) for side in ("before", "after"))]
            for each in figures
        )
        print_table(["", "BEFORE", "NOW"], rows)
        say(comparison["verdict"])
    if section := data[LEVELS[level][0]]:
        click.echo()
        columns = _columns(level, wide, priced)
        print_table(list(columns), ([show(row) for show in columns.values()] for row in section))
        if any(row.get("sharedCardFigures") for row in section):
            say(wording.SHARED_CARD)
    _print_findings(data["findings"], wide)
