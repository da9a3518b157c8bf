"""Fleets that are not what their counts say: cards offered twice, invalid layouts, parts of cards."""

import json
from fractions import Fraction

import pytest

from gpuquota.controller.jobs.pools_ledger import PoolTracker
from gpuquota.fleet.cards import CARDS, profile_share
from gpuquota.fleet.dra.overlaps import cards_in
from gpuquota.fleet.dra.pools import compute_pools
from gpuquota.fleet.vendors import GPU_DRIVERS
from gpuquota.model.share import Share
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.objects import GPU
from tests.support.audit import in_cluster, only, running, seen
from tests.support.mig import run
from tests.support.snapshots import inventory, snapshot

CLASS = "gpu.nvidia.com"


def pool_of(*listed):
    return devices.resource_slice("node", listed)


TWO_CARDS = pool_of(*devices.whole_gpus(2))


def codes(*items):
    return [each.code for each in in_cluster(*items)]


def counts(*items, **facts):
    (pool,) = compute_pools(seen(*items, **facts), GPU_DRIVERS)
    return tuple(pool.counts)


@pytest.mark.parametrize("held", [0, 1, 2])
def test_cards_that_the_device_plugin_gave_out_are_not_free_in_the_pool(held):
    items = [objects.whole_node("node", 2), TWO_CARDS, *(running({GPU: 1}, f"p{n}") for n in range(held))]
    assert counts(*items) == (2, 0, 2 - held, held)
    assert "both offer 2 cards of node" in only(in_cluster(*items), "OfferedTwice").message
    assert "both offer 2 cards of node" in run("pools", items).stderr
    assert "PoolExhausted" not in codes(*items)


def test_without_the_pods_no_card_that_the_plugin_offers_too_counts_as_free():
    assert counts(objects.whole_node("node", 2), TWO_CARDS, without=["Pod"]) == (2, 0, 0, 2)


@pytest.mark.parametrize(
    "node",
    [
        objects.node("node", {GPU: 2}, {f"{GPU}.count": "4"}),
        objects.node("node", {GPU: 0}),
        objects.node("node", {"amd.com/gpu": 2}),
        objects.whole_node("other", 2),
    ],
    ids=["divided", "plugin removed", "another vendor", "another node"],
)
def test_a_plugin_with_other_cards_is_no_fault(node):
    assert "OfferedTwice" not in codes(node, TWO_CARDS)


def test_the_operator_follows_the_plugins_pods_and_its_removal():
    found = snapshot(objects.whole_node("node", 2), TWO_CARDS, running({GPU: 1}))
    posted = {}
    tracker = PoolTracker(GPU_DRIVERS, 600, posted.__setitem__)

    def after(before, now):
        tracker.note(before, now)
        assert tracker.settle(0)
        (pool,) = tracker.pools.values()
        return pool.counts.available, [each.code for said in posted.values() for each in said]

    assert after(None, found.slices[0]) == (2, [])
    assert after(None, found.nodes[0]) == (2, ["OfferedTwice"])
    assert after(None, found.pods[0]) == (1, ["OfferedTwice"])
    assert after(found.pods[0], None) == (2, ["OfferedTwice"])
    assert after(found.nodes[0], snapshot(objects.node("node")).nodes[0]) == (2, [])


def _card_and_halves():
    def device(name, **attributes):
        typed = {
            key: {"string": value} for key, value in (attributes | {"productName": objects.A100}).items()
        }
        return {"name": name, "attributes": typed}

    halves = (device(f"half-{n}", type="mig", profile="3g.40gb", parentUUID="GPU-a") for n in range(2))
    return pool_of(
        device("cut", type="gpu", uuid="GPU-a"), device("whole", type="gpu", uuid="GPU-b"), *halves
    )


def test_a_card_that_is_offered_beside_its_partitions_is_not_free_and_is_one_card():
    pool = _card_and_halves()
    assert counts(pool) == (4, 0, 3, 1)
    assert cards_in(snapshot(pool).slices[0].devices) == 2
    assert "1 card both whole and as partitions" in only(in_cluster(pool), "OfferedTwice").message
    assert json.loads(run("pools", [pool], "-o", "json").stdout)["pools"][0]["offeredTwice"]
    claim = devices.claim("ml", "c", devices.request(CLASS))
    result = {"request": "gpu", "driver": CLASS, "pool": "node", "device": "cut"}
    assert counts(pool, claim | {"status": {"allocation": {"devices": {"results": [result]}}}}) == (
        4,
        1,
        1,
        2,
    )


def test_partitions_that_share_counters_with_their_card_are_no_fault():
    listed, counters = devices.partitionable_a100()
    assert "OfferedTwice" not in codes(devices.resource_slice("node", listed, counters))


@pytest.mark.parametrize(
    ("product", "state", "words"),
    [
        ("-MIG-INVALID", "success", "n1 is labelled MIG-INVALID"),
        ("", "failed", "could not apply the layout all-balanced"),
        ("-MIG-INVALID", "pending", None),
        ("", "success", None),
    ],
)
def test_a_node_whose_mig_layout_is_invalid_is_named(product, state, words):
    labels = {"nvidia.com/mig.config": "all-balanced", "nvidia.com/mig.config.state": state}
    node = objects.node("n1", {GPU: 0}, labels | {f"{GPU}.product": objects.A100 + product})
    found = [each.message for each in in_cluster(node) if each.code == "MIGLayoutInvalid"]
    assert [words in each for each in found] == [True] * bool(words)


@pytest.mark.parametrize(
    ("name", "mebibytes", "share"),
    [
        *(("l4", size, share) for size, share in ((2861, "1/8"), (5722, "1/4"), (11444, "1/2"), (22888, 1))),
        ("a100", 81920, 1),
        ("t4", 16, 1),
        ("x9", 5722, 1),
    ],
)
@pytest.mark.parametrize(
    "labels",
    [
        ("karpenter.k8s.aws/instance-gpu-name", "karpenter.k8s.aws/instance-gpu-memory"),
        ("eks.amazonaws.com/instance-gpu-name", "eks.amazonaws.com/instance-gpu-memory"),
        (f"{GPU}.product", f"{GPU}.memory"),
    ],
)
def test_a_fractional_instance_weighs_its_part_of_the_cards_memory(labels, name, mebibytes, share):
    node = objects.node("n", {GPU: 1}, dict(zip(labels, (name, str(mebibytes)), strict=True)))
    assert inventory(node).named(GPU).share == Share.of(Fraction(share))


@pytest.mark.parametrize(
    ("profile", "share"),
    [
        ("1g.24gb", ("1/7", "1/8")),
        ("3g.95gb", ("3/7", "1/2")),
        ("4g.95gb", ("4/7", "1/2")),
        ("7g.189gb", (1, 1)),
    ],
)
def test_a_profile_named_for_a_little_more_memory_has_the_same_share(profile, share):
    assert profile_share(profile, "NVIDIA-GB200") == Share.of(*share)


def test_a_profile_far_from_its_cards_own_stays_unknown():
    assert profile_share("1g.35gb", "NVIDIA-GB200") is profile_share("3g.95gb", "NVIDIA-X9") is None


def test_every_card_has_a_size_and_an_age():
    assert all(card.gigabytes >= 24 and card.year >= 2020 for card in CARDS)


def test_a_claim_for_all_devices_is_told_its_charge_and_a_count():
    template = devices.claim_template("ml", "every", devices.request(CLASS, count=None))
    server = objects.deployment("ml", "mpi", {}, 1)
    server["spec"]["template"]["spec"]["resourceClaims"] = [
        {"name": "g", "resourceClaimTemplateName": "every"}
    ]
    items = (
        *devices.nvidia_classes(),
        TWO_CARDS,
        template,
        server,
        objects.quota("ml", "q", {f"{CLASS}.deviceclass.resource.k8s.io/devices": 8}),
    )
    findings = in_cluster(*items)
    charged = only(findings, "OverchargedClaim")
    assert "charged as 32 devices" in charged.message and "no node has more than 2" in charged.message
    assert "count: 2" in charged.fix
    assert "allocationMode: All" in only(findings, "ExceedsBudget").message
