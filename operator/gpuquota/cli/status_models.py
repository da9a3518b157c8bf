"""What `gpuquota status` adds for policies with models."""

from collections.abc import Mapping
from typing import Any

import click

from gpuquota.cli.output import print_table, warn
from gpuquota.cli.source import Input
from gpuquota.cli.status_output import number, text
from gpuquota.cluster import kinds
from gpuquota.gpu_models.status import uncounted_notes
from gpuquota.gpu_models.use import Occupants, UseByModel, use_by_model
from gpuquota.model.names import MODELS_LABEL
from gpuquota.model.share import gpus_of
from gpuquota.model.snapshot import Snapshot

ByPlace = Mapping[tuple[str, str], UseByModel]  # by namespace and policy


def read_models(source: Input, snapshot: Snapshot, now: float) -> ByPlace:
    """A model without a cap has no quota, so its use is counted from the pods and claims."""
    mains = [each for each in snapshot.quotas if each.policy and MODELS_LABEL in each.labels]
    mains = [each for each in mains if source.namespace in (None, each.meta.namespace)]
    if not mains:
        return {}
    occupants = Occupants(
        snapshot if source.files else source.read((kinds.POD, kinds.CLAIM, kinds.NODE)), snapshot.quotas
    )
    found = {}
    for main in sorted(mains, key=lambda each: (each.meta.namespace, each.meta.name)):
        inside = main.meta.namespace
        if use := use_by_model(
            main, occupants.quotas[inside], occupants.holders(inside), occupants.nodes.get, now
        ):
            found[inside, main.policy or ""] = use
    return found


def print_models(uses: ByPlace) -> None:
    if not uses:
        return
    rows = [(*place, each) for place, use in uses.items() for each in use.models]
    in_a_team = any(each.team_budget is not None for *_, each in rows)
    click.echo()
    print_table(
        ["NAMESPACE", "POLICY", "MODEL", "BUDGET", "USED", "ROOM", *["TEAM BUDGET"] * in_a_team],
        (
            [
                namespace,
                policy,
                each.name,
                text(each.budget, "-"),
                text(gpus_of(each.used)),
                text(each.room, "unknown" if each.used is None else "-"),
                *[text(each.team_budget, "-")] * in_a_team,
            ]
            for namespace, policy, each in rows
        ),
    )
    for (namespace, policy), use in uses.items():
        for note in uncounted_notes({namespace: use}):
            warn(f"policy {policy} in {namespace}: {note}")


def with_models_json(overview: dict[str, Any], uses: ByPlace) -> dict[str, Any]:
    for row in overview["namespaces"]:
        if use := uses.get((row["namespace"], row["policy"])):
            row["unplaced"] = use.unplaced
            row["models"] = [
                {
                    "name": each.name,
                    "budget": number(each.budget),
                    "used": number(gpus_of(each.used)),
                    "room": number(each.room),
                    "teamBudget": number(each.team_budget),
                    "uncounted": None if use.unplaced is None else each.uncounted,
                }
                for each in use.models
            ]
    return overview
