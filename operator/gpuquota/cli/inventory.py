"""`gpuquota inventory`."""

import time
from dataclasses import replace

import click

from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import driver_option, output_option
from gpuquota.cli.output import print_data, print_table, warn
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cluster import kinds
from gpuquota.fleet.inventory import FleetSettings, Resource
from gpuquota.fleet.remembered import describe
from gpuquota.policy.recall import inventory_of


@click.command()
@source_options
@driver_option
@output_option()
def command(source: Input, drivers: tuple[str, ...], output: str) -> None:
    """Show what each GPU name and class is worth, in physical GPUs, and why."""
    snapshot = replace(source, namespace=None).read(kinds.FLEET, needs=[kinds.NODE])
    inventory = inventory_of(snapshot, time.time(), FleetSettings(drivers))
    resources = [each for each in inventory.resources.values() if each.sources or each.is_class]
    if output in ("json", "yaml"):
        rows = [
            describe(each).as_json()
            | {"key": each.key, "why": each.why, "ambiguous": each.ambiguous, "unknown": each.unknown}
            for each in resources
        ]
        print_data({"resources": rows, "freeClasses": sorted(inventory.free_classes)}, output)
    elif resources:
        wide = output == "wide"
        header = ["NAME", "COMPUTE", "MEMORY", "OFFERED", "WHY", *(["KEY", "FROM"] if wide else [])]
        print_table(header, (_row(each)[: len(header)] for each in resources))
    if not resources:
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
        ",".join(nodes[:2]) + (f" and {len(nodes) - 2} more" if len(nodes) > 2 else ""),
    ]
