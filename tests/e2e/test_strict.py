"""A strict budget is not passed while no operator runs either."""

import itertools

import pytest

from gpuquota.cluster.client import MERGE
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import churning, config_map, holdings
from tests.support.history import used
from tests.support.world import cards

CARDS = f"requests.{GPU}"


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
    with holdings(world.api, team, cards) as held:
        with (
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
        world.fill(team, 8)
    assert held.peak == 8


def test_a_dead_operator_holds_recounts_back_and_strands_nothing(world, team):
    world.enforce("research", team, gpus=2, strict=True)
    quota = path_of(world.quota(team, "research"))
    world.kill(world.operators[0])
    held = world.admit(pod(team, {GPU: 2}))
    lowered = world.api.request("PATCH", f"{quota}/status", {"status": {"used": {CARDS: "1"}}}, MERGE)
    assert "'gpuquota-budget'" in lowered.message and "recount later" in lowered.message
    world.api.delete(path_of(held))
    wait_for("the recount", lambda: used(world.api.get(quota))[CARDS] == 0)
