"""A trial with enforcement: Warn."""

import json

import pytest

from gpuquota.install.coverage import coverage
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import claim, nvidia_classes, request, resource_slice, whole_gpus
from gpuquota.sandbox.objects import GPU, deployment, mig, pod, policy, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.fleet import MIXED_FLEET
from tests.support.people import data, shell, viewer
from tests.support.world import POLICIES

KEY = f"requests.{GPU}"


def would_refuse(world, namespace, name="p"):
    records = world.status(name).get("trial", {}).get("namespaces", ())
    return {
        each["name"]
        for record in records
        if record["namespace"] == namespace
        for each in record.get("workloads", ())
    }


def refusal(world, manifest):
    return world.api.dry_run(manifest).message


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_trial_refuses_nothing_warns_everyone_and_survives_a_restart(world, tmp_path):
    team, dra = world.namespace(), world.cluster.dra_version
    world.api.apply(
        *MIXED_FLEET, *([nvidia_classes()[0], resource_slice("dra", whole_gpus(8))] if dra else [])
    )
    operator = world.start_operator()
    spec = {"gpus": 2, "strict": True, "resources": [{"name": mig("1g.10gb"), "max": 1}]}
    world.api.apply(policy("p", team, enforcement="Warn", **spec))
    world.wait_condition("p", "Enforced", "False", "WarnOnly")
    assert world.condition("p", "Ready")["status"] == "True"

    def warning(manifest, *flags):
        return shell(world, f"kubectl create -f - {' '.join(flags)}", tmp_path, json.dumps(manifest)).stderr

    wait_for("the API server to know the quota", lambda: warning(pod(team, {GPU: 9}), "--dry-run=server"))
    assert warning(pod(team, {GPU: 1}, "fits")) == ""
    assert f"limited: requests.{mig('1g.10gb')}=1" in warning(pod(team, {mig("1g.10gb"): 2}, "capped"))
    assert "has no key in the GPU quota" in warning(pod(team, {mig("9g.9gb"): 1}, "unknown"))
    assert "exceeded GPU budget of policy p" in warning(pod(team, {GPU: 1}, "over"))
    if dra:
        assert "exceeded GPU budget" in warning(
            claim(team, "one", request("gpu.nvidia.com")), "--dry-run=server"
        )
    world.api.create(deployment(team, "serve", {GPU: 1}, 3))

    expected = {"Pod/capped", "Pod/unknown", "Pod/over", "Deployment/serve"}
    wait_for("all its pods", lambda: len(world.pods(team)) == 7)
    wait_for("the record", lambda: would_refuse(world, team) == expected)
    wait_for(
        "the Event",
        lambda: "WouldBeRefused" in world.cluster.kubectl("describe", "deployment/serve", "-n", team),
    )
    wait_for("the peak", lambda: world.status("p")["trial"]["namespaces"][0]["peak"] == "37/7")
    assert not world.api.items(f"/api/v1/namespaces/{team}/events", fieldSelector="reason=FailedCreate")

    world.kill(operator)
    world.api.delete(f"/api/v1/namespaces/{team}/pods/over")
    operator = world.start_operator()
    series = f'gpuquota_trial_workloads{{model="",namespace="{team}",policy="p"}} 4.0'
    wait_for("the next leader", lambda: series in operator.fetch("/metrics")[1])
    (trial,) = data(world.cli, "status")["trials"]
    assert (trial["peak"], trial["smallestBudget"], trial["over"]) == (5.285714, 5.285715, True)
    assert {each["name"] for each in trial["workloads"]} == expected
    assert trial["secondsOver"] >= 1

    uid = world.quota(team, "p")["metadata"]["uid"]
    world.enforce("p", team, **spec)
    wait_for("a refusal", lambda: "exceeded quota" in refusal(world, pod(team, {GPU: 1})))
    world.api.patch(f"{POLICIES}/p", {"spec": {"enforcement": "Warn"}})
    world.wait_condition("p", "Enforced", "False", "WarnOnly")
    world.admit(pod(team, {GPU: 4}))
    assert (world.quota(team, "p")["metadata"]["uid"], world.quota(team, "p")["status"]["hard"][KEY]) == (
        uid,
        "1G",
    )


def test_models_and_hours_only_warn_too(world, tmp_path):
    team = world.namespace()
    world.api.apply(*(whole_node(name, 8, f"NVIDIA-{name.upper()}") for name in ("h100", "l4")))
    world.start_operator()
    spec = {"gpus": 8, "models": [{"name": "h100", "gpus": 1}], "enforcement": "Warn"}
    world.api.apply(policy("p", team, **spec))
    world.wait_condition("p", "Enforced", "False", "WarnOnly")

    def warning(count, product=None, **more):
        manifest = pod(
            team, {GPU: count}, nodeSelector={f"{GPU}.product": product} if product else {}, **more
        )
        return shell(world, "kubectl create -f -", tmp_path, json.dumps(manifest)).stderr

    twin = {"priorityClassName": "gpuquota.h100"}
    wait_for("the model's class", lambda: not refusal(world, pod(team, {GPU: 1}, **twin)))
    assert "does not allow the GPU model NVIDIA-L4" in warning(1, "NVIDIA-L4")
    assert "must be kept to one GPU model" in warning(1)
    assert "This is the limit of model h100" in warning(2, "NVIDIA-H100", **twin)

    world.api.apply(policy("p", team, **spec, gpuHours={"limit": 0, "period": "Once"}))
    wait_for(
        "the hours to be spent",
        lambda: "hours-spent" in str(world.quota(team, "p")["metadata"]["annotations"]),
    )
    wait_for("the warning", lambda: "GPU-hours are spent" in warning(1, "NVIDIA-H100", **twin))
    shown = viewer(world, team)("status")
    assert (shown.returncode, "h100" in shown.stdout, "GPU-HOURS" in shown.stdout) == (0, True, True)
    assert "no right" not in shown.stderr


def test_plan_and_why_know_that_the_coverage_guard_locks_a_team_out(world, tmp_path):
    team, other = world.namespace(), world.namespace()
    world.api.apply(*MIXED_FLEET, *coverage())
    try:
        world.start_operator()
        world.enforce("p", team, other, gpus=2)
        world.admit(pod(team, {GPU: 1}))
        without, manifest = (
            json.dumps(each) for each in (policy("p", other, gpus=2), pod(team, {GPU: 1}, "next"))
        )
        plan = world.cli("plan", "-f", "-", stdin=without).stdout
        assert "Locked out: The coverage guard would refuse" in plan
        assert "no longer limit" not in plan
        pruned = json.loads(world.cli("plan", "--prune", "-f", tmp_path, "-o", "json").stdout)
        assert (pruned["policies"][0]["action"], pruned["lockedOut"]) == ("delete", sorted([team, other]))

        world.api.patch(f"{POLICIES}/p", {"spec": {"enforcement": "Warn"}})
        wait_for(
            "the cover to go", lambda: "has no GPU quota in force" in refusal(world, json.loads(manifest))
        )
        why = world.cli("why", "pod/next", "-f", "-", "--against=cluster", stdin=manifest)
        assert (why.returncode, "NotCovered" in why.stdout, "only warns" in why.stdout) == (1, True, True)
    finally:
        for each in coverage():
            world.api.delete(path_of(each))
        wait_for("the guard to unload", lambda: not refusal(world, pod(world.namespaces[0], {GPU: 1})))
