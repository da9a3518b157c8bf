"""Real kinds of workload under a team's budget, with the real reconcilers in virtual time."""

import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.sandbox.objects import GPU, deployment, job, pod, policy
from tests.support.controllers import NAMES, Job, ReplicaSet, allowance, event, team
from tests.support.simulation import GPU_KEY, namespace, refusal


def refused(cluster, pods, manifest, gpus, reason="FailedCreate", **fields):
    """Tries a pod for a workload that has no controller here, and reports the refusal."""
    created, message = pods.create(manifest["metadata"]["namespace"], gpus)
    assert not created
    cluster.apply(event(manifest, message, cluster.clock.now(), reason, **fields))


def stateful_set(cluster, **spec):
    manifest = deployment("dev", "serve", {GPU: 8}, 4) | {"kind": "StatefulSet"}
    cluster.api.put(manifest | {"spec": manifest["spec"] | spec})
    return cluster.api.stored("statefulsets", "serve", "dev")


def custom(kind="PyTorchJob", group="kubeflow.org", name="dev", **spec):
    metadata = {"name": "train", "namespace": name}
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("names", [NAMES[:2], NAMES])
def test_one_of_two_gangs_gets_all_its_workers_and_then_the_other_does(cluster, names):
    pods = team(cluster, 12, names)
    first, second = (Job(pods, name, "train", 1, parallelism=8) for name in names[:2])
    cluster.advance(10)
    assert len(first.running) == 8

    for each in list(first.running):
        first.finish(each)
    cluster.advance(61)
    assert (len(second.running), pods.most) == (8, 12)


def test_gangs_that_wait_for_gpus_to_come_free_one_by_one_never_block_each_other(cluster):
    pods = team(cluster, 12)
    earlier = Job(pods, "test", "earlier", 1, parallelism=12)
    cluster.advance(10)
    gangs = [Job(pods, name, "train", 1, parallelism=8) for name in NAMES[:2]]
    for each in list(earlier.running):
        cluster.advance(100)  # in all, twice the time after which a waiting workload loses its place
        earlier.finish(each)
    cluster.advance(61)
    assert sorted(len(each.running) for each in gangs) == [4, 8]


def test_a_gang_that_is_nearly_complete_goes_before_one_that_it_blocks(cluster):
    pods = team(cluster, 12, NAMES[:2])
    cluster.stop()
    late = Job(pods, "prod", "train", 1, parallelism=8)
    cluster.advance(1)
    cluster.start()
    early = Job(pods, "dev", "train", 1, parallelism=8)
    cluster.advance(61)
    assert (len(late.running), len(early.running)) == (8, 4)


@pytest.mark.parametrize("workload", [ReplicaSet, Job])
def test_workloads_of_which_a_part_is_of_use_share_evenly(cluster, workload):
    pods = team(cluster, 12)
    counts = (8,) if workload is ReplicaSet else (8, 100)
    both = [workload(pods, name, "work", 1, *counts) for name in NAMES[:2]]
    cluster.advance(61)
    assert [len(each.running) for each in both] == [6, 6]


def test_a_job_too_large_to_run_whole_still_runs(cluster):
    wide = Job(team(cluster, 12), "dev", "wide", 1, parallelism=20)
    cluster.advance(10)
    assert len(wide.running) == 12


def test_a_new_gang_that_makes_no_pods_holds_its_allowance_only_for_seconds(cluster):
    team(cluster, 12)
    cluster.apply(job("dev", "idle", {GPU: 1}, parallelism=12), seconds=1)
    assert allowance(cluster, "dev") == 12
    cluster.advance(10)
    assert allowance(cluster, "prod") > 0


def test_jobs_are_watched_only_once_there_is_a_team(cluster):
    cluster.apply(policy("plain", "dev", gpus=8))
    assert not any(call.plural == "jobs" for call in cluster.api.calls)
    team(cluster, 12)
    assert any(call.plural == "jobs" for call in cluster.api.calls)


def test_nothing_is_held_for_a_replica_that_cannot_fit_beside_the_first(cluster):
    pods = team(cluster, 12)
    serve = ReplicaSet(pods, "dev", "serve", 8, 2)
    cluster.advance(30)
    small = Job(pods, "prod", "small", 1)
    cluster.advance(2)
    assert (len(serve.running), len(small.running)) == (1, 1)
    assert sum(allowance(cluster, name) for name in NAMES) == 12


def test_nothing_is_held_for_a_new_revision_that_cannot_fit_beside_the_old_one(cluster):
    pods = team(cluster, 12)
    revisions = []
    for name in ("serve-old", "serve-new"):
        revisions.append(ReplicaSet(pods, "dev", name, 8, 1))
        owner = {"kind": "Deployment", "name": "serve", "uid": "1", "controller": True}
        cluster.api.edit("replicasets", name, "dev", metadata={"ownerReferences": [owner]})
        cluster.advance(10)
    assert [len(each.running) for each in revisions] == [1, 0]
    assert sum(allowance(cluster, name) for name in NAMES) == 12


def test_an_ordered_stateful_set_gets_only_what_its_controller_asks_for(cluster):
    pods = team(cluster, 32, (*NAMES, "ci", "qa"))
    serve = stateful_set(cluster)
    refused(cluster, pods, serve, 8)
    assert 8 <= allowance(cluster, "dev") < 16

    assert pods.create("dev", 8, serve, "serve-0")[0]
    cluster.api.edit("statefulsets", "serve", "dev", status={"replicas": 1})
    other = Job(pods, "prod", "large", 24)
    cluster.advance(10)
    assert len(other.running) == 1

    cluster.api.edit("statefulsets", "serve", "dev", status={"readyReplicas": 1})
    other.finish(other.running[0])
    cluster.advance(10)
    assert 16 <= allowance(cluster, "dev") < 24


def test_an_ordered_stateful_set_can_replace_a_pod_below_one_that_is_not_ready(cluster):
    pods = team(cluster, 24)
    serve = stateful_set(cluster)
    assert pods.create("dev", 8, serve, "serve-1")[0]
    cluster.api.edit("statefulsets", "serve", "dev", status={"replicas": 1})
    cluster.advance(5)
    refused(cluster, pods, serve, 8)
    assert allowance(cluster, "dev") >= 16


def test_a_parallel_stateful_set_asks_for_all_its_pods(cluster):
    pods = team(cluster, 32, (*NAMES, "ci", "qa"))
    refused(cluster, pods, stateful_set(cluster, podManagementPolicy="Parallel"), 8)
    assert allowance(cluster, "dev") == 32


@pytest.mark.parametrize(
    ("kind", "group", "reason"),
    [
        ("PyTorchJob", "kubeflow.org", "FailedCreatePod"),
        ("RayCluster", "ray.io", "FailedToCreateWorkerPod"),
        ("Pod", "", "ExecutorFailed"),
    ],
)
def test_any_controllers_report_of_a_refusal_calls_for_allowance(cluster, kind, group, reason):
    pods = team(cluster, 12)
    refused(cluster, pods, custom(kind, group), 8, reason)
    assert pods.create("dev", 8)[0]


def test_a_kubeflow_job_is_a_gang(cluster):
    pods = team(cluster, 12)
    template = {"spec": pod("dev", {GPU: 5})["spec"]}
    roles = {"Master": {"template": template}, "Worker": {"replicas": 1, "template": template}}
    cluster.api.put(custom(pytorchReplicaSpecs=roles))
    refused(cluster, pods, cluster.api.stored("pytorchjobs", "train", "dev"), 5, "FailedCreatePod")
    assert allowance(cluster, "dev") >= 10

    cluster.api.remove("pytorchjobs", "train", "dev")
    cluster.advance(5)
    assert allowance(cluster, "dev") < 10


def test_an_unknown_controller_that_has_backed_off_finds_its_allowance_waiting(cluster):
    pods = team(cluster, 12)
    holder = Job(pods, "prod", "holder", 12)
    cluster.advance(5)
    for pause in (10, 20, 40, 80, 160):
        refused(cluster, pods, custom("RayCluster", "ray.io"), 8, "FailedToCreateWorkerPod")
        cluster.advance(pause)
    refused(cluster, pods, custom("RayCluster", "ray.io"), 8, "FailedToCreateWorkerPod")
    holder.finish(holder.running[0])
    cluster.advance(320)
    assert pods.create("dev", 8)[0]


def test_a_claim_that_the_scheduler_cannot_create_calls_for_allowance_for_as_long_as_the_pod_says_so(cluster):
    pods = team(cluster, 12)
    holder = Job(pods, "prod", "holder", 12)
    cluster.advance(5)
    message = pods.create("dev", 8)[1]
    waiting = pod("dev", {"deviceclass.resource.kubernetes.io/gpu": 8}, "train")
    waiting["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}
    cluster.apply(waiting, event(waiting, message, cluster.clock.now(), "FailedScheduling"), seconds=1300)
    holder.finish(holder.running[0])
    cluster.advance(5)
    assert allowance(cluster, "dev") >= 8

    cluster.api.edit("pods", "train", "dev", spec={"nodeName": "whole"})
    cluster.advance(5)
    assert allowance(cluster, "dev") < 8


def key_refusal(count):
    return f"exceeded quota: gpuquota-team, requested: {GPU_KEY}={count}, used: {GPU_KEY}=0, limited: {GPU_KEY}=4"


def test_a_refusal_in_kubernetes_own_words_calls_for_allowance(cluster):
    team(cluster, 12)
    cluster.apply(event(custom(), key_refusal(9), cluster.clock.now()))
    assert allowance(cluster, "dev") >= 9


def test_no_allowance_is_held_for_what_a_cap_refuses(cluster):
    team(cluster, 12, resources=[{"name": GPU, "max": 4}])
    cluster.apply(event(custom(), key_refusal(9), cluster.clock.now()))
    assert [allowance(cluster, name) for name in NAMES] == [4, 4, 4]


def test_a_wait_ends_when_something_else_refuses_the_workload(cluster):
    pods = team(cluster, 12)
    refused(cluster, pods, custom(), 12)
    assert allowance(cluster, "prod") == 0
    cluster.apply(event(custom(), "pods is forbidden: violates PodSecurity", cluster.clock.now()))
    assert allowance(cluster, "prod") > 0


def test_a_tenants_events_take_no_guarantee_nor_more_than_its_ceiling_and_crowd_nobody_out(cluster):
    pods = team(cluster, 16, gpus=6, guaranteedGPUs=2)
    for number in range(1100):
        message = refusal("team", "allowance").replace(
            "requested 1", f"requested {(1, 6, 15, 10**9)[number % 4]}"
        )
        about = custom("Thing", "example.com") | {"metadata": {"name": f"n{number}", "namespace": "dev"}}
        cluster.api.put(event(about, message, cluster.clock.now()))
    cluster.advance(1)
    assert allowance(cluster, "dev") == 6
    assert sum(allowance(cluster, name) for name in NAMES) == 16

    honest = Job(pods, "prod", "honest", 6)
    cluster.advance(2)
    assert (len(honest.running), allowance(cluster, "test") >= 2) == (1, True)


@pytest.mark.parametrize("fault", ["not counted", "not created"])
def test_only_what_a_namespace_might_hold_is_set_aside_while_its_use_is_unknown(cluster, fault):
    pods = team(cluster, 16, NAMES[:2])
    cluster.syncing = fault != "not counted"
    if fault == "not created":
        cluster.api.fault = lambda call: (
            call.writes_a_quota and call.namespace == "test" and ApiError(403, "no")
        )
    cluster.apply(namespace("test"), pod("test", {GPU: 5}, "earlier"), policy("team", *NAMES, sharedGPUs=16))

    greedy = ReplicaSet(pods, "dev", "greedy", 1, 30)
    cluster.advance(30)
    assert len(greedy.running) == 11

    cluster.api.remove("pods", "earlier", "test")
    cluster.advance(5)
    assert allowance(cluster, "dev") == 16


def test_the_guarantee_of_a_namespace_that_is_not_counted_yet_is_set_aside(cluster):
    pods = team(cluster, 16, NAMES[:2], guaranteedGPUs=3)
    cluster.syncing = False
    cluster.apply(namespace("test"), policy("team", *NAMES, sharedGPUs=16, guaranteedGPUs=3))
    greedy = ReplicaSet(pods, "dev", "greedy", 1, 30)
    cluster.advance(30)
    assert len(greedy.running) == 10


def test_an_event_that_is_dated_back_keeps_gpus_set_aside_no_longer(cluster):
    pods, notebook = team(cluster, 12), custom("Notebook")
    created, message = pods.create("dev", 12)
    forged = event(notebook, message, cluster.clock.now(), firstTimestamp="2001-01-01T00:00:00Z")
    forged["metadata"]["creationTimestamp"] = forged["lastTimestamp"]
    cluster.apply(forged)
    assert not created and allowance(cluster, "prod") == 0
    cluster.advance(150)
    assert allowance(cluster, "prod") > 0


def test_a_wait_ends_even_if_its_workload_can_never_be_read(cluster):
    pods = team(cluster, 12)
    cluster.api.fault = lambda call: call.name == "odd" and ApiError(400, "not a name")
    refused(cluster, pods, job("dev", "odd", {GPU: 12}), 12)
    assert allowance(cluster, "prod") == 0
    cluster.advance(1300)
    assert allowance(cluster, "prod") > 0
