"""`gpuquota status`."""

from fractions import Fraction
from typing import Any

import click

from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import output_option
from gpuquota.cli.output import print_data, print_table, warn
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cluster import kinds
from gpuquota.model.quantity import format_gpus
from gpuquota.model.share import gpus_of
from gpuquota.policy.standing import Standing, policy_problems, standings
from gpuquota.teams.totals import TeamTotal, team_totals


@click.command()
@source_options
@output_option()
def command(source: Input, output: str) -> None:
    """Show each namespace's budget, use and room, in GPUs.

    It needs only the right to list quotas, so a team can run it with -n.
    """
    snapshot = source.read([kinds.QUOTA, kinds.POLICY], needs=[kinds.QUOTA])
    rows = [each for each in standings(snapshot) if source.namespace in (None, each.namespace)]
    # One namespace's quota does not show the team's total.
    teams = {} if source.namespace else team_totals(snapshot.quotas)
    if output in ("json", "yaml"):
        print_data(
            {"namespaces": [_data(each) for each in rows], "teams": [_team(*each) for each in teams.items()]},
            output,
        )
    elif rows:
        _print(rows, teams, wide=output == "wide")
    else:
        where = f" in {source.namespace}" if source.namespace else ""
        warn(f"gpuquota manages no quota{where}. `gpuquota audit` shows what else limits GPUs.")
    for problem in policy_problems(snapshot, source.namespace):
        warn(problem)
    if report_gaps(snapshot):
        raise SystemExit(EXIT_FAILED)


def _number(amount: Fraction | None) -> float | None:
    return None if amount is None else round(float(amount), 6)


def _text(amount: Fraction | None, absent: str = "unknown") -> str:
    return absent if amount is None else format_gpus(amount)


def _data(row: Standing) -> dict[str, Any]:
    return {
        "namespace": row.namespace,
        "policy": row.policy,
        "enforced": row.enforced,
        "budget": _number(row.budget),
        "used": _number(gpus_of(row.used)),
        "room": _number(row.room),
        "compute": row.used and str(row.used.compute),
        "memory": row.used and str(row.used.memory),
        "teamBudget": _number(row.team_budget),
        "allowance": _number(row.allowance),
        "resources": [{"name": name, "used": used, "fits": fits} for name, used, fits in row.resources],
    }


def _team(policy: str, total: TeamTotal) -> dict[str, Any]:
    return {
        "policy": policy,
        "budget": _number(total.budget),
        "used": _number(gpus_of(total.used)),
        "allowance": _number(total.allowance.gpus),
        "namespaces": total.namespaces,
    }


def _print(rows: list[Standing], teams: dict[str, TeamTotal], wide: bool) -> None:
    def cells(row: Standing) -> dict[str, str]:
        found = {
            "NAMESPACE": row.namespace,
            "POLICY": row.policy,
            "ENFORCED": row.enforced,
            "BUDGET": _text(row.budget, "-"),
            "ALLOWANCE": _text(row.allowance, "-"),
            "USED": _text(gpus_of(row.used)),
            "ROOM": _text(row.room, "-" if row.budget is None else "unknown"),
        }
        return found | {
            "COMPUTE": str(row.used.compute) if row.used else "unknown",
            "MEMORY": str(row.used.memory) if row.used else "unknown",
            "STILL FITS": ", ".join(f"{fits} {name}" for name, _, fits in row.resources if fits) or "-",
        }

    hidden = set() if wide else {"COMPUTE", "MEMORY", "STILL FITS"}
    if all(row.allowance is None for row in rows):
        hidden.add("ALLOWANCE")
    header = [name for name in cells(rows[0]) if name not in hidden]
    print_table(header, ([cell for name, cell in cells(row).items() if name not in hidden] for row in rows))
    if teams:
        click.echo()
        print_table(
            ["TEAM", "NAMESPACES", "BUDGET", "USED", "ROOM"],
            (
                [
                    policy,
                    total.namespaces,
                    _text(total.budget),
                    _text(gpus_of(total.used)),
                    _text(max(total.budget - total.used.gpus, Fraction(0)) if total.used else None),
                ]
                for policy, total in teams.items()
            ),
        )
