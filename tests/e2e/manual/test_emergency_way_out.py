import pytest

from gpuquota.install.coverage import coverage
from gpuquota.install.workload import workload
from gpuquota.model.names import SYSTEM_NAMESPACE
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod, whole_node
from gpuquota.sandbox.processes import wait_for


@pytest.mark.kubernetes("1.30", "1.34")
def test_the_emergency_way_out_lifts_every_limit_and_can_be_undone(world, reader):
    world.api.apply(whole_node("whole"))
    team = reader.namespace("ml-team")
    world.start_operator()
    world.enforce("research", team, gpus=2)
    world.admit(pod(team, {GPU: 2}))
    installed = [*workload(SYSTEM_NAMESPACE), *coverage()]
    world.api.apply(*installed)
    try:
        world.operators[0].stop()  # as scaling the Deployment to 0 would
        reader.follow("Emergency way out")
        assert world.pods(SYSTEM_NAMESPACE) == []
        world.admit(pod(team, {GPU: 4}))
        reader.follow("See what is true", as_shown=True)
        world.admit(pod(team, {mig("1g.10gb"): 1}))

        reader.follow("The way back")
        world.start_operator()
        wait_for(
            "the quota to be in force again", lambda: (world.quota(team, "research") or {}).get("status")
        )
        world.wait_condition("research", "Enforced", "True")
        assert "exceeded" in world.api.try_create(pod(team, {GPU: 1})).message
    finally:
        for each in installed:
            world.api.delete(path_of(each))
