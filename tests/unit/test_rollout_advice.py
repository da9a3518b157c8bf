"""What `audit`, `why` and `status` say of an update at a full budget. Each piece of advice is then followed."""

import json

import pytest
import yaml

from gpuquota.api.policy import parse_spec
from gpuquota.budget.surge import SurgePhase, SurgeRecord
from gpuquota.cluster import kinds
from gpuquota.model.errors import InputError
from gpuquota.model.names import SURGE_REPORT
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU, mig
from gpuquota.services.wake import should_wake
from tests.support.audit import in_cluster, in_files, only
from tests.support.dumps import managed, run, running, stored
from tests.support.rollouts import REVISION
from tests.support.snapshots import NOW, rendered
from tests.support.stuck import KEY, NODE, causes, quota, reasons

SURGE = {"gpus": 1, "for": "30m"}


def web(replicas=3, namespace="ml", limits=None):
    return objects.deployment(namespace, "web", limits or {GPU: 1}, replicas)


def blocked(*manifests):
    return [each for each in in_files(NODE, *manifests) if each.code == "RolloutBlocked"]


def updating(replicas=3, gpus=1, old=3, new=0):
    """A Deployment whose new ReplicaSet lacks one pod."""

    def revision(manifest, number):
        manifest["metadata"]["annotations"] = {REVISION: str(number)}
        return manifest

    top = stored(revision(web(replicas, limits={GPU: gpus}), 2))
    sets = [
        stored(
            revision(objects.deployment("ml", name, {GPU: size}, wanted), number) | {"kind": "ReplicaSet"},
            owner=top,
            replicas=has,
        )
        for name, size, wanted, has, number in (("web-b", 1, old, old, 1), ("web-c", gpus, new + 1, new, 2))
    ]
    pods = [running("ml", f"old-{index}", {GPU: 1}, owner=sets[0]) for index in range(old)]
    return [
        NODE,
        top,
        *sets,
        *pods,
        *(running("ml", f"new-{index}", {GPU: gpus}, owner=sets[1]) for index in range(new)),
    ]


def budget(used=3, record=None, team=None, **spec):
    spec = {"sharedGPUs": 8} | spec if team else {"gpus": 3} | spec
    found = managed(objects.policy("p", "ml", **spec), "ml", [NODE], {GPU: used}, 3 if team else None, team)
    found["metadata"]["annotations"] |= {SURGE_REPORT: record.text} if record else {}
    return found


def record(phase, age, used=0, name="web-c"):
    return SurgeRecord(int(NOW - age), phase, used, name, f"uid-{name}")


@pytest.mark.parametrize(
    ("limits", "spec"),
    [
        ({GPU: 1}, {"gpus": 3}),
        ({GPU: 2}, {"sharedGPUs": 6}),
        ({GPU: 2}, {"gpus": 6, "surge": SURGE}),
        ({mig("1g.10gb"): 1}, {"gpus": "3/7"}),
    ],
)
def test_the_surge_that_is_advised_in_git_ends_the_finding(limits, spec):
    others = (objects.mig_node("mig", {"1g.10gb": 7}), web(limits=limits))
    [finding] = blocked(objects.policy("p", "ml", **spec), *others)
    advised = yaml.safe_load(finding.fix.partition("set in policy p: ")[2])
    assert blocked(objects.policy("p", "ml", **spec | advised), *others) == []


@pytest.mark.parametrize(
    "limits",
    [
        [objects.quota("ml", "gpus", {KEY: 3})],
        [objects.policy("p", "ml", gpus=3), objects.quota("ml", "gpus", {KEY: 3})],
        [objects.policy("p", "ml", gpus=8, resources=[{"name": GPU, "max": 3}])],
        [objects.policy("p", "ml", gpus=3, surge=SURGE, resources=[{"name": GPU, "max": 3}])],
        [objects.policy("p", "ml", gpus=8, surge=SURGE, models=[{"name": "a100", "gpus": 3}])],
    ],
)
def test_surge_is_not_advised_where_it_would_not_help(limits):
    service = web()
    if any("models" in each["spec"] for each in limits):
        service["spec"]["template"]["spec"]["priorityClassName"] = "gpuquota.a100"
    [finding] = blocked(*limits, service)
    assert "surge: " not in finding.fix
    service["spec"] |= yaml.safe_load(finding.fix)["spec"]
    assert blocked(*limits, service) == []


def test_surge_is_not_advised_where_the_nodes_are_full_too():
    findings = in_files(objects.whole_node("n", 3), objects.policy("p", "ml", gpus=3), web())
    assert "surge: " not in only(findings, "RolloutBlocked").fix


@pytest.mark.parametrize(
    ("spec", "count"),
    [({"sharedGPUs": 4}, 2), ({"sharedGPUs": 5}, 0), ({"sharedGPUs": 4, "surge": SURGE}, 0)],
)
def test_services_that_fill_a_teams_budget_between_them_are_found_in_git(spec, count):
    assert len(blocked(objects.policy("p", "a", "b", **spec), web(2, "a"), web(2, "b"))) == count


@pytest.mark.parametrize("limit", [budget(8, gpus=8), budget(team="8 8 spent")], ids=["alone", "in a team"])
def test_an_update_that_waits_beside_batch_work_is_found(limit):
    assert "what else runs now" in only(in_cluster(limit, *updating()), "RolloutBlocked").message


def test_a_quota_that_is_as_large_as_the_budget_does_not_shadow_its_surge():
    findings = in_files(
        NODE, objects.policy("p", "ml", gpus=3, surge=SURGE), objects.quota("ml", "gpus", {KEY: 3})
    )
    assert "ShadowedBudget" not in [each.code for each in findings]


@pytest.mark.parametrize(
    ("limit", "reason", "words"),
    [
        (budget(), "RolloutBlocked", "surge: {gpus: 1, for: 30m}"),
        (budget(team="8 8 spent"), "RolloutBlocked", "surge: {gpus: 1, for: 30m}"),
        (budget(surge={"gpus": 0.5}), "RolloutBlocked", "surge: {gpus: 1, for: 30m}"),
        (budget(surge=SURGE), "AwaitingSurge", "in a few seconds"),
        (
            budget(surge=SURGE, record=record(SurgePhase.RESTING, 9000, 1800)),
            "RolloutBlocked",
            "surge.for is raised",
        ),
        (
            budget(surge=SURGE, record=record(SurgePhase.RESTING, 60, 1800, "x-b")),
            "RolloutBlocked",
            "Another update can",
        ),
        (
            budget(surge=SURGE, record=record(SurgePhase.RESTING, 1800, 1800, "x-b")),
            "AwaitingSurge",
            "in a few seconds",
        ),
    ],
)
def test_why_says_what_an_update_needs_to_get_surge(limit, reason, words):
    first, *rest = causes("deploy/web", limit, *updating())
    assert (first["reason"], words in first["fix"], [each["fix"] for each in rest]) == (reason, True, [""])


@pytest.mark.parametrize(
    "limits",
    [
        [quota(3, 3)],
        [budget(surge=SURGE), quota(3, 3)],
        [budget(surge=SURGE, resources=[{"name": GPU, "max": 3}])],
    ],
)
def test_why_advises_only_the_strategy_where_surge_would_not_help(limits):
    first = causes("deploy/web", *limits, *updating())[0]
    assert (first["reason"], "surge" in first["fix"]) == ("RolloutBlocked", False)
    assert first["command"].startswith("kubectl patch deployment/web -n ml")


@pytest.mark.parametrize("limit", [budget(), budget(surge=SURGE), quota(3, 3)])
def test_why_advises_no_strategy_for_a_revision_that_would_never_fit(limit):
    assert not {"RolloutBlocked", "AwaitingSurge"} & set(reasons("deploy/web", limit, *updating(gpus=2)))


@pytest.mark.parametrize("team", [None, "3 3 spent"])
@pytest.mark.parametrize(("age", "is_excess"), [(1799, False), (1800, True)])
def test_surge_is_no_excess_until_its_time_has_run_out(age, is_excess, team):
    spec = {"surge": SURGE} | ({"sharedGPUs": 3} if team else {"gpus": 3})
    cluster = [budget(4, record(SurgePhase.RUNNING, age), team, **spec), *updating(new=1)]
    assert ("OverBudget" in [each.code for each in in_cluster(*cluster)]) == is_excess
    surge = json.loads(run("status", "-o", "json", objects=cluster).stdout)["namespaces"][0]["surge"]
    assert (surge["used"], surge["outlasted"], surge["deployment"]) == (int(not is_excess), is_excess, "web")
    other = causes("pod/next", *cluster, objects.pod("ml", {GPU: 1}, "next"))[0]
    assert "The update of Deployment/web" in other["message"]
    assert ("rollout undo" in (other.get("command") or "")) == is_excess


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"resources": [{"name": GPU, "max": 1}], "surge": SURGE}, "set gpus or sharedGPUs"),
        ({"gpus": 1, "surge": {"for": "1h"}}, "spec.surge.gpus"),
        ({"gpus": 1, "surge": {"gpus": 1, "for": "soon"}}, "spec.surge.for"),
        ({"gpus": 1, "surge": {"gpus": 1, "lasts": "1h"}}, "no such field"),
    ],
)
def test_a_wrong_surge_is_refused_by_name(spec, words):
    with pytest.raises(InputError, match=words):
        parse_spec({"namespaces": ["ml"]} | spec)


def test_only_the_main_quota_leaves_space_for_the_surge():
    main = rendered(
        objects.policy("p", "ml", gpus=3, surge=SURGE, models=[{"name": "a100", "gpus": 2}]), NODE
    )
    assert [(each.hard[KEY], bool(each.rules.surge)) for each in (main, *main.parts)] == [
        (4, True),
        (2, False),
    ]


@pytest.mark.parametrize(("used", "waited", "wakes"), [(2, 5, True), (3, 5, False), (2, 1, False)])
def test_a_replica_set_is_woken_only_if_it_has_waited_and_would_fit(used, waited, wakes):
    maker = kinds.workload_kind("ReplicaSet", "apps").parse(updating()[3])
    assert should_wake(maker, NOW - waited, [kinds.QUOTA.parse(budget(used))], NOW) == wakes
