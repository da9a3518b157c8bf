"""A team's policy under a department's."""

from gpuquota.sandbox.objects import GPU, deployment, policy
from tests.support.controllers import allowance, event
from tests.support.simulation import refusal


def test_a_team_that_is_full_keeps_none_of_the_departments_gpus_from_the_others(cluster):
    cluster.apply(policy("team", "dev", "prod", sharedGPUs=10), policy("inner", "dev", sharedGPUs=8))
    for each in ("team", "inner"):
        cluster.use("dev", each, 8)
    wanting = deployment("dev", "serve", {GPU: 1}, 50) | {"kind": "ReplicaSet", "status": {"replicas": 8}}
    cluster.apply(wanting)
    stored = cluster.api.stored("replicasets", "serve", "dev")
    cluster.apply(event(stored, refusal("team", "allowance"), cluster.clock.now()), seconds=30)
    assert allowance(cluster, "prod") >= 1

    cluster.apply(policy("inner", "dev", sharedGPUs=16), seconds=30)
    assert allowance(cluster, "dev") == 10
