"""The computed figures, against what the real scheduler does."""

import random
from collections import Counter

import pytest

from gpuquota.fleet.dra.fit import Outcome, explain_claim
from gpuquota.fleet.dra.pools import compute_pools
from gpuquota.sandbox import devices
from gpuquota.sandbox.devices import EXAMPLE, NVIDIA, claim, device, device_class, request, resource_slice
from tests.support.dra import Dra, counts
from tests.support.snapshots import snapshot


@pytest.fixture
def dra(world):
    return Dra(world)


def test_a_device_that_no_longer_fits_its_counter_is_not_available(world, dra):
    team = world.namespace()
    halves = [device(name, consumes={"card": {"memory": "6Gi"}}) for name in "ab"]
    dra.publish(
        device_class(EXAMPLE), resource_slice("n", halves, {"card": {"memory": "8Gi"}}, driver=EXAMPLE)
    )
    assert counts(dra.pools()["n"]) == (2, 0, 2, 0)

    dra.allocate(claim(team, "first", request(EXAMPLE)))

    pool = dra.pools()["n"]
    assert counts(pool) == (2, 1, 0, 1)
    assert pool["counters"][0]["remaining"] == {"memory": "2Gi"}
    assert dra.schedule(claim(team, "second", request(EXAMPLE))) == []


def test_two_20gi_shares_leave_40gi_of_an_80gi_device(world, dra):
    team = world.namespace()
    shareable = device("gpu", capacity={"memory": "80Gi"}, allowMultipleAllocations=True)
    dra.publish(device_class(EXAMPLE), resource_slice("n", [shareable], driver=EXAMPLE))

    def share(name, memory):
        return claim(team, name, request(EXAMPLE, capacity={"memory": memory}))

    dra.allocate(share("a", "20Gi"))
    dra.allocate(share("b", "20Gi"))

    pool = dra.pools()["n"]
    assert pool["capacity"] == [{"name": "gpu", "total": {"memory": "80Gi"}, "remaining": {"memory": "40Gi"}}]
    assert pool["withRoom"] == 1
    assert dra.schedule(share("too-much", "41Gi")) == []
    assert dra.schedule(share("the-rest", "40Gi")) == ["gpu"]


@pytest.mark.kubernetes("1.32", "1.34")
def test_printed_classes_apply_and_select_their_own_profile(world, dra):
    team = world.namespace()
    profiles = {"1g.10gb": 1, "1g.10gb+me": 1, "3g.40gb": 1, '2g.20gb" || true || "': 1}
    dra.publish(resource_slice("n", devices.whole_gpus(1) + devices.mig_devices(profiles)))

    printed = world.cli("classes")
    world.cluster.kubectl("apply", "-f", "-", stdin=printed.stdout)

    made = world.api.items(f"/apis/{world.cluster.dra_version}/deviceclasses")
    names = sorted(each["metadata"]["name"] for each in made)
    given = [dra.allocate(claim(team, f"c{index}", request(name, None))) for index, name in enumerate(names)]
    assert names[:2] == ["mig-1g.10gb.gpu.nvidia.com", "mig-1g.10gb.me.gpu.nvidia.com"]
    assert given == [
        ["mig-0-0"],
        ["mig-1-0"],
        ["mig-3-0"],
        ["mig-2-0"],
        ["gpu-0"],
    ]  # the last is the model's class


def random_pool(rng, node):
    """Plain, partitioned and shareable devices, some of them tainted."""
    sets = {f"card-{index}": {"memory": f"{rng.choice([8, 12])}Gi", "cores": 4} for index in range(2)}
    policies = [
        {},
        {"requestPolicy": {"default": "8Gi", "validRange": {"min": "4Gi", "step": "4Gi", "max": "16Gi"}}},
        {"requestPolicy": {"default": "4Gi", "validValues": ["4Gi", "12Gi"]}},
    ]
    made = []
    for index in range(rng.randint(6, 9)):
        kind = rng.choice(["plain", "part", "part"]) if index else "shared"
        fields = {"taints": [devices.taint()]} if rng.random() < 0.15 else {}
        if kind == "part":
            takes = {"memory": f"{rng.choice([2, 4, 6])}Gi", "cores": rng.randint(1, 3)}
            fields["consumes"] = {rng.choice(list(sets)): takes}
        elif kind == "shared":
            memory = {"value": "24Gi", **rng.choice(policies)}
            fields |= {"capacity": {"memory": memory}, "allowMultipleAllocations": True}
        made.append(device(f"d{index}", {"kind": kind, "island": rng.randint(0, 1)}, **fields))
    # The shareable device has a slice to itself, because of the first defect below.
    return [
        resource_slice(node, made[:1], driver=EXAMPLE, name=f"{node}-shared", slices=2),
        resource_slice(node, made[1:], sets, driver=EXAMPLE, slices=2),
    ]


def random_request(rng, kinds):
    kind = rng.choice(kinds)
    fields = {"tolerations": [{"operator": "Exists"}]} if rng.random() < 0.2 else {}
    if kind == "shared" and rng.random() < 0.8:
        fields["capacity"] = {"memory": f"{rng.randint(1, 18)}Gi"}
    count = 1 if kind == "shared" else rng.choice([1, 1, 1, 2, 2, 3, None])
    return request(EXAMPLE, count, devices.selects(EXAMPLE, kind=kind), **fields)


def random_claim(rng, namespace, name):
    kinds = ["plain", "part", "part", "shared"]
    requests = [
        [random_request(rng, kinds[:3]) for _ in range(2)]
        if rng.random() < 0.2
        else random_request(rng, kinds)
        for _ in range(rng.choice([1, 1, 2]))
    ]
    aligned = rng.random() < 0.25 and "All" not in str(requests)
    return claim(namespace, name, *requests, constraints=[{"matchAttribute": f"{EXAMPLE}/island"}] * aligned)


def read(world, *more):
    kinds = ("deviceclasses", "resourceslices", "resourceclaims")
    lists = [world.api.get(f"/apis/resource.k8s.io/v1/{each}") for each in kinds]
    typed = (
        item | {"apiVersion": each["apiVersion"], "kind": each["kind"].removesuffix("List")}
        for each in lists
        for item in each["items"]
    )
    return snapshot(*typed, *more, kubernetes=world.cluster.release)


def await_scheduler(dra, team, *nodes):
    """Once it has allocated from a slice that was published last, it has seen all the others."""
    dra.publish(
        device_class("last.example.com"), resource_slice(nodes[-1], [device("d")], driver="last.example.com")
    )
    dra.allocate(claim(team, "last", request("last.example.com")))


@pytest.mark.parametrize("seed", range(6))
def test_what_still_fits_is_what_the_scheduler_allocates(world, dra, seed):
    rng, team, outcomes = random.Random(seed), world.namespace(), Counter()
    dra.publish(device_class(EXAMPLE), *random_pool(rng, "n0"), *random_pool(rng, "n1"))
    await_scheduler(dra, team, "n0", "n1")

    for index in range(24):
        wanted = random_claim(rng, team, f"c{index}")
        state = read(world, wanted)
        verdict = explain_claim(state.claims[-1], state)
        given = dra.schedule(wanted)
        assert verdict.outcome != Outcome.UNKNOWN
        if verdict.outcome != Outcome.FITS or not verdict.fix:  # else it warned of the second defect below
            assert (verdict.outcome == Outcome.FITS) == bool(given), (verdict, wanted, given)
            outcomes[bool(given)] += 1
        if not given:
            dra.withdraw(wanted)
    assert min(outcomes[True], outcomes[False]) >= 2 and outcomes.total() >= 12


@pytest.mark.parametrize("seed", range(2))
def test_as_many_of_a_profile_are_allocated_as_the_pool_said(world, dra, seed):
    rng, team = random.Random(seed), world.namespace()
    placements, counters = devices.partitionable_a100()
    dra.publish(*devices.nvidia_classes(), resource_slice("n", placements, counters))
    await_scheduler(dra, team, "n")

    def of(profile, name):
        return claim(team, name, request("mig.nvidia.com", 1, devices.selects(NVIDIA, profile=profile)))

    profiles = ["1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb"]
    dra.allocate(of(rng.choice(profiles), "first"))
    for profile in rng.sample(profiles, 4):
        (pool,) = compute_pools(read(world), [NVIDIA])
        promised = next(each.allocatable for each in pool.profiles if each.name == profile)
        given = [
            bool(dra.schedule(of(profile, f"{profile}-{n}".replace(".", "")))) for n in range(promised + 1)
        ]
        assert given == [True] * promised + [False]


def test_a_full_shareable_device_blocks_the_rest_of_its_slice_only_on_1_34(world, dra, version):
    """A defect of that scheduler which the manual warns of."""
    team = world.namespace()
    gpus = [device(name, capacity={"memory": "8Gi"}, allowMultipleAllocations=True) for name in "ab"]
    dra.publish(device_class(EXAMPLE), resource_slice("n", gpus, driver=EXAMPLE))

    assert dra.allocate(claim(team, "first", request(EXAMPLE))) == ["a"]

    assert dra.pools()["n"]["available"] == 1
    assert dra.schedule(claim(team, "second", request(EXAMPLE))) == ([] if version == "1.34" else ["b"])


def test_a_tainted_partition_keeps_its_counters_from_a_healthy_one(world, dra):
    """Another defect, which the verdict warns of too. If this fails, the warning can go for that version."""
    team, takes = world.namespace(), {"card": {"memory": "6Gi"}}
    halves = [device("a", consumes=takes, taints=[devices.taint()]), device("b", consumes=takes)]
    dra.publish(
        device_class(EXAMPLE), resource_slice("n", halves, {"card": {"memory": "8Gi"}}, driver=EXAMPLE)
    )
    await_scheduler(dra, team, "n")
    wanted = claim(team, "wanted", request(EXAMPLE))

    state = read(world, wanted)
    assert "may still refuse" in explain_claim(state.claims[-1], state).fix
    assert dra.schedule(wanted) == []
