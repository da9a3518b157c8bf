"""Pods that wait beside free slices of the wrong size."""

import json
import tempfile
from pathlib import Path

from gpuquota.sandbox import objects
from gpuquota.sandbox.mig_manager import CONFIG, mig_config_map, mig_manager, partitioned_node
from gpuquota.sandbox.narrator import Stage
from gpuquota.sandbox.processes import wait_for

NAME = "tuning"
NODE = "layout-node"
CARDS, PODS = 3, 4


def play(stage: Stage) -> None:
    stage.scene("Room, in the wrong shape")
    api, config = stage.cluster.api, mig_config_map(NAME, "1g.5gb", 7)
    stage.cluster.add_namespace(NAME)
    api.apply(config, partitioned_node(NODE, [{"1g.5gb": 7}] * CARDS, labels={CONFIG: "all-1g.5gb"}))
    on_it = {"kubernetes.io/hostname": NODE}
    api.apply(objects.deployment(NAME, "tune", {objects.mig("3g.20gb"): 1}, PODS, nodeSelector=on_it))

    def scheduled() -> list[str]:
        pods = api.items(f"/api/v1/namespaces/{NAME}/pods", labelSelector="app=tune")
        conditions = (each for pod in pods for each in pod["status"].get("conditions", ()))
        return [each["status"] for each in conditions if each["type"] == "PodScheduled"]

    wait_for("the pods to wait", lambda: scheduled() == ["False"] * PODS)
    stage.say(f"{PODS} pods for 3g.20gb wait beside {7 * CARDS} free 1g.5gb.")
    with tempfile.TemporaryDirectory() as folder, mig_manager(api, config, {NODE: CARDS}):
        given = Path(folder, "present.json")
        given.write_text(json.dumps(config))
        stage.gpuquota("layout", "-n", NAME, f"--mig-config={given}", f"--out={folder}")
        stage.say("apply.sh adds the layout, cordons, labels and uncordons. MIG manager is simulated.")
        stage.cluster.shell(Path(folder, "apply.sh").read_text(), Path(folder))
    wait_for("the scheduler", lambda: scheduled() == ["True"] * PODS)
    stage.say(f"The scheduler has bound {scheduled().count('True')} of {PODS}.")
