"""The fleet's hours, and those that nobody held."""

from gpuquota.cluster.client import ApiError
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import A100, GPU, mig_node, policy, sliced_node, whole_node
from tests.support.metering import H100, hold_for, reported
from tests.support.simulation import namespace

HOUR = 3600
FIGURES = ("gpuHours", "heldGPUHours", "unheldGPUHours", "unknownGPUHours")


def fleet(cluster, since, hours):
    cluster.advance_to(since + hours * HOUR)
    found = reported(cluster, "namespace", span=(since, since + hours * HOUR))["fleet"]
    return found and {each["model"]: tuple(each[key] for key in FIGURES) for each in found["models"]}


def test_each_card_counts_once_for_as_long_as_it_is_there_however_it_is_offered(metered):
    start = metered.now
    metered.api.put(mig_node("mig", {"1g.10gb": 7, "3g.40gb": 2}), sliced_node("sliced", 4, 3, "Tesla-T4"))
    metered.api.put(devices.resource_slice("whole", devices.whole_gpus(8, "whole", "NVIDIA H100 PCIe")))
    metered.api.put(devices.resource_slice("dra", devices.whole_gpus(3, "dra", "NVIDIA L4")))
    hold_for(metered, HOUR, "prod", {GPU: 6})
    metered.api.remove("nodes", "sliced")
    assert fleet(metered, start, 2) == {
        A100: (4, 0, 4, 0),
        H100: (16, 6, 10, 0),
        "NVIDIA-L4": (6, 0, 6, 0),
        "Tesla-T4": (4, 0, 4, 0),
    }


def test_what_was_not_seen_to_be_held_in_a_gap_is_unknown_and_not_unheld(metered):
    start, _ = metered.now, metered.run_pod(limits={GPU: 2})
    metered.advance(HOUR)
    metered.leader.stop()
    metered.advance(HOUR // 2)
    metered.create(whole_node("new", product="Tesla-T4"))
    metered.advance(HOUR // 2)
    metered.leader = metered.start()
    assert fleet(metered, start, 3) == {H100: (24, 6, 12, 6), "Tesla-T4": (12, 0, 8, 4)}


def test_while_nodes_cannot_be_watched_the_fleet_is_unknown(metered):
    start = metered.now
    metered.api.fault = lambda call: call.plural == "nodes" and ApiError(403, "forbidden")
    metered.api.put(namespace("wakes-the-watches"))
    assert fleet(metered, start, 1) is None
    metered.api.fault = lambda _call: None
    assert fleet(metered, start + 2 * HOUR, 1) == {H100: (8, 0, 8, 0)}


def test_the_fleet_names_a_model_by_the_label_that_a_policy_goes_by(metered):
    node = whole_node("whole", product=H100)
    node["metadata"]["labels"]["example.com/card"] = "big"
    metered.api.put(node)
    metered.create(policy("p", "dev", gpus=9, models=[{"name": "big"}], modelLabel="example.com/card"))
    metered.advance(2)
    start, _ = metered.now, metered.run_pod()
    assert fleet(metered, start, 1) == {"big": (8, 1, 7, 0)}


def test_more_held_than_there_is_shows_as_such_and_a_tenant_sees_no_fleet(metered):
    start = metered.now
    hold_for(metered, HOUR, limits={GPU: 9})
    assert fleet(metered, start, 1) == {H100: (8, 9, -1, 0)}
    assert f"More of {H100} was held than the fleet had" in str(
        reported(metered, "model", span=(start, start + HOUR))
    )
    assert reported(metered, "model", inside="dev")["fleet"] is None
    assert metered.api.stored("gpustatements", "hours-by-label", "dev") is None
