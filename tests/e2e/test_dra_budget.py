"""Claims and pods under one budget, with the operator running."""

import random
from fractions import Fraction

import pytest

from gpuquota.budget.refusals import NameRefusal, parse_refusal
from gpuquota.model.names import CLASS_RESOURCE_PREFIX, class_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import EXAMPLE, NVIDIA, claim, device_class, request, resource_slice
from gpuquota.sandbox.objects import GPU, mig
from gpuquota.sandbox.operator import install
from gpuquota.sandbox.processes import wait_for
from tests.support.dra import Dra
from tests.support.world import World

SMALL = "small.example.com"
OVER = "exceeded GPU budget"


@pytest.fixture
def dra(world):
    """Eight whole cards and seven small MIG instances, through DRA."""
    dra = Dra(world)
    cards = resource_slice("dra", devices.whole_gpus(8) + devices.mig_devices({"1g.10gb": 7}))
    dra.publish(
        cards, *devices.nvidia_classes(), device_class(SMALL, devices.selects(NVIDIA, profile="1g.10gb"))
    )
    return dra


def govern(world, gpus, teams=1):
    names = [world.namespace() for _ in range(teams)]
    world.start_operator()
    world.enforce("gpus", *names, gpus=gpus)
    return names


def used(world, team, name=NVIDIA):
    return world.quota(team, "gpus")["status"]["used"].get(class_key(name))


def assert_room(dra, team, cards):
    """By filling it: a dry run is never charged, so the budget guard does not see one."""
    assert "exceeded" in dra.offer(claim(team, "", request(NVIDIA, cards + 1))).message
    dra.world.admit(claim(team, "", request(NVIDIA, cards)))


@pytest.mark.kubernetes("1.32", "1.34")
def test_pods_and_claims_together_never_exceed_the_budget(world, dra):
    world.api.apply(objects.whole_node("whole"), objects.mig_node("mig", {"1g.10gb": 7, "3g.40gb": 2}))
    mixed, team = govern(world, 8, teams=2)
    seventh, eighth = Fraction(1, 7), Fraction(1, 8)
    offers = [
        (objects.pod(mixed, {GPU: 1}), 1, 1),
        (objects.pod(mixed, {mig("1g.10gb"): 1}), seventh, eighth),
        (objects.pod(mixed, {mig("3g.40gb"): 1}), 3 * seventh, 4 * eighth),
        (dra.versioned(claim(mixed, "", request(NVIDIA, 1))), 1, 1),
        (dra.versioned(claim(mixed, "", request(SMALL, 2))), 2 * seventh, 2 * eighth),
    ] * 12
    random.Random(1).shuffle(offers)

    # The API server charges concurrent requests in batches, and refuses a batch whole, so a burst can
    # stop short of the budget. Ever fewer clients go on to fill it.
    answers = [
        answer for clients in (16, 4, 1) for answer in world.burst([each[0] for each in offers], clients)
    ]

    admitted = [offer for offer, answer in zip(offers * 3, answers, strict=True) if answer.ok]
    assert 7 < max(sum(each[1] for each in admitted), sum(each[2] for each in admitted)) <= 8
    assert {manifest["kind"] for manifest, _, _ in admitted} == {"Pod", "ResourceClaim"}
    assert any(OVER in answer.message for answer in answers)

    for _ in range(5):
        world.admit(objects.pod(team, {GPU: 1}))
    assert OVER in dra.offer(claim(team, "four", request(NVIDIA, 4))).message
    assert len(dra.allocate(claim(team, "three", request(NVIDIA, 3)))) == 3
    assert OVER in world.api.try_create(objects.pod(team, {mig("1g.10gb"): 1})).message


def test_each_kind_of_claim_costs_what_the_manual_says(world, dra):
    shareable = devices.device("gpu", capacity={"memory": "80Gi"}, allowMultipleAllocations=True)
    dra.publish(device_class(EXAMPLE), resource_slice("shared", [shareable], driver=EXAMPLE))
    everything, either, admin, stamped, shared, sliver = govern(world, 40, teams=6)

    assert len(dra.allocate(claim(everything, "all", request(NVIDIA, None)))) == 8
    assert_room(dra, everything, 40 - 32)
    dra.withdraw(claim(everything, "all"))

    assert dra.offer(claim(either, "c", [request(NVIDIA, 2), request(NVIDIA, 3), request(SMALL, 7)])).ok
    assert_room(dra, either, 40 - 3 - 1)

    world.cluster.add_namespace(admin, {"resource.kubernetes.io/admin-access": "true"})
    world.admit(claim(admin, "watcher", request(NVIDIA, 2, adminAccess=True)))
    assert_room(dra, admin, 40 - 2)

    world.api.create(devices.claim_template(stamped, "two", request(NVIDIA, 2)))
    for name in "ab":
        world.api.create(devices.claim_pod(stamped, name, template="two"))
    wait_for("a claim for each pod", lambda: used(world, stamped) == "4")
    assert_room(dra, stamped, 40 - 4)

    dra.allocate(claim(shared, "one", request(NVIDIA, 2)))
    world.api.create(devices.claim_pod(shared, "second", "one"))
    path = path_of(claim(shared, "one"))
    wait_for("both pods to hold it", lambda: len(world.api.get(path)["status"]["reservedFor"]) == 2)
    assert_room(dra, shared, 40 - 2)

    dra.allocate(claim(sliver, "c", request(EXAMPLE, capacity={"memory": "1Gi"})))
    assert_room(dra, sliver, 40 - 1)


def test_a_pod_whose_template_is_over_budget_is_admitted_and_gets_no_claim(world, dra):
    (team,) = govern(world, 1)
    world.api.create(devices.claim_template(team, "two", request(NVIDIA, 2)))

    world.api.create(devices.claim_pod(team, "pod", template="two"))

    events = f"/api/v1/namespaces/{team}/events"
    found = wait_for(
        "an event", lambda: world.api.items(events, fieldSelector="reason=FailedResourceClaimCreation")
    )
    assert "exceeded" in found[0]["message"]
    assert world.api.items(f"/apis/{devices.V1}/namespaces/{team}/resourceclaims") == []


def test_a_device_served_under_a_resource_name_is_charged_once(world, dra):
    dra.publish(device_class(NVIDIA, devices.selects(NVIDIA, type="gpu"), extended_resource=GPU))
    (team,) = govern(world, 4)

    pod = world.admit(objects.pod(team, {GPU: 3}))

    wait_for("DRA to serve the pod", lambda: world.api.get(path_of(pod))["spec"].get("nodeName") == "dra")
    assert used(world, team) == "3"
    assert_room(dra, team, 1)

    # Beside that claim, the scheduler can still make its own, and the budget is filled exactly.
    world.api.delete(path_of(pod))
    for count in (2, 1):
        pod = world.admit(objects.pod(team, {GPU: count}))
        wait_for("DRA to serve the pod", lambda pod=pod: world.api.get(path_of(pod))["spec"].get("nodeName"))
    assert "exceeded" in world.api.try_create(objects.pod(team, {GPU: 1})).message
    wait_for("each device to count once", lambda: world.status("gpus").get("used") == "4")


@pytest.mark.parametrize(("name", "plugin"), [(GPU, False), ("example.com/gpu", True)])
def test_a_claim_and_a_pod_that_asks_by_the_classs_name_share_one_budget(world, dra, name, plugin):
    dra.publish(device_class(NVIDIA, devices.selects(NVIDIA, type="gpu"), extended_resource=name))
    world.api.apply(objects.node("plugin", {name: 8} if plugin else {}))
    claim_first, pod_first = govern(world, 4, teams=2)

    def waiting(team, count):
        return objects.pod(team, {name: count}, nodeSelector={"joins": "later"})

    world.admit(claim(claim_first, "four", request(NVIDIA, 4)))
    assert "exceeded" in world.api.try_create(waiting(claim_first, 4)).message
    dra.withdraw(claim(claim_first, "four"))

    world.admit(waiting(pod_first, 2))
    assert_room(dra, pod_first, 2)
    wait_for("both to be reported", lambda: world.status("gpus").get("used") == "4")
    assert "exceeded" in world.api.try_create(waiting(pod_first, 1)).message


def test_a_classs_implicit_name_does_not_walk_past_a_scoped_policy(world, dra):
    team, implicit = world.namespace(), {CLASS_RESOURCE_PREFIX + NVIDIA: 8}
    world.start_operator()
    scope = {"matchExpressions": [{"scopeName": "Terminating", "operator": "Exists"}]}
    world.enforce("gpus", team, gpus=2, scopeSelector=scope)

    in_scope = world.api.try_create(objects.pod(team, implicit, activeDeadlineSeconds=60))

    assert parse_refusal(in_scope.message) == NameRefusal("gpus", *implicit, for_good=True)
    assert world.admit(objects.pod(team, implicit))
    assert "implicit name" in " ".join(world.status("gpus")["notes"])


def test_a_name_that_a_plugin_also_offers_is_overcharged_only_on_1_34_and_status_says_so(world, dra, version):
    dra.publish(device_class(NVIDIA, devices.selects(NVIDIA, type="gpu"), extended_resource=GPU))
    world.api.apply(objects.whole_node("plugin"))
    (team,) = govern(world, 8)

    world.admit(objects.pod(team, {GPU: 2}, nodeSelector={"kubernetes.io/hostname": "dra"}))

    wait_for("DRA to serve the pod", lambda: used(world, team) == "2")
    twice = version == "1.34"
    assert_room(dra, team, 8 - (4 if twice else 2))
    assert ("charged twice" in str(world.status("gpus"))) == twice


def test_a_new_class_waits_until_it_is_classified_and_only_gpus_are_charged(world, dra):
    (team,) = govern(world, 1)
    world.operators[0].stop()
    cards = resource_slice("other", [devices.device(name) for name in "ab"], driver=EXAMPLE)
    dra.publish(device_class("dra.net"), device_class(EXAMPLE), cards)
    nic, gpu = claim(team, "nic", request("dra.net", 16)), claim(team, "gpu", request(EXAMPLE))
    assert all("has no key" in dra.offer(each).message for each in (nic, gpu))

    world.start_operator()

    world.admit(nic)
    world.admit(gpu)
    assert "exceeded" in dra.offer(claim(team, "more", request(NVIDIA))).message
    assert class_key("dra.net") not in world.quota(team, "gpus")["spec"]["hard"]
    assert world.admit(claim(team, "more-nics", request("dra.net", 16)))


@pytest.mark.loopback
def test_the_operator_notices_the_api_coming_and_going(new_cluster):
    with new_cluster("1.33") as cluster:
        install(cluster)
        world, server = World(cluster), cluster.processes["kube-apiserver"]
        with_dra = list(server.command)
        without = ["--runtime-config=" if each.startswith("--runtime-config=") else each for each in with_dra]

        def restart(command):
            server.stop(grace=0)
            server.command = command
            server.start()
            server.wait_until("the API server", lambda: cluster.api.request("GET", "/readyz").ok)

        dra, team = Dra(world), world.namespace()
        dra.publish(resource_slice("dra", devices.whole_gpus(8)), *devices.nvidia_classes())
        operator = world.start_operator()
        try:
            wait_for("the pool", lambda: dra.reported_pool("dra"))

            restart(without)
            wait_for("the pool to go", lambda: not {"dra", "pools"} & world.report().keys(), 120)
            world.enforce("gpus", team, gpus=2)

            restart(with_dra)
            wait_for("the pool", lambda: dra.reported_pool("dra").get("available") == 8, 120)
            assert world.report()["dra"]["apiVersion"] == "resource.k8s.io/v1beta2"
            dra.publish(device_class(EXAMPLE))
            wait_for("a new key", lambda: class_key(EXAMPLE) in world.quota(team, "gpus")["spec"]["hard"])
        finally:
            operator.stop(grace=0)
        assert "Traceback" not in operator.log.read_text()
