"""Holders that do no work, and rollouts that wait for their own old pods."""

import pytest

from gpuquota.cluster import kinds
from gpuquota.controller.clock import Clock
from gpuquota.controller.jobs.findings import FindingsJob
from gpuquota.model.trouble import PodFailure
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from tests.support.audit import in_cluster, in_files
from tests.support.dumps import running, stored
from tests.support.snapshots import NOW
from tests.support.stuck import KEY, NODE, ago, causes, on_node, quota, reasons, unschedulable, waiting
from tests.unit.test_audit_job import Operator

NEXT = objects.pod("ml", {GPU: 1}, "next")


def crashed(restarts, ended, lasted=5, **state):
    last = {"terminated": {"exitCode": 1, "startedAt": ago(ended + lasted), "finishedAt": ago(ended)}}
    return {"restartCount": restarts, "lastState": last, "state": state}


BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}
STUCK = [
    (unschedulable("holder"), "fits no node"),
    (waiting("holder", "ImagePullBackOff"), "cannot pull its image"),
    (waiting("holder", "InvalidImageName"), "cannot pull its image"),
    (waiting("holder", "CreateContainerConfigError"), "cannot start a container"),
    (on_node("holder", crashed(27, 60, **BACKING_OFF), unready=60), "is crash-looping"),
    (on_node("holder", crashed(27, 303, running={"startedAt": ago(3)})), "is crash-looping"),
]


def operator_at(time, *manifests):
    operator = Operator(*manifests)
    operator.job = FindingsJob(operator, settle=0, flat_after=600, clock=Clock(time, time))
    return operator


def of_code(findings, code):
    return [each for each in findings if each.code == code]


@pytest.mark.parametrize(("holder", "words"), STUCK)
def test_a_holder_that_does_no_work_is_named_as_such_by_why_audit_and_the_operator(holder, words):
    (cause,) = causes("pod/next", NODE, quota(2, 2), running("ml", "busy", {GPU: 1}), holder, NEXT)
    assert [words in each.get("trouble", "") for each in cause["holders"]] == [True, False]
    (finding,) = of_code(in_cluster(NODE, quota(1, 1), holder), "StuckHolder")
    assert (finding.severity, words in finding.message) == ("warning", True)
    assert ("StuckHolder", "Pod/holder") in operator_at(lambda: NOW, NODE, quota(1, 1), holder).step()


def test_the_operator_finds_a_holder_that_comes_to_be_stuck_with_no_event():
    time = [NOW]
    operator = operator_at(lambda: time[0], NODE, quota(1, 1), waiting("holder", "ErrImagePull", age=60))
    assert operator.step() == []
    time[0] += 541
    assert operator.step() == [("StuckHolder", "Pod/holder")]


@pytest.mark.parametrize(
    "holder",
    [
        waiting("holder", "ErrImagePull", age=60),
        waiting("holder", "ContainerCreating"),
        unschedulable("holder", age=60),
        on_node("holder", crashed(27, 400, running={"startedAt": ago(100)})),
        on_node("holder", crashed(9, 2, lasted=86400, running={"startedAt": ago(1)}), age=10**6),
    ],
)
def test_a_pod_that_is_starting_or_has_recovered_is_not_stuck(holder):
    assert of_code(in_cluster(NODE, quota(1, 1), holder), "StuckHolder") == []


def test_a_pending_pod_is_a_warning_only_while_it_keeps_another_out():
    assert of_code(in_cluster(NODE, unschedulable("holder")), "StuckHolder") == []
    (finding,) = of_code(in_cluster(NODE, quota(8, 1), unschedulable("holder")), "StuckHolder")
    assert finding.severity == "info"


def test_the_stuck_pods_of_one_owner_are_one_finding():
    owner = objects.job("ml", "train", {GPU: 1})
    pods = [waiting(f"train-{index}", "ErrImagePull", owner=owner) for index in range(3)]
    (finding,) = of_code(in_cluster(NODE, *pods), "StuckHolder")
    assert f"like 2 more of Job/train, and they hold 3 {GPU}" in finding.message


def test_a_stuck_holder_of_a_nodes_devices_is_named_too():
    manifests = [objects.whole_node("a100", 1), waiting("typo", "ErrImagePull"), unschedulable("waits")]
    assert "Pod/typo cannot pull" in causes("pod/waits", *manifests)[0]["holders"][0]["trouble"]


@pytest.mark.parametrize(("age", "lasted"), [(7200, 60 + 310 + 21 * 300), (10**6, 60)])
def test_a_crash_loop_is_dated_by_its_back_offs_unless_its_crashes_may_be_old(age, lasted):
    trouble = kinds.POD.parse(on_node("p", crashed(27, 60, **BACKING_OFF), age, unready=60)).trouble
    assert (trouble.failure, NOW - trouble.since) == (PodFailure.CRASH_LOOPING, lasted)


def service(replicas, name="serve", **strategy):
    manifest = objects.deployment("ml", name, {GPU: 1}, replicas)
    manifest["spec"]["strategy"] = strategy
    return manifest


@pytest.mark.parametrize(
    ("most", "services", "blocked"),
    [
        (3, [service(3)], 1),
        (4, [service(3)], 0),
        (4, [service(4)], 0),  # a quarter of four may go
        (4, [service(4, rollingUpdate={"maxUnavailable": 0})], 1),
        (3, [service(3, type="Recreate")], 0),
        (3, [service(3, rollingUpdate={"maxSurge": 0, "maxUnavailable": 1})], 0),
        (3, [service(3, rollingUpdate={"maxSurge": "0%"})], 0),
        (3, [service(2), service(1, "other")], 2),
    ],
)
def test_a_rollout_that_can_never_finish_is_found_in_git(most, services, blocked):
    for limit in (objects.quota("ml", "gpus", {KEY: most}), objects.policy("p", "ml", gpus=most)):
        assert len(of_code(in_files(NODE, limit, *services), "RolloutBlocked")) == blocked


def test_replicas_that_fill_the_nodes_block_a_rollout_too():
    for cards, blocked in ((2, 1), (3, 0)):
        assert len(of_code(in_files(objects.whole_node("n", cards), service(2)), "RolloutBlocked")) == blocked


@pytest.mark.parametrize("target", ["deploy/serve", "pod/new"])
@pytest.mark.parametrize(
    ("strategy", "blocked"), [({}, True), ({"rollingUpdate": {"maxUnavailable": 1}}, False)]
)
def test_why_says_that_a_new_pod_waits_for_the_old_one(target, strategy, blocked):
    top = stored(service(1, **strategy))
    old, new = (
        stored(service(1, name) | {"kind": "ReplicaSet"}, owner=top, replicas=1)
        for name in ("serve-1", "serve-2")
    )
    pods = [running("ml", "old", {GPU: 1}, owner=old), unschedulable("new", owner=new)]
    found = reasons(target, objects.whole_node("a100", 1), top, old, new, *pods)
    assert found == ["RolloutBlocked"] * blocked + ["AllAllocated"]
