"""Reading a simulated cluster's quotas as the guards would at some time, and running pods in it."""

from gpuquota.budget.annotations import stored_rules
from gpuquota.model.meta import format_time
from gpuquota.sandbox.objects import GPU, pod
from tests.support.snapshots import snapshot


def record(cluster, name, policy="p"):
    return snapshot(cluster.quota(name, policy)).quotas[0]


def limit(cluster, name, at=None, policy="p"):
    rules = stored_rules(record(cluster, name, policy))
    return rules.at(cluster.clock.now() if at is None else at).budget.gpus.gpus


def run_pod(cluster, namespace, gpus, name="job"):
    """Returns the second from which it is bound."""
    now, manifest = int(cluster.clock.now()), pod(namespace, {GPU: gpus}, name, nodeName="whole")
    manifest["metadata"]["creationTimestamp"] = format_time(now)
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(now)}
    cluster.api.put(manifest | {"status": {"phase": "Running", "conditions": [bound]}})
    return now


def events(cluster, reason):
    posts = (each.body for each in cluster.api.calls if each.plural == "events" and each.method == "POST")
    return [each for each in posts if each["reason"] == reason]
