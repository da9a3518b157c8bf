"""One round of the operator's usage job, as a process of its own: a Task on stdin, an Outcome on stdout.

In a thread, decoding a large answer would hold the interpreter's lock, and the memory would never be
given back. A process can also be killed, however slow the server is.
"""

import os
import pickle
import sys
import time
from collections import defaultdict
from contextlib import suppress

from gpuquota.model.errors import GpuquotaError
from gpuquota.usage.idleness import measure_idleness
from gpuquota.usage.outcome import OUT_OF_MEMORY, Figures, Task, UsageSummary
from gpuquota.usage.prometheus import Prometheus
from gpuquota.usage.queries import query_telemetry
from gpuquota.usage.report import assess
from gpuquota.usage.rollup import Group


def work(task: Task, now: float) -> UsageSummary:
    try:
        with Prometheus(task.server) as prometheus:
            if task.only_idleness:
                return UsageSummary(idle=measure_idleness(prometheus, task.settings, task.estate, now))
            telemetry = query_telemetry(prometheus, task.settings, now)
    except GpuquotaError as error:
        return UsageSummary(error=str(error))
    report = assess(telemetry, task.estate, task.settings)
    idle: dict[str, float] = defaultdict(float)
    for pod in report.idle:
        idle[pod.holder.namespace] += pod.gpus
    holding = {holder.namespace for holder, pod in task.estate.pods.items() if pod.running}

    def figures(group: Group, namespaces: frozenset[str]) -> Figures:
        # The window remembers an exporter that has died; its last hours are not the present.
        known = group.live and not telemetry.partial
        return Figures(
            group.live or not holding.isdisjoint(namespaces),
            group.tally.utilisation if known else None,
            group.tally.coverage or 0.0,
            sum(idle[name] for name in namespaces) if known else None,
        )

    usage = report.usage
    return UsageSummary(
        {
            name: figures(group, task.estate.policies[name].namespaces)
            for name, group in usage.policies.items()
        },
        {name: figures(group, frozenset([name])) for name, group in usage.namespaces.items()},
        report.findings,
        usage.notes,
    )


if __name__ == "__main__":
    os.nice(10)
    answer = pickle.dumps(UsageSummary(error=OUT_OF_MEMORY))
    with suppress(MemoryError):
        answer = pickle.dumps(work(pickle.load(sys.stdin.buffer), time.time()))
    sys.stdout.buffer.write(answer)
