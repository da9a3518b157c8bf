"""Limits for each user, on a real API server, with pods as JupyterHub makes them."""

import json

import pytest

from gpuquota.cluster.kinds import USER_LIMIT
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import claim_pod, claim_template, request
from gpuquota.sandbox.hub import USERNAME, server
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for
from tests.support.accounts import tenant
from tests.support.people import shell
from tests.support.users import DEVICES, NODES, SLICE, hub_policy, of_user


def refused(world, manifest, words="exceeded quota: GPU limit for"):
    # An API server takes up to 30 seconds to learn of a guard's new CRD.
    return wait_for(repr(words), lambda: words in (said := world.api.dry_run(manifest).message) and said, 120)


def start_class(world, *namespaces, **limits):
    world.api.apply(*NODES)
    operator = world.start_operator()
    world.api.apply(hub_policy(*namespaces, **limits))
    world.wait_condition("class", "Enforced", "True")
    for each in namespaces:
        refused(world, server(each, "greedy", {GPU: 4}))
    return operator


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_class_starts_at_once_and_each_student_is_held_to_one_gpu_in_both_namespaces(world, tmp_path):
    hub, labs = world.namespace(), world.namespace()
    start_class(world, hub, labs, gpus=1)
    servers = [server(hub, f"student-{each}", {SLICE: 1}) for each in range(30)]
    for manifest, answer in zip(servers, world.burst(servers, clients=30), strict=True):
        # On a slow machine Kubernetes gives up on a conflict over any quota, and the client tries again.
        assert answer.ok or answer.status == 409, answer.message
        if not answer.ok:
            world.admit(manifest)
    assert len(world.pods(hub)) == 30

    first, second = server(hub, "alice", {GPU: 1}), server(labs, "alice", {SLICE: 1}, "lab")
    world.api.create(first)
    assert "you may hold 1 GPU at a time. You hold 1, and this needs 0.14." in refused(world, second)
    refused(world, server(hub, "alice", {SLICE: 1}, "lab"))
    assert world.api.dry_run(server(hub, "alice", {}, "cpu")).ok
    assert world.api.dry_run(server(labs, "student-0", {SLICE: 6}, "lab")).ok

    spawner = tenant(world, hub, "hub", "edit")
    for user in ("bob", None):
        change = {"metadata": {"labels": {USERNAME: user}}}
        answer = spawner.request("PATCH", path_of(first), change, "application/merge-patch+json")
        assert "so that cannot be changed" in answer.message
    spawner.patch(path_of(first), {"metadata": {"labels": {"stage": "late"}}})
    # It has figures of the other namespace.
    assert tenant(world, hub, "owner", "admin").request("GET", USER_LIMIT.path(hub, "class")).status == 403

    world.api.delete(path_of(first))
    world.admit(second)

    world.api.apply(hub_policy(hub, labs, spec={"enforcement": "Warn"}, gpus=1))
    world.admit(large := server(hub, "carol", {GPU: 2}))
    world.wait_condition("class", "WithinUserLimits", "False", "OverBudget")
    large["metadata"]["name"] = "again"
    warned = shell(world, "kubectl create --dry-run=server -f -", tmp_path, json.dumps(large)).stderr
    assert "It would be refused with: exceeded quota: GPU limit for user carol" in warned


def test_claims_and_hours_count_for_their_user_and_hours_stay_spent_without_an_operator(world):
    hub = world.namespace()
    world.api.apply(*DEVICES, claim_template(hub, "card", request("gpu.nvidia.com")))
    operator = start_class(world, hub, gpus=1, gpuHours={"limit": "1/3600", "period": "Once"})
    first = world.api.create(of_user(claim_pod(hub, "first", template="card"), "alice"))
    second = of_user(claim_pod(hub, "second", template="card"), "alice")
    refused(
        world,
        second,
        "do not come back. Without hours you may hold 0 GPUs at a time. You hold 1, and this needs 1.",
    )
    assert world.api.dry_run(of_user(second, "bob")).ok

    world.kill(operator)
    world.api.delete(path_of(first))
    # What the operator last wrote lapses, here without the wait.
    world.api.patch(
        USER_LIMIT.path(hub, "class"), {"spec": {"heldUntil": first["metadata"]["creationTimestamp"]}}
    )
    assert "are spent" in refused(world, second, "You hold 0,")
