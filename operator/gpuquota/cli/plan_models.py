"""Use by model in `gpuquota plan`."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import click

from gpuquota.cli.output import print_table
from gpuquota.cli.prose import say, share_json
from gpuquota.model.quantity import format_gpus
from gpuquota.policy.model_plan import ModelImpact


def print_model_impacts(impacts: Sequence[ModelImpact], most: int | None) -> None:
    if not impacts:
        return
    ranked = sorted(
        impacts, key=lambda each: (not each.is_over, not each.uncounted, -each.used.gpus if each.used else 0)
    )
    namespaces = set(list(dict.fromkeys(each.namespace for each in ranked))[:most])
    click.echo()
    print_table(
        ["NAMESPACE", "MODEL", "GPUS IN USE", "BUDGET", "ROOM", ""],
        (
            [
                each.namespace,
                each.model or "(other)",
                format_gpus(each.used.gpus) if each.used else "unknown",
                _text(each.budget) or "-",
                _text(each.room) or "-",
                "over budget" if each.is_over else "" if each.model else "not allowed, or not known",
            ]
            for each in impacts
            if each.namespace in namespaces
        ),
    )
    if uncounted := sum(each.uncounted for each in impacts):
        say(
            f"Pods and claims that would keep running, and count against no model's cap until replaced: {uncounted}."
        )


def model_impact_json(impact: ModelImpact) -> dict[str, Any]:
    return {
        "namespace": impact.namespace,
        "model": impact.model,
        "used": share_json(impact.used),
        "budget": None if impact.budget is None else str(impact.budget),
        "room": None if impact.room is None else str(impact.room),
        "overBudget": None if impact.used is None else impact.is_over,
        "uncounted": impact.uncounted,
    }


def _text(amount: Fraction | None) -> str:
    return "" if amount is None else format_gpus(amount)
