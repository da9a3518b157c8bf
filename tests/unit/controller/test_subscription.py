"""Guarantees against the fleet, as the operator reports them."""

from gpuquota.model.names import SILENCE_ANNOTATION
from gpuquota.sandbox.objects import policy, whole_node


def guaranteed(cluster, name="p"):
    return cluster.condition(name, "Guaranteed")["status"], cluster.reason(name, "Guaranteed")


def test_guarantees_above_the_fleet_are_not_held(cluster):
    cluster.apply(policy("p", "dev", sharedGPUs=100, guaranteedGPUs=6))
    assert guaranteed(cluster) == ("True", "GuaranteesHeld")

    cluster.apply(policy("q", "prod", sharedGPUs=100, guaranteedGPUs=6), seconds=10)
    report = cluster.api.stored("gpuclusterreports", "cluster")["status"]
    assert guaranteed(cluster) == guaranteed(cluster, "q") == ("False", "Oversubscribed")
    assert report["fleet"] == {"gpus": "8", "mostGPUs": "8", "guaranteedGPUs": "12", "budgetGPUs": "200"}
    assert (sum(each["code"] == "Oversubscribed" for each in report["findings"]), cluster.reason("p")) == (
        3,
        "Enforced",
    )

    cluster.api.edit(
        "gpuquotapolicies", "q", metadata={"annotations": {SILENCE_ANNOTATION: "Oversubscribed"}}
    )
    cluster.advance(5)
    assert (guaranteed(cluster)[0], guaranteed(cluster, "q")[0]) == ("False", "True")


def test_a_pool_that_scales_to_zero_is_remembered_across_a_restart(cluster):
    cluster.apply(whole_node("pool"), policy("p", "dev", "prod", sharedGPUs=16, guaranteedGPUs=8))
    assert guaranteed(cluster) == ("True", "GuaranteesHeld")
    cluster.api.remove("nodes", "pool")
    cluster.advance(5)
    cluster.start()
    assert guaranteed(cluster) == ("Unknown", "FleetScaledDown")
    cluster.apply(whole_node("pool"))
    assert guaranteed(cluster) == ("True", "GuaranteesHeld")
