"""`why` follows a workload to wherever it is stuck, and exits 0 only when it has seen that all is well."""

import pytest

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from tests.support.custom_kinds import custom
from tests.support.dumps import run, running, stored
from tests.support.snapshots import NOW
from tests.support.stuck import (
    NODE,
    REFUSED,
    blockages,
    causes,
    event,
    quota,
    reasons,
    unschedulable,
    waiting,
)

TEMPLATE = {"template": {"spec": objects.pod("ml", {GPU: 1})["spec"]}}
FULL = running("web", "all", {GPU: 8})


def thing(kind, name, owner=None, spec=None, **status):
    return stored(custom("example.io/v1", kind, name, "ml", spec=spec or {}), owner=owner, **status)


def condition(kind, status, message="no capacity"):
    return [{"type": kind, "status": status, "message": message}]


def deployment(replicas=1, made=0, **status):
    top = stored(objects.deployment("ml", "serve", {GPU: 1}, replicas))
    below = objects.deployment("ml", "serve-1", {GPU: 1}, replicas) | {"kind": "ReplicaSet"}
    return top, stored(below, owner=top, replicas=made, **status)


def test_owners_are_followed_through_any_kind_and_through_pods_without_gpus():
    top = thing("Pipeline", "top")
    step = thing("Step", "step", top)
    driver = running("ml", "driver", {}, owner=step)
    (found,) = blockages("pipeline/top", NODE, FULL, top, step, driver, unschedulable("worker", 1, driver))
    assert found["objects"] == ["Pod/worker"]


def test_a_pending_pod_without_gpus_holds_up_the_workload_that_owns_it():
    top = thing("Trainer", "top", spec=TEMPLATE)
    worker = running("ml", "worker", {GPU: 1}, owner=top)
    (cause,) = causes("trainer/top", NODE, top, worker, unschedulable("head", 0, top))
    assert "fits no node" in cause["message"]


def test_owners_that_own_each_other_end_the_search():
    one = thing("Step", "one", thing("Step", "two"), TEMPLATE)
    assert reasons("step/one", NODE, one, thing("Step", "two", one)) == ["Unknown"]


@pytest.mark.parametrize(
    "status",
    [
        {"message": REFUSED},
        {"steps": [{"phase": "Pending", "detail": REFUSED}]},
        {"nodes": {"a": {"phase": "Succeeded"}, "b": {"phase": "Pending", "message": REFUSED}}},
        {"conditions": condition("PodsCreated", "False", REFUSED)},
    ],
)
def test_a_refusal_is_read_from_anywhere_in_a_status(status):
    top = thing("Flow", "top", spec=TEMPLATE, **status)
    (found,) = blockages("flow/top", NODE, quota(2, 2), top, running("ml", "one", {GPU: 2}, owner=top))
    assert (found["causes"][0]["reason"], found["reported"]) == ("OverLimit", REFUSED)


@pytest.mark.parametrize(
    "status",
    [
        {"nodes": {"a": {"phase": "Succeeded", "message": REFUSED}}},
        {"phase": "Running", "conditions": condition("Unschedulable", "True")},
        {"conditions": condition("Ready", "True") + condition("Failed", "False", REFUSED)},
        {"conditions": "none", "phase": [], "state": {"phase": {}}},
    ],
)
def test_a_complaint_that_is_over_is_not_a_wait(status):
    top = thing("Flow", "top", spec=TEMPLATE, **status)
    old = event(top, "Slow", "it took long")
    assert reasons("flow/top", NODE, quota(2, 2), top, old, running("ml", "one", {GPU: 2}, owner=top)) == []


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ({"phase": "Pending"}, "Pending"),
        ({"applicationState": {"state": "SUBMISSION_FAILED"}}, "SUBMISSION_FAILED"),
        ({"conditions": condition("Ready", "False")}, "no capacity"),
        ({"conditions": condition("Unschedulable", "True")}, "no capacity"),
    ],
)
def test_any_owned_objects_complaint_is_quoted(status, words):
    top = thing("Trainer", "top", spec=TEMPLATE)
    (found,) = blockages("trainer/top", NODE, top, thing("Booking", "inner", top, **status))
    assert words in found["causes"][0]["message"]
    assert found["objects"] == ["Booking/inner"]


def test_a_pods_group_is_held_to_its_queues_cap():
    group = thing("PodGroup", "gang", spec={"queue": "q", "minResources": {GPU: 3}}, phase="Pending")
    queue = custom(
        "example.io/v1", "Queue", "q", spec={"capability": {GPU: 4}}, status={"allocated": {GPU: 2}}
    )
    pod = unschedulable("member", said="pod group is not ready")
    pod["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": "gang"}
    found = blockages("pod/member", NODE, group, queue, pod, event(group, "Unschedulable", "no quota"))[-1]
    assert found["causes"][0]["message"] == f"It needs 3 {GPU}, and Queue/q allows 4, with 2 in use."
    assert found["reported"] == "no quota"


def pool(name, used):
    return custom(
        "example.io/v1", "NodePool", name, spec={"limits": {GPU: 8}}, status={"resources": {GPU: used}}
    )


def test_an_autoscalers_latest_word_and_its_full_pool_are_told():
    pod = unschedulable("waits")
    said = [
        event(pod, "NotTriggerScaleUp", text, "scaler", age, "Normal")
        for age, text in ((9, "new"), (99, "old"))
    ]
    _, limit, word = causes("pod/waits", NODE, FULL, pod, pool("gpu", 8), *said)
    assert ("NodePool/gpu is at its limit" in limit["message"], word["message"]) == (True, "scaler said: new")
    assert reasons("pod/waits", NODE, FULL, pod, pool("gpu", 8), pool("spare", 0)) == ["AllAllocated"]


@pytest.mark.parametrize(
    ("target", "manifests"),
    [
        ("trainer/top", [NODE, FULL, thing("Trainer", "top", spec=TEMPLATE)]),
        ("trainer/top", [NODE, FULL, thing("Trainer", "top")]),
        ("deploy/serve", [NODE, FULL, *deployment()]),
        ("deploy/serve", [NODE, *deployment(made=1)]),
        ("deploy/serve", [NODE, *deployment(2, 2), running("ml", "one", {GPU: 1}, owner=deployment()[1])]),
        ("pod/new", [objects.pod("ml", {GPU: 1}, "new")]),
    ],
)
def test_what_was_not_seen_to_be_well_is_not_called_well(target, manifests):
    (found,) = blockages(target, *manifests)
    assert (found["state"], found["causes"][0]["reason"]) == ("could not be judged", "Unknown")


def test_what_wants_no_pod_is_well():
    assert reasons("deploy/serve", NODE, *deployment(0)) == []
    assert reasons("trainer/top", NODE, thing("Trainer", "top", spec=TEMPLATE, phase="Succeeded")) == []


def test_a_failed_job_and_a_pod_that_cannot_start_are_not_well():
    failed = stored(objects.job("ml", "train", {GPU: 1}), conditions=condition("Failed", "True", "too many"))
    assert [each["state"] for each in blockages("job/train", NODE, failed)] == ["has failed"]
    top, below = deployment(made=1)
    (cause,) = causes("deploy/serve", NODE, top, below, waiting("typo", "ErrImagePull", owner=below))
    assert (cause["reason"], "cannot pull its image" in cause["message"]) == ("NotRunning", True)


@pytest.mark.parametrize("in_status", [False, True])
def test_a_replica_set_that_backs_off_beside_room_gets_the_command_that_wakes_it(in_status):
    top, below = deployment(conditions=condition("ReplicaFailure", "True", REFUSED) * in_status)
    said = [] if in_status else [event(below, "FailedCreate", REFUSED)]
    text = run("why", "deploy/serve", objects=[NODE, quota(8, 2), top, below, *said]).stdout
    assert "AwaitingRetry" in text
    assert f"  kubectl annotate replicaset/serve-1 -n ml gpuquota.dev/retry={int(NOW)} --overwrite\n" in text


@pytest.mark.parametrize("mutated", [True, False])
def test_a_cordon_is_not_blamed_on_the_affinity_and_the_mutation_owns_up(mutated):
    closed = objects.node("h100", {GPU: 8}, {"model": "h100"}) | {"spec": {"unschedulable": True}}
    term = {"matchExpressions": [{"key": "model", "operator": "In", "values": ["h100"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    said = "0/2 nodes are available: 1 node(s) didn't match Pod's node affinity/selector, 1 node(s) were unschedulable."
    pod = unschedulable("waits", said=said, affinity={"nodeAffinity": required})
    pod["metadata"]["annotations"] = {"gpuquota.dev/chosen-model": "team/h100"} if mutated else {}
    (cause,) = causes("pod/waits", NODE, closed, pod)
    assert (cause["reason"], "a cordon" in cause["message"]) == ("Tainted", True)
    assert ("gpuquota's mutation added" in cause["message"]) == mutated


def queued(*covered):
    group = {"coveredResources": covered, "flavors": []}
    job = objects.job("ml", "train", {GPU: 1, "example.io/fuse": 1}, suspend=True)
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "main"}
    return [
        custom("kueue.x-k8s.io/v1beta1", "ClusterQueue", "all", spec={"resourceGroups": [group]}),
        custom("kueue.x-k8s.io/v1beta1", "LocalQueue", "main", "ml", spec={"clusterQueue": "all"}),
        stored(job),
    ]


def test_a_resource_that_the_queue_does_not_cover_is_named_by_why_and_audit():
    excluding = custom("config.kueue.x-k8s.io/v1beta1", "Configuration")
    excluding["resources"] = {"excludeResourcePrefixes": ["example.io/"]}
    for manifests, named in (
        (queued(GPU), True),
        (queued(GPU, "example.io/fuse"), False),
        ([*queued(GPU), excluding], False),
    ):
        for args in (["why", "job/train"], ["audit"]):
            text = " ".join(run(*args, objects=manifests).stdout.split())
            assert ("does not cover example.io/fuse" in text) == named


def test_a_job_that_kueue_admitted_and_did_not_resume_is_told_so():
    *queues, job = queued(GPU)
    workload = custom("kueue.x-k8s.io/v1beta1", "Workload", "w", "ml", spec={"queueName": "main", **TEMPLATE})
    workload = stored(workload, owner=job, conditions=condition("Admitted", "True"))
    (cause,) = causes("job/train", *queues, job, workload)
    assert "admitted Workload/w already, and the Job was not resumed" in cause["message"]


@pytest.mark.parametrize(
    "spec",
    [
        {"devices": {"gpus": [{"deviceName": GPU}] * 2, "hostDevices": [{"deviceName": GPU}]}},
        {"conf": {"x.executor.resource.gpu.amount": "3", "x.executor.resource.gpu.vendor": "nvidia.com"}},
    ],
)
def test_gpus_in_a_list_of_devices_or_in_flat_settings_are_judged(spec):
    manifests = [NODE, quota(2, 0), custom("example.io/v1", "Machine", "big", "ml", spec=spec)]
    assert f"It asks for 3 {GPU}" in causes("machine/big", *manifests)[0]["message"]
    assert "ExceedsBudget" in run("audit", objects=manifests).stdout


@pytest.mark.parametrize(
    "status",
    [
        {"phase": "Failed", "conditions": condition("Completed", "True")},
        {"conditions": condition("Succeeded", "False")},
        {"lastSyncState": "Succeeded", "conditions": condition("Ready", "False")},
    ],
)
def test_a_word_of_success_beside_a_failure_is_not_taken_for_all_being_well(status):
    assert reasons("flow/top", NODE, FULL, thing("Flow", "top", spec=TEMPLATE, **status)) == ["Reported"]


@pytest.mark.parametrize(("replicas", "found"), [(2, []), (3, ["OverLimit"])])
def test_a_custom_kind_that_lacks_replicas_is_judged_for_the_next(replicas, found):
    top = thing("Farm", "top", spec={"roles": [{"replicas": replicas, **TEMPLATE}]})
    pods = [running("ml", name, {GPU: 1}, owner=top) for name in ("one", "two")]
    assert reasons("farm/top", NODE, quota(2, 2), top, *pods) == found


def test_a_manifest_with_gpus_in_an_unknown_form_is_not_called_well():
    manifest = custom("example.io/v1", "Farm", "top", "ml", spec={"helper": {"gpus": 9}, **TEMPLATE})
    (cause,) = causes("farm/top", NODE, quota(2, 0), manifest)
    assert (cause["reason"], "spec.helper" in cause["message"]) == ("Unknown", True)


def test_a_quota_inside_another_object_is_judged_too():
    owner = custom(
        "kubeflow.org/v1", "Profile", "ml", spec={"resourceQuotaSpec": {"hard": {f"requests.{GPU}": 1}}}
    )
    assert reasons("pod/new", NODE, owner, objects.pod("ml", {GPU: 2}, "new")) == ["OverLimit"]
