"""GPUReclaims as a table, as sentences and as data, for `reclaim`, `status` and `why`."""

from collections.abc import Sequence
from typing import Any

import click

from gpuquota.api.reclaim import ReclaimPhase
from gpuquota.cli.output import print_table
from gpuquota.cli.prose import say
from gpuquota.model.meta import format_time
from gpuquota.model.quantity import format_duration, format_gpus
from gpuquota.reclaim.records import Reclaim

_DAY = 86400


def is_open(reclaim: Reclaim) -> bool:
    """Its workload is to be stopped, or still is."""
    status = reclaim.status
    return status.phase in (ReclaimPhase.PENDING, ReclaimPhase.STOPPED) and status.ended_at is None


def reclaim_json(reclaim: Reclaim) -> dict[str, Any]:
    meta, spec = reclaim.meta, reclaim.spec
    return {
        "namespace": meta.namespace,
        "name": meta.name,
        **spec.as_json(),
        "approved": bool(spec.approved),
        "due": format_time(spec.due),
        **reclaim.status.as_json(),
    }


def reclaims_json(reclaims: Sequence[Reclaim]) -> dict[str, Any]:
    """To add to another command's data."""
    return {"reclaims": [reclaim_json(each) for each in reclaims]} if reclaims else {}


def _when(reclaim: Reclaim, now: float) -> str:
    status = reclaim.status
    if status.phase is ReclaimPhase.PENDING:
        wait = reclaim.spec.due - now
        return "-" if reclaim.spec.warn_only else f"in {format_duration(wait)}" if wait > 0 else "due"
    moment = status.stopped_at if status.phase is ReclaimPhase.STOPPED else status.ended_at
    return f"{format_duration(max(now - (moment or reclaim.spec.noticed_at), 0))} ago"


def print_reclaims(reclaims: Sequence[Reclaim], now: float, wide: bool) -> None:
    header = ["NAMESPACE", "NAME", "WORKLOAD", "GPUS", "REASON", "PHASE", "STATE", "WHEN", "REVERSIBLE"]
    rows = (
        [
            each.meta.namespace,
            each.meta.name,
            each.spec.workload,
            format_gpus(each.gpus),
            each.spec.reason,
            each.status.phase,
            each.status.state or "-",
            _when(each, now),
            "-" if not each.spec.action else "yes" if each.spec.reversible else "no",
            *[f"{each.spec.evidence} {each.status.message or ''}"] * wide,
        ]
        for each in reclaims
    )
    print_table([*header, *["MESSAGE"] * wide], rows)


def print_open_reclaims(reclaims: Sequence[Reclaim], now: float, wide: bool) -> None:
    if reclaims:
        click.echo("\nStopped, or to be stopped, to take GPUs back:")
        print_reclaims(reclaims, now, wide)


def is_current(reclaim: Reclaim, now: float) -> bool:
    """An eviction never ends, and is news for a day."""
    is_past = not reclaim.spec.reversible and (reclaim.status.stopped_at or now) < now - _DAY
    return is_open(reclaim) and not is_past


def story(reclaim: Reclaim) -> str:
    spec, status = reclaim.spec, reclaim.status
    if status.phase is ReclaimPhase.STOPPED:
        fate = f"was stopped at {format_time(status.stopped_at or spec.due)}"
    else:
        fate = "would be stopped" if spec.warn_only else f"is to be stopped from {format_time(spec.due)}"
    head = f"{spec.workload} {fate} under policy {spec.policy} (GPUReclaim/{reclaim.meta.name})."
    return f"{head} {spec.evidence} {status.message or ''}".strip()


def print_stories(reclaims: Sequence[Reclaim]) -> None:
    for each in reclaims:
        say(story(each), rest="  ", colour="yellow")
