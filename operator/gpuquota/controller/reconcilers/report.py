"""Writes the GPUClusterReport when it changes."""

import asyncio
from itertools import islice

from gpuquota.api.report import FindingReport, FindingTotals, ReportStatus
from gpuquota.cluster import kinds, writes
from gpuquota.controller.reconcilers.subscription import SubscriptionWatch
from gpuquota.controller.state import LeaderState
from gpuquota.fleet.remembered import describe, describe_product
from gpuquota.model.findings import Severity
from gpuquota.model.names import API_VERSION, REPORT_NAME

MOST_FINDINGS = 100
_MOST_FINDING_TEXT = 60_000
_LONGEST_TEXT = 1500
_PAUSE = 1.0


class ReportWriter:
    def __init__(self, leader: LeaderState, promises: SubscriptionWatch) -> None:
        self._leader, self._promises, self._queue = leader, promises, leader.queues.report
        leader.listen(kinds.REPORT, lambda _old, _new: leader.enqueue_report())
        leader.on_health(lambda: self._queue.add_after(REPORT_NAME, 3.0))
        leader.enqueue_report()

    async def run(self) -> None:
        await self._queue.serve(self._publish, 1)

    async def _publish(self, name: str) -> None:
        leader, cache = self._leader, self._leader.store[kinds.REPORT]
        if cache.problem:
            return
        if cache.get(name) is None:
            empty = {"apiVersion": API_VERSION, "kind": kinds.REPORT.name, "metadata": {"name": name}}
            await writes.create(leader.client, cache, empty)
        stored, wanted = cache.get(name), self._status().as_json()
        if stored and "fleet" in stored.status:
            wanted.setdefault("fleet", stored.status["fleet"])  # it is remembered nowhere else
        if stored and stored.status != wanted:
            await writes.write_status(leader.client, cache, stored, wanted)
            await asyncio.sleep(_PAUSE)

    def _status(self) -> ReportStatus:
        leader, board = self._leader, self._leader.board
        unchecked = list(leader.store.problems())
        if leader.inventory.left_out:
            unchecked.append(
                f"{leader.inventory.left_out} GPU names have no key, so they are refused: there are too many"
            )
        totals = FindingTotals(
            error=board.by_severity[Severity.ERROR],
            warning=board.by_severity[Severity.WARNING],
            info=board.by_severity[Severity.INFO],
            by_code={code.value: count for code, count in sorted(board.by_code.items()) if count} or None,
        )
        return ReportStatus(
            resources=[describe(each) for each in leader.inventory.resources.values()],
            resource_count=len(leader.inventory.resources),
            fleet=promised.report() if (promised := self._promises.current()) else None,
            models=[describe_product(each) for each in leader.inventory.products] or None,
            free_classes=sorted(leader.inventory.free_classes) or None,
            dra=board.dra,
            pools=board.pools or None,
            findings=self._findings() or None,
            totals=totals if board.audited else None,
            unchecked=unchecked or None,
        )

    def _findings(self) -> list[FindingReport]:
        found, room = [], _MOST_FINDING_TEXT
        for finding in islice(self._leader.board.findings(), MOST_FINDINGS):
            # A fix that is cut short would be wrong YAML.
            fix = finding.fix if len(finding.fix) <= _LONGEST_TEXT else "Run `gpuquota audit` for the fix."
            message = finding.message[:_LONGEST_TEXT]
            room -= len(message) + len(fix)
            if room < 0:
                break
            found.append(FindingReport.model_validate(finding.as_json() | {"message": message, "fix": fix}))
        return found
