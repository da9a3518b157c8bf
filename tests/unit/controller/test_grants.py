"""Grants, from the object to the quotas' schedules and back to its status."""

from fractions import Fraction
from random import Random

import pytest

from gpuquota.budget.annotations import stored_rules
from gpuquota.cluster.client import ApiError
from gpuquota.model.names import SCHEDULE_ANNOTATION
from gpuquota.sandbox.objects import GPU, grant, policy, whole_node
from gpuquota.schedule.timeline import MOST_STAGES
from tests.support.budgets_in_time import events, limit, record
from tests.support.simulation import GPU_KEY, namespace

HOUR, DAY = 3600, 86400


@pytest.fixture
def now(cluster):
    cluster.start()
    return int(cluster.clock.now())


def state(cluster, name):
    status = cluster.api.stored("gpugrants", name)["status"]
    return status["phase"], status["conditions"][0]["reason"]


def test_grants_add_up_and_their_ends_are_written_ahead(cluster, now):
    cluster.apply(
        policy("p", "dev", "prod", gpus=4),
        grant("all", "p", now + DAY, gpus=2),
        grant("dev", "p", now + 2 * DAY, now + HOUR, gpus="1/1", namespace="dev"),
    )
    moments = (now + HOUR - 1, now + HOUR, now + DAY, now + 2 * DAY)

    assert [limit(cluster, "dev", at) for at in moments] == [6, 7, 5, 4]
    assert [limit(cluster, "prod", at) for at in moments] == [6, 6, 4, 4]
    assert (cluster.hard("dev", "p")[GPU_KEY], cluster.hard("prod", "p")[GPU_KEY]) == ("7", "6")
    assert (state(cluster, "all"), state(cluster, "dev")) == (("Active", "InForce"), ("Pending", "Scheduled"))
    assert (cluster.status("p")["budget"], cluster.reason("p")) == ("6", "Enforced")
    assert cluster.quota_writes(600) == []


@pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])
@pytest.mark.parametrize("how", ["ends", "is deleted", "ends with no operator"])
def test_a_grant_leaves_the_quota_as_it_found_it(cluster, now, budget, how):
    cluster.apply(policy("p", "dev", **{budget: 4}))
    before = cluster.quota("dev", "p")
    cluster.apply(grant("g", "p", now + 100, gpus=4))
    assert limit(cluster, "dev") == 8

    if how == "is deleted":
        cluster.api.remove("gpugrants", "g")
    elif how == "ends":
        cluster.advance(now + 100 - cluster.clock.now())
    else:
        cluster.stop()
        cluster.advance(100)
        assert limit(cluster, "dev") == 4
        cluster.start()
    cluster.advance(3)

    after = cluster.quota("dev", "p")
    for each in (before, after):
        each["metadata"]["annotations"].pop("gpuquota.dev/term", None)
    assert (after["spec"], after["metadata"]["annotations"]) == (
        before["spec"],
        before["metadata"]["annotations"],
    )
    assert how == "is deleted" or state(cluster, "g") == ("Ended", "Ended")


def test_a_cap_stays_where_it_is(cluster, now):
    cluster.apply(
        policy("p", "dev", gpus=4, resources=[{"name": GPU, "max": 6}]), grant("g", "p", now + DAY, gpus=8)
    )
    assert cluster.hard("dev", "p")[GPU_KEY] == "6"


@pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])
def test_a_grant_for_a_model_raises_its_cap_and_the_budget_and_no_other_cap(cluster, now, budget):
    models = [{"name": "a100", budget: 2}, {"name": "l4", budget: 2}]
    cluster.apply(
        whole_node("l4", 8, "NVIDIA-L4"),
        policy("p", "dev", **{budget: 4}, models=models),
        grant("a100", "p", now + DAY, gpus=3, model="a100"),
        grant("any", "p", now + HOUR, gpus=1),
    )

    def limits(at):
        return [limit(cluster, "dev", at, part) for part in ("p", "p.model.a100", "p.model.l4")]

    assert [limits(at) for at in (None, now + HOUR, now + DAY)] == [[8, 5, 2], [7, 5, 2], [4, 2, 2]]
    assert state(cluster, "a100") == ("Active", "InForce")


def test_a_key_has_its_room_before_a_grant_begins(cluster, now):
    cluster.apply(policy("p", "dev", gpus=4), grant("g", "p", now + DAY, now + HOUR, gpus=4))
    assert cluster.quota("dev", "p")["status"]["hard"][GPU_KEY] == "4"

    cluster.advance(HOUR - 300)
    cluster.recount("gpuquota-p", "dev")
    cluster.advance(5)
    assert cluster.quota("dev", "p")["status"]["hard"][GPU_KEY] == "8"


@pytest.mark.parametrize(
    ("fields", "reason", "words"),
    [
        ({"policy": "other", "gpus": 1}, "PolicyMissing", "no GPUQuotaPolicy other"),
        ({"namespace": "gone", "gpus": 1}, "NamespaceMissing", "no namespace gone"),
        ({"namespace": "prod", "gpus": 1}, "NamespaceNotCovered", "does not cover the namespace prod"),
        ({"model": "h100", "gpus": 1}, "ModelMissing", "no model h100"),
        ({"gpuHours": 1}, "NoBudget", "no gpuHours"),
        ({"gpus": "many"}, "InvalidSpec", "spec.gpus"),
        ({}, "InvalidSpec", "set one"),
    ],
)
def test_a_grant_that_adds_nothing_says_why_and_stops_no_other(cluster, now, fields, reason, words):
    bad = grant("bad", "p", now + DAY)
    bad["spec"] |= fields
    cluster.apply(policy("p", "dev", sharedGPUs=4), bad, grant("good", "p", now + DAY, gpus=2))

    assert state(cluster, "bad") == ("Pending", reason)
    assert words in cluster.api.stored("gpugrants", "bad")["status"]["conditions"][0]["message"]
    assert (limit(cluster, "dev"), cluster.status("p")["budget"]) == (6, "6")


def test_a_grant_comes_into_force_with_its_policy_and_namespace_and_only_once_it_is_written(cluster, now):
    cluster.apply(grant("g", "p", now + DAY, gpus=2, namespace="new"))
    cluster.apply(policy("p", "new", gpus=1))
    assert state(cluster, "g") == ("Pending", "NamespaceMissing")

    cluster.syncing = False
    cluster.apply(namespace("new"))
    assert state(cluster, "g") == ("Pending", "Syncing")

    cluster.syncing = True
    cluster.recount("gpuquota-p", "new")
    cluster.advance(10)
    assert (state(cluster, "g"), limit(cluster, "new")) == (("Active", "InForce"), 3)


@pytest.mark.parametrize(("budget", "who"), [("gpus", "dev"), ("sharedGPUs", "The team")])
def test_an_event_warns_once_before_an_end_that_leaves_use_over_the_budget(cluster, now, budget, who):
    cluster.apply(policy("p", "dev", **{budget: 4}), grant("g", "p", now + DAY + 100, gpus=4))
    cluster.use("dev", "p", 6)
    cluster.advance(10)
    cluster.use("dev", "p", 4)
    cluster.advance(100)
    assert events(cluster, "GrantEnding") == []

    for gpus in (6, 7):
        cluster.use("dev", "p", gpus)
        cluster.advance(5)
    warnings = events(cluster, "GrantEnding")
    assert [each["involvedObject"]["kind"] for each in warnings] == ["GPUGrant", "ResourceQuota"]
    assert f"{who} holds 6 GPUs, above the budget of 4" in warnings[0]["message"]
    assert cluster.condition("p", "WithinBudget")["status"] == "True"


def test_more_grants_than_a_schedule_holds_never_allow_too_much(cluster, now):
    grants = [
        grant(f"g{each}", "p", now + 100 * each + 50, now + 100 * each, gpus=1) for each in range(1, 40)
    ]
    cluster.apply(policy("p", "dev", gpus=4), *grants)
    assert len(stored_rules(record(cluster, "dev")).schedule) < MOST_STAGES
    assert [limit(cluster, "dev", now + each) for each in (100, 3900, 3950)] == [5, 4, 4]

    cluster.advance(3000)
    assert [limit(cluster, "dev", now + each) for each in (3900, 3950)] == [5, 4]


def test_without_the_crd_policies_are_enforced_all_the_same(cluster):
    cluster.api.unserved.add("gpugrants")
    cluster.start()
    cluster.apply(policy("p", "dev", gpus=4))
    assert cluster.reason("p") == "Enforced"


def test_what_is_granted_to_one_of_a_teams_namespaces_is_kept_for_it(cluster, now):
    cluster.apply(
        policy("p", "dev", "prod", sharedGPUs=4), grant("g", "p", now + DAY, gpus=6, namespace="dev")
    )
    cluster.use("prod", "p", 4)
    cluster.advance(5)

    assert (limit(cluster, "dev"), limit(cluster, "prod")) == (6, 4)
    assert (limit(cluster, "dev", now + DAY), limit(cluster, "prod", now + DAY)) == (0, 4)


def test_a_team_gets_a_grant_that_begins_with_no_operator(cluster, now):
    cluster.apply(policy("p", "dev", "prod", sharedGPUs=4), grant("g", "p", now + DAY, now + HOUR, gpus=4))
    totals = [
        sum(limit(cluster, name, at) for name in ("dev", "prod")) for at in (now, now + HOUR, now + DAY)
    ]

    assert totals == [4, 8, 4]
    assert cluster.quota_writes(600) == []


@pytest.mark.parametrize("seed", range(4))
def test_a_teams_allowances_never_pass_its_budget_at_any_time_after_any_write(cluster, now, seed):
    """With use that moves, writes that fail or lose their answer, and leaders that die in the middle."""
    chance, names, grants, highest = Random(seed), ["dev", "prod", "third"], [], []
    cluster.apply(namespace("third"), policy("p", *names, sharedGPUs=6, guaranteedGPUs=1))

    def budget(at):
        return 6 + sum(gpus for gpus, start, end in grants if start <= at < end)

    def check(plural, _stored):
        present = cluster.clock.now()
        for at in {present, *(each for _, *edges in grants for each in edges if each > present)}:
            if plural == "resourcequotas":
                highest.append(Fraction(sum(limit(cluster, name, at) for name in names), budget(at)))

    cluster.api.on_change.append(check)
    cluster.api.fault = lambda call: call.writes_a_quota and chance.random() < 0.1 and ApiError(500, "no")
    cluster.api.lose_answer = lambda call: call.writes_a_quota and chance.random() < 0.05
    for turn in range(16):
        present = int(cluster.clock.now())
        if turn % 4 == 0:
            start = present + chance.choice([0, 0, 9])
            grants.append((chance.randint(1, 8), start, start + chance.randint(5, 40)))
            whose = chance.choice([{}, {"namespace": "dev"}])
            cluster.api.put(grant(f"g{turn}", "p", grants[-1][2], start, gpus=grants[-1][0], **whose))
        name = chance.choice(names)
        cluster.use(name, "p", chance.choice([0, int(limit(cluster, name))]))
        cluster.advance(chance.choice([0.01, 0.03, 2, 6]))
        if chance.random() < 0.25:
            cluster.stop()
            cluster.advance(chance.choice([0, 10]))
            cluster.start()

    assert max(highest) == 1
    cluster.api.fault = cluster.api.lose_answer = lambda _call: None
    for name in names:
        cluster.use(name, "p", 0)
    cluster.advance(70)
    assert sum(limit(cluster, name) for name in names) == 6
    assert not any(SCHEDULE_ANNOTATION in record(cluster, name).annotations for name in names)
