"""Quotas and GPU requests inside kinds that gpuquota knows only by their shape."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.audit.run import audit
from gpuquota.model.errors import InputError
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU, mig
from tests.support.audit import faults, in_cluster, in_files, only, quota, running, with_metadata
from tests.support.custom_kinds import capsule_tenant, cluster_quota, custom, model_server, profile
from tests.support.dumps import namespace, run
from tests.support.snapshots import NOW, snapshot

KEY, SMALL = f"requests.{GPU}", mig("1g.10gb")
WHOLE, SLICED = objects.whole_node("a100"), objects.mig_node("mig", {"1g.10gb": 7})
TEAM = [namespace("ml", team="ml"), namespace("lab", team="ml"), namespace("web")]
UNEQUAL = {"requests": {GPU: 1}, "limits": {GPU: 2}}
HOLDERS = {
    "profile": profile,
    "cluster quota": cluster_quota,
    "tenant": capsule_tenant,
    "template": lambda hard: custom(
        "template.openshift.io/v1", "Template", objects=[objects.quota("${NS}", "q", hard)]
    ),
    "generated": lambda hard: custom(
        "kyverno.io/v1", "ClusterPolicy", spec={"rules": [{"generate": {"data": {"spec": {"hard": hard}}}}]}
    ),
    "never seen": lambda hard: custom(
        "example.org/v1", "Workspace", spec={"tiers": [{"gold": {"hard": hard}}]}
    ),
    "without hard": lambda hard: custom("example.org/v1", "Project", spec={"quota": hard}),
}


def imported(*manifests):
    done = run("import", objects=manifests)
    assert done.exit_code == 0, done.stderr
    policies = list(yaml.safe_load_all(done.stdout))
    assert policies == json.loads(run("import", "-o", "json", objects=manifests).stdout)["items"]
    return [each["spec"] for each in policies]


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    pairs = value.items() if isinstance(value, dict) else (("[]", each) for each in value)
    return {where: leaf for name, each in pairs for where, leaf in leaves(each, (*path, name)).items()}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_a_dead_key_is_found_once_and_its_fix_has_the_holders_own_shape(holder):
    manifest = holder({f"limits.{GPU}": "2"})
    finding = only(in_files(manifest, *TEAM), "DeadKey")
    assert (finding.about.kind, finding.about.namespace) == (manifest["kind"], "")
    assert leaves(yaml.safe_load(finding.fix)).items() <= leaves(holder({KEY: "2"})).items()
    assert faults(in_files(holder({KEY: "2"}), *TEAM)) == []


@pytest.mark.parametrize("holder", [profile, cluster_quota])
def test_it_limits_the_namespaces_that_it_covers_and_no_others(holder):
    pods = [running({GPU: 1}), running({GPU: 1}, namespace="web")]
    found = in_cluster(holder({KEY: 4}), WHOLE, SLICED, *TEAM, *pods)
    assert only(found, "NoQuota").about.name == "web"
    assert only(found, "UncappedResource").subject == SMALL
    assert len(faults(found)) == 2


def test_a_namespace_whose_labels_were_not_seen_is_not_called_unlimited():
    assert faults(in_files(cluster_quota({KEY: 4}), WHOLE, running({GPU: 1}))) == []


def test_the_quota_that_a_controller_made_is_neither_reported_nor_imported_again():
    made = with_metadata(quota({GPU: 1}), ownerReferences=[{"kind": "Profile", "name": "ml"}])
    assert only(in_cluster(profile({GPU: 1}), made), "DeadKey").about.kind == "Profile"
    assert len(imported(profile({GPU: 1}), made)) == 1


def test_import_keeps_a_total_a_total_and_a_limit_for_each_namespace_one_for_each():
    four = [{"name": GPU, "max": 4}]
    by_tenant = {"matchLabels": {"capsule.clastix.io/tenant": "team"}}
    assert imported(profile({KEY: 4})) == [{"namespaces": ["ml"], "resources": four, "unlisted": "Allow"}]
    assert imported(capsule_tenant({KEY: 4}, scope="Namespace")) == [
        {"namespaceSelector": by_tenant, "resources": four, "unlisted": "Allow"}
    ]
    assert imported(capsule_tenant({KEY: 4})) == [
        {"namespaceSelector": by_tenant, "resources": four, "sharedGPUs": 4}
    ]
    (mixed,) = imported(cluster_quota({KEY: 4, f"requests.{SMALL}": 3}), WHOLE, SLICED)
    assert (mixed["namespaceSelector"], mixed["sharedGPUs"]) == ({"matchLabels": {"team": "ml"}}, "31/7")


def test_a_selector_that_a_policy_cannot_follow_needs_the_namespaces_from_a_status():
    by_owner = cluster_quota({KEY: 4}, annotations={"openshift.io/requester": "ada"})
    done = run("import", objects=[by_owner])
    assert (done.exit_code, done.stdout, "which namespaces" in done.stderr) == (2, "", True)
    (spec,) = imported(by_owner | {"status": {"namespaces": [{"namespace": "ml"}, {"namespace": "lab"}]}})
    assert (spec["namespaces"], spec["sharedGPUs"]) == (["lab", "ml"], 4)


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (objects.quota("ml", "left", {"limits.nvidia.com/gpumem": 3000}), "HAMi"),
        (objects.quota("ml", "left", {"requests.example.org/widget": 3}), "example.org/widget"),
        (objects.quota("ml", "left", {"requests.example.org/widget": 3, KEY: 1}), "example.org/widget"),
        (objects.quota("ml", "left", {"pods": 3}), "no GPU key"),
        (profile({KEY: "${GPUS}"}, "left"), "cannot be judged"),
    ],
)
def test_import_says_what_it_leaves(manifest, words):
    done = run("import", objects=[manifest, objects.quota("web", "gpus", {KEY: 1})])
    assert [line for line in done.stderr.splitlines() if "/left" in line and words in line]


@pytest.mark.parametrize("field", ["resources", "computeResources", "resourceRequirements"])
def test_a_request_outside_a_pod_spec_is_judged_and_fixed_where_it_stands(field):
    (finding,) = in_files(model_server(UNEQUAL, field=field))
    assert finding.code == "RequestLimitMismatch"
    mended = model_server({"requests": {GPU: 2}, "limits": {GPU: 2}}, field=field)
    assert yaml.safe_load(finding.fix) == {"spec": mended["spec"]}


def test_a_request_is_found_outside_spec_and_beside_a_pod_spec():
    pod = objects.pod("ml", {GPU: "500m"}, "a")
    pod["spec"]["model"] = {"resources": UNEQUAL}
    found = in_files(custom("template.openshift.io/v1", "Template", objects=[pod]))
    assert [code for code, *_ in faults(found)] == ["FractionalGPU", "RequestLimitMismatch"]


@pytest.mark.parametrize(
    "spec",
    [
        {"executor": {"gpu": {"name": GPU, "quantity": 1}}},
        {"worker": {"resources": {"limits": {"gpu": "1"}}}},
        {"resources": {"limits": {GPU: "${GPUS}"}}},
        {"containers": [{"name": "a", "resources": {"limits": {GPU: "{{inputs.gpus}}"}}}]},
        {"resources": {"limits": {GPU: 1, "memory": "4 GB"}}},
        {"podSpecPatch": json.dumps({"containers": [{"resources": UNEQUAL}]})},
        {"values": {"resources": {"requests": {GPU: 1}}}},
    ],
)
def test_what_asks_for_a_gpu_and_cannot_be_judged_is_listed(spec):
    result = audit(snapshot(custom("example.org/v1", "Run", "odd", spec=spec)), NOW)
    assert result.findings == []
    assert len([each for each in result.unchecked if "Run/odd" in each]) == 1


def test_a_gpus_name_in_a_selector_or_a_toleration_asks_for_nothing():
    spec = {"nodeSelector": {GPU: "1"}, "tolerations": [{"key": GPU}], "gpu": {"enabled": True}, "gpus": 0}
    assert snapshot(custom("example.org/v1", "Run", spec=spec)) == snapshot()


def test_an_amount_that_is_plainly_wrong_is_an_error():
    with pytest.raises(InputError, match=r"Server/llm: spec\.predictor: .*'two'"):
        snapshot(model_server({"limits": {GPU: "two"}}))


FIELDS = st.sampled_from(
    "hard resources limits requests containers name scopes scopeSelector selector matchLabels namespaces kind "
    f"apiVersion metadata quantity {GPU} {KEY}".split()
)
SHAPES = st.recursive(
    st.sampled_from([1, "1", GPU, None, True, "${X}", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=4),
    max_leaves=12,
)


@given(SHAPES, SHAPES)
def test_no_shape_gives_a_traceback(spec, beside):
    spec = {"quota": {"hard": {GPU: 1}}, "other": spec} | (beside if isinstance(beside, dict) else {})
    manifest = custom("example.org/v1", "Run", spec=spec, status=beside)
    for command in ("audit", "import"):
        done = run(command, objects=[manifest, *TEAM])
        assert "Run/team" in done.output


def test_a_namespace_that_kueue_caps_is_not_said_to_have_no_limit():
    flavors = [{"name": name, "resources": [{"name": GPU, "nominalQuota": 3}]} for name in "ab"]
    queues = [
        custom(
            "kueue.x-k8s.io/v1beta1",
            "ClusterQueue",
            "shared",
            spec={"resourceGroups": [{"flavors": flavors}]},
        ),
        custom("kueue.x-k8s.io/v1beta1", "LocalQueue", "local", "ml", spec={"clusterQueue": "shared"}),
    ]
    pods = [running({GPU: 1}), running({GPU: 1}, namespace="web")]
    said = {
        each.about.name: each.message for each in in_cluster(WHOLE, *queues, *pods) if each.code == "NoQuota"
    }
    assert "Kueue caps ClusterQueue/shared at 6 GPUs" in said["ml"]
    assert ("nothing limits" in said["ml"], "nothing limits" in said["web"]) == (False, True)
    assert "ClusterQueue/shared was not imported" in run("import", objects=queues).stderr
