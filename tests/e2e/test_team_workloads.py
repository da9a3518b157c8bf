"""Kubernetes' own controllers and scheduler under a team's budget."""

import re
import time

import pytest

from gpuquota.budget.annotations import quota_at, stored_rules
from gpuquota.cluster import kinds
from gpuquota.model.meta import format_time
from gpuquota.model.names import CLASS_RESOURCE_PREFIX, SCHEDULE_ANNOTATION
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import NVIDIA, device_class, resource_slice, selects, whole_gpus
from gpuquota.sandbox.objects import GPU, deployment, job, node, pod, policy, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.history import History
from tests.support.teams import TEAM, allowance, assert_always_within, team_of


@pytest.fixture
def operator(world):
    world.api.apply(whole_node("whole", 64))
    return world.start_operator()


def limit(world, namespace):
    """With its offer, if it has one."""
    quota = kinds.QUOTA.parse(world.quota(namespace, "research"))
    return stored_rules(quota_at(quota, time.time())).allowance.gpus


def test_of_two_jobs_that_wait_together_one_gets_all_its_workers_and_then_the_other(world, operator):
    holder, *rivals = team_of(world, 3)
    with History(world.api) as history:
        world.enforce("research", sharedGPUs=12, **TEAM)
        earlier = world.api.create(deployment(holder, "earlier", {GPU: 1}, 12))
        wait_for("the budget to be spent", lambda: len(world.pods(holder)) == 12)
        for name in rivals:
            world.api.create(job(name, "train", {GPU: 1}, parallelism=8, completions=8))

        world.api.patch(path_of(earlier), {"spec": {"replicas": 0}})
        wait_for("one whole Job", lambda: [len(world.pods(name)) for name in rivals] == [8, 4])
        world.api.patch(f"/apis/batch/v1/namespaces/{rivals[0]}/jobs/train", {"spec": {"suspend": True}})
        wait_for("the other", lambda: len(world.pods(rivals[1])) == 8)
        assert_always_within(history, 12)


def test_a_replica_that_cannot_fit_and_a_pod_that_is_not_ready_keep_no_sibling_waiting(world, operator):
    serving, sibling, *_ = team_of(world, 5)
    world.enforce("research", sharedGPUs=12, **TEAM)
    serve = world.api.create(deployment(serving, "serve", {GPU: 8}, 2))
    wait_for("the first replica", lambda: world.pods(serving))
    world.api.create(job(sibling, "small", {GPU: 4}))
    wait_for("the sibling's Job", lambda: world.pods(sibling))

    world.api.patch(path_of(serve), {"spec": {"replicas": 0}})
    wait_for("the replica to go", lambda: not world.pods(serving))
    ordered = deployment(serving, "ordered", {GPU: 8}, 4) | {"kind": "StatefulSet"}
    world.enforce("research", sharedGPUs=32, **TEAM)
    try:
        world.api.create(ordered)
        wait_for("the first pod", lambda: world.pods(serving))
        world.api.create(job(sibling, "large", {GPU: 20}))
        wait_for("the sibling's large Job", lambda: len(world.pods(sibling)) == 2)
        assert (len(world.pods(serving)), allowance(world, serving)) == (1, 8)
    finally:
        world.api.delete(path_of(ordered))


def test_a_claim_that_the_scheduler_creates_brings_allowance(world, version):
    name = "example.com/gpu"
    served = device_class(NVIDIA, selects(NVIDIA, type="gpu"), extended_resource=name)
    world.api.apply(node("dra"), node("plugin", {name: 8}), served, resource_slice("dra", whole_gpus(16)))
    first, *_ = team_of(world, 4)
    world.start_operator()
    world.enforce("research", sharedGPUs=16, **TEAM)

    # On 1.34, where a device plugin offers the name too, the claim is charged on top of its pod. Later it is not,
    # but there a pod can ask by the class's implicit name, and then only its claim is charged.
    wanted = {name: 4} if version == "1.34" else {CLASS_RESOURCE_PREFIX + NVIDIA: 8}
    world.api.create(pod(first, wanted, nodeSelector={"kubernetes.io/hostname": "dra"}))

    wait_for("the pod to be scheduled", lambda: world.pods(first)[0]["spec"].get("nodeName"))
    events = world.api.items(f"/api/v1/namespaces/{first}/events", fieldSelector="reason=FailedScheduling")
    assert any("exceeded quota" in each["message"] for each in events)
    assert allowance(world, first) >= 8


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_bare_pod_is_told_what_works_and_passes_at_once_when_sharing_is_optimistic(world, operator):
    dev, prod, _ = team_of(world, 3)
    spec = {"sharedGPUs": 16, "members": [{"namespace": prod, "guaranteedGPUs": 4}], **TEAM}
    world.enforce("research", **spec)
    assert "retry in a few seconds" in world.api.try_create(pod(dev, {GPU: 8})).message
    both = policy("both", sharing="Optimistic", strict=True, **spec)
    assert "strict forbids" in world.api.try_create(both).message

    def is_told_that_it_is_spent():
        """While the quota's status is being rewritten, Kubernetes may refuse first, in its own words."""
        answer = world.api.try_create(pod(dev, {GPU: 13}))
        assert "exceeded quota" in answer.message
        return "is spent" in answer.message

    world.enforce("research", sharing="Optimistic", **spec)
    wait_for("the guard's refusal", is_told_that_it_is_spent)
    large = world.api.create(pod(dev, {GPU: 12}))
    wait_for("the others' offers to shrink", lambda: limit(world, prod) == 4)
    assert [world.api.try_create(pod(prod, {GPU: count})).ok for count in (5, 4)] == [False, True]

    world.api.delete(path_of(large))
    wait_for("the offers to grow", lambda: limit(world, dev) == 12 and allowance(world, dev) < 12)
    operator.stop(grace=0)
    # The offer is brought to an early end, since a test cannot wait for minutes.
    quota = world.quota(dev, "research")
    end = re.search(r"(\S+) \S+ fallback", schedule := quota["metadata"]["annotations"][SCHEDULE_ANNOTATION])[
        1
    ]
    assert end <= format_time(time.time() + 240)
    soon = {SCHEDULE_ANNOTATION: schedule.replace(end, format_time(time.time() + 1))}
    world.api.patch(path_of(quota), {"metadata": {"annotations": soon}})
    wait_for("the offer to run out", lambda: limit(world, dev) < 12)
    assert "operator is not running" in world.api.try_create(pod(dev, {GPU: 12})).message
    assert world.api.try_create(pod(dev, {GPU: 1})).ok
