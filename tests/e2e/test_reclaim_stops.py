"""Stopping and restoring, with real controllers and only the operator's rights."""

import itertools
from functools import partial

import pytest

from gpuquota.api.stops import Way
from gpuquota.cluster import kinds
from gpuquota.reclaim.stops import RECLAIM_GUARDS, Changed, Protected
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for
from gpuquota.services.wake import RETRY_ANNOTATION
from tests.support.custom_kinds import custom
from tests.support.stopping import MERGE, BlockingStopper, as_the_operator, metas, rights_to_reclaim


@pytest.fixture
def stopper(world):
    world.api.apply(objects.whole_node("gpus", 32))
    with rights_to_reclaim(world):
        yield BlockingStopper(world)


def living(world, inside, count):
    def found():
        pods = [each for each in world.pods(inside) if "deletionTimestamp" not in each["metadata"]]
        return len(pods) == count and [pods]

    return wait_for(f"{count} pods in {inside}", found)[0]


def scaled(inside, kind):
    manifest = objects.deployment(inside, "work", {GPU: 1}, 2) | {"kind": kind}
    if kind == "ReplicationController":
        manifest["apiVersion"], manifest["spec"]["selector"] = "v1", {"app": "work"}
    if kind == "StatefulSet":
        manifest["spec"] |= {"serviceName": "work", "podManagementPolicy": "Parallel"}
    return manifest


def two_workers(inside):
    return objects.job(inside, "work", {GPU: 1}, parallelism=2, completions=2)


def start_a_cron_job(world, inside):
    job = two_workers(inside)
    # On the 30th of February, so that it starts no Job of its own.
    spec = {"schedule": "0 0 30 2 *", "jobTemplate": {"spec": job["spec"]}}
    cron_job = world.api.create(job | {"kind": "CronJob", "spec": spec})
    world.cluster.kubectl("create", "job", "run", "--from=cronjob/work", "-n", inside)
    return cron_job


def test_each_built_in_kind_is_stopped_and_comes_back_as_it_was(world, stopper):
    scalable = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
    made = [world.api.create(scaled(world.namespace(), kind)) for kind in scalable]
    made += [world.api.create(two_workers(world.namespace())), start_a_cron_job(world, world.namespace())]
    stops = {}
    for workload in made:
        inside = workload["metadata"]["namespace"]
        pods = metas(living(world, inside, 2))
        assert stopper.owners(pods[0])[-1].uid == workload["metadata"]["uid"]
        stops[inside] = stopper.prepare(pods)
        stopper.stop(inside, stops[inside])
    assert [each.way for each in stops.values()] == [Way.SCALE_TO_ZERO] * 4 + [Way.SUSPEND] * 2
    for inside, stop in stops.items():
        living(world, inside, 0)
        assert stopper.reverted(inside, stop) == ""
        assert stopper.restore(inside, stop) == ""
    for workload in made:
        living(world, workload["metadata"]["namespace"], 2)
        assert world.api.get(path_of(workload))["spec"] == workload["spec"]


def test_a_revert_is_named_and_a_namesake_is_never_touched(world, stopper):
    inside = world.namespace()
    path = path_of(world.api.create(scaled(inside, "Deployment")))
    stop = stopper.prepare(metas(living(world, inside, 2)))
    stopper.stop(inside, stop)
    world.api.request("PATCH", path, {"spec": {"replicas": 3}}, MERGE, fieldManager="argocd").expect_ok()
    said = "spec.replicas of Deployment/work was set to 3 by argocd."
    assert (stopper.reverted(inside, stop), stopper.restore(inside, stop)) == (said, said)
    assert world.api.get(path)["spec"]["replicas"] == 3

    world.api.delete(path)
    world.api.create(scaled(inside, "Deployment"))
    with pytest.raises(Changed, match="Deployment/work is gone"):
        stopper.stop(inside, stop)
    assert world.api.get(path)["spec"]["replicas"] == 2


def protect(world, inside, pods, least):
    """Makes the pods ready, under a budget."""
    for pod in pods:
        path = f"/api/v1/namespaces/{inside}/pods/{pod['metadata']['name']}"
        wait_for("the pod to be placed", lambda path=path: world.api.get(path)["spec"].get("nodeName"))
        ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        world.api.patch(f"{path}/status", {"status": ready})
    spec = {"minAvailable": least, "selector": {}}
    metadata = {"name": "keep", "namespace": inside}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}
    path = path_of(world.api.create(budget))
    wait_for("it to be counted", lambda: world.api.get(path)["status"]["currentHealthy"] == len(pods))
    return path


def test_a_disruption_budget_holds_back_scaling_and_eviction(world, stopper):
    inside = world.namespace()
    world.api.create(scaled(inside, "Deployment"))
    protect(world, inside, pods := living(world, inside, 2), least=1)
    with pytest.raises(Protected, match="lets 1 of its pods go, and the stop would take 2"):
        stopper.prepare(metas(pods))

    inside = world.namespace()
    pod = world.api.create(objects.pod(inside, {GPU: 1}, "bare"))
    stop = stopper.prepare(metas([pod]))
    assert not stop.can_be_undone
    budget = protect(world, inside, [pod], least=1)
    with pytest.raises(Protected, match="disruption budget"):
        stopper.stop(inside, stop)
    world.api.delete(budget)
    stopper.stop(inside, stop)
    living(world, inside, 0)
    world.api.create(objects.pod(inside, {GPU: 1}, "bare"))
    stopper.stop(inside, stop)  # as after a crash
    assert "deletionTimestamp" not in world.api.get(path_of(pod))["metadata"]


@pytest.mark.kubernetes("1.30", "1.34")
def test_the_operator_can_change_only_what_stops_or_restores(world, stopper):
    inside, operator = world.namespace(), as_the_operator(world)
    deployment = path_of(world.api.create(scaled(inside, "Deployment")))
    job = path_of(world.api.create(two_workers(inside)))
    for path, change, field in (
        (deployment, {"spec": {"template": {"spec": {"hostPID": True}}}}, "spec.template"),
        (deployment, {"spec": {"replicas": 0, "paused": True}}, "spec.paused"),
        (deployment, {"spec": {"replicas": 9}}, "spec.replicas"),
        (deployment, {"metadata": {"annotations": {"a": "b"}}}, "metadata.annotations.a"),
        (job, {"metadata": {"finalizers": ["a.example/b"]}}, "metadata.finalizers"),
        (job, {"spec": {"parallelism": 1}}, "spec.parallelism"),
    ):
        assert f"this write would change {field}." in operator.request("PATCH", path, change, MERGE).message
    operator.patch(deployment, {"spec": {"replicas": 0}})
    operator.patch(job, {"spec": {"suspend": True}})
    assert operator.request("DELETE", deployment).status == 403
    world.api.patch(deployment, {"spec": {"paused": True}})  # nobody else is held
    for name in RECLAIM_GUARDS:
        path = kinds.GUARD.path(name=name)
        wait_for("the type check", lambda path=path: "typeChecking" in world.api.get(path)["status"])
        assert world.api.get(path)["status"]["typeChecking"] == {}


@pytest.fixture
def custom_kinds(world):
    """As objects only: none of their controllers runs."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    paths = []
    for group, version, kind in (
        ("kubeflow.org", "v1", "Notebook"),
        ("kubeflow.org", "v1", "PyTorchJob"),
        ("kueue.x-k8s.io", "v1beta1", "Workload"),
    ):
        plural = f"{kind.lower()}s"
        crd = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            },
        }
        paths.append(path_of(world.api.create(crd)))
        served = f"/apis/{group}/{version}"
        wait_for(plural, lambda served=served, plural=plural: f"'{plural}'" in str(world.api.find(served)))
        wait_for(group, partial(world.api.find, f"/apis/{group}"))
    yield
    for path in paths:
        world.api.delete(path)
    wait_for("the kinds to go", lambda: not any(map(world.api.find, paths)))


def controlled_by(owner, manifest):
    link = {key: (owner | owner["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [link | {"controller": True}]}}


def test_the_rights_and_the_guard_suffice_for_custom_kinds(world, stopper, custom_kinds):
    inside = world.namespace()
    notebook = world.admit(custom("kubeflow.org/v1", "Notebook", "a", inside, spec={}))
    training, queued = (
        world.admit(custom("kubeflow.org/v1", "PyTorchJob", name, inside, spec={"runPolicy": {}}))
        for name in "bc"
    )
    workload = custom("kueue.x-k8s.io/v1beta1", "Workload", "c", inside, spec={"active": True})
    workload = world.admit(controlled_by(queued, workload))
    for top, changed, way in (
        (notebook, notebook, Way.ANNOTATE),
        (training, training, Way.SUSPEND),
        (queued, workload, Way.DEACTIVATE),
    ):
        stop = stopper.prepare(metas([world.api.create(controlled_by(top, objects.pod(inside, {GPU: 1})))]))
        stopper.stop(inside, stop)
        assert (stop.way, stopper.reverted(inside, stop)) == (way, "")
        stopper.restore(inside, stop)
        restored = world.api.get(path_of(changed))
        assert (restored["spec"], restored["metadata"].get("annotations")) == (changed["spec"], None)


def test_a_replica_set_that_is_backing_off_is_woken_once_its_pod_fits(world, stopper):
    inside = world.namespace()
    world.start_operator()
    world.enforce("wake", inside, gpus=1)
    path = path_of(world.api.create(objects.deployment(inside, "work", {GPU: 1}, 9) | {"kind": "ReplicaSet"}))
    nudges = itertools.count()

    def backs_off_for_minutes():
        """Each change makes it try again, and each refusal doubles its wait."""
        world.api.patch(path, {"metadata": {"annotations": {"nudge": str(next(nudges))}}})
        events = world.api.items(f"/api/v1/namespaces/{inside}/events", fieldSelector="reason=FailedCreate")
        return sum(each["count"] for each in events) >= 20

    wait_for("twenty refusals", backs_off_for_minutes)
    for gpus in range(2, 9):  # a retry that it had planned earlier may come first
        world.api.apply(objects.policy("wake", inside, gpus=gpus))
        living(world, inside, gpus)
        if RETRY_ANNOTATION in (annotations := world.api.get(path)["metadata"]["annotations"]):
            break
    assert RETRY_ANNOTATION in annotations
