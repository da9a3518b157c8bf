"""Rolling updates at a full budget, under Kubernetes' own controllers and with pods that take time to stop."""

import itertools
import json
import shlex
import signal
import time

import pytest

from gpuquota.budget.places import Purpose, live_places
from gpuquota.budget.surge import SurgePhase, stored_surge, surge_ends
from gpuquota.cluster import kinds
from gpuquota.sandbox import devices
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.kubelet import BROKEN_IMAGE, Kubelet
from gpuquota.sandbox.objects import GPU, deployment, job, pod, policy, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.accounts import tenant
from tests.support.dra import Dra
from tests.support.history import History, used
from tests.support.people import data, viewer

pytestmark = pytest.mark.loopback

ONE, SURGE, NEW_IMAGE = {GPU: 1}, {"gpus": 1, "for": "30m"}, "workload.invalid/new"
_nudges = itertools.count()


class Web:
    """The Deployment web, with the default strategy, under the policy p."""

    def __init__(self, world, namespace, replicas, limits=ONE, **spec):
        self.world, self.api, self.namespace = world, world.api, namespace
        manifest = deployment(namespace, "web", limits, replicas, terminationGracePeriodSeconds=600, **spec)
        self.path = path_of(self.api.create(manifest))
        self.wait_for(replicas, manifest["spec"]["template"]["spec"]["containers"][0]["image"])

    def pods(self):
        return self.api.items(f"/api/v1/namespaces/{self.namespace}/pods", labelSelector="app=web")

    def images(self):
        return sorted(each["spec"]["containers"][0]["image"] for each in self.pods())

    def runs(self, replicas, image):
        running = [each for each in self.pods() if each["status"]["phase"] == "Running"]
        return self.images() == [image] * replicas and len(running) == replicas

    def wait_for(self, replicas, image):
        wait_for(f"{replicas} pods of {image}", lambda: self.runs(replicas, image), timeout=120)

    def update(self, image=NEW_IMAGE):
        self.world.cluster.kubectl("set", "image", "deploy/web", f"main={image}", "-n", self.namespace)

    def newest(self):
        revisions = self.api.items(f"/apis/apps/v1/namespaces/{self.namespace}/replicasets")
        newest = max(
            revisions, key=lambda each: each["metadata"]["annotations"]["deployment.kubernetes.io/revision"]
        )
        return newest | {"apiVersion": "apps/v1", "kind": "ReplicaSet"}

    def nudge(self):
        self.api.patch(path_of(self.newest()), {"metadata": {"annotations": {"nudge": str(next(_nudges))}}})

    def claimant(self):
        """A bare pod that names the newest ReplicaSet as its owner."""
        newest, manifest = self.newest(), pod(self.namespace, ONE)
        owner = {key: newest["metadata"][key] for key in ("name", "uid")}
        manifest["metadata"]["ownerReferences"] = [
            owner | {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
        ]
        return manifest

    def is_refused(self):
        return any(each["type"] == "ReplicaFailure" for each in self.newest()["status"].get("conditions", ()))

    def quota(self):
        return kinds.QUOTA.parse(self.world.quota(self.namespace, "p"))

    def is_surging(self):
        record = stored_surge(self.quota())
        return record and record.phase is SurgePhase.RUNNING


def causes(run):
    return [cause for each in data(run, "why", "deploy/web")["blockages"] for cause in each["causes"]]


def follow(world, cause):
    world.cluster.kubectl(*shlex.split(cause["command"])[1:])


def wake_if_told(world, run):
    for cause in (each for each in causes(run) if each["reason"] == "AwaitingRetry"):
        follow(world, cause)


def most_in_use(history):
    """Over all the namespaces together, at any revision."""
    history.catch_up()
    current, most = {}, 0
    for quota in (
        each["object"] for each in history.events if each["object"]["metadata"]["name"] == "gpuquota-p"
    ):
        current[quota["metadata"]["namespace"]] = max(used(quota).values(), default=0)
        most = max(most, sum(current.values()))
    return most


@pytest.fixture
def serve(world):
    world.api.apply(whole_node("whole", 16))
    return world.namespace()


def test_three_replicas_under_three_gpus_roll_out_with_surge_which_nothing_else_gets(world, serve):
    world.start_operator()
    with History(world.api) as history, Kubelet(world.api, [serve], 0.3) as kubelet:
        world.enforce("p", serve, gpus=3)
        web, team = Web(world, serve, 3), viewer(world, serve)
        kubelet.starting.clear()
        web.update()
        wait_for(
            "the refusal",
            lambda: len(world.api.items(path_of(web.newest(), named=False))) == 2 and web.is_refused(),
        )
        [finding] = [
            each for each in data(team, "audit", "-n", serve)["findings"] if each["code"] == "RolloutBlocked"
        ]
        assert "surge: {gpus: 1, for: 30m}" in finding["fix"]
        assert "surge: {gpus: 1, for: 30m}" in causes(team)[0]["fix"]

        world.enforce("p", serve, gpus=3, surge=SURGE)
        wait_for("the surge", lambda: live_places(web.quota(), time.time(), Purpose.SURGE))
        wait_for("a fourth pod", lambda: web.is_surging() or wake_if_told(world, team))
        assert data(team, "status")["namespaces"][0]["surge"]["used"] == 1
        assert not {"OverBudget", "RolloutBlocked"} & {
            each["code"] for each in data(team, "audit", "-n", serve)["findings"]
        }
        planned = world.cli(
            "plan", "-f", "-", stdin=json.dumps(policy("p", serve, gpus=3, surge=SURGE))
        ).stdout
        assert ("with surge" in planned, "over budget" in planned) == (True, False)

        claimant, editor = web.claimant(), tenant(world, serve, "editor", "edit")
        kubelet.starting.set()

        def is_done():
            assert not any(
                each.ok for each in (*world.burst([pod(serve, ONE)] * 4, 4), editor.try_create(claimant))
            )
            return web.runs(3, NEW_IMAGE)

        wait_for("the update", is_done, timeout=120)
        wait_for("the surge to end", lambda: surge_ends(web.quota(), time.time()) is None)
        assert (len(world.pods(serve)), most_in_use(history)) == (3, 4)


def test_a_teams_update_beside_batch_outlives_its_operator(world, serve):
    batch, operator = world.namespace(), world.start_operator()
    with History(world.api) as history, Kubelet(world.api, [serve, batch], 0.3) as kubelet:
        world.enforce("p", serve, batch, sharedGPUs=5, surge=SURGE)
        web = Web(world, serve, 3)
        world.api.create(job(batch, "batch", ONE, parallelism=20))
        wait_for("batch to take the rest", lambda: len(world.pods(batch)) == 2)
        kubelet.starting.clear()
        web.update()
        wait_for("the surge", web.is_surging)
        world.kill(operator)
        kubelet.starting.set()
        wait_for("an old pod to go", lambda: len(web.images()) - web.images().count(NEW_IMAGE) < 3)
        world.start_operator()
        web.wait_for(3, NEW_IMAGE)
        assert (len(world.pods(batch)), most_in_use(history)) == (2, 6)


def test_the_api_server_ends_a_stuck_updates_surge_by_its_own_clock(world, serve):
    operator = world.start_operator()
    with Kubelet(world.api, [serve], 0.3):
        world.enforce("p", serve, gpus=3, surge={"gpus": 1, "for": "6s"})
        web = Web(world, serve, 2)
        world.api.create(pod(serve, ONE, "other"))
        web.update(BROKEN_IMAGE)
        wait_for("the surge", lambda: web.nudge() or web.is_surging(), every=0.3)
        world.kill(operator)
        wait_for("the time to run out", lambda: not live_places(web.quota(), time.time() - 1, Purpose.SURGE))
        team = viewer(world, serve)
        finding = wait_for(
            "the excess",
            lambda: next(
                (
                    each
                    for each in data(team, "audit", "-n", serve)["findings"]
                    if each["code"] == "OverBudget"
                ),
                None,
            ),
        )
        assert "kubectl rollout undo deployment/web" in finding["fix"]

        [stuck] = (each for each in web.pods() if each["spec"]["containers"][0]["image"] == BROKEN_IMAGE)
        world.api.delete(path_of(stuck | {"apiVersion": "v1", "kind": "Pod"}))
        # As Kubernetes' own recount leaves it, which may take minutes with the operator just gone.
        quota = world.quota(serve, "p")
        status = {"hard": quota["spec"]["hard"], "used": {f"requests.{GPU}": "3"}}
        wait_for(
            "the recount",
            lambda: (
                world.api.request(
                    "PATCH", f"{path_of(quota)}/status", {"status": status}, "application/merge-patch+json"
                ).ok
            ),
        )

        def is_refused_at_the_budget():
            web.nudge()
            assert BROKEN_IMAGE not in web.images()
            answer = world.api.try_create(web.claimant())
            assert not answer.ok
            return web.is_refused() and "in use 3, budget 3" in answer.message

        wait_for("the replacement's refusal", is_refused_at_the_budget)


def test_an_update_of_pods_with_claims_has_the_surge_too(world):
    serve, dra = world.namespace(), Dra(world)
    dra.publish(devices.resource_slice("dra", devices.whole_gpus(8, "dra")), *devices.nvidia_classes())
    dra.publish(devices.claim_template(serve, "gpu", devices.request(devices.NVIDIA, 1)))
    world.start_operator()
    with History(world.api) as history, Kubelet(world.api, [serve], 0.3):
        world.enforce("p", serve, gpus=2, surge=SURGE)
        web = Web(world, serve, 2, {}, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpu"}])
        web.update()
        web.wait_for(2, NEW_IMAGE)
        assert most_in_use(history) == 3


def test_whys_commands_finish_an_update_that_waits_for_itself(world, serve):
    world.start_operator()
    with Kubelet(world.api, [serve], 0.3):
        world.enforce("p", serve, gpus=1)
        web, team = Web(world, serve, 1), viewer(world, serve)
        web.update()
        blocked = wait_for(
            "the cause",
            lambda: next((each for each in causes(team) if each["reason"] == "RolloutBlocked"), None),
        )
        follow(world, blocked)
        wait_for("the update", lambda: web.runs(1, NEW_IMAGE) or wake_if_told(world, team))


def test_an_autoscalers_scale_up_gets_no_surge_and_whys_command_wakes_it_once_gpus_are_free(world, serve):
    world.start_operator()
    with History(world.api) as history, Kubelet(world.api, [serve], 0.3):
        world.enforce("p", serve, gpus=3, surge=SURGE)
        web, team = Web(world, serve, 2), viewer(world, serve)
        other = world.admit(pod(serve, ONE, "other"))
        world.cluster.kubectl("autoscale", "deploy/web", "--min=3", "--max=5", "-n", serve)
        wait_for("the autoscaler's pod to be refused", web.is_refused)
        for _ in range(25):  # each refusal doubles its wait
            web.nudge()
        assert [each["reason"] for each in causes(team)] == ["OverBudget"]

        # So that it surely has not tried again by itself when it is asked about.
        controllers = world.cluster.processes["kube-controller-manager"]
        controllers.send(signal.SIGSTOP)
        try:
            world.api.delete(path_of(other))
            asleep = wait_for(
                "the advice",
                lambda: next((each for each in causes(team) if each["reason"] == "AwaitingRetry"), None),
            )
            follow(world, asleep)
        finally:
            controllers.send(signal.SIGCONT)
        wait_for("the third pod", lambda: len(web.pods()) == 3)
        assert (most_in_use(history), stored_surge(web.quota())) == (3, None)
