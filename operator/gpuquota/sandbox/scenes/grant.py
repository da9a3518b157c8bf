"""A grant ends at its second, with the operator frozen."""

import signal
import time

from gpuquota.model.names import HOURS_REPORT, SCHEDULE_ANNOTATION, quota_name
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import Answer, path_of
from gpuquota.sandbox.binaries import SandboxError
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

NAME = "paper"
_SECONDS = 3


def play(stage: Stage) -> None:
    stage.scene("A grant ends on time, with no operator")
    api, operator = stage.cluster.api, stage.operator
    assert operator is not None

    def ask(gpus: int) -> Answer:
        manifest = objects.pod(NAME, {objects.GPU: gpus})
        return api.dry_run(manifest)

    def annotation(name: str) -> str:
        quota = api.get(f"/api/v1/namespaces/{NAME}/resourcequotas/{quota_name(NAME)}")
        return str(quota["metadata"]["annotations"].get(name, ""))

    stage.cluster.add_namespace(NAME)
    hours = {"limit": 1000, "period": "Once"}
    api.apply(objects.whole_node(NAME, 16), objects.policy(NAME, NAME, gpus=2, gpuHours=hours))
    wait_for("the budget to bind", lambda: not ask(3).ok and ask(2).ok)
    stage.say(f"Namespace {NAME} has a budget of 2 GPUs, and 1000 GPU-hours.")
    stage.gpuquota("grant", NAME, "--gpus", "8", "--for", "3d", "--name", "deadline")
    wait_for("the grant", lambda: ask(8).ok)
    api.create(objects.pod(NAME, {objects.GPU: 8}, "train", nodeSelector={"kubernetes.io/hostname": NAME}))
    stage.say("A pod takes 8 GPUs.")
    wait_for("the pod to be metered", lambda: "closed=" in annotation(HOURS_REPORT))
    stage.gpuquota("status", "-n", NAME)
    stage.say(f"Three days are long, so the end is moved to {_SECONDS} seconds from now.")
    grant = objects.grant("deadline", NAME, time.time() + _SECONDS)
    until = grant["spec"]["until"]
    api.request(
        "PATCH", path_of(grant), {"spec": {"until": until}}, "application/merge-patch+json"
    ).expect_ok()
    wait_for("the end to be written", lambda: until in annotation(SCHEDULE_ANNOTATION) or not ask(1).ok)
    operator.send(signal.SIGSTOP)
    try:
        stage.say("The operator is frozen. At the end, the API server refuses by its own clock:")
        refusal = wait_for("the grant to end", lambda: ask(1).message)
    finally:
        operator.send(signal.SIGCONT)
    stage.say(refusal.rpartition("denied request: ")[2])
    if api.get(f"/api/v1/namespaces/{NAME}/pods/train")["metadata"].get("deletionTimestamp"):
        raise SandboxError("the pod did not outlast the grant")
    wait_for("the phase", lambda: api.get(path_of(grant))["status"].get("phase") == "Ended")
    stage.say("The pod runs on.")
    stage.kubectl("get", "gpugrants")
