"""Shares that come from a node's counts and other vendors' labels, and nodes that contradict themselves."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.fleet.cards import CARDS, profile_share
from gpuquota.fleet.inventory import MOST_NAMES, FleetSettings, Inventory, take_inventory
from gpuquota.model.share import WHOLE, Share
from gpuquota.sandbox.objects import (
    A100,
    GPU,
    mig,
    mig_node,
    node,
    policy,
    single_node,
    sliced_node,
    whole_node,
)
from tests.support.audit import in_files
from tests.support.snapshots import NOW, inventory, rendered, snapshot

AMD, INTEL = "amd.com/gpu", "gpu.intel.com/i915"
MODE, EKS = "amd.com/compute-memory-partition", "eks.amazonaws.com/instance-gpu-count"


def labelled(offered, name=GPU, **labels):
    return node("n", {name: offered}, {f"{GPU}.{key}": str(value) for key, value in labels.items()})


def reading(fleet):
    (resource,) = (each for each in inventory(fleet).resources.values() if each.offered)
    return resource.share, resource.unknown


def complaints(*fleet):
    return [each.message for each in in_files(*fleet) if each.code == "NodeInconsistent"]


@pytest.mark.parametrize(
    ("fleet", "share"),
    [
        (mig_node("n", {"3g.135gb": 2}, "NVIDIA-B300-SXM6-AC"), ("3/7", "1/2")),
        (mig_node("n", {"1g.35gb": 7}, "NVIDIA-GB300"), ("1/7", "1/8")),
        (mig_node("n", {"1g.35gb": 4}, "NVIDIA-H200"), ("1/7", "1/4")),
        (mig_node("n", {"1g.12gb": 7}, "NVIDIA-H20"), ("1/7", "1/8")),
        (mig_node("n", {"1g.12gb": 7}, "NVIDIA-H800-NVL"), ("1/7", "1/8")),
        (mig_node("n", {"1g.10gb": 4}, "NVIDIA-A800-40GB-Active"), ("1/7", "1/4")),
        (mig_node("n", {"1g.36gb": 2}, "NVIDIA-RTX-PRO-5000-72GB-Blackwell"), ("1/2",)),
        (mig_node("n", {"1g.16gb": 2}, "NVIDIA-RTX-PRO-4500-Blackwell"), ("1/2",)),
        (mig_node("n", {"1g.24gb": 4}, "NVIDIA-H100"), ("1/7", "1/4")),
        (node("n", {AMD: 16}, {MODE: "dpx_nps2"}), ("1/2",)),
        (node("n", {AMD: 64}, {MODE: "cpx_nps4"}), ("1/8",)),
        (node("n", {AMD: 24}, {MODE: "cpx_nps1", f"{AMD}.product-name": "AMD_Instinct_MI300A"}), ("1/6",)),
        (node("n", {AMD: 8}, {MODE: "spx_nps1"}), ("1",)),
        (node("n", {"amd.com/qpx_nps4": 32}), ("1/4",)),
        (node("n", {INTEL: 20}, {"gpu.intel.com/cards": "card0.card1"}), ("1/10",)),
        (node("n", {INTEL: 5}, {"gpu.intel.com/device-id.0300-56a5.count": "1"}), ("1/5",)),
        (node("n", {INTEL: 1}, {"gpu.intel.com/device-id.0300-56a5.count": "2"}), ("1",)),
        (node("n", {GPU: 16}, {EKS: "4"}), ("1/4",)),
        (node("n", {GPU: 6}, {"karpenter.azure.com/sku-gpu-count": "2"}), ("1/3",)),
        (node("n", {GPU: 4}, {EKS: "4"}), ("1",)),
        (node("n", {f"{GPU}.shared": 16}, {EKS: "4"}), ("1/4",)),
        (sliced_node("n", 1, 16384), ("1/16384",)),
        (labelled(1, product="GRID-A100D-20C", count=1), ("1/4",)),
        (node("n", {"nvidia.com/GRID_A100-2-10C": 3}), ("2/7", "1/4")),
        (node("n", {"nvidia.com/NVIDIA_A100_SXM4_40GB": 4}), ("1",)),
        (node("n", {"nvidia.com/a100-80gb-3g.40gb": 2}), ("3/7", "1/2")),
        (labelled(8, "nvidia.com/t4", count=2, replicas=4), ("1/4",)),
        (node("n", {"aliyun.com/gpu-mem": 30, "aliyun.com/gpu-count": 2}), ("1/15",)),
    ],
)
def test_a_share_follows_the_card_the_labels_and_the_counts(fleet, share):
    assert reading(fleet) == (Share.of(*share), False)
    assert complaints(fleet) == []


@pytest.mark.parametrize(
    "fleet",
    [
        mig_node("n", {"1g.5gb": 7}, "NVIDIA-H100-80GB-HBM3"),
        mig_node("n", {"1g.10gb": 2}, "NVIDIA-Z900"),
        node("n", {AMD: 8}, {MODE: "opx_nps1"}),
        node("n", {"aliyun.com/gpu-mem": 30}),
        node("n", {"volcano.sh/vgpu-number": 10}),
        node("n", {"nvidia.com/a100-mig": 7}),
        node("n", {"nvidia.com/h100.shared": 7}),
    ],
)
def test_what_nothing_gives_the_size_of_is_a_whole_gpu_and_says_so(fleet):
    assert reading(fleet) == (WHOLE, True)


def test_no_card_has_another_cards_profile():
    profiles = {profile for card in CARDS for profile in card.profiles}
    for card in CARDS:
        older = {"1g.24gb": card.profiles["1g.23gb"]} if card.model == "GB200" else {}
        assert {
            each: share for each in profiles if (share := profile_share(each, card.model))
        } == card.profiles | older or (
            card.model.endswith("94GB")  # sold as NVL
        )


@pytest.mark.parametrize(
    ("fleet", "share", "said"),
    [
        (labelled(4, count=1, replicas=1), "1", "offers 4 nvidia.com/gpu, and its labels count 1 device."),
        (labelled(2, count=2, replicas=8), "1", "2 devices of 8 time-sliced replicas each"),
        (labelled(16, count=2, replicas=4), "1/4", "offers 16"),
        (labelled(28, count=8, replicas=4), "1/4", "offers 28"),
        (labelled(7, count=8), "1", "offers 7"),
        (node("n", {GPU: 7}, {EKS: "2"}), "1", "offers 7"),
        (node("n", {GPU: 8}, {EKS: "1", f"{GPU}.count": "8"}), "1", "its provider counts 1 cards"),
        (node("n", {AMD: 4}, {MODE: "cpx_nps1"}), "1", "8 to a card"),
    ],
)
def test_a_node_that_contradicts_itself_is_reported_and_charged_the_larger_share(fleet, share, said):
    assert reading(fleet)[0] == Share.of(share)
    [message] = complaints(fleet)
    assert said in message


def test_entries_that_add_up_to_more_cards_than_the_node_has_are_reported():
    def mixed(whole, **labels):
        return node(
            "n", {GPU: whole, mig("1g.10gb"): 14}, {f"{GPU}.product": A100, f"{GPU}.count": "4", **labels}
        )

    assert complaints(mixed(2)) == []
    assert "add up to 6 cards, and its labels count 4" in complaints(mixed(4))[0]
    assert complaints(mixed(4, **{"nvidia.com/mig.config.state": "pending"})) == []


def test_unhealthy_replicas_change_no_share():
    fleet = node("n", {GPU: 16}, {EKS: "2"})
    fleet["status"]["allocatable"] = {GPU: "8"}
    assert (reading(fleet), complaints(fleet)) == ((Share.of("1/8"), False), [])


@given(st.integers(1, 8), st.integers(1, 12), st.none() | st.integers(0, 12))
def test_whatever_the_replicas_label_says_the_cards_cost_at_least_their_number(cards, real, said):
    fleet = labelled(cards * real, count=cards, **({} if said is None else {"replicas": said}))
    assert Fraction(1, real) <= reading(fleet)[0].gpus <= 1


def test_a_weight_below_what_some_node_gives_gets_a_note():
    def notes(weight, *fleet):
        return rendered(policy("p", "a", gpus=2, resources=[{"name": GPU, "weight": weight}]), *fleet).notes

    assert notes("1/4", sliced_node("a", 1, 4)) == notes("1", whole_node("b")) == notes("1/4") == ()
    [note] = notes("1/4", sliced_node("a", 1, 4), whole_node("b"))
    assert "pinned at 1/4, and on some nodes one is worth 1, so each GPU of the budget can hold 4" in note


def inventories(*steps, in_use=()):
    last = Inventory()
    for seconds, nodes in steps:
        last = take_inventory(snapshot(*nodes).nodes, (), last, NOW + seconds, FleetSettings(), in_use)
    return last


@pytest.mark.parametrize("junk", ["nvidia.com/mig-0{}", "nvidia.com/GA100_{}"])
def test_junk_from_a_deleted_node_gives_up_its_places(junk):
    flood = node("flood", {junk.format(index): 1 for index in range(1000)})
    asleep, new = mig_node("asleep", {"2g.20gb": 3}), single_node("new", "1g.10gb", 7)
    late, used = mig_node("late", {"3g.40gb": 2}), f"requests.{junk.format(1)}"

    crowded = inventories((0, [asleep]), (1, [flood]), (2, [flood, new, late]))
    assert len(crowded.resources) == MOST_NAMES
    assert crowded.named(mig("3g.40gb")) and crowded.named(mig("2g.20gb"))

    after = inventories((0, [asleep]), (1, [flood]), (2, [new]), (602, [new]), in_use={used})
    assert set(after.resources) == {f"requests.{GPU}", f"requests.{mig('2g.20gb')}", used}
