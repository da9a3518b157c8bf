"""What `plan` says beyond the difference in the quotas."""

import pytest

from gpuquota.sandbox.objects import GPU, deployment, grant, policy, sliced_node
from tests.support.dumps import managed, namespace, run, running, stored
from tests.support.models import H100, fleet, on
from tests.support.snapshots import NOW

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


@pytest.mark.parametrize(
    ("spec", "what"),
    [
        ({"gpus": "2.5"}, "The budget of 2.5"),
        ({"sharedGPUs": "2.5", "gpus": 1}, "The budget of 2.5"),
        ({"gpus": 8, "models": [{"name": "h100", "gpus": "2.5"}]}, "The cap of 2.5 on h100"),
    ],
)
def test_a_part_of_a_budget_that_nothing_can_use_is_pointed_out(spec, what):
    assert f"{what} comes to 2," in plan(policy("p", "ml", **spec))


def test_a_budget_that_slices_can_use_up_needs_no_note():
    halves = run("plan", objects=(sliced_node("n", 2, 2), namespace("ml"), policy("p", "ml", gpus="2.5")))
    assert "5/2" in halves.output and "comes to" not in halves.output


def test_a_grant_for_a_model_raises_its_cap_and_the_budget():
    capped = policy("p", "ml", gpus=8, models=[{"name": "h100", "gpus": 2}])
    said = plan(capped, grant("extra", "p", NOW + 60, gpus=3, model="h100"))
    assert "gpuquota-p in ml + budget: 11 GPUs" in said and "h100 in ml + budget: 5 GPUs" in said
    assert "adds nothing" not in said


@pytest.mark.parametrize(
    ("slip", "why"),
    [
        ({"policy": "q"}, "There is no GPUQuotaPolicy q."),
        ({"namespace": "lm"}, "There is no namespace lm."),
        ({"namespace": "other"}, "Policy p does not cover the namespace other."),
        ({"model": "h100"}, "Policy p has no model h100."),
    ],
)
def test_a_grant_that_adds_nothing_is_named_until_it_ends(slip, why):
    def said(until):
        return plan(policy("p", "ml", gpus=4), grant("extra", **{"policy": "p"} | slip, until=until, gpus=3))

    assert f"GPUGrant/extra adds nothing among these files. {why}" in said(NOW + 60)
    assert "adds nothing" not in said(NOW - 60)


@pytest.mark.parametrize(
    ("spec", "version", "warning"),
    [
        ({}, "1.30", "could not replace a pod:"),
        ({}, "1.34", "could not replace a pod, unless the cluster has gpuquota's mutation"),
        (on(H100), "1.34", "could not replace a pod:"),
    ],
)
def test_models_that_would_refuse_a_deployments_next_pod_are_pointed_out(spec, version, warning):
    def said(**fields):
        owner = deployment("ml", "serve-5d", {GPU: 1}, 1) | {"kind": "ReplicaSet"}
        pod = running("ml", "serve-5d-x", {GPU: 1}, "h100", owner, **spec)
        return plan(policy("p", "ml", gpus=4, **fields), pod, options=("--kubernetes-version", version))

    assert f"ReplicaSet/serve-5d in ml {warning}" in said(models=[{"name": "l4"}])
    assert "could not replace" not in said() + said(models=[{"name": "l4"}], enforcement="Warn")
    assert ("could not replace" in said(models=[{"name": "h100"}])) == (not spec)


@pytest.mark.parametrize(("until", "is_named"), [(NOW + 60, True), (NOW - 60, False)])
def test_kueue_warns_only_of_grants_that_have_not_ended(until, is_named):
    result = run("kueue", objects=(*CLUSTER, policy("p", "ml", gpus=4), grant("extra", "p", until, gpus=3)))
    assert ("GPUGrant (extra)" in " ".join(result.output.split())) == is_named
