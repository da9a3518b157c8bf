"""What `gpuquota status` adds while GPUs are kept for a workload."""

from collections.abc import Sequence
from typing import Any

import click

from gpuquota.budget.places import Purpose
from gpuquota.cli.output import print_table
from gpuquota.cli.status_output import number, text
from gpuquota.model.meta import format_time
from gpuquota.model.snapshot import Snapshot
from gpuquota.services.summary import PlaceSummary, summarise


def read_places(snapshot: Snapshot, namespace: str | None) -> list[PlaceSummary]:
    quotas = (each for each in snapshot.quotas if namespace in (None, each.meta.namespace))
    kept = (each for each in summarise(quotas, snapshot.now) if each.place.purpose is Purpose.KEPT)
    return sorted(kept, key=lambda each: (each.quota.meta.namespace, each.quota.meta.name, each.place.holder))


def _state(summary: PlaceSummary) -> str:
    return "an old pod is stopping" if summary.stopping else "waiting for the replacement"


def print_places(places: Sequence[PlaceSummary]) -> None:
    if not places:
        return
    click.echo()
    print_table(
        ["NAMESPACE", "POLICY", "KEPT FOR", "GPUS", "STATE"],
        (
            [
                each.quota.meta.namespace,
                f"{each.quota.policy}, model {each.quota.model}" if each.quota.model else each.quota.policy,
                each.place.holder,
                text(each.gpus),
                _state(each),
            ]
            for each in places
        ),
    )


def places_json(places: Sequence[PlaceSummary]) -> list[dict[str, Any]]:
    return [
        {
            "namespace": each.quota.meta.namespace,
            "policy": each.quota.policy,
            "model": each.quota.model,
            "workload": each.place.holder,
            "gpus": number(each.gpus),
            "stopping": number(each.stopping),
            "until": format_time(each.place.until),
        }
        for each in places
    ]
