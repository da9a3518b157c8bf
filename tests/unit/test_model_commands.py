"""What inventory, status, plan, why and audit say of models."""

import json

import pytest
import yaml
from click.testing import CliRunner

from gpuquota.cli.main import cli
from gpuquota.guards.mutations import mutations
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import GPU, deployment, node, pod, policy, quota
from tests.support.audit import in_files, only
from tests.support.models import A100, H100, L4, PRODUCT, dra_node, fleet, on, stored_quotas
from tests.support.snapshots import rendered

POLICY = policy("p", "ml", gpus=16, models=[{"name": "h100", "gpus": 4}, {"name": "l4"}])


def running(name, cards, on_node, **spec):
    manifest = pod("ml", {GPU: cards}, name, nodeName=on_node, **spec)
    manifest["metadata"]["uid"] = name
    return manifest | {"status": {"phase": "Running"}}


PODS = [
    running("counted", 4, "h100", **on(H100, "h100")),
    running("older", 1, "h100"),
    running("small", 2, "l4"),
    running("forbidden", 1, "t4"),
]
CLUSTER = [*fleet(8), *PODS, *stored_quotas(rendered(POLICY, *fleet(8)), main=8, h100=4)]


@pytest.fixture
def run(tmp_path):
    def run(*args, objects):
        (tmp_path / "input.json").write_text(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )
        result = CliRunner().invoke(cli, [*args, "-f", str(tmp_path / "input.json")], catch_exceptions=False)
        assert result.exit_code < 2, result.stderr
        return json.loads(result.stdout) if "json" in args else " ".join(result.output.split())

    return run


def test_inventory_shows_models_and_the_nodes_that_have_none(run):
    objects = [*fleet(8)[:1], node("new", {GPU: 8}), dra_node("d", L4, 2)]
    found = run("inventory", "-o", "json", objects=objects)
    assert [(each["name"], each["offered"]) for each in found["models"]] == [
        (H100, {GPU: 8}),
        ("NVIDIA L4", {devices.NVIDIA: 2}),
    ]
    assert found["nodesOfUnknownModel"] == ["new"]
    assert f"{H100} 1 8 {GPU} {PRODUCT}" in run("inventory", objects=objects)


def test_a_model_label_of_the_wrong_type_does_not_stop_the_inventory(run):
    broken = POLICY | {"spec": POLICY["spec"] | {"modelLabel": ["tier"]}}
    assert H100 in run("inventory", objects=[broken, *fleet(8)])


def test_status_shows_use_and_room_by_model_and_what_is_not_counted(run):
    [row] = run("status", "-o", "json", objects=CLUSTER)["namespaces"]
    figures = [
        [each[name] for name in ("name", "budget", "used", "room", "uncounted")] for each in row["models"]
    ]
    assert (row["used"], row["unplaced"], figures) == (8, 1, [["h100", 4, 4, 0, 1], ["l4", None, 2, 8, 0]])
    text = run("status", objects=CLUSTER)
    assert "ml p h100 4 4 0 ml p l4 - 2 8" in text and "1 pod on model h100 is older than its cap" in text


def test_under_warn_a_capped_model_is_counted_by_where_its_pods_run(run):
    trial = POLICY | {"spec": POLICY["spec"] | {"enforcement": "Warn"}}
    objects = [*fleet(8), *stored_quotas(rendered(trial, *fleet(8)), main=3)]

    def figures(*pods):
        [row] = run("status", "-o", "json", objects=[*objects, *pods])["namespaces"]
        return row["models"][0]["used"], row["models"][0]["room"]

    assert figures(running("train", 3, "h100")) == (3, 1)
    assert figures() == (None, None)


def test_why_does_not_offer_a_class_that_the_models_refuse(run):
    hardware = [*fleet(8), dra_node("d", H100), devices.nvidia_classes()[0]]
    quotas = stored_quotas(rendered(POLICY, *hardware), main=4, h100=4)
    train = deployment("ml", "train", {GPU: 1}, 1, **on(H100, "h100"))
    text = run("why", "deployment/train", objects=[train, *hardware, *quotas])
    assert "model h100 in policy p" in text and devices.NVIDIA not in text


@pytest.mark.parametrize("nodes", [[], fleet()])
def test_audit_finds_two_policies_that_cap_a_model_under_different_names(nodes):
    def messages(**entry):
        other = policy("q", "ml", gpus=16, models=[{"match": ["H100"], **entry}])
        found = in_files(POLICY, other, deployment("ml", "train", {GPU: 1}, 1), *nodes)
        return [
            each.message
            for each in found
            if (each.code, each.about.kind) == ("ModelMismatch", POLICY["kind"])
        ]

    [message] = messages(name="big", gpus=2)
    assert "capped model h100, and policy q calls the same cards big" in message
    assert messages(name="big") == messages(name="h100", gpus=2) == []


def test_without_pods_the_use_of_a_model_with_no_cap_is_unknown(run):
    [row] = run("status", "-o", "json", objects=[each for each in CLUSTER if each not in PODS])["namespaces"]
    assert [(each["used"], each["uncounted"]) for each in row["models"]] == [(4, None), (None, None)]


def test_plan_shows_each_models_quota_and_who_would_be_over_its_cap(run):
    assert run("plan", objects=[POLICY, *CLUSTER]).endswith("No changes.")
    changed = policy("p", "ml", gpus=16, models=[{"name": "h100"}, {"name": "l4", "gpus": 1}])
    [planned] = run("plan", "-o", "json", objects=[changed, *CLUSTER])["policies"]
    assert [(each["name"], each["action"]) for each in planned["modelQuotas"]] == [
        ("gpuquota-p.model.l4", "create"),
        ("gpuquota-p.model.h100", "delete"),
    ]
    assert [(each["model"], each["used"]["compute"], each["overBudget"]) for each in planned["models"]] == [
        ("h100", "5", False),
        ("l4", "2", True),
        (None, "1", False),
    ]
    assert "ml l4 2 1 0 over budget" in run("plan", objects=[changed, *CLUSTER])


def test_why_gives_the_lines_or_follows_the_mutation(run):
    def causes(*objects, **spec):
        answer = run(
            "why",
            "deployment/train",
            "-o",
            "json",
            objects=[deployment("ml", "train", {GPU: 1}, 1, **spec), *CLUSTER, *objects],
        )
        return [cause for each in answer["blockages"] for cause in each["causes"]]

    [unnamed] = causes()
    assert unnamed["reason"] == "ModelMismatch"
    assert (
        f"For h100, set nodeSelector: {{{PRODUCT}: {H100}}} and priorityClassName: gpuquota.h100."
        in unnamed["fix"]
    )
    assert causes(*mutations("v1")) == []
    assert f"does not allow the GPU model {A100}" in causes(*mutations("v1"), **on(A100))[0]["message"]
    [full] = causes(*mutations("v1"), **on(H100))
    assert "model h100 in policy p" in full["message"]
    assert [(each["name"], each["room"]) for each in full["models"]] == [("h100", "0"), ("l4", "8")]


def test_why_looks_only_at_the_nodes_of_a_pending_pods_model(run):
    waiting = pod("ml", {GPU: 7}, "train", **on(L4)) | {"status": {"phase": "Pending"}}
    text = run(
        "why", "pod/train", objects=[waiting | {"metadata": waiting["metadata"] | {"uid": "1"}}, *CLUSTER]
    )
    assert "It is kept to model l4, which has 1 node." in text and "no node has more than 6 free" in text


def test_audit_finds_in_git_the_workloads_that_need_lines_and_its_fix_mends_them():
    train = deployment("ml", "train", {GPU: 1}, 1, priorityClassName="high")
    finding = only(in_files(POLICY, train, *fleet(), kubernetes=(1, 30)), "ModelMismatch")
    assert finding.severity == "error"
    lines = yaml.safe_load(finding.fix)["spec"]["template"]["spec"]
    assert lines == on(H100, "h100.high")

    def severities(*objects):
        return [each.severity for each in in_files(POLICY, *objects) if each.code == "ModelMismatch"]

    assert (
        severities(deployment("ml", "train", {GPU: 1}, 1, **lines), deployment("ml", "web", {"cpu": 1}, 1))
        == []
    )
    assert severities(train) == ["warning"]
    assert severities(train, *mutations("v1")) == []
    assert severities(deployment("ml", "train", {GPU: 1}, 1, **on(A100)), *mutations("v1")) == ["error"]
    assert severities(devices.claim_template("ml", "any", devices.request(devices.NVIDIA))) == ["error"]


def test_audit_names_the_twins_that_a_strangers_quota_lacks_and_faults_no_models_quota():
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    assert (
        only(in_files(POLICY, quota("ml", "few", {"pods": 2}, scopeSelector=scope)), "TwinNotCounted").subject
        == "gpuquota.h100.high"
    )
    assert [each.code for each in in_files(*CLUSTER) if each.severity != "info"] == []


@pytest.mark.parametrize(
    ("flags", "version"), [(["--mutation"], "v1beta1"), (["--mutation", "v1"], "v1"), ([], None)]
)
def test_manifests_adds_the_mutation_on_request(flags, version):
    printed = json.loads(CliRunner().invoke(cli, ["manifests", *flags, "-o", "json"]).stdout)["items"]
    assert [each for each in printed if each["kind"].startswith("Mutating")] == (
        mutations(version) if version else []
    )
