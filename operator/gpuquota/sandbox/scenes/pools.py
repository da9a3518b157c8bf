"""Kubernetes' own count of each pool beside gpuquota's, where the cluster can be asked for one."""

from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

_NAMESPACE, _NODE, _PROFILE = "partitions", "dra-2", "3g.40gb"


def play(stage: Stage) -> None:
    stage.scene("What Kubernetes itself says about the pools")
    cluster, api = stage.cluster, stage.cluster.api
    if not cluster.serves_pool_status:
        stage.say(f"That takes Kubernetes 1.36, and this is {cluster.version}, so there is nothing to show.")
        return
    cluster.add_namespace(_NAMESPACE)
    placements, counters = devices.partitionable_a100(node=_NODE)
    spare = devices.whole_gpus(2, _NODE)[1] | {"taints": [devices.taint()]}
    node, mig_class = objects.node(_NODE), devices.nvidia_classes()[1]
    cluster.publish(node, mig_class, devices.resource_slice(_NODE, [*placements, spare], counters))
    wanted = devices.request(
        mig_class["metadata"]["name"], 1, devices.selects(devices.NVIDIA, profile=_PROFILE)
    )
    claim = api.create(devices.claim(_NAMESPACE, "half", wanted))
    pod = api.create(devices.claim_pod(_NAMESPACE, "half"))
    wait_for("the pod to be bound", lambda: api.get(path_of(pod))["spec"].get("nodeName"))
    stage.say(
        f"Node {_NODE} has a tainted card, and one that can be partitioned, of which a claim holds a {_PROFILE}. "
        "A ResourcePoolStatusRequest does not see that the partitions overlap:"
    )
    stage.gpuquota("pools", "--request")

    cluster.publish(devices.resource_slice(_NODE, [spare], generation=2, slices=2))
    stage.say("The driver starts to publish the pool anew, and stops half way:")
    stage.gpuquota("pools", "--request", "--timeout=2s", warnings=True)

    for each in (pod, claim, mig_class, node):
        api.delete(path_of(each))
    api.request(
        "DELETE", f"/apis/{devices.V1}/resourceslices", fieldSelector=f"spec.nodeName={_NODE}"
    ).expect_ok()
