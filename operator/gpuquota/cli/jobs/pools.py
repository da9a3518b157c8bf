"""The operator's pools job."""

from collections.abc import Mapping
from typing import Any

import click

from gpuquota.audit.checks.dra import CLAIM_PATIENCE
from gpuquota.cli.options import Duration
from gpuquota.controller.jobs.context import Job
from gpuquota.controller.jobs.pools import PoolSettings, PoolsJob
from gpuquota.model.errors import InputError
from gpuquota.model.quantity import format_duration


def _duration(flag: str, default: str, meaning: str) -> click.Option:
    return click.Option([flag], type=Duration(), default=default, show_default=True, help=meaning)


OPTIONS: list[click.Option] = [
    _duration("--pool-status-interval", "1m", "Time between ResourcePoolStatusRequests; 0s makes none."),
    _duration("--pool-status-timeout", "30s", "How long to wait for the answer to one."),
    _duration(
        "--claim-patience", format_duration(CLAIM_PATIENCE), "How long a claim may serve no pod unreported."
    ),
]


def job(flags: Mapping[str, Any]) -> Job | None:
    settings = PoolSettings(
        flags["pool_status_interval"], flags["pool_status_timeout"], flags["claim_patience"]
    )
    if 0 < settings.interval < 1:
        raise InputError(
            "--pool-status-interval: less than 1s would flood the API server; 0s makes no requests"
        )
    if settings.timeout < 1:
        raise InputError("--pool-status-timeout: Kubernetes needs time to answer; give it 1s or more")
    return lambda context: PoolsJob(context, settings).run()
