"""What `plan` says that reclaim would stop."""

import json

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU, policy
from tests.support.dumps import run, running, stored


def owned(manifest, owner):
    link = {key: (owner | owner["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [link]}}


def aged(pod, hours):
    return stored(pod, age=hours * 3600)


SERVE = stored(objects.deployment("dev", "serve", {GPU: 2}, 1))
REVISION = owned(stored(objects.deployment("dev", "serve-a", {GPU: 2}, 1) | {"kind": "ReplicaSet"}), SERVE)
AGENT = stored(objects.deployment("dev", "agent", {GPU: 1}, 1) | {"kind": "DaemonSet"})
DUMP = [
    objects.whole_node("a100"),
    SERVE,
    REVISION,
    aged(running("dev", "oldest", {GPU: 3}), 9),
    owned(aged(running("dev", "serve-a-1", {GPU: 2}), 5), REVISION),
    owned(aged(running("dev", "agent-1", {GPU: 1}), 1), AGENT),
]


def plan(*flags, **spec):
    return run("plan", *flags, objects=[*DUMP, policy("p", "dev", gpus=4, **spec)]).stdout


def listed(**rules):
    found = json.loads(plan("-o", "json", reclaim=rules))["reclaim"]["workloads"]
    return {each["workload"]: (each["reason"], each["way"]) for each in found}


def test_plan_lists_the_top_owners_that_a_lower_budget_would_stop():
    assert listed(overBudget=True) == {
        "DaemonSet/agent": ("OverBudget", None),
        "Deployment/serve": ("OverBudget", "ScaleToZero"),
    }


def test_plan_says_beforehand_that_an_eviction_is_final():
    assert listed(heldFor="8h") == {"Pod/oldest": ("HeldTooLong", "Evict")}
    assert "An eviction cannot be undone." in plan(reclaim={"heldFor": "8h"})


def test_plan_admits_that_it_cannot_judge_idleness():
    assert "idleFor is not judged" in plan(reclaim={"idleFor": "4h"})


def test_a_policy_without_reclaim_stops_nothing():
    assert "would give notice" in plan(reclaim={"overBudget": True})
    assert "would give notice" not in plan()
    assert "reclaim" not in json.loads(plan("-o", "json"))
