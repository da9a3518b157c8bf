"""A policy on trial refuses nothing, and says what it would have."""

from gpuquota.model.meta import Json
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

_NAMESPACE, _BUDGET, _REPLICAS = "speech", 2, 3


def play(stage: Stage) -> None:
    stage.scene("A policy on trial refuses nothing, and says what it would have broken")
    cluster, api = stage.cluster, stage.cluster.api
    policy = api.create(
        objects.policy(_NAMESPACE, cluster.add_namespace(_NAMESPACE), gpus=_BUDGET, enforcement="Warn")
    )
    cluster.kubectl("wait", "--for=condition=Ready", f"gpuquotapolicy/{_NAMESPACE}")
    # No node has this label, so the pods take no GPU from another scene.
    api.create(
        objects.deployment(_NAMESPACE, "serve", {objects.GPU: 1}, _REPLICAS, nodeSelector={"demo": "none"})
    )

    def recorded() -> list[Json]:
        records = api.get(path_of(policy))["status"].get("trial", {}).get("namespaces", ())
        return [each for each in records if each.get("workloads")]

    wait_for("the trial's record", recorded)
    created = len(api.items(f"/api/v1/namespaces/{_NAMESPACE}/pods"))
    stage.say(
        f"With gpus: {_BUDGET} and enforcement: Warn, a Deployment of {_REPLICAS} one-GPU pods gets {created}."
    )
    stage.gpuquota("status", "-n", _NAMESPACE)
