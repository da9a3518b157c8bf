"""Stand-ins for quota admission and for the Job and ReplicaSet controllers, on a Simulation.

They retry when Kubernetes' own do, and their Events pass the same rate limit.
"""

import itertools
from collections import Counter
from functools import partial

from gpuquota.budget.admission import admit
from gpuquota.budget.annotations import quota_at, stored_budget
from gpuquota.budget.charges import Charge
from gpuquota.budget.places import PLACES_REPORT, without_lapsed_places
from gpuquota.budget.refusals import KeyRefusal
from gpuquota.cluster import kinds
from gpuquota.model.meta import format_time
from gpuquota.model.names import QUOTA_PREFIX, TRACED_REPORT, trace_name
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from tests.support import simulation
from tests.support.simulation import GPU_KEY

RECOUNT_DELAY = 0.05
EVENT_BURST, EVENT_REFILL = 25, 300.0
NAMES = ("dev", "prod", "test")


def team(cluster, shared, names=NAMES, **spec):
    """Applies the policy `team`, and returns its Pods."""
    cluster.apply(
        *map(simulation.namespace, names), objects.policy("team", *names, sharedGPUs=shared, **spec)
    )
    return Pods(cluster)


def allowance(cluster, name):
    return stored_budget(kinds.QUOTA.parse(cluster.quota(name, "team"))).gpus.compute


def event(manifest, message, at, reason="FailedCreate", name=None, **fields):
    """As a controller reports on the object `manifest`."""
    metadata = manifest["metadata"]
    about = {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "name": metadata["name"]}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "namespace": metadata["namespace"],
            "name": name or f"{metadata['name']}.{reason.lower()}",
        },
        "involvedObject": about | {"namespace": metadata["namespace"], "uid": metadata.get("uid", "")},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "lastTimestamp": format_time(at),
        **fields,
    }


class Pods:
    """Admits pods of whole GPUs against the quota named `quota` in their namespace, and adds up their time."""

    def __init__(self, cluster, quota="gpuquota-team"):
        self.cluster, self.api, self.quota = cluster, cluster.api, quota
        self.held, self.most = Counter(), 0  # GPUs by namespace, and their highest sum
        self._seconds, self._since, self._numbers = 0.0, cluster.clock.now(), itertools.count()

    @property
    def gpu_seconds(self):
        return self._seconds + self.held.total() * (self.cluster.clock.now() - self._since)

    def create(self, namespace, gpus, owner=None, name=None):
        """Returns the pod and None, or None and the refusal."""
        pod = objects.pod(namespace, {objects.GPU: gpus}, name or f"pod-{next(self._numbers)}")
        if owner:
            reference = {key: owner["metadata"][key] for key in ("name", "uid")}
            pod["metadata"]["ownerReferences"] = [reference | {"kind": owner["kind"], "controller": True}]
        quota = kinds.QUOTA.parse(self.api.stored("resourcequotas", self.quota, namespace))
        record, now = kinds.POD.parse(pod), self.cluster.clock.now()
        in_force = without_lapsed_places(quota_at(quota, now), now)
        if refusals := admit(in_force, Charge.of_pod(record.meta, record.spec)).refusals:
            return None, f"pods is forbidden: exceeded quota: {self.quota}{_words(refusals[0])}"
        self._hold(namespace, gpus)
        used = {GPU_KEY: str(quota.used[GPU_KEY] + gpus)}
        self.api.edit("resourcequotas", self.quota, namespace, status={"used": used})
        self._trace(namespace, gpus)
        self.api.put(pod)
        return pod, None

    def create_bare(self, namespace, gpus):
        """The pod, or None. As guards/cel/calls.cel has it, a refusal may be charged to the trace."""
        pod, refusal = self.create(namespace, gpus)
        if refusal and "exceeded GPU budget" in refusal:
            quota = kinds.QUOTA.parse(self.api.stored("resourcequotas", self.quota, namespace))
            start, end = quota.reports.get(TRACED_REPORT, "~ ~").split()
            within_key = quota.used[GPU_KEY] + gpus <= quota.enforced[GPU_KEY]
            is_open = (
                PLACES_REPORT not in quota.reports and start <= format_time(self.cluster.clock.now()) < end
            )
            if within_key and is_open:
                self._trace(namespace, gpus)
        return pod

    def _trace(self, namespace, gpus):
        name = trace_name(self.quota.removeprefix(QUOTA_PREFIX))
        if (trace := self.api.stored("resourcequotas", name, namespace)) and trace["status"]:
            used = {GPU_KEY: str(int(trace["status"]["used"][GPU_KEY]) + gpus)}
            self.api.edit("resourcequotas", name, namespace, status={"used": used})

    def end(self, pod):
        namespace = pod["metadata"]["namespace"]
        self._hold(namespace, -int(pod["spec"]["containers"][0]["resources"]["limits"][objects.GPU]))
        self.api.remove("pods", pod["metadata"]["name"], namespace)
        self.cluster.loop.call_later(RECOUNT_DELAY, self._recount, namespace)

    def stop(self, pod, seconds, then):
        """It holds its GPUs for that long."""
        metadata, until = pod["metadata"], format_time(self.cluster.clock.now() + seconds)
        marks = {"deletionTimestamp": until, "deletionGracePeriodSeconds": seconds}
        self.api.edit("pods", metadata["name"], metadata["namespace"], metadata=marks)
        self.cluster.loop.call_later(seconds, self.end, pod)
        self.cluster.loop.call_later(seconds, then)

    def _hold(self, namespace, gpus):
        self._seconds, self._since = self.gpu_seconds, self.cluster.clock.now()
        self.held[namespace] += gpus
        self.most = max(self.most, self.held.total())

    def _recount(self, namespace):
        hard = self.api.stored("resourcequotas", self.quota, namespace)["spec"]["hard"]
        status = {"hard": hard, "used": {GPU_KEY: str(self.held[namespace])}}
        self.api.edit("resourcequotas", self.quota, namespace, status=status)


def _words(refusal):
    if isinstance(refusal, KeyRefusal):
        figures = (
            f"{name}: {GPU_KEY}={getattr(refusal, name)[GPU_KEY]}"
            for name in ("requested", "used", "limited")
        )
        return f", {', '.join(figures)}"
    return (
        f": exceeded GPU budget of policy {refusal.policy}: requested {refusal.requested}, in use {refusal.used},"
        f" allowance {refusal.limit} (GPUs, by {refusal.dimension}). {refusal.team}"
    )


class _Controller:
    """Of one workload."""

    def __init__(self, pods, manifest, gpus, priority):
        if priority:
            manifest["spec"]["template"]["spec"]["priorityClassName"] = priority
        self.pods, self.gpus, self.running = pods, gpus, []
        self._loop, self._api = pods.cluster.loop, pods.api
        self._api.put(manifest)
        *_, namespace, plural, name = path_of(manifest).split("/")
        self._key = plural, name, namespace
        self.manifest = self._api.stored(*self._key)
        self.refused_at = 0.0
        self._failures, self._timer, self._first_refused = 0, None, None
        self._tokens, self._refilled = EVENT_BURST, self._loop.time()
        self._sync_in(0.02)

    def delete(self):
        if self._timer:
            self._timer.cancel()
        self._api.remove(*self._key)
        while self.running:
            self.pods.end(self.running.pop())

    def _sync_in(self, seconds):
        """A work queue keeps only the earliest time for a key."""
        if self._timer is None or self._timer.when() > self._loop.time() + seconds:
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(seconds, self._sync)

    def _sync(self):
        self._timer, refusal = None, None
        while len(self.running) < self.wanted and not refusal:
            pod, refusal = self.pods.create(self._key[2], self.gpus, self.manifest)
            if pod:
                self.running.append(pod)
                self._started(pod)
        self._api.edit(*self._key, status=self._status())
        if refusal:
            self.refused_at = self._loop.time()
            self._report(refusal)
            self._sync_in(min(self.first_pause * 2 ** min(self._failures, 30), self.longest_pause))
        self._failures = self._failures + 1 if refusal else 0

    def _report(self, refusal):
        now, wall = self._loop.time(), self.pods.cluster.clock.now()
        self._tokens = min(self._tokens + (now - self._refilled) / EVENT_REFILL, EVENT_BURST)
        self._refilled, self._first_refused = now, self._first_refused or wall
        if self._tokens >= 1:
            self._tokens -= 1
            first = format_time(self._first_refused)
            self._api.put(event(self.manifest, refusal, wall, firstTimestamp=first, count=self._failures + 1))

    def _started(self, pod):
        pass


class ReplicaSet(_Controller):
    first_pause, longest_pause = 0.005, 1000.0

    def __init__(self, pods, namespace, name, gpus, replicas, priority=""):
        self.wanted = replicas
        manifest = objects.deployment(namespace, name, {objects.GPU: gpus}, replicas) | {"kind": "ReplicaSet"}
        super().__init__(pods, manifest, gpus, priority)

    def scale(self, replicas):
        self.wanted = replicas
        self._api.edit(*self._key, spec={"replicas": replicas})
        self.wake()

    def wake(self):
        self._sync_in(0.02)

    def _status(self):
        return {"replicas": len(self.running)}


class Job(_Controller):
    """Each pod succeeds `seconds` after its own start, or never."""

    first_pause, longest_pause = 1.0, 60.0

    def __init__(
        self, pods, namespace, name, gpus, parallelism=1, completions=None, seconds=None, priority=""
    ):
        self.parallelism, self.completions = parallelism, completions or parallelism
        self.seconds, self.succeeded = seconds, 0
        counts = {"parallelism": parallelism, "completions": self.completions}
        super().__init__(pods, objects.job(namespace, name, {objects.GPU: gpus}, **counts), gpus, priority)

    @property
    def wanted(self):
        return min(self.parallelism, self.completions - self.succeeded)

    def finish(self, pod):
        self.running.remove(pod)
        self.pods.end(pod)
        self.succeeded += 1
        if self.wanted:
            self._sync_in(1.0)
        else:
            self.delete()

    def _started(self, pod):
        self._sync_in(1.0)
        if self.seconds:
            self._loop.call_later(self.seconds, partial(self.finish, pod))

    def _status(self):
        return {"active": len(self.running), "succeeded": self.succeeded}
