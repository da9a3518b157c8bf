"""The part of `gpuquota status` on surge."""

from collections.abc import Sequence
from typing import Any

import click

from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.surge import stored_surge, surge_ends, surge_in_use
from gpuquota.cli.prose import say
from gpuquota.model.meta import format_time
from gpuquota.policy.standing import Standing
from gpuquota.services.advice import describe_surge, stuck_update


def print_surges(rows: Sequence[Standing], now: float) -> None:
    texts = [(row, text) for row in rows if row.quota and (text := describe_surge(row.quota, now))]
    if texts:
        click.echo()
    for row, text in texts:
        say(f"{row.namespace}, policy {row.policy}: {text}")


def surge_json(row: Standing, now: float) -> dict[str, Any] | None:
    if row.quota is None or not (terms := stored_rules(row.quota).surge):
        return None
    record, ends, stuck = stored_surge(row.quota), surge_ends(row.quota, now), stuck_update(row.quota, now)
    return {
        "gpus": round(float(terms.gpus), 6),
        "used": round(float(surge_in_use(row.quota, now).gpus), 6),
        "secondsLeft": max(terms.seconds - (record.used_at(now) if record else 0), 0),
        "deployment": record.deployment if record and (ends or stuck) else None,
        "until": format_time(ends) if ends else None,
        "outlasted": stuck is not None,
    }
