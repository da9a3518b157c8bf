"""`gpuquota layout`."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuquota.cli.layout_output import print_layout, write_files
from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import Duration, driver_option, output_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cli.usage import price_option, read_telemetry
from gpuquota.cli.usage_files import read_inputs
from gpuquota.cli.usage_options import server_of, settings_of, shared_options
from gpuquota.cluster import kinds
from gpuquota.cluster.parse.placement import EVERY_POD, VOLUME
from gpuquota.files.mig_config import read_mig_config
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.layout.advice import LayoutSettings, advise
from gpuquota.layout.generated import for_every_node
from gpuquota.layout.page import as_html
from gpuquota.layout.report import as_json
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.model.meta import Json
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.recall import inventory_of
from gpuquota.usage.estate import estate_of
from gpuquota.usage.prices import Price, price_of
from gpuquota.usage.report import assess
from gpuquota.usage.sizes import needed_profiles
from gpuquota.usage.telemetry import PodName

_IN_DETAIL = (EVERY_POD, VOLUME)
_KINDS = (*kinds.FLEET, kinds.NAMESPACE, kinds.CLAIM, kinds.PRIORITY_CLASS, *kinds.WORKLOADS, *_IN_DETAIL)


@click.command()
@click.option(
    "--max-moves",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    metavar="N",
    help="How many running pods may be moved. A node can change only once all its GPU pods have left.",
)
@click.option(
    "--mig-config",
    type=click.Path(readable=False),
    help="MIG manager's present ConfigMap, its config.yaml, or the List of those generated for each node. "
    "The new layouts are merged into it.",
)
@click.option(
    "--out",
    "folder",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Write mig-config.yaml, apply.sh, undo.sh and layout.html there, in place of printing the steps.",
)
@click.option(
    "--time-limit",
    type=Duration(),
    default="10s",
    show_default=True,
    help="After this long, give the best layout found so far.",
)
@click.option(
    "--right-size",
    is_flag=True,
    help="Also plan for oversized pods on the profile that they need, to free cards and nodes. It needs telemetry.",
)
@price_option
@source_options
@driver_option
@output_option("html")
def command(
    source: Input,
    max_moves: int,
    mig_config: str | None,
    folder: Path | None,
    time_limit: float,
    right_size: bool,
    prices: tuple[Price, ...],
    drivers: tuple[str, ...],
    output: str,
    **flags: Any,
) -> None:
    """Print the MIG layout that would serve waiting pods, and the commands that apply it. It changes nothing.

    It serves as many pods as it can, higher priority first; then moves the fewest running pods; then
    changes the fewest nodes; then cuts the cheapest cards, by --price or else by memory and age.
    -n narrows the pods to serve, and the whole cluster is still read.
    """
    given = read_mig_config(mig_config) if mig_config is not None else None
    settings = LayoutSettings(
        max_moves, time_limit, source.namespace, price_of=partial(price_of, prices=prices)
    )
    everything, usage_settings = replace(source, namespace=None), settings_of(flags)
    inputs = read_inputs(source.files, usage_settings.filters, _IN_DETAIL) if right_size else None
    if inputs:
        for problem in inputs.scrapes.problems:
            warn(problem, label="error")
        (telemetry,) = read_telemetry(server_of(flags), inputs, usage_settings, [0.0])
    snapshot = (inputs and inputs.snapshot) or _read(replace(everything, files=()) if inputs else everything)
    failed = report_gaps(snapshot) or bool(inputs and inputs.scrapes.problems)
    if not snapshot.nodes and source.files:
        raise InputError("no Node was read; add the output of `kubectl get nodes,pods -A -o json` to -f")

    given = given and for_every_node(given, snapshot.nodes)
    now = snapshot.now
    inventory = inventory_of(snapshot, now, FleetSettings(drivers))
    if inputs:
        estate = estate_of(snapshot, inventory)
        sizes, notes = needed_profiles(assess(telemetry, estate, usage_settings), source.namespace)
        advice = advise(snapshot, inventory, now, replace(settings, sizes=sizes), time.monotonic)
        data = as_json(
            advice,
            given,
            settings.price_of,
            lambda pod: estate.owner(PodName(pod.meta.namespace, pod.meta.name)) or pod.meta.ref,
        )
        data["notes"] += notes
    else:
        data = as_json(advise(snapshot, inventory, now, settings, time.monotonic), given)
    _print(data, output, folder)
    if failed:
        raise SystemExit(EXIT_FAILED)


command.params += shared_options()


def _read(source: Input) -> Snapshot:
    if source.files:
        return source.read_files(extra=_IN_DETAIL)
    snapshot = source.read(_KINDS)
    # Without these, a node could be taken for empty while it is in use.
    for kind in (kinds.NODE, kinds.POD, kinds.SLICE, kinds.CLAIM):
        if kind.name in snapshot.unread:
            raise GpuquotaError(
                f"{snapshot.unread[kind.name]}, and a layout depends on all of them. Ask for access."
            )
    return snapshot


def _print(data: Json, output: str, folder: Path | None) -> None:
    written = write_files(data, folder) if folder and data["steps"] else []
    if output in ("json", "yaml"):
        print_data(data, output)
    elif output == "html":
        click.echo(as_html(data).encode(errors="replace"))
    else:
        print_layout(data, output == "wide", with_steps=folder is None)
    for note in data["notes"]:
        warn(note, label="note")
    if folder:
        done = (
            f"wrote {', '.join(written)} in"
            if written
            else "there is nothing to do, so nothing was written in"
        )
        warn(f"{done} {folder}", label="note")
