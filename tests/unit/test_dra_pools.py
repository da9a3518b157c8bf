"""Pools, verdicts on claims, and findings, from manifests."""

import json
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.audit.checks.dra import dra_findings
from gpuquota.cluster.pool_status import parse_answer
from gpuquota.controller.jobs.pools_ledger import PoolTracker
from gpuquota.fleet.dra.fit import Outcome, explain_claim
from gpuquota.fleet.dra.pool_answers import Reported, difference
from gpuquota.fleet.dra.pool_reports import for_the_report, format_amount
from gpuquota.fleet.dra.pools import Counts, compute_pools
from gpuquota.fleet.dra.stock import consumption
from gpuquota.fleet.vendors import GPU_DRIVERS
from gpuquota.model.devices import Capacity
from gpuquota.model.meta import format_time
from gpuquota.model.quantity import parse_quantity
from gpuquota.sandbox import devices
from gpuquota.sandbox.devices import NVIDIA, allocated, claim, device, request, resource_slice, taint_rule
from tests.support.cli import gpuquota
from tests.support.pool_status_standin import pool_status
from tests.support.snapshots import NOW, snapshot

FOUR = resource_slice("n", devices.whole_gpus(4))
A100 = resource_slice("n", *devices.partitionable_a100())
SHAREABLE = resource_slice(
    "n", [device("gpu-0", {"type": "gpu"}, {"memory": "80Gi"}, allowMultipleAllocations=True)]
)


def holds(*names, name="holder", pool="n", **fields):
    return allocated(claim("a", name), pool, *names, **{"pods": ["pod"], **fields})


def shares(memory, name):
    return holds("gpu-0", name=name, shareID=name, consumedCapacity={"memory": memory})


def aged(manifest, seconds, **metadata):
    created = {"creationTimestamp": format_time(NOW - seconds)}
    return manifest | {"metadata": manifest["metadata"] | created | metadata}


def pool_of(*manifests, **facts):
    (pool,) = compute_pools(snapshot(*manifests, **facts), GPU_DRIVERS)
    return pool


def findings(*manifests):
    return {each.code.value: each for each in dra_findings(snapshot(*manifests), GPU_DRIVERS, NOW)}


def without_selector(rule):
    return rule | {"spec": {"taint": rule["spec"]["taint"]}}


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([holds("gpu-0", "gpu-1")], (4, 2, 2, 0)),
        ([holds("gpu-0", adminAccess=True)], (4, 0, 4, 0)),
        ([holds("gone")], (4, 0, 4, 0)),
        ([holds("gpu-0", pool="other")], (4, 0, 4, 0)),
        ([resource_slice("n", devices.whole_gpus(1), name="old", generation=0)], (4, 0, 4, 0)),
        ([taint_rule("r", device="gpu-3")], (4, 0, 3, 1)),
        ([taint_rule("r"), holds("gpu-0")], (4, 1, 0, 3)),
        ([taint_rule("r", effect="None")], (4, 0, 4, 0)),
        ([taint_rule("r", pool="other"), taint_rule("s", driver="dra.net")], (4, 0, 4, 0)),
        ([without_selector(taint_rule("r"))], (4, 0, 4, 0)),
        ([taint_rule("r", deviceClassName=NVIDIA), *devices.nvidia_classes()], (4, 0, 0, 4)),
        ([taint_rule("r", deviceClassName="mig.nvidia.com"), *devices.nvidia_classes()], (4, 0, 4, 0)),
    ],
)
def test_each_device_is_allocated_available_or_unavailable(others, expected):
    assert pool_of(FOUR, *others).counts == expected


@pytest.mark.parametrize(
    ("slices", "flaw"),
    [
        ([resource_slice("n", devices.whole_gpus(1), slices=2)], "has 1 of 2 slices"),
        ([resource_slice("n", devices.whole_gpus(1), name=name, slices=2) for name in "ab"], "twice"),
        ([resource_slice("n", devices.partitionable_a100()[0])], "lacks the counter set"),
    ],
)
def test_an_incomplete_pool_has_unknown_counts_and_a_finding(slices, flaw):
    assert pool_of(*slices).counts == Counts()
    assert flaw in findings(*slices)["PoolIncomplete"].message


def test_nothing_is_called_free_when_claims_could_not_be_read():
    assert pool_of(FOUR, unread={"ResourceClaim": "no right"}).counts == (4, None, None, None)


def test_counter_sets_may_stand_in_another_slice_of_the_pool():
    placements, counters = devices.partitionable_a100()
    parts = [
        resource_slice("n", placements, slices=2),
        resource_slice("n", [], counters, name="sets", slices=2),
    ]
    pool = pool_of(*parts, holds("gpu-0-mig-4g40gb-0"))
    fitting = {each.name: each.allocatable for each in pool.profiles if each.allocatable}
    assert fitting == {"1g.10gb": 3, "1g.20gb": 2, "2g.20gb": 1, "3g.40gb": 1}


def test_a_shareable_device_exhausts_its_pool_only_when_it_is_full():
    assert not findings(SHAREABLE, shares("60Gi", "a"))
    assert "PoolExhausted" in findings(SHAREABLE, shares("60Gi", "a"), shares("20Gi", "b"))


@given(st.integers(0, 200), st.integers(0, 20), st.integers(1, 9), st.integers(20, 100))
def test_a_request_is_rounded_up_to_the_least_that_its_policy_allows(wanted, least, step, most):
    allowed = tuple(range(least, most + 1, step))
    expected = next((each for each in allowed if each >= wanted), None)
    assert consumption(Capacity("c", 100, least, (), least, most, step), wanted) == expected
    assert consumption(Capacity("c", 100, least, allowed), wanted) == expected


@given(st.integers(0, 10**6), st.sampled_from([1, 2**20, 2**30, 2**40, Fraction(1, 1000)]))
def test_an_amount_is_printed_as_the_same_quantity(number, unit):
    assert parse_quantity(format_amount(number * unit)) == number * unit


def islands(*values, attribute="nvlinkDomain"):
    return resource_slice(
        "n", [device(f"gpu-{n}", {"type": "gpu", attribute: v}) for n, v in enumerate(values)]
    )


ALIGNED = [{"matchAttribute": f"{NVIDIA}/nvlinkDomain"}]
MIG = "mig.nvidia.com"


@pytest.mark.parametrize(
    ("wanted", "others", "outcome"),
    [
        (request(count=4), [FOUR], Outcome.FITS),
        (request(count=5), [FOUR, resource_slice("m", devices.whole_gpus(4))], Outcome.TOO_FEW),
        (request(count=5), [FOUR, resource_slice("", devices.whole_gpus(1), pool="fabric")], Outcome.FITS),
        (request("misspelt"), [FOUR], Outcome.NO_CLASS),
        (request(MIG), [FOUR], Outcome.NO_MATCH),
        (request(count=4), [FOUR, holds("gpu-0")], Outcome.ALL_ALLOCATED),
        (request(count=None), [FOUR, holds("gpu-0")], Outcome.ALL_ALLOCATED),
        (request(count=4, adminAccess=True), [FOUR, holds("gpu-0")], Outcome.FITS),
        ([request(count=4), request(count=3)], [FOUR, holds("gpu-0")], Outcome.FITS),
        (request(), [FOUR, taint_rule("r")], Outcome.TAINTED),
        (request(tolerations=[{"operator": "Exists"}]), [FOUR, taint_rule("r")], Outcome.FITS),
        (request(), [A100, holds("gpu-0-mig-1g10gb-0")], Outcome.COUNTERS_EXHAUSTED),
        (request(MIG, 8), [A100], Outcome.COUNTERS_EXHAUSTED),
        (request(MIG, None), [A100], Outcome.COUNTERS_EXHAUSTED),
        (request(capacity={"memory": "30Gi"}), [SHAREABLE, shares("60Gi", "a")], Outcome.CAPACITY_EXHAUSTED),
        (request(), [resource_slice("n", devices.whole_gpus(1), slices=2)], Outcome.POOL_INCOMPLETE),
        (request(NVIDIA, 1, "unheard_of()"), [FOUR], Outcome.UNKNOWN),
    ],
)
def test_a_claim_is_told_what_stands_in_its_way(wanted, others, outcome):
    state = snapshot(claim("a", "c", wanted), *devices.nvidia_classes(), *others, complete={"DeviceClass"})
    assert explain_claim(state.claims[0], state).outcome == outcome


@pytest.mark.parametrize(("values", "outcome"), [("aba", Outcome.FITS), ("abc", Outcome.CONSTRAINED)])
def test_a_constraint_is_searched_for(values, outcome):
    wanted = claim("a", "c", request(count=2), constraints=ALIGNED)
    state = snapshot(wanted, *devices.nvidia_classes(), islands(*values))
    assert explain_claim(state.claims[0], state).outcome == outcome


def test_nothing_is_concluded_from_kinds_that_were_not_read():
    for state in (snapshot(claim("a", "c"), FOUR), snapshot(claim("a", "c"), *devices.nvidia_classes())):
        assert explain_claim(state.claims[0], state).outcome == Outcome.UNKNOWN


def test_a_claim_is_a_finding_only_after_serving_no_pod_for_long():
    owner = {"ownerReferences": [{"kind": "Job", "name": "train"}]}
    nic = [aged(claim("a", "c", request("dra.net")), 601), devices.device_class("dra.net")]
    just_released = {"managedFields": [{"subresource": "status", "time": format_time(NOW - 5)}]}
    assert list(findings(aged(claim("a", "c"), 601))) == ["ClaimUnallocated"]
    assert "Job/train" in findings(aged(holds("gpu-0", pods=[]), 601, **owner))["ClaimUnused"].message
    assert not findings(aged(claim("a", "c"), 599), claim("a", "only-a-manifest"), aged(holds("gpu-0"), 601))
    assert not findings(*nic)
    assert not findings(aged(claim("a", "c"), 601, **just_released))


def test_a_split_across_topology_suggests_the_constraint():
    pair = holds("gpu-0", "gpu-1")
    assert f"matchAttribute: {NVIDIA}/nvlinkDomain" in findings(islands(*"abc"), pair)["TopologySplit"].fix
    assert not findings(islands(*"aab"), pair)
    assert findings(islands(*"aba", attribute="pcieRoot"), pair)["TopologySplit"].severity == "info"
    assert not findings(islands(*"abc", attribute="pcieRoot"), pair)  # it could not have been avoided


NAMES = st.sampled_from(["gpu-0", "gpu-1", "gpu-2", "gone"])
POOLS = st.sampled_from(["n", "m"])
CLAIMS = st.builds(
    lambda name, pool, held, admin, pods: aged(
        holds(*held, name=name, pool=pool, adminAccess=admin, pods=pods), 900
    ),
    st.sampled_from("abc"),
    POOLS,
    st.sets(NAMES, max_size=2).map(sorted),
    st.booleans(),
    st.sampled_from([[], ["pod"]]),
)
RULES = st.builds(
    lambda where: taint_rule("r", **where),
    st.fixed_dictionaries({}, optional={"pool": POOLS, "device": NAMES}),
)
SLICES = st.builds(
    lambda pool, name, domains, generation: resource_slice(
        pool, islands(*domains)["spec"]["devices"], name=name, generation=generation
    ),
    POOLS,
    st.sampled_from("st"),
    st.text("ab", max_size=3),
    st.integers(1, 2),
)


@given(st.lists(st.tuples(CLAIMS | RULES | SLICES, st.integers(0, 3)), max_size=14))
def test_the_operator_s_running_account_equals_a_fresh_one(changes):
    posted, manifests, records = {}, {}, {}
    ledger = PoolTracker(GPU_DRIVERS, 600, posted.__setitem__)
    for manifest, keep in changes:
        key, state = (manifest["kind"], manifest["metadata"]["name"]), snapshot(manifest)
        before, _ = records.pop(key, None), manifests.pop(key, None)
        if keep:
            manifests[key], (records[key],) = manifest, state.slices + state.claims + state.taint_rules
        ledger.note(before, records.get(key))
        while not ledger.settle(NOW, most=1):
            pass
    state = snapshot(*manifests.values())
    pools = compute_pools(state, GPU_DRIVERS)
    assert ledger.pools == {each.key: each for each in pools}
    assert ledger.sums.get(NVIDIA, {}).get("available", 0) == sum(
        each.counts.available or 0 for each in pools
    )
    assert {each for found in posted.values() for each in found} == set(dra_findings(state, GPU_DRIVERS, NOW))


def test_one_claim_recounts_one_pool_and_time_alone_raises_its_finding():
    posted = {}
    ledger = PoolTracker(GPU_DRIVERS, 600, posted.__setitem__)
    state = snapshot(FOUR, resource_slice("m", devices.whole_gpus(4)), aged(holds("gpu-0", pods=[]), 0))
    for each in state.slices:
        ledger.note(None, each)
    ledger.settle(NOW)
    untouched = ledger.pools[NVIDIA, "m"]
    ledger.note(None, state.claims[0])
    ledger.settle(NOW)
    assert ledger.pools[NVIDIA, "m"] is untouched and ledger.pools[NVIDIA, "n"].counts.allocated == 1
    assert not posted
    ledger.settle(NOW + 600)
    assert [each.code for found in posted.values() for each in found] == ["ClaimUnused"]


@given(st.lists(CLAIMS, max_size=4), st.lists(RULES, max_size=1), st.sampled_from([36, 37]))
def test_kubernetes_own_count_is_never_a_mismatch_and_a_wrong_one_is(claims, rules, minor):
    status = pool_status({"driver": NVIDIA}, [FOUR], claims, rules, minor)
    reported, pool = parse_answer({"status": status}, NOW).pools["n"], pool_of(FOUR, *claims, *rules)
    assert difference(pool, reported, (1, minor)) is None
    assert difference(pool, replace(reported, counts=reported.counts._replace(allocated=99)), (1, minor))


def test_only_1_36_may_leave_taints_out():
    pool, blind = pool_of(FOUR, taint_rule("r", device="gpu-0")), Reported(Counts(4, 0, 4, 0), NOW)
    assert difference(pool, blind, (1, 36)) is None and difference(pool, blind, (1, 37))


@pytest.mark.parametrize("pools", ["many", [{"driver": NVIDIA}]])
def test_a_malformed_answer_is_an_error_not_a_count(pools):
    status = {"conditions": [{"type": "Complete", "status": "True"}], "pools": pools}
    assert parse_answer({"status": status}, NOW).result == "Error"


def test_the_report_s_pools_stay_small():
    cards = [devices.partitionable_a100(index) for index in range(10)]
    big = resource_slice(
        "n", [d for made, _ in cards for d in made], {k: v for _, s in cards for k, v in s.items()}
    )
    for pool in (pool_of(big, holds("gpu-9")), pool_of(FOUR)):
        listed = [each.as_json() for each in for_the_report([(pool, None)] * 5000)]
        assert listed and len(json.dumps(listed, separators=(",", ":"))) < 45_000
    first = for_the_report([(pool_of(big, holds("gpu-9")), None)])[0]
    assert (first.counters[0].name, first.omitted) == ("gpu-9-counter-set", 2)


def test_pools_reads_files_and_one_bad_object_spoils_nothing_else():
    bad = resource_slice("bad", [device("d", capacity={"memory": "lots"})])
    partial = resource_slice("m", devices.whole_gpus(1), slices=2)
    text = "\n---\n".join(map(json.dumps, [A100, holds("gpu-0-mig-4g40gb-0"), bad, partial]))

    done = gpuquota("pools", "-f", "-", stdin=text)

    assert done.stdout == (
        "DRIVER          POOL  TOTAL  ALLOCATED  AVAILABLE  UNAVAILABLE  SOURCE\n"
        "gpu.nvidia.com  m     ?      ?          ?          ?            computed\n"
        "gpu.nvidia.com  n     19     1          7          11           computed\n"
        "\ngpu.nvidia.com/m\n"
        "  incomplete: it has 1 of 2 slices at generation 1\n"
        "\ngpu.nvidia.com/n\n"
        "  still fits: 3 x 1g.10gb or 2 x 1g.20gb or 1 x 2g.20gb or 1 x 3g.40gb\n"
        "  left in gpu-0-counter-set: memory=40Gi/80Gi, memory-slice=4/8,\n"
        "    multiprocessors=42/98\n"
    )
    assert done.returncode == 2 and "capacity[memory]" in done.stderr
    assert (
        json.loads(gpuquota("pools", "-f", "-", "-o", "json", stdin=text).stdout)["pools"][0]["total"] is None
    )
