"""The hours of every scene before it, for finance."""

from gpuquota.cluster.kinds import LEDGER
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

NAME = "batch"


def play(stage: Stage) -> None:
    stage.scene("The ledger outlasts the pods and their policy")
    api, policy = stage.cluster.api, objects.policy(NAME, NAME, gpus=8)

    def changes() -> list[str]:
        accounts = (each for page in api.items(LEDGER.path()) for each in page["spec"]["accounts"])
        return [word for each in accounts if each["namespace"] == NAME for word in each["changes"].split()]

    stage.cluster.add_namespace(NAME)
    api.apply(objects.whole_node(NAME, product="NVIDIA-H100-PCIe"), policy)
    manifest = objects.pod(NAME, {objects.GPU: 8}, "short", nodeSelector={"kubernetes.io/hostname": NAME})
    wait_for("the policy", lambda: api.get(path_of(policy))["status"].get("conditions"))
    wait_for("the pod", lambda: api.try_create(manifest).ok)
    wait_for("its start to be written", changes)
    api.delete(path_of(manifest))
    wait_for("its end to be written", lambda: len(changes()) == 2)
    api.delete(path_of(policy))
    stage.say("A pod has held 8 GPUs for a few seconds. It is deleted now, and so is its policy.")
    stage.gpuquota("report", "--price", "H100=3.90", "--price", "2.20")
