"""Every promise here holds for saved scrapes and for a real Prometheus alike."""

import csv
import io
import itertools
import math
import time
from dataclasses import replace
from html.parser import HTMLParser

import pytest
import yaml
from pytest import approx

from gpuquota.model.meta import format_time
from gpuquota.sandbox import devices as dra
from gpuquota.sandbox import objects
from gpuquota.sandbox.exporter import SimulatedDevice as Device
from gpuquota.sandbox.prometheus import prometheus
from gpuquota.usage import dcgm
from tests.support.telemetry import (
    HOUR,
    by,
    dump,
    flagged,
    lower_cased,
    reader,
    renamed,
    report,
    save,
    scrapes,
    usage,
)

A100_40 = "NVIDIA A100-SXM4-40GB"
GIB = 1024
ENGINE, UTIL = dcgm.ENGINE.name, dcgm.UTIL.name
_clusters = itertools.count()


@pytest.fixture(scope="module")
def server():
    with prometheus() as running:
        yield running


@pytest.fixture(params=["files", "prometheus"])
def source(request, tmp_path):
    """Stores telemetry, and returns the flags that read it. A label keeps each test's series apart."""

    def store(devices, *known, hours=5, every=60, window="4h", cluster=None):
        cluster, moments = cluster or str(next(_clusters)), scrapes(hours, every)

        def read(moment):
            return (
                (name, labels | {"cluster": cluster}, value)
                for name, labels, value in reader(devices)(moment)
            )

        flags = ["-f", dump(tmp_path / "objects.json", *known), "--prometheus-filter", f"cluster={cluster}"]
        flags += ["--window", window] if window else []
        if request.param == "files":
            return [*flags, "-f", save(tmp_path / "scrapes.prom", read, moments)]
        server = request.getfixturevalue("server")
        server.backfill(read, moments)
        return [*flags, "--prometheus-url", server.url]

    return store


def ago(hours):
    return time.time() - hours * HOUR


def half_busy_card(card=0, node="a"):
    loads = [("2g.10gb", 0.6), *(("1g.5gb", load) for load in (0.9, 0.4, 0.2, 0.7, 0.1))]
    return [
        Device(node, card, load, f"ml/p{card}-{number}", profile, number + 1, A100_40)
        for number, (profile, load) in enumerate(loads)
    ]


def placed(name, limits, node="a", hours=9, **metadata):
    pod = objects.pod("ml", limits, name, nodeName=node)
    pod["metadata"] |= metadata
    return pod | {"status": {"phase": "Running", "startTime": format_time(ago(hours))}}


def test_a_mig_card_is_its_instances_weighted_by_their_slices(source):
    quarters = [
        Device("b", 0, 0.8, "ml/q", "2g.12gb", 1, "NVIDIA A30"),
        Device("b", 0, 0.4, "", "1g.6gb", 2, "NVIDIA A30"),
    ]
    cards = by(report(*source(half_busy_card() + quarters))["gpus"], "node")
    assert cards["a"]["utilisation"] == 0.5
    assert cards["b"]["utilisation"] == approx(0.8 / 2 + 0.4 / 4)  # the last quarter is in no instance
    assert (cards["a"]["slices"], cards["b"]["slices"], cards["a"]["peak"]) == (7, 4, 0.9)


def test_a_node_averages_its_mig_and_its_whole_cards(source):
    whole = [Device("a", card, load) for card, load in ((4, 1.0), (5, 0.8), (6, 0.0))]
    older = Device("a", 7, None, metrics={UTIL: 60})
    data = report(*source([each for card in range(4) for each in half_busy_card(card)] + whole + [older]))
    (node,) = data["nodes"]
    assert (node["cards"], node["utilisation"]) == (8, approx((4 * 0.5 + 1.0 + 0.8 + 0 + 0.6) / 8))
    assert data["cluster"]["utilisation"] == node["utilisation"]


def test_a_claim_is_oversized_only_if_its_peak_memory_is_far_below_it(source):
    def claim(name, instance, used):
        return Device("a", instance, 0.5, f"ml/{name}", "3g.20gb", 1, A100_40, used, 20 * GIB)

    spike = replace(claim("spike", 2, None), metrics={
        dcgm.MEMORY_USED.name: lambda moment: 19 * GIB if ago(1.03) < moment < ago(1) else GIB,
        dcgm.MEMORY_FREE.name: lambda moment: GIB if ago(1.03) < moment < ago(1) else 19 * GIB,
    })  # fmt: skip
    loading = replace(claim("loading", 3, GIB), since=ago(0.05))
    offers = objects.mig_node("b", {"1g.5gb": 1, "1g.10gb": 1, "4g.20gb": 1}, "NVIDIA-A100-SXM4-40GB")
    data = report(*source([claim("small", 0, 5 * GIB), claim("snug", 1, 19 * GIB), spike, loading], offers))
    found = flagged(data, "OversizedClaim")
    assert list(found) == ["small"]
    assert "holds 20 GiB" in found["small"]["message"] and "5 GiB at peak" in found["small"]["message"]
    assert found["small"]["fix"].startswith("1g.10gb is the smallest")


def test_only_a_pod_known_to_be_idle_throughout_is_reported(source):
    one_scrape = int(ago(2))
    cards = {
        "idle": Device("a", 0, 0.01),
        "hourly": Device("a", 1, lambda moment: 0.9 if moment % HOUR < 300 else 0.0),
        "blip": Device("a", 2, lambda moment: 0.9 if one_scrape <= moment < one_scrape + 60 else 0.0),
        "young": Device("a", 3, 0.0, since=ago(0.2)),
        "nearly-old": Device("a", 4, 0.0, since=ago(3.75)),
        "no-activity": Device("a", 5, None, memory_used=70_000),
        "patchy": Device("a", 6, lambda moment: None if ago(3) < moment < ago(1) else 0.0),
        "gone": Device("a", 7, 0.0, until=ago(0.15)),
        "recreated": Device("a", 8, 0.0),
        "silenced": Device("a", 9, 0.0),
    }
    one = {objects.GPU: 1}
    replica_set = objects.deployment("ml", "lab-1", one, 1) | {"kind": "ReplicaSet"}
    replica_set["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "lab", "controller": True}]
    known = [
        replica_set,
        placed("idle", one, ownerReferences=[{"kind": "ReplicaSet", "name": "lab-1", "controller": True}]),
        placed("recreated", one, hours=0.1),
        placed("silenced", one, annotations={"gpuquota.dev/ignore-findings": "IdleAllocation"}),
        placed("unseen", {objects.GPU: 2}),
    ]
    data = report(*source([replace(card, pod=f"ml/{name}") for name, card in cards.items()], *known))
    found, pods = flagged(data, "IdleAllocation"), by(data["pods"], "pod")
    assert list(found) == ["idle"]
    assert "Deployment/lab" in found["idle"]["message"]
    assert pods["hourly"]["utilisation"] == approx(0.9 / 12, abs=0.002)
    assert pods["patchy"]["utilisation"] == 0
    for name, hours in (("no-activity", 4), ("unseen", 8)):
        assert (pods[name]["utilisation"], pods[name]["idleGPUHours"], pods[name]["coverage"]) == (
            None,
            None,
            0,
        )
        assert pods[name]["unknownGPUHours"] == approx(hours)


def test_the_idle_window_is_apart_from_the_window_of_the_averages(source):
    cards = [
        Device("a", 0, lambda moment: float(moment < ago(2)), "ml/stopped"),
        Device("a", 1, 1.0, "ml/stopped"),
    ]
    flags = source(cards)
    assert not flagged(report(*flags), "IdleAllocation")
    (finding,) = flagged(report(*flags, "--idle-after", "1h"), "IdleAllocation").values()
    assert "1 of its 2 devices" in finding["message"]


def test_a_card_counts_once_however_often_it_is_scraped_or_shared(source):
    twice = [Device("a", 0, 0.8, "ml/solo", labels={"job": job}) for job in ("one", "two")]
    twice[1].labels |= {
        "exported_namespace": "ml",
        "exported_pod": "solo",
        "namespace": "gpu",
        "pod": "metrics-x",
    }

    def load(moment):
        return float(moment > ago(2))

    sliced = [
        Device("a", 1, load, f"team/t{n}", since=ago(2 if n else 9), labels={"vgpu": str(n)})
        for n in range(4)
    ]
    # Each pod's own figure, beside the card's.
    split = [Device("a", 2, None, f"own/o{n}", labels={"vgpu": str(n)}, metrics={UTIL: 30}) for n in range(2)]
    data = report(*source([*twice, *sliced, *split, Device("a", 2, None, metrics={UTIL: 60})]))
    assert [card["utilisation"] for card in data["gpus"]] == approx([0.8, 0.5, 0.6], abs=0.02)
    held = {row["namespace"]: row["allocatedGPUs"] for row in data["namespaces"]}
    assert held == approx({"ml": 1, "team": 1, "own": 1})


def test_a_time_slice_is_not_a_whole_card_because_the_exporter_names_one_pod(source):
    known = [objects.sliced_node("a", 1, 4), *(placed(f"p{n}", {objects.GPU: 1}) for n in range(4))]
    data = report(*source([Device("a", 0, 0.8, "ml/p0", memory_used=GIB)], *known))
    (namespace,) = data["namespaces"]
    assert (namespace["allocatedGPUs"], namespace["coverage"]) == approx((1, 0.25))
    assert not data["findings"]


def test_without_attribution_a_namespace_is_unknown_and_not_empty(source):
    flags = source([Device("a", 0, 0.8)], objects.policy("research", "ml", gpus=2))
    data = report(*flags)
    assert (data["namespaces"][0]["allocatedGPUs"], data["cluster"]["allocated"]["idleGPUHours"]) == (
        None,
        None,
    )
    assert data["cluster"]["unattributedGPUs"] == approx(0.8)
    assert "unknown" in usage(*flags).stdout and "unknown" in usage(*flags, "-o", "html").stdout


def test_the_exporter_is_never_taken_for_the_workload(source):
    own = {"namespace": "gpu-operator", "pod": "metrics-abc"}
    cards = [
        Device("a", 0, 0.0, labels=own | {"exported_namespace": "ml", "exported_pod": "real"}),
        Device("a", 1, 0.0, labels=own),
        Device("b", 0, 0.0, "gpu-operator/nvidia-dcgm-exporter-x"),
        Device("c", 0, 0.0, labels={"pod_namespace": "old", "pod_name": "legacy"}),
    ]
    data = report(*source(cards))
    assert [(row["namespace"], row["pod"]) for row in data["pods"]] == [("ml", "real"), ("old", "legacy")]


@pytest.mark.parametrize("sentinel", [2147483634, 140737488355328, 9223372036854775794, math.nan])
def test_sentinels_are_dropped_and_the_samples_beside_them_kept(source, sentinel):
    def sometimes(value):
        return lambda moment: sentinel if ago(2.02) < moment < ago(2) else value

    blank = dict.fromkeys(
        [ENGINE, UTIL, "DCGM_FI_DEV_GPU_TEMP", "DCGM_FI_DEV_ROW_REMAP_FAILURE", dcgm.XID.name], sentinel
    )
    cards = [
        Device("a", 0, sometimes(0.4), "ml/flaky", metrics={dcgm.MEMORY_USED.name: sometimes(70_000)}),
        Device("a", 1, None, "ml/blank", metrics=blank),
        Device("a", 2, None, "ml/fallback", metrics={ENGINE: sentinel, UTIL: 30}),
    ]
    data = report(*source(cards), "--step", "45s" if sentinel > 1e18 else "150s")
    assert [(each["utilisation"], each["peak"]) for each in data["gpus"]] == [
        (0.4, 0.4),
        (None, None),
        (0.3, 0.3),
    ]
    assert by(data["pods"], "pod")["flaky"]["memoryPeakMiB"] == 70_000
    assert not data["findings"]


def test_a_false_zero_under_mig_is_not_idleness(source):
    unprofiled = Device("a", 0, None, "ml/busy", "3g.40gb", 1, metrics={UTIL: 0})
    parent = Device("b", 0, None, metrics={UTIL: 0})
    data = report(*source([unprofiled, parent, *half_busy_card(node="b")]))
    assert [card["utilisation"] for card in data["gpus"]] == [None, 0.5]
    assert not data["findings"]
    assert any(ENGINE in note for note in data["notes"])


def test_a_card_that_is_partitioned_anew_is_still_one_card(source):
    after = [replace(each, since=ago(2)) for each in half_busy_card()]
    data = report(*source([Device("a", 0, 1.0, "ml/whole", model=A100_40, until=ago(2)), *after]))
    assert data["gpus"][0]["utilisation"] == approx(0.75, abs=0.01)
    assert data["cluster"]["fleetGPUHours"] == approx(4, abs=0.05)


def test_hours_and_money_are_weighted_by_share_and_roll_up_to_the_policy(source):
    cards = [
        Device("a", 0, 0.5, "ml/part", "3g.40gb", 1, metrics={dcgm.SM.name: 1.3}),
        Device("b", 0, 0.25, "ml/brief", model="NVIDIA A10", since=ago(3), until=ago(1)),
        Device("c", 0, 0.0, "other/dear", model="NVIDIA H200"),
    ]
    flags = source(cards, objects.policy("research", "ml", "quiet", gpus=2))
    data = report(*flags, "--price", "A100=7", "--price", "A10=1")
    namespaces, (policy,) = by(data["namespaces"], "namespace"), data["policies"]
    expected = {"allocatedGPUHours": 12 / 7 + 2, "usedGPUHours": 6 / 7 + 0.5, "idleGPUHours": 6 / 7 + 1.5}
    expected |= {"allocatedCost": 14, "idleCost": 7.5, "smActivity": 1}
    for row in (namespaces["ml"], policy):
        assert {key: row[key] for key in expected} == approx(expected, abs=0.05)
    assert (namespaces["ml"]["budget"], policy["budget"], namespaces["quiet"]["allocatedGPUs"]) == (2, 4, 0)
    assert namespaces["other"]["idleCost"] is None
    assert any("H200" in note for note in data["notes"])


def test_hardware_faults_are_reported_and_an_applications_are_not(source):
    def counter(rate):
        return lambda moment: (moment - ago(9)) * 1e9 * rate

    signs = {
        "xid": {dcgm.XID.name: lambda moment: 79 if moment > ago(1) else 109},
        "ecc": {"DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": 2},
        "remap": {"DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": lambda moment: 1 + (moment > ago(1))},
        "heat": {"DCGM_FI_DEV_THERMAL_VIOLATION": counter(0.1)},
        "power": {"DCGM_FI_DEV_POWER_VIOLATION": counter(0.5)},
        "hot": {"DCGM_FI_DEV_GPU_TEMP": 93},
        "healthy": {
            dcgm.XID.name: 31,
            "DCGM_FI_DEV_GPU_TEMP": 80,
            "DCGM_FI_DEV_POWER_VIOLATION": counter(0.05),
            "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": 1,
        },
    }
    # A card that fell off the bus reports no activity.
    cards = [
        Device(node, 0, None if node == "xid" else 0.5, metrics=metrics) for node, metrics in signs.items()
    ]
    flags = source(cards, dra.resource_slice("xid", dra.whole_gpus(2, "simulated-xid")))
    found = flagged(report(*flags), "DeviceUnhealthy")
    assert {node: each["severity"] for node, each in found.items()} == {
        **dict.fromkeys(["xid", "ecc", "remap"], "error"),
        **dict.fromkeys(["heat", "power", "hot"], "warning"),
    }
    rule = yaml.safe_load(found["xid"]["fix"].partition("\n")[2])
    assert rule["spec"]["deviceSelector"] == {"driver": "gpu.nvidia.com", "pool": "xid", "device": "gpu-0"}
    assert (usage(*flags).exit_code, usage(*flags, "--fail-on", "never").exit_code) == (1, 0)


SPELLINGS = {
    "new": lambda samples, _: renamed(samples),
    "both": lambda samples, _: [*samples, *renamed(samples)],
    "upgraded": lambda samples, late: renamed(samples) if late else samples,
    "lower": lambda samples, late: lower_cased(renamed(samples) if late else samples),
    "odd case": lambda samples, _: ((name.title(), *rest) for name, *rest in renamed(samples)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_report_is_the_same_under_any_names(source, spelling):
    start, upgrade = ago(9), ago(2)
    signs = {
        "DCGM_FI_DEV_XID_ERRORS": 79,
        "DCGM_FI_DEV_ROW_REMAP_FAILURE": 1,
        "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS": lambda moment: 1 + (moment > upgrade + HOUR),
        "DCGM_FI_DEV_THERMAL_VIOLATION": lambda moment: (moment - start) * 1e8,
        "DCGM_FI_DEV_POWER_VIOLATION": lambda moment: (moment - start) * 1e8,
        "DCGM_FI_DEV_GPU_TEMP": 93,
        "DCGM_FI_DEV_MEMORY_TEMP": 96,
    }
    cards = [
        Device("a", 0, 0.6, "ml/mig", "3g.40gb", 1, memory_used=GIB, metrics={dcgm.SM.name: 0.3, UTIL: 0}),
        Device("a", 1, None, "ml/old", metrics={UTIL: lambda moment: 20 if moment > upgrade else 80}),
        Device("a", 2, 0.0, "ml/idle", memory_used=100, metrics=signs),
    ]

    def respelt(moment):
        return SPELLINGS[spelling](list(reader(cards)(moment)), moment > upgrade)

    data = report(*source(respelt, every=120))
    pods = by(data["pods"], "pod")
    keys = ("allocatedGPUs", "utilisation", "peak", "smActivity", "memoryPeakMiB")
    assert [pods["mig"][key] for key in keys] == approx([3 / 7, 0.6, 0.6, 0.3, GIB], abs=0.01)
    assert [pods["old"][key] for key in keys[:3]] == approx([1, 0.5, 0.8], abs=0.02)
    assert (pods["idle"]["memoryMiB"], list(flagged(data, "IdleAllocation"))) == (81_000, ["idle"])
    assert [(each["node"], each["model"]) for each in data["gpus"]] == [("a", cards[0].model)] * 3
    message = flagged(data, "DeviceUnhealthy")["a"]["message"]
    assert message.count(" and ") == 5 and "by power" not in message


@pytest.mark.parametrize("true_ratios", [0, 1, 4])
def test_a_percentage_under_the_ratios_name_is_told_by_its_node(source, true_ratios):
    loads = [("a", 60), ("a", 1), *(("b", 1) for _ in range(true_ratios))]
    cards = [
        Device(node, card, None, f"ml/p{card}", metrics={dcgm.UTIL.renamed: load})
        for card, (node, load) in enumerate(loads)
    ]
    data = report(*source(cards, every=240))
    assert [each["utilisation"] for each in data["gpus"]] == approx([0.6, 0.01, *[1] * true_ratios])
    assert list(flagged(data, "IdleAllocation")) == ["p1"]


def test_no_pod_is_idle_while_another_metric_says_that_it_is_busy(source):
    cards = {
        "idle": Device("a", 0, 0.0, metrics={UTIL: 2, dcgm.SM.name: 140737488355328}),
        "stuck": Device("a", 1, 0.0, metrics={UTIL: 90}),
        "stuck-later": Device("a", 2, lambda moment: 0.9 * (moment < ago(3)), metrics={UTIL: 90}),
        "video": Device("a", 3, 0.0, metrics={"DCGM_FI_DEV_DEC_UTIL_RATIO": 0.7}),
        "mig": Device("a", 4, 0.0, "", "3g.40gb", 1, metrics={dcgm.SM.name: 0.5}),
    }
    flags = source([replace(card, pod=f"ml/{name}") for name, card in cards.items()], every=120)
    for idle_after in ("4h", "2h"):
        data = report(*flags, "--idle-after", idle_after)
        assert list(flagged(data, "IdleAllocation")) == ["idle"]
        assert by(data["pods"], "pod")["stuck"]["utilisation"] == data["gpus"][1]["utilisation"] == 0.9
        assert sum("disagree" in note for note in data["notes"]) == 2


def test_a_time_sliced_pods_figure_is_marked_unless_it_is_its_own(source):
    def own(pod, load):
        return Device("b", 0, None, f"own/{pod}", labels={"vgpu": pod}, metrics={UTIL: load})

    cards = [Device("a", 0, 0.7, f"team/{pod}") for pod in ("one", "two")]
    cards += [own("busy", 60), own("resting", 0), Device("b", 0, None, metrics={UTIL: 60})]
    cards += [Device("c", 0, 0.7, "ml/named"), Device("d", 0, 0.7, "ml/alone")]
    flags = source(cards, objects.sliced_node("c", 1, 4), placed("named", {objects.GPU: 1}, "c"), every=240)
    data = report(*flags)
    assert {row["pod"] for row in data["pods"] if row["sharedCardFigures"]} == {"one", "two", "named"}
    assert list(flagged(data, "IdleAllocation")) == ["resting"]
    assert usage(*flags, "--by", "pod").stdout.count("70.0%*") == 3
    assert "shared card" in usage(*flags, "-o", "html").stdout


def test_a_dra_device_counts_once_and_is_tied_to_its_pods(source):
    def claim(name, device, consumers, **share):
        result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": "a", "device": device, **share}
        return {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"name": name, "namespace": "ml"},
            "status": {
                "allocation": {"devices": {"results": [result]}},
                "reservedFor": [{"resource": kind, "name": each} for kind, each in consumers],
            },
        }

    def user(name, claim, hours=9):
        pod = placed(name, {}, hours=hours)
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": claim}]
        return pod

    known = [
        dra.resource_slice("a", dra.whole_gpus(4, "simulated-a")),
        *(claim(name, "gpu-0", [("pods", name)], shareID=name) for name in ("s0", "s1")),
        claim("both", "gpu-1", [("pods", "b0"), ("pods", "b1")]),
        claim("group", "gpu-2", [("podgroups", "gang")]),
        claim("late", "gpu-3", [("pods", "late")]),
        *(user(*each) for each in [("s0", "s0"), ("s1", "s1"), ("b0", "both"), ("b1", "both")]),
        user("member", "group"),
        user("late", "late", hours=1),
    ]
    cards = [
        Device("a", 0, 0.5, "ml/s0"),
        Device("a", 1, 0.4, "ml/b0"),
        Device("a", 2, 0.0),
        Device("a", 3, 0.0),
    ]
    data = report(*source(cards, *known, every=240))
    held = {row["pod"]: (round(row["allocatedGPUs"], 2), row["utilisation"]) for row in data["pods"]}
    assert held == {
        **dict.fromkeys(["s0", "s1"], (0.5, 0.5)),
        **dict.fromkeys(["b0", "b1"], (0.5, 0.4)),
        "member": (1, 0),
        "late": (0.25, None),
    }
    assert list(flagged(data, "IdleAllocation")) == ["member"]


def test_a_price_fits_an_amd_card_by_its_nodes_label(source):
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "amd", "labels": {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}},
        "status": {"allocatable": {"amd.com/gpu": "8"}},
    }
    flags = source([Device("a", 0, 0.5)], node, placed("train", {"amd.com/gpu": 2}, "amd"), every=240)
    data = report(*flags, "--price", "mi300x=3", "--price", "A100=1")
    assert by(data["pods"], "pod")["train"]["allocatedCost"] == approx(2 * 4 * 3)
    assert not [note for note in data["notes"] if "--price" in note]
    assert any("MI300X" in note for note in report(*flags, "--price", "A100=1")["notes"])


def jobs(moment, finished):
    """What kube-state-metrics shows of Jobs that waited `wait` and ran `run` seconds."""
    for name, (end, wait, run, resource) in finished.items():
        if end <= moment < end + 600:
            pod, job = {"namespace": "ml", "pod": f"{name}-0"}, {"namespace": "ml", "job_name": name}
            yield "kube_pod_container_resource_requests", pod | {"resource": resource}, 1
            yield "kube_pod_owner", pod | {"owner_kind": "Job", "owner_name": name}, 1
            yield "kube_pod_created", pod, end - run
            yield "kube_pod_status_scheduled_time", pod, end - run + wait
            yield "kube_job_status_start_time", job, end - run
            yield "kube_job_status_completion_time", job, end


@pytest.mark.parametrize(("change", "saved"), [("busier", None), ("smaller", 2), ("unwatched", None)])
def test_a_saving_is_claimed_only_when_the_fleet_ran_fewer_hours(source, change, saved):
    def load(moment):
        return 0.9 if moment > ago(2) else 0.3

    cards = [Device("a", card, load, "ml/train") for card in range(2)]
    if change == "smaller":
        cards[1].until = ago(2)
    if change == "unwatched":
        cards = [replace(each, until=ago(1)) for each in cards]
        cards += [replace(each, since=ago(0.1), until=math.inf) for each in cards]
    finished = {
        "early": (int(ago(3)), 300, 1200, "nvidia_com_gpu"),
        "late": (int(ago(1)), 20, 600, "nvidia_com_mig_1g_10gb"),
        "later": (int(ago(0.5)), 40, 800, "nvidia_com_gpu"),
        "no-gpu": (int(ago(1)), 99, 999, "cpu"),
    }
    flags = source(lambda moment: [*reader(cards)(moment), *jobs(moment, finished)], window=None)
    comparison = report(*flags, "--compare", "2h", "--price", "3")["comparison"]
    before, after = comparison["before"], comparison["after"]
    assert (before["utilisation"], after["utilisation"]) == approx((0.3, 0.9), abs=0.02)
    keys = ("pendingSeconds", "finishedJobs", "jobSeconds")
    assert [[side[key] for key in keys] for side in (before, after)] == [[300, 1, 1200], [30, 2, 700]]
    assert comparison["savedGPUHours"] == (saved and approx(saved, abs=0.05))
    assert comparison["savedCost"] == (saved and approx(3 * saved, abs=0.15))
    assert ("saving" in usage(*flags, "--compare", "2h").stdout) == bool(saved)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_hostile_text_stays_text(source):
    hostile = '=1+1"} or up{a="<script>alert(1)</script>" onload=\\x\n\x1b[2J é😀'
    labels = dict.fromkeys(["namespace", "pod", "Hostname", "modelName", "gpu", *dcgm.DRA_LABELS], hostile)
    card = Device("a", 0, 0.0, labels=labels, metrics={dcgm.XID.name: 79})
    flags = source([card], cluster=f"{hostile}.")
    data = report(*flags)
    assert [row["pod"] for row in data["idle"]] == [hostile]
    rule = yaml.safe_load(flagged(data, "DeviceUnhealthy")[hostile]["fix"].partition("\n")[2])
    assert set(rule) == {"apiVersion", "kind", "metadata", "spec"}
    assert rule["spec"]["deviceSelector"]["pool"] == hostile

    page = Page(usage(*flags, "-o", "html").stdout)
    assert hostile in page.text
    assert not page.tags & {"script", "link", "img"} and not page.attributes & {"onload", "src", "href"}
    header, *rows = csv.reader(io.StringIO(usage(*flags, "-o", "csv").stdout))
    cells = [cell for row in rows for cell in row if "alert" in cell]
    assert cells and all(cell.startswith("'=") for cell in cells)
    assert {len(row) for row in rows} == {len(header)}
    assert "\x1b" not in usage(*flags, "-o", "wide").stdout
