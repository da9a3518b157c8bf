from gpuquota.sandbox.mig_manager import CONFIG, mig_config_map, mig_manager, partitioned_node
from gpuquota.sandbox.objects import deployment, mig
from gpuquota.sandbox.processes import wait_for


def test_the_waiting_pods_are_bound_and_the_node_gets_its_old_layout_back(world, reader):
    def scheduled():
        conditions = (each for pod in world.pods(team) for each in pod["status"].get("conditions", ()))
        return [each["status"] for each in conditions if each["type"] == "PodScheduled"]

    team, config = world.namespace(), mig_config_map(reader.namespace("gpu-operator"), "1g.5gb", 7)
    config["metadata"]["name"] = "custom-mig-parted-config"
    world.api.apply(config, partitioned_node("gpu-1", [{"1g.5gb": 7}] * 3, labels={CONFIG: "all-1g.5gb"}))
    world.api.create(deployment(team, "tune", {mig("3g.20gb"): 1}, 4))
    wait_for("the pods to wait", lambda: scheduled() == ["False"] * 4)

    reader.follow("1. Work out the layout", as_shown=True)
    with mig_manager(world.api, config, {"gpu-1": 3}):
        reader.follow("2. Apply it")
        wait_for("the scheduler", lambda: scheduled() == ["True"] * 4)
        reader.follow("Go back")
    assert world.api.get("/api/v1/nodes/gpu-1")["status"]["allocatable"][mig("1g.5gb")] == "21"
