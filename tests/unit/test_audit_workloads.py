import re

import pytest

from gpuquota.model.names import class_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.objects import GPU, container, deployment, mig, mig_node, pod, policy, whole_node
from tests.support.audit import (
    TEAM,
    faults,
    in_cluster,
    in_files,
    managed,
    only,
    priority,
    quota,
    running,
    with_metadata,
)

SMALL, GPU_KEY = mig("1g.10gb"), f"requests.{GPU}"
FLEET = (whole_node("whole"), mig_node("sliced", {"1g.10gb": 56}))
SIZED = {"cpu": 1, "memory": "1Gi"}


def _holding(kind, spec):
    template = {"template": {"spec": spec}}
    version, body = {
        "Pod": ("v1", spec),
        "CronJob": ("batch/v1", {"jobTemplate": {"spec": template}}),
        "Job": ("batch/v1", template),
        "RayCluster": ("ray.io/v1", {"workerGroupSpecs": [template]}),
    }.get(kind, ("apps/v1", template))
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "train"}, "spec": body}


def _owned(manifest, kind, name):
    return with_metadata(manifest, ownerReferences=[{"kind": kind, "name": name, "controller": True}])


@pytest.mark.parametrize(
    "kind", ["Pod", "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "RayCluster"]
)
@pytest.mark.parametrize(
    ("resources", "code"),
    [
        ({"requests": {GPU: 1}}, "RequestWithoutLimit"),
        ({"requests": {GPU: 1}, "limits": {GPU: 2}}, "RequestLimitMismatch"),
        ({"limits": {GPU: "500m"}}, "FractionalGPU"),
    ],
)
def test_an_invalid_amount_is_found_in_any_kinds_template(kind, resources, code):
    spec = {"containers": [container()], "initContainers": [container(name="warm", resources=resources)]}
    assert faults(in_files(_holding(kind, spec))) == [(code, "error", GPU)]


@pytest.mark.parametrize("name", ["nvidia.com/hostdev", "google.com/tpu", "my-lab1.example/widget"])
def test_request_and_limit_rules_hold_for_every_extended_resource(name):
    def codes(**resources):
        found = in_files(_holding("Pod", {"containers": [container(resources=resources)]}))
        return sorted(each.code for each in found)

    assert codes(requests={name: 0.5}) == ["FractionalGPU", "RequestWithoutLimit"]
    assert codes(requests={name: 1}, limits={name: 2}) == ["RequestLimitMismatch"]
    assert codes(limits={name: 2}) == []


@pytest.mark.parametrize(
    ("name", "fleet", "expected"),
    [
        (mig("3g.40gb"), FLEET, "warning"),
        (mig("3g.40gb"), (), None),
        ("nvidia.com/gpus", (), "error"),
        (mig("1g.11gb"), FLEET, "error"),
        (SMALL, FLEET, None),
    ],
)
def test_a_name_is_unoffered_only_by_nodes_that_were_seen(name, fleet, expected):
    found = faults(in_files(*fleet, deployment(TEAM, "train", {name: 1}, 1)))
    assert found == ([("UnofferedResource", expected, name)] if expected else [])


@pytest.mark.parametrize(
    ("limits", "exceeds"), [({SMALL: 14}, False), ({SMALL: 15}, True), ({GPU: 1, SMALL: 8}, True)]
)
def test_one_pod_is_weighed_against_the_whole_budget_whatever_its_replicas(limits, exceeds):
    source, workload = policy("p", TEAM, gpus=2), deployment(TEAM, "train", limits, 100)
    for findings in (
        in_files(*FLEET, source, workload),
        in_cluster(*FLEET, managed(source, *FLEET), workload),
    ):
        assert faults(findings) == [("ExceedsBudget", "error", SMALL)] * exceeds


def test_a_budget_without_nodes_rests_on_a_guess_and_a_cap_does_not():
    workload = deployment(TEAM, "train", {GPU: 4}, 1)
    assert faults(in_files(policy("p", TEAM, gpus=2), workload)) == [("ExceedsBudget", "warning", GPU)]
    capped = policy("p", TEAM, resources=[{"name": GPU, "max": 2}])
    assert faults(in_files(capped, workload)) == [("ExceedsBudget", "error", GPU)]


@pytest.mark.parametrize(("cards", "exceeds"), [(3, False), (4, True)])
def test_a_teams_pod_is_compared_with_the_ceiling_and_not_the_allowance(cards, exceeds):
    written = managed(policy("p", TEAM, sharedGPUs=8, gpus=3), *FLEET, allowance=(0, 0), team="8 3 spent")
    found = faults(in_cluster(*FLEET, written, deployment(TEAM, "train", {GPU: cards}, 1)))
    assert found == [("ExceedsBudget", "error", GPU) if exceeds else ("RolloutBlocked", "warning", GPU)]


def test_claims_made_from_templates_count_towards_a_pods_size():
    template = devices.claim_template(TEAM, "four", devices.request(count=4))
    workload = deployment(
        TEAM, "train", {}, 1, resourceClaims=[{"name": "g", "resourceClaimTemplateName": "four"}]
    )
    found = faults(
        in_files(template, workload, objects.quota(TEAM, "gpus", {class_key("gpu.nvidia.com"): 2}))
    )
    assert found == [("ExceedsBudget", "error", "gpu.nvidia.com")]


@pytest.mark.parametrize(("spec", "exceeds"), [({}, False), ({"priorityClassName": "high"}, True)])
def test_a_scoped_quota_counts_only_if_admission_cannot_change_the_match(spec, exceeds):
    scoped = quota({GPU_KEY: 1}, scopeSelector=priority("NotIn", "low"))
    codes = [each.code for each in in_files(scoped, deployment(TEAM, "train", {GPU: 2}, 1, **spec))]
    assert ("ExceedsBudget" in codes) == exceeds


def test_a_pod_that_fits_one_overlays_quota_is_not_reported():
    overlays = [objects.quota(TEAM, "gpus", {GPU_KEY: most}) for most in (1, 8)]
    assert faults(in_files(*overlays, deployment(TEAM, "train", {GPU: 4}, 1))) == []


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"containers": [container({GPU: 1})]}, "BestEffort"),
        ({"containers": [container({GPU: 1, "cpu": 1})]}, "Burstable.*main has no memory limit"),
        ({"containers": [container({GPU: 1, **SIZED}), container(name="log")]}, "Burstable.*log has no cpu"),
        ({"containers": [container({GPU: 1, **SIZED})]}, None),
        ({"containers": [container({GPU: 1})], "resources": {"limits": SIZED}}, None),
    ],
)
def test_a_gpu_pod_is_told_its_class_and_the_reason(spec, words):
    findings = in_files(_holding("Pod", spec))
    assert re.search(words, only(findings, "NotGuaranteed").message) if words else findings == []


def test_a_workload_is_reported_once_and_not_for_each_thing_it_made():
    workload = deployment(TEAM, "train", {GPU: 1}, 2)
    replicas = _owned(
        with_metadata(workload | {"kind": "ReplicaSet"}, name="train-5d9c"), "Deployment", "train"
    )
    pods = [
        _owned(running({GPU: 1}, f"train-5d9c-{index}"), "ReplicaSet", "train-5d9c") for index in range(2)
    ]
    assert [each.about.ref for each in in_files(workload, replicas, *pods)] == ["Deployment/train"]
    assert [each.about.ref for each in in_files(*pods)] == ["Pod/train-5d9c-0"]


def test_a_workloads_class_is_that_of_its_pods_where_a_limit_range_sized_them():
    made = _owned(running({GPU: 1, **SIZED}), "ReplicaSet", "train-5d9c")
    assert in_files(deployment(TEAM, "train", {GPU: 1}, 1), made) == []


def test_what_has_finished_is_not_reported():
    done = objects.job(TEAM, "old", {mig("3g.40gb"): 1})
    done["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}
    assert in_cluster(*FLEET, done, pod(TEAM, {GPU: 1}) | {"status": {"phase": "Failed"}}) == []
