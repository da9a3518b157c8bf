"""A strict budget is never passed, and its freed GPUs come back."""

import itertools

import pytest

from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import NVIDIA, claim, nvidia_classes, request, resource_slice, whole_gpus
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import churning, config_map, holdings
from tests.support.dra import Dra
from tests.support.history import used

CARDS = f"requests.{GPU}"


def cards(stored):
    return int(stored["spec"]["containers"][0]["resources"]["limits"].get(GPU, 0))


@pytest.fixture
def team(world):
    world.api.apply(objects.whole_node("whole"))
    world.start_operator()
    return world.namespace()


@pytest.mark.kubernetes("1.30", "1.34")
def test_churn_never_passes_it_beside_two_quotas_through_a_failover(world, team):
    world.plain_quota(team, "compute", {"requests.cpu": 1000})
    world.plain_quota(team, "objects", {"count/configmaps": 1000})
    world.enforce("research", team, gpus=8, strict=True)
    sizes = itertools.cycle((1, 1, 2))
    with (
        holdings(world.api, team, cards) as held,
        churning(world.api, lambda: config_map(team), clients=1, kept=4),
        churning(
            world.api, lambda: pod(team, {GPU: next(sizes), "cpu": "10m"}), clients=4, kept=4
        ) as created,
    ):
        wait_for("steady churn", lambda: len(created) >= 60)
        world.operators[0].stop()
        world.start_operator()
        before = len(created)
        wait_for("the new leader to free GPUs", lambda: len(created) >= before + 30)
    assert held.peak == 8


def test_a_failed_create_and_a_finished_pod_are_released_and_a_dead_operator_strands_nothing(world, team):
    world.enforce("research", team, gpus=2, strict=True)
    quota = path_of(world.quota(team, "research"))

    def wait_for_use(count):
        wait_for(f"{count} in use", lambda: used(world.api.get(quota))[CARDS] == count, timeout=30)

    first = world.admit(pod(team, {GPU: 1}, "same-name"))
    assert world.api.try_create(pod(team, {GPU: 1}, "same-name")).status == 409  # charged, and never stored
    assert used(world.api.get(quota))[CARDS] == 2
    lowered = world.api.request(
        "PATCH", f"{quota}/status", {"status": {"used": {CARDS: "1"}}}, "application/merge-patch+json"
    )
    assert "recount later" in lowered.message
    wait_for_use(1)
    world.api.patch(path_of(first) + "/status", {"status": {"phase": "Succeeded"}})
    wait_for_use(0)

    world.operators[0].stop(grace=0)
    world.api.delete(path_of(world.admit(pod(team, {GPU: 2}))))
    wait_for_use(0)


def test_claims_under_a_team_budget_are_released_too(world, team):
    sibling = world.namespace()
    Dra(world).publish(resource_slice("dra", whole_gpus(8)), *nvidia_classes())
    world.enforce("research", team, sibling, sharedGPUs=4, gpus=2, guaranteedGPUs=2, strict=True)
    for _ in range(5):
        stored = world.admit(claim(team, "", request(NVIDIA, 2)))
        assert "exceeded quota" in world.api.try_create(pod(team, {GPU: 1})).message
        world.api.delete(path_of(stored))
    wait_for("the last release", lambda: not any(used(world.quota(team, "research")).values()))
    writers = world.quota(team, "research")["metadata"]["managedFields"]
    assert any(
        each["manager"] == "gpuquota" and "f:used" in each["fieldsV1"].get("f:status", {}) for each in writers
    )
