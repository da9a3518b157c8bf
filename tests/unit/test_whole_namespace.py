"""Answers that take in every quota and policy of a namespace, and the fleet behind them."""

import json
from fractions import Fraction
from random import Random

import pytest

from gpuquota.budget.admission import admit
from gpuquota.budget.charges import Charge
from gpuquota.explain.why import explain
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.fleet.size import FleetSize, measure_fleet
from gpuquota.install.coverage import FREE_CLASSES, coverage
from gpuquota.model.names import API_VERSION, SILENCE_ANNOTATION
from gpuquota.policy.promises import promises_of, subscription
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.standing import standings
from gpuquota.sandbox.devices import claim, request, resource_slice, whole_gpus
from gpuquota.sandbox.objects import (
    GPU,
    deployment,
    job,
    mig,
    mig_node,
    node,
    pod,
    policy,
    sliced_node,
    whole_node,
)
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
    seen,
    with_metadata,
)
from tests.support.cli import gpuquota
from tests.support.fleet import MIXED_FLEET
from tests.support.simulation import namespace
from tests.support.snapshots import NOW, snapshot

KEY, SMALL = f"requests.{GPU}", f"requests.{mig('1g.10gb')}"
NODE = whole_node("whole", 120)


def budget(gpus, used=None, name="p", **spec):
    return managed(policy(name, TEAM, gpus=gpus, **spec), *MIXED_FLEET, used=used)


def rooms(*quotas):
    return {
        each.policy: (each.room, each.bound_by and each.bound_by.meta.name)
        for each in standings(seen(*quotas))
    }


def run(command, *manifests, flags=()):
    return gpuquota(
        command, "-f", "-", *flags, stdin=json.dumps({"kind": "List", "apiVersion": "v1", "items": manifests})
    )


@pytest.mark.parametrize(
    ("other", "room"),
    [
        (quota({KEY: 24}, {KEY: "20"}), (4, "gpus")),
        (quota({KEY: 8}, {KEY: "20"}), (0, "gpus")),
        (quota({KEY: 40}, {KEY: "20"}), (12, "gpuquota-p")),
        (quota({KEY: 24, SMALL: 7}, {KEY: "20"}), (5, "gpus")),
        (quota({SMALL: 7}), (12, "gpuquota-p")),
        (quota({f"limits.{GPU}": 1}), (12, "gpuquota-p")),
        (quota({KEY: 1}, scopeSelector=priority("In", "low")), (12, "gpuquota-p")),
        (quota({KEY: 24}) | {"status": {"hard": {KEY: "24"}}}, (None, None)),
        (budget(22, {KEY: "20"}, "other"), (2, "gpuquota-other")),
        (budget(22, {KEY: "20"}, "other", enforcement="Warn"), (12, "gpuquota-p")),
    ],
)
def test_room_is_the_least_that_any_quota_leaves(other, room):
    assert rooms(budget(32, {KEY: "20"}), other)["p"] == room


def test_what_still_fits_is_what_every_quota_admits():
    chance = Random(3)
    for _ in range(40):
        used = {KEY: str(chance.randint(0, 5)), SMALL: str(chance.randint(0, 9))}
        caps = {key: chance.randint(0, 12) for key in chance.sample([KEY, SMALL], chance.randint(1, 2))}
        old = quota(caps, {key: used[key] for key in caps})
        found = seen(budget(chance.randint(0, 9), used), budget(chance.randint(0, 9), used, "q"), old)
        first, second = standings(found)
        assert (first.resources, first.room) == (second.resources, second.room)
        for name, _, fits in first.resources:
            for count in filter(None, (fits, fits + 1)):
                (asked,) = snapshot(pod(TEAM, {name: count})).pods
                admitted = all(
                    admit(each, Charge.of_pod(asked.meta, asked.spec)).admitted for each in found.quotas
                )
                assert admitted == (count == fits)


@pytest.mark.parametrize(
    ("others", "spec", "about"),
    [
        ([quota({KEY: 24})], {}, "ResourceQuota/gpus"),
        ([quota({KEY: 24})], {"enforcement": "Warn"}, "ResourceQuota/gpus"),
        ([quota({KEY: 32})], {}, None),
        ([quota({f"limits.{GPU}": 24})], {}, None),
        ([quota({KEY: 24}, scopeSelector=priority("In", "low"))], {}, None),
        ([budget(8, name="q")], {}, "ResourceQuota/gpuquota-q"),
        ([budget(8, name="q", enforcement="Warn")], {}, None),
    ],
)
def test_a_lower_limit_shadows_a_budget(others, spec, about):
    findings = in_cluster(*MIXED_FLEET, budget(32, **spec), *others)
    assert [each.about.ref for each in findings if each.code == "ShadowedBudget"] == [about] * bool(about)


def test_plan_and_an_audit_of_files_raise_it_before_the_policy_is_applied():
    manifests = (NODE, quota({KEY: 24}, {KEY: "20"}), policy("p", TEAM, gpus=32))
    words = "Policy p allows 32 nvidia.com/gpu, but ResourceQuota/gpus allows 24"
    assert words in only(in_files(*manifests), "ShadowedBudget").message
    assert f"ShadowedBudget in {TEAM}: {words}" in " ".join(run("plan", *manifests).stdout.split())


def test_a_policy_that_only_warns_is_no_limit_to_the_audit():
    trial, large = policy("p", TEAM, gpus=1, enforcement="Warn"), deployment(TEAM, "large", {GPU: 4}, 1)
    assert faults(in_files(NODE, trial, large)) == faults(in_cluster(NODE, managed(trial, NODE), large)) == []


def test_a_namespace_on_trial_is_told_to_enforce_its_policy_and_not_to_add_another():
    found = only(in_cluster(*MIXED_FLEET, budget(1, enforcement="Warn"), running({GPU: 2})), "NoQuota")
    assert "Policy p only warns" in found.message
    assert "enforcement: Deny" in found.fix


@pytest.mark.parametrize(
    ("spec", "never"),
    [
        ({"gpus": 6}, True),
        ({"gpus": 6, "enforcement": "Warn"}, False),
        ({"sharedGPUs": 16, "members": [{"namespace": TEAM, "gpus": 6}]}, True),
        ({"sharedGPUs": 16, "gpus": 6, "members": [{"namespace": "other", "gpus": 12}]}, True),
        ({"sharedGPUs": 16, "gpus": 6, "members": [{"namespace": TEAM, "gpus": 8}]}, False),
        ({"sharedGPUs": 12, "members": [{"namespace": "other", "guaranteedGPUs": 5}]}, True),
        ({"sharedGPUs": 12, "guaranteedGPUs": 4}, False),
        ({"sharedGPUs": 12, "guaranteedGPUs": 7}, False),
    ],
)
def test_in_files_a_gang_is_weighed_against_what_its_own_namespace_can_get(spec, never):
    manifests = (NODE, policy("p", TEAM, "other", **spec), job(TEAM, "train", {GPU: 1}, parallelism=8))
    found = snapshot(*manifests)
    answer = explain(found.workloads[0], found, inventory_of(found, NOW), NOW)
    assert [each.state for each in answer.blockages] == ["can never run whole"] * never
    assert [code for code, _, _ in faults(in_files(*manifests))] == ["ExceedsBudget"] * never


def size(*manifests, before=None, now=NOW):
    found = snapshot(*manifests)
    return measure_fleet(
        found.nodes, found.slices, inventory_of(found, now), FleetSettings().drivers, before, now
    )


def test_the_fleet_is_counted_in_cards_however_they_are_offered():
    both = [whole_node("both", 4), resource_slice("both", whole_gpus(4, "both"))]
    cut = [sliced_node("sliced", 2, 10), mig_node("mig", {"1g.10gb": 7, "3g.40gb": 2})]
    assert (
        size(*both, *cut, node("cpu"), resource_slice("dra", whole_gpus(8, "dra"))).gpus
        == 4 + 2 + Fraction(15, 8) + 8
    )


def test_a_fleet_that_scaled_down_is_remembered_for_thirty_days():
    down = size(whole_node("one"), before=size(NODE))
    assert (down.gpus, down.most) == (8, 120)
    assert size(whole_node("one"), before=down, now=NOW + 29 * 86400).most == 120
    assert size(whole_node("one"), before=down, now=NOW + 31 * 86400).most == 8


def test_a_namespace_under_a_team_and_a_department_is_promised_once():
    policies = [
        policy("department", "a", "b", "c", sharedGPUs=40, guaranteedGPUs=2),
        policy("one", "a", "b", sharedGPUs=32, guaranteedGPUs=5),
        policy("two", "c", gpus=32),
        policy("apart", "d", "e", gpus=3),
    ]
    totals = subscription(list(promises_of(snapshot(*policies))), FleetSize(Fraction(8), Fraction(8)))
    assert (totals.guaranteed, totals.budgets) == (12, 46)


def report(most):
    status = {"fleet": {"gpus": str(most), "mostGPUs": str(most)}}
    return {
        "apiVersion": API_VERSION,
        "kind": "GPUClusterReport",
        "metadata": {"name": "cluster"},
        "status": status,
    }


@pytest.mark.parametrize(
    ("fleet", "found"),
    [
        ([NODE], {("guarantees", "warning"), ("budgets", "info")}),
        ([whole_node("whole", 1000)], set()),
        ([NODE, report(1000)], set()),
        ([node("cpu")], {("guarantees", "info")}),
        (
            [with_metadata(NODE, labels={"karpenter.sh/nodepool": "gpus"})],
            {("guarantees", "info"), ("budgets", "info")},
        ),
    ],
)
def test_guarantees_and_budgets_are_compared_with_the_fleet(fleet, found):
    team = policy("p", "a", "b", sharedGPUs=1000, guaranteedGPUs=500)
    findings = [
        each
        for each in in_cluster(*fleet, namespace("a"), namespace("b"), team)
        if each.code == "Oversubscribed"
    ]
    assert {(each.subject, each.severity) for each in findings} == found
    assert all(
        "1000 GPUs, 8.33 times the fleet's 120" in each.message
        for each in findings
        if each.subject == "budgets"
    )


def custom(kind, spec, group="kubeflow.org"):
    return {
        "apiVersion": f"{group}/v1",
        "kind": kind,
        "metadata": {"name": "train", "namespace": TEAM},
        "spec": spec,
    }


TEMPLATE = {"template": {"spec": pod(TEAM, {GPU: 1})["spec"]}}
REPLICAS = {"pytorchReplicaSpecs": {"Master": TEMPLATE, "Worker": {"replicas": 7, **TEMPLATE}}}
FOUR = {"spec": {"parallelism": 4, "completions": 4, **TEMPLATE}}


@pytest.mark.parametrize(
    ("workload", "never"),
    [
        (job(TEAM, "train", {GPU: 1}, parallelism=8, completions=8, completionMode="Indexed"), True),
        (job(TEAM, "train", {GPU: 2}, parallelism=4), True),
        (job(TEAM, "train", {GPU: 1}, parallelism=8, completions=6), False),
        (job(TEAM, "train", {GPU: 1}, parallelism=8, completions=100), False),
        (job(TEAM, "train", {GPU: 1}, parallelism=8) | {"status": {"succeeded": 1}}, False),
        (job(TEAM, "train", {GPU: 1}, parallelism="many"), False),
        (deployment(TEAM, "train", {GPU: 1}, 8), False),
        (custom("CronJob", {"jobTemplate": {"spec": {"parallelism": 8, **TEMPLATE}}}, "batch"), True),
        (custom("PyTorchJob", REPLICAS), True),
        (custom("PyTorchJob", REPLICAS | {"elasticPolicy": {"minReplicas": 2}}), False),
        (custom("JobSet", {"replicatedJobs": [{"replicas": 2, "template": FOUR}]}, "jobset.x-k8s.io"), True),
        (custom("Job", {"tasks": [{"replicas": 8, **TEMPLATE}]}, "batch.volcano.sh"), True),
        (
            custom("Job", {"minAvailable": 2, "tasks": [{"replicas": 8, **TEMPLATE}]}, "batch.volcano.sh"),
            False,
        ),
        (custom("RayCluster", {"workerGroupSpecs": [{"minReplicas": 8, **TEMPLATE}]}, "ray.io"), True),
        (custom("RayCluster", {"workerGroupSpecs": [{"replicas": 8, **TEMPLATE}]}, "ray.io"), False),
        (
            custom(
                "LeaderWorkerSet",
                {"leaderWorkerTemplate": {"size": 8, "workerTemplate": TEMPLATE["template"]}},
                "x.io",
            ),
            True,
        ),
    ],
)
def test_pods_that_must_run_together_are_weighed_together(workload, never):
    found = seen(*MIXED_FLEET, budget(6), workload)
    answer = explain(found.workloads[0], found, inventory_of(found, NOW), NOW)
    messages = [
        *(
            each.message
            for each in in_cluster(*MIXED_FLEET, budget(6), workload)
            if each.code == "ExceedsBudget"
        ),
        *(
            cause.message
            for each in answer.blockages
            for cause in each.causes
            if cause.reason == "ExceedsBudget"
        ),
    ]
    assert ["needs 8 at once, and can never have more than 6" in each for each in messages] == [
        True,
        True,
    ] * never


@pytest.mark.parametrize(
    ("subject", "beside", "refused"),
    [
        (pod(TEAM, {GPU: 1}), [], True),
        (pod(TEAM, {GPU: 1}), [budget(4, enforcement="Warn")], True),
        (pod(TEAM, {GPU: 1}), [budget(4)], False),
        (pod("kube-system", {GPU: 1}), [], False),
        (pod(TEAM, {"example.com/nic": 1}), [], False),
        (claim(TEAM, "gpu"), [], True),
        (claim(TEAM, "channel", request(FREE_CLASSES[1])), [], False),
    ],
)
def test_why_knows_what_the_coverage_guard_refuses(subject, beside, refused):
    found = seen(*MIXED_FLEET, *coverage(), *beside, subject)
    answer = explain((*found.pods, *found.claims)[0], found, inventory_of(found, NOW), NOW)
    assert any(cause.reason == "NotCovered" for each in answer.blockages for cause in each.causes) == refused


def test_why_says_when_a_pod_passes_only_because_its_policy_warns():
    done = run("why", *MIXED_FLEET, budget(1, enforcement="Warn"), pod(TEAM, {GPU: 2}, "x"), flags=["pod/x"])
    assert (done.returncode, "only warns; enforced, it would refuse it" in " ".join(done.stdout.split())) == (
        0,
        True,
    )


def test_prune_shows_the_policies_that_the_files_lack_and_what_is_left(tmp_path):
    kept, gone = policy("kept", "other", gpus=1), policy("p", TEAM, gpus=32)
    dump = [*MIXED_FLEET, with_metadata(gone, uid="1"), budget(32, {KEY: "5"}), quota({KEY: 40})]
    assert "removed" not in run("plan", *dump, kept).stdout
    for manifests in ([*dump, kept], dump):
        done = run("plan", *manifests, flags=["--prune"])
        assert (done.returncode, "Policy p (removed)" in done.stdout, "1 to delete" in done.stdout) == (
            1,
            True,
            True,
        )
        assert [TEAM, "5", "ResourceQuota/gpus"] in map(str.split, done.stdout.splitlines())

    (tmp_path / "p.yaml").write_text("kind: GPUQuotaPolicy\nspec: [")
    broken = run("plan", *dump, kept, flags=["--prune", "-f", tmp_path / "p.yaml"])
    assert (broken.returncode, broken.stdout) == (2, "")


def test_switching_enforcement_is_a_change_in_the_plan():
    done = run("plan", *MIXED_FLEET, budget(4, enforcement="Warn"), policy("p", TEAM, gpus=4))
    assert [line.strip() for line in done.stdout.splitlines() if "->" in line] == [
        "~ enforcement: Warn -> Deny"
    ]


def test_silencing_a_shadow_on_the_old_quota_works_in_the_plan_too():
    meant = with_metadata(quota({KEY: 24}), annotations={SILENCE_ANNOTATION: "ShadowedBudget"})
    assert "ShadowedBudget" not in run("plan", NODE, meant, policy("p", TEAM, gpus=32)).stdout
