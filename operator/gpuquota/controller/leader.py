"""One term of leadership: its tasks, and the side jobs beside them."""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from gpuquota.api.pools import DraReport, PoolReport
from gpuquota.api.usage import PolicyUsage
from gpuquota.cluster import kinds
from gpuquota.cluster.client import Client
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.live import list_kind
from gpuquota.cluster.store import Listener, Store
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
from gpuquota.model.snapshot import Snapshot

_GIVE_WAY = 0.2


class Leader:
    def __init__(
        self, client: Client, store: Store, settings: FleetSettings, identity: str, jobs: Mapping[str, Job]
    ) -> None:
        self._client, self._store, self._settings, self._identity, self._jobs = (
            client,
            store,
            settings,
            identity,
            jobs,
        )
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
            term = LeaderState(
                self._client, self._store, self._settings, self._identity, Events(self._client), cleanup
            )
            term.board.on_findings = partial(_findings_changed, term)
            proof = GuardProbe(term)
            status = StatusWriter(term, proof)
            # The planner comes last, because it hands the others their first work.
            parts = (
                term.events,
                proof,
                status,
                ReportWriter(term),
                QuotaWriter(term),
                Teams(term),
                Marker(term),
                Planner(term),
            )
            self._running = (term, status)
            cleanup.callback(setattr, self, "_running", None)
            async with asyncio.TaskGroup() as group:
                for part in parts:
                    group.create_task(supervised(type(part).__name__, part.run))
                for name, job in self._jobs.items():
                    group.create_task(supervised(name, partial(self._run_job, term, job)))

    async def _catch_up(self, cleanup: ExitStack) -> None:
        changed = asyncio.Event()
        subscribe(self._store.on_health, changed.set, cleanup)
        while any(self._store.problems(ESSENTIAL)) or self._store.kubernetes is None:
            await woken(changed)
        # A standby's watch may lag behind what the last leader acted on.
        for kind in (kinds.POLICY, kinds.REPORT):
            for record in (await list_kind(self._client, kind, kind.path())).records:
                self._store[kind].learn(record)

    async def _run_job(self, term: LeaderState, job: Job) -> None:
        with ExitStack() as cleanup:
            context = _JobContext(term, cleanup)
            subscribe(self._registries, context.registry, cleanup)
            await job(context)


def _findings_changed(term: LeaderState, new: list[Finding], namespaces: set[str]) -> None:
    term.enqueue_report()
    for state in term.policies.values():
        if not namespaces.isdisjoint(state.members):
            term.enqueue_status(state.name)
    for finding in new:
        if finding.about.kind == kinds.QUOTA.name and finding.severity != Severity.INFO:
            term.events.emit(
                finding.about, finding.code.value, finding.message, warning=True, once=f"{finding.subject}."
            )


class _JobContext:
    """See context.py."""

    def __init__(self, term: LeaderState, cleanup: ExitStack) -> None:
        self._term, self._cleanup = term, cleanup
        self.client, self.settings = term.client, term.settings
        self.registry = CollectorRegistry()

    @property
    def inventory(self) -> Inventory:
        return self._term.inventory

    def snapshot(self, namespaces: Collection[str] | None = None) -> Snapshot:
        return self._term.store.snapshot(namespaces)

    async def give_way(self) -> None:
        await asyncio.sleep(_GIVE_WAY if self._term.has_backlog() else 0)

    def served_version(self, kind: Kind) -> str | None:
        return self._term.store[kind].served_version

    def listen(self, kind: Kind, listener: Listener) -> None:
        subscribe(self._term.store[kind].listeners, listener, self._cleanup)

    def post_findings(self, source: str, findings: Iterable[Finding]) -> None:
        term = self._term
        audited = term.board.audited
        term.board.post(source, findings)
        if term.board.audited != audited:
            term.enqueue_report()
            for policy in term.policies:
                term.enqueue_status(policy)

    def post_pools(self, dra: DraReport | None, pools: list[PoolReport]) -> None:
        board = self._term.board
        if (dra, pools) != (board.dra, board.pools):
            board.dra, board.pools = dra, list(pools)
            self._term.enqueue_report()

    def post_usage(self, by_policy: Mapping[str, PolicyUsage]) -> None:
        before, self._term.board.usage = self._term.board.usage, dict(by_policy)
        for policy in before.keys() | by_policy.keys():
            if before.get(policy) != by_policy.get(policy):
                self._term.enqueue_status(policy)
