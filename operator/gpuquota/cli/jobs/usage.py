"""The operator's usage job."""

from collections.abc import Mapping
from typing import Any

import click

from gpuquota.cli.usage_options import Span, server_of, settings_of, shared_options
from gpuquota.controller.jobs.context import Job
from gpuquota.controller.jobs.usage import UsageJob
from gpuquota.controller.reclaim.idleness import IdleSource, PrometheusIdleSource

OPTIONS: list[click.Option] = [
    *shared_options(),
    click.Option(
        ["--usage-interval"],
        type=Span(),
        default="5m",
        show_default=True,
        envvar="GPUQUOTA_USAGE_INTERVAL",
        help="How often to ask Prometheus.",
    ),
]


def job(flags: Mapping[str, Any]) -> Job | None:
    server, settings = server_of(flags), settings_of(flags)
    if server is None:
        return None
    return lambda context: UsageJob(context, server, settings, flags["usage_interval"]).run()


def idle_source(flags: Mapping[str, Any]) -> IdleSource | None:
    server = server_of(flags)
    return PrometheusIdleSource(server, settings_of(flags), flags["usage_interval"]) if server else None
