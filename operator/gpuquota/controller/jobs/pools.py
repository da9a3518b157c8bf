"""The side job that publishes pools and DRA findings."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from gpuquota.api.pools import DraReport, DriverReport
from gpuquota.cluster import kinds
from gpuquota.cluster.pool_status import PoolAsker
from gpuquota.controller.jobs.context import Context
from gpuquota.controller.jobs.pools_ledger import PoolTracker
from gpuquota.controller.jobs.pools_metrics import MOST_POOLS, PoolFigures, PoolMetrics
from gpuquota.controller.jobs.pools_survey import Survey
from gpuquota.controller.tasks import woken
from gpuquota.fleet.dra.pool_reports import SUPPORT_MESSAGES, describe_answer, for_the_report
from gpuquota.fleet.dra.pools import Counts, Pool
from gpuquota.model.devices import PoolKey
from gpuquota.model.snapshot import Record

_MISMATCHES = "dra/status-requests"
_DEBOUNCE = 0.5
# No listener tells of the API coming or going, of a class being found free, or of a claim growing old.
_LOOK_AROUND = 2.0


@dataclass(frozen=True)
class PoolSettings:
    interval: float  # between rounds of status requests; 0: make none
    timeout: float
    patience: float  # before a claim that serves no pod is a finding


class PoolsJob:
    def __init__(self, context: Context, settings: PoolSettings) -> None:
        self._context, self._settings = context, settings
        self._tracker = PoolTracker(context.settings.drivers, settings.patience, context.post_findings)
        self._survey = Survey(PoolAsker(context.client, "operator", settings.timeout), self._current_pools)
        self._metrics = PoolMetrics()
        self._changed, self._new_driver = asyncio.Event(), asyncio.Event()
        self._surveyed: set[str] = set()
        self._mismatched: list[PoolKey] = []

    async def run(self) -> None:
        context = self._context
        context.registry.register(self._metrics)
        snapshot = context.snapshot()
        for records in (
            snapshot.classes,
            snapshot.taint_rules,
            snapshot.slices,
            snapshot.claims,
            snapshot.nodes,
            snapshot.pods,
        ):
            for record in records:
                self._tracker.note(None, record)
        del snapshot, records  # or it would keep every pod of this moment alive
        for kind in (kinds.DEVICE_CLASS, kinds.TAINT_RULE, kinds.SLICE, kinds.CLAIM):
            context.listen(kind, self._note)
        for kind in (kinds.NODE, kinds.POD):
            context.listen(kind, self._note_plugin_use)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_publishing())
                if self._settings.interval:
                    group.create_task(self._keep_asking())
        except Exception:
            # The job that is started in its place would not know to take these back.
            self._tracker.retract()
            context.post_findings(_MISMATCHES, ())
            raise

    def _note(self, before: Record | None, after: Record | None) -> None:
        self._tracker.note(before, after)
        self._changed.set()

    def _note_plugin_use(self, before: Record | None, after: Record | None) -> None:
        """Few of these bear on a pool."""
        self._tracker.note(before, after)
        if self._tracker.has_work:
            self._changed.set()

    async def _current_pools(self) -> Mapping[PoolKey, Pool]:
        unread = self._context.snapshot(()).unread
        self._tracker.assume(
            self._context.inventory.free_classes, kinds.CLAIM.name not in unread, kinds.POD.name not in unread
        )
        while not self._tracker.settle(self._context.clock.now()):
            await asyncio.sleep(0)
        return self._tracker.pools

    async def _keep_publishing(self) -> None:
        while True:
            self._changed.clear()
            await self._current_pools()
            self._publish()
            if self._tracker.sums.keys() - self._surveyed:
                self._new_driver.set()
            await woken(self._changed, _LOOK_AROUND)
            await asyncio.sleep(_DEBOUNCE)

    async def _keep_asking(self) -> None:
        while True:
            await self._current_pools()
            self._surveyed = set(self._tracker.sums)
            self._new_driver.clear()
            await self._survey.run_round(self._surveyed, self._context.snapshot(()).kubernetes)
            mismatches = dict(self._survey.mismatches())
            if mismatches or self._mismatched:
                self._context.post_findings(_MISMATCHES, mismatches.values())
            self._mismatched = sorted(mismatches)[:MOST_POOLS]
            self._changed.set()
            await woken(self._new_driver, self._settings.interval)

    def _publish(self) -> None:
        tracker, survey = self._tracker, self._survey
        first = dict.fromkeys([*self._mismatched, *(key for _, key in tracker.ranked.islice(0, MOST_POOLS))])
        shown = ((tracker.pools[key], survey.reported.get(key)) for key in first if key in tracker.pools)
        figures = PoolFigures(self._describe(), tuple(islice(shown, MOST_POOLS)), dict(survey.results))
        if figures != self._metrics.figures:
            self._metrics.figures = figures
            self._context.post_pools(figures.dra, for_the_report(figures.pools))

    def _describe(self) -> DraReport | None:
        version = self._context.served_version(kinds.SLICE)
        if version is None:
            return None
        support = self._survey.support if self._settings.interval else "Disabled"
        return DraReport(
            api_version=f"{kinds.SLICE.group}/{version}",
            pool_count=len(self._tracker.pools),
            status_requests=support,
            message=SUPPORT_MESSAGES[support],
            drivers=[self._describe_driver(*each) for each in sorted(self._tracker.sums.items())],
        )

    def _describe_driver(self, driver: str, sums: Counter[str]) -> DriverReport:
        counted = sums["pools"] > sums["uncounted"]
        counts = Counts(*(sums[name] for name in Counts._fields)) if counted else Counts()
        answer = self._survey.answers.get(driver)
        return DriverReport(
            driver=driver,
            source="Computed",
            **counts._asdict(),
            pool_count=sums["pools"],
            uncounted_pools=sums["uncounted"],
            request=describe_answer(answer) if answer else None,
        )
