"""Each rule of spec.reclaim, with real controllers, and the operator killed between its steps."""

import time

import pytest

from gpuquota.cluster.reclaims import RECLAIM
from gpuquota.model.meta import format_time, parse_time
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.exporter import SimulatedDevice, samples_of
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.prometheus import prometheus
from tests.support.proxy import LOSE_ANSWER, Proxy
from tests.support.stopping import rights_to_reclaim
from tests.support.world import GRANTS

AT_ONCE = {"notice": "1s", "approval": "None"}


class Team:
    def __init__(self, world):
        self.world, self.api, self.name = world, world.api, world.namespace()

    def run(self, manifest, **status):
        """Returns the name of its one pod, which has run for ten minutes."""
        name = self.api.create(manifest)["metadata"]["name"]
        (pod,) = wait_for(
            "the pod", lambda: [each for each in self.pods(name) if each["spec"].get("nodeName")]
        )
        began = format_time(time.time() - 600)
        conditions = [{"type": "PodScheduled", "status": "True", "lastTransitionTime": began}]
        status = {"phase": "Running", "startTime": began, "conditions": conditions, **status}
        self.api.patch(
            f"/api/v1/namespaces/{self.name}/pods/{pod['metadata']['name']}/status", {"status": status}
        )
        return pod["metadata"]["name"]

    def deployment(self, name, **status):
        return self.run(objects.deployment(self.name, name, {GPU: 1}, 1), **status)

    def pods(self, workload):
        return [each for each in self.world.pods(self.name) if each["metadata"]["name"].startswith(workload)]

    def reclaims(self):
        return self.api.items(RECLAIM.path(self.name))

    def wait(self, workload, state):
        def found():
            named = (each for each in self.reclaims() if each["spec"]["workload"]["name"] == workload)
            return next((each for each in named if each["status"].get("state") == state), None)

        return wait_for(f"{workload} to be {state}", found, 120)

    def ask(self, reclaim, **spec):
        self.api.patch(path_of(reclaim), {"spec": spec})


@pytest.fixture
def team(world):
    world.api.apply(objects.whole_node("gpu"))
    team = Team(world)
    yield team
    for operator in world.operators:
        operator.stop(grace=0)
    world.api.delete(RECLAIM.path(team.name))


def test_an_idle_workload_is_stopped_once_approved_and_comes_back_with_undo(world, team):
    loads = {"idle": 0.0, "busy": 0.8}
    cards = [
        SimulatedDevice("gpu", card, load, f"{team.name}/{team.deployment(name)}")
        for card, (name, load) in enumerate(loads.items())
    ]
    team.deployment("unmeasured")
    with prometheus() as server, rights_to_reclaim(world):
        # Written ahead, so that no slow scrape leaves a gap.
        server.backfill(
            lambda moment: samples_of(cards, moment),
            range(int(time.time()) - 600, int(time.time()) + 540, 15),
        )
        operator = world.start_operator(f"--prometheus-url={server.url}")
        world.enforce("ml", team.name, gpus=3, reclaim={"idleFor": "5m", "notice": "1s"})
        reclaim = team.wait("idle", "AwaitingApproval")
        assert (reclaim["spec"]["reason"], reclaim["spec"]["workload"]["kind"]) == ("Idle", "Deployment")
        assert team.pods("idle")
        waits = f'gpuquota_reclaims_awaiting_approval{{namespace="{team.name}",policy="ml"}} 1'
        wait_for("the metric", lambda: waits in operator.fetch("/metrics")[1])

        team.ask(reclaim, approved=True)
        team.wait("idle", "Stopped")
        wait_for("its pod to go", lambda: not team.pods("idle"))
        events = f"/api/v1/namespaces/{team.name}/events"
        (event,) = wait_for("the Event", lambda: world.api.items(events, fieldSelector="reason=Reclaimed"))
        assert event["involvedObject"]["uid"] == reclaim["spec"]["workload"]["uid"]

        team.ask(reclaim, undo=True)
        team.wait("idle", "Undone")
        wait_for("its pod to come back", lambda: team.pods("idle"))
        assert len(team.reclaims()) == 1


def test_failing_and_long_held_workloads_are_stopped_once_the_rights_are_installed(world, team):
    waiting = {"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
    container = waiting | {"ready": False, "restartCount": 0, "image": "none", "imageID": ""}
    team.deployment("typo", phase="Pending", containerStatuses=[container])
    team.run(objects.job(team.name, "long", {GPU: 1}))
    team.run(objects.pod(team.name, {GPU: 1}, "shell"))
    world.start_operator()
    world.enforce("ml", team.name, gpus=3, reclaim={"failingFor": "5m", **AT_ONCE})
    world.wait_condition("ml", "Reclaiming", "False", "RightsMissing")
    with rights_to_reclaim(world):
        assert team.wait("typo", "Stopped")["spec"]["reason"] == "Failing"
        assert len(team.reclaims()) == 1
        world.enforce("ml", team.name, gpus=3, reclaim={"heldFor": "5m", **AT_ONCE})
        assert team.wait("long", "Stopped")["spec"]["reason"] == "HeldTooLong"
        team.wait("shell", "Evicted")
        wait_for("the pods to go", lambda: not world.pods(team.name))


def test_when_a_grant_has_gone_only_the_newest_workload_is_stopped(world, team):
    with rights_to_reclaim(world):
        world.start_operator()
        world.api.apply(objects.grant("more", "ml", time.time() + 86400, gpus=1))
        world.enforce("ml", team.name, gpus=1, reclaim={"overBudget": True, **AT_ONCE})
        created = parse_time(team.pods(team.deployment("older"))[0]["metadata"]["creationTimestamp"])
        wait_for("the next second", lambda: time.time() > created + 1)
        team.deployment("younger")
        world.api.delete(f"{GRANTS}/more")
        assert team.wait("younger", "Stopped")["spec"]["reason"] == "OverBudget"
        world.wait_condition("ml", "WithinBudget", "True")
        assert (len(team.reclaims()), len(team.pods("older"))) == (1, 1)


@pytest.mark.loopback
def test_an_operator_that_is_killed_after_each_write_still_stops_once_and_restores(world, team):
    team.deployment("long")
    steps, last = [], 0

    def dies_after_a_step(request):
        if request.is_write and ("/gpureclaims" in request.path or "/deployments/" in request.path):
            steps.append(request)
            return LOSE_ANSWER if len(steps) >= last else None
        return None

    def one_step(writes=1):
        nonlocal last
        last = len(steps) + writes
        operator = world.start_operator(server=proxy.url, wait=False)
        wait_for("a write", lambda: steps[last - 1 :] and steps[last - 1].status, 120)
        world.kill(operator)
        (reclaim,) = team.reclaims()
        return reclaim["status"].get("state"), world.api.get(deployment)["spec"]["replicas"]

    deployment = f"/apis/apps/v1/namespaces/{team.name}/deployments/long"
    with rights_to_reclaim(world), Proxy(world.api) as proxy:
        proxy.fault = dies_after_a_step
        world.api.apply(objects.policy("ml", team.name, gpus=1, reclaim={"heldFor": "5m", "notice": "0s"}))
        assert [one_step(), one_step()] == [(None, 1), ("AwaitingApproval", 1)]
        team.ask(team.reclaims()[0], approved=True)
        assert one_step() == ("Stopping", 1)
        second = int(time.time())
        # A leader records the stop again before it makes it. In the same second that would be no write.
        wait_for("a later second", lambda: time.time() > second + 3)
        assert [one_step(writes=2), one_step()] == [("Stopping", 0), ("Stopped", 0)]
        team.ask(team.reclaims()[0], undo=True)
        assert [one_step(), one_step()] == [("Stopped", 1), ("Undone", 1)]
