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
from tests.support.moments import answers_around, in_time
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
    small, opens, before, closed, reopened = in_time(lambda gap: watch_a_schedule(world, gap))

    assert small.ok
    refusals = [parse_refusal(each.message) for each in before]
    assert {(each.limit, each.hours_spent) for each in refusals} == {(4, False)}
    assert all(f"'{guard}'" in each.message for each in closed)
    refusals = [parse_refusal(each.message) for each in closed]
    assert {(each.limit, each.hours_return_at) for each in refusals} == {(0, opens)}
    assert all(each.ok for each in reopened)


def watch_a_schedule(world, gap):
    """A limit of 4 closes, and opens with room for a large pod that was under way just then, and one more."""
    name, result = world.namespace(), rendered(policy("p", "a", gpus=16), whole_node("n"))
    closes = int(time.time()) + 2 * gap
    opens, gpus = closes + gap, lambda count: result.budget.weights.in_units(Share.of(count))
    steps = (Step(closes, gpus(0), Basis.HOURS_SPENT), Step(opens, gpus(16), Basis.POLICY))
    budget = replace(result.budget, limit=gpus(4))
    quota = result.manifest(name, replace(result.rules, budget=budget, schedule=steps).as_annotations())
    del quota["metadata"]["ownerReferences"]
    world.api.apply(quota)
    wait_for("the quota to be counted", lambda: world.quota(name, "p")["status"].get("used"))

    def create(count, claimed):
        manifest = pod(name, {GPU: count})
        manifest["metadata"]["creationTimestamp"] = format_time(claimed)
        return world.api.try_create(manifest)

    small = create(1, closes)
    answers = answers_around((closes, opens), lambda: create(5, opens))
    return answers and (small, opens, *answers)
