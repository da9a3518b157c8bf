"""What is metered, and what becomes of it when things go wrong."""

import itertools
import json
from fractions import Fraction

import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.controller.reconcilers import ledger as writer
from gpuquota.ledger import stored
from gpuquota.ledger.page import merged_gaps
from gpuquota.ledger.stored_series import size_of
from gpuquota.model.meta import format_time
from gpuquota.model.names import API_VERSION
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import (
    A100,
    GPU,
    container,
    mig,
    mig_node,
    node,
    policy,
    single_node,
    whole_node,
)
from tests.support.metering import H100, gpu_seconds, hold_for, settled
from tests.support.simulation import namespace

HOUR, DAY = 3600, 86400


def gaps(ledger):
    return merged_gaps(ledger.gaps, 0, ledger.through)


def allocate(cluster, name, *device_names, request=None, **fields):
    claim = devices.claim("dev", name, request or devices.request())
    manifest = devices.allocated(claim, "dra", *device_names, **fields)
    status = manifest.pop("status")
    cluster.create(manifest)
    cluster.advance(7)
    cluster.write_status("resourceclaims", (name, "dev"), status)


def test_a_pod_counts_from_binding_to_its_end_and_a_pending_one_never(metered):
    metered.run_pod(node=None)
    late = metered.run_pod(node=None)
    metered.advance(100)
    metered.bind(late, "whole")
    metered.advance(3)
    metered.finish(late, node_skew=-HOUR)
    ledger = settled(metered)
    assert (gpu_seconds(ledger), gpu_seconds(ledger, model=H100), gaps(ledger)) == (3, 3, [])


def test_a_pod_that_is_being_deleted_counts_until_it_has_gone(metered):
    patient, forced = metered.run_pod(), metered.run_pod(limits={GPU: 2})
    metered.advance(10)
    asked = metered.now
    metered.delete(patient, grace=30)
    metered.delete(forced, grace=30)
    metered.advance(5)
    metered.delete(forced, grace=asked - metered.now)  # as Kubernetes dates a shortened grace period
    metered.advance(60)
    assert gpu_seconds(settled(metered)) == gpu_seconds(metered.ledger("dev")) == 40 + 2 * 15


def test_a_deletions_timestamp_wins_over_a_clock_that_is_almost_a_second_behind(metered):
    metered.leader.leader.server_now = lambda: metered.clock.now() - 0.9
    hold_for(metered, 3)
    assert gpu_seconds(settled(metered)) == 3


def test_a_share_is_that_of_the_pods_own_node_and_outlasts_the_node(metered):
    metered.api.put(single_node("halves", "3g.40gb", 2), mig_node("mig", {"1g.10gb": 7}))
    metered.advance(1)
    keys = [metered.run_pod(node="halves"), metered.run_pod(limits={mig("1g.10gb"): 2}, node="mig")]
    metered.advance(7)
    metered.api.remove("nodes", "halves")
    metered.api.put(whole_node("mig"))
    metered.advance(7)
    for key in keys:
        metered.delete(key)
    assert gpu_seconds(settled(metered), model=A100) == 14 * (Fraction(1, 2) + Fraction(2, 7))


def test_a_model_that_is_learnt_late_is_not_lost(metered):
    metered.api.put(node("new", {GPU: 8}))
    key = metered.run_pod(node="new")
    metered.advance(10)
    assert gpu_seconds(settled(metered), model="") > 0
    metered.api.put(whole_node("new", product="Tesla-T4"))
    metered.advance(10)
    metered.delete(key)
    ledger = settled(metered)
    assert (gpu_seconds(ledger, model="Tesla-T4"), gpu_seconds(ledger, model="")) == (40, 0)


def test_only_gpus_count_and_a_pinned_weight_is_used(metered):
    metered.create(policy("p", "dev", gpus=99, resources=[{"name": "example.com/card", "weight": "1/4"}]))
    metered.advance(1)
    hold_for(
        metered,
        100,
        limits={"example.com/card": 1, "example.com/nic": 5},
        initContainers=[container({GPU: 2})],
    )
    assert gpu_seconds(settled(metered)) == 225


def test_a_claim_counts_while_allocated_by_its_share_of_the_device(metered):
    shareable = devices.device("shared", {"type": "gpu", "productName": "NVIDIA L4"}, {"memory": "24Gi"})
    shareable["allowMultipleAllocations"] = True
    on_offer = [*devices.whole_gpus(2, "dra", "NVIDIA H100 PCIe"), shareable]
    metered.api.put(node("dra"), devices.resource_slice("dra", on_offer))
    metered.api.put(devices.device_class(devices.NVIDIA, extended_resource=GPU))
    allocate(metered, "monitor", "gpu-0", adminAccess=True)
    allocate(metered, "nic", "eth0", request=devices.request("nic.example.com"), driver="nic.example.com")
    allocate(metered, "part", "shared", shareID="a", consumedCapacity={"memory": "6Gi"})
    allocate(metered, "two", "gpu-0", "gpu-1")
    metered.run_pod(node="dra")  # it asks by name, and the claim serves it
    metered.advance(13)
    metered.write_status("resourceclaims", ("two", "dev"), {"allocation": None})
    metered.api.remove("resourceclaims", "part", "dev")
    ledger = settled(metered)
    assert (gpu_seconds(ledger, model=H100), gpu_seconds(ledger, model="NVIDIA-L4"), gpu_seconds(ledger)) == (
        26,
        5,
        31,
    )


def test_a_rate_applies_from_when_it_is_set(metered):
    start = metered.now
    metered.run_pod()
    metered.advance(HOUR)
    metered.create(policy("p", "dev", gpus=99, models=[{"name": "h100", "rate": 4}]))
    metered.advance(HOUR)
    hours = metered.leader.leader.hours
    assert hours.known and hours.rate("p", "dev", metered.now) == 4
    assert (
        hours.spent("p", None, start, metered.now),
        hours.spent("p", "dev", start, metered.now + HOUR),
    ) == (5, 9)
    assert gpu_seconds(settled(metered), start, start + 2 * HOUR) == 2 * HOUR


def test_a_second_policy_has_the_pods_in_its_scope_and_they_are_marked_as_repeats(metered):
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    metered.create(policy("urgent", "dev", gpus=1, scopeSelector=scope))
    hold_for(metered, 10)
    hold_for(metered, 5, priorityClassName="high")
    ledger = settled(metered)
    assert [
        gpu_seconds(ledger, **each) for each in ({"policy": "p"}, {"policy": "urgent"}, {"repeat": False})
    ] == [15, 5, 15]


def test_a_namespace_counts_always_and_for_a_policy_while_that_selects_it(metered):
    metered.create(policy("p", namespaceSelector={"matchLabels": {"team": "a"}}, gpus=9))
    start, _ = metered.now, metered.run_pod("prod")
    for labels in ({"team": "a"}, {}, {"team": "a"}, {}):
        metered.advance(10)
        metered.api.put(namespace("prod", **labels))
    ledger = settled(metered)
    assert (gpu_seconds(ledger, policy="p"), gpu_seconds(ledger)) == (20, ledger.through - start)


def test_steady_use_is_written_once_a_day_and_is_reported_up_to_the_lease(metered):
    start, _ = metered.now, metered.run_pod()
    metered.advance(20)
    mark = len(metered.api.calls)
    metered.advance(3 * DAY)
    assert [each.plural for each in metered.writes(mark)] == ["gpuledgers"] * 3
    metered.leader.renew()
    assert gpu_seconds(metered.ledger()) == gpu_seconds(metered.ledger("dev")) == metered.now - 1 - start


def test_churn_in_many_namespaces_is_written_at_most_once_a_second_and_reaches_every_statement(metered):
    names = [f"team-{each}" for each in range(20)]
    metered.api.put(*map(namespace, names))
    metered.create(policy("p", *names, gpus=99))
    for _ in range(15):
        keys = [metered.run_pod(name) for name in names]
        metered.advance(1)
        for key in keys:
            metered.delete(key)
    metered.advance(30)
    assert min(b.at - a.at for a, b in itertools.pairwise(metered.writes())) >= 1
    assert gpu_seconds(settled(metered)) == 300
    assert {gpu_seconds(metered.ledger(name)) for name in names} == {15}


def test_a_leader_that_lists_pods_late_soon_writes_every_statement_and_then_nothing(metered):
    names = [f"team-{each}" for each in range(100)]
    metered.api.put(*map(namespace, names))
    metered.leader.stop()
    for name in names:
        metered.run_pod(name)
    metered.api.fault = lambda call: call.plural == "pods" and ApiError(0, "it did not answer in time")
    metered.leader = metered.start()
    metered.advance(1)
    metered.api.fault, mark = lambda _: None, len(metered.api.calls)
    metered.advance(20)
    assert sum(each.plural == "gpustatements" for each in metered.writes(mark)) == 100
    mark = len(metered.api.calls)
    metered.advance(600)
    assert metered.writes(mark) == []


def test_after_a_crash_what_still_exists_is_caught_up_and_the_rest_is_a_gap(metered):
    start = metered.now
    stays, vanishes, finishes = (metered.run_pod(limits={GPU: count}) for count in (1, 2, 4))
    metered.advance(10 * HOUR)
    metered.leader.renew()
    metered.leader.kill()
    down = metered.now - 1
    metered.advance(100)
    metered.delete(vanishes)
    metered.finish(finishes)
    hold_for(metered, 50)
    metered.run_pod(limits={GPU: 8})
    metered.advance(50)
    metered.leader, back = metered.start(skew=-DAY), metered.now
    metered.advance(1)
    metered.delete(stays)
    ledger = settled(metered)
    assert gaps(ledger) == gaps(metered.ledger("dev")) == [(down, back)]
    assert gpu_seconds(ledger, start, down) == 7 * (down - start)
    assert gpu_seconds(ledger, down, back) == 201 + 4 * 101 + 8 * 50


def test_a_write_that_cannot_be_made_loses_nothing_while_the_leader_lives(metered):
    metered.api.fault = lambda call: call.plural == "gpuledgers" and ApiError(500, "etcd is full")
    hold_for(metered, 3)
    metered.advance(600)
    (lag,) = metered.leader.keeper.collect()
    assert lag.samples[0].value >= 600
    metered.api.fault = lambda _call: None
    ledger = settled(metered)
    assert (gpu_seconds(ledger), gaps(ledger)) == (3, [])


@pytest.mark.parametrize("writes", range(4))
def test_a_crash_at_any_write_of_a_months_end_counts_nothing_twice(metered, writes):
    start, key = metered.now, metered.run_pod()
    metered.advance_to(1801440000 - 5)  # 2027-02-01
    mark = len(metered.api.calls)
    metered.api.fault = lambda call: len(metered.writes(mark)) > writes and ApiError(0, "no answer")
    metered.advance(6)
    hold_for(metered, 0)
    metered.advance(20)
    metered.leader.kill()
    metered.api.fault = lambda _call: None
    metered.leader = metered.start()
    metered.advance(10)
    metered.delete(key)
    end = metered.now
    assert gpu_seconds(settled(metered)) == end - start
    assert [each["spec"].get("sealed", False) for each in metered.pages()] == [True, False]


def test_a_page_that_is_deleted_or_rolled_back_under_a_leader_is_written_again(metered):
    hold_for(metered, 5)
    settled(metered)
    (backup,) = json.loads(json.dumps(metered.pages()))
    hold_for(metered, 7)
    for damage in (
        lambda: metered.api.remove("gpuledgers", backup["metadata"]["name"]),
        lambda: metered.api.put(backup),
    ):
        settled(metered)
        damage()
        metered.advance(HOUR)
        assert gpu_seconds(settled(metered)) == 12


def test_a_backup_that_is_restored_after_the_operator_has_begun_anew_is_joined_to_it(metered):
    start, _ = metered.now, metered.run_pod()
    hold_for(metered, 1000, limits={GPU: 2})
    metered.advance(1)
    metered.leader.stop()
    (backup,) = metered.pages()
    metered.api.remove("gpuledgers", backup["metadata"]["name"])
    metered.advance(50)
    metered.leader = metered.start()
    ledger = settled(metered)
    assert gpu_seconds(ledger) == ledger.through - start
    metered.api.put(backup)
    metered.advance(HOUR)
    ledger = settled(metered)
    assert gpu_seconds(ledger) == gpu_seconds(metered.ledger("dev")) == ledger.through - start + 2000
    assert metered.leader.leader.hours.spent("p", "dev", 0, ledger.through) * HOUR == gpu_seconds(ledger)
    assert 50 <= sum(end - since for since, end in gaps(ledger)) <= 55


def test_a_page_in_a_later_format_is_left_alone(metered, caplog):
    metered.leader.stop()
    (page,) = metered.pages()
    metered.api.edit("gpuledgers", page["metadata"]["name"], spec={"format": 2})
    (later,) = metered.pages()
    metered.leader = metered.start()
    hold_for(metered, 3)
    metered.advance(2 * HOUR)
    assert metered.pages()[0] == later and metered.pages()[1]["spec"]["accounts"]
    assert "format 2" in caplog.text


def test_a_namespace_that_is_made_again_gets_a_statement_of_its_own_hours(metered):
    hold_for(metered, 3)
    settled(metered)
    metered.api.remove("gpustatements", "hours", "dev")
    metered.api.remove("namespaces", "dev")
    metered.advance(5)
    metered.create(namespace("dev"))
    assert gpu_seconds(settled(metered, "dev")) == 0
    hold_for(metered, 4)
    assert (gpu_seconds(settled(metered, "dev")), gpu_seconds(metered.ledger())) == (4, 7)


def test_without_its_crd_hours_are_unknown_until_it_comes(metered, caplog):
    metered.leader.stop()
    metered.api.unserved.add("gpuledgers")
    metered.leader = metered.start()
    metered.advance(60)
    assert not metered.leader.leader.hours.known and caplog.text.count("the CRD is not installed") == 1
    metered.api.unserved.clear()
    metered.advance(6)
    assert metered.leader.leader.hours.known


def test_accounts_that_do_not_fit_in_one_object_go_on_in_others(metered, monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES", 300)
    names = [f"team-{each}" for each in range(9)]
    metered.api.put(*map(namespace, names))
    metered.create(policy("p", *names, gpus=99))
    start = metered.now
    for name in names:
        metered.run_pod(name)
    settled(metered)
    hold_for(metered, 0, "team-8")
    metered.advance(2)  # in the middle of a write of several objects
    metered.leader.kill()
    assert gpu_seconds(metered.ledger()) > 0
    metered.leader = metered.start()
    ledger = settled(metered)
    assert gpu_seconds(ledger) == 9 * (ledger.through - start)
    page, *others = metered.pages()
    assert page["spec"]["continuedIn"] == [each["metadata"]["name"] for each in others] != []
    assert max(size_of(each["spec"]["accounts"]) for each in metered.pages()) <= 302


def test_25_whole_months_are_kept_and_older_ones_are_unmetered(metered, monkeypatch):
    monkeypatch.setattr(writer, "CHECK_INTERVAL", 30 * DAY)
    metered.run_pod()
    metered.advance_to(1875830400)  # 2029-06-11
    ledger, may_2027 = settled(metered), 1809129600
    assert gpu_seconds(ledger, may_2027 - 14 * HOUR) == ledger.through - may_2027 + 14 * HOUR
    assert len(metered.pages()) == 27
    assert [start for start, _ in gaps(ledger)] == [ledger.began]


def test_limits_and_grants_are_remembered_and_a_restored_grant_counts_once(metered):
    def grant():
        spec = {"policy": "p", "gpuHours": 10, "until": format_time(until)}
        return {"apiVersion": API_VERSION, "kind": "GPUGrant", "metadata": {"name": "more"}, "spec": spec}

    since, until = metered.now, metered.now + DAY
    metered.create(policy("p", "dev", gpus=9, gpuHours={"limit": 5, "period": "Week"}))
    metered.create(grant())
    metered.advance(10)
    metered.create(policy("p", "dev", gpus=9))
    metered.api.remove("gpugrants", "more")
    metered.advance(10)
    metered.leader.kill()
    metered.leader = metered.start()
    metered.advance(5)
    hours = metered.leader.leader.hours
    assert [(at, each and each.limit) for at, each in hours.limits("p", False)] == [
        (since, 5),
        (since + 10, None),
    ]
    assert [each[2:] for each in hours.grants("p")] == [(10, since, since + 10)]
    metered.create(grant())
    metered.advance(1)
    assert [each[2:] for each in hours.grants("p")] == [(10, since, until)]


def test_metering_gives_way_to_a_new_policys_quotas_and_loses_no_second(metered):
    ends, stays = (metered.run_pod("prod", {GPU: count}) for count in (1, 2))
    metered.advance(10)
    metered.leader.leader.queues.team_writes = 1000
    metered.create(policy("new", "prod", gpus=99))
    began = metered.now
    metered.advance(30)
    metered.delete(ends)
    assert settled(metered).through <= began

    metered.leader.leader.queues.team_writes = 0
    metered.advance(50)
    metered.delete(stays)
    ledger = settled(metered)
    assert (gpu_seconds(ledger, policy="new"), gaps(ledger)) == (30 + 2 * 100, [])
