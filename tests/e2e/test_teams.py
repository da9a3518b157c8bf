"""One budget over several namespaces."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from gpuquota.model.meta import format_time
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import (
    claim,
    claim_pod,
    claim_template,
    nvidia_classes,
    request,
    resource_slice,
    whole_gpus,
)
from gpuquota.sandbox.objects import GPU, deployment, job, pod, single_node, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.fleet import MIXED_FLEET, SLICES, SMALL, slices_held
from tests.support.history import History, bounds
from tests.support.teams import TEAM, allowance, assert_always_within, team_of

DRA_FLEET = (*nvidia_classes(), resource_slice("whole", whole_gpus(32)))


def gpus_held(world, namespaces):
    compute, memory = slices_held(each for name in namespaces for each in world.pods(name))
    claims = sum(
        len(world.api.items(f"/apis/resource.k8s.io/v1/namespaces/{name}/resourceclaims"))
        for name in namespaces
    )
    return max(Fraction(compute, 7), Fraction(memory, 8)) + claims


def wait_for_refusal(world, namespace):
    events = f"/api/v1/namespaces/{namespace}/events"
    wait_for("the refusal", lambda: world.api.items(events, fieldSelector="reason=FailedCreate"))


def anything(chance, namespace):
    return claim(namespace, "") if chance.random() < 0.2 else pod(namespace, {chance.choice(list(SLICES)): 1})


def test_bursts_of_creates_fill_the_team_budget_and_never_pass_it(world):
    world.api.apply(*MIXED_FLEET, *DRA_FLEET)
    team, chance = team_of(world, 5), random.Random(7)
    world.start_operator()
    with History(world.api) as history:
        world.enforce("research", sharedGPUs=16, **TEAM)

        world.burst([anything(chance, chance.choice(team)) for _ in range(200)])
        assert gpus_held(world, team) <= 16

        def is_full():
            world.burst([pod(name, SMALL) for name in team])
            return gpus_held(world, team) == 16

        wait_for("retries to fill the budget", is_full)
        assert assert_always_within(history, 16) > 5
    wait_for(
        "the refusal to say so",
        lambda: "team budget of 16 GPUs is spent" in world.api.try_create(pod(team[0], {GPU: 1})).message,
    )
    assert gpus_held(world, team) == 16


@pytest.mark.loopback
def test_allowances_hold_through_churn_changes_of_membership_and_leaders_killed_mid_transfer(world):
    world.api.apply(*MIXED_FLEET, *DRA_FLEET)
    team, stop = team_of(world, 5), threading.Event()
    operator = world.start_operator()

    def churn(seed):
        chance = random.Random(seed)
        while not stop.wait(0.02):
            name = chance.choice(team)
            if chance.random() < 0.12:
                world.api.delete(f"/api/v1/namespaces/{name}/pods")
                world.api.delete(f"/apis/resource.k8s.io/v1/namespaces/{name}/resourceclaims")
            world.api.try_create(anything(chance, name))

    def takes():
        return operator.log.read_text().count('"move": "take"')

    with History(world.api) as history, ThreadPoolExecutor(4) as pool:
        world.enforce("research", sharedGPUs=16, guaranteedGPUs=1, **TEAM)
        clients = [pool.submit(churn, seed) for seed in range(4)]
        try:
            for name in team[:3]:
                world.cluster.add_namespace(name)
                enough = takes() + 5
                wait_for(
                    "a take, to kill the leader after", lambda enough=enough: takes() >= enough, every=0.001
                )
                world.kill(operator)
                operator.start()
                wait_for("the quota to go", lambda name=name: not world.quota(name, "research"))
                world.cluster.add_namespace(name, {"team": "research"})
                wait_for(
                    "its guarantee",
                    lambda name=name: world.quota(name, "research") and allowance(world, name) >= 1,
                )
        finally:
            stop.set()
        for client in clients:
            client.result()
        assert assert_always_within(history, 16) > 25
        assert len(history.lost()) == 3


@pytest.mark.kubernetes("1.30", "1.34")
def test_allowance_follows_demand_from_one_namespace_to_the_next(world):
    world.api.apply(*MIXED_FLEET)
    team = team_of(world, 5)
    world.start_operator()
    world.enforce("research", sharedGPUs=16, guaranteedGPUs=1, **TEAM)
    assert all(allowance(world, name) in (3, 4) for name in team)
    assert "so allowance may be on its way" in world.api.try_create(pod(team[0], {GPU: 8})).message

    world.api.create(job(team[0], "large", {GPU: 8}))
    (large,) = wait_for("the Job's pod", lambda: world.pods(team[0]))
    wait_for("status", lambda: world.status("research").get("used") == "8")
    world.api.patch(
        f"/api/v1/namespaces/{team[0]}/pods/{large['metadata']['name']}/status",
        {"status": {"phase": "Succeeded"}},
    )

    for name in team[1:3]:
        wait_for("the last workload to be gone", lambda: world.status("research").get("used") == "0")
        world.api.create(deployment(name, "greedy", {GPU: 1}, 30))
        wait_for("the allowance", lambda name=name: allowance(world, name) == 12)
        wait_for("all that is not guaranteed", lambda name=name: len(world.pods(name)) == 12)
        assert [allowance(world, each) for each in team] == [12 if each == name else 1 for each in team]
        wait_for("status", lambda: world.status("research").get("used") == "12")
        status = json.loads(world.cli("status", "-o", "json").stdout)
        assert status["teams"] == [
            {"policy": "research", "budget": 16, "used": 12, "allowance": 16, "namespaces": 5}
        ]
        world.api.delete(f"/apis/apps/v1/namespaces/{name}/deployments/greedy")


def test_a_refused_claim_from_a_template_brings_allowance(world):
    world.api.apply(*MIXED_FLEET, *DRA_FLEET)
    team = team_of(world, 4)
    world.start_operator()
    world.enforce("research", sharedGPUs=16, **TEAM)

    world.api.create(claim_template(team[0], "ten", request(count=10)))
    world.api.create(claim_pod(team[0], "trainer", template="ten"))

    wait_for("the pod to be scheduled", lambda: world.pods(team[0])[0]["spec"].get("nodeName"))
    assert allowance(world, team[0]) >= 10


def test_a_large_request_is_not_starved_by_small_ones(world):
    world.api.apply(*MIXED_FLEET)
    small, large = team_of(world, 2)
    world.start_operator()
    world.enforce("research", sharedGPUs=8, **TEAM)
    for _ in range(8):
        world.admit(pod(small, {GPU: 1}))

    world.api.create(deployment(large, "large", {GPU: 4}, 1))
    wait_for_refusal(world, large)
    for left in (7, 6, 5, 4):
        world.api.delete(f"/api/v1/namespaces/{small}/pods/{world.pods(small)[0]['metadata']['name']}")
        wait_for("the freed GPU to be held back", lambda left=left: allowance(world, small) == left)
        assert not world.api.try_create(pod(small, {GPU: 1})).ok

    wait_for("the large pod", lambda: world.pods(large))


def test_a_guarantee_can_be_used_with_the_operator_down_and_too_many_are_reported(world):
    world.api.apply(*MIXED_FLEET)
    team = team_of(world, 3)
    operator = world.start_operator()
    world.enforce("research", sharedGPUs=8, gpus=5, guaranteedGPUs=2, **TEAM)
    world.wait_condition("research", "Guaranteed", "True")
    for _ in range(4):
        world.admit(pod(team[0], {GPU: 1}))
    assert "may hold at most 5 GPUs" in world.api.try_create(pod(team[0], dict.fromkeys(SMALL, 14))).message
    operator.stop()

    assert [world.api.try_create(pod(name, {GPU: 2})).ok for name in team] == [False, True, True]

    operator.start()
    with History(world.api) as history:
        late = team_of(world, 2)
        assert (
            "add up to 10 GPUs"
            in world.wait_condition("research", "Guaranteed", "False", "GuaranteesExceedBudget")["message"]
        )
        world.wait_condition("research", "Enforced", "True")
        assert [allowance(world, name) for name in late] == [0, 0]
        assert_always_within(history, 8)


def test_a_change_of_weights_lends_nothing_that_is_now_in_use(world):
    world.api.apply(single_node("small", "1g.10gb", 56))
    busy, idle = team_of(world, 2)
    world.start_operator()
    with History(world.api) as history:
        world.enforce("research", sharedGPUs=8, **TEAM)
        world.api.create(pod(busy, {GPU: 7}))

        world.api.apply(whole_node("whole"))

        wait_for("the idle namespace to be left one GPU at most", lambda: allowance(world, idle) <= 1)
        wait_for("status", lambda: world.status("research").get("used") == "7")
        assert_always_within(history, 8)


def test_a_policy_can_become_a_team_budget_and_go_back(world):
    world.api.apply(*MIXED_FLEET)
    team = team_of(world, 3)
    world.start_operator()
    world.enforce("research", gpus=8, **TEAM)
    before = world.quota(team[0], "research")["metadata"]
    world.api.create(pod(team[0], {GPU: 6}))

    world.enforce("research", sharedGPUs=9, **TEAM)
    assert [allowance(world, name) for name in team] == [7, 1, 1]
    world.enforce("research", sharedGPUs=4, **TEAM)
    assert "The team holds 6 GPUs" in world.wait_condition("research", "WithinBudget", "False")["message"]
    assert not any(world.api.try_create(pod(name, SMALL)).ok for name in team)

    world.enforce("research", gpus=8, **TEAM)
    assert world.quota(team[0], "research")["metadata"]["uid"] == before["uid"]
    wait_for(
        "the team's annotations to go",
        lambda: world.quota(team[0], "research")["metadata"]["annotations"] == before["annotations"],
    )


def test_a_workload_that_got_its_pod_is_not_lent_room_for_another(world):
    world.api.apply(*MIXED_FLEET)
    team = team_of(world, 5)
    world.start_operator()
    world.enforce("research", sharedGPUs=16, **TEAM)

    with History(world.api) as history:
        world.api.create(deployment(team[1], "large", {GPU: 7}, 1))
        wait_for("status", lambda: world.status("research").get("used") == "7")
        history.catch_up()

    assert 7 <= max(bounds(after)["compute"][0] for _, after in history.steps(team[1])) < 14


@pytest.mark.parametrize("replaced", [False, True])
def test_a_refused_workload_that_is_gone_holds_no_allowance(world, replaced):
    world.api.apply(*MIXED_FLEET)
    first, second = team_of(world, 2)
    operator = world.start_operator()
    world.enforce("research", sharedGPUs=8, **TEAM)
    operator.stop()
    gone = world.api.create(job(first, "large", {GPU: 8}))
    wait_for_refusal(world, first)
    world.api.delete(path_of(gone))
    if replaced:
        world.api.create(job(first, "large", {GPU: 8}, parallelism=0))
    operator.start()
    operator.wait_ready()

    world.api.create(job(second, "large", {GPU: 8}))

    wait_for("the allowance", lambda: allowance(world, second) == 8)


def test_another_groups_job_brings_allowance_by_its_event_alone(world):
    world.api.apply(*MIXED_FLEET)
    first, _ = team_of(world, 2)
    world.start_operator()
    world.enforce("research", sharedGPUs=8, **TEAM)
    about = {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "name": "a",
        "namespace": first,
        "uid": "1",
    }
    refusal = world.api.try_create(pod(first, {GPU: 6})).message

    world.api.create(
        {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": "refused", "namespace": first},
            "involvedObject": about,
            "reason": "FailedCreate",
            "message": refusal,
            # Too old to be acted on before the operator has looked for the workload.
            "lastTimestamp": format_time(time.time() - 30),
        }
    )

    world.admit(pod(first, {GPU: 6}))
