"""Nothing that a tenant writes, and no edit of a policy, loses a second of the ledger or counts it twice."""

from fractions import Fraction

import pytest

from gpuquota.cluster import kinds
from gpuquota.ledger import book, stored
from gpuquota.ledger.page import GrantRecord, Page, merged_gaps
from gpuquota.ledger.stored_series import size_of
from gpuquota.model.meta import format_time, parse_time
from gpuquota.sandbox import devices
from gpuquota.sandbox.objects import GPU, grant, node, pod, policy, whole_node
from tests.support.metering import gpu_seconds, hold_for, scoped, settled
from tests.support.simulation import namespace

HOUR, DAY = 3600, 86400
IN_2099 = parse_time("2099-01-01T00:00:00Z")
CLAIM = ("two", "dev")


def stop(cluster):
    cluster.advance(1)
    cluster.leader.stop()


def start(cluster):
    cluster.leader = cluster.start()
    cluster.advance(3)


def create_claim(cluster):
    """Gives the status that allocates two devices to it."""
    cluster.api.put(node("dra"), devices.resource_slice("dra", devices.whole_gpus(2, "dra", "NVIDIA L4")))
    manifest = devices.allocated(devices.claim("dev", "two", devices.request()), "dra", "gpu-0", "gpu-1")
    status = manifest.pop("status")
    cluster.create(manifest)
    cluster.advance(100)
    return status


def use_claim(cluster, status):
    user = pod("dev", {}, "user", resourceClaims=[{"name": "gpus", "resourceClaimName": "two"}])
    cluster.create(user)
    cluster.write_status(
        "resourceclaims", CLAIM, status | {"reservedFor": [{"resource": "pods", "name": "user"}]}
    )
    cluster.bind(("user", "dev"), "dra")
    return "user", "dev"


# The second wraps around to a few seconds ago, which looks like any other deletion. The last just fits.
@pytest.mark.parametrize("grace", [9999999999, 18446744070, 2**63 - 1, 9 * 10**9])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_pod_with_an_endless_grace_period_is_held_until_it_has_gone(metered, grace, restarts):
    began, key = metered.now, metered.run_pod(limits={GPU: 2})
    metered.advance(88)
    metered.delete_with_overflow(key, grace)
    if restarts:
        stop(metered)
        start(metered)
    metered.advance(50)
    metered.api.remove("pods", *key)
    ended = metered.now
    assert gpu_seconds(settled(metered)) == 2 * (ended - began)


def test_shortening_an_overflowed_grace_period_ends_the_pod_no_earlier_than_then(metered):
    key = metered.run_pod()
    metered.advance(10)
    asked = metered.now
    metered.delete_with_overflow(key)
    metered.advance(30)
    shortened = {"deletionTimestamp": format_time(asked + 1), "deletionGracePeriodSeconds": 1}
    metered.api.edit("pods", *key, metadata=shortened)
    assert gpu_seconds(settled(metered)) == 40


@pytest.mark.parametrize("off_by", [-DAY, -30, 30, 70 * 365 * DAY])
def test_a_forged_time_of_the_last_status_does_not_move_a_pods_end(metered, off_by):
    key = metered.run_pod()
    metered.advance(500)
    metered.forge("pods", key, metered.now + off_by)
    stopped = {"state": {"terminated": {"finishedAt": format_time(metered.now)}}}
    metered.api.edit("pods", *key, status={"phase": "Succeeded", "containerStatuses": [stopped]})
    assert gpu_seconds(settled(metered)) == 500


def test_without_managed_fields_a_nodes_wrong_clock_does_not_erase_a_pods_hours(metered):
    key = metered.run_pod()
    metered.advance(500)
    stopped = {"state": {"terminated": {"finishedAt": format_time(metered.now - 400)}}}
    metered.api.edit("pods", *key, status={"phase": "Succeeded", "containerStatuses": [stopped]})
    assert gpu_seconds(settled(metered)) == 500


def test_a_pod_that_is_said_to_be_bound_in_the_future_counts_from_when_it_is_seen(metered):
    key = metered.run_pod(node=None)
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": format_time(IN_2099)}
    metered.api.edit("pods", *key, spec={"nodeName": "whole"}, status={"conditions": [bound]})
    metered.advance(9)
    metered.delete(key)
    assert gpu_seconds(settled(metered)) == 9


@pytest.mark.parametrize("forged", [1, IN_2099])
def test_a_claim_counts_from_when_it_is_seen_allocated_whatever_its_managed_fields_say(metered, forged):
    status = create_claim(metered)
    metered.forge("resourceclaims", CLAIM, forged)
    metered.api.edit("resourceclaims", *CLAIM, status=status)
    metered.advance(30)
    metered.write_status("resourceclaims", CLAIM, {"allocation": None})
    assert gpu_seconds(settled(metered)) == 60


@pytest.mark.parametrize("ahead", [0, 70 * 365 * DAY])
def test_a_claim_that_is_in_use_throughout_a_gap_counts_throughout(metered, ahead):
    use_claim(metered, create_claim(metered))
    began = metered.now
    metered.advance(10)
    stop(metered)
    metered.advance(HOUR)
    metered.forge("resourceclaims", CLAIM, metered.now + ahead)
    start(metered)
    ledger = settled(metered)
    assert gpu_seconds(ledger) == 2 * (ledger.through - began)


@pytest.mark.parametrize("end", ["finish", "delete"])
def test_a_claim_that_is_deleted_under_its_pod_counts_until_the_pod_ends(metered, end):
    key = use_claim(metered, create_claim(metered))
    metered.advance(10)
    metered.api.remove("resourceclaims", *CLAIM)
    metered.advance(90)
    getattr(metered, end)(key)
    assert gpu_seconds(settled(metered)) == 200


def test_hours_follow_a_pod_that_gains_a_deadline_into_another_scope(metered):
    metered.create(scoped("timed", "prod", "Terminating"))
    metered.create(scoped("untimed", "prod", "NotTerminating"))
    key = metered.run_pod("prod")
    metered.advance(10)
    metered.api.edit("pods", *key, spec={"activeDeadlineSeconds": DAY})
    metered.advance(25)
    metered.delete(key)
    ledger = settled(metered)
    assert [gpu_seconds(ledger, policy=each, repeat=False) for each in ("untimed", "timed")] == [10, 25]


def test_a_model_that_is_learnt_after_a_policys_edit_counts_no_second_twice(metered):
    metered.api.put(node("new", {GPU: 8}))
    key = metered.run_pod(node="new")
    metered.advance(10)
    metered.create(policy("p", "dev", gpus=99, resources=[{"name": GPU, "weight": 2}]))
    metered.advance(10)
    metered.api.put(whole_node("new", product="Tesla-T4"))
    metered.advance(10)
    metered.delete(key)
    assert gpu_seconds(settled(metered)) == 10 + 2 * 20


def across_a_gap(cluster, change):
    """One GPU is held for 53 seconds. The last 33 follow a change that no operator saw."""
    key = cluster.run_pod()
    cluster.advance(4)
    stop(cluster)
    cluster.advance(15)
    change()
    cluster.advance(20)
    start(cluster)
    cluster.advance(10)
    cluster.delete(key)
    return settled(cluster)


@pytest.mark.parametrize("name", ["a-first", "z-last"])
def test_a_policy_that_is_added_unseen_leaves_each_second_in_the_total_once(metered, name):
    ledger = across_a_gap(metered, lambda: metered.create(policy(name, "dev", gpus=9)))
    found = [gpu_seconds(ledger, **each) for each in ({"repeat": False}, {"policy": "p"}, {"policy": name})]
    assert found == [53, 53, 33]


@pytest.mark.parametrize("name", ["renamed", "p"])
def test_a_policy_that_is_replaced_unseen_loses_no_second(metered, name):
    def replace():
        metered.api.remove("gpuquotapolicies", "p")
        metered.create(policy(name, "dev", gpus=9))

    ledger = across_a_gap(metered, replace)
    assert gpu_seconds(ledger) == gpu_seconds(ledger, repeat=False) == 53


def test_a_namespaces_first_policy_counts_from_its_creation_even_if_that_was_unseen(metered):
    metered.run_pod("prod")
    ledger = across_a_gap(metered, lambda: metered.create(policy("new", "prod", gpus=9)))
    assert gpu_seconds(ledger, until=ledger.through, namespace="prod", policy="new") == 33 + 19


@pytest.mark.parametrize("next_policy", ["p", "theirs"])
@pytest.mark.parametrize("later", [0, 40 * DAY])
def test_the_next_team_with_a_namespaces_name_reads_nothing_of_the_former(
    metered, monkeypatch, next_policy, later
):
    monkeypatch.setattr(book, "_EXACT_CHANGES", 4)  # so that both teams' hours are folded into totals
    hours = {"limit": 777, "period": "Month"}
    metered.create(policy("p", "dev", gpus=9, gpuHours=hours))
    metered.create(grant("secret", "p", metered.now + 900, namespace="dev", gpuHours=5))
    for _ in range(5):
        hold_for(metered, 100)
        metered.advance(5)
    assert [each.name for each in settled(metered, "dev").grants.values()] == ["secret"]
    for gone in (("gpustatements", "hours", "dev"), ("namespaces", "dev"), ("gpuquotapolicies", "p")):
        metered.api.remove(*gone)
    metered.advance(900)
    metered.create(policy(next_policy, "dev", gpus=9, gpuHours=hours | {"limit": 1}))
    metered.create(namespace("dev"))
    for _ in range(5):
        metered.advance(5)
        hold_for(metered, 3)
    metered.advance(later)
    stop(metered)
    start(metered)

    own = settled(metered, "dev")
    assert (gpu_seconds(own), {each.policy for each in own.accounts}, own.grants) == (15, {next_policy}, {})
    assert [terms.limit for changes in own.limits.values() for terms in changes.values()] == [1]
    assert gpu_seconds(metered.ledger()) == 515


def test_a_namespace_is_unmetered_for_as_long_as_an_object_there_cannot_be_read(metered):
    metered.create(policy("other", "prod", gpus=9))
    metered.advance(5)
    began = metered.now - 1
    metered.create(pod("dev", {GPU: "many"}, "odd", nodeName="whole"))
    metered.advance(20 * DAY)  # into the next page
    ledger = settled(metered)
    assert merged_gaps(ledger.namespace_gaps["dev"], 0, 2**32) == [(began, ledger.through)]
    stop(metered)
    start(metered)
    metered.api.remove("pods", "odd", "dev")
    ended = metered.now
    for ledger in (settled(metered), metered.ledger("dev")):
        assert ledger.namespace_gaps.keys() == {"dev"}
        assert merged_gaps(ledger.namespace_gaps["dev"], 0, 2**32) == [(began, ended)]


def test_a_page_has_no_entry_that_its_crd_refuses_and_no_object_too_large_to_store(monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES", 1000)
    page = Page(0, 0, 9, name="page", writer="op/1")
    page.grants = {
        f"uid-{each}": GrantRecord("p", "g", None, Fraction(each, 10**40 + 1), 1, 2) for each in range(99)
    }
    reader, objects = stored.PageReader(), stored.ledger_objects(page)
    assert max(map(size_of, objects)) < 2000
    found = [
        reader.read(kinds.LEDGER.parse(each))
        for each in sorted(objects, key=lambda each: each["metadata"]["name"])
    ]
    assert (reader.problems, found[-1].grants.keys()) == ([], page.grants.keys())
