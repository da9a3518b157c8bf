"""What a policy on trial records, in virtual time."""

import json
from fractions import Fraction
from random import Random

import pytest
from click.testing import CliRunner

from gpuquota.cli.main import cli
from gpuquota.model.meta import format_time
from gpuquota.model.names import ENFORCEMENT_LABEL, LIFTED, REST_OF_TEAM_REPORT, TRIAL_REPORT
from gpuquota.sandbox.devices import NVIDIA, claim, device_class, request, resource_slice, selects, whole_gpus
from gpuquota.sandbox.objects import GPU, deployment, grant, mig, mig_node, pod, policy, quota, whole_node
from tests.support.budgets_in_time import run_pod
from tests.support.simulation import GPU_KEY


def run(cluster, name, count, inside="dev", resource=GPU, owner=None, seconds=5, **spec):
    manifest = pod(inside, {resource: count}, name, **spec)
    manifest["metadata"]["creationTimestamp"] = format_time(cluster.clock.now())
    if owner:
        manifest["metadata"]["ownerReferences"] = [owner]
    cluster.apply(manifest, seconds=seconds)


def stop(cluster, name, inside="dev", seconds=5):
    cluster.api.remove("pods", name, inside)
    cluster.advance(seconds)


def record(cluster, inside="dev"):
    return next(each for each in cluster.status("p")["trial"]["namespaces"] if each["namespace"] == inside)


def blamed(cluster, inside="dev"):
    return {each["name"]: each["reason"] for each in record(cluster, inside).get("workloads", ())}


def warned(cluster):
    posts = (each.body for each in cluster.api.calls if (each.method, each.plural) == ("POST", "events"))
    return list(
        {each["metadata"]["name"]: each for each in posts if each["reason"] == "WouldBeRefused"}.values()
    )


@pytest.fixture
def trial(cluster):
    cluster.start()
    cluster.apply(policy("p", "dev", "prod", gpus=4, enforcement="Warn"))
    return cluster


def test_a_warning_policy_is_ready_limits_nothing_and_switches_in_one_write(trial):
    assert (trial.condition("p")["status"], trial.reason("p")) == ("False", "WarnOnly")
    assert [trial.condition("p", each)["status"] for each in ("Ready", "Stalled")] == ["True", "False"]
    assert trial.quota("dev", "p")["status"]["hard"] == {GPU_KEY: str(LIFTED)}
    assert trial.api.stored("rolebindings", "gpuquota-covered", "dev") is None
    assert trial.quota_writes(600) == []

    trial.api.put(policy("p", "dev", "prod", gpus=4))
    limiting = [each for each in trial.quota_writes(5) if each.namespace == "dev" and "spec" in each.body]
    metadata = trial.quota("dev", "p")["metadata"]
    assert [each.method for each in limiting] == ["PATCH"]
    assert (trial.hard("dev", "p"), trial.reason("p")) == ({GPU_KEY: "4"}, "Enforced")
    assert ENFORCEMENT_LABEL not in metadata["labels"]
    assert not [name for name in metadata["annotations"] if "warn" in name or name == TRIAL_REPORT]
    assert "trial" not in trial.status("p")


def test_a_record_with_a_long_fraction_reads_back(trial):
    weighed = [{"name": GPU, "weight": "0.142857143"}]
    trial.apply(policy("p", "dev", "prod", gpus=2, enforcement="Warn", resources=weighed))
    run(trial, "large", 21)
    stop(trial, "large")
    trial.start()
    assert (trial.status("p")["trial"]["affectedNamespaces"], record(trial)["peak"]) == (
        1,
        "3000000003/1000000000",
    )


def test_a_record_that_cannot_be_read_is_unknown_and_never_safe(trial):
    run(trial, "large", 5)
    stop(trial, "large")
    trial.stop()
    trial.api.edit("resourcequotas", "gpuquota-p", "dev", metadata={"annotations": {TRIAL_REPORT: "{"}})
    dump = json.dumps(trial.quota("dev", "p"))
    shown = CliRunner().invoke(cli, ["status", "-f", "-", "-o", "json"], dump, catch_exceptions=False)
    (found,) = json.loads(shown.stdout)["trials"]
    assert (found["peak"], found["over"], found["earlierUnknown"]) == (None, None, True)
    assert "could not be read" in CliRunner().invoke(cli, ["status", "-f", "-"], dump).stdout

    for _ in range(2):
        trial.start()
        status = trial.status("p")["trial"]
        assert (status.get("affectedNamespaces"), status["unknownNamespaces"]) == (None, 1)
        assert record(trial)["earlierUnknown"]


def test_the_record_has_the_peak_the_time_over_and_the_workloads(trial):
    replicas = deployment("dev", "serve-abc", {GPU: 1}, 2) | {"kind": "ReplicaSet"}
    replicas["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "name": "serve", "uid": "d"}
    ]
    trial.apply(replicas)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve-abc", "uid": "r"}
    run(trial, "fits", 3)
    run(trial, "serve-abc-1", 1, owner=owner)
    assert (blamed(trial), warned(trial)) == ({}, [])

    run(trial, "serve-abc-2", 1, owner=owner, seconds=50)
    run(trial, "serve-abc-3", 1, owner=owner, seconds=50)
    stop(trial, "fits", seconds=600)

    found = record(trial)
    assert (found["peak"], found["smallestBudget"], found["smallestMax"]) == ("6", "6", {GPU: 6})
    assert (found["secondsOver"], found["over"]) == (pytest.approx(100, abs=1), False)
    assert blamed(trial) == {"Deployment/serve": "OverBudget"}
    (event,) = warned(trial)
    assert event["involvedObject"] == {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "namespace": "dev",
        "name": "serve",
        "uid": "d",
    }
    assert "asked for 1, with 4 in use and a limit of 4" in event["message"]
    assert (trial.status("p")["trial"]["affectedNamespaces"], record(trial, "prod")["peak"]) == (1, "0")
    samples = {
        each.name: each.value
        for family in trial.leader.metrics()
        for each in family.samples
        if each.labels.get("namespace") == "dev"
    }
    assert (samples["gpuquota_trial_peak_gpus"], samples["gpuquota_trial_workloads"]) == (6, 1)
    assert samples["gpuquota_trial_over_seconds_total"] == found["secondsOver"]


def test_the_record_survives_a_restart_and_takes_in_what_came_meanwhile(trial):
    run(trial, "spike", 9, seconds=20)
    stop(trial, "spike")
    run(trial, "fits", 4)
    before = record(trial)
    trial.start()
    assert record(trial) == before

    trial.stop()
    run(trial, "unseen", 1, seconds=200)
    trial.start()
    stop(trial, "unseen")
    assert blamed(trial) == {"Pod/spike": "OverBudget", "Pod/unseen": "OverBudget"}
    assert (record(trial)["peak"], record(trial)["since"]) == ("9", before["since"])
    assert record(trial)["secondsOver"] == pytest.approx(225, abs=3)
    assert len(warned(trial)) == 2


def test_what_ran_before_the_trial_counts_and_is_not_blamed(cluster):
    run(cluster, "old", 6)
    cluster.start()
    cluster.apply(policy("p", "dev", gpus=4, enforcement="Warn"))
    cluster.start()
    assert (record(cluster)["peak"], record(cluster)["over"], blamed(cluster)) == ("6", True, {})


def test_caps_and_names_are_tried_too_and_other_scopes_are_not(cluster):
    scope = {"matchExpressions": [{"scopeName": "NotTerminating", "operator": "Exists"}]}
    cluster.start()
    cluster.apply(
        policy(
            "p", "dev", gpus=8, resources=[{"name": GPU, "max": 1}], scopeSelector=scope, enforcement="Warn"
        )
    )
    run(cluster, "elsewhere", 50, activeDeadlineSeconds=60)
    run(cluster, "two", 2)
    run(cluster, "new", 1, resource=mig("9g.9gb"))
    assert blamed(cluster) == {"Pod/two": "OverLimit", "Pod/new": "NoKey"}
    assert record(cluster)["smallestMax"] == {GPU: 2}


def test_a_team_is_judged_by_its_total_and_its_guarantees(cluster):
    cluster.start()
    cluster.apply(policy("p", "dev", "prod", sharedGPUs=8, guaranteedGPUs=2, enforcement="Warn"))
    run(cluster, "borrows", 6)
    assert blamed(cluster) == {}
    run(cluster, "takes-a-guarantee", 1)
    run(cluster, "guaranteed", 2, "prod")
    cluster.start()

    (team,) = cluster.status("p")["trial"]["teams"]
    assert (blamed(cluster), blamed(cluster, "prod")) == ({"Pod/takes-a-guarantee": "TeamBudgetSpent"}, {})
    assert (team["peak"], team["smallestBudget"], team["over"]) == ("9", "9", True)
    assert (cluster.reason("p"), record(cluster, "prod")["over"]) == ("WarnOnly", False)


def test_a_model_is_counted_by_where_pods_run_though_none_has_its_class_yet(cluster):
    def on(product):
        return {"nodeSelector": {f"{GPU}.product": product}}

    cluster.apply(*(whole_node(name, 8, f"NVIDIA-{name.upper()}") for name in ("h100", "l4")))
    cluster.apply(
        policy("p", "dev", gpus=16, models=[{"name": "l4"}, {"name": "h100", "gpus": 2}], enforcement="Warn")
    )
    run(cluster, "small", 4, **on("NVIDIA-L4"))
    run(cluster, "ready", 2, priorityClassName="gpuquota.h100", **on("NVIDIA-H100"))
    run(cluster, "banned", 1, **on("Tesla-T4"))
    run(cluster, "pinned", 1, **on("NVIDIA-H100"))
    run(cluster, "anywhere", 3)
    scheduled = {
        "conditions": [
            {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(cluster.clock.now())}
        ]
    }
    for name, node in (("anywhere", "h100"), ("small", "l4")):
        cluster.api.edit("pods", name, "dev", spec={"nodeName": node}, status=scheduled)
    cluster.advance(5)
    cluster.start()

    found = {
        each.get("model"): (each["peak"], {one["name"]: one["reason"] for one in each["workloads"]})
        for each in cluster.status("p")["trial"]["namespaces"]
    }
    unnamed = dict.fromkeys(["Pod/pinned", "Pod/anywhere"], "ModelNotNamed")
    assert found[None] == ("11", {"Pod/banned": "ModelNotAllowed", **unnamed})
    assert (found["h100"][0], found["h100"][1]["Pod/pinned"]) == ("6", "OverBudget")
    assert set(cluster.hard("dev", "p.model.h100").values()) == {str(LIFTED)}


def test_a_models_pods_and_claims_are_tried_against_its_one_cap(cluster):
    product = "NVIDIA-H100-80GB-HBM3"
    gpus = resource_slice("dra", whole_gpus(8, "dra", product.replace("-", " ")))
    cluster.apply(
        whole_node("h100", 8, product),
        gpus,
        device_class("h100", selects(NVIDIA, productName=product.replace("-", " "))),
    )
    cluster.apply(policy("p", "dev", gpus=16, models=[{"name": "h100", "gpus": 4}], enforcement="Warn"))
    cluster.apply(claim("dev", "three", request("h100", 3)))
    for name in ("fits", "over"):
        run(cluster, name, 1, priorityClassName="gpuquota.h100", nodeSelector={f"{GPU}.product": product})

    (model,) = (each for each in cluster.status("p")["trial"]["namespaces"] if each.get("model"))
    assert cluster.quota("dev", "p.claims.h100")
    assert (model["peak"], model["workloads"]) == ("5", [{"name": "Pod/over", "reason": "OverBudget"}])


def test_a_grant_is_taken_off_the_smallest_budget(trial):
    trial.apply(grant("deadline", "p", gpus=8, until=trial.clock.now() + 100))
    run(trial, "granted", 10, seconds=50)
    assert (record(trial)["peak"], record(trial)["smallestBudget"], blamed(trial)) == ("10", "2", {})
    trial.advance(100)
    run(trial, "late", 1)
    assert (record(trial)["secondsOver"], blamed(trial)) == (
        pytest.approx(55, abs=3),
        {"Pod/late": "OverBudget"},
    )


@pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])
def test_spent_hours_are_tried_and_close_nothing(cluster, budget):
    cluster.apply(
        policy("p", "dev", **{budget: 4}, gpuHours={"limit": "1/10", "period": "Once"}, enforcement="Warn")
    )
    run_pod(cluster, "dev", 2)
    cluster.advance(200)
    run(cluster, "late", 1)
    assert (blamed(cluster), record(cluster)["over"]) == ({"Pod/late": "HoursSpent"}, True)
    assert cluster.quota("dev", "p")["status"]["hard"] == {GPU_KEY: str(LIFTED)}


def test_a_pod_stops_counting_when_its_grace_period_ends(trial):
    run(trial, "slow", 5, seconds=0)
    trial.api.edit("pods", "slow", "dev", metadata={"deletionTimestamp": format_time(trial.clock.now() + 30)})
    trial.advance(300)
    assert record(trial)["secondsOver"] == pytest.approx(30, abs=2)


@pytest.mark.parametrize("spec", [{"gpus": 4, "strict": True}, {"sharedGPUs": 4, "sharing": "Optimistic"}])
def test_strict_and_optimistic_policies_switch_both_ways(cluster, spec):
    cluster.apply(quota("dev", "maps", {"configmaps": 9}), policy("p", "dev", "prod", **spec))
    cluster.apply(policy("p", "dev", "prod", enforcement="Warn", **spec), seconds=30)
    stored = cluster.quota("dev", "p")
    assert (cluster.reason("p"), stored["status"]["hard"]) == ("WarnOnly", {GPU_KEY: str(LIFTED)})
    assert all(
        name.startswith(("gpuquota.dev/warn.", "status.")) for name in stored["metadata"]["annotations"]
    )
    cluster.apply(policy("p", "dev", "prod", **spec), seconds=30)
    assert cluster.reason("p") == "Enforced"


def test_an_edited_record_starts_again(trial):
    trial.stop()
    junk = json.dumps({"since": "never", "observedAt": "x", "peak": "1/0"})
    trial.api.edit("resourcequotas", "gpuquota-p", "dev", metadata={"annotations": {TRIAL_REPORT: junk}})
    trial.start()
    assert record(trial)["peak"] == "0"


@pytest.mark.parametrize("seed", range(3))
def test_the_smallest_budget_refuses_nothing_and_any_less_does(cluster, seed):
    sizes = {
        GPU: (1, 1),
        mig("1g.10gb"): (Fraction(1, 7), Fraction(1, 8)),
        mig("3g.40gb"): (Fraction(3, 7), Fraction(1, 2)),
    }

    def week(name, gpus):
        chance, running, peak = Random(seed), {}, 0
        cluster.apply(policy("p", "dev", gpus=str(gpus), enforcement="Warn"))
        for index in range(30):
            if running and chance.random() < 0.4:
                gone = chance.choice(sorted(running))
                del running[gone]
                stop(cluster, gone, seconds=0.01)
            resource = running[f"{name}-{index}"] = chance.choice(sorted(sizes))
            run(cluster, f"{name}-{index}", 1, resource=resource, seconds=0.01)
            peak = max(peak, *(sum(sizes[each][part] for each in running.values()) for part in (0, 1)))
        for each in running:
            stop(cluster, each, seconds=0.01)
        cluster.advance(20)
        return peak, [each for each in blamed(cluster) if name in each]

    cluster.apply(mig_node("mig", {"1g.10gb": 7, "3g.40gb": 2}))
    cluster.start()
    peak, _ = week("first", 1000)
    assert Fraction(record(cluster)["smallestBudget"]) == peak
    assert week("exact", peak)[1] == []
    assert week("less", peak - Fraction(1, 56))[1] != []


def test_each_quota_of_a_team_reports_what_the_others_hold(cluster):
    cluster.start()
    cluster.apply(policy("p", "dev", "prod", sharedGPUs=8))
    cluster.use("dev", "p", 3)
    cluster.advance(5)
    reports = [
        cluster.quota(each, "p")["metadata"]["annotations"][REST_OF_TEAM_REPORT] for each in ("dev", "prod")
    ]
    assert reports == ["2 0 0", "2 3 3"]
    cluster.apply(policy("p", "dev", "prod", gpus=8))
    assert REST_OF_TEAM_REPORT not in cluster.quota("dev", "p")["metadata"]["annotations"]
