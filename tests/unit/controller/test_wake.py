"""A ReplicaSet that is backing off is woken once its pod fits, and only with the rights to reclaim."""

import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.install.reclaim import reclaim_rights
from gpuquota.sandbox.objects import policy
from gpuquota.services.wake import RETRY_ANNOTATION
from tests.support.controllers import Pods, ReplicaSet


@pytest.fixture
def free_the_gpu(cluster):
    """By now a ReplicaSet has been refused for so long that it next tries in ten minutes."""
    cluster.apply(policy("p", "dev", gpus=1))
    pods = Pods(cluster, "gpuquota-p")
    holder, _ = pods.create("dev", 1)
    ReplicaSet(pods, "dev", "serve", 1, replicas=1)
    cluster.advance(670)
    return lambda: pods.end(holder)


def calls(cluster, method):
    return [each for each in cluster.api.calls if (each.name, each.method) == ("serve", method)]


def test_without_the_rights_no_workload_is_read_or_written(cluster, free_the_gpu):
    free_the_gpu()
    cluster.advance(60)
    assert calls(cluster, "GET") == calls(cluster, "PATCH") == []


@pytest.mark.parametrize("restarts", [False, True])
def test_it_is_woken_once_a_gpu_is_free_and_not_before(cluster, free_the_gpu, restarts):
    cluster.apply(*reclaim_rights(), seconds=30)
    if restarts:
        cluster.start()
    assert calls(cluster, "PATCH") == []
    free_the_gpu()
    cluster.advance(3)
    (wake,) = calls(cluster, "PATCH")
    metadata = cluster.api.stored("replicasets", "serve", "dev")["metadata"]
    annotations = {RETRY_ANNOTATION: metadata["annotations"][RETRY_ANNOTATION]}
    assert wake.body == {"metadata": {"uid": metadata["uid"], "annotations": annotations}}


def test_one_that_does_not_take_the_gpu_is_woken_ever_more_rarely(cluster, free_the_gpu):
    cluster.apply(*reclaim_rights())
    free_the_gpu()
    for second in range(400):
        cluster.api.edit("resourcequotas", "gpuquota-p", "dev", status={"used": {"pods": str(second)}})
        cluster.advance(1)
    assert 2 <= len(calls(cluster, "PATCH")) <= 8


def test_a_refused_wake_is_not_repeated(cluster, free_the_gpu):
    cluster.apply(*reclaim_rights())
    cluster.api.fault = lambda call: (call.name, call.method) == ("serve", "PATCH") and ApiError(403, "no")
    free_the_gpu()
    cluster.advance(300)
    assert len(calls(cluster, "PATCH")) == 1
