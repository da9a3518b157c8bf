"""Every command, and the Python interface, go by the same desired state."""

import json
from fractions import Fraction
from random import Random

import pytest

from gpuquota.api.grant import parse_grant
from gpuquota.api.policy import parse_spec
from gpuquota.audit.run import audit
from gpuquota.budget.limits import granted_at, limits_of
from gpuquota.budget.schedule import HoursSpentPeriod, stage_at
from gpuquota.files.read import read_files
from gpuquota.policy.desired import desired
from gpuquota.policy.plan import plan_policy
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.render import render
from gpuquota.policy.selection import Namespaces
from gpuquota.policy.standing import standings
from gpuquota.sandbox.objects import GPU, grant, job, policy
from gpuquota.schedule.timeline import MOST_STAGES, timeline
from tests.support.dumps import counted, namespace, run, stored
from tests.support.models import fleet
from tests.support.snapshots import NOW, rendered, snapshot

DAY = 86400
CLUSTER = (*fleet(), namespace("ml"))
POLICY, JOB = policy("p", "ml", gpus=2), job("ml", "train", {GPU: 4})
ACTIVE = grant("g", "p", NOW + DAY, gpus=8)


def answer(*args, objects):
    return json.loads(run(*args, "-o", "json", objects=(*CLUSTER, *objects)).stdout)


def planned_budget(*objects):
    changes = answer("plan", objects=objects)["policies"][0]["quotas"][0]["changes"]
    return next(each["after"] for each in changes if each["field"] == "budget")


def can_never_run(*objects):
    return "ExceedsBudget" in [each["code"] for each in answer("audit", objects=objects)["findings"]]


@pytest.mark.parametrize("budget", ["gpus", "sharedGPUs"])
@pytest.mark.parametrize("given", [ACTIVE, grant("g", "p", NOW + DAY, NOW + 60, gpus=8, namespace="ml")])
def test_audit_counts_a_grant_in_the_files(budget, given):
    assert can_never_run(policy("p", "ml", **{budget: 2}), JOB)
    assert not can_never_run(policy("p", "ml", **{budget: 2}), JOB, given)
    assert planned_budget(POLICY, JOB, ACTIVE) == "10 GPUs"


@pytest.mark.parametrize(("until", "budget"), [(1_700_000_000, "2 GPUs"), (4_000_000_000, "10 GPUs")])
def test_a_script_plans_a_grant_until_it_ends_as_the_command_does(tmp_path, until, budget):
    given = grant("g", "p", until, gpus=8)
    (tmp_path / "all.json").write_text("\n".join(map(json.dumps, (*CLUSTER, POLICY, given))))
    found = read_files([str(tmp_path)])
    plan = plan_policy(render(found.policies[0], inventory_of(found, NOW), (1, 34)), found)

    assert [each.after for each in plan.quotas[0].changes if each.field == "budget"] == [budget]
    assert planned_budget(POLICY, given) == budget


def test_a_grant_for_a_model_is_no_drift():
    capped = policy("p", "ml", gpus=2, models=[{"name": "h100", "gpus": 2}])
    given, main = grant("g", "p", NOW + DAY, gpus=8, model="h100"), rendered(stored(capped), *CLUSTER)
    quotas = [
        counted(desired(each, [parse_grant(given["spec"])], (), "ml", NOW).manifest("ml"))
        for each in (main, *main.parts)
    ]
    result = run("plan", objects=(*CLUSTER, capped, given, *quotas))

    assert [each["spec"]["hard"][f"requests.{GPU}"] for each in quotas] == ["10", "10"]
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "No changes.")


def test_a_step_that_has_passed_counts_for_a_script_too():
    ended = parse_grant(grant("g", "p", NOW - 60, gpus=8)["spec"])
    quota = counted(desired(rendered(stored(POLICY), *CLUSTER), [ended], (), "ml", NOW - DAY).manifest("ml"))
    found = snapshot(*CLUSTER, quota, JOB)

    assert can_never_run(quota, JOB)
    assert "ExceedsBudget" in [each.code for each in audit(found, NOW).findings]
    assert "ExceedsBudget" not in [each.code for each in audit(found, NOW - 120).findings]


@pytest.mark.parametrize(
    ("complete", "enforced"), [(("Namespace", "ResourceQuota"), "False"), ((), "Unknown")]
)
def test_a_namespace_without_its_quota_stands_at_its_granted_budget(complete, enforced):
    (standing,) = standings(snapshot(*CLUSTER, POLICY, ACTIVE, complete=frozenset(complete), now=NOW))
    assert (standing.budget, standing.enforced, standing.room) == (10, enforced, None)


def test_why_and_audit_both_go_by_a_policy_whose_quota_is_not_in_the_files():
    def why(*more):
        return run("why", "job/train", objects=(*CLUSTER, POLICY, JOB, *more))

    assert can_never_run(POLICY, JOB)
    assert why().exit_code == 1 and "can never fit" in " ".join(why().stdout.split())
    assert "never fit" not in " ".join(why(ACTIVE).stdout.split())


def test_a_grant_in_a_dump_and_in_a_manifest_counts_once():
    assert planned_budget(POLICY, grant("g", "p", NOW + DAY, gpus=3), stored(ACTIVE)) == "5 GPUs"


@pytest.mark.parametrize("seed", range(30))
def test_a_timeline_has_the_limits_of_each_moment_and_never_more(seed):
    draw, names = Random(seed), ["a", "b", "c"]
    budget = {draw.choice(["gpus", "sharedGPUs"]): 4, "gpuHours": {"limit": 9, "period": "Day"}}
    spec, closure = (
        parse_spec({"namespaces": names, **budget}),
        HoursSpentPeriod(*sorted(draw.sample(range(200), 2))),
    )
    spans = (sorted(draw.sample(range(1, 200), 2)) for _ in range(draw.choice([2, 8, 60])))
    grants = [
        parse_grant(
            grant("g", "p", end, start, gpus=draw.randint(1, 3), namespace=draw.choice([None, *names]))[
                "spec"
            ]
        )
        for start, end in spans
    ]
    stages = timeline(spec, 50, None, grants, [closure])

    assert len(stages) <= MOST_STAGES
    for moment in range(50, 201):
        exact, found = limits_of(spec, None, granted_at(grants, moment)), stage_at(stages, moment)
        exact = exact.at_most(Fraction(0)) if closure.start <= moment < closure.end else exact
        if len(stages) < MOST_STAGES or found is not stages[-1]:
            assert found.limits == exact
        assert all(found.limits.of(name).ceiling <= exact.of(name).ceiling for name in names)


@pytest.mark.parametrize("seed", range(30))
def test_the_index_of_labels_selects_what_trying_every_namespace_would(seed):
    draw = Random(seed)

    def labels():
        return {key: draw.choice("xy") for key in "abc" if draw.random() < 0.4}

    operators = draw.sample(["In", "NotIn", "Exists", "DoesNotExist"], draw.randint(0, 2))
    expressions = [
        {"key": draw.choice("abc"), "operator": each, **({"values": ["x", "z"]} if "In" in each else {})}
        for each in operators
    ]
    selector = {"matchLabels": labels(), "matchExpressions": expressions}
    spec = parse_spec({"gpus": 1, "namespaces": ["n0", "gone"], "namespaceSelector": selector})
    found = snapshot(*(stored(namespace(f"n{index}", **labels())) for index in range(40)))
    selection = Namespaces(found).select(spec)

    assert selection.names == {e.meta.name for e in found.namespaces if spec.selects(e.meta.name, e.labels)}
    assert selection.missing == {"gone"}
