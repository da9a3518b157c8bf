"""What `gpuquota status` prints, for people and as data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import click

from gpuquota.cli.output import print_table
from gpuquota.cli.status_fleet import FleetTotals, print_fleet
from gpuquota.cli.status_hours import (
    budget_changes,
    changes_json,
    describe_next_change,
    hours_json,
    print_hours,
)
from gpuquota.cli.status_surge import print_surges, surge_json
from gpuquota.cli.status_trial import PolicyTrial, print_trials, trials_json, trials_of
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Document, Quota
from gpuquota.model.share import gpus_of
from gpuquota.policy.enforcement import Evidence
from gpuquota.policy.standing import Standing
from gpuquota.teams.totals import TeamTotal


@dataclass(frozen=True)
class Overview:
    rows: Sequence[Standing]
    teams: Mapping[str, TeamTotal]
    policies: Sequence[Document]  # none for a user who may not list them
    evidence: Evidence
    now: float
    fleet: FleetTotals | None = None

    @property
    def hours(self) -> list[dict[str, Any]]:
        return hours_json(self.rows, self.now, self.evidence.operator_runs)

    @property
    def trials(self) -> list[PolicyTrial]:
        return trials_of(self.rows, self.policies, self.now if self.evidence.operator_runs else None)


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Standing], str]
    # It is printed if this holds for any row, or with -o wide if there is no such test.
    matters: Callable[[Standing], bool] | None = lambda _row: True


def number(amount: Fraction | None) -> float | None:
    return None if amount is None else round(float(amount), 6)


def text(amount: Fraction | None, absent: str = "unknown") -> str:
    return absent if amount is None else format_gpus(amount)


def _limiter(quota: Quota | None) -> str | None:
    if quota is None:
        return None
    return f"GPUQuotaPolicy/{quota.policy}" if quota.policy else quota.meta.ref


COLUMNS = (
    Column("NAMESPACE", lambda row: row.namespace),
    Column("POLICY", lambda row: row.policy),
    Column("ENFORCED", lambda row: row.enforced),
    Column("BUDGET", lambda row: text(row.budget, "-")),
    Column("ALLOWANCE", lambda row: text(row.allowance, "-"), lambda row: row.allowance is not None),
    Column("USED", lambda row: text(gpus_of(row.used))),
    Column("ROOM", lambda row: text(row.room, "-" if row.budget is None else "unknown")),
    Column("NEXT-BUDGET", describe_next_change, lambda row: any(budget_changes(row))),
    Column(
        "LIMITED-BY",
        lambda row: _limiter(row.bound_by) or "-",
        lambda row: row.bound_by not in (None, row.quota),
    ),
    Column("REASON", lambda row: row.reason, lambda row: row.enforced == "False"),
    Column("COMPUTE", lambda row: str(row.used.compute) if row.used else "unknown", None),
    Column("MEMORY", lambda row: str(row.used.memory) if row.used else "unknown", None),
    Column(
        "STILL FITS",
        lambda row: ", ".join(f"{fits} {name}" for name, _, fits in row.resources if fits) or "-",
        None,
    ),
)


def print_overview(overview: Overview, wide: bool) -> None:
    shown = [each for each in COLUMNS if (any(map(each.matters, overview.rows)) if each.matters else wide)]
    print_table([each.title for each in shown], ([each.cell(row) for each in shown] for row in overview.rows))
    _print_teams(overview.teams)
    print_surges(overview.rows, overview.now)
    print_hours(overview.hours)
    print_trials(overview.trials, overview.now, wide)
    if wide and overview.fleet:
        print_fleet(overview.fleet)


def _print_teams(teams: Mapping[str, TeamTotal]) -> None:
    if not teams:
        return
    click.echo()
    print_table(
        ["TEAM", "NAMESPACES", "BUDGET", "USED", "ROOM"],
        (
            [
                policy,
                total.namespaces or "unknown",
                text(total.budget),
                text(gpus_of(total.used)),
                text(max(total.budget - total.used.gpus, Fraction(0)) if total.used else None),
            ]
            for policy, total in teams.items()
        ),
    )


def overview_json(overview: Overview) -> dict[str, Any]:
    running = overview.evidence.operator_runs
    return {
        "namespaces": [_row_json(each) | {"surge": surge_json(each, overview.now)} for each in overview.rows],
        "teams": [_team_json(*each) for each in overview.teams.items()],
        "gpuHours": overview.hours,
        "trials": trials_json(overview.trials),
        "fleet": overview.fleet and {name: number(amount) for name, amount in overview.fleet.items()},
        "operator": {"running": running, "stale": None if running is None else not running},
    }


def _row_json(row: Standing) -> dict[str, Any]:
    return {
        "namespace": row.namespace,
        "policy": row.policy,
        "enforced": row.enforced,
        "reason": row.reason,
        "budget": number(row.budget),
        "used": number(gpus_of(row.used)),
        "room": number(row.room),
        "limitedBy": _limiter(row.bound_by),
        "compute": row.used and str(row.used.compute),
        "memory": row.used and str(row.used.memory),
        "teamBudget": number(row.team_budget),
        "allowance": number(row.allowance),
        "budgetChanges": changes_json(row),
        "resources": [{"name": name, "used": used, "fits": fits} for name, used, fits in row.resources],
    }


def _team_json(policy: str, total: TeamTotal) -> dict[str, Any]:
    return {
        "policy": policy,
        "budget": number(total.budget),
        "used": number(gpus_of(total.used)),
        "allowance": number(total.allowance.gpus) if total.allowance else None,
        "namespaces": total.namespaces or None,
    }
