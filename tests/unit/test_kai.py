"""KAI Scheduler ranks a pod without a PriorityClass by its workload's kind, until a twin takes that away."""

import json

import pytest

from gpuquota.sandbox.objects import GPU, deployment, job, pod, policy
from tests.support.mig import run
from tests.support.models import H100, L4, fleet, on, priority_class

POLICY = policy("p", "ml", gpus=16, models=[{"name": "h100", "gpus": 4}, {"name": "l4"}])
KAI, LABEL = {"schedulerName": "kai-scheduler"}, {"priorityClassName": "inference"}


def warnings(command, *objects):
    data = json.loads(run(command, [POLICY, *fleet(8), *objects], "-o", "json").stdout)
    return {
        each["object"]: each["message"]
        for each in data.get("findings", ())
        if each["code"] == "TwinLowersPriority"
    }


@pytest.mark.parametrize("command", ["audit", "plan"])
def test_a_kai_workload_is_warned_of_only_if_a_twin_would_take_its_priority(command):
    def serve(name, **spec):
        return deployment("ml", name, {GPU: 1}, 1, **spec)

    labelled, labelled_pods, training = (
        serve("labelled", **KAI),
        serve("pods", **KAI),
        job("ml", "job", {GPU: 1}),
    )
    labelled["metadata"]["labels"] = LABEL
    labelled_pods["spec"]["template"]["metadata"]["labels"] |= LABEL
    training["spec"]["template"]["spec"] |= KAI
    found = warnings(
        command,
        serve("any", **KAI),
        serve("named", **KAI, **on(H100, "h100")),
        training,
        labelled,
        labelled_pods,
        priority_class("high", 200),
        serve("has-a-class", **KAI, **on(H100, "h100.high")),
        serve("uncapped", **KAI, **on(L4)),
        serve("other-scheduler"),
    )
    assert found.keys() == {"Deployment/any", "Deployment/named", "Job/job"}
    assert (
        "in place of 125, so KAI may preempt it. The label priorityClassName: inference"
        in found["Deployment/any"]
    )
    assert "in place of 50. The label priorityClassName: train" in found["Job/job"]
    assert not warnings(command, serve("any", **KAI), priority_class("usual", 110, globalDefault=True))


def test_plan_warns_once_for_the_running_pods_of_a_workload():
    pods = [pod("ml", {GPU: 1}, name, nodeName="h100", **KAI) for name in "ab"]
    for each in pods:
        owner = {"kind": "ReplicaSet", "name": "serve-1", "controller": True}
        each["metadata"] |= {"uid": each["metadata"]["name"], "ownerReferences": [owner]}
    assert list(warnings("plan", *pods)) == ["Pod/a"]
    assert "warning: TwinLowersPriority in ml:" in run("plan", [POLICY, *fleet(8), *pods]).stdout
