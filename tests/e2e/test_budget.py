"""The budget holds, whatever the GPUs are called."""

import random

import pytest

from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import claim, nvidia_classes, request
from gpuquota.sandbox.objects import (
    GPU,
    container,
    deployment,
    mig,
    node,
    pod,
    policy,
    quota,
    single_node,
    sliced_node,
)
from gpuquota.sandbox.processes import wait_for
from tests.support.fleet import MIXED_FLEET, SLICES, SMALL, slices_held

pytestmark = pytest.mark.kubernetes("1.30", "1.34")


def admitted_in_turn(world, namespace, *names):
    return [world.api.try_create(pod(namespace, {name: 1})).ok for name in names]


def used(world, namespace, name, key):
    return world.quota(namespace, name)["status"]["used"][f"requests.{key}"]


def test_a_burst_of_mixed_pods_stops_at_the_budget_and_retries_fill_it(world):
    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    world.start_operator()
    world.enforce("burst", team, gpus=8)
    sizes = random.Random(1).choices(list(SLICES), k=200)

    answers = world.burst([pod(team, {name: 1}) for name in sizes], clients=32)

    assert {answer.status for answer in answers} <= {201, 403, 409}
    compute, memory = slices_held(world.pods(team))
    assert 0 < compute <= 56 and memory <= 64
    for name in sorted(SLICES, key=SLICES.get, reverse=True):
        while world.api.try_create(pod(team, {name: 1})).status != 403:
            pass
    compute, memory = slices_held(world.pods(team))
    assert compute <= 56 and memory <= 64
    assert compute == 56 or memory == 64


def test_deployments_fill_the_budget_and_no_more(world):
    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    world.start_operator()
    world.enforce("deployments", team, gpus=8)

    for index, name in enumerate(SLICES):
        world.api.create(deployment(team, f"size-{index}", {name: 1}, 60 if name in SMALL else 28))

    def is_full():
        compute, memory = slices_held(world.pods(team))
        assert compute <= 56 and memory <= 64
        return compute == 56 or memory == 64

    wait_for("the budget to fill", is_full)
    assert world.api.try_create(pod(team, SMALL)).status == 403
    assert is_full()


def test_one_gpu_holds_what_one_card_holds(world):
    mixes = [["1g.10gb"] * 7, ["1g.20gb"] * 4, ["3g.40gb", "4g.40gb"], ["3g.40gb"] * 2]
    world.api.apply(*MIXED_FLEET)
    teams = [world.namespace() for _ in mixes]
    world.start_operator()
    world.enforce("one", *teams, gpus=1)

    for team, mix in zip(teams, mixes, strict=True):
        assert all(admitted_in_turn(world, team, *map(mig, mix))), mix
        assert not any(admitted_in_turn(world, team, *SLICES)), mix

    refusal = world.api.try_create(pod(teams[3], SMALL)).message
    assert "GPU budget of policy one: requested 0.12, in use 1, budget 1 (GPUs, by memory)" in refusal
    assert "exceeded quota: gpuquota-one" in world.api.try_create(pod(teams[0], SMALL)).message


@pytest.mark.parametrize(
    ("fleet", "fits"),
    [(single_node("single", "1g.10gb", 56), 7), (sliced_node("sliced", 8, 4), 4)],
    ids=["single", "sliced"],
)
def test_a_name_that_means_part_of_a_card_is_charged_as_that_part(world, fleet, fits):
    world.api.apply(fleet)
    team = world.namespace()
    world.start_operator()
    world.enforce("part", team, gpus=1)

    assert admitted_in_turn(world, team, *[GPU] * (fits + 1)) == [True] * fits + [False]


def test_a_lowered_budget_evicts_nothing_and_never_touches_other_pods(world):
    nics = {"nvidia.com/hostdev": 1, "rdma/ib": 1}
    world.api.apply(*MIXED_FLEET, node("nics", nics))
    team, bystander = world.namespace(), world.namespace()
    operator = world.start_operator()
    world.enforce("lowered", team, gpus=4)
    held = [world.api.create(pod(team, {GPU: 1}))["metadata"]["name"] for _ in range(4)]

    world.enforce("lowered", team, gpus="1.5")

    over = world.wait_condition("lowered", "WithinBudget", "False", "OverBudget")
    assert f"{team} holds 4 GPUs, above the budget of 1.5" in over["message"]
    assert world.condition("lowered", "Ready")["status"] == "True"
    assert len(world.pods(team)) == 4
    operator.stop(grace=0)
    assert admitted_in_turn(world, team, GPU, *SMALL) == [False, False]
    innocent = [
        pod(team),
        pod(team, nics),
        pod(team, {"cpu": 1}),
        pod(bystander, {GPU: 100, mig("9g.9gb"): 1}),
    ]
    mixed = world.burst([each for one in innocent * 5 for each in (one, pod(team, SMALL))])
    assert [answer.ok for answer in mixed] == [True, False] * 20

    for name in held[:3]:
        world.api.patch(f"/api/v1/namespaces/{team}/pods/{name}/status", {"status": {"phase": "Succeeded"}})
    wait_for("the finished pods to be uncharged", lambda: used(world, team, "lowered", GPU) == "1")
    world.admit(pod(team, {mig("3g.40gb"): 1}))
    assert admitted_in_turn(world, team, *SMALL) == [False]


def test_init_containers_and_sidecars_cost_what_kubernetes_charges(world):
    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    world.start_operator()
    world.enforce("init", team, gpus=8)
    sidecar = container({GPU: 1}, "sidecar", restartPolicy="Always")

    world.api.create(pod(team, {GPU: 1}, initContainers=[container({GPU: 2}, "init")]))
    world.api.create(pod(team, {GPU: 1}, initContainers=[sidecar]))
    world.api.create(pod(team, {GPU: 1}, initContainers=[sidecar, container({GPU: 2}, "init")]))

    wait_for("status to show 2 + 2 + 3", lambda: world.status("init").get("used") == "7")
    assert not world.api.try_create(pod(team, initContainers=[container({GPU: 1, **SMALL}, "init")])).ok
    unknown = world.api.try_create(pod(team, initContainers=[container({mig("7g.80gb"): 1}, "init")]))
    assert "nvidia.com/mig-7g.80gb has no key" in unknown.message


def test_a_scope_counts_only_its_pods_and_a_new_scope_is_counted_at_once(world):
    def scope(name):
        return {"matchExpressions": [{"scopeName": name, "operator": "Exists"}]}

    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    world.start_operator()
    world.enforce("scoped", team, gpus=1, scopeSelector=scope("Terminating"))

    world.api.create(pod(team, {GPU: 3}))
    world.api.create(pod(team, {GPU: 1}, activeDeadlineSeconds=3600))
    assert not world.api.try_create(pod(team, SMALL, activeDeadlineSeconds=3600)).ok
    assert "limits pods only" in world.status("scoped")["notes"][0]

    world.enforce("scoped", team, gpus=1, scopeSelector=scope("NotTerminating"))
    wait_for("the recount", lambda: used(world, team, "scoped", GPU) == "3")
    assert all(key.startswith("requests.") for key in world.quota(team, "scoped")["spec"]["hard"])


def test_caps_weights_and_overlapping_policies_all_apply(world):
    world.api.apply(*MIXED_FLEET)
    capped, listed, lenient = world.namespace(), world.namespace(), world.namespace()
    world.start_operator()
    declared = {"name": "example.com/accelerator", "weight": "1/2"}
    world.enforce("capped", capped, gpus=2, resources=[{"name": GPU, "max": 1}, declared])
    world.enforce("listed", listed, resources=[{"name": GPU, "max": 2}])
    world.enforce("lenient", lenient, listed, resources=[{"name": GPU, "max": 1}], unlisted="Allow")

    assert admitted_in_turn(world, capped, GPU, GPU, *[declared["name"]] * 2, *SMALL) == [1, 0, 1, 1, 0]
    assert admitted_in_turn(world, listed, GPU, GPU, *SMALL) == [True, False, False]
    assert admitted_in_turn(world, lenient, GPU, GPU, *SMALL, mig("9g.9gb")) == [True, False, True, True]


def test_the_guards_stay_within_their_cost_limit_with_200_names_and_50_containers(world):
    names = [
        f"nvidia.com/mig-1g.10gb.{first}{second}"
        for first in "abcdefghij"
        for second in "abcdefghijklmnopqrst"
    ]
    world.api.apply(node("many", dict.fromkeys(names, 1)))
    team = world.namespace()
    world.start_operator()
    world.api.apply(policy("many", team, gpus=3000))
    world.wait_condition("many", "Enforced", "True")
    nics = {f"example.com/nic-{index}": 1 for index in range(4)}

    def large(*extra):
        containers = [container(dict.fromkeys(names, 1) | nics, f"c{index}") for index in range(49)]
        return pod(team, containers=[*containers, container(dict.fromkeys([*names, *extra], 1), "last")])

    assert world.api.try_create(large()).message == ""
    assert "mig-7g.80gb has no key" in world.api.try_create(large(mig("7g.80gb"))).message
    assert (
        "exceeded GPU budget of policy many: requested 2500, in use 2500, budget 3000"
        in world.api.try_create(large()).message
    )


def test_refused_gpu_pods_do_not_use_up_the_namespaces_other_quotas(world):
    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    world.start_operator()
    plain = path_of(world.api.create(quota(team, "pods", {"pods": 5})))
    world.enforce("leak", team, gpus=1)
    wait_for("the plain quota to sync", lambda: world.api.get(plain)["status"].get("used"))
    world.api.create(pod(team, SMALL))
    wait_for("the charge to be seen", lambda: world.status("leak").get("used") == "0.14")

    refusals = [world.api.try_create(pod(team, {GPU: 1})).message for _ in range(10)]

    assert world.api.get(plain)["status"]["used"] == {"pods": "1"}
    assert all("requested 1, in use 0.14, budget 1" in each for each in refusals)
    assert world.api.try_create(pod(team)).ok


@pytest.mark.kubernetes("1.34")
def test_claims_are_refused_before_they_are_charged_and_an_empty_one_passes(world):
    world.api.apply(*MIXED_FLEET, *nvidia_classes())
    team = world.namespace()
    world.start_operator()
    world.enforce("claims", team, gpus=2)
    world.api.create(pod(team, {GPU: 1}))
    wait_for("the charge to be seen", lambda: world.status("claims").get("used") == "1")

    # A dry run records no charge, so only the early check can refuse it.
    two = claim(team, "two", request(count=2))
    refusal = world.api.dry_run(two)
    assert "requested 2, in use 1, budget 2" in refusal.message
    assert world.api.try_create(claim(team, "empty") | {"spec": {}}).message == ""
    assert world.api.try_create(claim(team, "either", [request(), request()])).message == ""


def test_a_pod_whose_containers_fit_only_one_by_one_is_refused_before_it_is_charged(world):
    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    world.start_operator()
    world.enforce("parts", team, gpus=30)

    def dry_run(*limits):
        made = pod(team, containers=[container(each, f"c{index}") for index, each in enumerate(limits)])
        return world.api.dry_run(made).message

    assert "requested 30.14, in use 0, budget 30" in dry_run({GPU: 30}, SMALL, {})
    assert dry_run({GPU: 29}, SMALL, {}) == ""
    # The most that is weighed at the first look, which must stay within the CEL cost limit.
    world.enforce("parts", team, gpus=10000)
    assert dry_run(*[dict.fromkeys(SLICES, 1)] * 41) == ""
