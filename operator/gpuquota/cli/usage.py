"""`gpuquota usage`."""

import json
import sys
import time
from dataclasses import replace
from typing import Any

import click

from gpuquota.cli.main import EXIT_FAILED, EXIT_FOUND
from gpuquota.cli.options import driver_option, output_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cli.usage_files import Inputs, read_inputs
from gpuquota.cli.usage_options import Parsed, Span, server_of, settings_of, shared_options
from gpuquota.cli.usage_tables import LEVELS, print_report
from gpuquota.cluster import kinds
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.fleet.slots import slot_note
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.model.findings import Severity
from gpuquota.model.meta import Json
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.recall import inventory_of
from gpuquota.usage.compare import compare, summarise
from gpuquota.usage.estate import Estate, estate_of
from gpuquota.usage.prices import Price
from gpuquota.usage.replay import replay_telemetry
from gpuquota.usage.report import as_json, assess, rounded, shown_findings
from gpuquota.usage.rollup import roll_up
from gpuquota.usage.server import Server
from gpuquota.usage.settings import UsageSettings
from gpuquota.usage.sheet import as_csv
from gpuquota.usage.telemetry import Telemetry

_KINDS = (*kinds.FLEET, kinds.NAMESPACE, kinds.POD, kinds.CLAIM, *kinds.WORKLOADS)


price_option = click.option(
    "--price",
    "prices",
    type=Parsed("[MODEL=]AMOUNT", Price.parse),
    multiple=True,
    envvar="GPUQUOTA_PRICE",
    help="The price of a GPU-hour, such as A100=2.50. Repeatable.",
)


@click.command(params=list(shared_options()))
@price_option
@click.option("--compare", "shift", type=Span(), help="Set the period beside the one this long before it.")
@click.option("--by", "level", type=click.Choice(list(LEVELS)), help="The table's rows. Default: namespace.")
@click.option(
    "--fail-on",
    type=click.Choice([*(each.value for each in Severity), "never"]),
    default="error",
    show_default=True,
    help="Exit with 1 on a finding this severe.",
)
@source_options
@driver_option
@output_option("csv", "html")
def command(
    source: Input,
    prices: tuple[Price, ...],
    shift: float | None,
    level: str | None,
    fail_on: str,
    drivers: tuple[str, ...],
    output: str,
    **flags: Any,
) -> None:
    """Compare allocated GPUs with the work they do, and say what the difference costs.

    Telemetry comes from --prometheus-url, or from scrapes of dcgm-exporter given to -f. Pods, owners
    and budgets come from the cluster, or from objects given to -f.
    """
    if shift and (flags["window"] or 0) > shift:
        raise InputError("--window is longer than --compare, so the two periods would overlap; shorten it")
    server, settings = server_of(flags), settings_of(flags | {"window": flags["window"] or shift})
    inputs = read_inputs(source.files, settings.filters)
    for problem in inputs.scrapes.problems:
        warn(problem, label="error")
    telemetry, *earlier = read_telemetry(server, inputs, settings, [0.0, shift] if shift else [0.0])
    snapshot = _objects(source, inputs, telemetry)
    inventory = inventory_of(snapshot, snapshot.now, FleetSettings(drivers))
    report = assess(telemetry, estate_of(snapshot, inventory), settings, prices)
    data = as_json(report, source.namespace)
    data["notes"] += filter(None, [slot_note(inventory)])
    if earlier:
        # Today's pods say nothing of the earlier period, so both sides go by telemetry alone.
        sides = [rounded(summarise(roll_up(each, Estate(), prices), each)) for each in (*earlier, telemetry)]
        data["comparison"] = rounded(compare(sides[0], sides[1], earlier[0].partial or telemetry.partial))
        data["notes"] += [f"Earlier period: {each}" for each in earlier[0].notes if each not in data["notes"]]
    _print(data, output, level, bool(prices))
    for note in data["notes"]:
        warn(note)
    if report_gaps(snapshot) or inputs.scrapes.problems:
        raise SystemExit(EXIT_FAILED)
    worst = min((each.severity.rank for each in shown_findings(report, source.namespace)), default=None)
    if fail_on != "never" and worst is not None and worst <= Severity(fail_on).rank:
        raise SystemExit(EXIT_FOUND)


def read_telemetry(
    server: Server | None, inputs: Inputs, settings: UsageSettings, offsets: list[float]
) -> list[Telemetry]:
    if inputs.scrape_files:
        # A URL in the environment is a default, and files beat it; two sources on one line are a mistake.
        given = click.get_current_context().get_parameter_source("prometheus_url")
        if given is click.core.ParameterSource.COMMANDLINE:
            raise InputError(
                "-f names scrapes, and --prometheus-url a server; give only one source of telemetry"
            )
        periods = [replay_telemetry(inputs.scrapes.series, settings, each) for each in offsets]
        if offsets[1:] and not periods[0].period.seconds:
            raise InputError("--compare needs scrapes from both periods; put the time in each file's name")
        return periods
    if server is None:
        raise InputError(
            "there is no telemetry; give --prometheus-url, or saved scrapes of dcgm-exporter with -f"
        )
    # Imported here: aiohttp is slow to load, and files don't need it.
    from gpuquota.usage.prometheus import Prometheus
    from gpuquota.usage.queries import query_telemetry

    now = time.time()
    with Prometheus(server) as prometheus:
        return [query_telemetry(prometheus, settings, now - each, bool(offsets[1:])) for each in offsets]


def _objects(source: Input, inputs: Inputs, telemetry: Telemetry) -> Snapshot:
    if source.files:
        return inputs.snapshot or Snapshot()
    try:
        return replace(source, files=()).read_cluster(_KINDS)
    except GpuquotaError as error:
        telemetry.note(f"Going by telemetry alone, with no owners, budgets or pods that it misses: {error}")
        return Snapshot()


def _print(data: Json, output: str, level: str | None, priced: bool) -> None:
    if output == "json":
        json.dump(data, sys.stdout, indent=2)  # in pieces: for a large fleet, the whole text is large too
        click.echo()
    elif output == "yaml":
        print_data(data, output)
    elif output == "csv":
        click.echo(as_csv(data).encode(), nl=False)
    elif output == "html":
        from gpuquota.usage.page import as_html

        click.echo(as_html(data, priced).encode(errors="replace"))
    else:
        print_report(data, level or ("namespace" if data["namespaces"] else "node"), output == "wide", priced)
