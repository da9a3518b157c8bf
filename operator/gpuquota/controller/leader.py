"""What a replica runs while it leads: the reconcilers, and the side jobs beside them."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from gpuquota.api.pools import DraReport, PoolReport
from gpuquota.api.usage import PolicyUsage
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.live import list_kind
from gpuquota.cluster.store import Listener, Store
from gpuquota.controller.clock import SYSTEM_CLOCK, Clock
from gpuquota.controller.events import Events
from gpuquota.controller.jobs.context import Job
from gpuquota.controller.metrics import leader_metrics
from gpuquota.controller.reconcilers.marks import Marker
from gpuquota.controller.reconcilers.planner import Planner
from gpuquota.controller.reconcilers.probe import GuardProbe
from gpuquota.controller.reconcilers.quotas import QuotaWriter
from gpuquota.controller.reconcilers.report import ReportWriter
from gpuquota.controller.reconcilers.status import StatusWriter
from gpuquota.controller.reconcilers.teams import Teams
from gpuquota.controller.state import ESSENTIAL, LeaderState, subscribe
from gpuquota.controller.tasks import supervised, woken
from gpuquota.fleet.inventory import FleetSettings, Inventory
from gpuquota.model.findings import Finding, Severity
from gpuquota.model.names import GROUP
from gpuquota.model.snapshot import Snapshot

_GIVE_WAY = 0.2


@dataclass
class Leader:
    client: Client
    store: Store
    settings: FleetSettings
    identity: str
    jobs: Mapping[str, Job]
    clock: Clock = SYSTEM_CLOCK

    def __post_init__(self) -> None:
        self._running: tuple[LeaderState, StatusWriter] | None = None
        self._registries: list[CollectorRegistry] = []

    def metrics(self) -> Iterator[Metric]:
        if self._running:
            yield from leader_metrics(self._running[0], self._running[1].latest)
            for registry in self._registries:
                yield from registry.collect()

    async def lead(self) -> None:
        with ExitStack() as cleanup:
            await self._catch_up(cleanup)
            events = Events(self.client, self.clock)
            leader = LeaderState(
                self.client, self.store, self.settings, self.identity, events, cleanup, clock=self.clock
            )
            leader.board.on_findings = partial(_findings_changed, leader)
            probe = GuardProbe(leader)
            status, planner = StatusWriter(leader, probe), Planner(leader)
            writers = (status, ReportWriter(leader), QuotaWriter(leader), Teams(leader), Marker(leader))
            await planner.start()  # nothing may be written until every policy is known
            self._running = (leader, status)
            cleanup.callback(setattr, self, "_running", None)
            async with asyncio.TaskGroup() as group:
                for part in (events, probe, planner, *writers):
                    group.create_task(supervised(type(part).__name__, part.run))
                for name, job in self.jobs.items():
                    group.create_task(supervised(name, partial(self._run_job, leader, job)))

    async def _catch_up(self, cleanup: ExitStack) -> None:
        changed = asyncio.Event()
        subscribe(self.store.on_health, changed.set, cleanup)
        while any(self.store.problems(ESSENTIAL)) or self.store.kubernetes is None:
            await woken(changed)
        # A standby's watch may lag behind what the last leader acted on.
        for kind in (each for each in self.store.caches if each.group == GROUP):
            try:
                for record in (await list_kind(self.client, kind, kind.path())).records:
                    self.store[kind].learn(record)
            except ApiError as error:
                if kind in ESSENTIAL or error.status not in (403, 404):
                    raise

    async def _run_job(self, leader: LeaderState, job: Job) -> None:
        with ExitStack() as cleanup:
            context = _JobContext(leader, cleanup)
            subscribe(self._registries, context.registry, cleanup)
            await job(context)


def _findings_changed(leader: LeaderState, new: list[Finding], namespaces: set[str]) -> None:
    leader.enqueue_report()
    for state in leader.policies.values():
        if not namespaces.isdisjoint(state.members):
            leader.enqueue_status(state.name)
    for finding in new:
        if finding.about.kind == kinds.QUOTA.name and finding.severity != Severity.INFO:
            leader.events.emit(
                finding.about, finding.code.value, finding.message, warning=True, once=f"{finding.subject}."
            )


class _JobContext:
    """See context.py."""

    def __init__(self, leader: LeaderState, cleanup: ExitStack) -> None:
        self._leader, self._cleanup = leader, cleanup
        self.client, self.settings, self.clock = leader.client, leader.settings, leader.clock
        self.registry = CollectorRegistry()

    @property
    def inventory(self) -> Inventory:
        return self._leader.inventory

    def snapshot(self, namespaces: Collection[str] | None = None) -> Snapshot:
        return self._leader.store.snapshot(namespaces)

    async def give_way(self) -> None:
        await asyncio.sleep(_GIVE_WAY if self._leader.has_backlog() else 0)

    def served_version(self, kind: Kind) -> str | None:
        return self._leader.store[kind].served_version

    def listen(self, kind: Kind, listener: Listener) -> None:
        subscribe(self._leader.store[kind].listeners, listener, self._cleanup)

    def post_findings(self, source: str, findings: Iterable[Finding]) -> None:
        leader = self._leader
        audited = leader.board.audited
        leader.board.post(source, findings)
        if leader.board.audited != audited:
            leader.enqueue_report()
            for policy in leader.policies:
                leader.enqueue_status(policy)

    def post_pools(self, dra: DraReport | None, pools: list[PoolReport]) -> None:
        board = self._leader.board
        if (dra, pools) != (board.dra, board.pools):
            board.dra, board.pools = dra, list(pools)
            self._leader.enqueue_report()

    def post_usage(self, by_policy: Mapping[str, PolicyUsage]) -> None:
        before, self._leader.board.usage = self._leader.board.usage, dict(by_policy)
        for policy in before.keys() | by_policy.keys():
            if before.get(policy) != by_policy.get(policy):
                self._leader.enqueue_status(policy)
