"""`models` where DRA serves a resource name, as NVIDIA's stock class does nvidia.com/gpu."""

from functools import partial

import pytest

from gpuquota.gpu_models.admission import ModelFault, mutation_candidates, pod_fault
from gpuquota.guards.admission import one_line
from gpuquota.guards.mutations import mutations
from gpuquota.guards.policies import model_claim_guard, model_guard
from gpuquota.model.share import Share
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import GPU, pod, policy, sliced_node, whole_node
from tests.support.cel import Guard
from tests.support.mig import run
from tests.support.models import (
    H100,
    L4,
    PRODUCT,
    T4,
    affinity,
    class_of,
    dra_node,
    expression,
    labelled_dra_node,
    on,
    stock_class,
    stored_quotas,
)
from tests.support.snapshots import inventory, rendered, snapshot
from tests.unit.test_model_guards import created
from tests.unit.test_models import CAPPED, GPU_KEY, report_of

FLEET = [stock_class(), *labelled_dra_node("h100", H100), *labelled_dra_node("l4", L4, 4)]
MODELS, CLAIMS = (Guard(each()[0]) for each in (model_guard, model_claim_guard))
SCHEDULERS = "train-extended-resources-bcdfg"


def under(models, *objects, **spec):
    spec = spec or {"gpus": 32}
    return rendered(policy("p", "ml", models=models, **spec), *objects, kubernetes=(1, 36))


def parts(result):
    return [each.part for each in result.parts]


def test_a_model_that_only_dra_serves_can_be_chosen_and_is_remembered_at_zero():
    result = under(CAPPED, *FLEET)
    table = result.rules.models
    assert [(each.selectors, each.offers) for each in table.models] == [
        (((PRODUCT, (H100,)),), ((GPU, 8),)),
        (((PRODUCT, (L4,)),), ((GPU, 4),)),
    ]
    assert table.scheduler_classes == (devices.NVIDIA,) and parts(result) == ["p.model.h100"]
    assert [
        each.name for each in mutation_candidates(table, snapshot(pod("ml", {GPU: 5}, "x")).pods[0].spec)
    ] == ["h100"]
    later = under(CAPPED, stock_class(), *FLEET[3:], report_of(inventory(*FLEET)))
    assert (later.rules.models, later.parts) == (table, result.parts)


def test_a_name_costs_a_model_the_most_that_it_is_on_that_models_nodes():
    models, sliced = [{"name": "l4", "gpus": 2}], sliced_node("shared", 1, 4, L4)
    assert under(models, *FLEET[:3], sliced).parts[0].shares[GPU_KEY] == Share.of("1/4")
    assert under(models, *FLEET, sliced).parts[0].shares[GPU_KEY] == Share.of(1)


def test_a_cap_is_split_with_claims_only_if_pods_can_use_it_and_a_teams_stays_with_claims():
    own, nodes = class_of("h100", H100), FLEET[1:]
    assert parts(under(CAPPED, *FLEET, own)) == ["p.model.h100", "p.claims.h100"]
    assert parts(under(CAPPED, *nodes, own, devices.nvidia_classes()[0])) == ["p.claims.h100"]
    named = own | {"spec": own["spec"] | {"extendedResourceName": "example.com/h100"}}
    result = under(CAPPED, *nodes, named)
    assert parts(result) == ["p.claims.h100"] and not result.rules.models.scheduler_classes

    shared = partial(under, [{"name": "h100", "sharedGPUs": 4}], sharedGPUs=8)
    assert parts(shared(*FLEET)) == ["p.model.h100"]
    assert parts(shared(*FLEET, own)) == ["p.claims.h100"]
    assert "by a resource name are refused" in " ".join(shared(*FLEET, own).notes)


@pytest.mark.parametrize("node", ["l4", ""], ids=["on its node", "within reach of every node"])
def test_a_label_selects_no_model_if_dra_could_give_another_card_there(node):
    other = devices.resource_slice(node, devices.whole_gpus(1, "x", H100.replace("-", " ")), pool="more")
    result = under(CAPPED, *FLEET, other)
    main = stored_quotas(result)[0]
    assert ModelFault.NOT_ALLOWED in MODELS.refusal(created({GPU: 1}, **on(L4)), params=main)
    assert MODELS.refusal(created({GPU: 1}, **on(H100, "h100")), params=main) == ""
    assert "a card of another model" in " ".join(result.notes)
    assert not under([{"name": "h100"}, {"name": "l4"}], *FLEET, other).rules.models.doubtful


def test_only_the_schedulers_own_claim_passes_and_only_for_a_class_whose_pods_are_checked():
    main = stored_quotas(under(CAPPED, *FLEET, devices.nvidia_classes()[1]))[0]

    def refusal(
        name=SCHEDULERS, device_class=devices.NVIDIA, allowed=("create",), marks=("extended-resource-claim",)
    ):
        claim = devices.claim("ml", name, devices.request(device_class))
        claim["metadata"]["annotations"] = {f"resource.kubernetes.io/{each}": "true" for each in marks}
        return CLAIMS.refusal(claim, params=main, allowed=allowed)

    assert refusal() == refusal("x" * 58 + "bcdfg") == ""
    for message in (
        refusal(allowed=()),
        refusal(marks=()),
        refusal("mine"),
        refusal(marks=("extended-resource-claim", "pod-claim-name")),
        refusal(device_class="mig.nvidia.com"),
    ):
        assert ModelFault.OPEN_CLASS in message


def test_the_schedulers_claim_can_lose_its_owner_and_gain_none():
    main = stored_quotas(under(CAPPED, *FLEET))[0]

    def refusal(name, before, after):
        claim = devices.claim("ml", name)
        old, new = (
            claim | {"metadata": claim["metadata"] | {"ownerReferences": [{"uid": uid} for uid in each]}}
            for each in (before, after)
        )
        return CLAIMS.refusal(new, old=old, params=main)

    assert refusal(SCHEDULERS, "a", "a") == refusal(SCHEDULERS, "a", "") == refusal("older", "a", "b") == ""
    assert all(ModelFault.BORROWED_CLAIM in refusal(SCHEDULERS, each, "b") for each in ("a", ""))


def test_a_pod_gets_the_schedulers_claim_only_by_a_name_that_is_checked():
    def fault(limits, claim="", fleet=FLEET):
        result = under(CAPPED, *fleet)
        claims = {"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]} if claim else {}
        manifest = created(limits, **on(L4), **claims)
        found = pod_fault(result.rules.models, snapshot(manifest).pods[0].spec)
        message = MODELS.refusal(manifest, params=stored_quotas(result)[0])
        assert (found[0] in message) if found else not message
        return found and found[0]

    implicit = f"deviceclass.resource.kubernetes.io/{devices.NVIDIA}"
    assert fault({implicit: 1}) == fault({implicit: 1, GPU: 1}) == ModelFault.OPEN_CLASS
    assert fault({}, SCHEDULERS) == fault({GPU: 1}, "x" * 58 + "bcdfg") == ModelFault.BORROWED_CLAIM
    assert fault({implicit: 0, GPU: 1}) is fault({}, "a-long-name-that-is-the-users-own") is None
    assert fault({}, SCHEDULERS, [whole_node("l4", 4, L4)]) is None


def test_why_looks_for_devices_on_the_models_nodes_whichever_way_they_are_served():
    fleet = [*FLEET, whole_node("plugin", 8, T4), dra_node("unlabelled", L4)]

    def why(count, *others):
        items = [
            *fleet,
            *stored_quotas(under(CAPPED, *fleet)),
            *others,
            pod("ml", {GPU: count}, "x", **on(L4)),
        ]
        return " ".join(run("why", items, "pod/x", "-n", "ml").stdout.split())

    assert "nothing that was read would stop" in why(2)
    holder = devices.allocated(
        devices.claim("other", "c", devices.request(count=3)), "l4", "gpu-0", "gpu-1", "gpu-2"
    )
    said = why(2, holder)
    assert "kept to model l4" in said and "Namespace/other" in said and "No node offers" not in said


def test_inventory_lists_a_model_of_dra_nodes_once_with_its_label():
    said = " ".join(run("inventory", FLEET).stdout.split())
    assert said.count(f"1 4 {devices.NVIDIA} {PRODUCT}") == 1 and said.count("L4") == 1


def test_the_mutations_patch_holds_no_struct_of_the_pods():
    """Kubernetes 1.37 could not turn one into JSON. One that was copied would keep its extra field."""
    spec = mutations("v1")[0]["spec"]
    shown = {"expression": "false", "messageExpression": one_line("variables.confined[0]")}
    own = [expression("NotIn", "a", key="zone"), expression("Exists", key="pool")]
    manifest = created({GPU: 1}, **affinity([each | {"extra": "x"} for each in own]))
    terms = Guard({"spec": spec | {"validations": [shown]}}).refusal(
        manifest, params=stored_quotas(under(CAPPED, *FLEET))[0]
    )
    assert terms == [
        {"matchExpressions": [own[0], own[1] | {"values": []}, expression("In", H100)], "matchFields": []}
    ]
