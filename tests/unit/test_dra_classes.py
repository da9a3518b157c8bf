"""What a DeviceClass weighs, and what its selectors mean."""

import json
from fractions import Fraction

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.fleet.dra import selectors
from gpuquota.fleet.dra.classes import weigh_classes
from gpuquota.fleet.dra.offered_classes import mig_classes
from gpuquota.fleet.dra.selectors import Failure, matches
from gpuquota.fleet.vendors import GPU_DRIVERS
from gpuquota.model.errors import InputError
from gpuquota.model.share import WHOLE, Share, largest
from gpuquota.sandbox import devices
from gpuquota.sandbox.devices import (
    EXAMPLE,
    NVIDIA,
    claim,
    device,
    device_class,
    request,
    resource_slice,
    selects,
)
from tests.support.cli import gpuquota
from tests.support.snapshots import snapshot

OURS = 'device.attributes["gpu.nvidia.com"]'
MEMORY = 'device.capacity["gpu.nvidia.com"].memory'
MIXED = resource_slice("n", devices.whole_gpus(2) + devices.mig_devices({"1g.10gb": 3, "3g.40gb": 1}))
NICS = resource_slice("n", [device("eth0", {"rdma": True})], driver="dra.net")


def weigh(manifest, *slices, named=()):
    state = snapshot(manifest, *slices)
    return weigh_classes(state.classes, state.slices, GPU_DRIVERS, named)[0]


def share_of(weight):
    return largest(each.share for each in weight.matches)


def one_device(**attributes):
    made = device("d", attributes, {"memory": "80Gi"})
    return snapshot(resource_slice("n", [made])).slices[0].devices[0]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (f"{OURS}.type == 'gpu' && {OURS}.index < 4 && {OURS}.ecc", True),
        (f"{OURS}.uuid.lowerAscii().startsWith('gpu-a')", True),
        (f"{MEMORY}.compareTo(quantity('40Gi')) > 0 && {MEMORY} == quantity('81920Mi')", True),
        (f"{MEMORY}.sub(quantity('79Gi')).isLessThan(quantity('1G'))", False),
        (f"{OURS}.driverVersion.isGreaterThan(semver('570.9.0'))", True),
        (f"{OURS}.driverVersion.isLessThan(semver('570.86.10-rc.1'))", False),
        (f"{OURS}.driverVersion.major() == 570 && isSemver('v1.2', true) && !isSemver('v1.2')", True),
        (f"cel.bind(g, {OURS}, g.type == 'gpu' && 'uuid' in g)", True),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0'", True),
        ("has(device.attributes['absent.example.com'].type)", False),
        ("'absent.example.com' in device.attributes", False),
        (f"{OURS}.?absent.orValue(1) == 1 && !device.allowMultipleAllocations", True),
        (f"{OURS}.links.includes('b')", True),
        # These read an attribute without spelling its name.
        (f"{OURS}['uu' + 'id'] == 'GPU-A'", True),
        (f"'uu' + 'id' in {OURS}", True),
        (f"cel.bind(g, {OURS}, g.exists(name, g[name] == 'GPU-A'))", True),
        (f"{OURS}.size() == 6", True),
    ],
)
def test_a_selector_means_what_it_does_in_kubernetes(expression, expected):
    card = one_device(
        type="gpu",
        index=3,
        ecc=True,
        uuid="GPU-A",
        links={"strings": ["a", "b"]},
        driverVersion={"version": "570.86.10"},
        **{"resource.kubernetes.io/pcieRoot": "pci0"},
    )
    assert matches([expression], card) is expected


@pytest.mark.parametrize(
    "expression", ["1 +", "", "7", "unheard_of(1)", f"{OURS}.absent == 1", "true" + " " * 11000]
)
def test_a_gpu_class_that_cannot_be_evaluated_is_a_whole_gpu_of_unknown_share(expression):
    weight = weigh(device_class("c", selects(NVIDIA), expression), MIXED)
    assert weight.is_gpu and [(each.share, each.known) for each in weight.matches] == [(WHOLE, False)]


@given(st.text(max_size=30))
def test_no_text_makes_a_selector_raise(text):
    assert isinstance(matches([text], one_device()), bool | Failure)


@pytest.mark.parametrize(
    ("selector", "share", "count"),
    [
        (selects(NVIDIA, type="gpu"), WHOLE, 2),
        (selects(NVIDIA, type="mig"), Share.of("3/7", "1/2"), 4),
        (selects(NVIDIA, profile="1g.10gb"), Share.of("1/7", "1/8"), 3),  # whole cards have no profile
        (selects(NVIDIA, uuid="MIG-node-0-2"), Share.of("1/7", "1/8"), 1),
        ("true", WHOLE, 6),
    ],
)
def test_a_class_weighs_as_much_as_the_largest_device_that_it_selects(selector, share, count):
    weight = weigh(device_class("c", selector), MIXED, NICS)
    assert (share_of(weight), sum(each.devices for each in weight.matches)) == (share, count)
    assert all(each.known and each.pools == (f"{NVIDIA}/n",) for each in weight.matches)


@pytest.mark.parametrize(
    ("selector", "is_gpu"),
    [
        (selects("dra.net"), False),
        (selects("compute-domain.nvidia.com", type="channel"), False),
        ("device.driver == 'dra.net' && unheard_of()", False),
        ("device.attributes['dra.net'].rdma", False),
        ("'dra.net' in device.attributes", False),
        ("'dra.net' in device.attributes && device.attributes['dra.net'].rdma", False),
        ("!('dra.net' in device.attributes)", True),
        ("'gpu.nvidia.com' in device.attributes", True),
        ("!has(device.attributes['dra.net'].rdma)", True),
        ("device.driver.startsWith('gpu.')", True),
        (selects(NVIDIA, profile="not on offer"), True),
        ("device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0'", True),
    ],
)
@pytest.mark.parametrize("slices", [(), (MIXED, NICS)])
def test_a_class_is_free_only_if_it_can_match_no_gpu(selector, is_gpu, slices):
    assert weigh(device_class("c", selector), *slices).is_gpu is is_gpu


def test_a_policy_that_names_a_class_makes_it_a_gpu():
    weight = weigh(device_class("dra.net"), NICS, named={"dra.net"})
    assert weight.is_gpu and share_of(weight) == WHOLE


@pytest.mark.parametrize(
    ("takes", "holds", "share"),
    [
        ({"memory": "6Gi"}, {"memory": "8Gi"}, Share.of("3/4")),
        (
            {"memory": "2Gi", "cores": 2, "jpeg": 1},
            {"memory": "8Gi", "cores": 4, "jpeg": 1},
            Share.of("1/2", "1/4"),
        ),
        ({"slot-0": 1}, {"slot-0": 1, "slot-1": 1}, Share.of("1/2")),
    ],
)
def test_any_vendor_s_partition_weighs_its_part_of_the_counter_set(takes, holds, share):
    pool = resource_slice("n", [device("d", consumes={"card": takes})], {"card": holds}, driver=EXAMPLE)
    assert share_of(weigh(device_class(EXAMPLE), pool)) == share


@given(st.integers(1, 10**12), st.integers(0, 10**12))
def test_a_partition_is_never_undercharged_nor_weighed_too_finely_for_the_guard(takes, rest):
    made = [device("d", consumes={"card": {"memory": takes}})]
    pool = resource_slice("n", made, {"card": {"memory": takes + rest}}, driver=EXAMPLE)
    share = share_of(weigh(device_class(EXAMPLE), pool)).memory
    assert 0 <= share - Fraction(takes, takes + rest) < Fraction(1, 1680) and share.denominator <= 1680


def test_only_a_pool_s_newest_generation_is_weighed():
    newer = resource_slice("n", devices.mig_devices({"1g.10gb": 1}), name="newer", generation=2)
    assert share_of(weigh(device_class(NVIDIA), MIXED, newer)) == Share.of("1/7", "1/8")


def test_alike_devices_cost_one_evaluation_and_nothing_is_weighed_twice():
    state = snapshot(
        device_class("c", selects(NVIDIA, type="gpu", productName="once")),
        *(resource_slice(f"n{n}", devices.whole_gpus(8, f"n{n}", "once")) for n in range(50)),
    )
    before = selectors._matches.cache_info()
    weights = weigh_classes(state.classes, state.slices, GPU_DRIVERS, ())
    after = selectors._matches.cache_info()
    assert (weights[0].matches[0].devices, after.hits + after.misses - before.hits - before.misses) == (
        400,
        1,
    )
    assert weigh_classes(state.classes, state.slices, GPU_DRIVERS, ()) is weights


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_every_api_version_gives_the_same_records(version):
    wanted = claim(
        "a", "c", request(NVIDIA, None, "true", adminAccess=True), [request(), request(EXAMPLE, 2)]
    )
    manifests = [resource_slice("n", *devices.partitionable_a100()), wanted, devices.claim_template("a", "t")]
    older = [devices.in_version(each, f"resource.k8s.io/{version}") for each in manifests]
    assert snapshot(*older) == snapshot(*manifests)
    assert snapshot(*older).claims[0].cost == {NVIDIA: 33, EXAMPLE: 2}


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        (resource_slice("n", [device("d", capacity={"memory": "80GB"})]), r"devices\[0\].capacity\[memory\]"),
        (resource_slice("n", [device("d", {"index": {"int": "one"}})]), r"devices\[0\].attributes\[index\]"),
        (resource_slice("n", [], driver=""), "spec.driver is missing"),
        (resource_slice("n", [], generation="2"), "spec.pool.generation"),
        (claim("a", "c", request(NVIDIA, -1)), r"requests\[r0\].count"),
    ],
)
def test_a_malformed_object_is_refused_by_field(manifest, named):
    with pytest.raises(InputError, match=named):
        snapshot(manifest)


@given(st.text(st.characters(min_codepoint=1, exclude_categories=["Cs"]), max_size=12))
def test_a_printed_class_selects_its_profile_whatever_the_driver_calls_it(suffix):
    state = snapshot(resource_slice("n", devices.mig_devices({"1g.10gb" + suffix: 1, "2g.20gb": 1})))
    odd, _ = mig_classes(state.slices, GPU_DRIVERS)
    assert [matches(odd.selectors, each) for each in state.slices[0].devices] == [True, False]
    assert all(word.replace("-", "").isalnum() and word.isascii() for word in odd.meta.name.split("."))


def test_classes_warns_of_a_profile_that_has_two_sizes():
    older = resource_slice("m", devices.mig_devices({"1g.10gb": 1}, "m", "NVIDIA A100-SXM4-40GB"))
    done = gpuquota("classes", "-f", "-", stdin="\n---\n".join(map(json.dumps, [MIXED, older])))
    names = [each["metadata"]["name"] for each in yaml.safe_load_all(done.stdout)]
    kinds = ["mig-1g.10gb", "mig-3g.40gb", "nvidia-a100-sxm4-40gb", "nvidia-a100-sxm4-80gb"]
    assert names == [f"{each}.gpu.nvidia.com" for each in kinds]
    assert "AmbiguousResource: mig-1g.10gb.gpu.nvidia.com" in done.stderr
