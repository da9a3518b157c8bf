"""What the operator's side jobs may see and say. They run beside the reconcile loop and never hold it up."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Protocol

from prometheus_client import CollectorRegistry

from gpuquota.api.pools import DraReport, PoolReport
from gpuquota.api.usage import PolicyUsage
from gpuquota.cluster.client import Client
from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.store import Listener
from gpuquota.controller.clock import Clock
from gpuquota.fleet.inventory import FleetSettings, Inventory
from gpuquota.model.findings import Finding
from gpuquota.model.snapshot import Snapshot


class Context(Protocol):
    """A job is `async def run(context)`. It starts once this replica leads and has its first inventory,
    is cancelled when leadership ends, and is started again if it raises.
    """

    @property
    def client(self) -> Client:
        """Refuses to write once leadership has lapsed."""

    @property
    def clock(self) -> Clock: ...

    @property
    def settings(self) -> FleetSettings: ...

    @property
    def inventory(self) -> Inventory: ...

    @property
    def registry(self) -> CollectorRegistry:
        """This job's own metrics; emptied when the job ends."""

    def snapshot(self, namespaces: Collection[str] | None = None) -> Snapshot:
        """From the caches. With `namespaces`, the cost does not grow with the cluster.

        A cluster-scoped field is the same tuple until one of its objects changes.
        """

    async def give_way(self) -> None:
        """Call it between pieces of work. It waits a little longer while many quotas are to be written."""

    def served_version(self, kind: Kind) -> str | None: ...

    def listen(self, kind: Kind, listener: Listener) -> None:
        """Until the job ends. Listeners must be quick: note what changed, and set an event."""

    def post_findings(self, source: str, findings: Iterable[Finding]) -> None:
        """Replaces what this source said before, in the report, conditions, Events and metrics."""

    def post_pools(self, dra: DraReport | None, pools: list[PoolReport]) -> None: ...

    def post_usage(self, by_policy: Mapping[str, PolicyUsage]) -> None: ...


Job = Callable[[Context], Awaitable[None]]
