"""The part of `gpuquota status` that compares all the policies with the fleet."""

from collections.abc import Iterable
from fractions import Fraction

import click

from gpuquota.cli.output import print_table
from gpuquota.model.names import REPORT_NAME
from gpuquota.model.quantity import format_gpus
from gpuquota.model.records import Document
from gpuquota.model.share import stored_amount

FleetTotals = dict[str, Fraction]


def fleet_totals(reports: Iterable[Document]) -> FleetTotals | None:
    """As the operator last reported them. None for a user who may not read the report."""
    stored = next((each.status.get("fleet") for each in reports if each.meta.name == REPORT_NAME), None)
    if not isinstance(stored, dict):
        return None
    # Four amounts are not worth building the report's model for, at every start.
    amounts = {"guaranteedGPUs": "0", "budgetGPUs": "0"} | stored
    try:
        return {
            name: stored_amount(amounts[name])
            for name in ("gpus", "mostGPUs", "guaranteedGPUs", "budgetGPUs")
        }
    except (KeyError, TypeError, ValueError):
        return None


def print_fleet(totals: FleetTotals) -> None:
    ratio = f"{format_gpus(totals['budgetGPUs'] / totals['mostGPUs'])}x" if totals["mostGPUs"] else "unknown"
    click.echo()
    print_table(
        ["FLEET", "AT-MOST", "GUARANTEED", "BUDGETS", "BUDGETS/FLEET"],
        [[*map(format_gpus, totals.values()), ratio]],
    )
