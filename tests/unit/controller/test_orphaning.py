"""Deleting a policy with --cascade=orphan: the collector takes the owner away, and the operator must not put it back."""

import pytest

from gpuquota.sandbox.objects import policy


@pytest.mark.parametrize("budget", [{"gpus": 2}, {"sharedGPUs": 4}], ids=["each", "team"])
def test_an_orphaned_quota_gets_no_owner_from_an_operator_that_has_not_seen_the_deletion(cluster, budget):
    cluster.start()
    cluster.apply(policy("ml", "dev", "prod", **budget))
    before = cluster.hard("dev", "ml")
    cluster.api.edit("resourcequotas", "gpuquota-ml", "dev", metadata={"ownerReferences": None})
    cluster.api.edit("gpuquotapolicies", "ml", metadata={"deletionTimestamp": "2027-01-01T00:00:00Z"})
    cluster.advance(5)
    assert "ownerReferences" not in cluster.quota("dev", "ml")["metadata"]
    cluster.api.remove("gpuquotapolicies", "ml")
    cluster.advance(60)
    assert cluster.hard("dev", "ml") == before


def test_a_quota_that_loses_its_owner_while_the_policy_stays_is_repaired(cluster):
    cluster.start()
    cluster.apply(policy("ml", "dev", gpus=2))
    cluster.api.edit("resourcequotas", "gpuquota-ml", "dev", metadata={"ownerReferences": None})
    cluster.advance(5)
    assert cluster.quota("dev", "ml")["metadata"]["ownerReferences"][0]["name"] == "ml"
