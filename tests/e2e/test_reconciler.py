"""The operator follows the cluster, repairs its quotas and tells the truth about them."""

import json
import threading

import pytest

from gpuquota.guards.policies import guards
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.binaries import SandboxError
from gpuquota.sandbox.objects import GPU, mig, mig_node, pod, policy, quota, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.fleet import MIXED_FLEET, SMALL
from tests.support.world import POLICIES, REPORT

# For what depends on the server's version of CEL. The rest is the operator's own doing.
on_oldest_and_newest = pytest.mark.kubernetes("1.30", "1.34")


def limits(world, namespace, name):
    found = world.quota(namespace, name)
    return found and (found["spec"], found["metadata"].get("annotations"), found["metadata"].get("labels"))


def event_reasons(world, name):
    return {
        each["reason"]
        for each in world.api.items("/api/v1/events", fieldSelector=f"involvedObject.name={name}")
    }


def test_a_new_profile_is_never_admitted_uncounted_and_outlives_its_node(world):
    world.api.apply(whole_node("whole"))
    team = world.namespace()
    operator = world.start_operator()
    world.enforce("new", team, gpus=1)
    operator.stop()
    world.api.apply(mig_node("new", {"3g.40gb": 16}))
    asks = pod(team, {mig("3g.40gb"): 1})
    assert "has no key in the GPU quota of policy new" in world.api.try_create(asks).message

    stop = threading.Event()

    def keep_asking():
        while not stop.wait(0.002):
            world.api.try_create(asks)

    asker = threading.Thread(target=keep_asking)
    asker.start()
    try:
        operator.start()
        wait_for("the budget to fill", lambda: world.status("new").get("used") == "1")
    finally:
        stop.set()
        asker.join()
    assert len(world.pods(team)) == 2

    before = limits(world, team, "new")
    world.api.delete("/api/v1/nodes/new")
    wait_for(
        "the name to be absent", lambda: any("absentSince" in each for each in world.report()["resources"])
    )
    for lost in ([], [REPORT]):
        operator.stop()
        for path in lost:
            world.api.delete(path)
        operator.start()
        world.api.apply(policy("new", team, f"absent-{len(lost)}", gpus=1))
        world.wait_condition("new", "Enforced", "True")
        assert limits(world, team, "new") == before


def test_a_change_among_a_stream_of_heartbeats_is_not_missed(world):
    world.api.apply(whole_node("whole"))
    team = world.namespace()
    world.start_operator()
    world.enforce("beats", team, gpus=1)

    for beat in range(60):
        world.api.patch("/api/v1/nodes/whole", {"metadata": {"annotations": {"beat": str(beat)}}})
        if beat == 50:
            world.api.apply(mig_node("new", {"1g.10gb": 7}))

    world.admit(pod(team, SMALL))
    assert f"requests.{mig('1g.10gb')}" in world.quota(team, "beats")["status"]["used"]


def test_quotas_follow_labels_and_go_with_their_policy(world):
    world.api.apply(*MIXED_FLEET)
    world.start_operator()
    world.api.apply(policy("labels", gpus=1, namespaceSelector={"matchLabels": {"tier": "labels"}}))
    world.wait_condition("labels", "Enforced", "Unknown", "NoNamespaces")
    assert world.condition("labels", "Ready")["status"] == "True"

    first, second = world.namespace({"tier": "labels"}), world.namespace()
    world.wait_condition("labels", "Enforced", "True")
    assert world.quota(first, "labels") and not world.quota(second, "labels")
    world.cluster.add_namespace(first)
    world.cluster.add_namespace(second, {"tier": "labels"})
    wait_for("the quota to move", lambda: world.quota(second, "labels") and not world.quota(first, "labels"))

    world.api.delete(f"{POLICIES}/labels")
    wait_for("the quota to go", lambda: not world.quota(second, "labels"))
    wait_for("Events", lambda: event_reasons(world, "labels") >= {"NoNamespaces", "Enforced"})


def test_an_edited_or_deleted_quota_is_repaired(world):
    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    world.start_operator()
    world.enforce("repair", team, gpus=2)
    good, original = limits(world, team, "repair"), world.quota(team, "repair")
    scope = {"matchExpressions": [{"scopeName": "Terminating", "operator": "Exists"}]}

    for edit in (
        {"spec": {"hard": {f"requests.{GPU}": "99", "pods": "1", f"requests.{mig('1g.10gb')}": None}}},
        {"spec": {"scopeSelector": scope}},
        {"metadata": {"labels": None, "annotations": None}},
        {"metadata": {"ownerReferences": None, "annotations": {"gpuquota.dev/budgets": "nonsense"}}},
    ):
        world.api.patch(path_of(original), edit)
        wait_for(f"the repair of {edit}", lambda: limits(world, team, "repair") == good)
    repaired = world.quota(team, "repair")["metadata"]
    assert (repaired["uid"], repaired["ownerReferences"]) == tuple(
        original["metadata"][key] for key in ("uid", "ownerReferences")
    )

    world.api.delete(path_of(original))
    wait_for("the quota to be made again", lambda: limits(world, team, "repair") == good)


def test_each_problem_has_a_condition_and_leaves_the_rest_working(world):
    world.api.apply(*MIXED_FLEET)
    team, taken, leaving = world.namespace(), world.namespace(), world.namespace()
    world.start_operator()
    world.enforce("broken", team, gpus=1)
    good = limits(world, team, "broken")
    fine = [{"name": f"example.com/{prime}", "weight": f"1/{prime}"} for prime in (999983, 999979, 999961)]

    for spec, cause in (
        ({"gpus": True}, "spec.gpus: True is not an amount of GPUs"),
        ({"gpus": [1]}, "spec.gpus: [1] is not an amount of GPUs"),
        ({"gpus": "999999999999"}, "more than the guard can count"),
        ({"gpus": 1000000, "resources": fine}, "too large for the guard's 64-bit arithmetic"),
    ):
        world.api.apply(policy("broken", team, **spec))
        assert cause in world.wait_condition("broken", "Stalled", "True", "InvalidSpec")["message"]
        assert limits(world, team, "broken") == good
    assert not world.api.try_create(pod(team, {GPU: 2})).ok

    foreign = world.api.create(quota(taken, "gpuquota-others", {"pods": 5}))
    world.api.patch(f"/api/v1/namespaces/{leaving}", {"metadata": {"finalizers": ["example.com/hold"]}})
    world.api.delete(f"/api/v1/namespaces/{leaving}")
    world.api.apply(policy("others", team, taken, leaving, "nowhere", gpus=1))
    assert taken in world.wait_condition("others", "Enforced", "False", "Conflict")["message"]
    assert (
        "nowhere" in world.wait_condition("others", "NamespacesFound", "False", "NamespaceMissing")["message"]
    )
    wait_for("the other namespace's quota", lambda: world.quota(team, "others"))
    assert limits(world, taken, "others") == (foreign["spec"], None, None)

    world.api.delete(path_of(foreign))
    world.enforce("others", team, taken, leaving, gpus=1)
    assert (
        leaving
        in world.wait_condition("others", "NamespacesFound", "False", "NamespaceTerminating")["message"]
    )
    world.api.patch(f"/api/v1/namespaces/{leaving}", {"metadata": {"finalizers": None}})
    world.enforce("broken", team, gpus="500m")
    assert event_reasons(world, "broken") >= {"InvalidSpec", "Enforced"}


@on_oldest_and_newest
def test_enforced_is_false_while_a_guard_is_missing_or_weakened(world):
    team = world.namespace()
    world.start_operator()
    world.enforce("guarded", team, gpus=1)
    budget, budget_binding, names, names_binding = guards()[:4]

    for guard, edit, reason in (
        (budget, None, "GuardMissing"),
        (names_binding, None, "GuardMissing"),
        (budget_binding, {"validationActions": ["Warn"]}, "GuardModified"),
        (names, {"matchConditions": [{"name": "never", "expression": "false"}]}, "GuardModified"),
        (
            names_binding,
            {"matchResources": {"namespaceSelector": {"matchLabels": {"a": "b"}}}},
            "GuardModified",
        ),
    ):
        world.api.patch(path_of(guard), {"spec": edit}) if edit else world.api.delete(path_of(guard))
        assert (
            guard["metadata"]["name"]
            in world.wait_condition("guarded", "Enforced", "False", reason)["message"]
        )
        assert world.condition("guarded", "Stalled")["status"] == "True"
        world.api.delete(path_of(guard))
        world.api.apply(guard)
        world.wait_condition("guarded", "Enforced", "True")


@on_oldest_and_newest
def test_the_api_server_refuses_a_malformed_policy(world):
    for index, gpus in enumerate((8, "8", 0.5, "500m", "1/7")):
        world.api.create(policy(f"spelling-{index}", "a", gpus=gpus))
    assert world.status("spelling-0") == {"observedGeneration": -1}

    for bad, cause in (
        (policy("bad", "a", gpus=-1), "spec.gpus"),
        (policy("bad", "a", gpus="eight"), "spec.gpus"),
        (policy("bad", "a", gpus="1/0"), "spec.gpus"),
        (policy("bad", "a", gpus=2**63), "spec.gpus"),
        (policy("bad", gpus=1), "set namespaces, namespaceSelector or both"),
        (policy("bad", "a", resources=[{"max": 1}]), "exactly one of name and deviceClass"),
        (policy("bad", "a", resources=[{"name": "nvidia.com/a,b=1", "max": 1}]), "spec.resources[0].name"),
        (policy("b" * 64, "a", gpus=1), "at most 63 characters"),
    ):
        answer = world.api.try_create(bad)
        assert (answer.status, cause in answer.message) == (422, True), answer.message
    with pytest.raises(SandboxError, match=r'unknown field "spec\.gpu"'):
        world.cluster.kubectl("apply", "-f", "-", stdin=json.dumps(policy("typo", "a", gpu=1)))


def test_kubectl_the_cli_and_metrics_show_how_full_a_policy_is(world):
    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    operator = world.start_operator("--log-level=debug")
    world.enforce("shown", team, gpus=8)
    world.api.create(pod(team, {GPU: 2, mig("3g.40gb"): 1}))
    wait_for("status to show the use", lambda: world.status("shown").get("used") == "2.5")

    table = [line.split() for line in world.cluster.kubectl("get", "gqp").splitlines()]
    assert [row[:5] for row in table] == [
        ["NAME", "ENFORCED", "USED", "BUDGET", "NAMESPACES"],
        ["shown", "True", "2.5", "8", "1"],
    ]
    assert "in physical GPUs" in " ".join(world.cluster.kubectl("explain", "gqp.spec.gpus").split())
    assert world.cli("status").stdout.splitlines()[1].split() == [team, "shown", "True", "8", "2.5", "5.5"]
    (row,) = json.loads(world.cli("status", "-n", team, "-o", "json").stdout)["namespaces"]
    assert (row["compute"], row["memory"]) == ("17/7", "5/2")
    assert {"name": next(iter(SMALL)), "used": 0, "fits": 39} in row["resources"]
    for listed in (json.loads(world.cli("inventory", "-o", "json").stdout), world.report()):
        assert (mig("1g.20gb"), "1/7", "1/4") in [
            (each["name"], each["compute"], each["memory"]) for each in listed["resources"]
        ]
    metrics = operator.fetch("/metrics")[1]
    assert f'gpuquota_used_gpus{{dimension="memory",namespace="{team}",policy="shown"}} 2.5' in metrics
    assert 'gpuquota_policy_enforced{policy="shown"} 1.0' in metrics
    assert operator.stop() == 0
    assert all(
        {"level", "message", "time"} <= json.loads(line).keys()
        for line in operator.log.read_text().splitlines()
    )


@on_oldest_and_newest
def test_the_guards_pass_the_api_servers_type_check(world):
    for each in guards()[::2]:
        wait_for("the type check", lambda each=each: "typeChecking" in world.api.get(path_of(each))["status"])
        assert world.api.get(path_of(each))["status"]["typeChecking"] == {}


def test_a_new_leader_changes_nothing_that_was_right(world):
    world.api.apply(*MIXED_FLEET)
    team = world.namespace()
    first = world.start_operator()
    world.enforce("handover", team, gpus=1)
    world.wait_condition("handover", "QuotasHealthy", "True")
    before = world.status("handover")["conditions"], world.quota(team, "handover")
    world.start_operator()

    first.stop()
    world.enforce("after", world.namespace(), gpus=1)
    world.wait_condition("after", "QuotasHealthy", "True")

    assert (world.status("handover")["conditions"], world.quota(team, "handover")) == before
