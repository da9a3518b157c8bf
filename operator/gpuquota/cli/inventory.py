"""`gpuquota inventory`."""

import time
from dataclasses import replace

import click

from gpuquota.audit.checks.fleet import inconsistent_nodes
from gpuquota.cli.inventory_models import model_rows, models_json, print_model_rows
from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import driver_option, output_option
from gpuquota.cli.output import print_data, print_table, warn
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cluster import kinds
from gpuquota.fleet.classifier import ResourceKind, accelerator_meaning
from gpuquota.fleet.inventory import FleetSettings, Resource, Uncharged
from gpuquota.fleet.remembered import describe
from gpuquota.model.names import resource_key
from gpuquota.model.wording import some
from gpuquota.policy.recall import inventory_of

_MOST_WARNINGS = 10


@click.command()
@source_options
@driver_option
@output_option()
def command(source: Input, drivers: tuple[str, ...], output: str) -> None:
    """Show what each GPU name and class is worth, in physical GPUs, and why; and the GPU models."""
    snapshot = replace(source, namespace=None).read(kinds.FLEET, needs=[kinds.NODE])
    inventory = inventory_of(snapshot, time.time(), FleetSettings(drivers))
    resources = [each for each in inventory.resources.values() if each.sources or each.is_class]
    inconsistent = list(inconsistent_nodes(snapshot, inventory))
    models = model_rows(snapshot, inventory, drivers)
    if output in ("json", "yaml"):
        rows = [
            describe(each).as_json()
            | {"key": each.key, "why": each.why, "ambiguous": each.ambiguous, "unknown": each.unknown}
            for each in resources
        ]
        uncharged = [
            {"name": each.name, "kind": each.kind.value, "offered": each.offered, "why": _why(each)}
            for each in inventory.uncharged
        ]
        nodes = [
            {"node": each.about.name, "name": each.subject, "message": each.message} for each in inconsistent
        ]
        free = sorted(inventory.free_classes)
        print_data(
            {"resources": rows, "freeClasses": free, "uncharged": uncharged, "inconsistentNodes": nodes}
            | models_json(models, inventory),
            output,
        )
    elif resources or inventory.uncharged:
        wide = output == "wide"
        header = ["NAME", "COMPUTE", "MEMORY", "OFFERED", "WHY", *(["KEY", "FROM"] if wide else [])]
        lines = (*map(_row, resources), *map(_uncharged_row, inventory.uncharged))
        print_table(header, (each[: len(header)] for each in lines))
        print_model_rows(models, inventory)
    if not resources and not inventory.uncharged:
        warn(
            "nothing offers a GPU. Is the device plugin or DRA driver running, and were Nodes among the input?"
        )
    for each in resources:
        if each.unknown:
            warn(
                f"UnknownShare: {each.name} is charged as a whole GPU. Pin a weight in the policy to change that."
            )
        elif each.ambiguous:
            warn(f"AmbiguousResource: {each.name} has several sizes, and is charged as the largest.")
    for other in inventory.unclassified[:_MOST_WARNINGS]:
        warn(f"UnclassifiedResource: {other.advice}")
    for finding in inconsistent[:_MOST_WARNINGS]:
        warn(f"NodeInconsistent: {finding.about.ref}: {finding.message}")
    if max(len(inventory.unclassified), len(inconsistent)) > _MOST_WARNINGS:
        warn("there are more like these; `gpuquota audit` lists them all")
    if report_gaps(snapshot):
        raise SystemExit(EXIT_FAILED)


def _row(resource: Resource) -> list[object]:
    nodes = [node for source in resource.sources for node in source.nodes]
    return [
        f"class/{resource.name}" if resource.is_class else resource.name,
        resource.share.compute,
        resource.share.memory,
        resource.offered,
        resource.why,
        resource.key,
        some(nodes, 2, ","),
    ]


def _uncharged_row(each: Uncharged) -> list[object]:
    share = "?" if each.kind is ResourceKind.UNCLASSIFIED else "-"
    nodes = some(each.nodes, 2, ",")
    return [each.name, share, share, each.offered, _why(each), resource_key(each.name), nodes]


def _why(each: Uncharged) -> str:
    return f"{accelerator_meaning(each.name) or 'unclassified'}, not charged to gpus"
