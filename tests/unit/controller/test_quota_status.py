import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.model.names import BUDGET_GUARD, LIFTED
from gpuquota.sandbox.objects import GPU, mig, mig_node, pod, policy, quota
from tests.support.simulation import GPU_KEY

SLICES = f"requests.{mig('1g.10gb')}"


def status(cluster, part, key=GPU_KEY):
    return int(cluster.quota("dev", "p")["status"][part][key])


def holding(cluster, held, **spec):
    cluster.apply(mig_node("mig", {"1g.10gb": 7}), policy("p", "dev", **spec))
    cluster.use("dev", "p", held)
    cluster.advance(10)


def test_keys_are_held_at_what_still_fits_for_one_write_a_recount(cluster):
    holding(cluster, 3, gpus=4)
    assert (status(cluster, "hard"), status(cluster, "hard", SLICES)) == (4, 7)
    assert cluster.reason("p") == "Enforced"
    assert cluster.quota_writes(600) == []
    cluster.recount("gpuquota-p", "dev")
    assert len(cluster.quota_writes(600)) == 1
    assert status(cluster, "hard", SLICES) == 7


def test_keys_are_lifted_only_while_a_neighbour_churns(cluster):
    holding(cluster, 1, gpus=4)
    cluster.apply(quota("dev", "objects", {"count/configmaps": 9}))
    assert status(cluster, "hard") == 4
    for count in (3, 2, 1):
        cluster.api.edit(
            "resourcequotas", "objects", "dev", status={"used": {"count/configmaps": str(count)}}
        )
        cluster.advance(0.5)
    assert status(cluster, "hard") == LIFTED
    cluster.advance(10)
    assert status(cluster, "hard") == 4


def test_a_strict_quota_stays_lifted_without_the_operator_but_never_without_the_guard(cluster):
    holding(cluster, 1, gpus=4, strict=True)
    cluster.apply(quota("dev", "objects", {"count/configmaps": 9}))
    assert cluster.reason("p") == "Enforced" and cluster.quota_writes(600) == []
    cluster.stop()
    cluster.recount("gpuquota-p", "dev")
    assert status(cluster, "hard") == LIFTED

    cluster.start()
    cluster.api.put(policy("p", "dev", gpus=6, strict=True, resources=[{"name": mig("1g.10gb"), "max": 2}]))
    (write,) = (each for each in cluster.quota_writes(5) if not each.to_status)
    assert write.body["spec"]["hard"] == {GPU_KEY: str(LIFTED), SLICES: "2"}

    cluster.api.remove("validatingadmissionpolicies", BUDGET_GUARD)
    cluster.advance(5)
    assert cluster.hard("dev", "p")[GPU_KEY] == "6" and status(cluster, "hard") == 6


def test_an_uncharged_pod_is_recorded_and_a_deleted_one_is_not(cluster):
    holding(cluster, 1, gpus=4)
    cluster.apply(pod("dev", {GPU: 2}, "uncharged"), seconds=1)
    assert status(cluster, "used") == 3
    cluster.api.remove("pods", "uncharged", "dev")
    cluster.charge("dev", "p", 1)
    cluster.advance(5)
    assert status(cluster, "used") == 1


@pytest.mark.parametrize(("strict", "soon"), [(True, 0), (False, 2)])
def test_what_a_pod_held_is_released_at_once_only_under_strict(cluster, strict, soon):
    holding(cluster, 2, gpus=4, strict=strict)
    cluster.api.remove("pods", "held", "dev")
    cluster.advance(1)
    assert status(cluster, "used") == soon


@pytest.mark.parametrize("strict", [True, False])
def test_a_charge_for_no_pod_is_taken_back_once_the_pod_can_no_longer_come(cluster, strict):
    holding(cluster, 1, gpus=4, strict=strict)
    cluster.charge("dev", "p", 3)
    cluster.advance(3)
    cluster.charge("dev", "p", 4)
    cluster.advance(4.5)
    assert status(cluster, "used") == 4
    cluster.advance(1)
    assert status(cluster, "used") == 1 and cluster.quota_writes(600) == []


def test_nothing_is_released_while_pods_cannot_be_seen(cluster):
    holding(cluster, 2, gpus=4)
    cluster.api.fault = lambda call: ApiError(500, "down") if call.plural == "pods" else None
    cluster.api.remove("pods", "held", "dev")
    cluster.advance(60)
    assert status(cluster, "used") == 2
    cluster.api.fault = lambda _: None
    cluster.advance(30)
    assert status(cluster, "used") == 0
