"""`gpuquota operator`."""

from typing import Any

import click

from gpuquota.cli.jobs import findings, layout, pools, refusals, usage
from gpuquota.cli.options import Duration, cluster_options, driver_option
from gpuquota.fleet.inventory import FleetSettings

_JOBS = {"findings": findings, "layout": layout, "pools": pools, "refusals": refusals, "usage": usage}
_SHORTEST_LEASE = 2.0


def _address(_context: click.Context, _option: click.Parameter, text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or len(port) > 5 or int(port) > 65535:
        raise click.BadParameter(
            f"{text!r} is not HOST:PORT; write 127.0.0.1:8080, or :8080 for every address"
        )
    return host.strip("[]"), int(port)


@click.command()
@cluster_options
@click.option(
    "--listen",
    default="127.0.0.1:8080",
    show_default=True,
    metavar="HOST:PORT",
    callback=_address,
    help="Where to serve /metrics, /healthz and /readyz.",
)
@click.option(
    "--leader-namespace",
    help="Where the Lease is. Default: the pod's namespace; outside a pod, gpuquota-system if it exists, else default.",
)
@click.option(
    "--lease-duration",
    type=Duration(),
    default="15s",
    show_default=True,
    help="How long a standby waits for a silent leader.",
)
@click.option(
    "--grace-period",
    type=Duration(),
    default="10m",
    show_default=True,
    help="How long a weight stays as it is for a node that is new, being reconfigured or gone.",
)
@click.option(
    "--retire-names-after",
    type=Duration(),
    help="Drop a name's key once nothing has offered it for this long, and nothing uses it. Default: never.",
)
@driver_option
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
    help="The least that is logged.",
)
def command(**flags: Any) -> None:
    """Run the controller: keep each policy's quotas current, and report on them."""
    # Imported here, so that --help does not load kopf and the Kubernetes client.
    import asyncio

    from gpuquota.controller.logs import configure_logging
    from gpuquota.controller.process import Options, run_operator

    if flags["lease_duration"] < _SHORTEST_LEASE:
        raise click.BadParameter(
            "a lease shorter than 2s cannot be renewed in time", param_hint="--lease-duration"
        )
    options = Options(
        flags["kubeconfig"],
        flags["context"],
        flags["listen"],
        flags["leader_namespace"],
        flags["lease_duration"],
        FleetSettings(flags["drivers"], flags["grace_period"], flags["retire_names_after"]),
        {name: job for name, module in _JOBS.items() if (job := module.job(flags))},
        usage.idle_source(flags),
    )
    configure_logging(flags["log_level"])
    asyncio.run(run_operator(options))


command.params += [option for module in _JOBS.values() for option in module.OPTIONS]
