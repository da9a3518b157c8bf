"""A service that fills its budget is updated, with a GPU of surge that nothing else gets."""

from gpuquota.budget.surge import SurgePhase, stored_surge
from gpuquota.cluster import kinds
from gpuquota.model.names import quota_name
from gpuquota.model.records import Quota
from gpuquota.sandbox import objects
from gpuquota.sandbox.kubelet import Kubelet
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

NAME = "inference"
_REPLICAS, _NEW_IMAGE = 3, "workload.invalid/v2"


def play(stage: Stage) -> None:
    stage.scene("A service that fills its budget can still be updated")
    api, one = stage.cluster.api, {objects.GPU: 1}

    def running() -> list[str]:
        pods = api.items(f"/api/v1/namespaces/{NAME}/pods")
        return [
            each["spec"]["containers"][0]["image"] for each in pods if each["status"]["phase"] == "Running"
        ]

    def is_surging() -> bool:
        quota = kinds.QUOTA.parse(api.get(f"/api/v1/namespaces/{NAME}/resourcequotas/{quota_name(NAME)}"))
        record = stored_surge(quota) if isinstance(quota, Quota) else None
        return record is not None and record.phase is SurgePhase.RUNNING

    stage.cluster.add_namespace(NAME)
    api.apply(
        objects.whole_node(NAME), objects.policy(NAME, NAME, gpus=_REPLICAS, surge={"gpus": 1, "for": "30m"})
    )
    stage.cluster.kubectl("wait", "--for=condition=Ready", f"gpuquotapolicy/{NAME}")
    placed = {"nodeSelector": {"kubernetes.io/hostname": NAME}, "terminationGracePeriodSeconds": 30}
    with Kubelet(api, [NAME], stop_seconds=0.3) as kubelet:
        api.create(objects.deployment(NAME, "chat", one, _REPLICAS, **placed))
        wait_for("the service", lambda: len(running()) == _REPLICAS)
        stage.say("Three replicas hold the budget of 3 GPUs. The policy has surge: {gpus: 1, for: 30m}.")
        kubelet.starting.clear()
        stage.kubectl("set", "image", "deploy/chat", f"main={_NEW_IMAGE}", "-n", NAME)
        wait_for("the surge", is_surging)
        stage.gpuquota("status", "-n", NAME)
        stage.say("Any other pod is refused:")
        stage.say(api.dry_run(objects.pod(NAME, one)).message.rpartition("denied request: ")[2])
        kubelet.starting.set()
        wait_for("the update", lambda: running() == [_NEW_IMAGE] * _REPLICAS and not is_surging())
    stage.say("All three are updated, none was ever missing, and use is back at 3.")
