"""A replacement keeps its predecessor's place, under Kubernetes' own controllers and with pods that take time to stop."""

import time
from dataclasses import replace

import pytest

from gpuquota.budget.places import PLACES_REPORT, places_text, stored_places
from gpuquota.cluster import kinds
from gpuquota.model.names import HEARTBEAT_NAME, SYSTEM_NAMESPACE
from gpuquota.sandbox import devices
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.kubelet import Kubelet
from gpuquota.sandbox.objects import GPU, deployment, job, pod, whole_node
from gpuquota.sandbox.processes import wait_for
from gpuquota.services.places import stored_records
from tests.support.accounts import tenant
from tests.support.dra import Dra
from tests.support.history import History
from tests.support.models import H100, L4, fleet, on
from tests.support.teams import assert_always_within

pytestmark = pytest.mark.loopback

ONE, KEPT = {GPU: 1}, "GPUs are kept for the replacement of a pod of"
PATIENT = "--lease-duration=45s"  # so that its heartbeat outlasts any stall of a busy machine
HEARTBEAT = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/limitranges/{HEARTBEAT_NAME}"


class Scene:
    """Under the policy `research`."""

    def __init__(self, world):
        self.world, self.api = world, world.api
        self.api.apply(whole_node("whole", 64))
        self.start()

    def start(self):
        self.api.delete(HEARTBEAT)
        self.operator = self.world.start_operator(PATIENT)
        wait_for("the heartbeat", lambda: self.api.find(HEARTBEAT))

    def kill(self):
        self.world.kill(self.operator)
        self.api.delete(HEARTBEAT)  # so that Kubernetes' recount need not wait for it to run out

    def quota(self, namespace):
        return kinds.QUOTA.parse(self.world.quota(namespace, "research"))

    def pods(self, namespace, prefix):
        return [each for each in self.world.pods(namespace) if each["metadata"]["name"].startswith(prefix)]

    def running(self, namespace, prefix):
        pods = self.pods(namespace, prefix)
        return [
            each
            for each in pods
            if each["status"]["phase"] == "Running" and "deletionTimestamp" not in each["metadata"]
        ]

    def serve(self, namespace, replicas, kind="Deployment", limits=ONE, strategy=None, **spec):
        """Returns its path, once its pods run and are on record."""
        service = deployment(namespace, "web", limits, replicas, terminationGracePeriodSeconds=600, **spec)
        service["spec"] |= {"strategy": strategy} if strategy else {}
        path = path_of(self.api.create(service | {"kind": kind}))

        def is_on_record():
            quotas = map(kinds.QUOTA.parse, self.api.items(kinds.QUOTA.path(namespace)))
            records = [stored_records(each).get(f"{kind}/web") for each in quotas if each and each.policy]
            on_record = all(each and each.pods == replicas for each in records)
            return on_record and len(self.running(namespace, "web")) == replicas

        wait_for("the service to run", is_on_record)
        return path

    def crowd(self, namespace, fits):
        self.api.create(job(namespace, "batch", ONE, parallelism=20))
        wait_for("batch to take the rest", lambda: len(self.pods(namespace, "batch")) == fits)

    def evict(self, victim):
        metadata = {name: victim["metadata"][name] for name in ("name", "namespace")}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
        self.api.request("POST", f"{self.path(victim)}/eviction", eviction).expect_ok()

    def path(self, victim):
        return path_of(victim | {"apiVersion": "v1", "kind": "Pod"})

    def against(self, rival, what, condition):
        """Waits, while `rival` is asked for as fast as the API server answers. It must never be admitted."""

        def has_come():
            assert not any(each.ok for each in self.world.burst([rival] * 4, 4))
            return condition()

        wait_for(what, has_come)

    def is_whole_without(self, namespace, victim, replicas):
        uids = {each["metadata"]["uid"] for each in self.pods(namespace, "web")}
        return victim["metadata"]["uid"] not in uids and len(self.running(namespace, "web")) == replicas


@pytest.fixture
def scene(world):
    yield Scene(world)
    for name in world.namespaces:
        world.api.delete(f"/apis/apps/v1/namespaces/{name}/statefulsets")


@pytest.mark.parametrize("together", [False, True], ids=["in a team", "in one namespace"])
def test_a_service_keeps_its_gpus_from_batch_through_an_eviction_and_a_rollout(world, scene, together):
    serve = world.namespace()
    batch = serve if together else world.namespace()
    one_by_one = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    with History(world.api) as history, Kubelet(world.api, {serve, batch}, stop_seconds=0.3):
        world.enforce("research", *{serve, batch}, **{"gpus" if together else "sharedGPUs": 8})
        web = scene.serve(serve, 4, strategy=one_by_one)
        scene.crowd(batch, 4)

        scene.evict(victim := scene.running(serve, "web")[0])
        scene.against(pod(batch, ONE), "the replacement", lambda: scene.is_whole_without(serve, victim, 4))

        world.api.patch(web, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
        scene.against(
            pod(batch, ONE),
            "the rollout",
            lambda: (
                [each["metadata"]["labels"].get("version") for each in scene.pods(serve, "web")] == ["2"] * 4
            ),
        )
        assert len(scene.pods(batch, "batch")) == 4

        world.api.patch(web, {"spec": {"replicas": 3}})
        wait_for(
            "what the service gave up to go to others",
            lambda: world.api.try_create(pod(batch, ONE)).ok or len(scene.pods(batch, "batch")) == 5,
        )
        if not together:
            assert_always_within(history, 8)


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_place_outlasts_the_operator_is_its_controllers_alone_and_lapses(world, scene):
    team = world.namespace()
    world.enforce("research", team, gpus=2)
    with Kubelet(world.api, [team]):
        scene.serve(team, 2, "StatefulSet")
    # No kubelet runs from here on, so the pods stop when the test says, and the StatefulSet starts only the first.
    for victim in scene.pods(team, "web"):
        scene.evict(victim)
    wait_for(
        "the place",
        lambda: [each.stopping for each in stored_places(scene.quota(team))] == [{f"requests.{GPU}": 2}],
    )
    scene.kill()

    world.api.delete(scene.path(victim))
    wait_for(
        "Kubernetes to free the GPU",
        lambda: KEPT in (answer := world.api.dry_run(pod(team, ONE))).message or answer.ok,
    )
    assert f"{KEPT} StatefulSet/web" in world.api.try_create(pod(team, ONE)).message
    assert "StatefulSet/web" in world.cli("status", "-n", team).stdout

    forged = pod(team, ONE)
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web", "uid": "1", "controller": True}
    forged["metadata"]["ownerReferences"] = [owner]
    assert "only Kubernetes may create" in tenant(world, team, "editor", "edit").try_create(forged).message

    soon = [replace(each, until=int(time.time()) + 1) for each in stored_places(scene.quota(team))]
    world.api.patch(
        path_of(world.quota(team, "research")),
        {"metadata": {"annotations": {PLACES_REPORT: places_text(soon)}}},
    )
    world.admit(pod(team, ONE))


def test_a_rollout_goes_on_when_the_operator_is_killed_in_the_middle_of_it(world, scene):
    serve, batch = world.namespace(), world.namespace()
    with History(world.api) as history:
        with Kubelet(world.api, [serve]):
            world.enforce("research", serve, batch, sharedGPUs=4)
            web = scene.serve(serve, 2, strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})
        scene.crowd(batch, 2)
        world.api.patch(web, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
        wait_for("the place", lambda: stored_places(scene.quota(serve)))
        scene.kill()
        (old,) = (each for each in scene.pods(serve, "web") if "deletionTimestamp" in each["metadata"])
        world.api.delete(scene.path(old))
        scene.against(pod(serve, ONE), "the first new pod", lambda: len(scene.pods(serve, "web")) == 2)

        scene.start()
        with Kubelet(world.api, [serve], stop_seconds=0.3):
            scene.against(
                pod(batch, ONE),
                "the rollout",
                lambda: (
                    [each["metadata"]["labels"].get("version") for each in scene.pods(serve, "web")]
                    == ["2"] * 2
                ),
            )
        assert len(scene.pods(batch, "batch")) == 2
        assert_always_within(history, 4)


def test_a_pod_that_is_deleted_at_once_keeps_the_place_of_its_claim(world, scene):
    team, dra = world.namespace(), Dra(world)
    dra.publish(devices.resource_slice("whole", devices.whole_gpus(8, "whole")), *devices.nvidia_classes())
    dra.publish(devices.claim_template(team, "gpu", devices.request(devices.NVIDIA, 1)))
    world.enforce("research", team, gpus=2)
    with Kubelet(world.api, [team]):
        scene.serve(team, 2, limits={}, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
        world.api.delete(scene.path(victim := scene.running(team, "web")[0]))
        scene.against(pod(team, ONE), "the replacement", lambda: scene.is_whole_without(team, victim, 2))


@pytest.mark.usefixtures("clean_classes")
def test_a_place_is_kept_under_a_models_cap_and_leaves_the_other_models_free(world, scene):
    team, capped = world.namespace(), on(H100, "h100")
    world.api.apply(*fleet())
    world.enforce("research", team, gpus=8, models=[{"name": "h100", "gpus": 2}, {"name": "l4"}])
    wait_for("the permits", lambda: world.api.dry_run(pod(team, ONE, **capped)).ok)
    with Kubelet(world.api, [team], stop_seconds=0.3):
        scene.serve(team, 2, **capped)
        scene.evict(victim := scene.running(team, "web")[0])
        world.admit(pod(team, ONE, **on(L4)))
        scene.against(
            pod(team, ONE, **capped), "the replacement", lambda: scene.is_whole_without(team, victim, 2)
        )
