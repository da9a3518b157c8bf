"""A DRA claim walks past a plain quota, then stops at the budget."""

from gpuquota.model.meta import Json
from gpuquota.model.names import class_key, quota_name, resource_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.binaries import SandboxError
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

_NAMESPACE, _NODE, _BUDGET = "vision", "dra-1", 6


def play(stage: Stage) -> None:
    stage.scene("A DRA claim is charged to the same budget")
    cluster, api = stage.cluster, stage.cluster.api
    if cluster.dra_version is None:
        stage.say(
            f"Kubernetes {cluster.version} has no Dynamic Resource Allocation, so there is nothing to show."
        )
        return

    def versioned(manifest: Json) -> Json:
        return devices.in_version(manifest, cluster.dra_version)

    def claim(name: str, count: int) -> Json:
        return versioned(devices.claim(_NAMESPACE, name, devices.request(devices.NVIDIA, count)))

    def used(quota: str, key: str) -> str | None:
        stored = api.find(f"/api/v1/namespaces/{_NAMESPACE}/resourcequotas/{quota}") or {}
        amount: str | None = stored.get("status", {}).get("used", {}).get(key)
        return amount

    def run(manifest: Json) -> int:
        """Creates a claim and a pod for it; the number of devices that the scheduler allocates."""
        api.create(manifest)
        api.create(devices.claim_pod(_NAMESPACE, manifest["metadata"]["name"]))
        allocation = wait_for("an allocation", lambda: api.get(path_of(manifest))["status"].get("allocation"))
        return len(allocation["devices"]["results"])

    cluster.add_namespace(_NAMESPACE)
    fleet = [devices.resource_slice(_NODE, devices.whole_gpus(8, _NODE)), devices.nvidia_classes()[0]]
    key = resource_key(objects.GPU)
    api.apply(objects.node(_NODE), *map(versioned, fleet), objects.quota(_NAMESPACE, "plain", {key: 1}))
    wait_for("the plain quota to bind", lambda: used("plain", key))
    stage.say(f"Namespace {_NAMESPACE} has a plain quota, {key}: 1.")
    stage.say(
        f"A claim for 4 GPUs is allocated {run(claim('train', 4))}. The quota shows {used('plain', key)} used."
    )

    api.apply(objects.policy(_NAMESPACE, _NAMESPACE, gpus=_BUDGET))
    counted = wait_for(
        "the claim to be counted", lambda: used(quota_name(_NAMESPACE), class_key(devices.NVIDIA))
    )
    stage.say(f"With a policy of gpus: {_BUDGET}, that claim counts as {counted}.")

    def refusal(manifest: Json) -> str | None:
        """A dry run shows when the API server's own caches have the new quota."""
        answer = api.dry_run(manifest)
        return answer.message if "exceeded" in answer.message else None

    wait_for("the quota to bind", lambda: refusal(claim("probe", _BUDGET + 1)))
    api.create(objects.pod(_NAMESPACE, {objects.GPU: 1}, "notebook"))
    answer = api.try_create(claim("tune", 2))
    if answer.ok:
        raise SandboxError("a claim beyond the budget was admitted")
    stage.say(f"A pod takes 1 {objects.GPU}. A claim for 2 more is refused:")
    stage.say(answer.message.rpartition("denied request: ")[2])
    stage.say(f"A claim for 1 is allocated {run(claim('tune', 1))}, which fills the budget.")
    stage.gpuquota("pools")
