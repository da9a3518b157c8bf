"""`gpuquota plan`."""

import time
from dataclasses import replace

import click

from gpuquota.api.grant import invalid_grants
from gpuquota.budget.charges import Holders
from gpuquota.cli.main import EXIT_FAILED, EXIT_FOUND
from gpuquota.cli.options import driver_option, output_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.plan_context import plan_context
from gpuquota.cli.plan_output import Planned, plan_json, print_plans
from gpuquota.cli.source import Input, report_gaps, source_options, version_option
from gpuquota.cluster import kinds
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.model.records import Classification, Document
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.impact import impacts
from gpuquota.policy.model_plan import model_impacts
from gpuquota.policy.model_use import Occupants
from gpuquota.policy.plan import plan_policy, split_policies, with_policies
from gpuquota.policy.recall import inventory_of, named_classes
from gpuquota.policy.render import render

_NEEDED = (kinds.NODE, kinds.NAMESPACE, kinds.QUOTA)
_KINDS = (*kinds.FLEET, kinds.NAMESPACE, kinds.POD, kinds.CLAIM, kinds.GRANT)


@click.command()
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
) -> None:
    """Show what the policies in -f would change, and who would be over budget. Changes nothing.

    Exits 1 if there is a difference.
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

        snapshot = everywhere.with_model_kinds(with_guards(everywhere, snapshot, time.time()), proposed)
        failed |= report_gaps(snapshot)

    if files.classifications:
        declared = {each.meta.name: each for each in (*snapshot.classifications, *_newest_last(files))}
        snapshot = replace(snapshot, classifications=tuple(declared.values()))
        # A classification bears on every policy.
        proposed = proposed if prune else proposed or list(snapshot.policies)
    planned, refused = _plan(proposed, snapshot, FleetSettings(drivers))
    refused += invalid_grants(files.grants)
    plans = [each.plan for each in planned]
    context = plan_context(plans, proposed, snapshot, FleetSettings(drivers), prune, time.time())
    if source.namespace:
        planned, context = (
            [each.within(source.namespace) for each in planned],
            context.within(source.namespace),
        )
    if output in ("json", "yaml"):
        print_data(plan_json(planned, context), output)
    elif planned or prune:
        print_plans(planned, output == "wide", context)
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


def _plan(
    proposed: list[Document], snapshot: Snapshot, settings: FleetSettings
) -> tuple[list[Planned], list[str]]:
    now = time.time()
    inventory = inventory_of(with_policies(snapshot, proposed), now, settings)
    holders = Holders(snapshot, now)
    named = named_classes(with_policies(snapshot, proposed)) - named_classes(snapshot)
    for name in sorted(named & inventory_of(snapshot, now, settings).free_classes if named else ()):
        warn(f"naming the class {name} makes it a GPU class, which every other policy then limits too")
    planned, refused = [], []
    for policy in proposed:
        try:
            plan = plan_policy(render(policy, inventory, snapshot.kubernetes), snapshot, now)
        except GpuquotaError as error:
            refused.append(f"{policy.meta.origin or 'the cluster'}: {policy.meta.ref}: {error}")
        else:
            by_model = (
                tuple(model_impacts(plan, Occupants(snapshot), now)) if plan.rendered.spec.models else ()
            )
            planned.append(replace(Planned.of(plan, impacts(plan, holders)), models=by_model))
    return planned, refused
