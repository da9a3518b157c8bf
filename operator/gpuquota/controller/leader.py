"""What a replica runs while it leads: the reconcilers, and the side jobs beside them."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.live import list_kind
from gpuquota.cluster.store import Store
from gpuquota.controller.clock import SYSTEM_CLOCK, Clock, ServerClock
from gpuquota.controller.counting import UseCounter
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.events import Events
from gpuquota.controller.heartbeat import Heartbeat
from gpuquota.controller.jobs.context import Context, Job
from gpuquota.controller.metrics import leader_metrics
from gpuquota.controller.reclaim.idleness import IdleSource
from gpuquota.controller.reclaim.reclaimer import Reclaimer
from gpuquota.controller.reconcilers.false_charges import FalseCharges
from gpuquota.controller.reconcilers.grants import GrantStatusWriter
from gpuquota.controller.reconcilers.hours import HoursKeeper
from gpuquota.controller.reconcilers.ledger import LedgerKeeper
from gpuquota.controller.reconcilers.ledger_crd import LedgerCrdWriter
from gpuquota.controller.reconcilers.marks import Marker
from gpuquota.controller.reconcilers.model_use import ModelCounter
from gpuquota.controller.reconcilers.namespace import NamespaceReconciler
from gpuquota.controller.reconcilers.planner import Planner
from gpuquota.controller.reconcilers.pod_labels import PodLabelReader
from gpuquota.controller.reconcilers.probe import GuardProbe
from gpuquota.controller.reconcilers.readers import ReaderBinder
from gpuquota.controller.reconcilers.report import ReportWriter
from gpuquota.controller.reconcilers.selector_index import SelectorIndexWriter
from gpuquota.controller.reconcilers.status import StatusWriter
from gpuquota.controller.reconcilers.subscription import SubscriptionWatch
from gpuquota.controller.reconcilers.surges import Surges
from gpuquota.controller.reconcilers.team_reports import TeamReports
from gpuquota.controller.reconcilers.teams import Teams
from gpuquota.controller.reconcilers.trials import Trials
from gpuquota.controller.reconcilers.twins import TwinWriter
from gpuquota.controller.reconcilers.users import UserLimitWriter
from gpuquota.controller.reconcilers.wake import Waker
from gpuquota.controller.state import ESSENTIAL, LeaderState, subscribe
from gpuquota.controller.tasks import supervised, woken
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.model.findings import Finding, Severity
from gpuquota.model.names import GROUP


class _Leading(NamedTuple):
    state: LeaderState
    desired: DesiredQuotas
    status: StatusWriter
    promises: SubscriptionWatch
    counter: UseCounter


@dataclass
class Leader:
    client: Client
    store: Store
    settings: FleetSettings
    identity: str
    jobs: Mapping[str, Job]
    clock: Clock = SYSTEM_CLOCK
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    idle_source: IdleSource | None = None

    def __post_init__(self) -> None:
        self._running: _Leading | None = None
        self._registries: list[CollectorRegistry | LedgerKeeper | Reclaimer] = []
        self.server_clock = ServerClock(self.clock)
        self.client.after_answer = self.server_clock.hear

    def metrics(self) -> Iterator[Metric]:
        if running := self._running:
            yield from leader_metrics(
                running.state, running.desired, running.status.latest, running.promises.current()
            )
            for registry in self._registries:
                yield from registry.collect()

    def counting_at(self) -> float | None:
        """The API server's time, if this replica now returns freed GPUs."""
        return self.server_clock.now() if self._running and self._running.counter.is_counting() else None

    async def lead(self) -> None:
        with ExitStack() as cleanup:
            leader = await self._take_over(cleanup)
            leader.board.on_findings.append(partial(_findings_changed, leader))
            ledger, ledger_crd = LedgerKeeper(leader, self.heartbeat), LedgerCrdWriter(self.client)
            subscribe(self._registries, ledger, cleanup)
            probe, planner, hours = (
                GuardProbe(leader, self.heartbeat.namespace),
                Planner(leader),
                HoursKeeper(leader),
            )
            desired = DesiredQuotas(leader, hours)
            trials, promises = Trials(leader, desired), SubscriptionWatch(leader)
            users = UserLimitWriter(leader)
            status = StatusWriter(leader, desired, probe, trials, promises, users)
            namespaces = NamespaceReconciler(leader, desired, probe)
            reclaimer = Reclaimer(leader, desired, self.idle_source)
            subscribe(self._registries, reclaimer, cleanup)
            tasks = (
                *(
                    leader.events,
                    probe,
                    planner,
                    ledger,
                    ledger_crd,
                    hours,
                    desired,
                    trials,
                    promises,
                    status,
                    namespaces,
                ),
                Teams(leader, desired, namespaces, probe),
                Surges(leader, namespaces.places.set_surge),
                TeamReports(leader),
                FalseCharges(leader),
                PodLabelReader(leader),
                users,
                Marker(leader),
                Waker(leader),
                reclaimer,
                SelectorIndexWriter(leader),
                ReaderBinder(leader),
                TwinWriter(leader),
                ModelCounter(leader),
                GrantStatusWriter(leader, desired),
                ReportWriter(leader, promises),
            )
            await ledger_crd.start()
            await planner.start()  # nothing may be written until every policy is known
            self._running = _Leading(leader, desired, status, promises, namespaces.counter)
            self.heartbeat.has_news.set()  # it counts from now on
            cleanup.callback(setattr, self, "_running", None)
            async with asyncio.TaskGroup() as group:
                for part in tasks:
                    group.create_task(supervised(type(part).__name__, part.run))
                for name, job in self.jobs.items():
                    group.create_task(supervised(name, partial(self._run_job, leader, job)))

    async def _take_over(self, cleanup: ExitStack) -> LeaderState:
        await self._catch_up(cleanup)
        client, clock = self.client, self.clock
        events = Events(client, clock)
        return LeaderState(
            client, self.store, self.settings, self.identity, events, cleanup, clock, self.server_clock.now
        )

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
                if (kind in ESSENTIAL and not kind.add_on) or error.status not in (403, 404):
                    raise

    async def _run_job(self, leader: LeaderState, job: Job) -> None:
        with ExitStack() as cleanup:
            context = Context(leader, cleanup)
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
