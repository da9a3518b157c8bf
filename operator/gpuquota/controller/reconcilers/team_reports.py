"""Tells each of a team's namespaces what the rest of the team holds, which its users may not read there."""

from collections import defaultdict

from gpuquota.budget.annotations import stored_team_hint
from gpuquota.cluster import kinds
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import WorkQueue
from gpuquota.model.names import REST_OF_TEAM_REPORT
from gpuquota.model.records import Quota
from gpuquota.teams.totals import team_reports

_DELAY_PER_QUOTA = 0.25  # one pod changes every other report of its team


class TeamReports:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._queue: WorkQueue[str] = WorkQueue(self._report)
        self._members: dict[str, set[str]] = defaultdict(set)  # a team's namespaces, by its quotas' name
        leader.listen(kinds.QUOTA, self._quota_changed)
        for quota in leader.store[kinds.QUOTA].all():
            self._quota_changed(None, quota)

    async def run(self) -> None:
        await self._queue.run(1)

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        meta = (new or old).meta  # type: ignore[union-attr]
        if new and new.policy and stored_team_hint(new):
            self._members[meta.name].add(meta.namespace)
        elif meta.namespace in self._members.get(meta.name, ()):
            self._members[meta.name].discard(meta.namespace)
            if new:
                self._leader.publish(new, REST_OF_TEAM_REPORT, None)
        else:
            return
        self._queue.add_after(meta.name, len(self._members[meta.name]) * _DELAY_PER_QUOTA)

    async def _report(self, name: str) -> None:
        quotas = [self._leader.store[kinds.QUOTA].get(name, each) for each in self._members.get(name, ())]
        if not quotas:
            self._members.pop(name, None)
        for quota, text in team_reports(quotas):
            self._leader.publish(quota, REST_OF_TEAM_REPORT, text)
