"""With no option set, churn passes no budget, and freed GPUs always come back."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from gpuquota.cluster.client import MERGE
from gpuquota.guards.policies import budget_guard, name_guard, recount_guard
from gpuquota.model.meta import parse_time
from gpuquota.model.names import COUNTING_ANNOTATION, HEARTBEAT_NAME, SYSTEM_NAMESPACE
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import (
    NVIDIA,
    claim,
    claim_pod,
    nvidia_classes,
    request,
    resource_slice,
    whole_gpus,
)
from gpuquota.sandbox.objects import GPU, mig, pod
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import churning, holdings
from tests.support.dra import Dra
from tests.support.extremes import editor
from tests.support.history import used
from tests.support.models import stock_class
from tests.support.proxy import Proxy, refusal
from tests.support.world import LEASE, cards

CARDS, SLICE = f"requests.{GPU}", mig("1g.10gb")


@pytest.fixture
def team(world):
    world.api.apply(objects.whole_node("whole"), objects.mig_node("mig", {"1g.10gb": 56}))
    return world.namespace()


def cards_in_use(world, team):
    return used(world.quota(team, "research"))[CARDS]


def is_counting(world):
    beat = world.api.find(f"/api/v1/namespaces/gpuquota-system/limitranges/{HEARTBEAT_NAME}")
    renewed = world.api.get(LEASE)["spec"]["renewTime"]
    return beat and parse_time(beat["metadata"]["annotations"][COUNTING_ANNOTATION]) > parse_time(renewed)


@contextmanager
def steady_arrivals(world, team):
    """Small pods come and go, so that the namespace is never quiet enough for Kubernetes' own recount."""
    stop = threading.Event()

    def arrive():
        while not stop.wait(0.25):
            if (answer := world.api.try_create(pod(team, {SLICE: 1}))).ok:
                world.api.delete(path_of(answer.body))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(arrive)
        try:
            yield
        finally:
            stop.set()
    running.result()


@pytest.mark.kubernetes("1.30", "1.34")
def test_creates_that_race_with_deletes_pass_no_budget(world, team):
    world.start_operator("--lease-duration=60s")  # it stays in charge on a busy machine too
    world.plain_quota(team, "compute", {"requests.cpu": 1000})
    world.enforce("research", team, gpus=8)
    sizes = itertools.cycle((1, 1, 2))
    with holdings(world.api, team, cards) as held:
        with churning(
            world.api, lambda: pod(team, {GPU: next(sizes), "cpu": "10m"}), clients=8, kept=4
        ) as created:
            wait_for("steady churn", lambda: len(created) >= 120)
        world.fill(team, 8)
    assert held.peak == 8


@pytest.mark.kubernetes("1.30", "1.34")
def test_recounts_are_held_back_only_while_an_operator_counts_even_after_a_reinstall(world, team):
    # The API server stops its watch of most kinds of parameter for good when their last policy goes.
    bindings = (recount_guard(SYSTEM_NAMESPACE)[1], budget_guard()[1])
    for each in bindings:
        world.api.delete(path_of(each))
    operator = world.start_operator()
    world.api.apply(objects.policy("research", team, gpus=8))
    status = path_of(wait_for("the quota", lambda: world.quota(team, "research"))) + "/status"
    too_much = {"status": {"used": {CARDS: "9"}}}
    wait_for("both to unload", lambda: world.api.request("PATCH", status, too_much, MERGE, dryRun="All").ok)
    world.api.apply(*bindings)
    world.wait_condition("research", "Enforced", "True")

    def early_recount():
        world.admit(pod(team, {SLICE: 1}))
        return world.api.request("PATCH", status, {"status": {"used": {f"requests.{SLICE}": "0"}}}, MERGE)

    wait_for("a recount to be held back", lambda: "recount later" in early_recount().message, every=1)
    operator.stop(grace=0)
    wait_for("the heartbeat to run out", lambda: early_recount().ok, every=1)
    world.api.delete(path_of(world.admit(pod(team, {GPU: 4}))))
    world.admit(pod(team, {GPU: 4}))


def test_a_failed_create_and_a_finished_pod_are_released(world, team):
    world.start_operator()
    world.enforce("research", team, gpus=8)
    with steady_arrivals(world, team):
        first = world.admit(pod(team, {GPU: 1}, "same-name"))
        assert (
            world.api.try_create(pod(team, {GPU: 1}, "same-name")).status == 409
        )  # charged, and never stored
        assert cards_in_use(world, team) == 2
        wait_for("the failed create to be released", lambda: cards_in_use(world, team) == 1)
        world.api.patch(path_of(first) + "/status", {"status": {"phase": "Succeeded"}})
        wait_for("the finished pod to be released", lambda: cards_in_use(world, team) == 0)


def test_gpus_come_back_behind_a_pod_that_never_stops_and_while_a_guard_is_modified(world, team):
    world.start_operator()
    world.enforce("research", team, gpus=5)
    guard = name_guard()[0]
    world.api.apply(guard | {"spec": guard["spec"] | {"failurePolicy": "Ignore"}})
    world.wait_condition("research", "Enforced", "False", "GuardModified")
    with steady_arrivals(world, team):
        stuck = world.admit(pod(team, {GPU: 4}, nodeName="whole", terminationGracePeriodSeconds=1))
        world.api.request("DELETE", path_of(stuck))
        world.admit(pod(team, {GPU: 4}))
        assert world.api.get(path_of(stuck))["metadata"]["deletionTimestamp"]


@pytest.mark.loopback
def test_an_operator_that_has_lost_its_pod_watch_leaves_the_count_to_kubernetes(world, team):
    with Proxy(world.api) as proxy:
        world.start_operator(server=proxy.url)
        world.enforce("research", team, gpus=5)
        wait_for("the heartbeat", lambda: is_counting(world))
        proxy.fault = lambda each: refusal(500) if each.path.endswith("/pods") else None
        proxy.end_watches()
        with steady_arrivals(world, team):
            for _ in range(3):
                world.api.delete(path_of(world.admit(pod(team, {GPU: 4}))))
        wait_for("the Lease to outlast the heartbeat", lambda: not is_counting(world))


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_grace_period_that_overflows_frees_nothing(world, team):
    world.start_operator()
    world.enforce("research", team, gpus=2)
    tenant = editor(world, team)
    forever = tenant.create(pod(team, {GPU: 2}, nodeName="whole"))
    assert tenant.request("DELETE", path_of(forever), gracePeriodSeconds=9_999_999_999).ok
    wait_for("Kubernetes' count to drop it", lambda: cards_in_use(world, team) == 0)
    wait_for(
        "the operator to record it",
        lambda: "in use 2, budget 2" in tenant.dry_run(pod(team, {GPU: 1})).message,
    )
    assert "in use 2, budget 2" in tenant.try_create(pod(team, {GPU: 1})).message
    world.api.delete(path_of(forever))
    world.admit(pod(team, {GPU: 2}))


def test_claims_under_a_team_budget_are_released_too(world, team):
    world.start_operator()
    sibling = world.namespace()
    Dra(world).publish(resource_slice("dra", whole_gpus(8)), *nvidia_classes())
    world.enforce("research", team, sibling, sharedGPUs=4, gpus=2, guaranteedGPUs=2)
    for _ in range(5):
        stored = world.admit(claim(team, "", request(NVIDIA, 2)))
        assert "exceeded quota" in world.api.try_create(pod(team, {GPU: 1})).message
        world.api.delete(path_of(stored))
    wait_for("the last release", lambda: not any(used(world.quota(team, "research")).values()))
    writers = world.quota(team, "research")["metadata"]["managedFields"]
    assert any(
        each["manager"] == "gpuquota" and "f:used" in each["fieldsV1"].get("f:status", {}) for each in writers
    )


@pytest.mark.parametrize("strict", [False, True])
def test_pods_that_dra_serves_by_name_give_their_gpus_back(world, strict):
    team = world.namespace()
    Dra(world).publish(resource_slice("dra", whole_gpus(8)), stock_class())
    world.start_operator()
    world.enforce("research", team, gpus=4, strict=strict)

    def client(_):
        for _ in range(4):
            path = path_of(world.admit(pod(team, {GPU: 1})))
            wait_for("a device", lambda path=path: world.api.get(path)["spec"].get("nodeName"))
            world.api.delete(path)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(client, range(3)))
    wait_for("every key to be freed", lambda: not any(used(world.quota(team, "research")).values()))


def test_a_tenant_can_neither_pose_as_the_scheduler_nor_delete_a_claim_from_under_its_pod(world):
    team, dra = world.namespace(), Dra(world)
    dra.publish(resource_slice("dra", whole_gpus(8)), stock_class())
    world.start_operator()
    world.enforce("research", team, gpus=4)
    tenant, mark = editor(world, team), {"resource.kubernetes.io/extended-resource-claim": "true"}
    own = claim(team, "own", request(NVIDIA, 1))
    forged = own | {"metadata": own["metadata"] | {"annotations": mark}}
    assert "only the scheduler" in tenant.try_create(forged).message

    path = path_of(tenant.create(own))
    assert (
        "only the scheduler"
        in tenant.request("PATCH", path, {"metadata": {"annotations": mark}}, MERGE).message
    )
    user = tenant.create(claim_pod(team, "user", "own"))
    wait_for("the claim to be in use", lambda: world.api.get(path)["status"].get("reservedFor"))
    assert (
        "this claim is in use"
        in tenant.request("PATCH", path, {"metadata": {"finalizers": None}}, MERGE).message
    )
    assert tenant.request("PATCH", path, {"metadata": {"labels": {"any": "other"}}}, MERGE).ok

    tenant.delete(path_of(user))
    tenant.delete(path)
    wait_for("the claim to go", lambda: not world.api.find(path))
