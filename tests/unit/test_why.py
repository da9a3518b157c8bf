import json

import pytest

from gpuquota.explain.causes import CauseReason
from gpuquota.fleet.dra.fit import Outcome
from gpuquota.model.meta import format_time
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.objects import GPU, mig, policy
from tests.support.dumps import GOLDEN, assert_golden, counted, managed, run, running, stored
from tests.support.snapshots import NOW

SMALL, LARGE, KEY = mig("1g.10gb"), mig("3g.40gb"), f"requests.{GPU}"
A100, MIG = objects.whole_node("a100"), objects.mig_node("mig", {"1g.10gb": 7})
FLEET = [A100, MIG]
HOLDERS = [running("ml", "train", {GPU: 3}), running("ml", "notebook", {SMALL: 3}, "mig")]
USED = {GPU: 3, SMALL: 3}
BUDGET = managed(policy("research", "ml", gpus=4), "ml", FLEET, USED)
GUARD_SAID = (
    "exceeded GPU budget of policy research: requested 1, in use 3.43, budget 4 (GPUs, by compute). "
    "Free some GPUs, or ask for a larger budget."
)
KEY_SAID = f"exceeded quota: old, requested: {KEY}=1, used: {KEY}=3, limited: {KEY}=3"
SHORT = f"0/2 nodes are available: 2 Insufficient {GPU}."
TEAM = policy("research", "ml", "prod", sharedGPUs=8)


def event(about, reason, message, age=720):
    name = about["metadata"]["name"]
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": "ml", "name": f"{name}.{age}"},
        "involvedObject": {"kind": about["kind"], "name": name, "uid": f"uid-{name}"},
        "reason": reason,
        "message": message,
        "firstTimestamp": format_time(NOW - age),
    }


def refused(limits=None, said=GUARD_SAID, replicas=2):
    deployment = stored(objects.deployment("ml", "serve", limits or {GPU: 1}, replicas))
    replica_set = objects.deployment("ml", "serve-7d9f", limits or {GPU: 1}, replicas) | {
        "kind": "ReplicaSet"
    }
    replica_set = stored(replica_set, owner=deployment)
    return [deployment, replica_set, event(replica_set, "FailedCreate", said)]


def pending(limits, said, name="waits", manifest=None, owner=None, **status):
    conditions = [{"type": "PodScheduled", "status": "False", "message": said}]
    manifest = manifest or objects.pod("ml", limits, name)
    return stored(manifest, 9000, owner, phase="Pending", conditions=conditions, **status)


def team(prod_uses, word="room", spec=TEAM, ceiling=8):
    return [
        *FLEET,
        *HOLDERS,
        *refused(said=GUARD_SAID.replace("budget 4", "allowance 4").partition(" Free")[0]),
        managed(spec, "ml", FLEET, USED, allowance=4, team=f"8 {ceiling} {word}"),
        managed(spec, "prod", FLEET, {GPU: prod_uses}, allowance=4, team=f"8 {ceiling} {word}"),
    ]


def partitioned():
    cards, counters = devices.partitionable_a100()
    return [
        *devices.nvidia_classes(),
        devices.resource_slice("dra", cards, counters),
        devices.allocated(devices.claim("web", "small"), "dra", "gpu-0-mig-1g10gb-0"),
        stored(devices.claim("ml", "whole"), 300),
    ]


def explain(target, *manifests):
    result = run("why", target, "-o", "json", objects=manifests)
    answer = json.loads(result.stdout)
    assert result.exit_code == answer["blocked"]
    return answer


def causes(target, *manifests):
    return [cause for each in explain(target, *manifests)["blockages"] for cause in each["causes"]]


def reasons(target, *manifests):
    return [each["reason"] for each in causes(target, *manifests)]


CASES = {
    "over-budget.txt": ("deploy/serve", [*FLEET, *HOLDERS, BUDGET, *refused()]),
    "team.txt": ("deploy/serve", team(1)),
    "not-offered.txt": (
        "pod/waits",
        [MIG, HOLDERS[1], pending({LARGE: 1}, f"0/1 nodes are available: 1 Insufficient {LARGE}.")],
    ),
    "all-allocated.txt": (
        "job/batch",
        [
            *FLEET,
            HOLDERS[0],
            running("web", "big", {GPU: 5}),
            job := stored(objects.job("ml", "batch", {GPU: 1}, parallelism=3), active=3),
            *(pending({GPU: 1}, SHORT, f"batch-{number}", owner=job) for number in range(3)),
        ],
    ),
    "counters.txt": ("claim/whole", partitioned()),
}


@pytest.mark.parametrize("name", CASES)
def test_a_wait_is_explained_and_exits_1(name):
    target, manifests = CASES[name]
    result = run("why", target, objects=manifests)
    assert result.exit_code == 1
    assert_golden(f"why/{name}", result.stdout)


def test_the_json_form_is_stable():
    assert_golden("why/team.json", run("why", "deploy/serve", "-o", "json", objects=team(1)).stdout)


@pytest.mark.parametrize(
    ("manifests", "reason"),
    [
        (team(1), "AwaitingAllowance"),
        (team(4), "TeamBudgetSpent"),
        (team(1, "spent"), "TeamBudgetSpent"),
        (team(1, spec=policy("research", "ml", "prod", sharedGPUs=8, gpus=4), ceiling=4), "OverBudget"),
        ([*FLEET, BUDGET, *refused({GPU: 5})], "ExceedsBudget"),
        ([*FLEET, BUDGET, *refused({LARGE: 1})], "NoKey"),
        ([*FLEET, BUDGET, *refused({"deviceclass.resource.kubernetes.io/new": 1})], "NoKey"),
        ([*FLEET, BUDGET, *refused({SMALL: 1})], "AwaitingRetry"),
        ([counted(objects.quota("ml", "old", {KEY: 3}), USED), *refused(said=KEY_SAID)], "OverLimit"),
        ([BUDGET, *refused({SMALL: 1}, KEY_SAID.replace(KEY, "pods"))], "OtherRefusal"),
        # With no quota among the files, the event is all there is to go by.
        (refused(), "OverBudget"),
        (refused(said=KEY_SAID), "OverLimit"),
        (refused(said=f"{LARGE} has no key in the GPU quota of policy research yet, so"), "NoKey"),
        (refused()[::2], "OverBudget"),
    ],
)
def test_each_refusal_gets_its_own_reason(manifests, reason):
    assert reasons("deployment/serve", *manifests) == [reason]


def test_a_cap_inside_a_budget_is_told_apart_from_the_budget():
    capped = policy("research", "ml", gpus=8, resources=[{"name": GPU, "max": 3}])
    (cause,) = causes("deploy/serve", *FLEET, *HOLDERS, managed(capped, "ml", FLEET, USED), *refused())
    assert (cause["reason"], cause["wouldFit"]) == ("OverLimit", {SMALL: 32})
    assert [each["object"] for each in cause["holders"]] == ["Pod/train"]


def test_what_would_fit_obeys_every_quota():
    old = counted(objects.quota("ml", "old", {f"requests.{SMALL}": 5}), USED)
    assert causes("deploy/serve", *FLEET, BUDGET, old, *refused())[0]["wouldFit"] == {SMALL: 2}


def test_a_scoped_quota_is_not_blamed_for_a_pod_outside_it():
    scoped = counted(objects.quota("ml", "old", {KEY: 0}, scopes=["Terminating"]))
    assert reasons("pod/new", *FLEET, scoped, objects.pod("ml", {GPU: 1}, "new")) == []
    assert reasons("pod/new", *FLEET, scoped, objects.pod("ml", {GPU: 1}, "new", activeDeadlineSeconds=9))


def test_an_old_refusal_of_a_workload_that_has_its_pods_is_not_a_wait():
    deployment, replica_set, said = refused(replicas=1)
    pod = running("ml", "serve-7d9f-x", {GPU: 1}, owner=replica_set)
    answer = explain("deploy/serve", BUDGET, deployment, replica_set | {"status": {"replicas": 1}}, said, pod)
    assert answer["summary"] == "has 1 pod on nodes, and none pending or refused"


def test_an_event_of_an_earlier_object_of_the_same_name_is_ignored():
    deployment, replica_set, said = refused()
    said["involvedObject"]["uid"] = "earlier"
    assert reasons("deploy/serve", deployment, replica_set, said) == ["Unknown"]


def test_a_rolling_update_that_its_own_pods_block_is_told_so():
    deployment, *rest = refused()
    old = objects.deployment("ml", "serve-old", {GPU: 3}, 1) | {"kind": "ReplicaSet"}
    old = stored(old, owner=deployment, replicas=1)
    pod = running("ml", "serve-old-x", {GPU: 3}, owner=old)
    assert "maxSurge: 0" in causes("deploy/serve", BUDGET, deployment, *rest, old, pod)[0]["fix"]


def tainted(node):
    return node | {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}


def said(*complaints):
    return f"0/2 nodes are available: {', '.join(f'1 {each}' for each in complaints)}. preemption: 0/2 nodes"


SELECTOR = "node(s) didn't match Pod's node affinity/selector"


@pytest.mark.parametrize(
    ("nodes", "count", "message", "reason"),
    [
        ([A100], 9, SHORT, "TooFewDevices"),
        ([A100], 6, SHORT, "AllAllocated"),
        ([A100, objects.whole_node("b", 4)], 6, SHORT, "Fragmented"),
        ([A100], 1, SHORT, "AwaitingRetry"),
        (
            [tainted(A100), MIG],
            1,
            said("node(s) had untolerated taint {gpu: }", f"Insufficient {GPU}"),
            "Tainted",
        ),
        ([tainted(A100), MIG], 1, said("node(s) had untolerated taint(s)", f"Insufficient {GPU}"), "Tainted"),
        ([tainted(A100), MIG], 1, said("node(s) had untolerated taint {other: }", SELECTOR), "NoNodeMatches"),
        ([A100], 1, said("Insufficient cpu", SELECTOR), "NotTheGPUs"),
        ([A100], 1, "", "Unknown"),
        ([], 1, SHORT, "Unknown"),
    ],
)
def test_each_wait_for_a_node_gets_its_own_reason(nodes, count, message, reason):
    assert reasons("pod/waits", *nodes, HOLDERS[0], pending({GPU: count}, message)) == [reason]


def test_a_misspelt_name_gets_a_suggestion():
    (cause,) = causes("pod/waits", A100, pending({"nvidia.com/gpus": 1}, ""))
    assert (cause["reason"], cause["fix"]) == ("NotOffered", f"Did you mean {GPU}?")


def test_a_name_that_a_class_serves_is_judged_by_the_classs_devices():
    served = devices.device_class(devices.NVIDIA, extended_resource=GPU)
    manifests = [MIG, served, devices.resource_slice("mig", devices.whole_gpus(1))]
    assert reasons("pod/waits", *manifests, pending({GPU: 2}, "")) == ["TooFewDevices"]


def test_a_pod_waits_for_what_its_claim_waits_for():
    pod = pending({}, "", manifest=devices.claim_pod("ml", "whole"))
    assert reasons("pod/whole", *partitioned(), pod) == ["CountersExhausted"]


@pytest.mark.parametrize("tainted", [True, False])
def test_a_pod_whose_claim_fits_is_warned_of_the_schedulers_defect_where_it_applies(tainted):
    takes = {"card": {"memory": "6Gi"}}
    halves = [
        devices.device("a", consumes=takes, taints=[devices.taint()] * tainted),
        devices.device("b", consumes=takes),
    ]
    (cause,) = causes(
        "pod/waits",
        devices.device_class(devices.EXAMPLE),
        devices.resource_slice("dra", halves, {"card": {"memory": "8Gi"}}, driver=devices.EXAMPLE),
        stored(devices.claim("ml", "half", devices.request(devices.EXAMPLE))),
        pending(
            {},
            "0/1 nodes are available: 1 cannot allocate all claims.",
            manifest=devices.claim_pod("ml", "waits", "half"),
        ),
    )
    assert (cause["reason"], "may still refuse" in cause["fix"]) == ("NotTheGPUs", tainted)


def test_a_claim_that_no_pod_uses_is_told_so():
    free = [each for each in partitioned() if each["metadata"]["name"] != "small"]
    assert reasons("claim/whole", *free, *HOLDERS) == ["NoPodUsesIt"]


@pytest.mark.parametrize("words", [["po/train"], ["pods/train"], ["Pod", "train"], ["pods.v1./train"]])
def test_kinds_are_spelt_as_for_kubectl(words):
    result = run("why", *words, objects=HOLDERS)
    assert (result.exit_code, result.stdout) == (0, "Pod/train in ml is on the node a100.\n")


def test_a_namespace_picks_the_object_but_other_namespaces_still_hold_devices():
    manifests = [A100, running("web", "waits", {GPU: 8}), pending({GPU: 1}, SHORT)]
    assert "choose one with -n" in run("why", "pod/waits", objects=manifests).stderr
    assert "Namespace/web" in run("why", "pod/waits", "-n", "ml", objects=manifests).stdout


@pytest.mark.parametrize(
    ("target", "words"),
    [("train", "KIND/NAME"), ("pod/trian", "Did you mean train?"), ("pod/other", "--against cluster")],
)
def test_what_cannot_be_found_says_what_to_do(target, words):
    result = run("why", target, objects=HOLDERS)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_an_event_cannot_drive_the_terminal():
    text = run("why", "deploy/serve", objects=refused(said="no\x1b[2J\nway")).stdout
    assert r"no\x1b[2J\nway" in text


def test_the_manual_has_every_reason():
    manual = (GOLDEN.parents[1] / "docs" / "reference" / "plan-import-why.md").read_text()
    assert [each for each in (*CauseReason, *Outcome) if f"`{each}`" not in manual] == [Outcome.FITS]


def test_a_bare_pods_owner_is_told_that_a_refusal_calls_for_allowance():
    (cause,) = causes("pod/new", *team(1), objects.pod("ml", {GPU: 2}, "new"))
    assert cause["reason"] == "AwaitingAllowance"
    assert "retry within half a minute" in cause["fix"]


def test_a_refusal_is_explained_whatever_reason_its_controller_gives():
    roles = {"Worker": {"replicas": 2, "template": {"spec": objects.pod("ml", {GPU: 2})["spec"]}}}
    metadata = {"name": "train", "namespace": "ml"}
    training = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": metadata}
    training = stored(training | {"spec": {"pytorchReplicaSpecs": roles}})
    assert reasons("pytorchjob/train", training, event(training, "FailedCreatePod", GUARD_SAID)) == [
        "OverBudget"
    ]
