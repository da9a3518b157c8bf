"""A name that only a class serves, on Kubernetes 1.34: claims and pods share one budget, and nothing counts twice."""

from itertools import product

import pytest

from gpuquota.budget.admission import room
from gpuquota.budget.aliases import Alias, served_report
from gpuquota.budget.annotations import stored_use
from gpuquota.budget.refusals import NameRefusal, parse_refusal
from gpuquota.budget.status_limits import status_limits
from gpuquota.model.names import (
    ALIASES_ANNOTATION,
    CLASS_RESOURCE_PREFIX,
    SERVED_REPORT,
    class_key,
    resource_key,
)
from gpuquota.model.share import Share
from gpuquota.policy.render import render
from gpuquota.sandbox.devices import NVIDIA, claim, device_class, request, resource_slice, whole_gpus
from gpuquota.sandbox.objects import GPU, pod, policy, whole_node
from tests.support.audit import priority as priority_in
from tests.support.audit import with_metadata
from tests.support.snapshots import inventory, rendered, snapshot
from tests.unit.test_guards import CLAIMS, NAMES, assert_says, decide, defaulted, stored

NAME, CLASS = resource_key(GPU), class_key(NVIDIA)
FLEET = (device_class(NVIDIA, extended_resource=GPU), resource_slice("dra", whole_gpus(8)))
POLICY = policy("p", "a", gpus=4)


def holding(waiting, served, claimed, recorded=True):
    quota = stored(rendered(POLICY, *FLEET), {NAME: str(waiting + served), CLASS: str(served + claimed)})
    if claimed and recorded:
        quota["metadata"]["annotations"][SERVED_REPORT] = f"{NAME}={served}"
    return quota


def for_a_name(count, owner="1"):
    return with_metadata(
        claim("a", f"made-{owner}", request(NVIDIA, count)),
        annotations={"resource.kubernetes.io/extended-resource-claim": "true"},
        ownerReferences=[{"kind": "Pod", "name": "p", "uid": owner, "controller": True}],
    )


@pytest.mark.parametrize("held", [each for each in product(range(5), repeat=3) if sum(each) <= 4], ids=str)
def test_each_device_is_charged_once_whoever_holds_it(held):
    quota, left = holding(*held), 4 - sum(held)
    [record] = snapshot(quota).quotas
    assert (stored_use(record), room(record)) == (Share.of(sum(held)), {NAME: left, CLASS: left})
    for count in filter(None, (left, left + 1)):
        for guard, asked in (
            (NAMES, pod("a", {GPU: count})),
            (CLAIMS, claim("a", "x", request(NVIDIA, count))),
        ):
            first = next(iter(decide(quota, defaulted(asked))), None)
            assert bool(first) == (count > left)
            assert_says(guard.refusal(defaulted(asked), params=quota), first)


def test_a_claim_counts_against_pods_before_the_operator_has_seen_it():
    quota = holding(1, 0, 3, recorded=False)
    assert "in use 4, budget 4" in NAMES.refusal(defaulted(pod("a", {GPU: 1})), params=quota)


def test_only_the_scheduler_may_claim_what_a_waiting_pod_was_charged_for():
    quota, made = holding(3, 0, 1), defaulted(for_a_name(3))
    assert CLAIMS.refusal(made, params=quota, allowed=["create"]) == ""
    assert "exceeded GPU budget" in CLAIMS.refusal(made, params=quota)
    assert status_limits(snapshot(quota).quotas[0])[CLASS] == 4


@pytest.mark.parametrize(
    ("claims", "report"),
    [
        ([for_a_name(2)], None),
        ([for_a_name(2), claim("a", "own", request(NVIDIA, 1))], f"{NAME}=2"),
        ([for_a_name(3)], f"{NAME}=2"),
        ([for_a_name(2, owner="gone")], f"{NAME}=0"),
        ([claim("a", "nic", request("dra.net", 1))], None),
    ],
)
def test_the_record_is_of_what_the_scheduler_claimed_for_pods_that_exist(claims, report):
    seen = snapshot(with_metadata(pod("a", {GPU: 2}, "p"), uid="1"), *claims)
    assert served_report([Alias(NAME, (CLASS,))], seen.pods, seen.claims) == report


@pytest.mark.parametrize(("priority", "refused"), [("high", True), ("low", False)])
def test_a_scoped_policy_refuses_a_classs_implicit_name_in_its_scope(priority, refused):
    quota = stored(rendered(policy("p", "a", gpus=2, scopeSelector=priority_in("In", "high")), *FLEET))
    asked = defaulted(pod("a", {CLASS_RESOURCE_PREFIX + NVIDIA: 1}, priorityClassName=priority))
    expected = NameRefusal("p", CLASS_RESOURCE_PREFIX + NVIDIA, for_good=True) if refused else None
    assert (
        next(iter(decide(quota, asked)), None)
        == parse_refusal(NAMES.refusal(asked, params=quota))
        == expected
    )


def test_a_quota_whose_keys_add_up_exactly_needs_none_of_this():
    newer = render(snapshot(POLICY).policies[0], inventory(*FLEET), (1, 35))
    for result in (
        newer,
        rendered(POLICY, *FLEET, whole_node("plugin")),
        rendered(POLICY, whole_node("plugin")),
    ):
        assert ALIASES_ANNOTATION not in result.annotations
