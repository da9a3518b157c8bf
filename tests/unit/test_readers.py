"""Who is let to read the guards and the Lease."""

import pytest

from gpuquota.policy.readers import MOST_OF_A_NAMESPACE, MOST_READERS, BoundSubject, lets_read_quotas, readers


@pytest.mark.parametrize(
    "subject",
    [
        BoundSubject("Group", "system:authenticated"),
        BoundSubject("Group", "system:serviceaccounts"),
        BoundSubject("User", "system:anonymous"),
        BoundSubject("User", "x" * 1000),
        BoundSubject("ServiceAccount", "a", "x" * 1000),
    ],
)
def test_a_tenant_cannot_have_everyone_bound_or_make_the_binding_too_large(subject):
    assert readers([[subject, BoundSubject("Group", "ml")]]) == (BoundSubject("Group", "ml"),)


def test_no_namespace_crowds_out_another_and_groups_come_first():
    crowds = [[BoundSubject("User", f"a{team}-{each}") for each in range(500)] for team in range(30)]
    crowds[0].append(BoundSubject("Group", "zoo"))
    found = readers([*crowds, [BoundSubject("User", "zed")]])
    assert len(found) == MOST_READERS
    assert {BoundSubject("Group", "zoo"), BoundSubject("User", "zed")} <= set(found)
    assert len(readers(crowds[:1])) == MOST_OF_A_NAMESPACE


def test_only_roles_that_read_quotas_count():
    roles = ("view", "admin", "kubeflow-edit", "gpuquota-budget-reader", "preview", "gpuquota-covered")
    assert [lets_read_quotas(each) for each in roles] == [True] * 4 + [False] * 2
