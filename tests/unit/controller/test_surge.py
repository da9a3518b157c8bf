"""The real leader gives rolling updates their surge, and takes it back."""

import random

import pytest

from gpuquota.budget.places import Purpose, live_places
from gpuquota.budget.surge import stored_surge, surge_in_use
from gpuquota.cluster import kinds
from gpuquota.cluster.client import ApiError
from gpuquota.sandbox.objects import GPU, grant, pod, policy
from gpuquota.services.surge import LEASE_SECONDS
from tests.support.rollouts import NEVER, Rolling, admits

SURGE = {"gpus": 1, "for": "3m"}


def serving(cluster, replicas=3, surge=SURGE, strategy=None, **spec):
    cluster.apply(policy("p", "dev", **{"gpus": 3, "surge": surge} | spec))
    web = Rolling(cluster, replicas, **strategy or {})
    cluster.advance(replicas + 2)
    assert web.is_done
    return web


def quota(cluster, namespace="dev"):
    return kinds.QUOTA.parse(cluster.quota(namespace, "p"))


def places(cluster, namespace="dev"):
    return live_places(quota(cluster, namespace), cluster.clock.now(), Purpose.SURGE)


def test_an_update_at_the_budget_finishes_and_leaves_nothing_above_it(cluster):
    web = serving(cluster)
    web.update()
    cluster.advance(10)
    assert (web.gpus, surge_in_use(quota(cluster), cluster.clock.now()).gpus) == (4, 1)
    assert cluster.reason("p", "WithinBudget") == "WithinBudget"
    cluster.advance(60)
    assert web.is_done
    assert (max(web.held), min(web.held[5:]), places(cluster)) == (4, 3, [])
    cluster.advance(200)
    assert stored_surge(quota(cluster)) is None


def test_a_policy_without_surge_gives_none(cluster):
    web = serving(cluster, surge=None)
    web.update()
    cluster.advance(30)
    assert (web.updated, stored_surge(quota(cluster))) == (0, None)
    assert not any(each.plural in ("replicasets", "deployments") for each in cluster.api.calls)


@pytest.mark.parametrize(
    "strategy", [{"type": "Recreate"}, {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}]
)
def test_a_strategy_that_adds_no_pod_gets_none(cluster, strategy):
    web = serving(cluster, strategy=strategy)
    web.update()
    cluster.advance(30)
    assert max(web.held) == 3


@pytest.mark.parametrize(("replicas", "gpus", "updates"), [(4, 1, False), (4, 1, True), (3, 2, True)])
def test_a_deployment_that_would_not_fit_afterwards_gets_none(cluster, replicas, gpus, updates):
    web = serving(cluster, surge={"gpus": 4})
    web.scale(replicas)
    if updates:
        web.update(gpus=gpus)
    cluster.advance(30)
    assert max(web.held) == 3


def test_what_else_runs_counts_against_the_deployments_full_size(cluster):
    web = serving(cluster, replicas=1, surge={"gpus": 4})
    web.others = 2
    cluster.charge("dev", "p", 3)
    cluster.apply(pod("dev", {GPU: 2}, "batch"))
    web.update(gpus=2)
    cluster.advance(30)
    assert web.updated == 0
    web.update(gpus=1)
    cluster.advance(30)
    assert web.is_done


def test_a_scale_up_during_an_update_ends_its_surge(cluster):
    web = serving(cluster, surge={"gpus": 3})
    web.update(starts_in=NEVER)
    cluster.advance(10)

    cluster.api.edit("deployments", "web", "dev", spec={"replicas": 9})
    cluster.advance(3)
    assert (web.gpus, places(cluster)) == (4, [])


def test_a_cap_holds_during_an_update(cluster):
    web = serving(cluster, resources=[{"name": GPU, "max": 3}])
    web.update()
    cluster.advance(30)
    assert (max(web.held), stored_surge(quota(cluster))) == (3, None)


def test_a_stuck_update_becomes_an_excess_and_never_gets_its_pod_again(cluster):
    web = serving(cluster)
    web.update(starts_in=NEVER)
    cluster.advance(170)
    assert cluster.reason("p", "WithinBudget") == "WithinBudget"
    cluster.advance(20)
    assert (cluster.reason("p", "WithinBudget"), places(cluster)) == ("OverBudget", [])
    assert surge_in_use(quota(cluster), cluster.clock.now()).gpus == 0
    told = [each.body for each in cluster.api.calls if each.plural == "events" and each.method == "POST"]
    assert [each["involvedObject"]["name"] for each in told if each["reason"] == "SurgeEnded"] == ["web"]
    web.lose(web.pods[-1])
    cluster.start()
    cluster.advance(700)
    assert (web.gpus, cluster.reason("p", "WithinBudget")) == (3, "WithinBudget")
    web.update()
    cluster.advance(70)
    assert web.is_done


def test_a_longer_surge_lets_an_update_that_ran_out_go_on(cluster):
    web = serving(cluster, surge={"gpus": 1, "for": "20s"})
    web.update(starts_in=30)
    cluster.advance(120)
    assert (web.updated, web.gpus) == (1, 3)
    cluster.apply(policy("p", "dev", gpus=3, surge=SURGE), seconds=90)
    assert web.is_done


def test_a_corrected_revision_takes_over_the_time_that_is_left(cluster):
    web = serving(cluster)
    web.update(starts_in=NEVER)
    cluster.advance(60)
    web.update()
    cluster.advance(70)
    assert web.is_done
    assert stored_surge(quota(cluster)).used > 90


def test_updates_without_pause_hold_the_surge_for_a_quarter_of_the_time(cluster):
    web = serving(cluster, surge={"gpus": 1, "for": "1m"})
    for _ in range(60):
        web.update(starts_in=5)
        cluster.advance(20)
    over = sum(each > 3 for each in web.held)
    assert 200 < over <= 60 + len(web.held) / 4
    assert max(web.held) == 4


def test_with_no_operator_an_update_goes_on_until_its_place_lapses(cluster):
    web = serving(cluster, surge={"gpus": 1, "for": "1h"})
    web.update(starts_in=LEASE_SECONDS * 0.7)
    cluster.advance(10)
    cluster.stop()
    cluster.advance(LEASE_SECONDS * 3)
    assert (web.updated, web.gpus) == (2, 3)
    cluster.start()
    cluster.advance(LEASE_SECONDS)
    assert web.is_done


def test_removing_surge_from_the_policy_ends_it(cluster):
    web = serving(cluster)
    web.update(starts_in=NEVER)
    cluster.advance(10)
    cluster.apply(policy("p", "dev", gpus=3))
    assert (places(cluster), stored_surge(quota(cluster))) == ([], None)
    assert cluster.reason("p", "WithinBudget") == "OverBudget"


def test_a_deployment_that_cannot_be_read_gets_none(cluster):
    web = serving(cluster)
    cluster.api.fault = lambda call: ApiError(403, "forbidden") if call.plural == "deployments" else None
    web.update()
    cluster.advance(30)
    assert max(web.held) == 3


def test_a_grant_is_used_first_and_surge_comes_on_top_of_it(cluster):
    web = serving(cluster)
    cluster.apply(grant("more", "p", cluster.clock.now() + 3600, gpus=1))
    web.update()
    cluster.advance(60)
    assert (web.is_done, stored_surge(quota(cluster))) == (True, None)
    web.scale(4)
    cluster.advance(5)
    web.update()
    cluster.advance(90)
    assert (web.is_done, max(web.held)) == (True, 5)


@pytest.mark.parametrize("sharing", ["Exact", "Optimistic"])
def test_a_team_has_one_surge_which_its_namespaces_take_in_turn(cluster, sharing):
    cluster.apply(policy("p", "dev", "prod", sharedGPUs=4, surge=SURGE, sharing=sharing))
    services = [Rolling(cluster, 2, name) for name in ("dev", "prod")]
    cluster.advance(15)
    for each in services:
        each.update()
    for _ in range(20):
        cluster.advance(5)
        assert cluster.reason("p", "WithinBudget") == "WithinBudget"
    assert all(each.is_done for each in services)
    assert max(map(sum, zip(*(each.held for each in services), strict=True))) == 5
    assert not any(admits(cluster, pod(name, {GPU: 1})) for name in ("dev", "prod"))


def test_a_teams_namespaces_share_the_time_too(cluster):
    cluster.apply(policy("p", "dev", "prod", sharedGPUs=4, surge={"gpus": 1, "for": "1m"}))
    stuck, other = (Rolling(cluster, 2, name) for name in ("dev", "prod"))
    cluster.advance(15)
    stuck.update(starts_in=NEVER)
    cluster.advance(10)
    other.update(starts_in=1)
    cluster.advance(120)
    stuck.lose(stuck.pods[-1])
    cluster.advance(50)
    assert other.updated == 0
    cluster.advance(50)
    assert other.is_done


def test_a_team_with_free_gpus_uses_those(cluster):
    cluster.apply(policy("p", "dev", "prod", sharedGPUs=4, surge=SURGE))
    web = Rolling(cluster, 3)
    cluster.advance(15)
    web.update()
    cluster.advance(70)
    assert (web.is_done, stored_surge(quota(cluster))) == (True, None)


def test_the_hours_of_a_surge_are_billed(cluster):
    web = serving(cluster, surge={"gpus": 1, "for": "1h"}, gpuHours={"limit": 10, "period": "Once"})
    web.update(starts_in=NEVER)
    cluster.advance(900)
    assert 0.85 < float(cluster.status("p")["gpuHours"]["spent"]) <= 1.02


def test_no_update_passes_the_budget_once_the_hours_are_spent(cluster):
    web = serving(cluster, gpuHours={"limit": 0.05, "period": "Once", "gpusWhenSpent": 3})
    cluster.advance(120)
    web.update()
    cluster.advance(30)
    assert max(web.held) == 3


@pytest.mark.parametrize("seed", range(2))
def test_no_run_of_updates_lost_pods_and_restarts_passes_the_surge_or_leaves_any_behind(cluster, seed):
    chance = random.Random(seed)
    cluster.apply(policy("p", "dev", "prod", sharedGPUs=5, surge={"gpus": 1, "for": "1m"}))
    services = [Rolling(cluster, replicas, name) for replicas, name in ((3, "dev"), (2, "prod"))]
    cluster.advance(15)
    for _ in range(20):
        web = chance.choice(services)
        if (draw := chance.random()) < 0.6:
            web.update(starts_in=chance.choice((1, 10, NEVER)))
        elif draw < 0.8 and web.pods:
            web.lose(chance.choice(web.pods))
        else:
            cluster.start()
        cluster.advance(chance.choice((1, 5, 30)))
    for each in services:
        each.update(starts_in=1)
    cluster.advance(300)
    assert max(map(sum, zip(*(each.held for each in services), strict=True))) == 6
    assert sum(each.gpus for each in services) <= 5
