"""What status and why tell a team with only the view role, and whoever is on call."""

from gpuquota.model.names import BUDGET_GUARD, REST_OF_TEAM_REPORT
from gpuquota.sandbox.objects import GPU, deployment, job, pod, quota, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.people import data, viewer

BINDING = f"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/{BUDGET_GUARD}"


def test_a_team_sees_its_own_standing_and_on_call_sees_through_a_stale_status(world):
    ours, sibling, stranger = (world.namespace() for _ in range(3))
    world.api.apply(whole_node("whole", 64), quota(ours, "old", {f"requests.{GPU}": 3}))
    operator = world.start_operator()
    world.enforce("team", ours, sibling, sharedGPUs=16, gpus=6)
    world.enforce("secret", stranger, gpus=2)
    for namespace, count in ((ours, 2), (sibling, 5), (stranger, 2)):
        world.admit(pod(namespace, {GPU: count}))
    world.api.apply(
        job(ours, "train", {GPU: 2}, parallelism=4, completions=4), deployment(ours, "serve", {GPU: 2}, 1)
    )
    wait_for(
        "the team's total",
        lambda: world.quota(ours, "team")["metadata"]["annotations"].get(REST_OF_TEAM_REPORT) == "2 5 5",
    )
    tenant = viewer(world, ours)

    shown = tenant("status")
    own, team = (line.split() for line in shown.stdout.splitlines() if "team" in line.split())
    assert (shown.returncode, shown.stderr) == (0, "")
    assert own[:4] + own[5:] == [ours, "team", "True", "6", "2", "1", "ResourceQuota/old"]
    assert team == ["team", "2", "16", "7", "9"]
    answers = [tenant("why", each) for each in ("deployment/serve", "job/train")]
    assert [(each.returncode, each.stderr) for each in answers] == [(1, "")] * 2
    assert "ResourceQuota/old allows 3" in answers[0].stdout
    assert "needs 8 at once, and can never have more than 6" in " ".join(answers[1].stdout.split())
    words = " ".join(each.stdout for each in (shown, *answers)).split()
    assert not {sibling, stranger, "secret"} & set(words)
    assert "pass -n" in tenant("status", "-A").stderr

    assert data(world.cli, "status")["fleet"] == {
        "gpus": 64,
        "mostGPUs": 64,
        "guaranteedGPUs": 0,
        "budgetGPUs": 14,
    }
    operator.stop()
    seen = data(tenant, "status")
    assert (seen["namespaces"][0]["enforced"], seen["teams"][0]["used"], seen["operator"]["stale"]) == (
        "True",
        None,
        True,
    )
    latecomer = viewer(world, sibling)  # no operator has let it read the guards
    assert data(latecomer, "status")["namespaces"][0]["enforced"] == "Unknown"
    world.api.delete(BINDING)
    assert [data(tenant, "status")["namespaces"][0][each] for each in ("enforced", "reason")] == [
        "False",
        "GuardMissing",
    ]

    world.api.delete(f"/api/v1/namespaces/{stranger}/resourcequotas")
    world.admit(pod(stranger, {GPU: 8}))
    on_call = world.cli("status")
    assert world.condition("secret", "Enforced")["status"] == "True"
    assert [stranger, "secret", "False", "2", "-", "10", "unknown", "-", "QuotaMissing"] in map(
        str.split, on_call.stdout.splitlines()
    )
    assert "is stale" in on_call.stderr
