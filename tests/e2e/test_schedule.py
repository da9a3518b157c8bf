"""The guards follow a quota's schedule by the API server's clock. No operator runs here."""

import time
from dataclasses import replace

import pytest

from gpuquota.budget.refusals import parse_refusal
from gpuquota.budget.schedule import Basis, Step
from gpuquota.model.meta import format_time
from gpuquota.model.names import BUDGET_GUARD, NAME_GUARD
from gpuquota.model.share import Share
from gpuquota.sandbox.objects import GPU, pod, policy, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.snapshots import rendered

BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"


@pytest.mark.kubernetes("1.30")
def test_the_name_guard_switches_at_its_second_whatever_time_the_client_claims(world):
    assert_follows_its_schedule(world, NAME_GUARD)


@pytest.mark.kubernetes("1.30", "1.34")
def test_the_budget_guard_alone_switches_at_its_second(world):
    world.api.delete(f"{BINDINGS}/{NAME_GUARD}")
    assert_follows_its_schedule(world, BUDGET_GUARD)


def assert_follows_its_schedule(world, guard):
    name, result = world.namespace(), rendered(policy("p", "a", gpus=8), whole_node("n"))
    closes = int(time.time()) + 4
    opens, gpus = closes + 2, lambda count: result.budget.weights.in_units(Share.of(count))
    steps = (Step(closes, gpus(0), Basis.HOURS_SPENT), Step(opens, gpus(8), Basis.POLICY))
    budget = replace(result.budget, limit=gpus(4))
    quota = result.manifest(name, replace(result.rules, budget=budget, schedule=steps).as_annotations())
    del quota["metadata"]["ownerReferences"]
    world.api.apply(quota)
    wait_for("the quota to be counted", lambda: world.quota(name, "p")["status"].get("used"))

    def create(count, claimed):
        manifest = pod(name, {GPU: count})
        manifest["metadata"]["creationTimestamp"] = format_time(claimed)
        return time.time(), world.api.try_create(manifest), time.time()

    assert create(1, closes)[1].ok
    tries = []
    wait_for("the limit to rise", lambda: tries.append(create(5, opens)) or tries[-1][1].ok)

    assert tries[-1][2] >= opens
    assert f"'{guard}'" in tries[-2][1].message
    assert all(sent < opens for sent, _, _ in tries[:-1])
    for sent, answer, answered in tries[:-1]:
        refusal = parse_refusal(answer.message)
        if answered < closes:
            assert (refusal.limit, refusal.hours_spent) == (4, False)
        elif sent >= closes:
            assert (refusal.limit, refusal.hours_return_at) == (0, opens)
    assert {parse_refusal(answer.message).limit for _, answer, _ in tries[:-1]} == {0, 4}
