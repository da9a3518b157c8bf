"""From a policy's `models` and a fleet to quotas, without a cluster."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuquota.api.policy import parse_spec
from gpuquota.api.report import ReportStatus
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.scopes import Traits
from gpuquota.fleet.dra.offered_classes import model_classes
from gpuquota.fleet.models import matching_rule, node_model
from gpuquota.fleet.remembered import describe, describe_product
from gpuquota.gpu_models.split import Side, split
from gpuquota.model.errors import InputError
from gpuquota.model.names import API_VERSION, LIFTED
from gpuquota.model.priority import original_of
from gpuquota.model.records import Scope
from gpuquota.model.share import Share
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import GPU, mig, mig_node, node, policy, single_node, sliced_node, whole_node
from tests.support.models import (
    A100,
    H100,
    L4,
    PRODUCT,
    T4,
    class_of,
    dra_node,
    fleet,
    labelled,
    priority_class,
    stored_quotas,
)
from tests.support.snapshots import inventory, rendered, snapshot

GPU_KEY = f"requests.{GPU}"
GKE, KARPENTER = "cloud.google.com/gke-accelerator", "karpenter.k8s.aws/instance-gpu-name"
CAPPED = [{"name": "h100", "gpus": 8}, {"name": "l4"}]


def with_models(models, *objects, **spec):
    return rendered(policy("p", "ml", models=models, **{"gpus": 32} | spec), *objects)


def report_of(found):
    status = ReportStatus(
        resources=list(map(describe, found.resources.values())),
        models=list(map(describe_product, found.products)),
    )
    return {
        "apiVersion": API_VERSION,
        "kind": "GPUClusterReport",
        "metadata": {"name": "cluster"},
        "status": status.as_json(),
    }


@pytest.mark.parametrize(
    ("labels", "entry"),
    [
        ({PRODUCT: H100}, "h100"),
        ({PRODUCT: f"{H100}-MIG-1g.10gb-SHARED"}, "h100"),
        ({PRODUCT: "NVIDIA-L40S"}, "other"),
        ({PRODUCT: "NVIDIA-A100-SXM4-80GB-MIG-7g.40gb"}, "a100"),
        ({PRODUCT: "NVIDIA-A100-SXM4-40GB"}, "a100-40gb"),
        ({GKE: "nvidia-tesla-t4"}, "small"),
        ({KARPENTER: "l4"}, "small"),
        ({"eks.amazonaws.com/instance-gpu-name": "h100"}, "h100"),
        ({"karpenter.azure.com/sku-gpu-name": "A100"}, "a100"),
        ({"gpu.nvidia.com/class": "H100_NVLINK_80GB"}, "h100"),
        ({"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}, "other"),
        ({}, None),
    ],
)
def test_a_node_falls_under_the_entry_that_names_it_most_fully(labels, entry):
    models = [
        {"name": "other", "match": ["*"]},
        {"name": "small", "match": ["L4", "T4"]},
        {"name": "h100"},
        {"name": "a100"},
        {"name": "a100-40gb"},
    ]
    rules = parse_spec({"namespaces": ["ml"], "models": models}).models
    rule = matching_rule(rules, node_model(snapshot(node("n", {GPU: 1}, labels)).nodes[0]))
    assert (rule and rule.name) == entry


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"models": [{"name": "a"}, {"name": "a"}]}, r"models\[1\] repeats the name a"),
        (
            {"models": [{"name": "l4"}, {"name": "small", "match": ["L4"]}]},
            r"models\[1\] matches L4, as models\[0\] does",
        ),
        ({"models": [{"name": "h100", "sharedGPUs": 4}]}, "set that too, or use gpus"),
        ({"models": [{"name": "h.100"}]}, r"spec.models\[0\].name"),
        ({"models": [{"name": "a", "match": ["H100' || true"]}]}, r"spec.models\[0\].match\[0\]"),
        ({"models": []}, "spec.models"),
        ({"modelLabel": "pool"}, "no effect without models"),
    ],
)
def test_a_bad_entry_is_named(spec, words):
    with pytest.raises(InputError, match=words):
        parse_spec({"namespaces": ["ml"], "gpus": 8, **spec})


def test_weights_come_from_the_allowed_models_and_a_caps_from_its_own():
    nodes = (whole_node("h", 8, H100), mig_node("m", {"1g.10gb": 7}, H100), sliced_node("t", 2, 4, T4))
    assert with_models([{"name": "t4"}], *nodes).shares[GPU_KEY] == Share.of("1/4")

    both = with_models(
        [{"name": "h100", "gpus": 2}, {"name": "t4", "gpus": 2}, {"name": "b200", "gpus": 2}], *nodes
    )
    h100, t4, unseen = both.parts
    assert both.shares[GPU_KEY] == Share.of(1)
    assert (
        h100.hard[GPU_KEY],
        h100.hard[f"requests.{mig('1g.10gb')}"],
        t4.hard[GPU_KEY],
        unseen.hard[GPU_KEY],
    ) == (2, 14, 8, 2)
    assert "No node of model b200 has been seen" in both.notes[0]


def test_a_policy_without_models_has_the_quota_that_it_had():
    plain = policy("plain", "ml", gpus=8)
    beside = rendered(
        plain, *fleet(), policy("other", "x", gpus=8, models=CAPPED), priority_class("high", 10)
    )
    assert beside.parts == () and beside.manifest("ml") == rendered(plain, *fleet()).manifest("ml")
    assert not any("model" in name for name in beside.annotations_for() | beside.labels)


def test_models_alone_limit_only_what_they_cap():
    result = rendered(policy("p", "ml", models=CAPPED), *fleet())
    assert (result.hard[GPU_KEY], result.parts[0].hard[GPU_KEY]) == (LIFTED, 8)


def test_the_table_reads_back_from_the_quota():
    result = with_models(CAPPED, *fleet(), dra_node("d", L4), class_of("l4", L4), priority_class("high", 10))
    main, h100 = snapshot(*stored_quotas(result)).quotas
    assert stored_rules(main).models == result.rules.models
    assert [(each.policy, each.model) for each in (main, h100)] == [("p", None), ("p", "h100")]


def test_a_pool_at_zero_keeps_its_labels_and_weights():
    nodes = (labelled(single_node("h", "1g.10gb", 7, H100), pool="training"), whole_node("l", 8, L4))
    before = with_models(CAPPED, *nodes)
    assert with_models(CAPPED, nodes[1], report_of(inventory(*nodes))).parts == before.parts
    assert with_models(CAPPED, nodes[1], report_of(inventory(*nodes))).rules == before.rules
    # Without the report, the quotas still say how to select it, and nothing is charged less.
    recalled = with_models(CAPPED, nodes[1], *stored_quotas(before))
    assert recalled.rules.models.models[0].selectors == ((PRODUCT, (f"{H100}-MIG-1g.10gb",)),)
    assert recalled.parts[0].shares[GPU_KEY] == Share.of(1)


def test_a_model_that_was_never_seen_is_selected_by_its_providers_usual_value():
    table = with_models(CAPPED, node("l", {GPU: 1}, {GKE: "nvidia-l4"})).rules.models
    assert table.models[0].selectors == ((GKE, ("nvidia-h100-80gb", "nvidia-h100-mega-80gb")),)


def test_a_providers_label_is_not_trusted_where_it_may_hide_a_capped_model():
    models = [{"name": "large", "match": ["A100 80GB"], "gpus": 2}, {"name": "other", "match": ["*"]}]
    booting = node("new", {GPU: 8}, {KARPENTER: "a100"})
    small = labelled(whole_node("s", 8, "NVIDIA-A100-SXM4-40GB"), **{KARPENTER: "a100"})
    for nodes in (
        [booting, whole_node("l", 8, L4)],
        [small],
        [small, labelled(whole_node("b", 8, A100), **{KARPENTER: "a100"})],
    ):
        table = with_models(models, *nodes).rules.models
        assert (table.model_of(KARPENTER, "a100"), table.model_of(KARPENTER, "t4")) == ("?", "other")
        assert KARPENTER not in dict(table.models[1].selectors)


def test_model_label_replaces_the_known_labels():
    nodes = (labelled(whole_node("a", 8, L4), **{"example.com/gpu": "h100"}), whole_node("b", 8, H100))
    result = with_models(CAPPED, *nodes, modelLabel="example.com/gpu")
    assert result.rules.models.models[0].selectors == (("example.com/gpu", ("h100",)),)
    assert result.rules.models.labels == ("example.com/gpu",)
    assert any("No label names the model of b," in each for each in result.notes)


NAME = "device.attributes['gpu.nvidia.com'].productName"


@pytest.mark.parametrize(
    ("selector", "model"),
    [
        (f"{NAME} == 'NVIDIA L4'", "l4"),
        (
            f"{NAME}.contains('H100') && has(device.attributes['gpu.nvidia.com'].type)",
            "h100",
        ),
        (f"{NAME}.lowerAscii().matches('^.*h100.*$')", "h100"),
        ("device.driver == 'gpu.nvidia.com'", None),
        (f"{NAME}.contains('L4')", None),  # an L40S may join
        (f"{NAME} != 'NVIDIA H100 80GB HBM3'", None),
        (f"{NAME}.startsWith('NVIDIA')", None),
        (f"{NAME} in ['NVIDIA L4', 'NVIDIA H100 PCIe']", None),
        (f"{NAME} == 'NVIDIA L4' || has(device.attributes['gpu.nvidia.com'].profile)", None),
        (f"device.driver == 'x' && {NAME} == 'NVIDIA L4' || true", None),
        (f"!has({NAME}) || {NAME} == 'NVIDIA L4'", None),
    ],
)
def test_a_class_counts_for_a_model_only_if_no_other_could_ever_match(selector, model):
    """Today every one of them selects only L4s, or nothing."""
    table = with_models(CAPPED, dra_node("d", L4), devices.device_class("c", selector)).rules.models
    assert [each.name for each in table.models if each.classes] == [model] * bool(model)
    assert table.mixed_classes == ()


def test_each_printed_class_counts_for_its_model():
    slices = [
        dra_node("h", H100),
        dra_node("l", L4),
        devices.resource_slice("m", devices.mig_devices({"1g.10gb": 7}, "m", H100.replace("-", " "))),
    ]
    printed = model_classes(snapshot(*slices).slices, [devices.NVIDIA], profiles=True)
    result = with_models(
        CAPPED, *slices, *(devices.device_class(each.meta.name, *each.selectors) for each in printed)
    )
    [claims] = result.parts
    assert (claims.part, claims.selector, claims.split) == ("p.claims.h100", (), False)
    assert sorted(claims.hard.values()) == [8, 56]
    assert result.rules.models.models[1].classes == ("nvidia-l4.gpu.nvidia.com",)


def test_a_teams_cap_refuses_claims_rather_than_count_them_apart():
    result = with_models(
        [{"name": "h100", "sharedGPUs": 8}], *fleet(), dra_node("d", H100), class_of("c", H100), sharedGPUs=32
    )
    assert [each.part for each in result.parts] == ["p.model.h100"] and result.rules.models.models[
        0
    ].classes == ()
    assert any("Claims for model h100 are refused" in each for each in result.notes)


def test_a_scoped_policy_counts_a_twin_as_its_original():
    classes = [priority_class(name, 1) for name in ("high", "low", "system-node-critical")]
    twins = inventory(policy("p", "ml", models=CAPPED), *classes).twins
    assert twins.names_of("h100") == ("gpuquota.h100", "gpuquota.h100.high", "gpuquota.h100.low")
    scopes = [
        Scope("PriorityClass", *each)
        for each in (("In", ("high",)), ("NotIn", ("high",)), ("Exists",), ("DoesNotExist",))
    ]
    for scope, name in product(scopes, (*twins.names_of("h100"), "", "high", "low", "system-node-critical")):
        traits = Traits(name, False, False, False)
        assert traits.match(twins.widen([scope])) == replace(traits, priority_class=original_of(name)).match(
            [scope]
        )


@given(
    st.sets(st.integers(40, 253), max_size=3), st.integers(1, 32), st.sampled_from(["Exists", "DoesNotExist"])
)
@settings(max_examples=25)
def test_no_name_in_a_scope_is_one_that_kubernetes_chokes_on(lengths, model_length, operator):
    model, classes = "m" * model_length, [priority_class("c" * each, 1) for each in lengths]
    result = with_models(
        [{"name": model, "match": ["H100"], "gpus": 1}],
        *fleet(),
        *classes,
        gpus=8,
        scopeSelector={"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator}]},
    )
    values = [value for part in (result, *result.parts) for scope in part.selector for value in scope.values]
    assert values and all(len(each) <= 63 and each[0].isalnum() for each in values)
    twinned = {each for each in lengths if len(f"gpuquota.{model}.") + each <= 63}
    assert set(map(len, result.rules.models.priorities)) == {0, *twinned}
    assert any("at most 63 characters" in each for each in result.notes) == (twinned != lengths)


@pytest.mark.parametrize("value", ["high priority", "-", "c" * 64])
def test_a_policys_own_scope_is_refused_if_kubernetes_would_choke_on_it(value):
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": [value]}
    with pytest.raises(InputError, match=r"scopeSelector.*refuses every pod"):
        parse_spec(policy("p", "ml", gpus=1, scopeSelector={"matchExpressions": [scope]})["spec"])


@pytest.mark.parametrize(
    ("expression", "twinned"),
    [
        ("object.spec.priorityClassName != 'high'", ["", "low"]),
        ("!object.spec.priorityClassName.startsWith('hi')", [""]),
        ("!object.spec.priorityClassName.matches('^(gpuquota.[^.]+.)?high$')", ["", "high", "low"]),
        ("object.spec.priorityClassName != 'low' && !object.spec.priorityClassName.startsWith('hi')", [""]),
        (
            "object.spec.priorityClassName != 'high' || 'gpuquota.dev/x' in object.metadata.labels",
            ["", "low"],
        ),
        ("object.spec.priority < 100", ["", "high", "low"]),
    ],
)
def test_a_class_that_an_admission_policy_limits_by_name_gets_no_twin(expression, twinned):
    limiter = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "no-high"},
        "spec": {"validations": [{"expression": expression}]},
    }
    result = with_models(CAPPED, *fleet(), limiter, priority_class("high", 1000), priority_class("low", 1))
    assert list(result.rules.models.priorities) == twinned
    assert any("ValidatingAdmissionPolicy/no-high" in each for each in result.notes) == (len(twinned) < 3)


def test_under_a_label_of_the_users_own_a_wildcard_takes_no_class_that_may_be_capped():
    def classes(capped):
        result = with_models(
            [{"name": capped, "gpus": 1}, {"name": "other", "match": ["*"]}],
            labelled(whole_node("n", 8, H100), tier=capped),
            *(dra_node("d", H100), dra_node("e", L4), class_of("big", H100), class_of("small", L4)),
            modelLabel="tier",
        )
        return [each.classes for each in result.rules.models.models]

    assert classes("gold") == [(), ()]
    assert classes("h100") == [("big",), ("small",)]


AMOUNTS = st.builds(Share, *[st.integers(0, 70).map(lambda each: Fraction(each, 7))] * 2)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 12), AMOUNTS, AMOUNTS, st.sampled_from(["model", "claims"]), st.booleans())
def test_a_split_never_lets_the_two_sides_grow_past_the_cap_and_wastes_nothing(
    cap, pods, claims, favoured, is_waiting
):
    given = split(Share.of(cap), {"model": Side(use=pods), "claims": Side(use=claims)}, favoured, is_waiting)
    for name in ("compute", "memory"):
        uses = [getattr(each, name) for each in (pods, claims)]
        reach = sum(
            max(use, getattr(given[side], name)) for use, side in zip(uses, ("model", "claims"), strict=True)
        )
        assert reach == max(cap, sum(uses))
