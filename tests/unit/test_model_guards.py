"""The model guards' CEL decides as gpu_models/admission.py does, and what it admits cannot reach another model."""

from random import Random

import pytest

from gpuquota.budget.refusals import parse_refusal
from gpuquota.gpu_models.admission import (
    ModelFault,
    kept_to_model,
    mutation_candidates,
    offered_models,
    pod_fault,
    settings_for,
    slips_past,
)
from gpuquota.guards.policies import model_claim_guard, model_guard, name_guard, neighbour_guard
from gpuquota.model.priority import twin_of
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import GPU, container, mig, mig_node, node, pod, policy, quota, sliced_node
from tests.support.cel import Guard
from tests.support.models import (
    A100,
    H100,
    INSTANCE_TYPE,
    L4,
    PRODUCT,
    T4,
    affinity,
    class_of,
    dra_node,
    expression,
    fleet,
    on,
    priority_class,
    stored_quotas,
)
from tests.support.snapshots import rendered, snapshot

MODELS, CLAIMS, NAMES, NEIGHBOURS = (
    Guard(each()[0]) for each in (model_guard, model_claim_guard, name_guard, neighbour_guard)
)
GKE = "cloud.google.com/gke-accelerator"
# Each node's name begins with its entry's.
NODES = [
    *fleet(8),
    mig_node("h100-mig", {"1g.10gb": 7}, H100),
    sliced_node("l4-shared", 1, 4, L4),
    node("h100-gke", {GPU: 4}, {GKE: "nvidia-h100-80gb"}),
    node("unknown", {GPU: 8}),
]
ENTRIES = [{"name": "h100", "gpus": 8}, {"name": "a100", "gpus": 2}, {"name": "l4"}]
RENDERED = rendered(
    policy("p", "ml", gpus=32, models=ENTRIES),
    *NODES,
    priority_class("high", 9),
    dra_node("d", H100),
    class_of("big", H100),
    devices.nvidia_classes()[0],
)
TABLE, MAIN = RENDERED.rules.models, stored_quotas(RENDERED)[0]
VALUES = {
    PRODUCT: [H100, A100, L4, L4, T4, f"{L4}-SHARED", "NVIDIA-H100-PCIe", "nvidia_l4-mig-1g.6gb", ""],
    GKE: ["nvidia-h100-80gb", "nvidia-l4"],
    INSTANCE_TYPE: ["p5.48xlarge", "g6.48xlarge", "never.seen"],
    "pool": ["h100-pool", "t4-pool"],
}
CLASSES = [
    "",
    "",
    "high",
    "system-node-critical",
    "gpuquota.h100",
    "gpuquota.h100.high",
    "gpuquota.a100",
    "gpuquota.l4",
]


def created(limits, **spec):
    manifest = pod("ml", limits, "x", **spec)
    for each in manifest["spec"]["containers"] + manifest["spec"].get("initContainers", []):
        each["resources"]["requests"] = each["resources"]["limits"]
    return manifest


def random_pod(random):
    def key():
        return random.choice([PRODUCT, PRODUCT, *VALUES])

    def requirement():
        label, operator = key(), random.choice(["In", "In", "In", "NotIn", "Exists", "DoesNotExist"])
        return expression(
            operator,
            *(random.sample(VALUES[label], random.randint(1, 2)) if "In" in operator else ()),
            key=label,
        )

    spec = {"priorityClassName": name} if (name := random.choice(CLASSES)) else {}
    if random.random() < 0.5:
        spec["nodeSelector"] = {label: random.choice(VALUES[label]) for label in [key()]}
    if random.random() < 0.6:
        spec |= affinity(
            *([requirement() for _ in range(random.randint(0, 2))] for _ in range(random.randint(1, 2)))
        )
    spec |= {"nodeName": "h100"} if random.random() < 0.05 else {}
    limits = random.choice([{GPU: 1}, {GPU: 1}, {GPU: 6}, {mig("1g.10gb"): 1}, {"cpu": 1}, {GPU: 0}])
    if random.random() < 0.2:
        return created({"cpu": 1}, initContainers=[container(limits, "first")], **spec)
    return created(limits, **spec)


def assert_counted_wherever_it_can_run(spec):
    twin = twin_of(spec.priority_class)
    for each in snapshot(*NODES).nodes:
        if spec.scheduling.selects(each.labels):
            assert each.meta.name.split("-")[0] == (twin.model if twin else "l4")


@pytest.mark.parametrize("seed", range(4))
def test_the_guard_agrees_with_python_and_admits_no_way_round(seed):
    random, seen = Random(seed), set()
    for _ in range(120):
        manifest = random_pod(random)
        message, pods = MODELS.refusal(manifest, params=MAIN), snapshot(manifest).pods
        fault = pod_fault(TABLE, pods[0].spec) if pods else None
        seen.add(fault and fault[0])
        assert (fault[0] in message) if fault else not message, manifest
        if not pods or not pods[0].spec.cost:
            continue
        spec = pods[0].spec
        if not fault:
            assert_counted_wherever_it_can_run(spec)
        elif fault[0] in (ModelFault.UNNAMED, ModelFault.NOT_ALLOWED, ModelFault.WRONG_CLASS):
            offered = offered_models(TABLE, spec)
            assert [each.split(",")[0] for each in message.split("For ")[1:]] == [
                each.name for each in offered
            ]
            assert all(
                f"`priorityClassName: {name}`" in message
                for each in offered
                if (name := settings_for(each, TABLE, spec).get("priorityClassName"))
            )
        for model in mutation_candidates(TABLE, spec):
            mutated = kept_to_model(model, TABLE, spec)
            assert pod_fault(TABLE, mutated) is None
            assert_counted_wherever_it_can_run(mutated)
    assert seen >= {None, ModelFault.UNNAMED, ModelFault.WRONG_CLASS, ModelFault.NODE_NAME}


def test_another_policys_twin_counts_as_its_original():
    def refusal(product):
        manifest = created({GPU: 1}, **on(product, "theirs"))
        message = MODELS.refusal(manifest, params=MAIN)
        assert bool(message) == bool(pod_fault(TABLE, snapshot(manifest).pods[0].spec))
        return message

    assert refusal(L4) == ""
    assert "one name in both. For h100, set `priorityClassName: gpuquota.h100`" in refusal(H100)
    assert ModelFault.NOT_ALLOWED in refusal(T4)


def test_a_full_model_is_named_with_one_that_has_room():
    result = rendered(
        policy("p", "ml", gpus=32, models=[{"name": name, "gpus": 2} for name in ("h100", "a100", "l4")]),
        *NODES,
    )
    h100, wanted = stored_quotas(result, h100=2)[1], created({GPU: 1}, **on(H100, "h100"))
    assert NAMES.refusal(wanted, params=h100).endswith(
        "limit of model h100. Model a100 has GPUs free, if the whole budget has."
    )
    for full, words in (("a100", "Model l4 has GPUs free"), ("a100,l4", "No other model has GPUs free")):
        h100["metadata"]["annotations"]["status.gpuquota.dev/full-models"] = full
        assert words in NAMES.refusal(wanted, params=h100)
    assert (
        parse_refusal(NAMES.refusal(created({mig("1g.10gb"): 1}, **on(H100, "h100")), params=h100)).part
        == "p.model.h100"
    )
    assert NAMES.refusal(created({GPU: 1}, **on(L4)), params=h100) == ""


def test_a_claim_needs_a_class_of_one_model_and_the_quota_that_counts_it():
    def refusal(name, **more):
        return CLAIMS.refusal(devices.claim("ml", "c", devices.request(name)), params=MAIN, **more)

    assert ModelFault.OPEN_CLASS in refusal(devices.NVIDIA) and "`deviceClassName: big`" in refusal(
        devices.NVIDIA
    )
    assert "is not in force yet" in refusal("big")
    assert refusal("big", allowed=["use"]) == refusal("nic.example.com") == ""


@pytest.mark.parametrize(
    ("operator", "values", "refused"),
    [
        ("In", ["high"], ["gpuquota.h100.high"]),
        ("In", ["high", "gpuquota.h100.high"], []),
        ("NotIn", ["high"], ["gpuquota.h100.high"]),
        ("DoesNotExist", [], ["gpuquota.h100"]),
        ("Exists", [], []),
    ],
)
def test_a_twin_never_gets_past_a_strangers_quota(operator, values, refused):
    scope = {"scopeName": "PriorityClass", "operator": operator} | ({"values": values} if values else {})
    strangers = quota("ml", "q", {"pods": 9}, scopeSelector={"matchExpressions": [scope]}) | {
        "status": {"hard": {"pods": "9"}, "used": {"pods": "0"}}
    }
    for name in ("high", "gpuquota.h100", "gpuquota.h100.high"):
        manifest = created({GPU: 1}, priorityClassName=name)
        assert ("by name" in NEIGHBOURS.refusal(manifest, params=strangers)) == (name in refused)
        assert slips_past(snapshot(strangers).quotas[0].all_scopes, snapshot(manifest).pods[0].spec) == (
            name in refused
        )
