"""Lets each team read the guards and the Lease: see policy/readers.py."""

from gpuquota.cluster import kinds, writes
from gpuquota.cluster.client import MERGE
from gpuquota.cluster.side_kinds import READERS_BINDING, TEAM_BINDING, Binding
from gpuquota.controller.kept_object import KeptObject
from gpuquota.controller.state import LeaderState
from gpuquota.install.teams import subject_manifest
from gpuquota.model.records import Quota
from gpuquota.policy.readers import PUBLIC_INFO_FOR_TEAMS, readers


class ReaderBinder:
    def __init__(self, leader: LeaderState) -> None:
        self._leader = leader
        self._kept = KeptObject(
            leader, "the teams' ClusterRoleBinding", self._reconcile, TEAM_BINDING, READERS_BINDING
        )
        leader.listen(kinds.QUOTA, self._quota_changed)

    async def run(self) -> None:
        await self._kept.run()

    def _quota_changed(self, old: Quota | None, new: Quota | None) -> None:
        quota, bindings = new or old, self._kept.store[TEAM_BINDING]
        if quota and (old and old.policy) != (new and new.policy) and bindings.inside(quota.meta.namespace):
            self._kept.wake()

    async def _reconcile(self) -> None:
        quotas, ours = self._leader.store[kinds.QUOTA], self._kept.store[READERS_BINDING]
        # An administrator who deletes the binding wants none.
        stored: Binding | None = ours.get(PUBLIC_INFO_FOR_TEAMS)
        if stored is None or quotas.problem:
            return
        wanted = readers(
            (
                subject
                for each in self._kept.store[TEAM_BINDING].inside(namespace)
                for subject in each.subjects
            )
            for namespace in {each.meta.namespace for each in quotas.all() if each.policy}
        )
        if wanted != stored.subjects:
            change = {"subjects": [subject_manifest(each) for each in wanted] or None}
            path = READERS_BINDING.path(name=PUBLIC_INFO_FOR_TEAMS)
            answer = await self._leader.client.write(
                "PATCH", path, change, MERGE, fieldManager=writes.MANAGER
            )
            if record := READERS_BINDING.parse(answer):
                ours.learn(record)
