"""The real leader and caches, on the fake API server and in virtual time."""

import asyncio
from contextlib import contextmanager
from functools import partial

from gpuquota.cluster.client import ApiError
from gpuquota.cluster.store import Store
from gpuquota.cluster.watch import keep_current
from gpuquota.controller.leader import Leader
from gpuquota.controller.process import WATCHED
from gpuquota.controller.tasks import cancel, supervised
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.guards.policies import guards
from gpuquota.install.crds import ledger_crd
from gpuquota.model.names import POLICY_LABEL
from gpuquota.sandbox.objects import GPU, pod, whole_node
from tests.support.fake_api import FakeApi
from tests.support.virtual_time import VirtualLoop

GPU_KEY = f"requests.{GPU}"


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def refusal(policy, limit="budget"):
    return f"exceeded GPU budget of policy {policy}: requested 1, in use 1, {limit} 1 (GPUs, by compute)."


class Simulation:
    """A cluster with the guards, a node of whole GPUs, and the namespaces dev and prod.

    It stands in for Kubernetes' quota controller while `syncing`, and refuses a probe while `guarding`.
    """

    def __init__(self):
        self.loop = VirtualLoop()
        self.clock, self.advance = self.loop.clock, self.loop.advance
        self.api = FakeApi(self.clock)
        self.syncing = self.guarding = True
        self.mutate = lambda _quota: None  # a mutating webhook on quotas
        self.jobs, self._tasks, self._starts, self._recounted = {}, [], 0, {}
        self.api.webhook = self._admit
        self.api.on_change.append(self._changed)
        self.api.put(*guards(), ledger_crd(), whole_node("whole"), namespace("dev"), namespace("prod"))

    def start(self, leader=Leader):
        """Starts an operator that knows nothing, in place of any that runs."""
        self.stop()
        self._starts += 1
        store = Store(WATCHED)
        store.kubernetes = (1, 34)
        self.leader = leader(self.api, store, FleetSettings(), f"op-{self._starts}", self.jobs, self.clock)
        work = [partial(keep_current, self.api, store, cache) for cache in store.caches.values()]
        self._tasks = [self.loop.create_task(supervised("test", each)) for each in (*work, self.leader.lead)]
        self.advance(5)

    def stop(self):
        self.loop.run_until_complete(cancel(*self._tasks))

    def apply(self, *manifests, seconds=5):
        self.api.put(*manifests)
        self.advance(seconds)

    def quota(self, name, policy):
        return self.api.stored("resourcequotas", f"gpuquota-{policy}", name)

    def hard(self, name, policy):
        return (self.quota(name, policy) or {}).get("spec", {}).get("hard")

    def use(self, name, policy, gpus):
        """The namespace's one pod now holds that many, and this quota is charged for it."""
        model = policy.partition(".model.")[2]
        self.charge(name, policy, gpus)
        self.api.put(
            pod(name, {GPU: gpus}, "held", **({"priorityClassName": f"gpuquota.{model}"} if model else {}))
        )

    def charge(self, name, policy, gpus):
        self.api.edit("resourcequotas", f"gpuquota-{policy}", name, status={"used": {GPU_KEY: str(gpus)}})

    def status(self, policy):
        return self.api.stored("gpuquotapolicies", policy)["status"]

    def condition(self, policy, kind="Enforced"):
        return next((each for each in self.status(policy).get("conditions", ()) if each["type"] == kind), {})

    def reason(self, policy, kind="Enforced"):
        return self.condition(policy, kind).get("reason")

    def quota_writes(self, seconds):
        """Lets that long pass, and returns the writes to quotas that were tried meanwhile."""
        mark = len(self.api.calls)
        self.advance(seconds)
        return [each for each in self.api.calls[mark:] if each.writes_a_quota]

    def _admit(self, new):
        if new.get("kind") == "ResourceQuota":
            self.mutate(new)
            old = self.api.stored("resourcequotas", new["metadata"]["name"], new["metadata"]["namespace"])
            if self.guarding and self.api.calls[-1].dry_run and old and old["status"] != new["status"]:
                raise ApiError(403, refusal(new["metadata"]["labels"][POLICY_LABEL]))

    def _changed(self, plural, stored):
        # Kubernetes recounts when the spec changes, and leaves a status that the operator wrote.
        key = stored["metadata"]["name"], stored["metadata"].get("namespace")
        revision = stored["metadata"]["uid"], stored["metadata"]["generation"]
        if plural == "resourcequotas" and self._recounted.get(key) != revision:
            self.loop.call_later(0.01, self.recount, *key)

    def recount(self, name, inside):
        if self.syncing and (quota := self.api.stored("resourcequotas", name, inside)):
            self._recounted[name, inside] = quota["metadata"]["uid"], quota["metadata"]["generation"]
            hard, used = quota["spec"]["hard"], quota["status"].get("used", {})
            self.api.put(
                quota | {"status": {"hard": hard, "used": {key: used.get(key, "0") for key in hard}}}
            )


@contextmanager
def simulation(caplog):
    """Fails the test if a task crashed, which the operator itself only logs."""
    cluster = Simulation()
    try:
        yield cluster
    finally:
        cluster.loop.run_until_complete(cancel(*asyncio.all_tasks(cluster.loop)))
        cluster.loop.close()
    assert [each.getMessage() for each in caplog.get_records("call") if each.exc_info] == []
