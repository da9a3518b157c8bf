"""The budget beside a namespace's other quotas: neither is passed, and neither is charged for nothing."""

from fractions import Fraction

import pytest

from gpuquota.cluster.client import MERGE
from gpuquota.model.quantity import parse_quantity
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import churning, config_map
from tests.support.history import used

pytestmark = pytest.mark.kubernetes("1.30", "1.34")

PROFILES = ("1g.10gb", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb")
SLICE = mig("1g.10gb")
CARDS, SLICES = f"requests.{GPU}", f"requests.{SLICE}"


@pytest.fixture
def team(world):
    world.api.apply(objects.whole_node("whole"), objects.mig_node("mig", dict.fromkeys(PROFILES, 8)))
    world.start_operator()
    return world.namespace()


def wait_for_limit(world, team, key, limit, policy="research"):
    wait_for(
        f"status.hard to be {limit}",
        lambda: parse_quantity(world.quota(team, policy)["status"]["hard"][key]) == limit,
    )


def wait_for_neighbour_guard(world, team, too_large):
    def refusal():
        return world.api.dry_run(too_large).message

    wait_for("the neighbour guard to know the namespace", lambda: "gpuquota-neighbours" in refusal())
    return refusal()


def held(world, team, name):
    limits = (each["spec"]["containers"][0]["resources"].get("limits", {}) for each in world.pods(team))
    return sum((parse_quantity(each.get(name, "0")) for each in limits), Fraction(0))


def test_a_burst_never_passes_the_budget_beside_a_quota_under_churn(world, team):
    world.plain_quota(team, "objects", {"count/configmaps": 1000})
    world.enforce("research", team, gpus=8)
    with churning(world.api, lambda: config_map(team), clients=2, kept=4):
        answers = world.burst([pod(team, {GPU: 1})] * 100, clients=32)
        assert all(each.ok or "exceeded quota" in each.message for each in answers)
        for _ in range(
            8 - sum(each.ok for each in answers)
        ):  # the guard refuses a batch whole, so some retry
            world.admit(pod(team, {GPU: 1}))
        assert not any(each.ok for each in world.burst([pod(team, {GPU: 1})] * 32, clients=32))
    assert held(world, team, GPU) == used(world.quota(team, "research"))[CARDS] == 8


def test_a_burst_never_passes_a_cap_on_a_name_beside_a_quota_under_churn(world, team):
    world.plain_quota(team, "objects", {"count/configmaps": 1000})
    world.enforce("research", team, gpus=64, resources=[{"name": GPU, "max": 8}])
    with churning(world.api, lambda: config_map(team), clients=2, kept=4):
        world.burst([pod(team, {GPU: 1})] * 100, clients=32)
    assert held(world, team, GPU) <= 8
    while held(world, team, GPU) < 8:
        world.admit(pod(team, {GPU: 1}))
    words = f"exceeded quota: gpuquota-research, requested: {CARDS}=1, used: {CARDS}=8, limited: {CARDS}=8"
    wait_for("a refusal before any charge", lambda: words in world.api.dry_run(pod(team, {GPU: 1})).message)
    assert world.api.try_create(pod(team, {SLICE: 1})).ok


def test_what_cannot_fit_a_cpu_quota_stays_out_during_a_mixed_burst(world, team):
    world.enforce("research", team, gpus=8)
    world.plain_quota(team, "compute", {"requests.cpu": 10})
    too_large = pod(team, {"cpu": 11})
    refusal = wait_for_neighbour_guard(world, team, too_large)
    assert (
        "exceeded quota: compute, requested: requests.cpu=11, used: requests.cpu=0, limited: requests.cpu=10"
        in refusal
    )

    mixed = [each for profile in PROFILES for each in (pod(team, {mig(profile): 1, "cpu": "10m"}), too_large)]
    answers = world.burst([*mixed, pod(team, {"cpu": "10m"})] * 15, clients=32)

    assert all(each.ok for each in answers[len(mixed) :: len(mixed) + 1])
    assert held(world, team, "cpu") < 10
    assert sum(held(world, team, mig(profile)) * int(profile[0]) for profile in PROFILES) <= 8 * 7

    # A namespace without a policy is left to Kubernetes.
    other = world.namespace()
    world.plain_quota(other, "compute", {"requests.cpu": 10})
    refusal = world.api.try_create(pod(other, {"cpu": 11})).message
    assert "exceeded quota" in refusal and "gpuquota" not in refusal


def test_one_name_fills_the_budget_exactly_and_charges_no_cpu_for_nothing(world, team):
    other = world.namespace()
    world.enforce("research", team, other, gpus=8)
    compute = {name: world.plain_quota(name, "compute", {"requests.cpu": 90}) for name in (team, other)}
    for name in compute:
        world.admit(pod(name, {GPU: 4, "cpu": 32}))
        wait_for_limit(world, name, SLICES, 28)
    # The key alone must do it. An operator would take false charges back, and its own write can fail a batch.
    world.kill(world.operators[0])

    world.api.apply(objects.deployment(team, "serve", {SLICE: 1, "cpu": 1}, 60))
    world.burst([pod(other, {SLICE: 1, "cpu": 1})] * 100, clients=32)
    serve = f"/apis/apps/v1/namespaces/{team}/deployments/serve"
    wait_for("a refusal", lambda: "exceeded quota" in str(world.api.get(serve)["status"]))

    for name, path in compute.items():
        wait_for("the budget to fill", lambda name=name: held(world, name, SLICE) == 28)
        assert world.api.get(path)["status"]["used"]["requests.cpu"] == "60"
        assert world.api.try_create(pod(name, {"cpu": 30})).ok
    world.start_operator()
    for name in compute:
        wait_for_limit(world, name, CARDS, 4)  # what kubectl describe shows: no further card fits


def test_retries_that_a_scoped_policy_refuses_cost_the_team_nothing(world, team):
    sibling = world.namespace()
    world.enforce("research", team, sibling, sharedGPUs=16)
    finite = {"matchExpressions": [{"scopeName": "NotTerminating", "operator": "Exists"}]}
    world.enforce("services", team, gpus=2, scopeSelector=finite)
    world.api.apply(
        objects.deployment(team, "cards", {GPU: 1}, 1), objects.deployment(team, "slices", {SLICE: 7}, 1)
    )
    wait_for("both to start", lambda: len(world.pods(team)) == 2)

    world.api.apply(objects.deployment(team, "refused", {GPU: 1}, 8))
    events = f"/api/v1/namespaces/{team}/events"
    wait_for("retries", lambda: sum("services" in each["message"] for each in world.api.items(events)) >= 6)

    assert {key: count for key, count in used(world.quota(team, "research")).items() if count} == {
        CARDS: 1,
        SLICES: 7,
    }
    world.api.apply(objects.deployment(sibling, "large", {GPU: 14}, 1))
    wait_for("the sibling to get the rest", lambda: held(world, sibling, GPU) == 14)


def test_a_pod_that_got_in_uncharged_is_recorded_at_once(world, team):
    world.enforce("research", team, gpus=2)
    world.admit(pod(team, {GPU: 2}))
    # What such a pod leaves behind. Kubernetes would correct it only at its next recount, minutes later.
    status = path_of(world.quota(team, "research")) + "/status"
    world.api.request("PATCH", status, {"status": {"used": {CARDS: "0"}}}, MERGE, fieldManager="gpuquota")
    wait_for("the charge", lambda: used(world.quota(team, "research"))[CARDS] == 2)
    assert "exceeded quota" in world.api.try_create(pod(team, {GPU: 1})).message
    assert "admitted without a charge" in world.operators[0].log.read_text()


def test_a_charge_for_a_pod_that_never_came_is_taken_back(world, team):
    world.enforce("research", team, gpus=2)
    world.admit(pod(team, {GPU: 1}, "taken"))
    assert world.api.try_create(pod(team, {GPU: 1}, "taken")).status == 409  # after it was charged
    world.admit(pod(team, {GPU: 1}))
    assert held(world, team, GPU) == 2


def test_what_refused_pods_were_charged_to_another_quota_is_taken_back_and_retries_fill_the_budget(
    world, team
):
    hard = {"requests.cpu": 1000, "limits.memory": "1Ti", "pods": 1000}
    compute = world.plain_quota(team, "compute", hard)
    world.plain_quota(team, "objects", {"count/configmaps": 1000})
    world.enforce("research", team, gpus=8)
    world.admit(pod(team, {"cpu": "250m", "memory": "1Gi"}))
    before, one = world.api.get(compute), pod(team, {GPU: 1, "cpu": 1, "memory": "2Gi"})

    def false_charges():
        return int(world.api.get(compute)["status"]["used"]["pods"]) - len(world.pods(team))

    world.burst([one] * 64, clients=32)
    world.api.try_create(pod(team, {"cpu": 1, "memory": "1Gi"}, world.pods(team)[0]["metadata"]["name"]))
    assert false_charges() > 0
    while held(world, team, GPU) < 8:
        world.admit(one)
    wait_for("the false charges to go", lambda: false_charges() == 0)

    # A quota that Kubernetes has just counted.
    fresh = world.api.get(world.plain_quota(team, "fresh", hard))["status"]
    after = world.api.get(compute)
    assert (after["spec"], after["status"]["hard"]) == (before["spec"], before["status"]["hard"])
    assert after["status"]["used"] == fresh["used"]


def test_odd_pods_are_refused_in_words_before_any_charge(world, team):
    world.enforce("research", team, gpus=2)
    overhead = {"podFixed": {mig("7g.80gb"): "1"}}
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": team}}
    world.api.apply(runtime | {"handler": "kata", "overhead": overhead})
    sidecar, init = (
        objects.container({GPU: 1}, "side", restartPolicy="Always"),
        objects.container({SLICE: 8}, "init"),
    )
    refused = {
        "requested: requests.nvidia.com/gpu=1e+20": pod(team, {GPU: "100E"}),
        "nvidia.com/mig-7g.80gb has no key": pod(team, runtimeClassName=team),
        "exceeded GPU budget of policy research: requested 2.14": pod(team, initContainers=[sidecar, init]),
    }
    for words, manifest in refused.items():
        message = wait_for(
            "the class",
            lambda each=manifest: "not found" not in (m := world.api.try_create(each).message) and m,
        )
        assert "'gpuquota-names'" in message and "exceeded quota" in message and words in message
    assert set(used(world.quota(team, "research")).values()) == {0}
