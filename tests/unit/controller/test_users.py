"""The figures that the guard on users goes by."""

import re

import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.model.meta import format_time, parse_time
from gpuquota.model.names import ENFORCEMENT_LABEL
from gpuquota.sandbox.hub import server
from gpuquota.sandbox.objects import GPU, policy
from gpuquota.users.figures import stored_spent
from tests.support.simulation import namespace
from tests.support.users import hub_policy

PLURAL = "gpuuserlimits"
DAILY = {"limit": "1/10", "period": "Day"}


def spec(cluster, inside="dev"):
    return (cluster.api.stored(PLURAL, "class", inside) or {}).get("spec")


def held(cluster, inside="dev"):
    words = re.findall(r" (\S*)=(\d+),", "".join(spec(cluster, inside)["users"].values()))
    return {user: int(count) for user, count in words if count != "0"}


def running(cluster, user, gpus=1, inside="dev", name=""):
    manifest = server(inside, user, {GPU: gpus}, name, nodeName="whole")
    manifest["metadata"]["creationTimestamp"] = format_time(cluster.clock.now())
    return manifest | {"status": {"phase": "Running"}}


def writes(cluster, seconds):
    mark = len(cluster.api.calls)
    cluster.advance(seconds)
    return [each for each in cluster.api.calls[mark:] if each.plural == PLURAL and each.method != "GET"]


def failing(plural, method="GET"):
    return lambda call: ApiError(403, "no right") if (call.plural, call.method) == (plural, method) else None


@pytest.fixture
def hub(cluster):
    cluster.apply(hub_policy("dev", "prod", gpus=1))
    assert cluster.reason("class") == "Enforced"
    return cluster


def test_a_policy_that_limits_no_user_gets_no_object_and_starts_no_watch(cluster):
    watched = set()
    cluster.api.fault = lambda call: watched.add(call.plural)
    cluster.apply(policy("plain", "dev", gpus=4), hub_policy("prod"), running(cluster, "al"), seconds=60)
    assert "resourcequotas" in watched
    assert not watched & {PLURAL, "resourceclaimtemplates"}
    assert cluster.condition("class", "WithinUserLimits") == {}


def test_a_pod_is_written_with_no_delay_and_to_its_own_namespace_first(hub):
    hub.api.put(running(hub, "alice", inside="prod"))
    assert [each.namespace for each in writes(hub, 0.02)] == ["prod", "dev"]
    assert held(hub) == held(hub, "prod") == {"alice": 1}
    hub.api.remove("pods", "jupyter-alice", "prod")
    hub.advance(0.02)
    assert held(hub) == held(hub, "prod") == {}
    assert writes(hub, 120) == []


def test_pods_that_are_older_than_the_policy_count_for_their_own_users_from_the_first_write(cluster):
    cluster.apply(running(cluster, "alice"), running(cluster, "bob"))
    cluster.api.put(hub_policy("dev", gpus=1))
    valid = [each.body["spec"] for each in writes(cluster, 5) if each.body["spec"]["heldUntil"] > "1971"]
    assert valid
    assert all(sorted(each["users"].values()) == [" alice=1,1", " bob=1,1"] for each in valid)


def test_a_new_leader_writes_nothing_before_it_knows_whose_each_pod_is(hub):
    hub.apply(running(hub, "alice"), running(hub, "bob"))
    mark = len(hub.api.calls)
    hub.stop()

    def fault(call):
        """The first list of pods keeps no label, and the one that reads the label fails."""
        lists = [each for each in hub.api.calls[mark:] if each.plural == "pods"]
        return ApiError(500, "busy") if any(each is call for each in lists[1:]) else None

    hub.api.fault = fault
    hub.start()
    assert [each for each in hub.api.calls[mark:] if each.plural == PLURAL and each.method != "GET"] == []
    assert (held(hub), hub.reason("class")) == ({"alice": 1, "bob": 1}, "Syncing")


def test_figures_outlast_a_change_of_leader_and_never_last_thirty_seconds(hub):
    hub.apply(running(hub, "alice"))
    for _ in range(60):
        hub.advance(1)
        assert all(
            18 <= parse_time(spec(hub, each)["heldUntil"]) - hub.clock.now() < 30 for each in ("dev", "prod")
        )


def test_figures_lapse_while_pods_cannot_be_seen_and_nothing_is_called_an_excess(hub):
    hub.apply(running(hub, "alice", 2))
    assert hub.reason("class", "WithinUserLimits") == "OverBudget"
    hub.api.fault = failing("pods")
    hub.apply(running(hub, "bob"), seconds=30)
    assert parse_time(spec(hub)["heldUntil"]) < hub.clock.now()
    assert (hub.reason("class"), hub.reason("class", "WithinUserLimits")) == (
        "ClusterUnreadable",
        "NotChecked",
    )
    hub.api.fault = lambda _call: None
    hub.advance(10)
    assert held(hub) == {"alice": 2, "bob": 1}
    assert parse_time(spec(hub)["heldUntil"]) > hub.clock.now()


def test_an_excess_is_reported_without_a_name(hub):
    hub.apply(running(hub, "alice"), running(hub, "alice", inside="prod"), running(hub, "bob"))
    assert hub.condition("class", "WithinUserLimits")["message"].startswith("1 user holds more")
    assert "alice" not in str([hub.status("class"), hub.quota("dev", "class")])
    hub.apply(hub_policy("dev", gpus=1))
    assert hub.reason("class", "WithinUserLimits") == "WithinBudget"
    assert (held(hub), spec(hub, "prod")) == ({"alice": 1, "bob": 1}, None)


def test_a_pod_that_never_stops_counts_only_as_long_as_kubernetes_charges_it(hub):
    stuck = running(hub, "alice")
    stuck["metadata"] |= {
        "deletionTimestamp": format_time(hub.clock.now() + 30),
        "deletionGracePeriodSeconds": 30,
    }
    hub.apply(stuck, seconds=55)
    assert held(hub) == {"alice": 1}
    hub.advance(7)
    assert held(hub) == {}


def test_an_object_that_is_edited_or_deleted_is_put_right(hub):
    hub.api.edit(
        PLURAL, "class", "dev", spec={"limit": [9, 9]}, metadata={"labels": {ENFORCEMENT_LABEL: "Warn"}}
    )
    hub.api.remove(PLURAL, "class", "prod")
    hub.advance(3)
    assert spec(hub) == spec(hub, "prod")
    assert ENFORCEMENT_LABEL not in hub.api.stored(PLURAL, "class", "dev")["metadata"]["labels"]


def test_limits_that_were_removed_while_no_operator_ran_leave_nothing_behind(hub):
    hub.stop()
    hub.api.put(hub_policy("dev", "prod"))
    hub.start()
    assert spec(hub) is spec(hub, "prod") is None


def test_a_policy_is_not_enforced_while_its_users_are_not_and_one_namespace_holds_up_no_other(cluster):
    cluster.api.unserved.add(PLURAL)
    cluster.apply(hub_policy("dev", "prod", gpus=1))
    assert cluster.reason("class") == "GuardMissing"
    cluster.api.fault = lambda call: (
        ApiError(403, "no") if (call.plural, call.namespace) == (PLURAL, "dev") else None
    )
    cluster.api.unserved.clear()
    cluster.apply(running(cluster, "alice"), seconds=15)
    assert (cluster.reason("class"), held(cluster, "prod")) == ("WriteFailed", {"alice": 1})
    cluster.api.fault = lambda _call: None
    cluster.advance(15)
    assert (cluster.reason("class"), held(cluster)) == ("Enforced", {"alice": 1})


def test_a_stream_of_pods_in_a_policy_of_many_namespaces_makes_a_bounded_stream_of_writes(cluster):
    names = [f"user-{each}" for each in range(100)]
    cluster.apply(*map(namespace, names), hub_policy(*names, gpus=1), seconds=15)
    count = 0
    for number, name in enumerate(names):
        cluster.api.put(running(cluster, name, inside=name))
        count += len(writes(cluster, 0.05))
        assert name in held(cluster, name), number
    assert count < 600
    cluster.advance(5)
    assert len(held(cluster, names[0])) == 100


def test_hours_run_out_for_one_user_across_namespaces_stay_spent_for_a_new_leader_and_follow_the_limit(
    cluster,
):
    cluster.apply(hub_policy("dev", "prod", gpuHours=DAILY), seconds=10)
    day_end = (cluster.clock.now() // 86400 + 1) * 86400
    assert day_end - cluster.clock.now() > 400
    pods = (running(cluster, "alice"), running(cluster, "alice", inside="prod"), running(cluster, "bob"))
    cluster.apply(*pods, seconds=175)
    assert stored_spent(spec(cluster)) == {}
    cluster.advance(10)
    assert stored_spent(spec(cluster)) == stored_spent(spec(cluster, "prod")) == {"alice": day_end}
    assert cluster.reason("class", "WithinUserLimits") == "OverBudget"

    for each in pods:
        cluster.api.remove("pods", each["metadata"]["name"], each["metadata"]["namespace"])
    cluster.advance(10)
    cluster.api.fault = failing("gpuledgers")
    cluster.start()
    assert (stored_spent(spec(cluster)), cluster.condition("class")["status"]) == (
        {"alice": day_end},
        "Unknown",
    )
    cluster.api.fault = lambda _call: None
    cluster.apply(hub_policy("dev", "prod", gpuHours=DAILY | {"limit": 1}), seconds=30)
    assert (stored_spent(spec(cluster)), cluster.reason("class")) == ({}, "Enforced")
