"""`gpuquota classes`."""

from dataclasses import replace
from typing import Any

import click
import yaml

from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import driver_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cluster import kinds
from gpuquota.fleet.dra.classes import weigh_classes
from gpuquota.fleet.dra.offered_classes import mig_classes, model_classes
from gpuquota.model.devices import DeviceClass


class _ClassDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


@click.command()
@source_options
@driver_option
@click.option(
    "--api-version",
    type=click.Choice(kinds.DEVICE_CLASS.versions),
    help="Of resource.k8s.io. Default: the cluster's, or v1 with -f.",
)
@click.option(
    "--model-profiles",
    is_flag=True,
    help="Also one for each MIG profile of each model, for policies with models.",
)
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="Output format.")
def command(
    source: Input,
    drivers: tuple[str, ...],
    api_version: str | None,
    output: str,
    model_profiles: bool = False,
) -> None:
    """Print a DeviceClass for each MIG profile and each GPU model on offer.

    A small claim is then charged as small, and a policy with models can tell which one a claim gets.

    \b
    gpuquota classes | kubectl apply -f -
    """
    snapshot = replace(source, namespace=None).read([kinds.SLICE], needs=[kinds.SLICE])
    classes = (
        *mig_classes(snapshot.slices, drivers),
        *model_classes(snapshot.slices, drivers, model_profiles),
    )
    if classes and not api_version and not source.files:
        api_version = _served_version(source)
    manifests = [_manifest(each, api_version or "v1") for each in classes]
    if output == "json":
        print_data({"apiVersion": "v1", "kind": "List", "items": manifests}, output)
    else:
        click.echo(yaml.dump_all(manifests, Dumper=_ClassDumper, sort_keys=False), nl=False)
    if not classes:
        warn("no ResourceSlice of a GPU driver offers a MIG profile or names a model.")
    for weight in weigh_classes(classes, snapshot.slices, drivers, ()):
        if not all(each.known for each in weight.matches):
            warn(f"UnknownShare: {weight.name} will be charged as a whole GPU. Pin a weight in the policy.")
        elif len({each.share for each in weight.matches}) > 1:
            warn(f"AmbiguousResource: {weight.name} has several sizes, and will be charged as the largest.")
    if report_gaps(snapshot):
        raise SystemExit(EXIT_FAILED)


def _manifest(device_class: DeviceClass, version: str) -> dict[str, Any]:
    return {
        "apiVersion": f"{kinds.DEVICE_CLASS.group}/{version}",
        "kind": kinds.DEVICE_CLASS.name,
        "metadata": {"name": device_class.meta.name},
        "spec": {"selectors": [{"cel": {"expression": each}} for each in device_class.selectors]},
    }


def _served_version(source: Input) -> str | None:
    # Imported here: the Kubernetes client is slow to load, and files don't need it.
    import asyncio

    from gpuquota.cluster.client import Client

    async def discover() -> str | None:
        async with Client(source.kubeconfig, source.context) as client:
            return await client.served_version(kinds.DEVICE_CLASS)

    return asyncio.run(discover())
