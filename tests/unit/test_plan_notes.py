"""What `plan` says beyond the difference in the quotas."""

from gpuquota.sandbox.objects import policy
from tests.support.dumps import managed, namespace, run, stored
from tests.support.models import fleet

CLUSTER = (*fleet(), stored(namespace("ml")), stored(namespace("other")))


def plan(*objects, options=()):
    return " ".join(run("plan", *options, objects=(*CLUSTER, *objects)).output.split())


def test_a_new_policys_hours_and_team_budget_are_shown():
    new = policy("p", "ml", sharedGPUs=4, gpuHours={"limit": 5000, "period": "Month"})
    assert "+ team budget: 4 GPUs + GPU-hours: 5000 (Month, UTC)" in plan(new)
    assert '"after": "5000 (Month, UTC)"' in plan(new, options=("-o", "json"))


def test_hours_are_not_called_unchanged_when_the_stored_policy_was_not_read():
    edited = policy("p", "ml", gpus=4, gpuHours={"limit": 5000, "period": "Month"})
    said = plan(edited, managed(edited, "ml", CLUSTER))
    assert "GPU-hours: 5000 (Month, UTC)" in said and "whether this is a change is unknown" in said
