import json

import pytest

from gpuquota.install.reclaim import reclaim_rights
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.processes import wait_for
from tests.support.accounts import tenant
from tests.support.world import POLICIES


@pytest.fixture(autouse=True)
def no_rights_are_left(world):
    yield
    for each in reclaim_rights():
        world.api.delete(path_of(each))


def test_a_workload_gets_notice_is_kept_approved_stopped_and_started_again(world, reader):
    inside = reader.namespace("class")
    jupyter = objects.deployment(inside, "jupyter", {objects.GPU: 3}, 2)
    world.api.apply(objects.whole_node("gpus"), jupyter)
    wait_for("its pods", lambda: len(world.pods(inside)) == 2)
    student = world.cluster.write_kubeconfig("student", tenant(world, inside, "student", "edit").token)
    world.start_operator()

    def replicas():
        return world.api.get(path_of(jupyter))["spec"]["replicas"]

    reader.follow("1. Install the rights")
    planned = " ".join(reader.follow("2. Choose the rules").split())
    assert "Deployment/jupyter 6 OverBudget ScaleToZero" in planned
    reader.follow("3. See what is to be stopped", until="AwaitingApproval")
    reader.follow("4. Put it off, or approve it", 0, user=student, until="is not stopped before")
    assert "approver" in reader.follow("4. Put it off, or approve it", 1, user=student, fails=True)
    assert replicas() == 2

    # Other terms give a new notice, so that the test need not wait for the first.
    world.api.patch(f"{POLICIES}/class", {"spec": {"reclaim": {"notice": "1s"}}})

    def states():
        listed = json.loads(world.cli("reclaim", "list", "-n", inside, "-o", "json").stdout)["reclaims"]
        return sorted(each.get("state", "") for each in listed)

    wait_for("the new notice", lambda: states() == ["AwaitingApproval", "PolicyChanged"])
    reader.follow("4. Put it off, or approve it", 1)
    wait_for("the stop", lambda: "Stopped" in states() and not world.pods(inside))
    why = world.cli("why", "deployment/jupyter", "-n", inside)
    assert (why.returncode, "gpuquota reclaim undo" in " ".join(why.stdout.split())) == (1, True)
    wait_for("the hours", lambda: "Reclaim gave back" in world.cli("report", "--since", "1h").stdout)

    reader.follow("5. Start it again", user=student)
    wait_for("the undo", lambda: replicas() == 2)
    reader.follow("Turn it off")
