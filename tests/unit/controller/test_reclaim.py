"""The real leader takes GPUs back, in virtual time."""

import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.controller.reclaim import notices as reconciler
from gpuquota.install.reclaim import reclaim_rights
from gpuquota.model.meta import format_time, parse_time
from gpuquota.reclaim import history, notices, shortlist
from gpuquota.sandbox import objects
from tests.support.models import fleet
from tests.support.reclaiming import forbidden, reclaiming
from tests.support.simulation import simulation


@pytest.fixture
def site(caplog):
    with reclaiming(caplog) as site:
        yield site


@pytest.fixture
def noticed(site):
    """The Deployment nb has had notice, which ends in about a minute."""
    site.policy(idleFor="2m", notice="2m")
    site.deployment("nb", replicas=2)
    site.advance(185)
    site.advance(notices_end(site) - site.now() - 60)
    return site


def metric(site, name):
    samples = (sample for family in site.cluster.leader.metrics() for sample in family.samples)
    return {tuple(each.labels.values()): each.value for each in samples if each.name == name}


def test_an_idle_workload_is_stopped_at_its_top_owner_after_notice_and_a_busy_one_is_not(site):
    site.policy(idleFor="2m", notice="5m")
    site.deployment("nb", replicas=2)
    site.deployment("train")
    site.telemetry.busy.add("train")
    site.advance(100)
    assert not site.reclaims()
    site.advance(200)
    (reclaim,) = site.reclaims()
    assert (reclaim["spec"]["workload"]["kind"], reclaim["spec"]["gpus"]) == ("Deployment", "2")
    assert (site.states("nb"), site.replicas("nb")) == (["Notice"], 2)
    site.advance(300)
    assert (site.states("nb"), site.replicas("nb"), site.replicas("train")) == (["Stopped"], 0, 1)
    assert site.events() == [("Deployment", "nb", "ReclaimPending"), ("Deployment", "nb", "Reclaimed")]
    assert site.cluster.reason("p", "Reclaiming") == "RulesApplied"


def test_by_default_nothing_is_stopped_until_it_is_approved_and_the_metrics_say_that_it_waits(site):
    site.cluster.apply(objects.policy("p", "dev", gpus=8, reclaim={"heldFor": "1m", "notice": "1m"}))
    site.job("old", gpus=2)
    site.advance(400)
    assert site.states("old") == ["AwaitingApproval"]
    assert metric(site, "gpuquota_reclaims_awaiting_approval") == {("p", "dev"): 1}
    assert 300 < metric(site, "gpuquota_reclaim_oldest_approval_seconds")["p",] < 350
    site.ask("old", approved=True)
    assert site.api.stored("jobs", "old", "dev")["spec"]["suspend"] is True
    site.advance(360)
    assert metric(site, "gpuquota_reclaims_awaiting_approval") == {}
    assert metric(site, "gpuquota_reclaimed_gpu_hours_total")["p",] == pytest.approx(0.2, abs=0.01)


def test_keep_puts_the_stop_off_and_no_further_than_max_keep(site):
    site.policy(heldFor="10s", notice="1m", maxKeep="5m")
    site.deployment("nb")
    site.advance(20)
    site.keep("nb", 9999)  # which the CRD would refuse
    site.advance(320)
    assert site.states("nb") == ["Kept"]
    site.advance(40)
    assert site.states("nb") == ["Stopped"]


def test_work_in_the_last_seconds_of_the_notice_withdraws_it(noticed):
    due = notices_end(noticed)
    noticed.advance(due - noticed.now() - 1)
    noticed.telemetry.busy.add("nb")
    noticed.advance(120)
    assert (noticed.states("nb"), noticed.replicas("nb")) == (["ReasonEnded"], 2)


def notices_end(site):
    return parse_time(site.reclaims()[-1]["spec"]["after"])


def test_a_pod_that_the_watch_has_not_brought_yet_still_saves_its_workload(noticed):
    noticed.advance(notices_end(noticed) - noticed.now() - 3)
    cache = noticed.cluster.leader.store.caches
    pods = next(each for kind, each in cache.items() if kind.name == "Pod")
    pods.watched = lambda *_: None
    noticed.api.edit("deployments", "nb", "dev", spec={"replicas": 3})
    noticed.advance(8)
    assert (noticed.states("nb")[0], noticed.replicas("nb")) == ("ReasonEnded", 3)


def test_while_telemetry_fails_a_notice_stands_and_stops_nothing(noticed):
    noticed.telemetry.error = "Prometheus did not answer."
    noticed.advance(300)
    assert (noticed.states("nb"), noticed.replicas("nb")) == (["Unconfirmed"], 2)
    assert noticed.cluster.reason("p", "Reclaiming") == "TelemetryMissing"
    noticed.telemetry.error = ""
    noticed.advance(70)
    assert noticed.states("nb") == ["Stopped"]


def test_without_telemetry_nothing_is_idle_and_the_other_rules_go_on(site):
    site.start_operator(telemetry=False)
    site.policy(idleFor="1m", heldFor="5m", notice="1s")
    site.deployment("nb")
    site.advance(280)
    assert not site.reclaims()
    assert "--prometheus" in site.cluster.condition("p", "Reclaiming")["message"]
    site.advance(100)
    assert [each["spec"]["reason"] for each in site.reclaims()] == ["HeldTooLong"]


def test_a_policy_says_that_rights_are_missing_until_they_are_installed(site):
    site.api.fault = forbidden("gpureclaims")
    site.start_operator()
    site.policy(heldFor="1s", notice="1s")
    site.deployment("nb")
    site.advance(30)
    assert (site.cluster.reason("p", "Reclaiming"), site.cluster.reason("p", "Ready")) == (
        "RightsMissing",
        "Enforced",
    )
    site.api.fault = lambda _call: None
    site.advance(30)
    assert (site.cluster.reason("p", "Reclaiming"), site.replicas("nb")) == ("RulesApplied", 0)


def test_nothing_is_stopped_while_a_guard_is_missing(noticed):
    noticed.api.remove("validatingadmissionpolicybindings", "gpuquota-reclaims")
    noticed.advance(120)
    assert (noticed.states("nb"), noticed.cluster.reason("p", "Reclaiming")) == (
        ["Unconfirmed"],
        "GuardMissing",
    )
    noticed.cluster.apply(*reclaim_rights(), seconds=40)
    assert noticed.states("nb") == ["Stopped"]


def test_a_cluster_that_does_not_use_reclaim_pays_one_read_for_it(caplog):
    with simulation(caplog) as cluster:
        asked = []
        cluster.api.fault = lambda call: asked.append(call) if call.plural == "gpureclaims" else None
        cluster.start()
        cluster.apply(objects.policy("p", "dev", gpus=8), seconds=120)
        assert len(asked) == 1
        assert not cluster.condition("p", "Reclaiming")


def test_warn_only_lists_and_a_switch_to_deny_gives_the_whole_notice(site):
    site.policy(heldFor="1s", notice="2m", enforcement="Warn")
    site.deployment("nb")
    site.advance(300)
    assert (site.states("nb"), site.events()) == (["WarnOnly"], [])
    site.policy(heldFor="1s", notice="2m")
    site.advance(100)
    assert (site.states("nb"), site.replicas("nb")) == (["PolicyChanged", "Notice"], 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda site: site.api.remove("gpuquotapolicies", "p"),
        lambda site: site.api.put(objects.policy("p", "dev", gpus=8)),
        lambda site: site.policy("prod", idleFor="2m", notice="2m"),
        lambda site: site.policy(heldFor="9d", notice="2m"),
        lambda site: site.api.remove("deployments", "nb", "dev"),
    ],
)
def test_a_notice_is_withdrawn_when_its_policy_rule_or_workload_goes(noticed, change):
    change(noticed)
    noticed.advance(120)
    assert [each["status"]["phase"] for each in noticed.reclaims()] == ["Withdrawn"]
    assert not [each for each in noticed.api.calls if (each.method, each.plural) == ("PATCH", "deployments")]


def test_an_invalid_spec_stops_nothing(noticed):
    noticed.policy(idleFor="0s", notice="2m")
    noticed.advance(120)
    assert (noticed.states("nb"), noticed.cluster.reason("p", "Reclaiming")) == (
        ["Unconfirmed"],
        "InvalidSpec",
    )


def test_undo_restores_the_workload_also_after_its_policy_has_gone_and_the_operator_restarted(noticed):
    noticed.advance(90)
    noticed.api.remove("gpuquotapolicies", "p")
    noticed.start_operator()
    noticed.ask("nb", undo=True)
    assert (noticed.states("nb"), noticed.replicas("nb")) == (["Undone"], 2)


def test_a_workload_is_not_taken_again_at_once_after_undo(noticed, monkeypatch):
    monkeypatch.setattr(notices, "REST", 600)
    noticed.advance(90)
    noticed.ask("nb", undo=True)
    noticed.advance(580)
    assert noticed.states("nb") == ["Undone"]
    noticed.advance(90)
    assert noticed.states("nb") == ["Undone", "Notice"]


def test_a_reverted_stop_is_reported_and_only_a_person_can_order_another(noticed, monkeypatch):
    monkeypatch.setattr(notices, "REST", 60)
    noticed.advance(90)
    noticed.api.edit("deployments", "nb", "dev", spec={"replicas": 2})
    noticed.advance(5)
    assert ("Deployment", "nb", "ReclaimReverted") in noticed.events()
    noticed.advance(600)
    assert (noticed.states("nb"), noticed.replicas("nb")) == (["Reverted", "AwaitingApproval"], 2)


def test_a_bare_pod_is_told_beforehand_that_its_eviction_cannot_be_undone(site):
    site.policy(heldFor="1s", notice="1m")
    site.pod("shell")
    site.advance(10)
    assert "cannot be undone" in site.reclaims()[0]["status"]["message"]
    assert site.reclaims()[0]["spec"]["reversible"] is False
    site.advance(80)
    assert (site.states("shell"), site.items("pods")) == (["Evicted"], [])


def test_an_unknown_kind_is_reported_once_and_the_next_workload_is_taken_for_an_excess(site):
    site.deployment("older")
    site.pod("odd", owners=[{"apiVersion": "example.com/v1", "kind": "Odd", "name": "odd", "uid": "1"}])
    site.policy(gpus=1, overBudget=True, notice="1m")
    site.advance(700)
    assert (site.states("odd"), site.states("older")) == (["ReasonEnded"], ["Stopped"])
    assert ("Odd", "odd", "ReclaimImpossible") in site.events()
    assert site.api.stored("pods", "odd", "dev")


def test_a_refused_stop_is_tried_again_and_holds_up_no_other(noticed):
    noticed.api.fault = lambda call: (
        ApiError(403, "a webhook says no") if (call.method, call.name) == ("PATCH", "nb") else None
    )
    noticed.job("other")
    noticed.advance(400)
    assert (noticed.states("nb"), noticed.states("other")) == (["Blocked"], ["Stopped"])
    assert "a webhook says no" in noticed.reclaims("nb")[0]["status"]["message"]
    noticed.api.fault = lambda _call: None
    noticed.advance(65)
    assert noticed.states("nb") == ["Stopped"]


def test_a_keep_that_lands_during_the_last_check_wins(noticed):
    def keep_at_the_last_moment(call):
        if (call.method, call.plural) == ("GET", "poddisruptionbudgets"):
            name = noticed.reclaims()[0]["metadata"]["name"]
            noticed.api.edit("gpureclaims", name, "dev", spec={"keepUntil": format_time(noticed.now() + 999)})

    noticed.api.fault = keep_at_the_last_moment
    noticed.advance(120)
    assert (noticed.states("nb"), noticed.replicas("nb")) == (["Kept"], 2)


def test_stops_are_paced_across_policies_and_restarts(site, monkeypatch):
    monkeypatch.setattr(notices, "PACE_WINDOW", 600)
    for number in range(14):
        site.deployment(f"nb{number}", namespace=("dev", "prod")[number % 2])
    site.policy("dev", name="a", heldFor="1s", notice="10s")
    site.policy("prod", name="b", heldFor="1s", notice="10s")
    site.advance(60)
    site.start_operator()
    site.advance(400)
    assert (len(site.in_state("Stopped")), len(site.in_state("Paced"))) == (10, 4)
    site.advance(240)
    assert len(site.in_state("Stopped")) == 14


def test_open_notices_are_bounded(site, monkeypatch):
    monkeypatch.setattr(reconciler, "MOST_OPEN", 2)
    for number in range(4):
        site.deployment(f"nb{number}")
    site.policy(heldFor="1s")
    site.advance(60)
    assert len(site.reclaims()) == 2


def test_old_reclaims_are_deleted_but_never_the_way_back(noticed, monkeypatch):
    monkeypatch.setattr(history, "KEPT_STOPPED", 60)
    noticed.deployment("gone")
    noticed.advance(400)
    noticed.api.remove("deployments", "gone", "dev")
    noticed.advance(100)
    assert noticed.states("gone") == ["WorkloadDeleted"]
    noticed.advance(700)
    assert (noticed.states("gone"), noticed.states("nb")) == ([], ["Stopped"])


def _is_a_step(call):
    return call.method != "GET" and call.plural in ("gpureclaims", "deployments", "pods")


@pytest.mark.parametrize("kind", ["deployment", "pod"])
@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("step", range(7))
def test_an_operator_that_dies_at_any_write_stops_a_workload_once_and_keeps_the_way_back(
    site, kind, lands, step
):
    steps, is_dead = [], False

    def dies(call):
        nonlocal is_dead
        if is_dead or not _is_a_step(call):
            return ApiError(0, "dead") if is_dead else None
        steps.append(call)
        is_dead = len(steps) == step + 1
        return ApiError(0, "dead") if is_dead and not lands else None

    def run(seconds):
        nonlocal is_dead
        for _ in range(seconds // 10):
            site.advance(10)
            if is_dead:
                site.cluster.stop()
                is_dead = False
                site.start_operator()

    site.api.fault = dies
    site.policy(heldFor="1s", notice="20s")
    getattr(site, kind)("nb", **({"replicas": 3} if kind == "deployment" else {}))
    run(70)
    assert (site.states("nb"), site.items("pods")) == (["Stopped" if kind == "deployment" else "Evicted"], [])
    if kind == "deployment":
        site.ask("nb", undo=True)
        run(20)
        assert (site.states("nb"), site.replicas("nb")) == (["Undone"], 3)
        assert len(steps) > step


def test_a_stop_that_was_recorded_and_not_made_is_dropped_if_the_work_has_resumed(noticed):
    noticed.api.fault = lambda call: (
        ApiError(0, "lost") if (call.method, call.name) == ("PATCH", "nb") else None
    )
    noticed.advance(70)
    assert noticed.states("nb") == ["Stopping"]
    noticed.cluster.stop()
    noticed.api.fault = lambda _call: None
    noticed.telemetry.busy.add("nb")
    noticed.start_operator()
    noticed.advance(150)
    assert (noticed.states("nb"), noticed.replicas("nb")) == (["ReasonEnded"], 2)


def test_when_a_grant_ends_the_lowest_priority_and_newest_go_and_pods_that_are_stopping_count_as_gone(site):
    site.grace = 200
    site.cluster.apply(objects.grant("more", "p", site.now() + 60, gpus=8))
    site.policy(gpus=4, overBudget=True, notice="30s")
    site.deployment("low", 2, priority=-1)
    for name in ("first", "second", "third"):
        site.deployment(name, 2)
    site.deployment("urgent", 2, priority=9)
    assert not site.reclaims()
    site.advance(400)
    assert site.in_state("Stopped") == {"low", "third", "second"}
    assert len(site.reclaims()) == 3


def test_a_teams_excess_is_never_taken_from_a_guarantee(site):
    site.deployment("own", 2)
    site.deployment("borrowed", 4)
    site.deployment("newest", 2, namespace="prod")
    site.policy("dev", "prod", spec={"sharedGPUs": 4, "guaranteedGPUs": 2}, overBudget=True, notice="10s")
    site.advance(60)
    assert (site.in_state("Stopped"), len(site.reclaims())) == ({"borrowed"}, 1)


def test_only_if_others_wait_stops_no_more_than_the_refused_work_needs(site):
    site.policy(gpus=3, heldFor="1s", notice="30s", onlyIfOthersWait=True)
    for name in ("a", "b", "c"):
        site.deployment(name)
    site.advance(60)
    assert not site.reclaims()
    site.refuse("train", gpus=2)
    site.advance(120)
    assert (len(site.in_state("Stopped")), len(site.in_state("ReasonEnded"))) == (2, 1)


def test_a_refusal_of_a_job_that_has_gone_or_could_never_fit_is_nobody_waiting(site):
    site.policy(gpus=2, heldFor="1s", notice="1m", onlyIfOthersWait=True)
    site.deployment("nb", 2)
    site.refuse("huge", gpus=3)
    site.advance(20)
    assert not site.reclaims()
    site.refuse("train")
    site.advance(20)
    site.api.remove("jobs", "train", "dev")
    site.advance(120)
    assert (site.states("nb"), site.replicas("nb")) == (["ReasonEnded"], 1)


def test_a_pending_pod_of_any_namespace_gets_one_workload_stopped_on_a_node_that_it_may_use(site):
    site.grace = 100
    site.policy(heldFor="1s", notice="20s", onlyIfOthersWait=True)
    site.deployment("a", 4)
    site.deployment("b", 4)
    unschedulable = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient nvidia.com/gpu."}
    status = {"status": {"phase": "Pending", "conditions": [unschedulable]}}
    site.cluster.apply(
        objects.pod("prod", {objects.GPU: 2}, "picky", nodeSelector={"a": "b"}) | status, seconds=70
    )
    assert not site.reclaims()
    site.cluster.apply(objects.pod("prod", {objects.GPU: 2}, "train") | status, seconds=250)
    assert (len(site.in_state("Stopped")), len(site.in_state("ReasonEnded"))) == (1, 1)


def test_a_stop_that_was_made_keeps_its_record_while_the_workload_cannot_be_read(noticed):
    def is_the_stop(call):
        return (call.method, call.name) == ("PATCH", "nb")

    noticed.api.lose_answer = is_the_stop
    noticed.api.fault = lambda call: (
        call.name == "nb" and not noticed.replicas("nb") and ApiError(503, "down")
    )
    noticed.advance(400)
    assert (noticed.states("nb"), noticed.replicas("nb")) == (["Stopping"], 0)
    noticed.api.fault = lambda _call: None
    noticed.advance(40)
    noticed.ask("nb", undo=True)
    assert (noticed.states("nb"), noticed.replicas("nb")) == (["Undone"], 2)


def test_a_users_newest_pods_are_taken_until_the_rest_fit_and_no_other_users(site):
    for user, name in (("ann", "a1"), ("ann", "a2"), ("ann", "a3"), ("bob", "b1")):
        site.pod(name, labels={"user": user})
    site.policy(spec={"gpus": 8, "perUser": {"label": "user", "gpus": 1}}, overBudget=True, notice="10s")
    site.advance(90)
    assert (site.in_state("Evicted"), len(site.reclaims())) == ({"a2", "a3"}, 2)
    assert "The user ann holds 3 GPUs, and may hold 1." in site.reclaims("a3")[0]["spec"]["evidence"]


def test_once_the_hours_are_spent_what_is_held_beyond_gpus_when_spent_is_taken(site):
    hours = {"limit": "0.1", "period": "Once", "gpusWhenSpent": 1}
    site.policy(spec={"gpus": 4, "gpuHours": hours}, overBudget=True, notice="10s")
    site.deployment("older")
    site.deployment("newer")
    site.advance(150)
    assert not site.reclaims()
    site.advance(150)
    assert (site.in_state("Stopped"), len(site.reclaims())) == ({"newer"}, 1)


def test_a_policy_with_more_workloads_than_are_held_in_memory_still_loses_the_newest(site, monkeypatch):
    monkeypatch.setattr(shortlist, "LONGEST", 2)
    for number in range(8):
        site.deployment(f"nb{number}", namespace=("dev", "prod")[number % 2])
    site.policy("dev", "prod", spec={"sharedGPUs": 5}, overBudget=True, notice="10s")
    site.advance(90)
    assert (site.in_state("Stopped"), len(site.reclaims())) == ({"nb5", "nb6", "nb7"}, 3)


def test_no_owner_is_read_in_a_namespace_where_no_rule_can_apply(site):
    site.policy(idleFor="1m", failingFor="1m", heldFor="1d", overBudget=True)
    site.telemetry.busy.add("train")
    site.deployment("train")
    site.advance(200)
    assert not [each for each in site.api.calls if each.plural in ("replicasets", "deployments")]


def test_a_lowered_cap_of_a_model_takes_only_the_newest_workload_on_that_model(site):
    site.cluster.apply(*fleet())
    models = [{"name": "h100", "gpus": 2}, {"name": "l4"}]
    for name in ("first", "second"):
        site.deployment(name, 2, nodeName="h100", priorityClassName="gpuquota.h100")
    site.deployment("newest", 2, nodeName="l4")
    site.policy(spec={"gpus": 8, "models": models}, overBudget=True, notice="10s")
    site.advance(60)
    assert (site.in_state("Stopped"), len(site.reclaims())) == ({"second"}, 1)
    assert "4 GPUs of model h100, and may hold 2" in site.reclaims()[0]["spec"]["evidence"]
