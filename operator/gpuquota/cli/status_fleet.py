"""The part of `gpuquota status` that compares all the policies with the fleet."""

from collections.abc import Iterable
from fractions import Fraction

import click

from gpuquota.api.report import FleetReport
from gpuquota.cli.output import print_table
from gpuquota.model.names import REPORT_NAME
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Document
from gpuquota.model.share import stored_amount

FleetTotals = dict[str, Fraction]


def fleet_totals(reports: Iterable[Document]) -> FleetTotals | None:
    """As the operator last reported them. None for a user who may not read the report."""
    stored = next((each.status.get("fleet") for each in reports if each.meta.name == REPORT_NAME), None)
    try:
        fleet = FleetReport.model_validate(stored).as_json()
        return {
            name: stored_amount(fleet[name]) for name in ("gpus", "mostGPUs", "guaranteedGPUs", "budgetGPUs")
        }
    except ValueError:
        return None


def print_fleet(totals: FleetTotals) -> None:
    ratio = f"{format_gpus(totals['budgetGPUs'] / totals['mostGPUs'])}x" if totals["mostGPUs"] else "unknown"
    click.echo()
    print_table(
        ["FLEET", "AT-MOST", "GUARANTEED", "BUDGETS", "BUDGETS/FLEET"],
        [[*map(format_gpus, totals.values()), ratio]],
    )
