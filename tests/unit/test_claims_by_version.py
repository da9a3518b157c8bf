"""From Kubernetes 1.35 a claim is also charged to its class's resource names, and every command knows it."""

import json

import pytest

from gpuquota.model.names import CLASS_RESOURCE_PREFIX, UNCOUNTED_REPORT, class_key, resource_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.devices import NVIDIA, request
from gpuquota.sandbox.objects import GPU
from tests.support.audit import faults, in_cluster, in_files
from tests.support.dumps import counted, invoke, namespace, run, running, stored
from tests.support.recounts import RECORDED, our_count
from tests.support.snapshots import rendered

KEY, IMPLICIT_KEY = resource_key(GPU), resource_key(CLASS_RESOURCE_PREFIX + NVIDIA)
SERVING = devices.device_class(NVIDIA, extended_resource=GPU)
FLEET = [
    objects.whole_node("a100"),
    objects.node("dra"),
    SERVING,
    devices.resource_slice("dra", devices.whole_gpus(8)),
]
HOLDERS = [running("ml", "train", {GPU: 1}), stored(devices.claim("ml", "pair", request(NVIDIA, 2)))]
NEW = devices.claim("ml", "new", request(NVIDIA, 2))
POLICY = objects.policy("gpus", "ml", gpus=4)
CLASSES, *CASES = map(json.loads, (RECORDED / "1.36.jsonl").read_text().splitlines())


def plain(hard, used):
    return counted(objects.quota("ml", "plain", hard), used)


def managed(used):
    return counted(rendered(stored(POLICY), *FLEET, kubernetes=(1, 36)).manifest("ml"), used)


def output(*args, version="1.36", objects):
    return json.loads(run(*args, "-o", "json", "--kubernetes-version", version, objects=objects).stdout)


def causes(*args, **options):
    return [cause for each in output("why", *args, **options)["blockages"] for cause in each["causes"]]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_every_key_is_counted_as_a_real_1_36_counted_it(case):
    held = [*CLASSES, *case["objects"]]
    assert our_count(held, (1, 36), case["used"]) == case["used"] != our_count(held, (1, 34), case["used"])


def test_why_lists_a_claim_among_the_holders_of_its_classs_name():
    files = [*FLEET, *HOLDERS, plain({KEY: 3}, {GPU: 3}), objects.pod("ml", {GPU: 1}, "new")]
    for version, holders in (("1.36", ["ResourceClaim/pair", "Pod/train"]), ("1.34", ["Pod/train"])):
        (cause,) = causes("pod/new", version=version, objects=files)
        assert [each["object"] for each in cause["holders"]] == holders


@pytest.mark.parametrize("key", [KEY, IMPLICIT_KEY])
def test_why_judges_a_new_claim_by_the_version(key):
    files = [*FLEET, plain({key: 1}, {}), NEW]
    assert [each["reason"] for each in causes("claim/new", objects=files)] == ["OverLimit"]
    assert causes("claim/new", version="1.34", objects=files) == []


def test_why_adds_a_new_claim_to_the_pods_under_a_budget_and_shows_each_holder_once():
    files = [*FLEET, *HOLDERS, managed({GPU: 3, NVIDIA: 2})]
    (cause,) = causes("claim/new", objects=[*files, NEW])
    assert cause["reason"] == "OverBudget" and "with 3 in use" in cause["message"]
    assert f"2 {NVIDIA}" in run("why", "claim/new", "--kubernetes-version=1.36", objects=[*files, NEW]).stdout
    assert f"2 {GPU}" not in json.dumps(cause["holders"])
    assert causes("claim/one", objects=[*files, devices.claim("ml", "one")]) == []


def test_plan_finds_no_change_in_a_dump_of_its_version_and_counts_each_device_once():
    dump = [*FLEET, *HOLDERS, namespace("ml"), stored(POLICY), managed({GPU: 3, NVIDIA: 2}), POLICY]
    assert run("plan", "--kubernetes-version=1.36", objects=dump).exit_code == 0
    assert run("plan", objects=dump).exit_code == 1

    (planned,) = output("plan", objects=[*FLEET, *HOLDERS, namespace("ml"), POLICY])["policies"]
    (quota,) = planned["quotas"]
    assert (quota["used"]["compute"], quota["overLimit"]) == ("3", [])


def test_audit_recounts_the_name_with_its_claims():
    def found(used, **facts):
        return faults(in_cluster(*FLEET, *HOLDERS, plain({KEY: 8}, {GPU: used}), kubernetes=(1, 36), **facts))

    drift = ("UsageDrift", "warning", KEY)
    assert drift not in found(3) and drift in found(1)
    assert drift not in found(3, without=["ResourceClaim"]) + found(3, without=["DeviceClass"])


def test_audit_takes_the_implicit_key_alone_to_limit_claims():
    fleet = [each for each in FLEET if each is not SERVING] + [devices.device_class(NVIDIA)]

    def found(*keys):
        return faults(in_cluster(*fleet, plain(dict.fromkeys(keys, 4), {}), kubernetes=(1, 36)))

    assert found(KEY) == [("UncappedResource", "error", NVIDIA)]
    assert found(KEY, IMPLICIT_KEY) == found(KEY, class_key(NVIDIA)) == []


def test_audit_sees_that_a_pods_claim_can_never_fit_its_classs_name():
    spec = devices.claim_pod("ml", "", template="two")["spec"]
    files = [
        SERVING,
        objects.quota("ml", "plain", {KEY: 1}),
        devices.claim_template("ml", "two", request(NVIDIA, 2)),
    ]
    files.append(objects.deployment("ml", "serve", {}, 1, **spec))
    too_large = ("ExceedsBudget", "error", GPU)
    assert too_large in faults(in_files(*files, kubernetes=(1, 36)))
    assert too_large not in faults(in_files(*files, kubernetes=(1, 34)))


def test_gpus_that_kubernetes_does_not_count_are_over_budget_and_no_drift():
    quota = managed({GPU: 3, NVIDIA: 2})
    quota["metadata"]["annotations"][UNCOUNTED_REPORT] = f"{KEY}=2"
    codes = {code for code, _, _ in faults(in_cluster(*FLEET, *HOLDERS, quota, kubernetes=(1, 36)))}
    assert codes & {"OverBudget", "UsageDrift"} == {"OverBudget"}


@pytest.mark.parametrize(
    "words",
    ["why pod/a", "why pod/a -f - --against cluster", "plan -f - --against cluster", "status", "audit"],
)
def test_a_version_is_refused_for_a_cluster(words):
    done = invoke(*words.split(), "--kubernetes-version=1.36")
    assert done.exit_code == 2 and "the version that files are for" in done.stderr
