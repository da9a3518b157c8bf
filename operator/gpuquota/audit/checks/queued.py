"""KueueMismatch: jobs that their queue can never admit."""

from collections.abc import Iterator

from gpuquota.audit.fixes import comment
from gpuquota.audit.tenant import Tenant
from gpuquota.kueue.coverage import UNCOVERED_FIX, uncovered
from gpuquota.kueue.queues import Queues
from gpuquota.model.findings import Code, Finding, Severity


def never_admitted(tenant: Tenant, queues: Queues) -> Iterator[Finding]:
    queued = {each.meta.ref for each in tenant.workloads if each.queue}
    for job in tenant.workloads:
        owner = job.meta.owner
        repeats = owner is not None and f"{owner.kind}/{owner.name}" in queued
        # One that runs has been admitted, whatever the configuration that was not read says.
        waits = job.suspended or not job.meta.uid
        if job.queue and waits and not (repeats or job.finished):
            names, message = uncovered(queues, job, job.queue)
            if names:
                yield Finding(
                    Code.KUEUE_MISMATCH, Severity.WARNING, job.meta, names[0], message, comment(UNCOVERED_FIX)
                )
