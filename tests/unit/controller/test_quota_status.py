import pytest

from gpuquota.budget.admission import policy_room
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.model.meta import format_time
from gpuquota.model.names import BUDGET_GUARD, LIFTED, NAME_GUARD, RECOUNT_KEY
from gpuquota.sandbox.devices import NVIDIA, claim, request
from gpuquota.sandbox.objects import GPU, mig, mig_node, pod, policy, quota
from tests.support.models import H100, dra_node, stock_class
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


def test_keys_stay_lifted_beside_a_quota_on_other_things_but_never_without_the_guard(cluster):
    holding(cluster, 1, gpus=4)
    cluster.apply(quota("dev", "compute", {"requests.cpu": 9}))
    assert status(cluster, "hard") == 4
    cluster.apply(quota("dev", "objects", {"count/configmaps": 9}))
    assert cluster.reason("p") == "Enforced" and cluster.quota_writes(600) == []
    cluster.stop()
    cluster.recount("gpuquota-p", "dev")
    assert status(cluster, "hard") == LIFTED

    cluster.start()
    cluster.api.put(policy("p", "dev", gpus=6, resources=[{"name": mig("1g.10gb"), "max": 2}]))
    (write,) = (each for each in cluster.quota_writes(5) if not each.to_status)
    assert write.body["spec"]["hard"] == {GPU_KEY: str(LIFTED), SLICES: str(LIFTED)}
    assert write.body["metadata"]["annotations"]["gpuquota.dev/lifted-caps"] == f"{SLICES}=2"

    # A guard that cannot be read is not a guard that is gone.
    cluster.api.fault = lambda call: ApiError(500, "down") if "admissionpolic" in call.plural else None
    cluster.api.put(pod("prod", name="news"))
    assert cluster.quota_writes(60) == []
    cluster.api.fault = lambda _: None
    cluster.api.remove("validatingadmissionpolicies", BUDGET_GUARD)
    cluster.advance(10)
    assert cluster.hard("dev", "p")[GPU_KEY] == "6" and status(cluster, "hard") == 6


def test_a_quota_that_outlives_its_policy_gets_its_keys_back_and_its_freed_gpus(cluster):
    holding(cluster, 1, gpus=4)
    cluster.apply(quota("dev", "objects", {"count/configmaps": 9}))
    cluster.stop()
    cluster.api.edit("resourcequotas", "gpuquota-p", "dev", metadata={"ownerReferences": None})
    cluster.api.remove("gpuquotapolicies", "p")
    cluster.start()
    cluster.api.remove("pods", "held", "dev")
    cluster.advance(6)
    assert cluster.hard("dev", "p")[GPU_KEY] == "4" and status(cluster, "used") == 0


def test_an_uncharged_pod_is_recorded_and_a_deleted_one_is_not(cluster):
    holding(cluster, 1, gpus=4)
    cluster.apply(pod("dev", {GPU: 2}, "uncharged"), seconds=1)
    assert status(cluster, "used") == 3
    cluster.api.remove("pods", "uncharged", "dev")
    cluster.charge("dev", "p", 1)
    cluster.advance(5)
    assert status(cluster, "used") == 1


def test_what_a_pod_held_is_released_at_once_whatever_the_guards_are(cluster):
    holding(cluster, 2, gpus=4)
    cluster.api.remove("validatingadmissionpolicies", NAME_GUARD)
    cluster.api.remove("pods", "held", "dev")
    cluster.advance(0.2)
    assert status(cluster, "used") == 0 and cluster.leader.counting_at()


def delete(cluster, grace, deleted_at):
    marks = {"deletionTimestamp": deleted_at, "deletionGracePeriodSeconds": grace}
    cluster.api.edit("pods", "held", "dev", metadata=marks)


def test_a_pod_that_does_not_stop_is_released_when_kubernetes_gives_up_on_it(cluster):
    holding(cluster, 2, gpus=4)
    delete(cluster, 30, format_time(cluster.clock.now() + 30))
    cluster.advance(58)
    assert status(cluster, "used") == 2
    cluster.advance(3)
    assert status(cluster, "used") == 0 and cluster.quota_writes(600) == []


def test_a_pod_whose_grace_period_overflows_counts_for_as_long_as_it_is_there(cluster):
    def room():
        return policy_room(kinds.QUOTA.parse(cluster.quota("dev", "p")))[GPU_KEY]

    holding(cluster, 3, gpus=4)
    rooms = []
    cluster.api.on_change.append(lambda *_: rooms.append(room()))
    delete(cluster, 9_999_999_999, "1759-05-01T00:00:00Z")
    cluster.advance(600)
    assert max(rooms) == room() == 1
    cluster.api.remove("pods", "held", "dev")
    cluster.advance(1)
    assert room() == 4


def test_a_new_key_reaches_the_status_while_recounts_are_held_back(cluster):
    holding(cluster, 1, gpus=4)
    cluster.syncing = False
    cluster.charge("dev", "p", 2)
    cluster.apply(mig_node("new", {"2g.20gb": 3}), seconds=1)
    key = f"requests.{mig('2g.20gb')}"
    assert (status(cluster, "hard", key), status(cluster, "used", key)) == (7, 0)


def test_a_charge_for_no_pod_is_taken_back_once_the_pod_can_no_longer_come(cluster):
    holding(cluster, 1, gpus=4)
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
    assert status(cluster, "used") == 2 and not cluster.leader.counting_at()
    cluster.api.fault = lambda _: None
    cluster.advance(30)
    assert status(cluster, "used") == 0


def prompts(calls):
    return sum(each.body.get("spec", {}).get("hard") == {RECOUNT_KEY: "0"} for each in calls)


def test_an_operator_that_cannot_see_pods_has_kubernetes_recount_after_each_run_of_charges(cluster):
    holding(cluster, 1, gpus=64)
    cluster.api.fault = lambda call: ApiError(500, "down") if call.plural == "pods" else None
    cluster.api.put(pod("prod", name="news"))
    for charged in range(2, 12):
        cluster.charge("dev", "p", charged)
        assert (prompts(cluster.quota_writes(6)), prompts(cluster.quota_writes(4))) == (0, 1)
    assert cluster.quota_writes(600) == [] and cluster.reason("p") == "Enforced"


def test_an_operator_whose_pod_watch_hangs_frees_nothing_and_stops_counting(cluster):
    holding(cluster, 1, gpus=4)
    cluster.leader.store[kinds.POD].watched = lambda *_: None
    cluster.charge("dev", "p", 3)
    cluster.api.put(pod("dev", {GPU: 2}, "unseen"))
    assert prompts(cluster.quota_writes(60)) == 1
    assert status(cluster, "used") == 3 and not cluster.leader.counting_at()


def test_an_operator_whose_writes_are_refused_stops_counting(cluster):
    holding(cluster, 2, gpus=4)
    cluster.api.fault = lambda call: ApiError(403, "no") if call.to_status and call.writes_a_quota else None
    cluster.api.remove("pods", "held", "dev")
    cluster.advance(1)
    assert not cluster.leader.counting_at()
    cluster.api.fault = lambda _: None
    cluster.advance(30)
    assert cluster.leader.counting_at() and status(cluster, "used") == 0


def test_nothing_is_freed_beside_a_pod_that_cannot_be_read(cluster):
    holding(cluster, 1, gpus=4)
    cluster.charge("dev", "p", 3)
    cluster.apply(pod("dev", {GPU: "two"}, "unreadable"), seconds=60)
    assert status(cluster, "used") == 3
    cluster.api.remove("pods", "unreadable", "dev")
    cluster.advance(10)
    assert status(cluster, "used") == 1


@pytest.mark.parametrize(("kubernetes", "held"), [((1, 34), 1), ((1, 36), 3)])
def test_a_name_that_a_class_serves_is_counted_as_the_clusters_version_does(cluster, kubernetes, held):
    cluster.leader.store.kubernetes = kubernetes
    cluster.apply(stock_class(), dra_node("dra", H100), claim("dev", "own", request(NVIDIA, 2)))
    holding(cluster, 1, gpus=8)
    cluster.charge("dev", "p", 7)
    cluster.advance(6)
    assert status(cluster, "used") == held
