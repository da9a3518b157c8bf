"""Replicas that run only the planner and the ledger, on the fake API server, so that a year takes seconds."""

import asyncio
import itertools
import json
from contextlib import ExitStack, contextmanager
from datetime import UTC
from email.utils import formatdate
from fractions import Fraction
from functools import partial

from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError, Client
from gpuquota.cluster.ledger_source import read_ledger, read_statement
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.clock import Clock, ServerClock
from gpuquota.controller.events import Events
from gpuquota.controller.heartbeat import Heartbeat
from gpuquota.controller.process import WATCHED
from gpuquota.controller.reconcilers.ledger import LedgerKeeper
from gpuquota.controller.reconcilers.planner import Planner
from gpuquota.controller.reconcilers.pod_labels import PodLabelReader
from gpuquota.controller.state import ESSENTIAL, LeaderState
from gpuquota.controller.tasks import cancel, supervised
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.ledger.report import Question, hours_report
from gpuquota.ledger.series import PARTS
from gpuquota.ledger.stored import PAGE_LABEL
from gpuquota.model.meta import format_time, parse_time
from gpuquota.sandbox.objects import GPU, pod, policy, whole_node
from tests.support.fake_api import FakeApi
from tests.support.simulation import namespace
from tests.support.virtual_time import VirtualLoop

H100 = "NVIDIA-H100-PCIe"
LEASE = {
    "apiVersion": "coordination.k8s.io/v1",
    "kind": "Lease",
    "metadata": {"name": "gpuquota", "namespace": "gpuquota-system"},
}
_FOLLOWED = "policies grants classifications nodes namespaces pods claims slices classes"


class Connection(Client):
    """One replica's way to the server. While it is cut, nothing gets through."""

    def __init__(self, api):
        super().__init__()
        self.api, self.is_cut = api, False

    def _check(self):
        if self.is_cut:
            raise ApiError(0, "cannot reach the API server")

    async def served_version(self, kind):
        return await self.api.served_version(kind)

    async def _call(self, *args, **more):
        self._check()
        answer = await self.api._call(*args, **more)
        self._check()
        if isinstance(getattr(answer, "items", None), list):  # as etcd lists them
            answer.items.sort(key=lambda item: json.loads(bytes(item))["metadata"]["name"])
        self.after_answer(formatdate(self.api.clock.now(), usegmt=True), 0.003)
        return answer

    async def watch(self, *args, **more):
        self._check()
        async for event in self.api.watch(*args, **more):
            yield event


class Replica:
    def __init__(self, cluster, name, skew=0.0):
        self.cluster, self.name = cluster, name
        self.clock = Clock(lambda: cluster.clock.now() + skew, cluster.clock.monotonic)
        self.client, self.heartbeat, self.store = Connection(cluster.api), Heartbeat(), Store(WATCHED)
        ago = 1.0
        self.server_clock = ServerClock(Clock(self.clock.now, lambda: cluster.clock.monotonic() - ago))
        self.client.after_answer = self.server_clock.hear
        for phase in reversed(range(7)):  # as a standby's reads of the Lease would have
            ago = phase / 7
            self.server_clock.hear(formatdate(cluster.clock.now() - ago, usegmt=True), 0.003)
        self.store.kubernetes = (1, 34)
        self.tasks = []
        for kind, cache in self.store.caches.items():
            if kind.field in _FOLLOWED.split():
                self.tasks.append(cluster.loop.create_task(keep_current(self.client, self.store, cache)))
            else:
                cache.problem = None
        self.renew(is_leading=False)
        self.tasks.append(cluster.loop.create_task(self._lead()))

    async def _lead(self):
        while any(self.store.problems(ESSENTIAL)):
            await asyncio.sleep(0.05)
        with ExitStack() as cleanup:
            events = Events(self.client, self.clock)
            self.leader = leader = LeaderState(
                self.client,
                self.store,
                FleetSettings(),
                self.name,
                events,
                cleanup,
                self.clock,
                self.server_clock.now,
            )
            planner, self.keeper = Planner(leader), LedgerKeeper(leader, self.heartbeat)
            await planner.start()

            async def write_nothing(namespace):
                leader.queues.quotas.pop(namespace, None)

            async with asyncio.TaskGroup() as group:
                group.create_task(planner.run())
                group.create_task(supervised("labels", PodLabelReader(leader).run))
                group.create_task(leader.queues.namespaces.serve(write_nothing, 1))
                group.create_task(self.keeper.run())

    def renew(self, is_leading=True):
        lease = self.cluster.api.stored("leases", "gpuquota", "gpuquota-system")
        self.heartbeat.exchange(lease, is_leading)
        self.cluster.api.put(lease)

    def stop(self):
        """As on SIGTERM."""
        failed = [task.exception() for task in self.tasks if task.done() and not task.cancelled()]
        self.cluster.loop.run_until_complete(cancel(*self.tasks))
        for error in filter(None, failed):
            raise error

    def kill(self):
        self.client.is_cut = True
        self.stop()


class MeteredCluster:
    """Has a node of H100s, and the namespaces dev and prod. Its clock starts in the middle of a second."""

    def __init__(self, start):
        self.loop = VirtualLoop(parse_time(start) + 0.5)
        self.clock = self.loop.clock
        self.api = FakeApi(self.clock)
        self.replicas, self._numbers = [], itertools.count()
        self.api.put(LEASE, whole_node("whole", product=H100), namespace("dev"), namespace("prod"))

    @property
    def now(self):
        return int(self.clock.now())

    def advance_to(self, second):
        self.loop.advance(max(second + 0.5 - self.clock.now(), 0))

    def advance(self, seconds):
        self.advance_to(self.now + seconds)

    def start(self, skew=0.0):
        self.replicas.append(Replica(self, f"op-{next(self._numbers)}", skew))
        return self.replicas[-1]

    def create(self, manifest):
        manifest["metadata"]["creationTimestamp"] = format_time(self.now)
        self.api.put(manifest)

    def run_pod(self, inside="dev", limits=None, node="whole", labels=None, **spec):
        name = f"pod-{next(self._numbers)}"
        manifest = pod(inside, limits or {GPU: 1}, name, **spec)
        manifest["metadata"]["labels"] = labels or {}
        self.create(manifest)
        if node:
            self.bind((name, inside), node)
        return name, inside

    def run_claims_pod(self, inside, claim, labels):
        """It holds nothing but the claim."""
        claims = [{"name": "gpu", "resourceClaimName": claim}]
        return self.run_pod(inside, {"cpu": 1}, None, labels, resourceClaims=claims)

    def relabel(self, key, labels):
        self.api.edit("pods", *key, metadata={"labels": labels})

    def bind(self, key, node):
        bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(self.now)}
        self.api.edit(
            "pods", *key, spec={"nodeName": node}, status={"phase": "Running", "conditions": [bound]}
        )

    def finish(self, key, node_skew=0):
        ended = {"state": {"terminated": {"finishedAt": format_time(self.now + node_skew)}}}
        self.write_status("pods", key, {"phase": "Succeeded", "containerStatuses": [ended]})

    def write_status(self, plural, key, status):
        forged = self.api.stored(plural, *key)["metadata"].get("managedFields", ())
        written = [each for each in forged if each.get("manager") == "tenant"]
        written.append({"subresource": "status", "time": format_time(self.now)})
        self.api.edit(plural, *key, status=status, metadata={"managedFields": written})

    def forge(self, plural, key, moment):
        """Anyone who may update an object can replace its managedFields."""
        entry = {"manager": "tenant", "subresource": "status", "time": format_time(moment)}
        self.api.edit(plural, *key, metadata={"managedFields": [entry]})

    def delete_with_overflow(self, key, grace=9999999999):
        """As Kubernetes works it out, in nanoseconds that wrap around."""
        wrapped = ((grace * 10**9 + 2**63) % 2**64 - 2**63) // 10**9
        ending = {"deletionTimestamp": format_time(self.now + wrapped), "deletionGracePeriodSeconds": grace}
        self.api.edit("pods", *key, metadata=ending)

    def delete(self, key, grace=0):
        self.api.edit("pods", *key, metadata={"deletionTimestamp": format_time(self.now + grace)})
        if not grace:
            self.api.remove("pods", *key)

    def pages(self):
        return [each for each in self.objects() if each["metadata"].get("labels") != {PAGE_LABEL: "details"}]

    def objects(self):
        """The ledger's, with those that hold a page's details."""
        return [
            each
            for (plural, _, _), each in sorted(self.api._objects.items())
            if plural == kinds.LEDGER.plural
        ]

    def ledger(self, inside=None):
        """As `gpuquota report` reads it; with a namespace, as its tenant does."""
        read = partial(read_statement, namespace=inside) if inside else read_ledger
        found = self.loop.run_until_complete(read(Connection(self.api)))
        assert found.problems == []
        return found.whole

    def writes(self, since=0):
        hours = (kinds.LEDGER.plural, kinds.STATEMENT.plural)
        return [each for each in self.api.calls[since:] if each.method != "GET" and each.plural in hours]


def gpu_seconds(ledger, since=0, until=2**32, **wanted):
    """Of the accounts that have these fields."""
    chosen = (
        series
        for account, series in ledger.accounts.items()
        if all(getattr(account, name) == value for name, value in wanted.items())
    )
    return Fraction(sum(each.held(since, until).part_seconds for each in chosen), PARTS)


def settled(cluster, inside=None):
    """The ledger, or a namespace's statement, once all that has happened is written."""
    cluster.advance(20)
    cluster.leader.renew()
    return cluster.ledger(inside)


def hold_for(cluster, seconds, *args, **more):
    key = cluster.run_pod(*args, **more)
    cluster.advance(seconds)
    cluster.delete(key)


def scoped(name, inside, scope):
    return policy(
        name,
        inside,
        gpus=99,
        scopeSelector={"matchExpressions": [{"scopeName": scope, "operator": "Exists"}]},
    )


@contextmanager
def metered_cluster(start="2027-01-15T08:00:00Z"):
    cluster = MeteredCluster(start)
    try:
        yield cluster
    finally:
        for replica in cluster.replicas:
            replica.kill()
        cluster.loop.close()


def reported(cluster, *by, inside=None, span=None):
    """`gpuquota report -o json` once all is written, of all time; with a namespace, as its tenant gets it."""
    ledger = settled(cluster, inside)
    return hours_report(
        ledger, Question(*(span or (ledger.began, cluster.now)), UTC, cluster.now, by, inside)
    )


def seconds_by(cluster, *by, **more):
    """GPU-seconds, by what each row is about."""

    def about(row):
        values = tuple(row["labels"][each[6:]] if ":" in each else row[each] for each in by)
        return values if len(by) > 1 else values[0]

    return {about(row): round(row["gpuHours"] * 3600, 1) for row in reported(cluster, *by, **more)["rows"]}
