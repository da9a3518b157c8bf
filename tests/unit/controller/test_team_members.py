"""spec.members: a guarantee and a ceiling for one namespace."""

import pytest

from gpuquota.api.policy import parse_spec
from gpuquota.budget.annotations import stored_team_hint
from gpuquota.cluster import kinds
from gpuquota.model.errors import InputError
from gpuquota.sandbox.objects import policy
from tests.support.controllers import ReplicaSet, allowance, team
from tests.support.simulation import namespace


def test_prod_keeps_its_guarantee_from_a_greedy_dev_that_has_none(cluster):
    pods = team(cluster, 12, ("dev", "prod"), members=[{"namespace": "prod", "guaranteedGPUs": 8}])
    greedy = ReplicaSet(pods, "dev", "greedy", 1, 30)
    cluster.advance(30)
    assert (len(greedy.running), cluster.reason("team", "Guaranteed")) == (4, "GuaranteesHeld")

    greedy.delete()
    ReplicaSet(pods, "prod", "greedy", 1, 30)
    cluster.advance(30)
    assert pods.held["prod"] == 12


def test_a_members_ceiling_replaces_the_usual_one_whether_higher_or_lower(cluster):
    members = [{"namespace": "prod", "gpus": 24}, {"namespace": "test", "gpus": 1}]
    pods = team(cluster, 32, gpus=4, guaranteedGPUs=2, members=members)
    for name in ("dev", "prod", "test"):
        ReplicaSet(pods, name, "greedy", 1, 40)
    cluster.advance(30)
    assert pods.held == {"dev": 4, "prod": 24, "test": 1}
    assert [
        stored_team_hint(kinds.QUOTA.parse(cluster.quota(name, "team"))).ceiling for name in pods.held
    ] == list(pods.held.values())
    assert [cluster.reason("team", each) for each in ("Enforced", "WithinBudget", "Guaranteed")] == [
        "Enforced",
        "WithinBudget",
        "GuaranteesHeld",
    ]


@pytest.mark.parametrize("over", ["dev", "test"])
def test_use_above_a_namespaces_own_ceiling_is_reported_beside_a_fuller_member(cluster, over):
    team(cluster, 32, gpus=4, members=[{"namespace": "prod", "gpus": 24}, {"namespace": "test", "gpus": 1}])
    cluster.use("prod", "team", 20)
    cluster.use(over, "team", {"dev": 5, "test": 2}[over])
    cluster.advance(5)
    assert cluster.condition("team", "WithinBudget")["message"].startswith(f"{over} holds")


def test_a_members_guarantee_comes_first_when_not_all_fit(cluster):
    team(cluster, 10, guaranteedGPUs=2, members=[{"namespace": "test", "guaranteedGPUs": 8}])
    assert (allowance(cluster, "test"), allowance(cluster, "dev"), allowance(cluster, "prod")) == (8, 2, 0)
    assert "add up to 12 GPUs" in cluster.condition("team", "Guaranteed")["message"]


def test_a_member_that_the_selector_misses_is_reported_and_holds_nothing(cluster):
    spec = {"namespaceSelector": {"matchLabels": {"team": "a"}}, "sharedGPUs": 8}
    members = [{"namespace": "prod", "guaranteedGPUs": 6}]
    cluster.apply(namespace("dev", team="a"), policy("team", members=members, **spec))
    assert allowance(cluster, "dev") == 8
    assert "spec.members is for prod" in cluster.condition("team", "NamespacesFound")["message"]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"gpus": 8, "members": [{"namespace": "prod"}]}, "members divides sharedGPUs"),
        ({"sharedGPUs": 8, "members": [{"namespace": "prod"}] * 2}, r"members\[1\] repeats prod"),
        ({"sharedGPUs": 8, "members": [{"namespace": "prd"}]}, "prd, which is not in namespaces"),
        (
            {"sharedGPUs": 8, "gpus": 2, "members": [{"namespace": "prod", "guaranteedGPUs": 3}]},
            "above the limit",
        ),
        ({"sharedGPUs": 8, "members": [{"namespace": "prod", "gpus": "many"}]}, r"spec.members\[0\].gpus"),
    ],
)
def test_a_member_that_makes_no_sense_is_refused_by_its_field(spec, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_spec({"namespaces": ["dev", "prod"], **spec})
