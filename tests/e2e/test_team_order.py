"""Who gets a team's GPUs as they come free, with Kubernetes' own controllers."""

import time

import pytest

from gpuquota.model.names import TRACED_REPORT, trace_name
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import claim, nvidia_classes, request, resource_slice, whole_gpus
from gpuquota.sandbox.objects import GPU, deployment, job, pod, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.history import History, budget
from tests.support.teams import TEAM, allowance, assert_always_within, high_priority, team_of


@pytest.fixture(autouse=True)
def operator(world):
    world.api.apply(whole_node("whole", 64))
    return world.start_operator()


def batch_job(world, namespace, name, width):
    """It has more work than pods, and so is no gang."""
    counts = {"parallelism": width, "completions": 1000}
    manifest = job(namespace, name, {GPU: 1}, podReplacementPolicy="Failed", **counts)
    manifest["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 600
    return world.api.create(manifest)


def running(world, namespace):
    return [each for each in world.pods(namespace) if each["status"]["phase"] != "Succeeded"]


def end_a_pod(world, namespace):
    """It is told to stop, holds its GPU until its Job has noticed, and then ends well."""
    bound = wait_for(
        "a pod on a node", lambda: [each for each in running(world, namespace) if "nodeName" in each["spec"]]
    )
    path = f"/api/v1/namespaces/{namespace}/pods/{bound[0]['metadata']['name']}"
    owner = f"/apis/batch/v1/namespaces/{namespace}/jobs/{bound[0]['metadata']['ownerReferences'][0]['name']}"
    world.api.request("DELETE", path, {"gracePeriodSeconds": 600})
    wait_for("the Job to see it stop", lambda: world.api.get(owner)["status"].get("terminating"))
    world.api.patch(f"{path}/status", {"status": {"phase": "Succeeded"}})
    world.api.request("DELETE", path, {"gracePeriodSeconds": 0})
    wait_for("the Job to count it", lambda: not world.api.get(owner)["status"].get("terminating"))


def wait_for_pods(world, namespace, count):
    """Its controllers are woken, since a test cannot wait for them to back off."""

    def has_them():
        for kind in ("apps/v1/namespaces/{}/replicasets", "batch/v1/namespaces/{}/jobs"):
            path = "/apis/" + kind.format(namespace)
            for each in world.api.items(path):
                woken = {"metadata": {"annotations": {"woken": str(time.time())}}}
                world.api.patch(f"{path}/{each['metadata']['name']}", woken)
        return len(running(world, namespace)) >= count

    wait_for(f"{count} pods", has_them, every=0.5)


def wait_until_queued(world, namespace):
    events = f"/api/v1/namespaces/{namespace}/events"
    wait_for("the refusal", lambda: world.api.items(events, fieldSelector="reason=FailedCreate"))


def end_pods_until(world, namespace, left):
    """A Job that is quicker than the operator may replace a pod with its own allowance. It is never given more."""
    for _ in range(20):
        if allowance(world, namespace) <= left:
            return
        end_a_pod(world, namespace)
        wait_for(
            "the GPU to move or be used",
            lambda: allowance(world, namespace) == len(running(world, namespace)),
        )
    pytest.fail(f"{namespace} keeps {allowance(world, namespace)} GPUs")


def test_a_namespace_can_hold_as_many_more_as_it_is_granted_beside_a_job_that_wants_them(world, operator):
    serve, batch = team_of(world, 2)
    world.enforce("research", sharedGPUs=8, **TEAM)
    web = world.api.create(deployment(serve, "web", {GPU: 1}, 4))
    wait_for_pods(world, serve, 4)
    batch_job(world, batch, "sweep", 20)
    wait_for_pods(world, batch, 4)

    with History(world.api) as history:
        world.cli("grant", "research", "-n", serve, "--gpus", "4", "--for", "1h")
        wait_for("the grant", lambda: allowance(world, serve) == 8)
        world.kill(operator)
        operator.start()
        end_a_pod(world, batch)
        wait_for_pods(world, batch, 4)
        world.api.patch(path_of(web), {"spec": {"replicas": 8}})
        wait_for_pods(world, serve, 8)

        assert_always_within(history, 12)
        assert max(budget(after) for _, after in history.steps(batch)) == 4


def test_a_service_of_high_priority_gets_the_gpu_of_each_batch_pod_that_ends(world):
    serve, batch = team_of(world, 2)
    with high_priority(world) as high:
        world.enforce("research", sharedGPUs=8, **TEAM)
        web = world.api.create(deployment(serve, "web", {GPU: 1}, 2, priorityClassName=high))
        wait_for_pods(world, serve, 2)
        batch_job(world, batch, "sweep", 20)
        wait_for_pods(world, batch, 6)

        world.api.patch(path_of(web), {"spec": {"replicas": 7}})
        wait_until_queued(world, serve)
        with History(world.api) as history:
            end_pods_until(world, batch, 1)
            wait_for_pods(world, serve, 7)
            assert_always_within(history, 8)
            assert not any(budget(after) > budget(before) for before, after in history.steps(batch))


def test_ten_jobs_in_one_namespace_and_one_in_another_come_to_hold_half_each(world):
    many, one = team_of(world, 2)
    world.enforce("research", sharedGPUs=12, **TEAM)
    for number in range(10):
        batch_job(world, many, f"sweep-{number}", 2)
    wait_for_pods(world, many, 12)
    batch_job(world, one, "sweep", 20)
    wait_until_queued(world, one)

    end_pods_until(world, many, 6)
    wait_for_pods(world, one, 6)
    for name in (one, many):
        end_a_pod(world, name)
        wait_for_pods(world, name, 6)
        assert [len(running(world, each)) for each in (many, one)] == [6, 6]


def wait_for_traces(world, namespaces):
    def is_traced(quota):
        return (
            TRACED_REPORT in quota["metadata"]["annotations"]
            and quota["status"]["hard"] == quota["spec"]["hard"]
        )

    wait_for("the traces", lambda: all(is_traced(world.quota(name, "research")) for name in namespaces))


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_bare_pod_in_each_of_thirty_namespaces_gets_one_of_eight_idle_gpus(world, version):
    team = team_of(world, 12 if version == "1.30" else 30)
    with History(world.api) as history:
        world.enforce("research", sharedGPUs=8, **TEAM)
        wait_for_traces(world, team)
        refused = 0
        for name in team:
            if not (answer := world.api.try_create(pod(name, {GPU: 1}))).ok:
                refused += "exceeded GPU budget of policy research" in answer.message
                world.admit(pod(name, {GPU: 1}))
            world.api.delete(f"/api/v1/namespaces/{name}/pods")
        assert refused
        assert_always_within(history, 8)


def test_a_large_bare_pod_or_claim_calls_beside_a_quota_on_cpu_and_a_dry_run_is_still_refused(world):
    world.api.apply(*nvidia_classes(), resource_slice("whole", whole_gpus(16)))
    notebooks, claims, *_ = team_of(world, 4)
    cpu = world.plain_quota(notebooks, "cpu", {"requests.cpu": 4})
    world.enforce("research", sharedGPUs=16, **TEAM)
    wait_for_traces(world, [notebooks, claims])
    large = pod(notebooks, {GPU: 8, "cpu": 4})
    dry_run = world.api.request("POST", f"/api/v1/namespaces/{notebooks}/pods", large, dryRun="All")
    assert "so allowance may be on its way" in dry_run.message

    # The refused pod fills the other quota, until the operator takes that charge back.
    world.admit(large)
    world.admit(claim(claims, "", request(count=7)))
    assert world.api.get(cpu)["status"]["used"] == {"requests.cpu": "4"}

    world.enforce("research", gpus=16, **TEAM)
    trace = f"/api/v1/namespaces/{notebooks}/resourcequotas/{trace_name('research')}"
    wait_for("the trace to go", lambda: not world.api.find(trace))
