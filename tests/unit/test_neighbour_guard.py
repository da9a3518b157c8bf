"""The shipped CEL that protects other quotas, and the rule that holds back a strict quota's recount."""

from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from gpuquota.guards.policies import budget_guard, neighbour_guard
from gpuquota.model.meta import format_time
from gpuquota.sandbox.objects import GPU, container, pod, policy, quota
from tests.support.cel import Guard
from tests.support.fleet import MIXED_FLEET
from tests.support.snapshots import rendered, snapshot

NEIGHBOURS, BUDGET = Guard(neighbour_guard()[0]), Guard(budget_guard()[0])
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


def test_only_the_operator_lowers_a_strict_quotas_use_soon_after_a_charge():
    def refusal(strict, seconds_later, used, **request):
        def stored(count, *writes):
            made = synced(
                rendered(policy("p", "a", gpus=4, strict=strict), *MIXED_FLEET).manifest("a"),
                {f"requests.{GPU}": str(count)},
            )
            entries = [
                {"manager": name, "subresource": "status", "time": format_time(at)} for name, at in writes
            ]
            return made | {"metadata": made["metadata"] | {"managedFields": entries}}

        new = stored(used, ("kube-controller-manager", 1000 + seconds_later))
        return BUDGET.refusal(
            new, old=stored(2, ("kube-apiserver", 1000)), **({"allowed": ["update"]} | request)
        )

    assert "recount later" in refusal(True, 5, used=1)
    assert refusal(True, 6, used=1) == refusal(True, 0, used=3) == refusal(False, 0, used=1) == ""
    assert refusal(True, 0, used=1, manager="gpuquota", allowed=["update", "patch"]) == ""
    assert refusal(True, 0, used=1, manager="gpuquota")  # the name alone is no proof
    assert refusal(True, 60, used=1, allowed=[])  # a tenant, at any time
