"""GPU-hours, from running pods through the real ledger to the quotas and the status."""

import pytest

from gpuquota.budget.annotations import stored_rules
from gpuquota.cluster.client import ApiError
from gpuquota.hours.report import stored_hours
from gpuquota.model.meta import format_time
from gpuquota.model.periods import period_at, time_zone
from gpuquota.sandbox.objects import grant, policy
from tests.support.budgets_in_time import events, limit, record, run_pod

HOUR, DAY = 3600, 86400


@pytest.fixture
def midnight(cluster):
    """The test starts 20 minutes before it."""
    moment = period_at("Day", time_zone(None), cluster.clock.now() + HOUR).end
    cluster.advance(moment - 1200 - cluster.clock.now())
    cluster.start()
    return moment


def hourly(budget="gpus", hours="1/10", **more):
    """A tenth of an hour is three minutes of two GPUs."""
    return policy("p", "dev", "prod", **{budget: 4}, gpuHours={"limit": hours, "period": "Day", **more})


def until(cluster, moment):
    cluster.advance(moment - cluster.clock.now())


def total(cluster, at=None):
    return limit(cluster, "dev", at) + limit(cluster, "prod", at)


def test_a_namespaces_budget_closes_at_the_foreseen_second_and_opens_at_midnight(cluster, midnight):
    cluster.apply(hourly(gpusWhenSpent=1))
    closes = run_pod(cluster, "dev", 2) + 180
    cluster.advance(5)

    assert [limit(cluster, "dev", at) for at in (closes - 1, closes, midnight - 1, midnight)] == [4, 1, 1, 4]
    assert stored_rules(record(cluster, "prod")).schedule == ()
    shown = cluster.status("p")["gpuHours"]
    assert (shown["namespace"], shown["runsOutAt"]) == ("dev", format_time(closes))
    assert cluster.reason("p", "WithinHours") == "HoursLeft"

    cluster.charge("dev", "p", 2)
    until(cluster, closes + 3)
    assert stored_rules(record(cluster, "dev")).hours_spent
    assert (cluster.status("p")["used"], cluster.status("p")["budget"]) == ("2", "1")
    assert (cluster.status("p")["gpuHours"]["left"], cluster.reason("p")) == ("0", "Enforced")
    assert f"come back at {format_time(midnight)}" in cluster.condition("p", "WithinHours")["message"]
    assert len(events(cluster, "HoursSpent")) == 1


def test_a_team_spends_its_hours_together(cluster, midnight):
    cluster.apply(hourly("sharedGPUs", gpusWhenSpent=1))
    closes = run_pod(cluster, "dev", 1) + 180
    run_pod(cluster, "prod", 1)
    cluster.advance(5)
    assert [total(cluster, at) for at in (closes - 1, closes, midnight - 1, midnight)] == [4, 1, 1, 4]

    until(cluster, closes + 3)
    assert (total(cluster), total(cluster, midnight), cluster.status("p")["budget"]) == (1, 4, "1")
    assert all(stored_rules(record(cluster, name)).hours_spent for name in ("dev", "prod"))
    assert stored_hours(record(cluster, "prod")).rate == 2


@pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])
def test_the_closing_is_called_off_when_the_pod_ends(cluster, midnight, budget):
    cluster.apply(hourly(budget))
    run_pod(cluster, "dev", 2)
    cluster.advance(90)
    cluster.api.remove("pods", "job", "dev")
    cluster.advance(2)

    assert stored_rules(record(cluster, "dev")).schedule == ()
    assert cluster.status("p")["gpuHours"]["left"] == "0.05"


@pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])
def test_an_overspend_is_carried_and_a_new_leader_finds_the_same(cluster, midnight, budget):
    cluster.apply(hourly(budget))
    until(cluster, run_pod(cluster, "dev", 2) + 450)  # two and a half days' worth
    cluster.api.remove("pods", "job", "dev")
    cluster.advance(10)
    assert (limit(cluster, "dev", midnight), limit(cluster, "dev", midnight + DAY) > 0) == (0, True)

    for _ in range(2):
        until(cluster, max(midnight + 5, cluster.clock.now() + 5))
        shown = cluster.status("p")["gpuHours"]
        assert (shown["carried"], shown["spent"], shown["left"]) == ("0.15", "0", "0")
        assert (shown["returnsAt"], limit(cluster, "dev")) == (format_time(midnight + DAY), 0)
        cluster.start()


def test_granted_hours_reopen_at_once_and_leave_no_debt_even_if_the_grant_is_deleted(cluster, midnight):
    cluster.apply(hourly())
    began = run_pod(cluster, "dev", 2)
    until(cluster, began + 200)
    assert limit(cluster, "dev") == 0

    cluster.apply(grant("g", "p", began + 500, gpuHours=1, namespace="dev"), seconds=2)
    assert [limit(cluster, "dev", at) for at in (None, began + 499, began + 500)] == [4, 4, 0]
    until(cluster, began + 450)
    cluster.api.remove("pods", "job", "dev")
    until(cluster, began + 510)
    cluster.api.remove("gpugrants", "g")
    until(cluster, midnight - 10)
    cluster.start()
    until(cluster, midnight + 5)

    assert limit(cluster, "dev") == 4
    assert "carried" not in cluster.status("p")["gpuHours"]


@pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])
def test_a_grant_of_hours_counts_once_and_only_while_it_applies(cluster, midnight, budget):
    more = grant("more", "p", midnight, gpuHours=1)
    cluster.apply(
        hourly(budget),
        more,
        grant("model", "p", midnight, gpuHours=10, model="a100"),
        grant("namespace", "p", midnight, gpuHours=100, namespace="gone"),
    )
    assert stored_hours(record(cluster, "dev")).granted == 1

    cluster.api.remove("gpugrants", "more")
    cluster.advance(5)
    assert stored_hours(record(cluster, "dev")).granted == 0
    cluster.apply(more)  # as from a backup, with another uid
    assert stored_hours(record(cluster, "dev")).granted == 1

    with_model = hourly(budget)
    with_model["spec"]["models"] = [{"name": "a100"}]
    cluster.apply(with_model)
    assert stored_hours(record(cluster, "dev")).granted == 11


@pytest.mark.parametrize("is_down", [False, True], ids=["seen", "unseen"])
@pytest.mark.parametrize("edit", ["namespace", "from", "until", "gpuHours", "policy", "delete"])
def test_what_a_grant_has_paid_for_stays_paid_when_it_is_edited(cluster, midnight, edit, is_down):
    cluster.apply(hourly(), grant("g", "p", midnight + DAY, gpuHours=1, namespace="dev"))
    began = run_pod(cluster, "dev", 2)
    until(cluster, began + 100)
    if is_down:
        cluster.stop()
    until(cluster, began + 900)  # five days' hours
    cluster.api.edit("pods", "job", "dev", metadata={"deletionTimestamp": format_time(began + 900)})
    cluster.advance(5)
    values = {"namespace": "prod", "from": format_time(midnight + HOUR), "until": format_time(began + 1)}
    if edit == "delete":
        cluster.api.remove("gpugrants", "g")
    else:
        cluster.api.edit(
            "gpugrants", "g", spec={edit: (values | {"gpuHours": 0.01, "policy": "other"})[edit]}
        )
    cluster.advance(5)
    if is_down:
        cluster.start()
    until(cluster, midnight + 5)
    hours = stored_hours(record(cluster, "dev"))
    assert (hours.carried, hours.granted, limit(cluster, "dev")) == (0, 0, 4)


def test_an_edited_grant_gives_only_what_is_left_of_its_hours(cluster, midnight):
    cluster.apply(hourly(), grant("g", "p", midnight + DAY, gpuHours=1))
    until(cluster, run_pod(cluster, "dev", 2) + 900)
    cluster.api.remove("pods", "job", "dev")
    cluster.api.edit("gpugrants", "g", spec={"namespace": "dev", "gpuHours": 0.5})
    until(cluster, midnight + 5)
    assert [float(stored_hours(record(cluster, each)).granted) for each in ("dev", "prod")] == [0.1, 0]


def test_hours_granted_to_a_namespace_leave_its_team_no_debt_when_it_goes(cluster, midnight):
    cluster.apply(hourly("sharedGPUs"), grant("g", "p", midnight, gpuHours=1, namespace="prod"))
    until(cluster, run_pod(cluster, "prod", 2) + 450)
    cluster.api.remove("pods", "job", "prod")
    cluster.api.remove("namespaces", "prod")
    until(cluster, midnight + 5)
    assert stored_hours(record(cluster, "dev")).carried == 0


def test_a_debt_outlasts_its_policy(cluster, midnight):
    cluster.apply(hourly())
    until(cluster, run_pod(cluster, "dev", 2) + 450)
    cluster.api.remove("pods", "job", "dev")
    until(cluster, midnight + 5)
    cluster.api.remove("gpuquotapolicies", "p")
    for name in ("dev", "prod"):  # as the garbage collector would
        cluster.api.remove("resourcequotas", "gpuquota-p", name)
    cluster.advance(5)
    cluster.apply(hourly())
    assert (cluster.status("p")["gpuHours"]["carried"], limit(cluster, "dev")) == ("0.15", 0)


def test_a_new_team_is_not_judged_by_the_limit_that_each_of_its_namespaces_had(cluster, midnight):
    cluster.apply(hourly())
    for name in ("dev", "prod"):
        until(cluster, run_pod(cluster, name, 2) + 170)
        cluster.api.remove("pods", "job", name)
    until(cluster, midnight + 5)
    cluster.apply(hourly("sharedGPUs", "1/5"))
    assert stored_hours(record(cluster, "dev")).carried == 0
    assert cluster.status("p")["gpuHours"]["left"] == "0.2"


@pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])
def test_steady_use_and_a_new_leader_rewrite_no_limit(cluster, midnight, budget):
    cluster.apply(policy("p", "dev", "prod", **{budget: 4}, gpuHours={"limit": 100, "period": "Once"}))
    run_pod(cluster, "dev", 2)
    cluster.advance(20)
    before, mark = stored_rules(record(cluster, "dev")).schedule, len(cluster.api.calls)
    cluster.advance(900)
    assert [each for each in cluster.api.calls[mark:] if each.method != "GET" and not each.dry_run] == []

    report = record(cluster, "dev").reports
    cluster.start()
    assert (stored_rules(record(cluster, "dev")).schedule, record(cluster, "dev").reports) == (before, report)
    assert len(before) == 1


def test_a_closing_that_is_far_off_is_not_rewritten_for_every_pod(cluster, midnight):
    cluster.apply(policy("p", "dev", gpus=4, gpuHours={"limit": 100, "period": "Once"}))
    writes = []
    for number in range(60):
        run_pod(cluster, "dev", 1, f"job-{number}")
        writes += cluster.quota_writes(0.5)
    cluster.advance(6)

    assert len([each for each in writes if not each.to_status]) <= 2 * (30 / 5 + 1)
    assert stored_hours(record(cluster, "dev")).rate == 60


def test_while_the_ledger_cannot_be_read_the_quota_keeps_what_was_foreseen(cluster, midnight):
    cluster.apply(hourly())
    closes = run_pod(cluster, "dev", 2) + 180
    cluster.advance(20)
    cluster.api.fault = lambda call: call.plural == "gpuledgers" and ApiError(500, "no")
    cluster.start()
    until(cluster, closes + 3)

    assert (limit(cluster, "dev"), limit(cluster, "dev", midnight)) == (0, 4)
    assert [cluster.condition("p", each)["status"] for each in ("Enforced", "WithinHours")] == ["Unknown"] * 2
    assert "gpuHours" not in cluster.status("p")


def test_taking_the_bound_away_leaves_nothing_behind(cluster, midnight):
    cluster.apply(policy("p", "dev", "prod", gpus=4))
    before = cluster.quota("dev", "p")["metadata"]["annotations"]
    cluster.apply(hourly(hours=0))
    assert limit(cluster, "dev") == 0

    cluster.apply(policy("p", "dev", "prod", gpus=4))
    assert cluster.quota("dev", "p")["metadata"]["annotations"] == before
    assert "gpuHours" not in cluster.status("p")


def test_metrics_follow_the_clock(cluster, midnight):
    cluster.apply(hourly(), grant("g", "p", midnight, gpus=1))
    began = run_pod(cluster, "dev", 2)
    until(cluster, began + 90.5)
    found = {
        each.name.removeprefix("gpuquota_"): each.value
        for metric in cluster.leader.metrics()
        for each in metric.samples
        if each.labels.get("namespace", "dev") == "dev"
    }

    assert {
        name: value for name, value in found.items() if name.startswith("hours_") and "ledger" not in name
    } == {
        "hours_allowed": 0.1,
        "hours_spent": 0.05,
        "hours_left": 0.05,
        "hours_running_out": 1,
        "hours_run_out_timestamp_seconds": began + 180,
        "hours_period_end_timestamp_seconds": midnight,
    }
    assert (found["grants"], found["budget_gpus"]) == (1, 5)
