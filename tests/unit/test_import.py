import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.model.names import class_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.objects import GPU, mig, quota
from tests.support.dumps import assert_golden, counted, managed, run, running, stored
from tests.support.snapshots import rendered

KEY, SMALL = f"requests.{GPU}", mig("1g.10gb")
FLEET = [
    objects.whole_node("a100"),
    objects.mig_node("mig", {"1g.10gb": 7}),
    devices.device_class(devices.NVIDIA),
    devices.resource_slice("dra", devices.whole_gpus(2)),
]
HIGH = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high", "no"]}]}


def imported(*manifests):
    result = run("import", objects=manifests)
    assert result.exit_code == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def rules(*manifests):
    (policy,) = imported(*manifests)
    return {each.get("name") or each["deviceClass"]: each["max"] for each in policy["spec"]["resources"]}


def test_the_output_is_ready_to_commit():
    result = run(
        "import",
        objects=[
            *FLEET,
            quota("dev", "gpus", {KEY: 2}),
            quota("test", "gpus", {KEY: 2}),
            quota("ml", "compute", {f"limits.{GPU}": 4, f"requests.{SMALL}": 7, SMALL: 3, "pods": 50}),
            quota("prod", "urgent", {KEY: 8}, scopeSelector=HIGH, scopes=["NotTerminating"]),
            running("ml", "train", {GPU: 6}),
        ],
    )
    assert_golden("import/policies.yaml", result.stdout)


@pytest.mark.parametrize(
    ("hard", "expected"),
    [
        ({KEY: 4}, {GPU: 4}),
        ({KEY: 0}, {GPU: 0}),
        ({KEY: "1500m"}, {GPU: 1}),
        ({KEY: "1P"}, {GPU: 10**9}),
        ({GPU: 4}, {GPU: 4}),
        ({f"request.{GPU}": 4}, {GPU: 4}),
        ({"requests.nvidia.com/gpus": 4}, {GPU: 4}),
        ({GPU: 4, f"limits.{GPU}": 3}, {GPU: 3}),
        ({KEY: 4, f"limits.{GPU}": 1}, {GPU: 4}),
        ({KEY: 4, "requests.nvidia.com/GPU": 1}, {GPU: 4}),
        ({f"requests.{class_key(devices.NVIDIA)}": 2}, {devices.NVIDIA: 2}),
        ({f"requests.deviceclass.resource.kubernetes.io/{devices.NVIDIA}": 2}, {devices.NVIDIA: 2}),
        ({class_key("gpu.nvidia.co"): 2}, {devices.NVIDIA: 2, "gpu.nvidia.co": 2}),
        ({KEY: 1, "limits.nvidia.com/gpumem": 4000, "requests.example.com/nic": 2}, {GPU: 1}),
    ],
)
def test_a_live_key_keeps_its_limit_and_a_dead_one_gets_the_limit_it_meant(hard, expected):
    assert rules(*FLEET, quota("ml", "q", hard)) == expected


def test_quotas_that_limit_no_gpu_and_gpuquotas_own_are_passed_over():
    own = managed(objects.policy("research", "ml", gpus=1), "ml", FLEET)
    others = [quota("ml", "cpu", {"cpu": 1}), quota("ml", "hami", {"limits.nvidia.com/gpumem": 1})]
    result = run("import", objects=[own, *others])
    assert (result.exit_code, result.stdout, "nothing to import" in result.stderr) == (0, "", True)


def test_names_never_clash_with_each_other_or_with_what_is_there():
    policies = imported(
        quota("a-b", "c", {KEY: 1}),
        quota("a", "b-c", {KEY: 2}),
        quota("a", "x" * 250, {KEY: 3}),
        quota("d", "q", {KEY: 4}),
        stored(objects.policy("d-q", "elsewhere", gpus=1)),
        quota("e", "q", {KEY: 5}),
        quota("e", "gpuquota-e-q", {"pods": 1}),
    )
    chosen = {each["metadata"]["name"] for each in policies}
    assert (len(chosen), chosen & {"d-q", "e-q"}) == (5, set())
    assert all(rendered(each) for each in policies)


def test_importing_again_after_applying_gives_the_same_policies():
    old = counted(quota("ml", "q", {KEY: 1}))
    (first,) = imported(old)
    assert imported(old, stored(first), managed(first, "ml", [])) == [first]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (quota("", "bad", {KEY: 1}), "give it one with -n"),
        (quota("ml", "bad", {KEY: -1}), "max"),
        (quota("ml", "bad", {KEY: 1}, scopes=["Sometimes"]), "scopeName"),
    ],
)
def test_a_quota_that_cannot_be_imported_is_named_and_the_rest_are(bad, words):
    result = run("import", objects=[bad, quota("ml", "good", {KEY: 1})])
    assert (result.exit_code, "name: ml-good" in result.stdout, words in result.stderr) == (2, True, True)
    assert "<stdin>:1: ResourceQuota/bad was not imported" in result.stderr


def test_a_key_that_no_policy_can_hold_does_not_lose_the_others():
    result = run("import", objects=[quota("ml", "q", {KEY: 1, "requests.nvidia.com/mig-*": 2})])
    assert yaml.safe_load(result.stdout)["spec"]["resources"] == [{"name": GPU, "max": 1}]
    assert "mig-*" in result.stdout


@given(
    st.text(min_size=1, max_size=30).filter(lambda name: "{{" not in name) | st.just("x\n---\nkind: Evil"),
    st.sampled_from(["no", "y", "1e3", "007", "null", "0x1f", "ml"]),
    st.sampled_from(["no", "1e3", "007", "null", "1.0", "high"]),
)
def test_text_from_a_quota_stays_text(name, namespace, value):
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": [value]}]}
    manifests = [quota(namespace, name, {GPU: 1}, scopeSelector=scope)]
    (policy,) = imported(*manifests)
    assert (policy["spec"]["namespaces"], policy["spec"]["scopeSelector"]) == ([namespace], scope)
    assert json.loads(run("import", "-o", "json", objects=manifests).stdout)["items"] == [policy]
