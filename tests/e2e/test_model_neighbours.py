"""Caps on models beside other quotas and under churn, although each is one more quota in the namespace."""

import itertools
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuquota.model.names import LIFTED
from gpuquota.model.quantity import parse_quantity
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import burst, churning, config_map, holdings
from tests.support.fleet import slices_held
from tests.support.history import used
from tests.support.models import A100, H100, L4, fleet, on
from tests.support.people import data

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


def fill(world, team, gpus):
    """The refused batches stay charged to the other quotas, until the operator takes that back."""

    def is_full():
        world.burst(cards(team), clients=1)
        return held(world, team)["all"] >= gpus

    wait_for("the budget to fill", is_full, every=0.5)
    return held(world, team)


@pytest.mark.kubernetes("1.30", "1.34")
def test_one_name_fills_a_single_cap_exactly_and_charges_no_cpu_for_nothing(world, team):
    compute = world.plain_quota(team, "compute", {"requests.cpu": 90})
    world.enforce("research", team, gpus=48, models=[MODELS[0], MODELS[2]])
    both = [cards(team)[0], cards(team)[2]]
    wait_for("the permits", lambda: all(world.api.dry_run(each).ok for each in both))

    world.burst(shuffled(both * 30), clients=32)

    assert held(world, team) == {"h100": 4, "a100": 0, "l4": 30, "all": 34}
    assert world.api.get(compute)["status"]["used"]["requests.cpu"] == "34"
    assert [used(world.quota(team, each))[CARDS] for each in PARTS[:2]] == [34, 4]


@pytest.mark.kubernetes("1.30", "1.34")
@pytest.mark.loopback
def test_a_burst_through_two_api_servers_passes_neither_the_budget_nor_a_cap(world, team):
    enforce(world, team, gpus=8)
    with world.cluster.second_api_server() as other, ThreadPoolExecutor(2) as pool:
        wait_for("its guards", lambda: "gpuquota-models" in other.dry_run(pod(team, {GPU: 1})).message)
        wait_for("its permits", lambda: all(other.dry_run(each).ok for each in cards(team)))
        list(pool.map(lambda api: burst(api, shuffled(cards(team) * 20), 16), (world.api, other)))
    after = held(world, team)
    assert max(after["h100"], after["a100"]) <= 4 and after["all"] <= 8
    after = fill(world, team, 8)
    assert max(after["h100"], after["a100"]) <= 4 and after["all"] == 8


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_burst_passes_no_cap_beside_a_quota_under_churn_and_retries_fill_them(world, team):
    world.plain_quota(team, "objects", {"count/configmaps": 1000})
    enforce(world, team)
    with churning(world.api, lambda: config_map(team), clients=2, kept=4):
        assert limits(world, team) == {LIFTED}
        world.burst(shuffled(cards(team) * 30), clients=32)
    after = held(world, team)
    assert max(after["h100"], after["a100"]) <= 4 and after["all"] <= 16

    after = fill(world, team, 16)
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


@pytest.mark.kubernetes("1.30", "1.34")
def test_many_names_pass_no_cap_even_with_the_operator_dead(world, team):
    world.plain_quota(team, "compute", {"requests.cpu": 1000})
    enforce(world, team)
    world.operators[0].stop(grace=0)

    world.burst(shuffled([*cards(team), *slices(team)] * 30), clients=32)

    after = held(world, team)
    assert max(after["h100"], after["a100"]) <= 4 and 0 < after["all"] <= 16


@pytest.mark.kubernetes("1.30", "1.34")
def test_churn_passes_no_cap(world, team):
    enforce(world, team, gpus=10)
    manifests = itertools.cycle([*cards(team), *cards(team)[:2]])
    with (
        holdings(world.api, team, lambda each: model_of(each) == "h100") as h100,
        holdings(world.api, team, lambda each: 1) as everything,
        churning(world.api, lambda: next(manifests), clients=4, kept=8) as created,
    ):
        wait_for("steady churn", lambda: Counter(model_of(each.body) for each in created)["h100"] >= 8)
    assert h100.peak <= 4 and 8 <= everything.peak <= 10


@pytest.mark.kubernetes("1.30", "1.34")
def test_pods_that_are_older_than_a_cap_count_against_it(world, team):
    world.enforce("research", team, gpus=32)
    older = [world.admit(pod(team, {GPU: 1}, **on(H100))) for _ in range(9)]
    world.enforce("research", team, gpus=32, models=[{"name": "h100", "gpus": 8}, {"name": "l4"}])
    one = cards(team)[0]

    assert not any(each.ok for each in world.burst([one] * 16))
    wait_for("the refusal", lambda: "in use 9, budget 8" in world.api.dry_run(one).message)
    (row,) = data(world.cli, "status", "-n", team)["namespaces"]
    assert [row["models"][0][each] for each in ("used", "room")] == [9, 0]

    for each in older[:2]:
        world.api.delete(path_of(each))
    world.admit(one)
    assert "in use 8, budget 8" in world.api.try_create(one).message
