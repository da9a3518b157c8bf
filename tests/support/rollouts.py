"""A stand-in for a Deployment's controllers and its kubelets, on a Simulation. It adds one pod before it removes one."""

import itertools
from dataclasses import dataclass

from gpuquota.budget.admission import admit
from gpuquota.budget.annotations import quota_at
from gpuquota.budget.charges import Charge
from gpuquota.budget.places import without_lapsed_places
from gpuquota.cluster import kinds
from gpuquota.model.meta import format_time
from gpuquota.sandbox import objects
from tests.support.controllers import event
from tests.support.simulation import GPU_KEY, refusal

REVISION = "deployment.kubernetes.io/revision"
NEVER = float("inf")
_HASHES = "bcdfghjklmnpqrstvwxz"


def owned(manifest, owner):
    reference = {key: owner["metadata"][key] for key in ("name", "uid")} | {
        "kind": owner["kind"],
        "controller": True,
    }
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [reference]}}


def admits(cluster, pod, policy="p"):
    now, record = cluster.clock.now(), kinds.POD.parse(pod)
    quota = kinds.QUOTA.parse(cluster.quota(record.meta.namespace, policy))
    return admit(
        without_lapsed_places(quota_at(quota, now), now), Charge.of_pod(record.meta, record.spec)
    ).admitted


@dataclass
class _Pod:
    name: str
    revision: int
    gpus: int
    ready_at: float
    gone_at: float = NEVER


class Rolling:
    """`held` has the GPUs that it held in each second. `others` are held beside it in its namespace."""

    others = 0

    def __init__(self, cluster, replicas, namespace="dev", name="web", policy="p", **strategy):
        self.cluster, self.api, self.namespace, self.name, self.policy = (
            cluster,
            cluster.api,
            namespace,
            name,
            policy,
        )
        self.replicas, self.strategy, self.pods, self.held = replicas, strategy, [], []
        self.revision, self._numbers, self._refused_at = 0, itertools.count(), -NEVER
        self.update(starts_in=0)
        self._tick()

    @property
    def gpus(self):
        return sum(each.gpus for each in self.pods)

    @property
    def updated(self):
        return sum(each.revision == self.revision for each in self.pods)

    @property
    def is_done(self):
        return self.updated == len(self.pods) == self.replicas

    def update(self, starts_in=10, gpus=1):
        self.revision, self._starts_in, self._gpus, self._refused_at = (
            self.revision + 1,
            starts_in,
            gpus,
            -NEVER,
        )
        self.scale(self.replicas)

    def scale(self, replicas):
        self.replicas = replicas
        self.api.put(self._manifest(self.name, replicas, strategy=self.strategy))

    def lose(self, pod):
        """With no time to stop. Kubernetes' own recount frees its GPUs if no operator does."""
        self.pods.remove(pod)
        self.api.remove("pods", pod.name, self.namespace)
        self.cluster.loop.call_later(0.9, self._recount)

    def _manifest(self, name, replicas, **spec):
        manifest = objects.deployment(self.namespace, name, {objects.GPU: self._gpus}, replicas)
        manifest["metadata"]["annotations"] = {REVISION: str(self.revision)}
        return manifest | {"spec": manifest["spec"] | spec}

    def _tick(self):
        now = self.cluster.clock.now()
        self.cluster.loop.call_later(1, self._tick)
        self.held.append(self.gpus)
        for pod in [each for each in self.pods if each.gone_at <= now]:
            self.lose(pod)
        live = [each for each in self.pods if each.gone_at == NEVER]
        ready = sum(each.ready_at <= now for each in live)
        old = sorted(
            (each for each in live if each.revision != self.revision), key=lambda each: -each.ready_at
        )
        if old and (old[0].ready_at > now or ready > self.replicas):
            old[0].gone_at = now + 3
            ending = {"deletionTimestamp": format_time(now + 30), "deletionGracePeriodSeconds": 30}
            self.api.edit("pods", old[0].name, self.namespace, metadata=ending)
            return
        self._sync(len(live) - len(old), min(self.replicas, self.replicas + 1 - len(old)), now)

    def _sync(self, has, wants, now):
        name = f"{self.name}-{_HASHES[self.revision // 20]}{_HASHES[self.revision % 20]}"
        manifest = self._manifest(name, wants) | {"kind": "ReplicaSet", "status": {"replicas": has}}
        self.api.put(owned(manifest, self.api.stored("deployments", self.name, self.namespace)))
        if has >= wants:
            return
        replica_set = self.api.stored("replicasets", name, self.namespace)
        pod = objects.pod(
            self.namespace, {objects.GPU: self._gpus}, f"{name}-{next(self._numbers):05}", nodeName="whole"
        )
        bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(now)}
        pod = owned(pod, replica_set) | {"status": {"phase": "Running", "conditions": [bound]}}
        if admits(self.cluster, pod, self.policy):
            used = int(self.cluster.quota(self.namespace, self.policy)["status"]["used"][GPU_KEY])
            self.cluster.charge(self.namespace, self.policy, used + self._gpus)
            self.api.put(pod)
            self.pods.append(_Pod(pod["metadata"]["name"], self.revision, self._gpus, now + self._starts_in))
        elif now - self._refused_at > 60:
            in_team = (
                "gpuquota.dev/team"
                in self.cluster.quota(self.namespace, self.policy)["metadata"]["annotations"]
            )
            self.api.put(event(replica_set, refusal(self.policy, "allowance" if in_team else "budget"), now))
            self._refused_at = now

    def _recount(self):
        pods = (
            each
            for (plural, inside, _), each in self.api._objects.items()
            if (plural, inside) == ("pods", self.namespace)
        )
        held = sum(int(each["spec"]["containers"][0]["resources"]["limits"][objects.GPU]) for each in pods)
        quota = self.cluster.quota(self.namespace, self.policy)
        if quota["status"]["used"][GPU_KEY] != str(held):
            status = {"hard": quota["spec"]["hard"], "used": {GPU_KEY: str(held)}}
            self.api.edit("resourcequotas", quota["metadata"]["name"], self.namespace, status=status)
