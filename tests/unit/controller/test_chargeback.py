"""Hours by user and label, and in namespaces without a policy."""

from fractions import Fraction

import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.ledger import bounds, stored_details
from gpuquota.model.labels import OTHER
from gpuquota.model.meta import format_time, parse_time
from gpuquota.model.names import API_VERSION, DETAILS_ANNOTATION
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import GPU, policy
from tests.support.metering import hold_for, metered_cluster, reported, scoped, seconds_by, settled
from tests.support.simulation import namespace

HOUR, DAY, FEBRUARY = 3600, 86400, 1801440000
LABELS = {"perUser": {"label": "user"}, "reportLabels": ["project"]}


@pytest.fixture
def labelled(metered):
    metered.create(policy("p", "dev", "prod", gpus=99, **LABELS))
    metered.advance(2)
    return metered


def details(cluster):
    return [each for each in cluster.objects() if each not in cluster.pages()]


def test_every_grouping_adds_up_and_what_has_no_label_is_a_row(labelled):
    hold_for(labelled, 10, labels={"user": "ada", "project": "x"})
    hold_for(labelled, 20, labels={"user": "ada", "project": ""})
    hold_for(labelled, 40, "prod", labels={"project": "x"})
    assert seconds_by(labelled, "user") == {"ada": 30, None: 40}
    assert seconds_by(labelled, "label:project") == {"x": 50, None: 20}
    both = {("dev", "ada", "x"): 10, ("dev", "ada", None): 20}
    assert seconds_by(labelled, "namespace", "user", "label:project") == both | {("prod", None, "x"): 40}
    assert seconds_by(labelled, "namespace", "user", "label:project", inside="dev") == both
    assert not any("on record" in note for note in reported(labelled, "user")["notes"])


def test_relabelling_a_pod_or_its_namespace_moves_no_past_hours(labelled):
    labelled.api.put(namespace("dev", project="theirs"))
    key = labelled.run_pod(labels={"project": "own"})
    labelled.advance(10)
    labelled.relabel(key, {"project": None})
    labelled.advance(20)
    labelled.api.put(namespace("dev", project="renamed"))
    labelled.advance(40)
    labelled.delete(key)
    assert seconds_by(labelled, "label:project") == {"own": 10, "theirs": 20, "renamed": 40}


def test_a_label_counts_from_when_a_policy_names_it_and_the_report_says_so(metered):
    key = metered.run_pod(labels={"project": "x"})
    metered.advance(HOUR)
    metered.create(policy("p", "dev", gpus=99, reportLabels=["project"]))
    metered.advance(10)
    metered.delete(key)
    assert seconds_by(metered, "label:project") == {"x": 10, None: HOUR}
    assert "For 1.00 GPU-hours no label project is on record" in str(
        reported(metered, "label:project")["notes"]
    )


def test_a_pod_under_two_policies_keeps_the_labels_that_either_names(metered):
    metered.create(policy("z", "dev", gpus=99, **LABELS))
    metered.advance(2)
    hold_for(metered, 10, labels={"user": "ada", "project": "x"})
    assert seconds_by(metered, "user", "label:project") == {("ada", "x"): 10}
    assert seconds_by(metered, "policy", "user") == {("p", "ada"): 10, ("z", "ada"): 10}


def test_a_claim_counts_for_its_pod_also_when_that_is_heard_of_late_relabelled_or_gone(labelled):
    labelled.api.put(devices.resource_slice("dra", devices.whole_gpus(1, "dra")))
    its_pod = labelled.run_claims_pod("dev", "c", {"user": "ada"})
    manifest = labelled.api.stored("pods", *its_pod)
    labelled.api.remove("pods", *its_pod)
    claim = devices.allocated(devices.claim("dev", "c", devices.request()), "dra", "gpu-0")
    claim["status"]["reservedFor"] = [{"resource": "pods", "name": its_pod[0]}]
    labelled.create(claim)
    labelled.advance(3)
    labelled.api.put(manifest)
    labelled.advance(7)
    labelled.relabel(its_pod, {"user": "bo"})
    labelled.advance(20)
    labelled.delete(its_pod)
    labelled.write_status("resourceclaims", ("c", "dev"), {"reservedFor": None})
    labelled.advance(5)
    labelled.write_status("resourceclaims", ("c", "dev"), {"allocation": None})
    assert seconds_by(labelled, "user") == {"ada": 10, "bo": 25}


def test_a_new_leader_books_the_gap_under_the_labels_that_it_finds(labelled):
    key = labelled.run_pod(labels={"user": "ada"})
    labelled.advance(10)
    labelled.leader.kill()
    labelled.advance(90)
    labelled.leader = labelled.start()
    labelled.advance(10)
    labelled.delete(key)
    assert seconds_by(labelled, "user") == {"ada": 110}
    assert len(details(labelled)) == 1


@pytest.mark.parametrize("writes", range(9))
def test_a_crash_at_any_write_of_a_months_end_leaves_labels_and_totals_in_step(labelled, monkeypatch, writes):
    monkeypatch.setattr(stored_details, "MOST_BYTES", 150)
    start, key = labelled.now, labelled.run_pod(labels={"user": "ada"})
    labelled.advance_to(FEBRUARY - 1)
    mark = len(labelled.api.calls)
    labelled.api.fault = lambda call: len(labelled.writes(mark)) > writes and ApiError(0, "no answer")
    hold_for(labelled, 1, labels={"user": "bo"})
    labelled.advance(30)
    labelled.leader.kill()
    labelled.api.fault = lambda _call: None
    labelled.leader = labelled.start()
    labelled.advance(10)
    labelled.delete(key)
    end, found = labelled.now, seconds_by(labelled, "user")
    assert found.pop("ada") == end - start and found in ({}, {"bo": 1})


def test_a_tenants_flood_of_values_is_folded_and_costs_no_other_namespace_a_row(labelled, monkeypatch):
    monkeypatch.setattr(bounds, "MOST_VALUES", 2)
    for inside, project in [("dev", each) for each in "abcda"] + [("prod", "c"), ("dev", "")]:
        hold_for(labelled, 10, inside, labels={"user": "ada", "project": project})
        if project == "b":  # the next leader knows what has been seen
            labelled.leader.stop()
            labelled.leader = labelled.start()
            labelled.advance(2)
    own = {("dev", "a"): 20, ("dev", "b"): 10, ("dev", OTHER): 20, ("dev", None): 10}
    assert seconds_by(labelled, "namespace", "label:project") == own | {("prod", "c"): 10}
    assert seconds_by(labelled, "user") == {"ada": 70}
    (note,) = (each for each in reported(labelled, "label:project")["notes"] if OTHER in each)
    assert note.startswith("In dev, (other) stands for every further label project")


@pytest.mark.parametrize("bound", ["MOST_COMBINATIONS", "MOST_PAIRS"])
def test_too_many_combinations_cost_no_user_their_row(labelled, monkeypatch, bound):
    monkeypatch.setattr(bounds, bound, 1)
    for user, project in (("ada", "x"), ("bo", "y"), ("ada", "x"), ("cy", "")):
        hold_for(labelled, 10, labels={"user": user, "project": project})
    assert seconds_by(labelled, "user", "label:project") == {
        ("ada", "x"): 20,
        ("bo", OTHER): 10,
        ("cy", None): 10,
    }


def test_users_past_the_bound_share_their_hours_so_none_is_refunded_and_a_new_month_frees_them(
    labelled, monkeypatch
):
    monkeypatch.setattr(bounds, "MOST_USERS", 1)
    hold_for(labelled, HOUR, labels={"user": "ada"})
    hold_for(labelled, 2 * HOUR, labels={"user": "bo"})
    labelled.advance_to(FEBRUARY - 4 * HOUR)
    labelled.run_pod(labels={"user": "cy"})
    labelled.advance(HOUR)
    users = labelled.leader.leader.hours.users
    assert [users.rate("p", each, labelled.now) for each in ("ada", "cy")] == [0, 1]
    labelled.advance_to(FEBRUARY + DAY)
    assert [users.spent("p", each, 0, FEBRUARY) for each in ("ada", "bo", "cy", "")] == [1, 6, 6, 0]
    assert users.spent("p", "cy", FEBRUARY + HOUR, FEBRUARY + DAY) == 23
    assert seconds_by(labelled, "user", span=(FEBRUARY + HOUR, FEBRUARY + 2 * HOUR)) == {"cy": HOUR}


def test_a_users_hours_are_rated_span_namespaces_and_outlast_the_leader(metered):
    hours = {"limit": 20, "period": "Week"}
    rated = {"models": [{"name": "h100", "rate": 4}], "perUser": {"label": "user", "gpuHours": hours}}
    metered.create(policy("p", "dev", "prod", gpus=99, **rated))
    metered.advance(2)
    told = set()
    metered.leader.leader.hours.users.listeners.append(lambda *whose: told.add(whose))
    for inside in ("dev", "prod"):
        hold_for(metered, 900, inside, labels={"user": "ada"})
    hold_for(metered, 450)
    metered.advance(40 * DAY)
    metered.leader.stop()
    metered.leader = metered.start()
    metered.advance(2)
    users = metered.leader.leader.hours.users
    spent = {name: users.spent("p", name, 0, metered.now) for name in users.names("p")}
    assert (spent, told) == ({"ada": 2, "": Fraction(1, 2)}, {("p", "ada"), ("p", "")})
    assert [each.limit for _, each in users.limits("p")] == [20]


def test_a_statement_has_no_names_of_the_team_that_had_the_namespace_before(labelled):
    hold_for(labelled, 10, labels={"user": "earlier"})
    settled(labelled)
    for name in ("hours", "hours-by-label"):
        labelled.api.remove("gpustatements", name, "dev")
    labelled.api.remove("namespaces", "dev")
    labelled.advance(5)
    labelled.create(namespace("dev"))
    hold_for(labelled, 4, labels={"user": "later"})
    assert seconds_by(labelled, "user", inside="dev") == {"later": 4}
    assert "earlier" not in str(labelled.api.stored("gpustatements", "hours-by-label", "dev"))


def test_labels_in_a_statement_end_where_an_earlier_operator_went_on_without_them(labelled):
    start, _ = labelled.now, labelled.run_pod(labels={"user": "ada"})
    written = settled(labelled, "dev").through
    labelled.leader.stop()
    hours, labels = (
        labelled.api.stored("gpustatements", each, "dev") for each in ("hours", "hours-by-label")
    )
    assert "ada" not in str(hours["spec"])
    labelled.api.edit("gpustatements", "hours", "dev", spec={"through": format_time(written + 100)})
    end = parse_time(labels["spec"]["through"])
    found = seconds_by(labelled, "user", inside="dev", span=(start, written + 100))
    assert found == {"ada": end - start, None: written + 100 - end}


def test_pods_are_metered_in_a_cluster_that_has_never_had_a_policy():
    with metered_cluster() as cluster:
        cluster.leader = cluster.start()
        cluster.advance(60)
        assert cluster.writes() == []
        hold_for(cluster, 10, limits={GPU: 8})
        assert seconds_by(cluster, "namespace", "policy") == {("dev", None): 80}
        assert seconds_by(cluster, "namespace", inside="dev") == {"dev": 80}


def test_what_is_in_no_policys_scope_is_metered_once_and_a_schedulers_reservation_never(metered):
    metered.create(scoped("timed", "prod", "Terminating"))
    metered.api.put(namespace("kai-resource-reservation"))
    metered.advance(2)
    hold_for(metered, 10, "prod", activeDeadlineSeconds=99)
    hold_for(metered, 20, "prod")
    hold_for(metered, 40, "kai-resource-reservation")
    assert seconds_by(metered, "policy") == {"timed": 10, None: 20}


def test_a_name_that_is_classified_as_a_gpu_counts_from_then_on_without_a_policy(metered):
    key = metered.run_pod("prod", {"example.com/card": 1})
    metered.advance(100)
    spec = {"gpuNames": ["example.com/card"]}
    metered.create(
        {"apiVersion": API_VERSION, "kind": "GPUClassification", "metadata": {"name": "c"}, "spec": spec}
    )
    metered.advance(10)
    metered.delete(key)
    assert seconds_by(metered, "namespace") == {"prod": 10}


def test_without_labels_a_pod_costs_no_write_of_details(metered):
    before = settled(metered) and details(metered)
    hold_for(metered, 10)
    settled(metered)
    assert details(metered) == before != []


def test_details_are_deleted_with_their_page_and_when_an_earlier_operator_has_deleted_that(metered):
    metered.advance(40 * DAY)
    metered.leader.stop()
    metered.api.remove("gpuledgers", metered.pages()[0]["metadata"]["name"])
    metered.advance(800 * DAY)
    metered.leader = metered.start()
    metered.advance(800 * DAY)
    pages = [each["metadata"]["name"] + "/details" for each in metered.pages()]
    assert [each["spec"]["continues"] for each in details(metered)] == pages


def test_damaged_details_are_reported_and_cost_no_hours(labelled, caplog):
    hold_for(labelled, 10, labels={"user": "ada"})
    labelled.leader.stop()
    for each in details(labelled):
        labelled.api.edit(
            "gpuledgers", each["metadata"]["name"], metadata={"annotations": {DETAILS_ANNOTATION: "{"}}
        )
    labelled.leader = labelled.start()
    assert seconds_by(labelled, "user") == {None: 10} and "is damaged" in caplog.text


def test_a_new_policys_statements_are_soon_written_and_then_nothing_is(metered):
    names = [f"team-{each}" for each in range(100)]
    metered.api.put(*map(namespace, names))
    for name in names:
        metered.run_pod(name)
    metered.advance(200)
    mark = len(metered.api.calls)
    metered.create(policy("teams", *names, gpus=99))
    metered.advance(10)
    assert sum(each.plural == "gpustatements" for each in metered.writes(mark)) == 100
    mark = len(metered.api.calls)
    metered.create(policy("p", "dev", gpus=99, gpuHours={"limit": 5, "period": "Day"}))  # none of theirs
    metered.advance(600)
    assert [each.plural for each in metered.writes(mark)] == ["gpuledgers"]
