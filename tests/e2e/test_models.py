"""A budget for each GPU model, judged by where the real scheduler binds pods."""

import re
from collections import Counter

import pytest
import yaml

from gpuquota.guards.mutations import mutations
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.models import (
    A100,
    CLASSES,
    H100,
    INSTANCE_TYPE,
    L4,
    T4,
    affinity,
    class_of,
    dra_node,
    expression,
    fleet,
    on,
    priority_class,
)

ONE = {GPU: 1}

pytestmark = pytest.mark.usefixtures("clean_classes")


@pytest.fixture
def mutating(world):
    world.api.apply(*mutations(world.cluster.mutation_version))
    yield
    for each in mutations(world.cluster.mutation_version):
        world.api.delete(path_of(each))


def wait_for_refusal(world, manifest, words):
    """The API server's own caches are a moment behind the operator's."""
    wait_for(f"a refusal with {words!r}", lambda: words in world.api.dry_run(manifest).message)


def bound(world, namespace):
    """Pods by node, once every pod has one."""
    pods = wait_for(
        "every pod to be bound",
        lambda: all("nodeName" in each["spec"] for each in world.pods(namespace)) and world.pods(namespace),
    )
    return Counter(each["spec"]["nodeName"] for each in pods)


def node_of(world, manifest):
    """It is retried, because the mutation reads a cache and can choose a model that has just filled."""
    path = path_of(world.admit(manifest))
    return wait_for("the pod to be bound", lambda: world.api.get(path)["spec"].get("nodeName"))


def lines_for(model, message):
    """What a refusal says to set, as a part of a pod's spec."""
    sentence = re.search(rf"For {model}, set (.*?)\.(?: For |$)", message)[1]
    return yaml.safe_load("\n".join(re.findall(r"`(.*?)`", sentence)))


@pytest.mark.kubernetes("1.30", "1.34")
def test_without_mutation_or_an_operator_there_is_no_way_round_a_cap(world):
    api, research, outside = world.api, world.namespace(), world.namespace()
    api.apply(
        *fleet(),
        objects.node("unlabelled", {GPU: 64}),
        priority_class("high", 1000, preemptionPolicy="Never"),
    )
    operator = world.start_operator()
    world.enforce(
        "research",
        research,
        gpus=32,
        models=[{"name": "h100", "gpus": 8}, {"name": "small", "match": ["L4", "T4"]}],
    )
    operator.stop(grace=0)
    wait_for("the permits", lambda: world.api.dry_run(pod(research, ONE, **on(H100, "h100.high"))).ok)
    wait_for_refusal(world, pod(outside, priorityClassName="gpuquota.h100.high"), "no GPU quota in namespace")

    labelled = pod(research, ONE, **on(H100))
    labelled["metadata"] |= {
        "labels": {"gpuquota.dev/model": "small"},
        "annotations": {"gpuquota.dev/chosen-model": "research/small"},
    }
    attempts = {
        "must be kept to one": [
            {},
            {"priorityClassName": "gpuquota.h100"},
            {"nodeSelector": {INSTANCE_TYPE: "p5.48xlarge"}},
            affinity([expression("In", L4)], [expression("In", H100)]),
            affinity([expression("In", L4)], [expression("Exists", key="pool")]),
            affinity([expression("In", L4, H100)]),
            affinity([expression("NotIn", H100, A100)]),
            affinity([expression("DoesNotExist")]),
        ],
        "may not set nodeName": [on(L4) | {"nodeName": "h100"}],
        "does not allow the GPU model": [on(A100), on("NVIDIA-L40S"), on("")],
        "by the pod's PriorityClass": [
            on(H100),
            on(L4, "h100"),
            on(f"{H100}-SHARED"),
            on(H100) | {"priorityClassName": "high"},
        ],
        "has no twin": [on(H100) | {"priorityClassName": "system-node-critical"}],
    }
    for words, specs in attempts.items():
        for spec in specs:
            assert words in api.try_create(pod(research, ONE, **spec)).message, spec
    assert "by the pod's PriorityClass" in api.try_create(labelled).message
    assert not [each for each in api.items(CLASSES) if ".system-" in each["metadata"]["name"]]

    # A gated pod's selectors can be narrowed, and no more.
    gate = {"schedulingGates": [{"name": "example.com/wait"}]}
    gated = path_of(api.create(pod(research, ONE, **gate, **affinity([expression("In", L4)]))))
    for change in (
        affinity([expression("In", H100)]),
        affinity([expression("In", L4)], [expression("In", H100)]),
        {"affinity": None},
        {"priorityClassName": "high"},
    ):
        assert api.request("PATCH", gated, {"spec": change}, "application/merge-patch+json").status == 422
    api.patch(gated, {"spec": {"schedulingGates": None}})

    # The refusal's lines are enough, and the twin gives what its original does.
    urgent = pod(research, ONE, priorityClassName="high")
    urgent["spec"] |= lines_for("h100", api.try_create(urgent).message)
    stored = api.create(urgent)["spec"]
    assert (stored["priority"], stored["preemptionPolicy"]) == (1000, "Never")
    message = api.try_create(pod(research, ONE)).message
    asking = [pod(research, ONE, **lines_for(each, message)) for each in ("small", "h100")]
    world.burst(asking * 30, clients=1)  # a burst could stop short, with no operator to undo that
    world.burst(asking * 50, 32)

    assert bound(world, research) == {"h100": 8, "l4": 24}
    assert api.try_create(pod(research)).ok
    api.delete(gated)
    wait_for_refusal(
        world, pod(research, ONE, **on(H100, "h100")), "limit of model h100. Model small has GPUs free"
    )
    assert world.admit(pod(research, ONE, **on(T4)))


def test_with_mutation_tenants_change_nothing(world, mutating):
    api, named, unnamed = world.api, world.namespace(), world.namespace()
    api.apply(
        *fleet(), objects.mig_node("h100-mig", {"1g.10gb": 28}, H100), objects.node("unlabelled", {GPU: 64})
    )
    api.apply(priority_class("high", 1000, preemptionPolicy="Never"))
    operator = world.start_operator()
    models = [{"name": "h100", "gpus": 8}, {"name": "a100", "gpus": 2}, {"name": "l4"}]
    world.enforce("research", named, unnamed, gpus=32, models=models)
    operator.stop(grace=0)
    for each in (named, unnamed):
        wait_for(
            "the mutation", lambda each=each: world.api.dry_run(pod(each, ONE, priorityClassName="high")).ok
        )

    for node, spec in (
        ("a100", on(A100)),
        ("l4", {"nodeSelector": {INSTANCE_TYPE: "g6.48xlarge"}}),
        ("a100", {"nodeSelector": {"pool": "a100-pool"}}),
        ("l4", affinity([expression("NotIn", H100)])),  # the A100s are taken by now
        ("h100", affinity([expression("In", L4)], [expression("In", H100)])),
        ("h100", {"priorityClassName": "gpuquota.h100"}),
    ):
        assert node_of(world, pod(named, ONE, **spec)) == node, spec
    assert node_of(world, pod(named, {mig("1g.10gb"): 7})) == "h100-mig"
    assert (
        "limit of model a100. Model l4 has GPUs free" in api.try_create(pod(named, ONE, **on(A100))).message
    )
    for spec in (
        on(T4),
        {"nodeSelector": {"pool": "t4-pool"}},
        {"nodeSelector": {INSTANCE_TYPE: "never.seen"}},
    ):
        assert api.try_create(pod(named, ONE, **spec)).status == 403, spec

    urgent = api.create(pod(named, ONE, priorityClassName="high"))["spec"]
    assert [urgent[each] for each in ("priorityClassName", "priority", "preemptionPolicy")] == [
        "gpuquota.h100.high",
        1000,
        "Never",
    ]
    spilled = world.admit(pod(named, {GPU: 5}, priorityClassName="high"))["spec"]
    assert (spilled["priorityClassName"], spilled["priority"]) == ("high", 1000)
    assert bound(world, named) == {"h100": 3, "h100-mig": 1, "a100": 2, "l4": 3}
    plain = api.create(pod(named, {"cpu": 1, "example.com/nic": 1}))
    assert (
        not {"affinity", "priorityClassName"} & plain["spec"].keys()
        and "annotations" not in plain["metadata"]
    )

    world.burst([pod(unnamed, ONE)] * 48, clients=1)
    world.burst([pod(unnamed, ONE)] * 64, 32)
    assert bound(world, unnamed) == {"h100": 8, "a100": 2, "l4": 22}


def test_twins_follow_their_originals_and_get_past_no_other_limit(world):
    api, research = world.api, world.namespace()
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    api.apply(*fleet(), priority_class("high", 1000), priority_class("low", -10, globalDefault=True))
    api.apply(priority_class("too-long-to-have-a-twin-that-a-quota-could-be-scoped-to", 5))
    early = api.create(pod(research, {GPU: 2}, **on(H100)))
    world.start_operator()
    world.enforce("research", research, gpus=32, models=[{"name": "h100", "gpus": 8}, {"name": "l4"}])
    world.enforce("urgent", research, gpus=1, scopeSelector={"matchExpressions": [scope]})

    def twins():
        return {
            each["metadata"]["name"]: each["value"]
            for each in api.items(CLASSES, labelSelector="gpuquota.dev/twin-for")
        }

    # With a default class, priority 0 would be a promotion.
    assert twins() == {"gpuquota.h100.high": 1000, "gpuquota.h100.low": -10}
    wait_for("the early pod to count", lambda: world.status("research")["models"][0].get("used") == "2")
    api.delete(path_of(early))

    running = world.admit(pod(research, ONE, **on(H100, "h100.high")))
    wait_for_refusal(world, pod(research, ONE, **on(H100, "h100.high")), "gpuquota-urgent")
    strangers = objects.quota(
        research, "few-low", {"pods": 0}, scopeSelector={"matchExpressions": [scope | {"values": ["low"]}]}
    )
    api.apply(strangers)
    wait_for_refusal(
        world, pod(research, ONE, **on(H100, "h100.low")), "few-low limits PriorityClasses by name"
    )
    api.delete(path_of(strangers))

    api.delete(f"{CLASSES}/low")
    api.apply(priority_class("low", -20))
    wait_for(
        "the twin to follow",
        lambda: twins() == {"gpuquota.h100": 0, "gpuquota.h100.high": 1000, "gpuquota.h100.low": -20},
    )

    world.enforce("research", research, gpus=32)
    wait_for("the unused twins to go", lambda: twins() == {"gpuquota.h100.high": 1000})
    assert world.quota(research, "research.model.h100") is None
    wait_for_refusal(
        world, pod(research, priorityClassName="gpuquota.h100.high"), "no GPU quota in namespace"
    )
    api.delete(path_of(running))
    wait_for("the last twin to go", lambda: not twins())


def test_a_team_shares_a_models_budget_and_a_pool_at_zero_scales_up(world, mutating):
    api, dev, prod = world.api, world.namespace(), world.namespace()
    h100, *others = fleet()
    api.apply(h100, *others)
    operator = world.start_operator()
    world.enforce(
        "research", dev, prod, sharedGPUs=16, models=[{"name": "h100", "sharedGPUs": 6}, {"name": "l4"}]
    )
    api.delete(path_of(h100))
    wait_for(
        "the report",
        lambda: any(each["name"] == H100 and not each["nodes"] for each in world.report().get("models", ())),
    )
    operator.stop()
    world.start_operator()

    api.create(objects.deployment(dev, "train", ONE, 5, nodeSelector={INSTANCE_TYPE: "p5.48xlarge"}))
    waiting = wait_for("more than an even share", lambda: len(pods := world.pods(dev)) == 5 and pods)
    # An autoscaler can serve it: it asks for nothing but what a new node of the pool has.
    assert waiting[0]["spec"]["containers"][0]["resources"]["requests"] == {GPU: "1"}
    api.apply(h100)
    assert bound(world, dev) == {"h100": 5}

    api.create(objects.deployment(prod, "serve", ONE, 3, **on(H100)))
    wait_for("the last H100", lambda: world.pods(prod))
    wait_for_refusal(world, pod(prod, ONE, **on(H100)), "limit of model h100")
    assert world.admit(pod(prod, ONE))
    assert bound(world, prod) == {"h100": 1, "l4": 1}


def test_claims_and_pods_together_keep_to_a_models_cap(world):
    api, research = world.api, world.namespace()
    api.apply(
        *fleet(),
        objects.node("dra-h100"),
        objects.node("dra-l4"),
        dra_node("dra-h100", H100, 16),
        dra_node("dra-l4", L4),
    )
    by_memory = devices.device_class(
        "large", "device.driver == 'gpu.nvidia.com' && has(device.capacity['gpu.nvidia.com'].memory)"
    )
    api.apply(devices.nvidia_classes()[0], by_memory, class_of("t4", T4))
    api.apply(*yaml.safe_load_all(world.cli("classes").stdout))
    h100_class, l4_class = "nvidia-h100-80gb-hbm3.gpu.nvidia.com", "nvidia-l4.gpu.nvidia.com"
    operator = world.start_operator()
    world.enforce("research", research, gpus=32, models=[{"name": "h100", "gpus": 8}, {"name": "l4"}])

    def claim(name, device_class, count=1):
        return devices.claim(research, name, devices.request(device_class, count))

    for name in (devices.NVIDIA, "large", "t4"):
        wait_for_refusal(world, claim("any", name), f"For h100, set `deviceClassName: {h100_class}`")
    either = devices.claim(
        research, "either", [devices.request(l4_class), devices.request("large", name="other")]
    )
    assert "the class large is refused" in api.try_create(either).message
    world.admit(claim("small", l4_class, 2))

    # Claims get more than their half while the operator runs.
    for number in range(5):
        world.admit(claim(f"first-{number}", h100_class))
    operator.stop(grace=0)
    answers = world.burst(
        [
            claim(f"more-{number}", h100_class) if number % 2 else pod(research, ONE, **on(H100, "h100"))
            for number in range(40)
        ]
    )
    assert sum(each.ok for each in answers) <= 3
    world.start_operator()

    def fill():
        api.try_create(pod(research, ONE, **on(H100, "h100")))
        api.try_create(claim(f"last-{len(claims())}", h100_class))
        return len(world.pods(research)) + len(claims()) >= 8

    def claims():
        found = api.items(f"/apis/{world.cluster.dra_version}/namespaces/{research}/resourceclaims")
        return [each["metadata"]["name"] for each in found if each["metadata"]["name"] != "small"]

    wait_for("the cap to be reached", fill)
    fill()
    for name in claims():
        api.create(devices.claim_pod(research, name))
    nodes = bound(world, research)
    assert nodes["h100"] + nodes["dra-h100"] == 8 == nodes.total()


def test_a_cordoned_model_is_chosen_last_and_never_refused(world, mutating, clean_classes):
    home, h100, l4 = world.namespace(), whole_node("h100", 8, H100), whole_node("l4", 8, L4)
    world.api.apply(h100, l4)
    world.start_operator()
    world.enforce("p", home, gpus=8, models=[{"name": "h100", "gpus": 4}, {"name": "l4"}])

    def is_sent_to(model):
        notes = world.api.dry_run(pod(home, {GPU: 1})).body.get("metadata", {}).get("annotations", {})
        return notes.get("gpuquota.dev/chosen-model") == f"p/{model}"

    wait_for("the first model", lambda: is_sent_to("h100"))
    world.api.patch(path_of(h100), {"spec": {"unschedulable": True}})
    wait_for("the model with a schedulable node", lambda: is_sent_to("l4"))
    assert world.api.dry_run(pod(home, {GPU: 1}, **on(H100))).ok
    world.api.delete(path_of(h100))
    wait_for("the model that an autoscaler can bring up", lambda: is_sent_to("h100"))
