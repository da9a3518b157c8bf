"""Caps on models beside other quotas and under churn, although each is one more quota in the namespace."""

import itertools
import random
from collections import Counter

import pytest

from gpuquota.model.names import LIFTED
from gpuquota.model.quantity import parse_quantity
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import churning, config_map, holdings
from tests.support.fleet import slices_held
from tests.support.history import used
from tests.support.models import A100, H100, L4, fleet, on

MODELS = [{"name": "h100", "gpus": 4}, {"name": "a100", "gpus": 4}, {"name": "l4"}]
PLACES = {"h100": on(H100, "h100"), "a100": on(A100, "a100"), "l4": on(L4)}
PARTS = ("research", "research.model.h100", "research.model.a100")
CARDS = f"requests.{GPU}"
PROFILES = ("1g.10gb", "3g.40gb")

pytestmark = pytest.mark.usefixtures("clean_classes")


@pytest.fixture
def team(world):
    world.api.apply(*fleet(), objects.mig_node("h100-mig", dict.fromkeys(PROFILES, 56), H100))
    world.start_operator()
    return world.namespace()


def enforce(world, team, **spec):
    world.enforce("research", team, models=MODELS, **{"gpus": 16} | spec)
    wait_for("the permits", lambda: all(world.api.dry_run(each).ok for each in cards(team)))


def cards(team, cpu=1):
    return [pod(team, {GPU: 1, "cpu": cpu}, **place) for place in PLACES.values()]


def slices(team, cpu=1):
    return [pod(team, {mig(each): 1, "cpu": cpu}, **PLACES["h100"]) for each in PROFILES]


def shuffled(manifests):
    return random.Random(0).sample(manifests, len(manifests))


def model_of(stored):
    return stored["spec"].get("priorityClassName", "gpuquota.l4").removeprefix("gpuquota.")


def held(world, team):
    """GPUs by model, and in all."""
    pods = world.pods(team)
    groups = {model: [each for each in pods if model_of(each) == model] for model in PLACES} | {"all": pods}
    counts = {name: slices_held(each) for name, each in groups.items()}
    return {name: max(compute / 7, memory / 8) for name, (compute, memory) in counts.items()}


def limits(world, team):
    return {parse_quantity(world.quota(team, each)["status"]["hard"][CARDS]) for each in PARTS}


@pytest.mark.kubernetes("1.30", "1.34")
def test_one_name_fills_each_cap_exactly_and_charges_no_cpu_for_nothing(world, team):
    compute = world.plain_quota(team, "compute", {"requests.cpu": 90})
    enforce(world, team, gpus=48)

    world.burst(shuffled(cards(team) * 30), clients=32)

    assert held(world, team) == {"h100": 4, "a100": 4, "l4": 30, "all": 38}
    assert world.api.get(compute)["status"]["used"]["requests.cpu"] == "38"
    assert [used(world.quota(team, each))[CARDS] for each in PARTS] == [38, 4, 4]


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_burst_passes_no_cap_beside_a_quota_under_churn_and_retries_fill_them(world, team):
    world.plain_quota(team, "objects", {"count/configmaps": 1000})
    enforce(world, team)
    with churning(world.api, lambda: config_map(team), clients=2, kept=4):
        wait_for("the keys to be lifted", lambda: limits(world, team) == {LIFTED})
        world.burst(shuffled(cards(team) * 30), clients=32)
    after = held(world, team)
    assert max(after["h100"], after["a100"]) <= 4 and after["all"] <= 16

    # The refused batches stay charged to the other quotas, until the operator takes that back.
    def is_full():
        world.burst(cards(team), clients=1)
        return len(world.pods(team)) >= 16

    wait_for("the budget to fill", is_full, every=0.5)
    after = held(world, team)
    assert max(after["h100"], after["a100"]) <= 4 and after["all"] == 16


def test_what_cannot_fit_a_cpu_quota_stays_out_while_many_names_fill_a_cap(world, team):
    world.plain_quota(team, "compute", {"requests.cpu": 10})
    enforce(world, team)
    too_large, small = pod(team, {"cpu": 11}), pod(team, {"cpu": "10m"})
    wait_for("the neighbour guard", lambda: "gpuquota-neighbours" in world.api.dry_run(too_large).message)

    kinds = [small, too_large, cards(team, "10m")[0], *slices(team, "10m")]
    answers = world.burst(kinds * 25, clients=32)

    assert all(each.ok for each in answers[:: len(kinds)])
    assert not any(each.ok for each in answers[1 :: len(kinds)])
    assert 0 < held(world, team)["h100"] <= 4


def test_many_names_pass_no_strict_cap_with_the_operator_dead(world, team):
    world.plain_quota(team, "compute", {"requests.cpu": 1000})
    enforce(world, team, strict=True)
    world.operators[0].stop(grace=0)

    world.burst(shuffled([*cards(team), *slices(team)] * 30), clients=32)

    after = held(world, team)
    assert max(after["h100"], after["a100"]) <= 4 and 0 < after["all"] <= 16


@pytest.mark.kubernetes("1.30", "1.34")
def test_churn_passes_no_cap_once_a_policy_has_been_made_strict(world, team):
    enforce(world, team)
    assert not any("managedFields" in world.quota(team, each)["metadata"] for each in PARTS)
    enforce(world, team, gpus=10, strict=True)
    charged = path_of(world.admit(cards(team)[0]))
    recount = {"status": {"used": {CARDS: "0"}}}
    status = path_of(world.quota(team, PARTS[1])) + "/status"
    assert (
        "recount later" in world.api.request("PATCH", status, recount, "application/merge-patch+json").message
    )
    world.api.delete(charged)

    manifests = itertools.cycle([*cards(team), *cards(team)[:2]])
    with (
        holdings(world.api, team, lambda each: model_of(each) == "h100") as h100,
        holdings(world.api, team, lambda each: 1) as everything,
        churning(world.api, lambda: next(manifests), clients=4, kept=8) as created,
    ):
        wait_for("steady churn", lambda: Counter(model_of(each.body) for each in created)["h100"] >= 8)
    assert h100.peak <= 4 and 8 <= everything.peak <= 10
