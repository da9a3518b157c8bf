"""`kubectl delete gpuquotapolicy --cascade=orphan` keeps the quotas, and they go on limiting."""

import pytest

from gpuquota.sandbox.objects import GPU, mig, pod
from gpuquota.sandbox.processes import wait_for
from tests.support import collector
from tests.support.fleet import MIXED_FLEET
from tests.support.history import History
from tests.support.models import CLASSES, H100, fleet, on


def is_refused(world, manifest):
    return "exceeded" in world.api.try_create(manifest).message


@pytest.mark.kubernetes("1.30", "1.34")
def test_orphaned_quotas_go_on_limiting_until_they_are_adopted_or_deleted(world):
    collector.wait_until_it_knows_policies(world.cluster)
    world.api.apply(*MIXED_FLEET)
    teams = {
        name: [world.namespace() for _ in range(count)]
        for name, count in (("each", 6), ("team", 3), ("late", 1))
    }
    specs = {"each": {"gpus": 2}, "team": {"sharedGPUs": 6, "guaranteedGPUs": 2}, "late": {"gpus": 2}}
    everywhere = [name for team in teams.values() for name in team]
    operator = world.start_operator()
    for name, spec in specs.items():
        world.enforce(name, *teams[name], **spec)
    held = {name: world.admit(pod(name, {GPU: 2})) for name in everywhere}

    with History(world.api) as history:
        world.cluster.kubectl("delete", "gpuquotapolicy", "each", "team", "--cascade=orphan")
        world.enforce("later", world.namespace(), gpus=1)  # the operator has dealt with the deletions by then
        for name in (teams["each"][0], teams["team"][0]):  # what is freed comes back
            world.api.delete(f"/api/v1/namespaces/{name}/pods/{held[name]['metadata']['name']}")
            world.admit(pod(name, {GPU: 2}))
        world.kill(operator)
        world.cluster.kubectl("delete", "gpuquotapolicy", "late", "--cascade=orphan")
        for policy, team in teams.items():
            for name in team:
                assert "ownerReferences" not in world.quota(name, policy)["metadata"]
                assert is_refused(
                    world, pod(name, {mig("1g.10gb"): 1})
                )  # its key has room, and the budget has none

        world.start_operator()
        world.enforce("each", *teams["each"], gpus=3)
        history.catch_up()
    assert history.lost() == []
    world.admit(pod(teams["each"][0], {GPU: 1}))
    assert is_refused(world, pod(teams["late"][0], {GPU: 1}))

    world.cluster.kubectl("delete", "resourcequota", "-A", "-l", "gpuquota.dev/policy=team")
    world.admit(pod(teams["team"][0], {GPU: 8}))
    world.cluster.kubectl("delete", "gpuquotapolicy", "each")
    wait_for("the adopted quotas to go", lambda: not any(world.quota(name, "each") for name in teams["each"]))


@pytest.mark.usefixtures("clean_classes")
def test_an_orphaned_cap_on_a_model_still_admits_what_fits_and_no_more(world):
    collector.wait_until_it_knows_policies(world.cluster)
    world.api.apply(*fleet())
    team = world.namespace()
    world.start_operator()
    world.enforce("capped", team, gpus=8, models=[{"name": "h100", "gpus": 2}])
    world.cluster.kubectl("delete", "gpuquotapolicy", "capped", "--cascade=orphan")
    # Another model's twin comes and goes, so the operator has had its turn at removing twins.
    world.enforce("later", world.namespace(), gpus=8, models=[{"name": "l4", "gpus": 1}])
    world.cluster.kubectl("delete", "gpuquotapolicy", "later")
    wait_for("the other twin to go", lambda: not world.api.find(f"{CLASSES}/gpuquota.l4"))
    world.admit(pod(team, {GPU: 2}, **on(H100, "h100")))
    assert is_refused(world, pod(team, {GPU: 1}, **on(H100, "h100")))
