"""What the name guards let through to a team's trace, the budget guard refuses."""

from copy import deepcopy
from random import Random

import pytest

from gpuquota.budget.places import COUNTED_REPORT, PLACES_REPORT, Place, Purpose
from gpuquota.guards.policies import quota_guard
from gpuquota.model.meta import format_time
from gpuquota.model.names import TRACED_REPORT
from gpuquota.sandbox.devices import claim, request
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.teams.calls import ALWAYS, trace_manifest
from tests.support.cel import Guard
from tests.support.snapshots import snapshot
from tests.unit.test_guards import BUDGET, CLAIMS, CLASS, KEYED, NAMES, NOW, defaulted, random_quota
from tests.unit.test_refusal_wording import CAPPED, CARDS, in_a_team


def annotated(quota, notes):
    quota = deepcopy(quota)
    quota["metadata"]["annotations"] |= notes
    return quota


def short_of_allowance(window=ALWAYS, **spec):
    return annotated(in_a_team({CARDS: "2"}, 2, **{"gpus": 8} | spec), {TRACED_REPORT: window})


def owned(manifest, kind=None):
    if kind:
        manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": "x", "controller": True}]
    return defaulted(manifest)


@pytest.mark.parametrize(
    ("owner", "calls"),
    [(None, True), ("Pod", True), ("Workflow", True), ("Job", False), ("ReplicaSet", False)],
)
def test_a_pod_is_let_through_unless_its_controller_reports_refusals(owner, calls):
    assert (NAMES.refusal(owned(pod("a", {GPU: 4}), owner), params=short_of_allowance()) == "") == calls


@pytest.mark.parametrize(("owner", "calls"), [(None, True), ("Pod", False)])
def test_so_is_a_claim(owner, calls):
    asking = owned(claim("a", "x", request(CLASS)), owner)
    assert (CLAIMS.refusal(asking, params=short_of_allowance()) == "") == calls


KEPT = {
    PLACES_REPORT: Place(Purpose.KEPT, "Deployment/web", NOW + 60, {CARDS: 1}).text,
    COUNTED_REPORT: f"{CARDS}=1",
}


@pytest.mark.parametrize(
    ("quota", "gpus"),
    [
        (short_of_allowance(), 7),  # over the namespace's limit
        (short_of_allowance(**CAPPED), 1),
        (short_of_allowance(f"{format_time(NOW + 1)} {format_time(NOW + 60)}"), 1),
        (short_of_allowance(f"{format_time(0)} {format_time(NOW)}"), 1),
        (annotated(in_a_team({CARDS: "1"}, 2, gpus=8), {TRACED_REPORT: ALWAYS} | KEPT), 1),
    ],
)
def test_what_allowance_would_not_help_or_nobody_listens_for_is_refused_before_any_charge(quota, gpus):
    assert "exceeded quota" in NAMES.refusal(owned(pod("a", {GPU: gpus})), params=quota)


def test_the_budget_guard_refuses_whatever_is_let_through():
    chance, let_through = Random(1), 0
    for quota in (random_quota(chance) for _ in range(500)):
        name, count = chance.choice(KEYED), chance.randint(1, 3)
        asking, traced = owned(pod("a", {name: count})), annotated(quota, {TRACED_REPORT: ALWAYS})
        if NAMES.refusal(asking, params=traced) or not NAMES.refusal(asking, params=quota):
            continue
        let_through += 1
        charged, key = deepcopy(traced), f"requests.{name}"
        charged["metadata"]["managedFields"] = [{"time": format_time(NOW)}]
        charged["status"]["used"][key] = str(int(traced["status"]["used"][key]) + count)
        assert "exceeded GPU budget" in BUDGET.refusal(charged, old=traced, user="system:apiserver")
    assert let_through > 10


def test_a_tenant_cannot_change_a_trace_or_hide_a_quota_as_one():
    guard, trace = Guard(quota_guard()[0]), trace_manifest(snapshot(short_of_allowance()).quotas[0])
    assert "belong to gpuquota" in guard.refusal(trace, old=trace)
    assert guard.refusal(trace, old=trace, allowed=["delete"]) == ""
