"""`gpuquota kueue`."""

import re
from dataclasses import replace

import click
import yaml

from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import driver_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cluster import kinds
from gpuquota.cluster.custom_workloads import KUEUE_CONFIG_MAP, KUEUE_QUEUES
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.kueue.manifests import VERSIONS, Manifests
from gpuquota.kueue.mirror import mirror
from gpuquota.model.errors import InputError
from gpuquota.policy.plan import split_policies
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.render import render

_KINDS = (*kinds.FLEET, kinds.NAMESPACE, kinds.GRANT, *KUEUE_QUEUES, KUEUE_CONFIG_MAP)
_CONFIGURATION_HEADER = (
    "# Not an API object: merge `resources` into Kueue's configuration, and restart Kueue.\n"
    "# The queues' gpuquota.dev/ quotas are in these units, so update both together.\n"
)


def _queue_name(_context: click.Context, _option: click.Parameter, text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise click.BadParameter("use up to 63 lower-case letters, digits and hyphens")
    return text


@click.command()
@source_options
@click.option(
    "--only",
    type=click.Choice(["objects", "configuration"]),
    help="Print only what kubectl applies, or only the part of Kueue's configuration.",
)
@click.option(
    "--local-queue",
    default=Manifests.local_queue,
    show_default=True,
    callback=_queue_name,
    help="The name of each namespace's LocalQueue. Kueue puts Jobs that name no queue in one called default.",
)
@click.option(
    "--api-version",
    type=click.Choice(VERSIONS),
    default=VERSIONS[0],
    show_default=True,
    help="Of Kueue's API.",
)
@driver_option
@click.option("-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="Output format.")
def command(
    source: Input, only: str | None, local_queue: str, api_version: str, drivers: tuple[str, ...], output: str
) -> None:
    """Print Kueue's objects and configuration for the policies, so that Jobs wait instead of being refused.

    It changes nothing, and says on stderr what Kueue cannot follow.

    \b
    gpuquota kueue --only configuration
    gpuquota kueue --only objects | kubectl apply -f -
    """
    # Weights and cohorts are for the whole cluster, so -n narrows only what is shown.
    snapshot = replace(source, namespace=None).read(_KINDS, needs=[kinds.POLICY, kinds.NODE, kinds.NAMESPACE])
    failed = report_gaps(snapshot)
    proposed, stored = split_policies(snapshot.policies) if source.files else ([], list(snapshot.policies))
    documents = {each.meta.name: each for each in (*stored, *proposed)}
    if not documents:
        raise InputError("there is no GPUQuotaPolicy to mirror; apply one, or pass it with -f")
    if not snapshot.nodes and not snapshot.slices:
        warn("no Node was read, so the names on offer and their weights are missing")
    inventory, policies = inventory_of(snapshot, snapshot.now, FleetSettings(drivers)), []
    for document in documents.values():
        try:
            policies.append(render(document, inventory, snapshot.kubernetes))
        except InputError as error:
            failed = True
            warn(f"{document.meta.origin or 'the cluster'}: {document.meta.ref}: {error}", label="error")

    result = mirror(policies, snapshot, inventory, Manifests(api_version, local_queue))
    objects = [] if only == "configuration" else result.for_namespace(source.namespace)
    configuration = [result.configuration] if result.configuration and only != "objects" else []
    if output == "json":
        print_data({"apiVersion": "v1", "kind": "List", "items": [*objects, *configuration]}, output)
    else:
        texts = [
            yaml.safe_dump(each, sort_keys=False, default_flow_style=None, width=120) for each in objects
        ]
        texts += [_CONFIGURATION_HEADER + yaml.safe_dump(each, sort_keys=False) for each in configuration]
        click.echo("---\n".join(texts), nl=False)
    for note in result.notes:
        warn(note, label="note")
    if failed:
        raise SystemExit(EXIT_FAILED)
