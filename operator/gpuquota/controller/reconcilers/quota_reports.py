"""Writes what a namespace's own users should see on their quota. These annotations limit nothing.

They are written slowly, and after everything else, because each write can make a charge try again.
"""

import asyncio
from collections import defaultdict

from gpuquota.budget.annotations import stored_notice
from gpuquota.cluster import kinds, writes
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import NotYet, WorkQueue
from gpuquota.model.names import REST_OF_TEAM_REPORT
from gpuquota.model.records import Quota
from gpuquota.teams.view import team_reports

_BETWEEN_WRITES = 0.05
_DELAY = 0.5
_TEAM_DELAY_PER_QUOTA = 0.25  # one pod changes every other report of its team


class QuotaReports:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._wanted: dict[tuple[str, str, str], dict[str, str | None]] = {}  # by namespace, name and uid
        self._queue: WorkQueue[tuple[str, str, str]] = WorkQueue(self._write)
        self._teams: WorkQueue[str] = WorkQueue(self._report_team)
        self._members: dict[str, set[str]] = defaultdict(set)  # a team's namespaces, by its quotas' name
        leader.publish = self._publish
        leader.listen(kinds.QUOTA, self._quota_changed)
        for quota in leader.store[kinds.QUOTA].all():
            self._quota_changed(None, quota)

    async def run(self) -> None:
        await asyncio.gather(self._queue.run(1), self._teams.run(1))

    def _publish(self, quota: Quota, name: str, text: str | None) -> None:
        key = (quota.meta.namespace, quota.meta.name, quota.meta.uid)
        if key in self._wanted or quota.reports.get(name) != text:
            self._wanted.setdefault(key, {})[name] = text
            self._queue.add_after(key, _DELAY)

    async def _write(self, key: tuple[str, str, str]) -> None:
        leader, (namespace, name, uid) = self._leader, key
        if leader.has_backlog() or leader.unreadable:
            raise NotYet("limits are written first")
        quota: Quota | None = leader.store[kinds.QUOTA].get(name, namespace)
        if quota and quota.model and not leader.is_calm(namespace):
            self._queue.add_after(key, _DELAY)
            return
        wanted = dict(self._wanted.get(key, {}))
        change = {
            report: text for report, text in wanted.items() if quota and quota.reports.get(report) != text
        }
        if change and quota and quota.meta.uid == uid and quota.policy:
            await writes.write_reports(leader.client, leader.store[kinds.QUOTA], quota, change)
            await asyncio.sleep(_BETWEEN_WRITES)
        if self._wanted.get(key) == wanted:
            del self._wanted[key]

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        meta = (new or old).meta  # type: ignore[union-attr]
        if new and new.policy and stored_notice(new):
            self._members[meta.name].add(meta.namespace)
        elif meta.namespace in self._members.get(meta.name, ()):
            self._members[meta.name].discard(meta.namespace)
            if new:
                self._publish(new, REST_OF_TEAM_REPORT, None)
        else:
            return
        self._teams.add_after(meta.name, len(self._members[meta.name]) * _TEAM_DELAY_PER_QUOTA)

    async def _report_team(self, name: str) -> None:
        quotas = [self._leader.store[kinds.QUOTA].get(name, each) for each in self._members.get(name, ())]
        if not quotas:
            self._members.pop(name, None)
        for quota, text in team_reports(quotas):
            self._publish(quota, REST_OF_TEAM_REPORT, text)
