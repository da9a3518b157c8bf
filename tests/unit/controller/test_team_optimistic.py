"""sharing: Optimistic, with the real reconcilers in virtual time."""

import pytest

from gpuquota.api.policy import parse_spec
from gpuquota.budget.annotations import quota_at, stored_rules
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.model.errors import InputError
from gpuquota.model.meta import format_time
from gpuquota.model.names import API_VERSION, SCHEDULE_ANNOTATION
from gpuquota.sandbox.objects import GPU, job, policy
from tests.support.controllers import NAMES, Job, ReplicaSet, allowance, team
from tests.support.simulation import namespace


def optimistic(cluster, shared=16, **spec):
    return team(cluster, shared, sharing="Optimistic", **spec)


def limits(cluster, later=0):
    quotas = (kinds.QUOTA.parse(cluster.quota(name, "team")) for name in NAMES)
    return [stored_rules(quota_at(each, cluster.clock.now() + later)).allowance.compute for each in quotas]


def test_a_first_try_passes_and_the_others_shrink_and_grow_again(cluster):
    pods = optimistic(cluster)
    assert (limits(cluster), cluster.reason("team")) == ([16, 16, 16], "Enforced")

    large, _ = pods.create("dev", 12)
    cluster.advance(1)
    assert limits(cluster) == [16, 4, 4]
    assert "is spent" in pods.create("prod", 5)[1]

    pods.end(large)
    cluster.advance(1)
    assert pods.create("prod", 16)[0]


def test_guarantees_and_ceilings_are_never_on_offer(cluster):
    members = [{"namespace": "prod", "guaranteedGPUs": 8}, {"namespace": "test", "gpus": 3}]
    pods = optimistic(cluster, guaranteedGPUs=1, members=members)
    assert limits(cluster) == [7, 14, 3]

    assert pods.create("dev", 7)[0] and pods.create("test", 3)[0]  # in the same moment
    cluster.advance(1)
    assert limits(cluster) == [7, 8, 3]


def test_after_a_burst_past_the_budget_nothing_starts_until_the_team_is_back_within_it(cluster):
    pods = optimistic(cluster)
    first, _ = (pods.create(name, 12)[0] for name in NAMES[:2])
    cluster.advance(2)
    assert not any(pods.create(name, 1)[0] for name in NAMES)
    assert "The team holds 24 GPUs" in cluster.condition("team", "WithinBudget")["message"]
    assert sum(allowance(cluster, name) for name in NAMES) <= 16

    pods.end(first)
    cluster.advance(1)
    assert limits(cluster) == [4, 16, 4]


def test_offers_never_lapse_under_an_operator_and_always_within_four_minutes_without(cluster):
    pods = optimistic(cluster)
    assert len(cluster.quota_writes(540)) <= 3 * len(NAMES)
    for second in range(0, 400, 20):
        if second == 200:
            cluster.start()
        cluster.advance(20)
        assert (limits(cluster, 50), sum(limits(cluster, 240))) == ([16, 16, 16], 16)

    cluster.stop()
    cluster.advance(240)
    assert "its own part of the team budget" in pods.create("dev", 8)[1]
    assert pods.create("dev", 5)[0]

    cluster.start()
    assert limits(cluster) == [16, 11, 11]


def test_going_back_to_exact_withdraws_the_offers(cluster):
    optimistic(cluster)
    cluster.apply(policy("team", *NAMES, sharedGPUs=16))
    assert sum(limits(cluster)) == 16
    assert not any(
        SCHEDULE_ANNOTATION in cluster.quota(name, "team")["metadata"]["annotations"] for name in NAMES
    )


def test_a_quota_that_cannot_be_written_does_not_keep_the_others_from_their_offers(cluster):
    pods = optimistic(cluster)
    cluster.api.fault = lambda call: call.writes_a_quota and call.namespace == "test" and ApiError(403, "no")
    assert pods.create("dev", 2)[0]
    assert len(cluster.quota_writes(600)) < 400
    assert limits(cluster)[2] == allowance(cluster, "test")
    assert limits(cluster)[0] >= 16 - allowance(cluster, "test")


def test_a_namespace_that_joins_leaves_the_offers_in_place(cluster):
    optimistic(cluster)
    seen = []
    cluster.api.on_change.append(lambda *_: seen.append(min(limits(cluster))))
    cluster.apply(namespace("new"), policy("team", *NAMES, "new", sharedGPUs=16, sharing="Optimistic"))
    assert set(seen) == {16}


def test_an_offer_ends_with_the_grant_that_it_came_from(cluster):
    optimistic(cluster)
    spec = {"policy": "team", "gpus": 8, "until": format_time(cluster.clock.now() + 60)}
    cluster.apply({"apiVersion": API_VERSION, "kind": "GPUGrant", "metadata": {"name": "more"}, "spec": spec})
    assert (limits(cluster), sum(limits(cluster, 56))) == ([24, 24, 24], 16)
    cluster.advance(60)
    assert limits(cluster) == [16, 16, 16]


def test_two_gangs_still_take_turns(cluster):
    pods = optimistic(cluster, 12)
    gangs = [Job(pods, name, "train", 1, parallelism=8) for name in NAMES[:2]]
    cluster.advance(10)
    assert [len(each.running) for each in gangs] == [8, 4]


@pytest.mark.parametrize(
    ("shared", "members", "start"),
    [(12, [], 2), (12, [], 20), (16, [{"namespace": "test", "guaranteedGPUs": 4}], 2)],
)
def test_gangs_take_turns_when_their_controller_is_slow_or_a_guarantee_leaves_too_little(
    cluster, shared, members, start
):
    pods = optimistic(cluster, shared, **({"members": members} if members else {}))
    cluster.apply(*(job(name, "train", {GPU: 1}, parallelism=8) for name in NAMES[:2]), seconds=start)
    for _ in range(8):
        for name in NAMES[:2]:
            pods.create(name, 1, cluster.api.stored("jobs", "train", name))
            cluster.advance(2)
    assert [pods.held[name] for name in NAMES[:2]] == [8, 4]


def test_nothing_is_kept_for_a_refused_workload(cluster):
    pods = optimistic(cluster)
    small = [pods.create("dev", 4)[0] for _ in range(4)]
    cluster.advance(1)
    ReplicaSet(pods, "prod", "large", 12, 1)
    pods.end(small.pop())
    cluster.advance(30)
    assert limits(cluster) == [16, 4, 4]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [({"sharedGPUs": 8, "strict": True}, "strict forbids"), ({"gpus": 8}, "set that too")],
)
def test_it_needs_a_team_and_cannot_be_strict(spec, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_spec({"namespaces": ["dev"], "sharing": "Optimistic", **spec})
