import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.sandbox.objects import policy, quota
from tests.support.simulation import GPU_KEY, namespace

BUDGETS = pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])


def move_dev_from_a_to_b(cluster, before_the_move):
    for name in "ab":
        cluster.api.put(policy(name, namespaceSelector={"matchLabels": {"team": name}}, gpus=2))
    cluster.apply(namespace("dev", team="a"))
    before_the_move()
    cluster.apply(namespace("dev", team="b"), seconds=60)


def test_a_namespace_keeps_its_old_quota_while_a_stranger_has_the_new_name(cluster):
    move_dev_from_a_to_b(cluster, lambda: cluster.apply(quota("dev", "gpuquota-b", {"pods": 5})))
    assert (cluster.hard("dev", "a"), cluster.hard("dev", "b")) == ({GPU_KEY: "2"}, {"pods": "5"})
    assert cluster.reason("b") == "Conflict"
    cluster.api.remove("resourcequotas", "gpuquota-b", "dev")
    cluster.advance(10)
    assert (cluster.hard("dev", "a"), cluster.hard("dev", "b")) == (None, {GPU_KEY: "2"})


def test_a_namespace_keeps_its_old_quota_until_the_new_one_is_synced(cluster):
    move_dev_from_a_to_b(cluster, lambda: setattr(cluster, "syncing", False))
    assert cluster.hard("dev", "a") == cluster.hard("dev", "b") == {GPU_KEY: "2"}


@BUDGETS
def test_an_edit_is_undone_and_then_nothing_more_is_written(cluster, budget):
    cluster.apply(policy("p", "dev", **{budget: 2}))
    cluster.api.edit("resourcequotas", "gpuquota-p", "dev", spec={"hard": {GPU_KEY: "9", "pods": "1"}})
    cluster.advance(5)
    assert (cluster.hard("dev", "p"), cluster.reason("p")) == ({GPU_KEY: "2"}, "Enforced")
    assert cluster.quota_writes(300) == []


def webhook_adds_a_key(cluster):
    cluster.mutate = lambda stored: stored["spec"]["hard"].update(pods="5")
    return "adds pods"


def controller_adds_a_key(cluster):
    def add():
        if cluster.quota("dev", "p"):
            cluster.api.edit("resourcequotas", "gpuquota-p", "dev", spec={"hard": {"pods": "5"}})

    cluster.api.on_change.append(lambda *_: cluster.loop.call_later(0.05, add))
    return "adds pods"


def writes_fail(status):
    def spoil(cluster):
        cluster.api.fault = lambda call: ApiError(status, "injected") if call.writes_a_quota else None
        return "injected"

    return pytest.param(spoil, id=str(status))


@BUDGETS
@pytest.mark.parametrize(
    "spoil", [webhook_adds_a_key, controller_adds_a_key, *map(writes_fail, (403, 409, 500))]
)
def test_a_write_that_never_sticks_backs_off_and_reaches_the_status(cluster, budget, spoil):
    watchers = list(cluster.api.on_change)
    cause = spoil(cluster)
    cluster.api.put(policy("p", "dev", **{budget: 2}))
    assert len(cluster.quota_writes(30)) < 80
    writes = []
    for _ in range(30):
        writes += cluster.quota_writes(2)
        assert cluster.reason("p") == "WriteFailed"
    assert 0 < len(writes) <= 10
    assert cause in cluster.condition("p")["message"]

    cluster.api.fault = cluster.mutate = lambda _: None
    cluster.api.on_change = watchers
    cluster.advance(30)
    assert (cluster.hard("dev", "p"), cluster.reason("p")) == ({GPU_KEY: "2"}, "Enforced")


def test_a_write_whose_answer_is_lost_is_not_repeated(cluster):
    cluster.api.lose_answer = lambda call: call.writes_a_quota
    cluster.api.put(policy("p", "dev", gpus=2))
    assert len(cluster.quota_writes(10)) == 1
    assert cluster.reason("p") == "Enforced"
