"""What the operator's side jobs may see and say. They run beside the reconcile loop and never hold it up."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import ExitStack

from prometheus_client import CollectorRegistry

from gpuquota.api.pools import DraReport, PoolReport
from gpuquota.api.usage import PolicyUsage
from gpuquota.budget.annotations import snapshot_at
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.store import Listener
from gpuquota.controller.state import LeaderState, subscribe
from gpuquota.fleet.inventory import Inventory
from gpuquota.model.findings import Finding
from gpuquota.model.snapshot import Snapshot

_GIVE_WAY = 0.2


class Context:
    """A job is `async def run(context)`. It starts once this replica leads and has its first inventory,
    is cancelled when leadership ends, and is started again if it raises.
    """

    def __init__(self, leader: LeaderState, cleanup: ExitStack) -> None:
        self._leader, self._cleanup = leader, cleanup
        self.client, self.settings, self.clock = leader.client, leader.settings, leader.clock
        self.registry = CollectorRegistry()  # this job's own metrics

    @property
    def inventory(self) -> Inventory:
        return self._leader.inventory

    def snapshot(self, namespaces: Collection[str] | None = None) -> Snapshot:
        """With `namespaces`, the cost does not grow with the cluster. Unchanged kinds keep their tuple."""
        return snapshot_at(self._leader.store.snapshot(namespaces), self._leader.server_now())

    async def give_way(self) -> None:
        """Call it between pieces of work. It waits a little longer while many quotas are to be written."""
        await asyncio.sleep(_GIVE_WAY if self._leader.has_backlog() else 0)

    def served_version(self, kind: Kind) -> str | None:
        return self._leader.store[kind].served_version

    def listen(self, kind: Kind, listener: Listener) -> None:
        """Until the job ends. Listeners must be quick: note what changed, and set an event."""
        subscribe(self._leader.store[kind].listeners, listener, self._cleanup)

    def post_findings(self, source: str, findings: Iterable[Finding]) -> None:
        """Replaces what this source said before, in the report, conditions, Events and metrics."""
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


Job = Callable[[Context], Awaitable[None]]
