"""The shipped CEL that protects other quotas, and the rule that holds back an early recount."""

from fractions import Fraction
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.guards.policies import budget_guard, neighbour_guard, recount_guard
from gpuquota.model.meta import format_time
from gpuquota.model.names import COUNTING_ANNOTATION
from gpuquota.sandbox.objects import GPU, container, pod, policy, quota
from tests.support.cel import Guard
from tests.support.fleet import MIXED_FLEET
from tests.support.snapshots import rendered, snapshot

NEIGHBOURS, BUDGET = Guard(neighbour_guard()[0]), Guard(budget_guard()[0])
RECOUNT = Guard(recount_guard("home")[0])
MARKED = ["use"]


def synced(manifest, used):
    hard = manifest["spec"]["hard"]
    return manifest | {"status": {"hard": hard, "used": dict.fromkeys(hard, "0") | used}}


@given(st.randoms())
def test_it_refuses_exactly_what_does_not_fit(chance):
    def sized(name, **fields):
        made = container({"cpu": f"{chance.randint(1, 5)}00m", GPU: 1}, name, **fields)
        made["resources"]["requests"] = made["resources"]["limits"]
        return made

    roles = ({}, {"restartPolicy": "Always"})
    manifest = pod(
        "a",
        name="x",
        containers=[sized(f"main-{index}") for index in range(chance.randint(1, 2))],
        initContainers=[
            sized(f"init-{index}", **chance.choice(roles)) for index in range(chance.randint(0, 3))
        ],
        **chance.choice([{}, {"overhead": {"cpu": "100m"}}]),
    )
    key, used, pods = (
        chance.choice(["cpu", "requests.cpu"]),
        chance.randint(0, 10),
        chance.choice([0, 0, 0, 5]),
    )
    other = synced(quota("a", "compute", {key: "1500m", "pods": 5}), {key: f"{used}00m", "pods": str(pods)})
    fits = snapshot(manifest).pods[0].spec.requests["cpu"] + Fraction(used, 10) <= Fraction(3, 2) and pods < 5

    message = NEIGHBOURS.refusal(manifest, params=other, allowed=MARKED)
    assert message.startswith("exceeded quota: compute, requested: ") != fits
    assert NEIGHBOURS.refusal(manifest, params=other) == ""  # in a namespace without a policy


def test_a_pod_outside_the_quotas_scope_passes():
    other = synced(quota("a", "jobs", {"pods": 0}, scopes=["Terminating"]), {})
    assert NEIGHBOURS.refusal(pod("a"), params=other, allowed=MARKED) == ""
    assert NEIGHBOURS.refusal(pod("a", activeDeadlineSeconds=1), params=other, allowed=MARKED)


def recount(guard, seconds_later, used, strict=False, **request):
    """The refusal of a write that sets use, which was 2 after a charge at second 1000."""

    def stored(count, manager, at):
        made = synced(
            rendered(policy("p", "a", gpus=4, strict=strict), *MIXED_FLEET).manifest("a"),
            {f"requests.{GPU}": str(count)},
        )
        entry = {"manager": manager, "subresource": "status", "time": format_time(at)}
        return made | {"metadata": made["metadata"] | {"managedFields": [entry]}}

    new, old = (
        stored(used, "kube-controller-manager", 1000 + seconds_later),
        stored(2, "kube-apiserver", 1000),
    )
    return guard.refusal(new, old=old, **({"allowed": ["update"]} | request))


def heartbeat(until):
    return {"metadata": {"annotations": {COUNTING_ANNOTATION: format_time(until)}} if until else {}}


@pytest.mark.parametrize(
    ("guard", "quiet", "held_back"),
    [(BUDGET, 5, {"strict": True}), (RECOUNT, 1, {"params": heartbeat(2000)})],
)
def test_only_the_operator_lowers_use_soon_after_a_charge(guard, quiet, held_back):
    refusal = partial(recount, guard, **held_back)
    assert "recount later" in refusal(quiet, used=1)
    assert refusal(quiet + 1, used=1) == refusal(0, used=3) == ""
    assert refusal(0, used=1, manager="gpuquota", allowed=["update", "patch"]) == ""
    assert refusal(0, used=1, manager="gpuquota")  # the name alone is no proof


def test_recounts_pass_once_no_operator_counts_unless_the_quota_is_strict():
    assert recount(RECOUNT, 0, used=1, params=heartbeat(1000))
    assert (
        recount(RECOUNT, 1, used=1, params=heartbeat(1000))
        == recount(RECOUNT, 0, used=1, params=heartbeat(None))
        == ""
    )
    assert recount(BUDGET, 0, used=1) == ""


def test_a_tenant_never_writes_a_quotas_status():
    assert all(recount(BUDGET, 60, used=1, strict=each, allowed=[]) for each in (True, False))
