import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.fleet.cards import CARDS, find_card
from gpuquota.fleet.inventory import MOST_NAMES, FleetSettings, Inventory, take_inventory
from gpuquota.fleet.remembered import describe, remembered
from gpuquota.fleet.vendors import GPU_NAMES, is_gpu_name
from gpuquota.model.meta import format_time
from gpuquota.model.share import WHOLE, Share
from gpuquota.sandbox.objects import A100, GPU, mig, mig_node, node, single_node, sliced_node, whole_node
from tests.support.cli import gpuquota
from tests.support.snapshots import NOW, inventory, snapshot

GKE = "cloud.google.com/gke-"


def offering(name, **labels):
    """Labels are written with _ for . and without nvidia.com/."""
    return node(
        "n", {name: 4}, {f"nvidia.com/{key.replace('_', '.')}": value for key, value in labels.items()}
    )


def replicas(base, count, strategy="time-slicing"):
    return {f"{base}.replicas": str(count), f"{base}.sharing-strategy": strategy, f"{GPU}.product": A100}


@pytest.mark.parametrize(
    ("fleet", "compute", "memory"),
    [
        (whole_node("n"), "1", "1"),
        (node("n", {GPU: 1}), "1", "1"),
        (offering(GPU, mig_strategy="single", gpu_product=A100, gpu_replicas="0"), "1", "1"),
        (mig_node("n", {"1g.10gb": 7}), "1/7", "1/8"),
        (mig_node("n", {"1g.10gb": 4}, "NVIDIA-A100-SXM4-40GB"), "1/7", "1/4"),
        (mig_node("n", {"1g.10gb": 4}, "A100-PCIE-40GB"), "1/7", "1/4"),
        (mig_node("n", {"3g.71gb": 2}, "NVIDIA-H200"), "3/7", "1/2"),
        (mig_node("n", {"1g.10gb.me": 1}), "1/7", "1/8"),
        (mig_node("n", {"1g.24gb.gfx": 4}, "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"), "1/4", "1/4"),
        (mig_node("n", {"1g.24gb-me": 4}, "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"), "1/4", "1/4"),
        (mig_node("n", {"1g.24gb.me.all": 1}, "NVIDIA-H100-NVL"), "1/7", "1/4"),
        (mig_node("n", {"1c.3g.40gb": 3}), "1/7", "1/2"),
        (
            node("n", {mig("3g.40gb"): 3}, {f"{mig('3g.40gb')}.slices.ci": "1", f"{GPU}.product": A100}),
            "1/7",
            "1/2",
        ),
        (mig_node("n", {"2g.12gb": 2}, "NVIDIA-A30"), "1/2", "1/2"),
        (mig_node("n", {"4g.24gb": 1}, "NVIDIA-A30"), "1", "1"),
        (node("n", {mig("1g.10gb"): 7}), "1/7", "1/4"),
        (node("n", {mig("1g.24gb"): 2}), "1/2", "1/2"),
        (single_node("n", "1g.10gb", 7), "1/7", "1/8"),
        (single_node("n", "1g.6gb", 8, "NVIDIA-A30"), "1/4", "1/4"),
        (sliced_node("n", 2, 5), "1/5", "1/5"),
        (node("n", {GPU: 8}, replicas(GPU, 4, "mps")), "1/4", "1/4"),
        (node("n", {f"{GPU}.shared": 8}, replicas(GPU, 4)), "1/4", "1/4"),
        (node("n", {f"{mig('1g.10gb')}.shared": 14}, replicas(mig("1g.10gb"), 2)), "1/14", "1/16"),
        (offering(GPU, gpu_product=f"{A100}-MIG-1g.10gb-SHARED", gpu_replicas="2"), "1/14", "1/16"),
        (
            node(
                "n",
                {GPU: 7},
                {f"{GKE}accelerator": "nvidia-a100-80gb", f"{GKE}gpu-partition-size": "1g.10gb"},
            ),
            "1/7",
            "1/8",
        ),
        (
            node(
                "n",
                {GPU: 3},
                {f"{GKE}gpu-sharing-strategy": "time-sharing", f"{GKE}max-shared-clients-per-gpu": "3"},
            ),
            "1/3",
            "1/3",
        ),
        (offering("nvidia.com/GA102GL_A10"), "1", "1"),
        (offering("nvidia.com/NVIDIA_A10-12Q"), "1/2", "1/2"),
        (offering("amd.com/gpu"), "1", "1"),
        (offering("amd.com/cpx_nps4"), "1/8", "1/8"),
        (offering("gpu.intel.com/xe"), "1", "1"),
        (offering("habana.ai/gaudi"), "1", "1"),
    ],
)
def test_each_name_is_worth_its_share_of_a_card(fleet, compute, memory):
    (resource,) = (each for each in inventory(fleet).resources.values() if each.offered)
    assert (resource.share, resource.unknown) == (Share.of(compute, memory), False)


def hami():
    made = sliced_node("n", 1, 10)
    made["metadata"]["annotations"] = {"hami.io/node-nvidia-register": "GPU-0,10"}
    return made


@pytest.mark.parametrize(
    "fleet",
    [
        mig_node("n", {"1g.99gb": 7}),
        single_node("n", "INVALID", 1),
        offering(f"{GPU}.shared"),
        offering(GPU, gpu_product=A100, gpu_replicas="many"),
        offering(GPU, gpu_product=A100, gpu_replicas="99999999999999999999"),
        offering(GPU, gpu_product=f"{A100}-SHARED"),
        offering("nvidia.com/NVIDIA_Z1-12Q"),
        hami(),
    ],
)
def test_an_unknown_share_is_charged_as_a_whole_gpu_and_says_so(fleet):
    (resource,) = (each for each in inventory(fleet).resources.values() if each.offered)
    assert (resource.share, resource.unknown) == (WHOLE, True)


@pytest.mark.parametrize(
    "name",
    [
        "hostdev",
        "mlnxnics",
        "nvswitch",
        "gpumem",
        "gpucores",
        "gpumem-percentage",
        "GH100_H100_NVSWITCH",
        "mig-a b,c=1",
    ],
)
def test_other_devices_and_impossible_names_get_no_key(name):
    assert list(inventory(offering(f"nvidia.com/{name}")).resources) == [f"requests.{GPU}"]


def test_unrenamed_cards_beside_renamed_replicas_stay_whole():
    found = inventory(node("n", {GPU: 1, f"{GPU}.shared": 4}, replicas(GPU, 4)))
    assert (found.named(GPU).share, found.named(f"{GPU}.shared").share) == (WHOLE, Share.of("1/4"))


def test_a_name_with_two_meanings_is_charged_the_larger_in_each_dimension():
    both = inventory(
        single_node("a", "3g.40gb", 2), sliced_node("b", 1, 2), single_node("c", "4g.40gb", 1)
    ).named(GPU)
    assert (both.share, both.ambiguous) == (Share.of("4/7", "1/2"), True)


def test_every_card_is_found_by_its_own_name_alone():
    assert [find_card(name).model for name in ("NVIDIA GB200", "NVIDIA-B200", "NVIDIA GH200 480GB")] == [
        "GB200",
        "B200",
        "GH200 96GB",
    ]
    assert find_card("NVIDIA-RTX-A3000") is None
    assert all(list(card.profiles.values())[-1] == WHOLE for card in CARDS)


@given(
    st.dictionaries(
        st.sampled_from(["gpu_product", "gpu_replicas", "gpu_sharing-strategy", "gpu_slices_ci"]),
        st.text(max_size=30) | st.integers().map(str),
    )
)
def test_no_label_makes_a_gpu_free_or_larger_than_a_card(labels):
    share = inventory(offering(GPU, **labels)).named(GPU).share
    assert share.compute > 0 and share.memory > 0 and share.fits(WHOLE)


@given(st.from_regex(GPU_NAMES, fullmatch=True))
def test_the_guard_and_the_inventory_agree_on_what_a_gpu_is(name):
    assert is_gpu_name(name) or re.search("nvswitch|audio", name, re.IGNORECASE)


class Fleet:
    """Inventories one after another, each stored and read back as by a restarted operator."""

    def __init__(self, **settings):
        self.settings, self.last = FleetSettings(**settings), Inventory()

    def at(self, seconds, *nodes, in_use=()):
        taken = take_inventory(snapshot(*nodes).nodes, (), self.last, NOW + seconds, self.settings, in_use)
        stored = json.loads(
            json.dumps({"resources": [describe(each).as_json() for each in taken.resources.values()]})
        )
        self.last = Inventory(remembered(stored), unsettled=taken.unsettled)
        return taken

    def weight(self, seconds, *nodes):
        return str(self.at(seconds, *nodes).named(GPU).share.compute)


SMALL = single_node("small", "1g.10gb", 7)


def test_a_new_node_without_labels_changes_no_weight_for_ten_minutes():
    fleet, bare = Fleet(), node("new", {GPU: 7})
    bare["metadata"]["creationTimestamp"] = format_time(NOW + 60)
    assert fleet.weight(0, SMALL) == "1/7"
    assert fleet.at(60, SMALL, bare).changes_at == NOW + 660
    assert [fleet.weight(seconds, SMALL, bare) for seconds in (659, 660)] == ["1/7", "1"]
    assert fleet.weight(661, SMALL, single_node("new", "1g.10gb", 7)) == "1/7"


def test_a_node_being_reconfigured_changes_no_weight_for_ten_minutes():
    fleet, changing = Fleet(), whole_node("changing")
    changing["metadata"]["labels"]["nvidia.com/mig.config.state"] = "pending"
    fleet.at(0, SMALL)
    assert [fleet.weight(seconds, SMALL, changing) for seconds in (10, 609, 610)] == ["1/7", "1/7", "1"]


def test_a_weight_rises_at_once_and_is_held_when_its_node_only_goes_away():
    fleet = Fleet()
    fleet.at(0, SMALL)
    assert fleet.weight(1, SMALL, whole_node("big")) == "1"
    assert [fleet.weight(seconds, SMALL) for seconds in (2, 601, 602)] == ["1", "1", "1/7"]


def test_a_name_keeps_its_weight_when_every_node_goes_whichever_goes_first():
    fleet = Fleet()
    fleet.at(0, SMALL, single_node("big", "3g.40gb", 2))
    assert [fleet.weight(1, SMALL), fleet.weight(2), fleet.weight(10**7)] == ["3/7"] * 3


def test_names_are_retired_only_on_request_and_when_unused():
    key = f"requests.{mig('1g.10gb')}"
    fleet = Fleet(retire_after=3600)
    fleet.at(0, mig_node("n", {"1g.10gb": 7}), SMALL)
    assert key in fleet.at(10).resources and key in fleet.at(3609).resources
    assert key in fleet.at(3610, in_use={key}).resources
    assert list(fleet.at(3610).resources) == [f"requests.{GPU}"]


def test_a_flood_of_names_crowds_out_no_real_one():
    flood = node("flood", {f"nvidia.com/mig-0{index}": 1 for index in range(2000)})
    found = inventory(flood, mig_node("real", {"3g.40gb": 2}))
    assert len(found.resources) == MOST_NAMES and found.left_out == 2002 - MOST_NAMES
    assert found.named(mig("3g.40gb"))


def test_a_damaged_report_entry_is_passed_over():
    good = describe(inventory(SMALL).named(GPU)).as_json()
    free = good | {"name": mig("1g.5gb"), "sources": [{"compute": "0", "memory": "0", "why": ""}]}
    assert list(remembered({"resources": [{"name": 3}, free, good]})) == [f"requests.{GPU}"]


def test_inventory_reads_nodes_from_stdin():
    nodes = {"apiVersion": "v1", "kind": "List", "items": [whole_node("a"), mig_node("b", {"3g.40gb": 2})]}
    assert gpuquota("inventory", "-f", "-", stdin=json.dumps(nodes)).stdout.splitlines() == [
        "NAME                    COMPUTE  MEMORY  OFFERED  WHY",
        "nvidia.com/gpu          1        1       8        whole card",
        "nvidia.com/mig-3g.40gb  3/7      1/2     2        MIG 3g.40gb on A100 80GB",
        "",
        "MODEL                  NODES  OFFERED                                     NAMED BY",
        "NVIDIA-A100-SXM4-80GB  2      8 nvidia.com/gpu, 2 nvidia.com/mig-3g.40gb  nvidia.com/gpu.product",
    ]
