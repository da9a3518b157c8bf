"""The Argo CD example, and its health check on statuses that the operator wrote."""

import json

import yaml
from lupa import lua51  # the version that Argo CD's interpreter implements

from gpuquota.guards.admission import guard, on
from gpuquota.model.names import GROUP
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for
from tests.support.installers import ROOT, kustomized
from tests.support.world import POLICIES, REPORT

FOLDER = ROOT / "config" / "argocd"
RESEARCH = f"{POLICIES}/research"
TRACKING = {
    "labels": {"app.kubernetes.io/instance": "gpuquota"},
    "annotations": {
        "argocd.argoproj.io/tracking-id": f"gpuquota:{GROUP}/GPUQuotaPolicy:gpuquota-system/research"
    },
}


def health(policy):
    """As Argo CD runs it: the object in `obj`, and no string, math or io library."""
    script = yaml.safe_load((FOLDER / "health.yaml").read_text())["data"][
        f"resource.customizations.health.{GROUP}_GPUQuotaPolicy"
    ]
    lua = lua51.LuaRuntime()
    lua.execute("getmetatable('').__index = nil; string, math, io, os, debug, python = nil")
    lua.globals().obj = lua.table_from(policy, recursive=True)
    result = lua.execute(script)
    return result["status"], result["message"]


def synced_objects():
    application = yaml.safe_load((FOLDER / "application.yaml").read_text())
    return kustomized(application["spec"]["source"]["path"])


def test_the_application_syncs_the_guards_then_the_operator_then_policies():
    synced = synced_objects()
    waves = {}
    for (kind, _), each in synced.items():
        wave = each["metadata"].get("annotations", {}).get("argocd.argoproj.io/sync-wave", "0")
        waves.setdefault(int(wave), set()).add(kind)
    assert sorted(waves) == [0, 1, 2]
    assert (waves[1], waves[2]) == ({"Deployment", "Service", "PodDisruptionBudget"}, {"GPUQuotaPolicy"})
    assert synced.keys() == kustomized("config/default").keys() | {("GPUQuotaPolicy", "research")}
    (container,) = synced["Deployment", "gpuquota"]["spec"]["template"]["spec"]["containers"]
    assert container["image"].startswith("registry.example.com/gpuquota:")


def test_a_policy_is_progressing_until_its_current_spec_is_enforced_and_healthy_when_full(world):
    world.api.apply(objects.whole_node("whole"))
    team = world.namespace()
    world.api.apply(objects.policy("research", team, gpus=2))
    assert health(world.api.get(RESEARCH))[0] == "Progressing"

    operator = world.start_operator()
    world.cluster.kubectl("wait", "--for=condition=Ready", "gpuquotapolicy/research", "--timeout=60s")
    assert health(world.api.get(RESEARCH))[0] == "Healthy"
    world.api.create(pod(team, {GPU: 2}))
    assert "exceeded" in world.api.try_create(pod(team, {GPU: 1})).message
    wait_for("the status to show a full budget", lambda: world.status("research").get("used") == "2")
    assert health(world.api.get(RESEARCH))[0] == "Healthy"

    operator.stop()
    edited = world.api.patch(RESEARCH, {"spec": {"gpus": 4}})
    assert ("Ready", "True") in [(each["type"], each["status"]) for each in edited["status"]["conditions"]]
    assert health(edited)[0] == "Progressing"
    operator.start()
    world.cluster.kubectl("wait", "--for=condition=Ready", "gpuquotapolicy/research", "--timeout=60s")
    assert health(world.api.get(RESEARCH))[0] == "Healthy"
    world.admit(pod(team, {GPU: 2}))


def test_a_policy_is_progressing_while_kubernetes_has_not_synced_its_quota(world):
    team = world.namespace()
    # Holds back the quota controller in this namespace, on any cluster.
    hold = guard(
        "hold-back",
        [on("", "resourcequotas/status", "UPDATE")],
        {"validations": [{"expression": f"request.namespace != '{team}'"}]},
    )
    plain = world.api.create(objects.quota(team, "plain", {"pods": 1}))
    world.api.apply(*hold)
    try:
        wait_for(
            "the hold",
            lambda: (
                "hold-back"
                in world.api.request(
                    "PATCH", f"{path_of(plain)}/status", {}, "application/merge-patch+json"
                ).message
            ),
        )
        world.start_operator()
        world.api.apply(objects.policy("research", team, gpus=2))
        world.wait_condition("research", "Reconciling", "True")
        state, message = health(world.api.get(RESEARCH))
        assert state == "Progressing"
        assert "Sync" in message
    finally:
        for each in hold:
            world.api.delete(path_of(each))
    wait_for("the policy to be healthy", lambda: health(world.api.get(RESEARCH))[0] == "Healthy")


def test_a_stalled_policy_is_degraded_with_the_cause_and_one_with_no_namespace_is_healthy(world):
    team = world.namespace()
    world.api.create(objects.quota(team, "gpuquota-taken", {"pods": 1}))
    world.start_operator()
    world.api.apply(
        objects.policy("taken", team, gpus=1),
        objects.policy("invalid", team, gpus=True),
        objects.policy("early", namespaceSelector={"matchLabels": {"tier": "none-yet"}}, gpus=1),
    )
    for name, reason in {"taken": "Conflict", "invalid": "InvalidSpec"}.items():
        stalled = world.wait_condition(name, "Stalled", "True", reason)
        assert health(world.api.get(f"{POLICIES}/{name}")) == ("Degraded", f"{reason}: {stalled['message']}")
    world.wait_condition("early", "Enforced", "Unknown", "NoNamespaces")
    assert health(world.api.get(f"{POLICIES}/early"))[0] == "Healthy"


def test_nothing_drifts_from_git_and_nothing_of_the_operators_looks_tracked(world):
    team = world.namespace({"tier": "research"})
    in_git = synced_objects()["GPUQuotaPolicy", "research"]
    for field, tracking in TRACKING.items():
        in_git["metadata"].setdefault(field, {}).update(tracking)
    world.api.apply(objects.whole_node("whole"), in_git)
    world.start_operator()
    world.wait_condition("research", "Enforced", "True")
    world.api.create(pod(team, {GPU: 1}))
    wait_for("the status to show the pod", lambda: world.status("research").get("used") == "1")

    live = world.api.get(RESEARCH)
    assert (live["spec"], live["metadata"]["generation"]) == (in_git["spec"], 1)
    assert {field: live["metadata"][field] for field in in_git["metadata"]} == in_git["metadata"]
    assert "finalizers" not in live["metadata"]
    writers = {
        (each["manager"] == "sandbox", each.get("subresource")) for each in live["metadata"]["managedFields"]
    }
    assert writers == {(True, None), (False, "status")}
    for made in (world.quota(team, "research"), wait_for("the report", lambda: world.api.find(REPORT))):
        assert "argocd" not in json.dumps(made["metadata"])
        assert "app.kubernetes.io/instance" not in json.dumps(made["metadata"])
