from gpuquota.sandbox.objects import GPU, deployment, whole_node
from gpuquota.sandbox.processes import wait_for


def test_a_refused_service_gets_its_pods_through_a_grant(world, reader):
    serving = reader.namespace("serving")
    world.api.apply(whole_node("whole"))
    world.start_operator()
    world.enforce("platform", serving, gpus=4)
    world.api.create(deployment(serving, "chat", {GPU: 1}, 6))

    reader.follow("1. Find the cause", fails=True, as_shown=True)
    reader.follow("2. Grant GPUs for a few hours")
    reader.follow("3. Make the controller try again")
    wait_for("all its pods", lambda: len(world.pods(serving)) == 6)
    assert "not running" not in reader.follow("4. If that did not help")
