"""Advice carried out as it is printed, with kubectl, on simulated nodes and the real scheduler."""

import json
import time

from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.exporter import SimulatedDevice
from gpuquota.sandbox.mig_manager import A100_40GB, CONFIG, mig_config_map, mig_manager, partitioned_node
from gpuquota.sandbox.objects import GPU, deployment, mig
from gpuquota.sandbox.processes import wait_for
from tests.support.telemetry import report, save, scrapes

SMALL, SEVEN = {"1g.5gb": 7}, {CONFIG: "all-1g.5gb"}


def offers(world):
    nodes = world.api.items("/api/v1/nodes")
    return {
        node["metadata"]["name"]: {
            name: n for name, n in node["status"]["allocatable"].items() if "/" in name and n != "0"
        }
        for node in nodes
    }


def test_the_scheduler_binds_every_pod_that_was_promised_and_the_way_back_restores_the_nodes(world, tmp_path):
    free, budgeted = world.namespace(), world.namespace()
    config = mig_config_map(world.namespace(), "1g.5gb", 7)
    cards = {"busy": 2, "whole": 3, "single": 2, "tainted": 1}
    world.api.apply(
        config,
        partitioned_node("busy", [SMALL] * 2, labels=SEVEN | {"zone": "a"}, cpu=12),
        partitioned_node("whole", [{}] * 3, labels={"zone": "b"}),
        partitioned_node("single", [SMALL] * 2, strategy="single", labels=SEVEN),
        partitioned_node("tainted", [SMALL], labels=SEVEN)
        | {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}},
    )
    before = offers(world)
    world.start_operator("--findings-settle=1s")
    world.enforce("research", budgeted, gpus=1)
    in_a, in_b = ({"nodeSelector": {"zone": zone}} for zone in "ab")
    world.api.apply(
        deployment(free, "serve", {mig("1g.5gb"): 1}, 2, **in_a),
        deployment(free, "dns", {"cpu": 2}, 1, **in_a),
        deployment(free, "train", {mig("3g.20gb"): 1, "cpu": 4}, 3, **in_a),  # CPU is left for two
        deployment(free, "select", {GPU: 1}, 2, nodeSelector={f"{GPU}.product": f"{A100_40GB}-MIG-4g.20gb"}),
        deployment(free, "lost", {mig("3g.20gb"): 1}, 1, nodeSelector={"zone": "none"}),
        deployment(budgeted, "tune", {mig("2g.10gb"): 1}, 9, **in_b),  # refused: the name has no key yet
    )

    def pods(bound=True):
        every = (
            pod for name in (free, budgeted) for pod in world.pods(name) if pod["status"].get("conditions")
        )
        return sorted(
            pod["metadata"]["labels"]["app"] for pod in every if ("nodeName" in pod["spec"]) == bound
        )

    def recorded():
        findings = world.report().get("findings") or []
        return sorted(each["object"].split("-")[0] for each in findings if each["code"] == "LayoutMismatch")

    wait_for("the pods", lambda: (len(pods()), len(pods(bound=False))) == (3, 6))
    wait_for("the operator's findings", lambda: recorded() == ["Pod/select", "Pod/train"])
    assert "gpuquota layout" in " ".join(world.cli("why", "deploy/train", "-n", free).stdout.split())
    assert world.cli("audit", "-n", free, "--settle=0s", "-o", "json").stdout.count('"LayoutMismatch"') == 2
    bystander = world.api.items(f"/api/v1/namespaces/{free}/pods", labelSelector="app=dns")

    (tmp_path / "given.json").write_text(json.dumps(world.api.get(path_of(config))))
    done = world.cli(
        "layout", "--max-moves=2", "--mig-config", tmp_path / "given.json", "--out", tmp_path, "-o", "json"
    )
    data = json.loads(done.stdout)
    assert (data["pending"], data["served"], data["moves"], data["optimal"]) == (8, 7, 2, True)
    assert [each["node"] for each in data["changes"]] == ["busy", "single", "whole"]
    assert offers(world) == before

    with mig_manager(world.api, config, cards):
        world.cluster.shell((tmp_path / "apply.sh").read_text(), tmp_path)
        # Its ReplicaSet has backed off by now, and tries again at once when it is touched.
        world.api.patch(f"/apis/apps/v1/namespaces/{budgeted}/deployments/tune", {"spec": {"replicas": 10}})
        promised = ["dns", *["select"] * 2, *["serve"] * 2, *["train"] * 2, *["tune"] * 3]
        wait_for("every promised pod to be bound", lambda: pods() == promised, timeout=120)
        assert world.api.items(f"/api/v1/namespaces/{free}/pods", labelSelector="app=dns") == bystander
        wait_for("the findings to go", lambda: not recorded())

        world.cluster.shell((tmp_path / "undo.sh").read_text(), tmp_path)
    assert offers(world) == before
    assert not any(each["spec"].get("unschedulable") for each in world.api.items("/api/v1/nodes"))


def test_an_idle_workloads_command_frees_its_gpus_and_its_undo_brings_the_pods_back(world, tmp_path):
    name = world.namespace()
    world.api.apply(objects.whole_node("whole"))
    stateful, daemon = (deployment(name, each, {GPU: 1}, 1) for each in ("stateful", "daemon"))
    del daemon["spec"]["replicas"]
    others = [stateful | {"kind": "StatefulSet"}, daemon | {"kind": "DaemonSet"}]
    world.api.apply(deployment(name, "serve", {GPU: 1}, 2), objects.job(name, "batch", {GPU: 1}), *others)
    world.api.create(objects.pod(name, {GPU: 1}, "bare"))

    def running():
        return [each["metadata"]["name"] for each in world.pods(name) if each["spec"].get("nodeName")]

    wait_for("the pods", lambda: len(running()) == 6)
    cards = [SimulatedDevice("whole", card, 0.0, f"{name}/{pod}") for card, pod in enumerate(running())]
    objects_read = world.cluster.kubectl("get", "-n", name, "pods,deploy,rs,sts,ds,jobs", "-o", "json")
    hours_later = scrapes(end=time.time() + 6 * 3600, every=300)
    idle = report("-f", save(tmp_path / "dcgm.prom", cards, hours_later), "-f", "-", stdin=objects_read)[
        "idle"
    ]
    for key, count in (("stop", 0), ("undo", 6)):
        world.cluster.shell("\n".join(dict.fromkeys(each for row in idle for each in row[key])), tmp_path)
        wait_for(f"{count} pods after {key}", lambda count=count: len(running()) == count)
    for each in others:
        world.api.delete(path_of(each))
