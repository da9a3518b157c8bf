from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.budget.annotations import QuotaRules, parse_budget
from gpuquota.budget.desired_quota import is_current
from gpuquota.fleet.cards import find_card
from gpuquota.guards.policies import name_guard
from gpuquota.model.errors import InputError
from gpuquota.model.share import Share
from gpuquota.sandbox.devices import device_class, resource_slice, whole_gpus
from gpuquota.sandbox.objects import GPU, mig, mig_node, node, pod, policy, sliced_node, whole_node
from tests.support.cel import Guard
from tests.support.snapshots import rendered, snapshot

PRODUCTS = ("NVIDIA-A100-SXM4-40GB", "NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-NVL", "NVIDIA-A30")
NAME_GUARD = Guard(name_guard()[0])


@st.composite
def fleets(draw):
    """Nodes, and the largest (compute, memory) that each name has on any of them."""
    nodes, shares = [], {}
    for index in range(draw(st.integers(1, 5))):
        if product := draw(st.sampled_from([None, *PRODUCTS])):
            profile, share = draw(st.sampled_from(list(find_card(product).profiles.items())))
            nodes.append(mig_node(f"n{index}", {profile: 2}, product))
            name, size = mig(profile), (share.compute, share.memory)
        else:
            count = draw(st.integers(1, 12))
            nodes.append(sliced_node(f"n{index}", 2, count))
            name, size = GPU, (Fraction(1, count),) * 2
        shares[name] = tuple(map(max, size, shares.get(name, size)))
    return nodes, {GPU: (1, 1), **shares}


def admits(quota, name):
    """What the shipped name guard says to one more pod."""
    return not NAME_GUARD.refusal(
        pod("a", containers=[{"resources": {"requests": {name: "1"}}}]), params=quota
    )


@given(fleets(), st.fractions(0, 6, max_denominator=30), st.none() | st.integers(0, 5), st.randoms())
def test_a_quota_admits_exactly_the_mixes_that_fit_the_budget(fleet, budget, cap, random):
    nodes, shares = fleet
    rules = [] if cap is None else [{"name": GPU, "max": cap}]
    manifest = rendered(policy("p", "a", gpus=str(budget), resources=rules), *nodes).manifest("a")
    mix, hard = dict.fromkeys(shares, 0), manifest["spec"]["hard"]

    # A walk that keeps trying one more pod stays at the edge of the budget, where mistakes would be.
    for name in random.choices(sorted(shares), k=40):
        tried = mix | {name: mix[name] + 1}
        totals = [
            sum(shares[each][dimension] * count for each, count in tried.items()) for dimension in (0, 1)
        ]
        fits = max(totals) <= budget and (cap is None or tried[GPU] <= cap)
        used = {f"requests.{each}": str(count) for each, count in mix.items()}
        assert admits(manifest | {"status": {"hard": hard, "used": used}}, name) == fits
        mix = tried if fits else mix


@given(fleets(), st.randoms())
def test_rendering_ignores_order_and_reads_back_as_current(fleet, random):
    nodes, spec = fleet[0], policy("p", "a", gpus=8)
    first = rendered(spec, *nodes)
    assert repr(first.manifest("a")) == repr(rendered(spec, *random.sample(nodes, len(nodes))).manifest("a"))
    assert is_current(first, snapshot(first.manifest("a")).quotas[0])
    assert parse_budget(first.annotations_for()["gpuquota.dev/budgets"]) == first.budget


GOOD = "compute 56 7 requests.a=7,requests.b=1\nmemory 64 8 requests.a=8,requests.b=1"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("compute 56", "compute"),
        ("56 7", "56 0"),
        ("a=7", "a=0"),
        ("a=7", "a=7=7"),
        ("a=7,", "a=7,,"),
        ("memory", "compute"),
        ("\nmemory", "\ncompute 57 7 requests.a=7\nmemory"),
        ("\n", "\n\n"),
        ("64", "9" * 20),
    ],
)
def test_a_mangled_annotation_is_no_budget(old, new):
    assert parse_budget(GOOD).limit["memory"] == 64
    assert parse_budget(GOOD.replace(old, new)) is None


@given(st.integers(0, len(GOOD) - 1), st.sampled_from(["", " ", ",", "=", "\n", "5", "x"]))
def test_an_edited_annotation_is_read_as_it_is_written_or_not_at_all(at, edit):
    text = GOOD[:at] + edit + GOOD[at + 1 :]
    if budget := parse_budget(text):
        assert QuotaRules(budget).as_annotations() == {"gpuquota.dev/budgets": text}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"gpus": -1}, "spec.gpus: -1 is not an amount of GPUs"),
        ({"gpus": float("nan")}, "spec.gpus: nan is not an amount"),
        ({"gpu": 1}, "spec.gpu: no such field"),
        ({"resources": [{"name": GPU}]}, "resources[0] has no max"),
        ({"resources": [{"name": GPU, "max": 1}] * 2}, "resources[1] repeats nvidia.com/gpu"),
        ({"resources": [{"name": f"requests.{GPU}", "max": 1}]}, "is a quota key; write nvidia.com/gpu"),
        ({"gpus": 1, "resources": [{"name": GPU, "weight": 0}]}, "spec.resources[0]: a weight of 0"),
        ({"unlisted": "Allow"}, "limits nothing"),
        ({"gpus": 1, "guaranteedGPUs": 1}, "set sharedGPUs too"),
        ({"gpus": 1, "sharedGPUs": 4, "guaranteedGPUs": 2}, "above gpus"),
        (
            {
                "scopeSelector": {
                    "matchExpressions": [{"scopeName": "Terminating", "operator": "DoesNotExist"}]
                }
            },
            "only the operator Exists",
        ),
    ],
)
def test_an_invalid_spec_names_its_field_and_the_fix(spec, message):
    with pytest.raises(InputError) as raised:
        rendered(policy("p", "a", **spec))
    assert message in str(raised.value)


def test_odd_replica_counts_are_rounded_up_and_invalidate_no_policy():
    primes = dict(zip("abcdefgh", (1021, 1019, 1013, 1009, 997, 991, 983, 977), strict=True))
    names = {mig(f"1g.10gb.{suffix}"): prime for suffix, prime in primes.items()}
    odd = node(
        "odd", dict.fromkeys(names, 1), {f"{name}.replicas": str(prime) for name, prime in names.items()}
    )
    result = rendered(policy("p", "a", gpus=1000), odd, mig_node("sane", {"3g.40gb": 2}))

    assert result.shares[f"requests.{mig('3g.40gb')}"] == Share.of("3/7", "1/2")
    for name, prime in names.items():
        assert 1 <= result.shares[f"requests.{name}"].compute * 7 * prime < 1.001
    assert "rounded up" in result.notes[0]


CLASS_KEY, NAME_KEY = "gpu.nvidia.com.deviceclass.resource.k8s.io/devices", f"requests.{GPU}"
SERVED = (device_class("gpu.nvidia.com", extended_resource=GPU), resource_slice("dra", whole_gpus(8)))


@pytest.mark.parametrize(
    ("kubernetes", "plugin", "counted", "cost"),
    [
        # Two devices through a pod that DRA serves, three through a claim, and one from a plugin if there is one.
        ((1, 34), False, {NAME_KEY: 2, CLASS_KEY: 5}, 5),
        ((1, 34), True, {NAME_KEY: 3, CLASS_KEY: 5}, 8),
        ((1, 35), False, {NAME_KEY: 5, CLASS_KEY: 5}, 5),
        ((1, 35), True, {NAME_KEY: 6, CLASS_KEY: 5}, 6),
    ],
)
def test_a_device_under_two_keys_is_charged_once_or_status_says_otherwise(kubernetes, plugin, counted, cost):
    result = rendered(policy("p", "a", gpus=8), *SERVED, *[whole_node("n")] * plugin, kubernetes=kubernetes)
    assert result.budget.weights.cost(counted) == Share.of(cost)
    assert any("charged twice" in note for note in result.notes) == (cost > 5 + plugin)
