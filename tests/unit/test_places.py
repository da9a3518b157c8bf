"""What the guards, `status` and `why` make of a quota's places."""

import json
from dataclasses import replace
from random import Random

import pytest
import yaml

from gpuquota.budget.admission import admit, room
from gpuquota.budget.charges import Charge
from gpuquota.budget.places import Place, Purpose, holder_of, stored_places, without_lapsed_places
from gpuquota.budget.status_limits import status_limits
from gpuquota.guards.policies import recount_guard
from gpuquota.model.meta import Meta, Owner, format_time
from gpuquota.model.names import class_key
from gpuquota.sandbox.devices import claim, request
from gpuquota.sandbox.objects import GPU, deployment, pod, policy
from gpuquota.services.places import MOST_PLACES, SERVICES_REPORT, place_reports
from tests.support.cel import Guard
from tests.support.cli import gpuquota
from tests.support.snapshots import rendered, snapshot
from tests.unit.test_guards import (
    BUDGET,
    CLAIMS,
    CLASS,
    FLEET,
    NAMES,
    NOW,
    SMALL,
    assert_says,
    charged,
    defaulted,
    stored,
)

KEY, SMALL_KEY, CONTROLLER = f"requests.{GPU}", f"requests.{SMALL}", {"allowed": ["update"]}
ONE = {KEY: 1}
WEB = Place(Purpose.KEPT, "Deployment/web", NOW + 60, ONE, {}, ONE)
SURGE = Place(Purpose.SURGE, "ReplicaSet/web-7d9f", NOW + 60, {KEY: 2})


def quota_with(*places, used, counted=None, **spec):
    counts = {KEY: used} if isinstance(used, int) else used
    result = rendered(policy("p", "a", **(spec or {"gpus": 8})), *FLEET)
    quota = stored(result, {key: str(count) for key, count in counts.items()})
    reports = place_reports({}, places, counts if counted is None else {KEY: counted})
    quota["metadata"]["annotations"] |= {name: text for name, text in reports.items() if text}
    return quota


def owned(manifest, owner):
    if owner:
        kind, name = owner.split("/")
        manifest["metadata"]["ownerReferences"] = [
            {"kind": kind, "name": name, "uid": "1", "controller": True}
        ]
    return defaulted(manifest)


def refusal(quota, owner=None, gpus=1):
    return NAMES.refusal(owned(pod("a", {GPU: gpus}), owner), params=quota, **CONTROLLER)


def test_the_name_guards_agree_with_admit_on_places():
    chance, outcomes = Random(3), set()
    keys, long = [KEY, SMALL_KEY, class_key(CLASS)], "x" * 55
    holders = ["Deployment/web", "StatefulSet/db", "Deployment/web-b", f"Deployment/{long}"]
    makers = [
        None,
        "ReplicaSet/web-7d9f",
        "ReplicaSet/web-b-7d9f",
        "ReplicaSet/web-batch",
        "StatefulSet/db",
        "Job/web-b",
    ]
    pods = [None, *(f"Pod/{each}" for each in ("web-7d9f-x2x4z", "db-0", "db-batch", f"{long}-7dx2x4z"))]

    def counts():
        return {key: chance.randint(1, 2) for key in chance.sample(keys, chance.randint(0, 2))}

    for _ in range(100):
        places = [
            Place(Purpose.KEPT, each, NOW + chance.choice([0, 1, 60, 60]), counts(), counts(), counts())
            for each in chance.sample(holders, chance.randint(1, 3))
        ]
        places += chance.choice([[]] * 4 + [[SURGE], [SURGE, Place(Purpose.SURGE, "Pod/db-0", NOW + 1)]])
        spec = chance.choice([{"gpus": 6}, {"gpus": 8, "resources": [{"name": GPU, "max": 3}]}])
        quota = quota_with(*places, used=counts(), counted=chance.choice([None, None, 0, 3]), **spec)
        read = without_lapsed_places(snapshot(quota).quotas[0], NOW)
        for _ in range(6):
            count = chance.randint(1, 4)
            if is_a_pod := chance.random() < 0.6:
                asking = owned(pod("a", {chance.choice([GPU, SMALL]): count}), chance.choice(makers))
                charge = Charge.of_pod((each := snapshot(asking).pods[0]).meta, each.spec)
            else:
                asking = owned(claim("a", "x", request(CLASS, count=count)), chance.choice(pods))
                charge = Charge.of_claim(snapshot(asking).claims[0])
            first = next(iter(admit(read, charge).refusals), None)
            assert_says((NAMES if is_a_pod else CLAIMS).refusal(asking, params=quota, **CONTROLLER), first)
            outcomes.add((type(first), any(each.is_for(charge.meta) for each in places)))
    assert len(outcomes) == 6


def test_a_place_is_for_its_workload_alone_and_lapses_by_the_requests_time():
    quota = quota_with(WEB, used=7)
    assert "GPUs are kept for the replacement of a pod of Deployment/web" in refusal(quota)
    assert refusal(quota, "ReplicaSet/web-batch") and refusal(quota, "Job/web")
    assert refusal(quota, "ReplicaSet/web-7d9f") == ""
    assert refusal(quota, "ReplicaSet/web-7d9f", gpus=2)
    assert refusal(quota_with(replace(WEB, until=NOW), used=7)) == ""


@pytest.mark.parametrize(("place", "used"), [(WEB, 7), (SURGE, 8)], ids=["kept", "surge"])
def test_a_forged_owner_gains_nothing(place, used):
    forged = owned(pod("a", {GPU: 1}), "ReplicaSet/web-7d9f")
    quota = quota_with(place, used=used, gpus=8, surge={"gpus": 2, "for": "5m"})
    assert NAMES.refusal(forged, params=quota, **CONTROLLER) == ""
    assert "only Kubernetes may create what takes them" in NAMES.refusal(forged, params=quota)


def test_a_pod_that_is_stopping_is_withheld_only_once_it_has_been_freed():
    stopping = replace(WEB, amounts={}, stopping=ONE)
    assert refusal(quota_with(stopping, used=7)) == ""
    assert refusal(quota_with(stopping, used=7, counted=8))


def test_two_places_for_one_free_gpu_do_not_wait_for_each_other():
    both = (WEB, replace(WEB, holder="StatefulSet/db"))
    assert refusal(quota_with(*both, used=7), "StatefulSet/db") == ""
    assert "Deployment/web" in refusal(quota_with(*both, used=7, counted=6), "StatefulSet/db")


def test_a_place_holds_under_a_cap_without_a_budget():
    quota = quota_with(WEB, used=2, resources=[{"name": GPU, "max": 3}])
    assert "kept for the replacement" in refusal(quota)
    assert refusal(quota, "ReplicaSet/web-7d9f") == ""


def charge_refusal(quota, gpus, last_charge):
    quota["metadata"]["managedFields"] = [
        {"manager": "kube-apiserver", "subresource": "status", "time": format_time(NOW - last_charge)}
    ]
    return BUDGET.refusal(charged(quota, KEY, gpus), old=quota, user="system:apiserver")


@pytest.mark.parametrize(
    "spec", [{"gpus": 8}, {"resources": [{"name": GPU, "max": 8}]}], ids=["budget", "cap"]
)
@pytest.mark.parametrize(
    ("used", "counted", "gpus", "last_charge", "admitted"),
    [
        pytest.param(6, 6, 1, 0, True, id="what is free"),
        pytest.param(6, 6, 2, 60, False, id="two requests in one charge"),
        pytest.param(7, 6, 1, 0, False, id="a request right after the one that took what was free"),
        pytest.param(7, 7, 1, 0, True, id="the replacement, once the operator has counted"),
        pytest.param(7, 6, 1, 60, True, id="the replacement, with the operator dead"),
    ],
)
def test_a_burst_that_passed_the_name_guard_cannot_reach_a_place(
    spec, used, counted, gpus, last_charge, admitted
):
    message = charge_refusal(quota_with(WEB, used=used, counted=counted, **spec), gpus, last_charge)
    assert (message == "") if admitted else ("kept for the replacement" in message)


def test_a_surge_raises_the_budget_for_its_holder_and_shuts_the_others_out():
    spec = {"gpus": 8, "surge": {"gpus": 2, "for": "5m"}}
    assert "rolls out beyond the budget" in refusal(quota_with(SURGE, used=3, **spec))
    full = quota_with(SURGE, used=8, **spec)
    assert refusal(full, "ReplicaSet/web-7d9f", gpus=2) == charge_refusal(full, 2, 0) == ""
    assert refusal(full, "ReplicaSet/web-7d9f", gpus=3) and charge_refusal(full, 3, 0)
    assert status_limits(snapshot(full).quotas[0])[KEY] == 10
    lapsed = quota_with(replace(SURGE, until=NOW), used=8, **spec)
    assert refusal(lapsed, "ReplicaSet/web-7d9f") and charge_refusal(lapsed, 1, 60)


@pytest.mark.parametrize(("used", "each", "free", "limit"), [(6, 1, 1, 7), (7, 1, 0, 8), (6, 2, 1, 8)])
def test_a_key_covers_what_is_kept_only_once_the_replacement_needs_it(used, each, free, limit):
    quota = snapshot(quota_with(replace(WEB, each={KEY: each}), used=used)).quotas[0]
    assert (room(quota)[KEY], status_limits(quota)[KEY]) == (free, limit)


def test_where_services_run_only_the_operator_frees_gpus_while_it_counts():
    guard, before = Guard(recount_guard("home")[0]), quota_with(used=8)

    def recount(counting_until):
        heartbeat = {
            "metadata": {"annotations": {"gpuquota.dev/counting-until": format_time(counting_until)}}
        }
        return guard.refusal(charged(before, KEY, -1), old=before, params=heartbeat, user="recounter")

    assert recount(NOW + 5) == ""
    before["metadata"]["annotations"][SERVICES_REPORT] = f"Deployment/web 4 {KEY}=4 0 0"
    assert "recount later" in recount(NOW + 5)
    assert recount(NOW - 1) == ""


def test_places_read_back_and_a_damaged_record_keeps_nothing():
    places = tuple(
        replace(WEB, holder=f"Deployment/web-{index}", stopping={SMALL_KEY: 2})
        for index in range(MOST_PLACES)
    )
    quota = snapshot(quota_with(*places, used=1)).quotas[0]
    assert stored_places(quota) == places
    for name, text in quota.reports.items():
        assert stored_places(replace(quota, reports={name: text + "\nnonsense"})) == ()


@pytest.mark.parametrize(
    ("owner", "holder"),
    [
        (Owner("ReplicaSet", "my-web-7d9f8b6c54"), "Deployment/my-web"),
        (Owner("StatefulSet", "db"), "StatefulSet/db"),
        (Owner("ReplicaSet", "by-hand"), None),
        (Owner("Job", "web-7d9f"), None),
        (None, None),
    ],
)
def test_only_pods_of_deployments_and_statefulsets_have_a_holder(owner, holder):
    assert holder_of(Meta("Pod", "x", owner=owner)) == holder


@pytest.fixture
def run(tmp_path):
    """A command, on a dump with these objects."""

    def command(args, *objects):
        (path := tmp_path / "dump.yaml").write_text(yaml.safe_dump_all([*FLEET, *objects]))
        return gpuquota(*args.split(), "-n", "a", "-f", str(path)).stdout

    return command


FAR = 4_000_000_000


def test_status_shows_a_place_until_it_lapses(run):
    quota = quota_with(replace(WEB, until=FAR), used=6)
    assert "Deployment/web  1     waiting for the replacement" in run("status", quota)
    shown = json.loads(run("status -o json", quota))
    assert [(each["workload"], each["gpus"], each["stopping"]) for each in shown["places"]] == [
        ("Deployment/web", 1, 0)
    ]
    assert shown["namespaces"][0]["room"] == 1
    shown = json.loads(run("status -o json", quota_with(replace(WEB, until=1), used=6)))
    assert (shown["places"], shown["namespaces"][0]["room"]) == ([], 2)


def test_why_names_the_workload_that_gpus_are_kept_for(run):
    answer = run("why pod/batch", quota_with(replace(WEB, until=FAR), used=7), pod("a", {GPU: 1}, "batch"))
    assert "1 for a replacement pod of Deployment/web" in " ".join(answer.split())


def test_why_tells_a_service_that_its_place_is_kept(run):
    stopping = replace(WEB, until=FAR, amounts={}, stopping=ONE)
    answer = run("why deployment/web", quota_with(stopping, used=8), deployment("a", "web", {GPU: 1}, 1))
    assert "1 GPU is kept for its replacement pods, once its old pods have stopped" in " ".join(
        answer.split()
    )
    assert "larger budget" not in answer
