"""The operator's count of the pods that refused services lack."""

import asyncio
from types import SimpleNamespace

from prometheus_client import CollectorRegistry

from gpuquota.cluster.client import ApiError
from gpuquota.controller.jobs.refusals import RefusalsJob
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from tests.support.snapshots import inventory, snapshot


class Operator:
    def __init__(self, key):
        self.now, self.pods, self.reads = 0, 1, 0
        self.registry, self.inventory = CollectorRegistry(), inventory(objects.whole_node("n"))
        self.client, self.clock = self, SimpleNamespace(now=lambda: self.now, monotonic=lambda: self.now)
        self.event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": "e", "namespace": "ml"},
            "involvedObject": {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve"},
            "message": f"pods is forbidden: exceeded quota: q, requested: {key}=1, used: {key}=1, limited: {key}=1",
        }
        self.job = RefusalsJob(self)

    def listen(self, kind, listener):
        pass

    async def give_way(self):
        pass

    def snapshot(self, namespaces=None):
        return snapshot(self.event)

    async def find(self, path):
        self.reads += 1
        if self.pods is None:
            raise ApiError(500, "etcd is down")
        return objects.deployment("ml", "serve", {GPU: 1}, 3) | {
            "kind": "ReplicaSet",
            "status": {"replicas": self.pods},
        }

    def lacking_at(self, now, pods):
        self.now, self.pods = now, pods
        asyncio.run(self.job.catch_up())
        labels = {"namespace": "ml", "kind": "ReplicaSet", "workload": "serve"}
        return self.registry.get_sample_value("gpuquota_refused_pods", labels)


def test_a_service_counts_until_it_is_seen_to_have_its_pods_though_its_event_stays():
    operator = Operator(f"requests.{GPU}")
    assert (operator.lacking_at(0, 1), operator.lacking_at(5, 1), operator.reads) == (2, 2, 1)
    assert operator.lacking_at(60, None) == 2
    assert operator.lacking_at(120, 3) is None


def test_a_refusal_for_cpu_is_not_counted():
    assert Operator("requests.cpu").lacking_at(0, 1) is None
