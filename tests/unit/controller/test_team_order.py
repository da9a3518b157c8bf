"""Who gets a team's GPUs, with the real reconcilers in virtual time."""

import pytest

from gpuquota.model.names import GRANTED_REPORT
from gpuquota.sandbox.objects import grant
from tests.support.controllers import NAMES, Job, ReplicaSet, allowance, team
from tests.support.replayed_service import Service


def sweep(pods, namespace, name="sweep", width=20, **more):
    return Job(pods, namespace, name, 1, width, 10**6, **more)


def priority_class(name, value, **fields):
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}}
    return head | {"value": value, **fields}


def grant_to_dev(cluster, name, gpus, start=None):
    cluster.apply(grant(name, "team", cluster.clock.now() + 9000, start, gpus=gpus, namespace="dev"))


@pytest.fixture
def pods(cluster):
    """dev serves with four of eight GPUs, and prod's batch work wants all that it can get."""
    pods = team(cluster, 8, NAMES[:2])
    ReplicaSet(pods, "dev", "web", 1, 4)
    cluster.advance(5)
    sweep(pods, "prod")
    cluster.advance(30)
    return pods


def test_each_grant_lets_its_namespace_hold_that_many_more_and_no_leader_adds_it_twice(cluster, pods):
    grant_to_dev(cluster, "first", 4)
    cluster.advance(120)
    assert (allowance(cluster, "dev"), pods.held["prod"]) == (8, 4)

    more = ReplicaSet(pods, "dev", "more", 1, 4)
    cluster.advance(5)
    grant_to_dev(cluster, "second", 2)
    cluster.start()
    cluster.advance(120)
    assert (len(more.running), allowance(cluster, "dev"), pods.held["prod"]) == (4, 10, 4)

    more.delete()
    for name in ("first", "second"):
        cluster.api.remove("gpugrants", name)
    cluster.advance(5)
    assert allowance(cluster, "dev") == 4
    assert GRANTED_REPORT not in cluster.quota("dev", "team")["metadata"]["annotations"]


@pytest.mark.parametrize("operator_runs", [True, False])
def test_a_grant_that_begins_later_goes_to_its_namespace_too(cluster, pods, operator_runs):
    grant_to_dev(cluster, "later", 4, start=cluster.clock.now() + 100)
    if not operator_runs:
        cluster.stop()
    cluster.advance(300)
    assert (pods.held["prod"], bool(pods.create("dev", 4)[0])) == (4, True)


@pytest.mark.parametrize("named", ["service", "batch"])
def test_a_workload_of_higher_priority_gets_each_gpu_that_comes_free(cluster, named):
    cluster.apply(
        priority_class("usual", 50, globalDefault=True), priority_class("high", 100), priority_class("low", 1)
    )
    pods = team(cluster, 8, NAMES[:2])
    batch = sweep(pods, "prod", priority="low" if named == "batch" else "")
    cluster.advance(30)
    service = ReplicaSet(pods, "dev", "web", 1, 7, priority="high" if named == "service" else "")
    for _ in range(7):
        cluster.advance(70)
        batch.finish(batch.running[0])
    cluster.advance(1000)
    assert (len(service.running), len(batch.running)) == (7, 1)


def test_ten_jobs_in_one_namespace_hold_no_more_than_one_job_in_another(cluster):
    pods = team(cluster, 12, NAMES[:2])
    for number in range(10):
        sweep(pods, "dev", f"sweep-{number}", seconds=600 + 37 * number)
    cluster.advance(30)
    sweep(pods, "prod", seconds=700)
    cluster.advance(1200)
    for _ in range(100):
        cluster.advance(29)
        assert max(allowance(cluster, name) for name in NAMES[:2]) <= 7


def test_what_was_gathered_in_vain_for_a_large_pod_goes_to_those_who_wait(cluster):
    pods = team(cluster, 12)
    ReplicaSet(pods, "test", "steady", 1, 5)
    small = sweep(pods, "prod")
    cluster.advance(70)
    Job(pods, "dev", "large", 8)
    cluster.advance(5)
    for each in small.running[1:]:
        small.finish(each)
    cluster.advance(500)
    assert len(small.running) == 1
    cluster.advance(200)
    assert len(small.running) > 1


def test_a_replacement_that_is_refused_is_not_given_a_gpu_besides_its_place(cluster):
    pods = team(cluster, 8, NAMES[:2])
    service = Service(pods, "dev", "web", 1, 4)
    cluster.advance(5)
    batch = sweep(pods, "prod")
    cluster.advance(30)
    service.drain()
    cluster.advance(32)  # the pod has gone, and its controller is backing off
    batch.finish(batch.running[0])
    cluster.advance(0.5)
    assert (pods.held["dev"], allowance(cluster, "dev"), allowance(cluster, "prod")) == (3, 4, 4)
    cluster.advance(120)
    assert (pods.held["dev"], service.lost) == (4, 0)
