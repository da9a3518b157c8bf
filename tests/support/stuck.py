"""Objects that are held up, and what `gpuquota why` says of them."""

import json

from gpuquota.model.meta import format_time
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from tests.support.dumps import counted, run, stored
from tests.support.snapshots import NOW

KEY = f"requests.{GPU}"
NODE = objects.whole_node("a100")
SHORT = f"0/1 nodes are available: 1 Insufficient {GPU}."
REFUSED = f'pods "x" is forbidden: exceeded quota: gpus, requested: {KEY}=1, used: {KEY}=2, limited: {KEY}=2'


def ago(seconds):
    return format_time(NOW - seconds)


def quota(most, used):
    return counted(objects.quota("ml", "gpus", {KEY: most}), {GPU: used})


def unschedulable(name, gpus=1, owner=None, said=SHORT, age=7200, **spec):
    condition = {"type": "PodScheduled", "status": "False", "message": said, "lastTransitionTime": ago(age)}
    pod = objects.pod("ml", {GPU: gpus} if gpus else {}, name, **spec)
    return stored(pod, age, owner, phase="Pending", conditions=[condition])


def on_node(name, container, age=7200, owner=None, unready=None, phase="Running"):
    """With this status of its container."""
    ready = {"type": "Ready", "status": str(not unready), "lastTransitionTime": ago(unready or 1)}
    pod = objects.pod("ml", {GPU: 1}, name, nodeName="a100")
    status = {"phase": phase, "startTime": ago(age), "conditions": [ready], "containerStatuses": [container]}
    return stored(pod, age, owner, **status)


def waiting(name, reason, age=7200, owner=None):
    return on_node(name, {"state": {"waiting": {"reason": reason}}}, age, owner, age, "Pending")


def event(about, reason, message, source="", age=60, kind="Warning"):
    name = about["metadata"]["name"]
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": "ml", "name": f"{name}.{age}"},
        "involvedObject": {"kind": about["kind"], "name": name},
        "type": kind,
        "reason": reason,
        "message": message,
        "source": {"component": source},
        "lastTimestamp": ago(age),
    }


def blockages(target, *manifests):
    result = run("why", target, "-o", "json", objects=manifests)
    answer = json.loads(result.stdout)
    assert result.exit_code == answer["blocked"]
    return answer["blockages"]


def causes(target, *manifests):
    return [cause for each in blockages(target, *manifests) for cause in each["causes"]]


def reasons(target, *manifests):
    return [each["reason"] for each in causes(target, *manifests)]
