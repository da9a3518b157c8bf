"""Grants and GPU-hours on a real cluster, with the operator killed before the moment that matters."""

import json
import signal
import time

from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.refusals import parse_refusal
from gpuquota.install.teams import GRANTER
from gpuquota.model.meta import format_time, parse_time
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for
from tests.support.cli import gpuquota
from tests.support.moments import answers_around, in_time, wait_before
from tests.support.snapshots import snapshot
from tests.support.world import GRANTS, LEASE, POLICIES


def user(world, namespace, role, *binding):
    """The kubeconfig of an account that has only this role."""
    world.cluster.kubectl("create", "serviceaccount", "user", "-n", namespace)
    account = f"--serviceaccount={namespace}:user"
    world.cluster.kubectl("create", *binding, f"user-{namespace}", f"--clusterrole={role}", account)
    return world.cluster.write_kubeconfig(namespace, world.cluster.token_for(namespace, "user"))


def starts(world, namespace, policy):
    rules = stored_rules(snapshot(world.quota(namespace, policy)).quotas[0])
    return [step.start for step in rules.schedule]


def bound_at(world, namespace):
    (pod,) = world.pods(namespace)
    scheduled = (each for each in pod["status"].get("conditions", ()) if each["type"] == "PodScheduled")
    return "nodeName" in pod["spec"] and int(parse_time(next(scheduled)["lastTransitionTime"]))


def dry_run(world, namespace, gpus):
    manifest = objects.pod(namespace, {GPU: gpus})
    return world.api.dry_run(manifest)


def kill(operator):
    operator.send(signal.SIGKILL)
    operator.stop()


def test_grants_end_and_begin_with_the_operator_dead(world, tmp_path):
    solo, dev, prod = (world.namespace() for _ in range(3))
    world.api.apply(objects.whole_node("whole", 32), objects.quota(solo, "pods", {"count/pods": 100}))
    operator = world.start_operator()
    world.api.apply(objects.policy("team", dev, prod, sharedGPUs=4))
    world.enforce("solo", solo, gpus=2)
    granter = ("--kubeconfig", user(world, dev, GRANTER, "clusterrolebinding"))

    assert "no GPUQuotaPolicy sollo" in gpuquota("grant", "sollo", "--gpus=4", "--for=3d", *granter).stderr
    assert gpuquota("grant", "solo", "--gpus=4", "--for=3d", "--name=solo", *granter).returncode == 0
    world.api.apply(
        objects.grant("team", "team", time.time() + 10**6, gpus=4), objects.grant("lost", "x", 2e9, gpus=1)
    )
    wait_for("the grants", lambda: world.cluster.kubectl("get", "gpugrants").count("Active") == 2)
    assert "PolicyMissing" in world.cluster.kubectl("get", "gpugrants", "lost")
    held = world.admit(objects.pod(solo, {GPU: 3}))
    assert not world.api.try_create(objects.grant("backwards", "solo", 2e9, 2e9 + 1, gpus=1)).ok

    def watch_the_grants(gap):
        nonlocal operator
        if not operator:
            world.api.delete(LEASE)
            operator = world.start_operator()
        ends = int(time.time()) + 3 * gap
        steps = [ends, ends + gap, ends + 3600]
        world.api.apply(objects.grant("later", "solo", steps[2], steps[1], gpus=1))
        for name in ("solo", "team"):
            world.api.patch(f"{GRANTS}/{name}", {"spec": {"until": format_time(ends)}})
        events = f"/api/v1/namespaces/{solo}/events"
        wait_before(
            ends, "a warning", lambda: "GrantEnding" in [each["reason"] for each in world.api.items(events)]
        )
        wait_before(ends, "the steps", lambda: starts(world, solo, "solo") == steps)
        wait_before(
            ends, "the team's", lambda: starts(world, dev, "team") == starts(world, prod, "team") == [ends]
        )
        kill(operator)
        operator = None
        answers = answers_around(steps[:2], lambda: dry_run(world, solo, 1))
        return answers and (ends, *answers)

    ends, granted, between, later = in_time(watch_the_grants)
    assert all(each.ok for each in granted)
    assert {parse_refusal(each.message).limit for each in between} == {2}
    assert {parse_refusal(each.message).limit for each in later} == {3}
    answers = world.burst([objects.pod(name, {GPU: 1}) for name in (dev, prod) * 8])
    assert all(each.ok or "exceeded quota" in each.message for each in answers)
    # The budget guard refuses a batch whole, so some of what fits may take a retry.
    for name in (dev, prod):
        wait_for(
            "the allowance to fill",
            lambda name=name: not world.api.try_create(objects.pod(name, {GPU: 1})).ok,
        )
    assert len(world.pods(dev) + world.pods(prod)) == 4
    assert [each["metadata"]["name"] for each in world.pods(solo)] == [held["metadata"]["name"]]

    world.api.delete(path_of(held))
    world.admit(objects.pod(solo, {GPU: 3}))
    tenant = user(world, solo, "view", "rolebinding", "-n", solo)
    (row,) = json.loads(gpuquota("status", "-n", solo, "-o", "json", "--kubeconfig", tenant).stdout)[
        "namespaces"
    ]
    assert (row["budget"], row["budgetChanges"][0]["at"]) == (3, format_time(ends + 3600))

    world.api.delete(LEASE)  # so as not to wait for it to run out
    world.start_operator()
    wait_for(
        "the phases",
        lambda: (
            [world.api.get(f"{GRANTS}/{name}")["status"]["phase"] for name in ("solo", "later")]
            == ["Ended", "Active"]
        ),
    )
    wait_for("the keys", lambda: world.quota(solo, "solo")["spec"]["hard"][f"requests.{GPU}"] == "3")
    (tmp_path / "solo.json").write_text(json.dumps(objects.policy("solo", solo, gpus=2)))
    planned = world.cli("plan", "-f", tmp_path / "solo.json")
    assert (planned.returncode, "include grants" in planned.stdout + planned.stderr) == (0, True), (
        planned.stdout
    )


def watch_hours_run_out(world, gap):
    """A namespace's and a team's, each under a policy that is named after its first namespace."""
    solo, dev, prod = (world.namespace() for _ in range(3))
    if world.operators:
        world.api.delete(LEASE)
    operator, hours = world.start_operator(), {"limit": 10, "period": "Year", "gpusWhenSpent": 1}
    world.api.apply(objects.policy(dev, dev, prod, sharedGPUs=16, gpuHours=hours))
    world.enforce(solo, solo, gpus=8, gpuHours=hours)
    world.wait_condition(dev, "Enforced", "True")

    for name in (solo, dev):
        world.admit(objects.pod(name, {GPU: 5}, "job"))
    bound = {name: wait_for("a binding", lambda name=name: bound_at(world, name)) for name in (solo, dev)}
    wait_for("the warning", lambda: "HoursRunningOut" in json.dumps(world.report()))
    shown = wait_for("the pace", lambda: "runsOutAt" in (found := world.status(solo)["gpuHours"]) and found)
    assert shown["runsOutAt"] == format_time(bound[solo] + 2 * 3600)

    # The limits are lowered to what the pods will have spent in a few seconds.
    closes = int(time.time()) + 3 * gap
    opens = closes + gap
    world.api.apply(objects.grant(solo, solo, opens + 3600, opens, gpuHours=10))
    for name in (solo, dev):
        limit = f"{5 * (closes - bound[name])}/3600"
        world.api.patch(f"{POLICIES}/{name}", {"spec": {"gpuHours": {"limit": limit}}})
    wait_before(closes, "the steps", lambda: starts(world, solo, solo)[:2] == [closes, opens])
    wait_before(closes, "the team's", lambda: all(closes in starts(world, name, dev) for name in (dev, prod)))
    wait_before(
        closes, "its report", lambda: f"closed={format_time(closes)}" in json.dumps(world.quota(prod, dev))
    )
    kill(operator)
    answers = answers_around((closes, opens), lambda: dry_run(world, solo, 3))
    return answers and ((solo, dev, prod), opens, shown["periodEnd"], answers)


def test_hours_run_out_and_come_back_with_the_operator_dead(world):
    world.api.apply(objects.whole_node("whole", 64))
    (solo, dev, prod), opens, next_year, answers = in_time(lambda gap: watch_hours_run_out(world, gap))
    before, spent, granted = answers

    assert all(each.ok for each in before + granted)
    assert all(
        f"GPU-hours are spent, and come back at {format_time(opens)}" in each.message for each in spent
    )
    assert world.api.try_create(objects.pod(solo, {GPU: 3})).ok

    for name in (dev, prod):
        refusal = world.api.try_create(objects.pod(name, {GPU: 1})).message
        assert "exceeded quota" in refusal and f"come back at {next_year}" in refusal
    assert "deletionTimestamp" not in world.pods(dev)[0]["metadata"]
    tenant = ("-n", prod, "--kubeconfig", user(world, prod, "view", "rolebinding", "-n", prod))
    (shown,) = json.loads(gpuquota("status", "-o", "json", *tenant).stdout)["gpuHours"]
    assert (shown["namespace"], shown["isSpent"], shown["returnsAt"]) == (None, True, next_year)
