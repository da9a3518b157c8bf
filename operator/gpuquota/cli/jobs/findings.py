"""The operator's findings job."""

from collections.abc import Mapping
from typing import Any

import click

from gpuquota.audit.run import FLAT_AFTER
from gpuquota.cli.options import Duration
from gpuquota.controller.jobs.context import Context, Job
from gpuquota.controller.jobs.findings import FindingsJob
from gpuquota.model.quantity import format_duration

OPTIONS: list[click.Option] = [
    click.Option(
        ["--findings-settle"],
        type=Duration(),
        default="10s",
        show_default=True,
        help="How long QuotaNotSynced and OverBudget must last to be reported. UsageDrift: three times this.",
    ),
    click.Option(
        ["--findings-flat-after"],
        type=Duration(),
        default=format_duration(FLAT_AFTER),
        show_default=True,
        help="How long pods must keep arriving under other names for an unused key to be a StaleKey.",
    ),
]


def job(flags: Mapping[str, Any]) -> Job | None:
    async def run(context: Context) -> None:
        await FindingsJob(
            context, flags["findings_settle"], flags["findings_flat_after"], context.clock
        ).run()

    return run
