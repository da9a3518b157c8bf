"""A simulated cluster in which workloads run, can be stopped, and have telemetry."""

import itertools
from contextlib import contextmanager
from functools import partial

from gpuquota.cluster.client import ApiError
from gpuquota.controller.leader import Leader
from gpuquota.install.reclaim import reclaim_rights
from gpuquota.model.meta import format_time, parse_time
from gpuquota.sandbox import objects
from gpuquota.usage.outcome import UsageSummary
from tests.support.simulation import refusal, simulation

HOUR = 3600
_PLURALS = {"Deployment": "deployments", "Job": "jobs"}


def owned_by(stored):
    reference = {key: stored[key] for key in ("apiVersion", "kind")}
    return [reference | {key: stored["metadata"][key] for key in ("name", "uid")} | {"controller": True}]


class Telemetry:
    """It knows when each workload last worked. A pod is idle unless its workload is in `busy`."""

    interval = 300.0

    def __init__(self, clock):
        self.clock, self.busy, self.worked_at, self.error = clock, set(), {}, ""

    def rest(self, name):
        self.busy.discard(name)
        self.worked_at[name] = self.clock.now()

    def is_idle(self, name, since, seconds):
        start = self.clock.now() - seconds
        return name not in self.busy and max(since, self.worked_at.get(name, 0)) <= start

    async def measure(self, snapshot, _inventory, seconds):
        placed = (pod for pod in snapshot.pods if pod.node and not self.error)
        idle = {
            pod.meta.uid: self.is_idle(pod.meta.name.partition(".")[0], pod.started_at, seconds)
            for pod in placed
        }
        return UsageSummary(idle=idle, error=self.error)


class Workloads:
    """Stands in for the controllers, the scheduler and the kubelet. Pods take `grace` seconds to stop."""

    def __init__(self, cluster):
        self.cluster, self.api, self.now = cluster, cluster.api, cluster.clock.now
        self.advance, self.telemetry, self.grace = cluster.advance, Telemetry(cluster.clock), 10
        self.admits = lambda _workload: True
        self._pods, self._numbers, self._call = {}, itertools.count(), self.api._call
        self.api._call = self._with_evictions
        self.api.on_change.append(self._changed)
        self.api.put(*reclaim_rights())

    def start_operator(self, telemetry=True):
        self.cluster.start(partial(Leader, idle_source=self.telemetry if telemetry else None))

    def policy(self, *namespaces, gpus=8, name="p", enforcement="Deny", spec=None, **reclaim):
        terms = {"notice": "10m", "approval": "None", **reclaim}
        budget = {"gpus": gpus} if spec is None else spec
        self.cluster.apply(
            objects.policy(name, *namespaces or ["dev"], enforcement=enforcement, reclaim=terms, **budget)
        )

    def deployment(self, name, gpus=1, replicas=1, namespace="dev", **spec):
        self.api.put(objects.deployment(namespace, name, {objects.GPU: gpus}, replicas, **spec))
        self.advance(2)

    def job(self, name, gpus=1, namespace="dev"):
        self.api.put(objects.job(namespace, name, {objects.GPU: gpus}))
        self.advance(2)

    def pod(self, name, gpus=1, namespace="dev", owners=None, labels=None, **spec):
        pod = objects.pod(namespace, {objects.GPU: gpus}, name, **spec)
        pod["metadata"]["labels"] = labels or {}
        self._start(pod, owners)
        self.advance(2)

    def refuse(self, name, gpus=1, namespace="dev", policy="p"):
        """A Job that gets no pod until it is deleted."""
        self.admits = lambda workload, before=self.admits: (
            workload["metadata"]["name"] != name and before(workload)
        )
        self.job(name, gpus, namespace)
        self.tell_of_refusal(self.api.stored("jobs", name, namespace), policy)
        self.advance(2)

    def tell_of_refusal(self, job, policy="p"):
        about = {"apiVersion": "batch/v1", "kind": "Job"} | {
            key: job["metadata"][key] for key in ("name", "uid")
        }
        metadata = {key: job["metadata"][key] for key in ("name", "namespace")}
        event = {"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about}
        self.api.put(event | {"type": "Warning", "reason": "FailedCreate", "message": refusal(policy)})

    def items(self, plural):
        return [each for (found, _, _), each in self.api._objects.items() if found == plural]

    def reclaims(self, workload=None):
        found = self.items("gpureclaims")
        return [each for each in found if workload in (None, each["spec"]["workload"]["name"])]

    def states(self, workload):
        return [each["status"].get("state") for each in self.reclaims(workload)]

    def in_state(self, *states):
        return {
            each["spec"]["workload"]["name"]
            for each in self.reclaims()
            if each["status"].get("state") in states
        }

    def ask(self, workload, seconds=5, **spec):
        """Changes the workload's latest GPUReclaim, as a tenant or an approver would."""
        metadata = self.reclaims(workload)[-1]["metadata"]
        self.api.edit("gpureclaims", metadata["name"], metadata["namespace"], spec=spec)
        self.advance(seconds)

    def keep(self, workload, longer, seconds=5):
        until = parse_time(self.reclaims(workload)[-1]["spec"]["after"]) + longer
        self.ask(workload, seconds, keepUntil=format_time(until))

    def replicas(self, name, namespace="dev"):
        return self.api.stored("deployments", name, namespace)["spec"]["replicas"]

    def pods_of(self, name, namespace="dev"):
        return self._pods.setdefault((namespace, name), [])

    def events(self):
        ours = (each for each in self.items("events") if each["reason"].startswith("Reclaim"))
        return [
            (each["involvedObject"]["kind"], each["involvedObject"]["name"], each["reason"]) for each in ours
        ]

    def _start(self, pod, owners):
        now = format_time(self.now())
        pod["metadata"] |= {"creationTimestamp": now, **({"ownerReferences": owners} if owners else {})}
        pod["spec"] = {"nodeName": "whole", **pod["spec"]}
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": now}
        self.api.put(pod | {"status": {"phase": "Running", "startTime": now, "conditions": [scheduled]}})

    def _end(self, namespace, name):
        self.api.edit(
            "pods", name, namespace, metadata={"deletionTimestamp": format_time(self.now() + self.grace)}
        )
        self.cluster.loop.call_later(self.grace, self.api.remove, "pods", name, namespace)

    def _changed(self, plural, stored):
        if plural in _PLURALS.values():
            self.cluster.loop.call_later(
                1, self.sync, plural, stored["metadata"]["name"], stored["metadata"]["namespace"]
            )

    def sync(self, plural, name, namespace):
        workload, pods = self.api.stored(plural, name, namespace), self.pods_of(name, namespace)
        wanted = workload["spec"].get("replicas", int(not workload["spec"].get("suspend"))) if workload else 0
        while len(pods) > wanted:
            self._end(namespace, pods.pop())
        while len(pods) < wanted and self.admits(workload):
            owner = workload
            if plural == "deployments":
                metadata = {
                    "name": f"{name}-1",
                    "namespace": namespace,
                    "ownerReferences": owned_by(workload),
                }
                self.api.put(workload | {"kind": "ReplicaSet", "metadata": metadata})
                owner = self.api.stored("replicasets", f"{name}-1", namespace)
            pods.append(f"{name}.{next(self._numbers)}")
            pod = objects.pod(namespace, name=pods[-1]) | {"spec": workload["spec"]["template"]["spec"]}
            self._start(pod, owned_by(owner))
        if workload and plural == "jobs":
            self.api.edit(plural, name, namespace, status={"active": len(pods)})

    async def _with_evictions(self, method, path, *args, **options):
        if not path.endswith("/eviction"):
            return await self._call(method, path, *args, **options)
        # As a write that changes nothing, so that a fault can meet it.
        pod = await self._call("PATCH", path.removesuffix("/eviction"), None, {"metadata": {}})
        if "deletionTimestamp" not in pod["metadata"]:
            self._end(pod["metadata"]["namespace"], pod["metadata"]["name"])
        return {}


def forbidden(*plurals):
    return lambda call: ApiError(403, "forbidden") if call.plural in plurals else None


@contextmanager
def reclaiming(caplog):
    with simulation(caplog) as cluster:
        cluster.api.unserved.add("workloads")  # Kueue's
        workloads = Workloads(cluster)
        workloads.start_operator()
        yield workloads
