"""The part of `gpuquota status` that says what the policies on trial would have refused."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from math import ceil
from typing import Any

import click

from gpuquota.api.trial import TrialRecord
from gpuquota.cli.output import print_table
from gpuquota.model.meta import parse_time
from gpuquota.model.quantity import format_duration, format_gpus
from gpuquota.model.records import Document
from gpuquota.model.wording import UNKNOWN, some
from gpuquota.policy.standing import Standing
from gpuquota.trial.records import is_lost, seconds_over, stored_team_trials, stored_trial

_FEW = 3

PolicyTrial = tuple[str, TrialRecord]


def trials_of(rows: Sequence[Standing], policies: Iterable[Document], now: float | None) -> list[PolicyTrial]:
    """Time over a limit is counted up to `now`; None if no operator vouches that it has gone on."""
    found = [(row.policy, record) for row in rows if row.quota and (record := stored_trial(row.quota))]
    shown = {policy for policy, _ in found}
    found += [
        (each.meta.name, team)
        for each in policies
        if each.meta.name in shown
        for team in stored_team_trials(each)
    ]
    return [
        (policy, record.model_copy(update={"seconds_over": seconds_over(record, now)}) if now else record)
        for policy, record in found
    ]


def print_trials(trials: Sequence[PolicyTrial], now: float, wide: bool) -> None:
    if not trials:
        return
    click.echo("\nWith enforcement: Warn, nothing was refused. Under Deny:")
    header = ["NAMESPACE", "POLICY", "TRIED", "PEAK", "TIME-OVER", "SMALLEST-BUDGET", "WOULD-REFUSE"]
    print_table([*header, *["SMALLEST-MAX"] * wide], (list(_cells(*each, now, wide)) for each in trials))
    if names := sorted({record.namespace or "the team" for _, record in trials if record.earlier_unknown}):
        click.echo(f"A record of {some(names, _FEW)} could not be read, so Deny may have refused more there.")


def _cells(policy: str, record: TrialRecord, now: float, wide: bool) -> Iterator[str]:
    yield record.namespace or "(team)"
    yield f"{policy}/{record.model}" if record.model else policy
    if is_lost(record):
        yield from [UNKNOWN] * (5 + wide)
        return
    yield format_duration(max(now - (parse_time(record.since) or now), 0))
    yield format_gpus(Fraction(record.peak))
    yield format_duration(record.seconds_over)
    # Rounded up, so that it can be copied into the policy.
    yield format_gpus(Fraction(ceil(Fraction(record.smallest_budget) * 100), 100))
    names = [f"{each.name} ({each.reason})" if wide else each.name for each in record.workloads or ()]
    yield (some(names, None if wide else _FEW) or "-") + ", and others" * bool(record.more_workloads)
    if wide:
        yield ", ".join(f"{most} {name}" for name, most in (record.smallest_max or {}).items()) or "-"


def trials_json(trials: Sequence[PolicyTrial]) -> list[dict[str, Any]]:
    return [
        {
            "policy": policy,
            "namespace": record.namespace,
            "model": record.model,
            **(dict.fromkeys(_figures(record)) if is_lost(record) else _figures(record)),
            "earlierUnknown": bool(record.earlier_unknown),
        }
        for policy, record in trials
    ]


def _figures(record: TrialRecord) -> dict[str, Any]:
    return {
        "since": record.since,
        "peak": round(float(Fraction(record.peak)), 6),
        "secondsOver": record.seconds_over,
        "over": record.over,
        "smallestBudget": ceil(Fraction(record.smallest_budget) * 10**6) / 10**6,
        "smallestMax": record.smallest_max or {},
        "workloads": [each.as_json() for each in record.workloads or ()],
        "moreWorkloads": bool(record.more_workloads),
    }
