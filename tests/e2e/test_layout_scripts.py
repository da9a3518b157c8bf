"""apply.sh and undo.sh, run with kubectl beside a simulated MIG manager and GPU Operator."""

import json
import threading
from contextlib import contextmanager

import pytest
import yaml

from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.binaries import SandboxError
from gpuquota.sandbox.mig_manager import CONFIG, MANAGER, mig_config_map, mig_manager, partitioned_node
from gpuquota.sandbox.processes import wait_for
from tests.support.mig import generated_layouts

DEFAULT, COPY = "default-mig-parted-config", "gpuquota-mig-parted-config"
POLICY = "/apis/nvidia.com/v1/clusterpolicies/cluster-policy"
SMALL, LARGE = objects.mig("1g.5gb"), objects.mig("3g.20gb")


class Change:
    """One node of seven small instances, and a pod that waits for a large one."""

    def __init__(self, world, folder):
        self.world, self.api, self.folder, self.namespace = world, world.api, folder, world.namespace()
        self.config = mig_config_map(self.namespace, "1g.5gb", 7)
        self.api.apply(partitioned_node("a", [{"1g.5gb": 7}], labels={CONFIG: "all-1g.5gb"}))
        waiting = path_of(self.api.create(objects.pod(world.namespace(), {LARGE: 1})))
        wait_for("the pod to wait", lambda: self.api.get(waiting)["status"].get("conditions"))
        self._waiting = waiting

    def write(self, given):
        (self.folder / "given.json").write_text(json.dumps(given))
        done = self.world.cli("layout", "--mig-config", self.folder / "given.json", "--out", self.folder)
        assert "wrote" in done.stderr, done.stderr
        self.api.delete(self._waiting)  # no controller owns it, so it would stop the drain

    def run(self, script):
        self.world.cluster.shell(f"sh {script}", self.folder)

    def node(self):
        """What it offers, and whether it is cordoned."""
        node = self.api.get("/api/v1/nodes/a")
        offers = [
            name for name, count in node["status"]["allocatable"].items() if "/" in name and count != "0"
        ]
        return offers, node["spec"].get("unschedulable", False)


@pytest.fixture
def change(world, tmp_path):
    return Change(world, tmp_path)


def test_a_failed_layout_stops_the_script_at_once_and_both_a_second_run_and_the_way_back_work(change):
    change.api.apply(change.config)
    change.write(change.config)
    good = (change.folder / "mig-config.yaml").read_text()
    with mig_manager(change.api, change.config, {"a": 1}):
        for then, script, offers in (("undo", "undo.sh", SMALL), ("retry", "apply.sh", LARGE)):
            # Without the new layout.
            (change.folder / "mig-config.yaml").write_text(json.dumps(change.config))
            with pytest.raises(SandboxError, match=r"(?s)has failed on a.*a is still cordoned.*undo.sh"):
                change.run("apply.sh")
            assert change.node() == ([SMALL], True)
            (change.folder / "mig-config.yaml").write_text(good)
            change.run(script)
            assert change.node() == ([offers], False), then


@contextmanager
def gpu_operator(api, namespace, name):
    """It mounts the ConfigMap that the ClusterPolicy names, a moment later."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "clusterpolicies.nvidia.com"},
        "spec": {
            "group": "nvidia.com",
            "scope": "Cluster",
            "names": {"kind": "ClusterPolicy", "plural": "clusterpolicies"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    policy = {
        "apiVersion": "nvidia.com/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": "cluster-policy"},
        "spec": {"migManager": {"config": {"name": name}} if name else {}},
    }
    api.apply(crd)
    wait_for("the ClusterPolicy", lambda: api.request("POST", POLICY.rpartition("/")[0], policy).ok)
    stop = threading.Event()

    def run():
        while not stop.wait(0.5):
            volume = {"name": "mig-parted-config", "configMap": {"name": named(api) or DEFAULT}}
            path = f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{MANAGER}"
            api.patch(path, {"spec": {"template": {"spec": {"volumes": [volume]}}}})

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        api.delete(POLICY)


def named(api):
    return api.get(POLICY)["spec"]["migManager"].get("config", {}).get("name")


@pytest.mark.parametrize(("before", "generated"), [(None, True), (None, False), (DEFAULT, False)])
def test_the_way_back_gives_the_clusterpolicy_the_name_that_it_had_or_none(change, before, generated):
    api, default = change.api, change.config
    default["metadata"]["name"] = DEFAULT
    api.apply(default)
    record = generated_layouts("a", change.namespace, {"1g.5gb": 7})
    change.write(record if generated else default)
    with mig_manager(api, default, {"a": 1}), gpu_operator(api, change.namespace, before):
        if not (generated or before):
            api.apply(record)
            with pytest.raises(SandboxError, match="generates its own layouts"):
                change.run("apply.sh")
            assert named(api) is None and change.node() == ([SMALL], False)
            api.delete(path_of(record))
        change.run("apply.sh")
        assert named(api) == COPY and change.node() == ([LARGE], False)
        layouts = api.get(f"/api/v1/namespaces/{change.namespace}/configmaps/{COPY}")["data"]["config.yaml"]
        assert "all-1g.5gb" in yaml.safe_load(layouts)["mig-configs"]
        if generated:
            change.run("apply.sh")
        change.run("undo.sh")
        assert named(api) == before and change.node() == ([SMALL], False)
        assert not api.get(POLICY)["metadata"].get("annotations")
