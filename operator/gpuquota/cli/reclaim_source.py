"""Reading GPUReclaims from a cluster."""

import asyncio
from collections.abc import Iterable
from typing import cast

from gpuquota.cli.output import warn
from gpuquota.cli.reclaim_output import is_open
from gpuquota.cli.source import Input
from gpuquota.cli.why_subject import Wanted
from gpuquota.cluster.reclaims import RECLAIM
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Meta
from gpuquota.reclaim.records import Reclaim


def list_reclaims(source: Input, namespace: str | None) -> list[Reclaim] | None:
    """Oldest first in each namespace. None if the user may not list them."""
    # Imported here: the Kubernetes client is slow to load, and files don't need it.
    from gpuquota.cluster.client import ApiError, Client
    from gpuquota.cluster.live import Listing, list_kind

    async def read() -> Listing:
        async with Client(source.kubeconfig, source.context) as client:
            return await list_kind(client, RECLAIM, RECLAIM.path(namespace))

    try:
        listing = asyncio.run(read())
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None if error.status == 403 else []  # without the CRD there are none
    for problem in listing.problems:
        warn(problem)
    found = cast(list[Reclaim], listing.records)
    return sorted(found, key=lambda each: (each.meta.namespace, each.spec.noticed_at, each.meta.name))


def open_reclaims(source: Input, namespace: str | None) -> list[Reclaim]:
    """For commands that mention those which the user may see. Files have none."""
    try:
        return [] if source.files else list(filter(is_open, list_reclaims(source, namespace) or ()))
    except GpuquotaError as error:
        warn(f"GPUReclaim objects were not read: {error}")
        return []


def naming(reclaims: Iterable[Reclaim], wanted: Wanted) -> list[Reclaim]:
    """Those of a workload, or of one of its pods."""
    return [
        each
        for each in reclaims
        if (wanted.is_of(each.spec.workload.kind) and wanted.name == each.spec.workload.name)
        or (wanted.is_of("Pod") and wanted.name in each.spec.pods)
    ]


def concerning(reclaims: Iterable[Reclaim], about: Meta) -> list[Reclaim]:
    """Those that stop an object, its owner, or the workload of a pod."""
    uids = {about.uid, about.owner and about.owner.uid}
    return [
        each
        for each in reclaims
        if each.spec.workload.uid in uids
        or (about.kind == "Pod" and about.name in each.spec.pods and each.status.stopped_at is None)
    ]
