"""Which of a pod's labels the operator keeps."""

from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.sandbox.objects import GPU, pod, policy


def labelled(name, **labels):
    made = pod("dev", {GPU: 1}, name)
    made["metadata"]["labels"] = labels
    return made


def kept(cluster):
    return {each.meta.name: each.labels for each in cluster.leader.store[kinds.POD].all()}


def test_only_labels_that_a_policy_names_are_kept_also_of_pods_that_are_older(cluster):
    cluster.apply(policy("p", "dev", gpus=8), labelled("old", user="ada", project="x", app="lab"))
    assert kept(cluster) == {"old": {}}
    cluster.apply(policy("p", "dev", gpus=8, perUser={"label": "user"}, reportLabels=["project"]))
    cluster.apply(labelled("new", user="bo", app="lab"))
    assert kept(cluster) == {"old": {"user": "ada", "project": "x"}, "new": {"user": "bo"}}
    assert cluster.leader.store[kinds.POD].labels_read == {"user", "project"}


def test_a_label_does_not_count_as_read_until_the_pods_could_be_listed(cluster):
    cluster.apply(labelled("old", user="ada"))
    cluster.api.fault = lambda call: call.plural == "pods" and ApiError(500, "down")
    cluster.apply(policy("p", "dev", gpus=8, perUser={"label": "user"}))
    assert cluster.leader.store[kinds.POD].labels_read == set()
    cluster.api.fault = lambda _call: None
    cluster.advance(10)
    assert (kept(cluster), cluster.leader.store[kinds.POD].labels_read) == (
        {"old": {"user": "ada"}},
        {"user"},
    )
