"""The rules of spec.reclaim, on objects alone."""

import random
from dataclasses import replace
from fractions import Fraction

import pytest

from gpuquota.api.duration import exact_duration
from gpuquota.api.policy import parse_spec
from gpuquota.budget.charges import ChargeRules
from gpuquota.budget.surge import SurgePhase, SurgeRecord
from gpuquota.cluster.reclaims import RECLAIM
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, Owner, format_time
from gpuquota.model.names import SURGE_REPORT
from gpuquota.model.records import Quota
from gpuquota.reclaim import history
from gpuquota.reclaim.rules import Situation, cases
from gpuquota.reclaim.workloads import namespace_use
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.objects import GPU, container, mig
from tests.support.snapshots import NOW, inventory, rendered, snapshot
from tests.support.stopping import notice

HOUR = 3600
FLEET = (
    objects.whole_node("gpu", 64),
    objects.mig_node("mig", {"1g.10gb": 7, "3g.40gb": 2}),
    objects.node("dra"),
    *devices.nvidia_classes(),
    devices.resource_slice("dra", devices.whole_gpus(4)),
)


def placed(manifest, age=2 * HOUR, owner=None, **status):
    began, metadata = format_time(NOW - age), manifest["metadata"]
    metadata |= {"uid": metadata["name"], "creationTimestamp": began}
    if owner:
        kind, name = owner.split("/")
        metadata["ownerReferences"] = [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name}]
    manifest["spec"].setdefault("nodeName", "gpu")
    return manifest | {"status": {"phase": "Running", "startTime": began, **status}}


def pod(name, gpus=1, age=2 * HOUR, owner=None, namespace="ml", **spec):
    return placed(
        objects.pod(namespace, gpus if isinstance(gpus, dict) else {GPU: gpus}, name, **spec), age, owner
    )


def found(*manifests, idle=(), quota=None, **spec):
    """By reason, the workloads that meet it. A ReplicaSet web-1 has the Deployment web."""
    policy = rendered(objects.policy("p", "ml", "lab", **{"gpus": 8} | spec), *FLEET)
    known, keys = snapshot(*manifests), inventory(*FLEET).resources
    chains = {each.meta.owner.uid: [each.meta.owner] for each in known.pods if each.meta.owner}
    for chain in (each for each in chains.values() if each[0].kind == "ReplicaSet"):
        chain.append(Owner("Deployment", name := chain[0].name.partition("-")[0], name, "apps/v1"))

    def use(name):
        pods, claims = (
            [each for each in kind if each.meta.namespace == name] for kind in (known.pods, known.claims)
        )
        return namespace_use(pods, claims, ChargeRules(), keys, chains, (), NOW)

    uses = {name: use(name) for name in ("ml", "lab")}
    stored = {("p", "ml"): quota(policy)} if quota else {}
    situation = Situation(policy.spec.reclaim, NOW, [dict.fromkeys(uses, policy)], uses, idle, stored)
    return {
        reason: {each.top.name + " (left alone)" * each.left_alone for each in workloads}
        for reason, workloads in cases(situation).items()
        if workloads
    }


def test_a_workload_is_idle_only_if_all_its_pods_are_across_its_revisions():
    pods = [pod("a", owner="ReplicaSet/web-1"), pod("b", owner="ReplicaSet/web-2")]
    assert found(*pods, idle={"a"}, reclaim={"idleFor": "1h"}) == {}
    assert found(*pods, idle={"a", "b"}, reclaim={"idleFor": "1h"}) == {"Idle": {"web"}}
    just_added = pod("c", age=60, owner="ReplicaSet/web-2", nodeName="")
    assert found(*pods, just_added, idle={"a", "b"}, reclaim={"idleFor": "1h"}) == {}


def failing(name, reason="CrashLoopBackOff", which="main", age=2 * HOUR, owner=None, **spec):
    status = {"containerStatuses": [{"name": which, "state": {"waiting": {"reason": reason}}}]}
    return placed(objects.pod("ml", {GPU: 1}, name, **spec), age, owner, **status)


def test_only_a_workload_whose_gpu_containers_have_all_failed_for_that_long_is_failing():
    with_sidecar = {"containers": [container({GPU: 1}), container(name="logs")]}
    assert found(
        failing("loops"),
        failing("typo", "ImagePullBackOff"),
        failing("lately", age=HOUR - 1),
        failing("on-its-way", "ContainerCreating"),
        failing("only-the-sidecar", which="logs", **with_sidecar),
        failing("beside-a-sidecar", **with_sidecar),
        failing("init", which="fetch", initContainers=[container(name="fetch")]),
        failing("one-of-two", owner="StatefulSet/db"),
        pod("the-other", owner="StatefulSet/db"),
        reclaim={"failingFor": "1h"},
    ) == {"Failing": {"loops", "typo", "beside-a-sidecar", "init"}}


def test_time_in_which_a_pod_was_unready_and_worked_is_not_time_failing():
    def ran(began, ended, code):
        return {
            "terminated": {
                "startedAt": format_time(NOW - began),
                "finishedAt": format_time(NOW - ended),
                "exitCode": code,
            }
        }

    def crashed(name, restarts, began):
        manifest = failing(name, age=72 * HOUR)
        manifest["status"]["containerStatuses"][0] |= {
            "restartCount": restarts,
            "lastState": ran(began, 5, 1),
        }
        return manifest

    def pulls_after_an_init(name, ended):
        manifest = failing(name, "ImagePullBackOff", age=4 * HOUR)
        manifest["status"]["initContainerStatuses"] = [{"name": "fetch", "state": ran(4 * HOUR, ended, 0)}]
        return manifest

    assert found(
        crashed("twice", 1, 20),
        crashed("after-a-long-run", 40, 9 * HOUR),
        crashed("for-hours", 40, 20),
        pulls_after_an_init("just-now", 60),
        pulls_after_an_init("long-since", 2 * HOUR),
        reclaim={"failingFor": "1h"},
    ) == {"Failing": {"for-hours", "long-since"}}


def test_time_without_a_node_is_not_time_held_and_a_pod_outside_the_scope_or_without_a_gpu_is_never_taken():
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["batch"]}]}
    batch = {"priorityClassName": "batch"}
    assert found(
        pod("long", **batch),
        pod("short", age=HOUR - 1, **batch),
        pod("queued", nodeName="", **batch),
        pod("other-scope"),
        pod("network", {"rdma/hca": 1}, **batch),
        pod("daemon", owner="DaemonSet/agent", **batch),
        scopeSelector=scope,
        reclaim={"heldFor": "1h"},
    ) == {"HeldTooLong": {"long", "agent (left alone)"}}


def test_a_claim_that_others_use_is_left_alone_and_one_that_outlives_its_pod_frees_no_budget():
    manifests = [
        devices.allocated(devices.claim("ml", "shared"), "dra", "gpu-0", pods=["a", "b"]),
        devices.allocated(devices.claim("ml", "own"), "dra", "gpu-1", pods=["c"]),
        *(
            placed(devices.claim_pod("ml", name, claim), 60)
            for name, claim in zip("abc", ("shared", "shared", "own"), strict=True)
        ),
        pod("plain"),
    ]
    assert found(*manifests, gpus=2, idle={"a", "c"}, reclaim={"idleFor": "1m", "overBudget": True}) == {
        "Idle": {"a (left alone)", "c"},
        "OverBudget": {"plain"},
    }


def test_a_small_workload_is_spared_if_a_larger_one_must_go_anyway():
    pods = [pod("oldest", 4, age=300), pod("large", 4, age=200), pod("small", 1, age=100)]
    assert found(*pods, gpus=5, reclaim={"overBudget": True}) == {"OverBudget": {"large"}}


def test_an_excess_of_memory_alone_is_taken_back():
    pods = [pod(f"half{n}", {mig("3g.40gb"): 1}, age=100 - n) for n in range(2)]
    assert found(*pods, gpus="6/7", reclaim={"overBudget": True}) == {"OverBudget": {"half1"}}


@pytest.mark.parametrize(("began", "taken"), [(60, {}), (HOUR, {"OverBudget": {"new"}})])
def test_a_surge_is_no_excess_and_once_it_has_run_out_only_its_own_pod_goes(began, taken):
    def quota(policy):
        rules = replace(policy.rules, budget=policy.budget)
        record = SurgeRecord(int(NOW - began), SurgePhase.RUNNING, 0, "web-2", "web-2")
        used = dict.fromkeys(policy.hard, 0) | {f"requests.{GPU}": 3}
        meta = Meta("ResourceQuota", "gpuquota-p", "ml")
        return Quota(
            meta,
            policy.hard,
            used=used,
            annotations=rules.as_annotations(),
            reports={SURGE_REPORT: record.text},
        )

    pods = [
        pod("old", owner="ReplicaSet/web-1"),
        pod("new", age=began, owner="ReplicaSet/web-2"),
        pod("newest", age=1),
    ]
    assert (
        found(*pods, quota=quota, gpus=2, surge={"gpus": 1, "for": "30m"}, reclaim={"overBudget": True})
        == taken
    )


def test_over_budget_takes_nothing_that_could_be_spared_nor_any_guarantee_and_stops_only_when_it_must():
    for seed in range(60):
        rng = random.Random(seed)
        team, sure = rng.randint(4, 12), rng.choice([0, 0, 2])
        sizes = {
            f"w{n}": (rng.choice(["ml", "lab"]), rng.choice([1, 1, 2, 4])) for n in range(rng.randint(1, 10))
        }
        pods = [
            pod(name, gpus, rng.randrange(HOUR), namespace=inside, priority=rng.randint(0, 1))
            for name, (inside, gpus) in sizes.items()
        ]
        taken = found(*pods, gpus=team, sharedGPUs=team, guaranteedGPUs=sure, reclaim={"overBudget": True})
        taken = taken.get("OverBudget", set())
        left = dict.fromkeys(("ml", "lab"), 0)
        for inside, gpus in (sizes[name] for name in sizes.keys() - taken):
            left[inside] += gpus
        for name, (inside, gpus) in sizes.items():
            if name in taken:
                assert left[inside] >= sure, seed
                assert sum(left.values()) + gpus > team, seed
            else:
                assert sum(left.values()) <= team or left[inside] - gpus < sure, seed


@pytest.mark.parametrize(
    ("rules", "complaint"),
    [
        ({}, "it has no rule"),
        ({"idleFor": "0s"}, "spec.reclaim.idleFor: a time of 0"),
        ({"idleFor": "0.1s"}, "under a second"),
        ({"heldFor": 7}, "spec.reclaim.heldFor: '7' is not a duration"),
        ({"heldFor": "999999999w"}, "over ten years"),
        ({"overBudget": "yes"}, "spec.reclaim.overBudget"),
        ({"overBudget": True, "approval": None}, "'Required' or 'None'"),
    ],
)
def test_a_bad_rule_is_refused_by_its_field(rules, complaint):
    with pytest.raises(InputError, match=complaint):
        parse_spec({"namespaces": ["ml"], "gpus": 1, "reclaim": rules})


def test_a_duration_reads_back_as_it_is_written():
    for seconds in random.Random(1).sample(range(1, 10**8), 200):
        spec = parse_spec({"namespaces": ["ml"], "reclaim": {"heldFor": exact_duration(seconds)}})
        assert parse_spec(spec.as_json()).reclaim.held_for == seconds


def past(name, phase, state, stopped=None, ended=None):
    """Times are in hours ago."""
    times = {"stoppedAt": stopped, "endedAt": ended}
    status = {key: format_time(NOW - hours * HOUR) for key, hours in times.items() if hours is not None}
    return RECLAIM.parse(
        notice("ml", name, gpus="1/2") | {"status": {"phase": phase, "state": state, **status}}
    )


def test_hours_given_back_run_from_the_stop_to_the_restart_for_at_most_a_day():
    reclaims = [
        past("undone", "Restored", "Undone", 10, 4),
        past("long", "Stopped", "Stopped", 40),
        past("unsure", "Pending", "Stopping", 5),
        past("withdrawn", "Withdrawn", "ReasonEnded", ended=1),
    ]
    assert history.given_back(reclaims, 0, NOW) == Fraction(6 + 24, 2)
    assert history.given_back(reclaims, NOW - 20 * HOUR, NOW - 8 * HOUR) == Fraction(2 + 4, 2)


def test_what_is_open_or_a_way_back_never_expires_and_withdrawn_ones_go_first(monkeypatch):
    reclaims = [
        past("pending", "Pending", "Notice"),
        past("way-back", "Stopped", "Stopped", 9000),
        past("evicted", "Stopped", "Evicted", 36 * 24),
        past("undone", "Restored", "Undone", 40 * 24, 34 * 24),
        past("withdrawn", "Withdrawn", "ReasonEnded", ended=25),
        past("just-withdrawn", "Withdrawn", "ReasonEnded", ended=1),
    ]
    assert {each.meta.name for each in history.expired(reclaims, NOW)} == {"evicted", "withdrawn"}
    monkeypatch.setattr(history, "MOST_KEPT", 1)
    assert {each.meta.name for each in history.expired(reclaims, NOW)} == {
        "evicted",
        "withdrawn",
        "just-withdrawn",
    }
