"""The operator's job on refused services."""

from collections.abc import Mapping
from typing import Any

import click

from gpuquota.controller.jobs.context import Context, Job
from gpuquota.controller.jobs.refusals import RefusalsJob

OPTIONS: list[click.Option] = []


def job(_flags: Mapping[str, Any]) -> Job | None:
    async def run(context: Context) -> None:
        await RefusalsJob(context).run()

    return run
