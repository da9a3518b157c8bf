"""A grant ends, and the GPUs are taken back: with notice, approval and a way back."""

import time

from gpuquota.install.reclaim import reclaim_rights
from gpuquota.model.names import API_VERSION
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

NAME = "lab"


def play(stage: Stage) -> None:
    stage.scene("Taking GPUs back")
    api = stage.cluster.api

    def has_pods(count: int) -> bool:
        return len(api.items(f"/api/v1/namespaces/{NAME}/pods")) == count

    def is_in(state: str) -> bool:
        found = api.items(f"/apis/{API_VERSION}/namespaces/{NAME}/gpureclaims")
        return any(each["status"].get("state") == state for each in found)

    stage.cluster.add_namespace(NAME)
    policy = objects.policy(NAME, NAME, gpus=4, reclaim={"overBudget": True, "notice": "1s"})
    grant = objects.grant("sweep", NAME, time.time() + 86400, gpus=8)
    api.apply(*reclaim_rights(), objects.whole_node(NAME, 16), policy, grant)
    wait_for("the grant", lambda: api.get(path_of(policy))["status"].get("budget") == "12")
    wait_for("its GPUs", lambda: api.dry_run(objects.pod(NAME, {objects.GPU: 12})).ok)
    here = {"nodeSelector": {"kubernetes.io/hostname": NAME}}
    api.apply(objects.deployment(NAME, "serve", {objects.GPU: 4}, 1, **here))
    wait_for("the service", lambda: has_pods(1))
    job = objects.job(NAME, "sweep", {objects.GPU: 8})
    job["spec"]["template"]["spec"] |= here
    api.apply(job)
    wait_for("the Job", lambda: has_pods(2))
    stage.say(
        f"Namespace {NAME} has a budget of 4 GPUs and a grant of 8. A service holds 4, and a Job 8. The policy has "
        "reclaim: {overBudget: true}, with a notice of one second. The grant is ended:"
    )
    stage.kubectl("delete", "gpugrant", "sweep")
    wait_for("the notice", lambda: is_in("AwaitingApproval"))
    stage.gpuquota("reclaim", "list", "-n", NAME)
    stage.gpuquota("reclaim", "approve", "job/sweep", "-n", NAME)
    wait_for("the stop", lambda: is_in("Stopped") and has_pods(1))
    stage.gpuquota("why", "job/sweep", "-n", NAME)
    stage.gpuquota("reclaim", "undo", "job/sweep", "-n", NAME)
    wait_for("the undo", lambda: is_in("Undone"))
    stage.say("The Job is as it was, and starts when its GPUs fit the budget. The service ran throughout.")
