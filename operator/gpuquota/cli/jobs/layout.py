"""The operator's layout job."""

from collections.abc import Mapping
from typing import Any

import click

from gpuquota.controller.jobs.context import Context, Job
from gpuquota.controller.jobs.layout import LayoutJob

OPTIONS: list[click.Option] = []


def job(flags: Mapping[str, Any]) -> Job | None:
    async def run(context: Context) -> None:
        await LayoutJob(context, flags["findings_settle"]).run()

    return run
