"""The part of `gpuquota status` on each user. It comes from the pods, so it shows what the reader may list anyway."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from gpuquota.cli.output import print_table, warn
from gpuquota.cli.source import Input
from gpuquota.cli.status_output import number
from gpuquota.cluster import kinds
from gpuquota.fleet.card_memory import with_card_memory
from gpuquota.model.meta import format_time
from gpuquota.model.periods import FOREVER
from gpuquota.model.quantity import format_gpus
from gpuquota.model.share import NOTHING
from gpuquota.model.snapshot import Snapshot
from gpuquota.model.wording import UNKNOWN
from gpuquota.users.use import UserCounter, UsersSeen, names_users

_MOST_ROWS = 20


def read_users(source: Input, snapshot: Snapshot) -> list[dict[str, Any]] | None:
    """Those who hold the most come first. None if the pods could not be read."""
    quotas = [each for each in snapshot.quotas if source.namespace in (None, each.meta.namespace)]
    if not names_users(quotas):
        return []
    if not source.files:
        more = source.read_cluster((kinds.POD, kinds.CLAIM, kinds.CLAIM_TEMPLATE, kinds.USER_LIMIT))
        if why := more.unread.get(kinds.POD.name):
            warn(f"use by user is not shown: {why}", label="note")
            return None
        snapshot = with_card_memory(replace(more, quotas=snapshot.quotas))
    return [row for seen in UserCounter(snapshot).of_quotas(quotas) for row in _rows(seen)]


def _rows(seen: UsersSeen) -> Iterator[dict[str, Any]]:
    users, rules, totals = seen.users, seen.users.rules, seen.users.holdings.totals
    names = {*totals, *users.spent, *seen.in_doubt}
    for user in sorted(names, key=lambda each: (-totals.get(each, NOTHING).gpus, each)):
        returns_at = users.spent.get(user, FOREVER)
        yield {
            "policy": rules.policy,
            "user": user or None,
            "used": None if user in seen.in_doubt else number(totals.get(user, NOTHING).gpus),
            "limit": number(rules.limit(user in users.spent)),
            "overLimit": user in users.over,
            "hours": rules.spec.gpu_hours
            and (UNKNOWN if not seen.knows_hours else "spent" if user in users.spent else "left"),
            "hoursReturnAt": format_time(returns_at) if returns_at < FOREVER else None,
        }


def print_users(rows: list[dict[str, Any]] | None, wide: bool) -> None:
    if not rows:
        return
    has_hours, shown = any(each["hours"] for each in rows), rows if wide else rows[:_MOST_ROWS]
    click.echo()
    print_table(
        ["USER", "POLICY", "USED", "LIMIT", *["GPU-HOURS"] * has_hours],
        (
            [
                row["user"] or "(no label)",
                row["policy"],
                UNKNOWN if row["used"] is None else format_gpus(row["used"]),
                "-" if row["limit"] is None else format_gpus(row["limit"]) + " (over)" * row["overLimit"],
                *[_hours(row)] * has_hours,
            ]
            for row in shown
        ),
    )
    if len(shown) < len(rows):
        click.echo(f"and {len(rows) - len(shown)} more; -o wide shows all")


def _hours(row: dict[str, Any]) -> str:
    return f"spent until {row['hoursReturnAt']}" if row["hoursReturnAt"] else row["hours"] or "-"
