"""The side job that puts utilisation into status, the report and metrics."""

import asyncio
import logging
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from prometheus_client.core import GaugeMetricFamily

from gpuquota.api.usage import PolicyUsage
from gpuquota.cluster import kinds
from gpuquota.controller.jobs.context import Context
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Owner
from gpuquota.model.pods import Workload
from gpuquota.model.quantity import format_duration
from gpuquota.model.snapshot import Record, Snapshot
from gpuquota.usage.estate import estate_of
from gpuquota.usage.outcome import Task, UsageSummary, coarse
from gpuquota.usage.server import Server
from gpuquota.usage.settings import DEFAULT_WINDOW, UsageSettings

log = logging.getLogger(__name__)

FAILURES_TO_STALE = 3
LONGEST_ROUND = 600.0
OWNERS_A_ROUND = 500

_READABLE = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")  # by the operator's role
_OWNERS = {kind.name: kind for kind in kinds.WORKLOADS if kind.name in _READABLE}
_BY_NAMESPACE = {
    "utilisation": (
        "gpuquota_namespace_utilisation_ratio",
        "Mean activity of a namespace's GPUs over the window.",
    ),
    "coverage": ("gpuquota_namespace_coverage_ratio", "The part of its GPU time that telemetry covers."),
    "idle_gpus": (
        "gpuquota_namespace_idle_gpus",
        "GPUs held by its pods that have an IdleAllocation finding.",
    ),
}


_ONE_WORKER = asyncio.Lock()  # two at once would double the memory


async def in_a_worker(server: Server, make_task: Callable[[], Task]) -> UsageSummary:
    async with _ONE_WORKER:
        return await _run_worker(server, await asyncio.to_thread(lambda: pickle.dumps(make_task())))


async def _run_worker(server: Server, task: bytes) -> UsageSummary:
    pipe = asyncio.subprocess.PIPE
    # -P: modules come from the installation, never from the working folder.
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "gpuquota.usage.worker", stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        answer, complaint = await asyncio.wait_for(worker.communicate(task), LONGEST_ROUND)
    except TimeoutError:
        return UsageSummary(
            error=f"{server.name} took over {format_duration(LONGEST_ROUND)}. Shorten --window."
        )
    finally:
        with suppress(ProcessLookupError):
            worker.kill()
        await worker.wait()
    if worker.returncode:
        last = complaint.decode(errors="replace").strip().rpartition("\n")[2][:200]
        return UsageSummary(
            error=f"the usage process ended with {worker.returncode}: {last or 'out of memory?'}"
        )
    outcome: UsageSummary = await asyncio.to_thread(pickle.loads, answer)
    return outcome


@dataclass(eq=False)
class UsageJob:
    context: Context
    server: Server
    settings: UsageSettings
    interval: float
    outcome: UsageSummary = field(default_factory=UsageSummary)  # the last good one, until it is stale
    succeeded_at: float | None = None
    failures: int = 0
    shown: dict[str, int | None] = field(default_factory=dict)
    owners: dict[tuple[str, Owner], Record | None] = field(default_factory=dict)  # by namespace
    said: tuple[str, ...] = ()

    async def run(self) -> None:
        self.context.registry.register(self)
        # Carry on from the last leader's figures, so that a new one does not move them.
        for policy in self.context.snapshot().policies:
            self.shown[policy.meta.name] = (policy.status.get("usage") or {}).get("utilisationPercent")
        while True:
            self.publish(await self.measure())
            await asyncio.sleep(self.interval)

    async def read_owners(self, snapshot: Snapshot) -> tuple[Workload, ...]:
        """GPU pods' owners, which are not watched. They name the Deployment, and may silence a finding."""
        wanted = await asyncio.to_thread(
            lambda: {
                (pod.meta.namespace, pod.meta.owner) for pod in snapshot.pods if pod.node and pod.meta.owner
            }
        )
        self.owners = {key: each for key, each in self.owners.items() if key in wanted}
        missing = [key for key in wanted if key[1].kind in _OWNERS and key not in self.owners]
        # Those with a finding are read again, in case somebody has silenced it since.
        flagged = {(each.about.namespace, each.about.owner) for each in self.outcome.findings}
        with suppress(GpuquotaError):  # a finding then names the pod's own owner
            for namespace, owner in [*missing, *(key for key in self.owners if key in flagged)][
                :OWNERS_A_ROUND
            ]:
                kind = _OWNERS[owner.kind]
                raw = await self.context.client.find(kind.path(namespace, owner.name))
                self.owners[namespace, owner] = kind.parse(raw) if raw else None
        return tuple(each for each in self.owners.values() if isinstance(each, Workload))

    async def measure(self) -> UsageSummary:
        snapshot, inventory = self.context.snapshot(), self.context.inventory
        snapshot = replace(snapshot, workloads=await self.read_owners(snapshot))
        return await in_a_worker(
            self.server, lambda: Task(self.server, self.settings, estate_of(snapshot, inventory))
        )

    def publish(self, outcome: UsageSummary) -> None:
        lines = (outcome.error,) if outcome.error else tuple(outcome.notes)
        for line in lines:
            if line not in self.said:
                log.warning("usage: %s", line)
        self.said, self.failures = lines, self.failures + 1 if outcome.error else 0
        if not outcome.error:
            self.outcome, self.succeeded_at = outcome, self.context.clock.now()
        elif (
            self.failures < FAILURES_TO_STALE
            and self.context.clock.now() - (self.succeeded_at or 0) < self.stale_after
        ):
            return  # one lost round does not make every status flicker
        else:
            self.outcome = UsageSummary()
        window = format_duration(self.settings.window or DEFAULT_WINDOW)
        statuses = {policy.meta.name: PolicyUsage() for policy in self.context.snapshot(()).policies}
        for name, figures in self.outcome.policies.items():
            statuses[name] = coarse(figures, self.shown.get(name), window)
        self.shown = {name: each.utilisation_percent for name, each in statuses.items()}
        self.context.post_usage(statuses)
        self.context.post_findings("usage", self.outcome.findings)

    @property
    def stale_after(self) -> float:
        return FAILURES_TO_STALE * self.interval + self.server.timeout

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if self.succeeded_at or self.failures:
            yield GaugeMetricFamily(
                "gpuquota_usage_up", "1 if the last usage round worked.", int(not self.failures)
            )
        policies = GaugeMetricFamily(
            "gpuquota_policy_utilisation_ratio",
            "Mean activity of a policy's GPUs over the window.",
            labels=["policy"],
        )
        for name, figures in self.outcome.policies.items():
            if figures.utilisation is not None:
                policies.add_metric([name], figures.utilisation)
        yield policies
        for attribute, (metric, meaning) in _BY_NAMESPACE.items():
            family = GaugeMetricFamily(metric, meaning, labels=["namespace"])
            for name, figures in self.outcome.namespaces.items():
                if figures.allocated and (value := getattr(figures, attribute)) is not None:
                    family.add_metric([name], value)
            yield family
