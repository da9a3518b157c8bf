"""`gpuquota plan`."""

from dataclasses import replace
from typing import Any

import click

from gpuquota.api.grant import invalid_grants
from gpuquota.audit.plan_review import review_plan
from gpuquota.cli.main import EXIT_FAILED, EXIT_FOUND
from gpuquota.cli.options import driver_option, output_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.plan_output import plan_json, print_plans
from gpuquota.cli.source import Input, report_gaps, source_options, version_option
from gpuquota.cli.usage_options import telemetry_options
from gpuquota.cluster import kinds
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.model.errors import InputError
from gpuquota.model.records import Classification
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.plan import split_policies

_NEEDED = (kinds.NODE, kinds.NAMESPACE, kinds.QUOTA)
_KINDS = (*kinds.FLEET, kinds.NAMESPACE, kinds.POD, kinds.CLAIM, kinds.GRANT)


@click.command(params=telemetry_options())
@source_options
@click.option(
    "--against",
    type=click.Choice(["cluster", "files"]),
    help="What to compare with. Default: files, if they hold Nodes, Namespaces, quotas, Pods or DRA "
    "objects besides the policies; otherwise the cluster.",
)
@click.option(
    "--prune", is_flag=True, help="Take -f to hold every policy, and show what removing the others would do."
)
@version_option
@driver_option
@output_option()
def command(
    source: Input,
    against: str | None,
    drivers: tuple[str, ...],
    output: str,
    prune: bool = False,
    kubernetes: tuple[int, int] | None = None,
    **flags: Any,
) -> None:
    """Show what the policies in -f would change, and who would be over budget. Changes nothing.

    Exits 1 if there is a difference. The flags for telemetry serve to list what `reclaim.idleFor` would stop.
    """
    if not source.files:
        raise click.UsageError("name the policy to plan: gpuquota plan -f policy.yaml")
    # A policy is for the whole cluster, so -n narrows only what is shown.
    everywhere = replace(source, namespace=None).of_version(kubernetes, against == "cluster")
    files = everywhere.read_files()
    failed = report_gaps(files)
    proposed, stored = split_policies(files.policies)
    if prune and not stored and any(each.meta.uid for each in proposed) and _holds_a_cluster(files):
        proposed, stored = [], proposed  # a dump, and no manifest is left
    # A policy in a file that could not be read would look as if it had been removed.
    if failed and (prune or not (proposed or files.classifications)):
        raise SystemExit(EXIT_FAILED)
    if not proposed and not files.classifications and not prune:
        raise InputError(
            "there is no GPUQuotaPolicy in the input; `gpuquota import` prints some to start from"
        )
    if against == "files" or (against is None and (kubernetes or _holds_a_cluster(files))):
        snapshot = replace(files, policies=tuple(stored))
        if against is None:
            warn("comparing with the files; --against cluster asks the cluster", label="note")
        if not snapshot.nodes and not snapshot.slices:
            warn("the files hold no Node, so keys for the names on offer are missing")
    else:
        snapshot = replace(everywhere, files=()).read(_KINDS, needs=[*_NEEDED, *[kinds.POLICY] * prune])
        from gpuquota.cli.evidence import with_guards  # the client is slow to load

        snapshot = everywhere.with_model_kinds(with_guards(everywhere, snapshot, snapshot.now), proposed)
        failed |= report_gaps(snapshot)
        snapshot = replace(
            snapshot, grants=(*snapshot.grants, *(each for each in files.grants if not each.meta.uid))
        )

    if files.classifications:
        declared = {each.meta.name: each for each in (*snapshot.classifications, *_newest_last(files))}
        snapshot = replace(snapshot, classifications=tuple(declared.values()))
        # A classification bears on every policy.
        proposed = proposed if prune else proposed or list(snapshot.policies)
    review = review_plan(proposed, snapshot, FleetSettings(drivers), prune)
    planned, context, refused = (
        review.planned,
        review.context,
        [*review.refused, *invalid_grants(files.grants)],
    )
    for warning in review.warnings:
        warn(warning)
    stops = None
    if reclaiming := [each.plan for each in planned if each.plan.rendered.spec.reclaim]:
        from gpuquota.cli import plan_reclaim  # slow to load

        stops = plan_reclaim.planned_stops(reclaiming, snapshot, FleetSettings(drivers), source, flags)
    if source.namespace:
        planned, context = (
            [each.within(source.namespace) for each in planned],
            context.within(source.namespace),
        )
    if output in ("json", "yaml"):
        print_data(
            plan_json(planned, context) | (plan_reclaim.planned_stops_json(stops) if stops else {}), output
        )
    elif planned or prune:
        print_plans(planned, output == "wide", context)
        if stops:
            plan_reclaim.print_planned_stops(stops, output == "wide")
    for error in refused:
        warn(error, label="error")
    if failed or refused:
        raise SystemExit(EXIT_FAILED)
    if context.removed or any(each.plan.differs for each in planned):
        raise SystemExit(EXIT_FOUND)


def _newest_last(files: Snapshot) -> list[Classification]:
    """A manifest replaces the object of the same name in a dump, which alone has a uid."""
    return sorted(files.classifications, key=lambda each: not each.meta.uid)


def _holds_a_cluster(files: Snapshot) -> bool:
    core = (files.nodes, files.namespaces, files.quotas, files.pods, files.reports)
    return any((*core, files.classes, files.slices, files.claims))
