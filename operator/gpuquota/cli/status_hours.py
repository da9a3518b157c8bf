"""The part of `gpuquota status` on GPU-hours, and on budgets that are about to change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import click

from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, Basis
from gpuquota.cli.output import print_table
from gpuquota.hours.report import HoursReport, format_hours, stored_hours
from gpuquota.model.meta import format_time
from gpuquota.model.periods import FOREVER
from gpuquota.model.quantity import format_gpus
from gpuquota.policy.standing import Standing


@dataclass(frozen=True, slots=True)
class BudgetChange:
    at: int
    budget: Fraction  # the team's, in a team
    basis: Basis


def budget_changes(row: Standing) -> Iterator[BudgetChange]:
    rules = stored_rules(row.quota) if row.quota else None
    if rules is None or rules.budget is None:
        return
    last = row.budget if row.team_budget is None else row.team_budget
    for step in (
        each for each in rules.schedule if each.start != ALWAYS_IN_FORCE and each.basis != Basis.FALLBACK
    ):
        budget = step.team[0] if step.team else rules.budget.weights.in_gpus(step.limit).gpus
        if budget != last:
            yield BudgetChange(step.start, budget, step.basis)
        last = budget


def describe_next_change(row: Standing) -> str:
    change = next(budget_changes(row), None)
    whose = "" if row.team_budget is None else "team "
    return f"{whose}{format_gpus(change.budget)} at {format_time(change.at)}" if change else "-"


def changes_json(row: Standing) -> list[dict[str, Any]]:
    return [
        {"at": format_time(each.at), "budget": round(float(each.budget), 6), "why": each.basis.value}
        for each in budget_changes(row)
    ]


def _reports(rows: Sequence[Standing]) -> dict[tuple[str, str | None], HoursReport]:
    """By policy and namespace; None is a team. Its quotas are written one by one, so the newest counts."""
    found: dict[tuple[str, str | None], HoursReport] = {}
    for row in rows:
        if report := row.quota and stored_hours(row.quota):
            key = (row.policy, row.namespace if row.team_budget is None else None)
            found[key] = max(report, found.get(key, report), key=lambda each: each.at)
    return found


def hours_json(rows: Sequence[Standing], now: float, operator_runs: bool | None) -> list[dict[str, Any]]:
    """Without an operator, the figures are those of its last report. Later periods are then unknown."""
    found = []
    for (policy, namespace), report in _reports(rows).items():
        moment = now if operator_runs is not False and now < report.period_end else report.at
        hours = {
            "limit": report.limit,
            "granted": report.granted,
            "carried": report.carried,
            "spent": report.spent_by(moment),
            "left": report.left_at(moment),
        }
        times = {
            "asOf": int(moment),
            "periodEnd": report.period_end if report.period_end < FOREVER else None,
            "runsOutAt": report.runs_out_at(moment),
            "returnsAt": report.returns_at,
        }
        found.append(
            {
                "policy": policy,
                "namespace": namespace,
                "isSpent": report.is_spent(now),
                "stale": moment != now,
            }
            | {name: round(float(amount), 6) for name, amount in hours.items()}
            | {name: each and format_time(each) for name, each in times.items()}
        )
    return found


def print_hours(entries: Sequence[dict[str, Any]]) -> None:
    if not entries:
        return

    def hours(entry: dict[str, Any], name: str) -> str:
        return format_hours(Fraction(entry[name]))

    columns = {
        "GPU-HOURS": [each["namespace"] or "(team)" for each in entries],
        "POLICY": [each["policy"] for each in entries],
        **{
            name.upper(): [hours(each, name) for each in entries]
            for name in ("limit", "granted", "carried", "spent", "left")
            if name not in ("granted", "carried") or any(each[name] for each in entries)
        },
        "RUN-OUT": ["spent" if each["isSpent"] else each["runsOutAt"] or "-" for each in entries],
        "COME-BACK": [
            (each["returnsAt"] if each["isSpent"] or each["runsOutAt"] else each["periodEnd"]) or "never"
            for each in entries
        ],
    }
    if any(each["stale"] for each in entries):
        columns["AS-OF"] = [each["asOf"] for each in entries]
    click.echo()
    print_table(list(columns), zip(*columns.values(), strict=True))
