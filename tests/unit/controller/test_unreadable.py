"""An object that cannot be read loosens nothing. The fake API server stores what a real one would refuse."""

import pytest

from gpuquota.budget.annotations import stored_budget
from gpuquota.cluster import kinds
from gpuquota.model.names import API_VERSION
from gpuquota.sandbox.objects import GPU, job, node, pod, policy, sliced_node, whole_node
from tests.support import controllers
from tests.support.controllers import Job, allowance, event
from tests.support.simulation import GPU_KEY, namespace, refusal

THREE = controllers.NAMES


def spoilt(manifest):
    return manifest | {"metadata": manifest["metadata"] | {"deletionTimestamp": "never"}}


def bad_pod(inside):
    return pod(inside, {GPU: "many"}, "odd")


def test_the_status_names_an_unreadable_pod_until_it_is_gone(cluster):
    cluster.apply(policy("ours", "dev", gpus=2), policy("theirs", "prod", gpus=2), bad_pod("dev"))
    found = cluster.condition("ours")
    assert (found["status"], found["reason"]) == ("Unknown", "ObjectUnreadable")
    assert found["message"].startswith("Pod/odd in dev cannot be read: resources.limits[nvidia.com/gpu]")
    assert cluster.reason("theirs") == "Enforced"
    cluster.api.remove("pods", "odd", "dev")
    cluster.advance(5)
    assert cluster.reason("ours") == "Enforced"


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("sharing", [{}, {"sharing": "Optimistic"}])
def test_a_namespace_with_an_unreadable_pod_gives_up_no_allowance_and_the_others_go_on(
    cluster, restart, sharing
):
    pods = controllers.team(cluster, 9)
    cluster.apply(bad_pod("prod"))
    cluster.apply(policy("team", *THREE, sharedGPUs=9, **sharing))
    if restart:
        cluster.start()
    Job(pods, "dev", "train", 1, parallelism=9, completions=99)
    cluster.advance(120)
    assert (allowance(cluster, "prod"), pods.held["dev"]) == (3, 6)
    cluster.api.remove("pods", "odd", "prod")
    cluster.advance(120)
    assert pods.held["dev"] == 9


def test_a_namespace_with_an_unreadable_pod_is_lent_nothing(cluster):
    pods = controllers.team(cluster, 9)
    cluster.apply(bad_pod("dev"))
    Job(pods, "dev", "train", 4)
    cluster.advance(120)
    assert (allowance(cluster, "dev"), pods.held["dev"]) == (3, 0)


@pytest.mark.parametrize("restart", [False, True])
def test_the_allowance_of_an_unreadable_quota_is_given_to_nobody(cluster, restart):
    pods = controllers.team(cluster, 9)
    cluster.apply(spoilt(cluster.quota("prod", "team")))
    if restart:
        cluster.start()
    Job(pods, "dev", "train", 7)
    cluster.advance(120)
    assert allowance(cluster, "dev") + allowance(cluster, "test") <= 6
    assert cluster.condition("team")["message"].startswith(
        "ResourceQuota/gpuquota-team in prod cannot be read"
    )


def weight(cluster):
    return stored_budget(kinds.QUOTA.parse(cluster.quota("dev", "p"))).weights.cost({GPU_KEY: 1}).gpus


def test_no_weight_falls_while_a_node_cannot_be_read(cluster):
    cluster.apply(sliced_node("sliced", 1, 4), policy("p", "dev", gpus=2))
    cluster.stop()
    cluster.api.put(spoilt(whole_node("whole")))
    cluster.start()
    cluster.apply(policy("p", "dev", gpus=1), seconds=700)
    assert (weight(cluster), cluster.hard("dev", "p")[GPU_KEY]) == (1, "1")
    assert cluster.condition("p")["message"].startswith("Node/whole cannot be read")
    cluster.api.remove("nodes", "whole")
    cluster.advance(700)
    assert (weight(cluster), cluster.reason("p")) == (0.25, "Enforced")


def test_a_name_keeps_its_key_while_its_classification_cannot_be_read(cluster):
    declared = {"apiVersion": API_VERSION, "kind": "GPUClassification", "metadata": {"name": "ours"}}
    chips = declared | {"spec": {"gpuNames": ["example.com/chip"]}}
    cluster.apply(node("chips", {"example.com/chip": 4}), chips, policy("p", "dev", gpus=2))
    cluster.stop()
    cluster.api.put(spoilt(chips))
    cluster.start()
    assert cluster.hard("dev", "p")["requests.example.com/chip"] == "2"


@pytest.mark.parametrize(
    "manifest", [policy("p", "dev", gpus=2), namespace("dev")], ids=["policy", "namespace"]
)
def test_a_quota_outlasts_an_unreadable_policy_or_namespace(cluster, manifest):
    cluster.apply(policy("p", "dev", gpus=2))
    cluster.stop()
    cluster.api.put(spoilt(manifest))
    cluster.start()
    assert cluster.quota_writes(60) == []
    assert cluster.hard("dev", "p")[GPU_KEY] == "2"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", refusal("team", "allowance")),
        (
            "train",
            f"exceeded quota: gpuquota-team, requested: {GPU_KEY}=-5, used: {GPU_KEY}=0, limited: {GPU_KEY}=3",
        ),
        (
            "train",
            f"exceeded quota: gpuquota-team, requested: {GPU_KEY}=1e999, used: {GPU_KEY}=0, limited: {GPU_KEY}=3",
        ),
    ],
)
def test_a_forged_event_moves_no_allowance(cluster, name, message):
    controllers.team(cluster, 9)
    cluster.api.put(event(job("dev", name, {}), message, cluster.clock.now(), name="forged"))
    cluster.advance(5)
    assert [allowance(cluster, each) for each in THREE] == [3, 3, 3]
