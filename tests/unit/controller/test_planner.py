import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.controller.reconcilers import planner
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import mig, mig_node, policy
from tests.support.simulation import GPU_KEY, namespace

SLICED, SMALL_KEY = mig_node("sliced", {"1g.10gb": 56}), f"requests.{mig('1g.10gb')}"
TEAM = {"matchLabels": {"team": "a"}}
CLASS_KEY = "gpu.nvidia.com.deviceclass.resource.k8s.io/devices"


def test_a_new_gpu_name_gets_a_key_in_every_quota(cluster):
    cluster.apply(policy("p", "dev", "prod", gpus=2))
    assert cluster.hard("dev", "p") == {GPU_KEY: "2"}
    cluster.apply(SLICED)
    assert cluster.hard("dev", "p") == cluster.hard("prod", "p") == {GPU_KEY: "2", SMALL_KEY: "14"}


def test_a_namespace_has_a_quota_for_as_long_as_it_has_the_label(cluster):
    cluster.apply(policy("p", namespaceSelector=TEAM, gpus=2), namespace("dev", team="a"))
    assert (cluster.hard("dev", "p"), cluster.hard("prod", "p")) == ({GPU_KEY: "2"}, None)
    cluster.apply(namespace("dev"))
    assert cluster.quota("dev", "p") is None


def test_nothing_is_written_while_nodes_cannot_be_read(cluster):
    cluster.apply(policy("p", "dev", gpus=2))
    cluster.api.fault = lambda call: ApiError(403, "forbidden") if call.plural == "nodes" else None
    cluster.api.put(policy("p", "dev", gpus=3))
    assert cluster.quota_writes(20) == []
    assert cluster.reason("p") == "ClusterUnreadable"
    cluster.api.fault = lambda call: None
    cluster.advance(10)
    assert (cluster.hard("dev", "p"), cluster.reason("p")) == ({GPU_KEY: "3"}, "Enforced")


def test_policies_are_served_while_the_crd_of_the_report_is_missing(cluster):
    cluster.api.unserved.add("gpuclusterreports")
    cluster.api.remove("gpuclusterreports", "cluster")
    cluster.start()
    cluster.apply(policy("p", namespaceSelector=TEAM, gpus=2))
    cluster.apply(namespace("new", team="a"))
    assert (cluster.hard("new", "p"), cluster.reason("p")) == ({GPU_KEY: "2"}, "Enforced")
    cluster.api.unserved.clear()
    cluster.advance(15)
    assert cluster.api.stored("gpuclusterreports", "cluster")["status"]["resourceCount"] == 1


@pytest.mark.parametrize("restart", ["never", "after the edit", "around the edit"])
def test_an_invalid_policy_follows_the_cluster_with_its_last_good_spec(cluster, restart):
    cluster.apply(policy("p", namespaceSelector=TEAM, gpus=2), namespace("dev", team="a"))
    if restart == "around the edit":
        cluster.stop()
    cluster.apply(policy("p", "prod", gpus=9, guaranteedGPUs=1))
    if restart != "never":
        cluster.start()
    cluster.apply(SLICED, namespace("new", team="a"))
    assert cluster.hard("dev", "p") == cluster.hard("new", "p") == {GPU_KEY: "2", SMALL_KEY: "14"}
    assert (cluster.quota("prod", "p"), cluster.reason("p")) == (None, "InvalidSpec")
    assert "last good spec" in cluster.condition("p")["message"]


def test_a_stored_spec_that_may_be_out_of_date_never_loosens_a_quota(cluster):
    cluster.apply(policy("p", "dev", gpus=8))
    cluster.api.fault = lambda call: ApiError(500, "no") if call.to_status and not call.dry_run else None
    cluster.apply(policy("p", "dev", gpus=1))
    cluster.stop()
    cluster.api.fault = lambda call: None
    cluster.api.put(policy("p", "dev", guaranteedGPUs=1))
    cluster.start()
    assert (cluster.hard("dev", "p"), cluster.reason("p")) == ({GPU_KEY: "1"}, "InvalidSpec")


def test_a_policy_that_is_created_again_does_not_inherit_the_old_spec(cluster):
    cluster.apply(policy("p", "dev", gpus=2))
    cluster.api.remove("gpuquotapolicies", "p")
    cluster.apply(policy("p", "dev", guaranteedGPUs=1))
    assert cluster.reason("p") == "InvalidSpec"
    assert "lastGoodSpec" not in cluster.status("p")


def test_other_work_goes_on_while_devices_are_weighed(cluster, monkeypatch):
    cluster.apply(policy("p", namespaceSelector=TEAM, gpus=2))
    weigh, in_thread = planner.class_weights, []
    monkeypatch.setattr(
        planner, "class_weights", lambda *args: in_thread.append(cluster.loop.in_thread) or weigh(*args)
    )
    cluster.loop.thread_seconds = 10
    cluster.apply(*devices.nvidia_classes(), devices.resource_slice("n", devices.whole_gpus(2)), seconds=1)
    cluster.apply(namespace("new", team="a"), seconds=1)
    assert cluster.hard("new", "p") == {GPU_KEY: "2"}
    cluster.advance(20)
    assert cluster.hard("new", "p")[CLASS_KEY] == "2"
    assert in_thread == [True]
