import json
import subprocess
import sys

import pytest

from gpuquota.model import names
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.objects import GPU, mig, policy
from tests.support.dumps import assert_golden, counted, managed, namespace, run, running, stored

SMALL, LARGE = mig("1g.10gb"), mig("3g.40gb")
FLEET = [objects.whole_node("a100"), objects.mig_node("mig", {"1g.10gb": 7, "3g.40gb": 2})]
PODS = [running("dev", "train", {GPU: 5}), running("prod", "serve", {SMALL: 3}, "mig")]
EIGHT = policy("research", "dev", "prod", gpus=8)
APPLIED = [
    *FLEET,
    *PODS,
    stored(EIGHT),
    managed(EIGHT, "dev", FLEET, {GPU: 5}),
    managed(EIGHT, "prod", FLEET, {SMALL: 3}),
]
TEAM = policy("research", "dev", "prod", sharedGPUs=8, guaranteedGPUs=1)
TEAM_APPLIED = [
    *FLEET,
    *PODS,
    stored(TEAM),
    managed(TEAM, "dev", FLEET, {GPU: 5}, allowance=6, team="8 8 room"),
    managed(TEAM, "prod", FLEET, {SMALL: 3}, allowance=2, team="8 8 spent"),
]
CASES = {
    "new.txt": [*FLEET, *PODS, policy("research", "dev", "prod", gpus=4)],
    "changed.txt": [
        *APPLIED,
        policy("research", "dev", "lab", gpus=4, resources=[{"name": SMALL, "weight": "1/4"}]),
    ],
    "no-budget.txt": [*APPLIED, policy("research", "dev", "prod", resources=[{"name": GPU, "max": 2}])],
    "team.txt": [*TEAM_APPLIED, policy("research", "dev", "prod", sharedGPUs=5, guaranteedGPUs=3)],
    "conflict.txt": [
        *FLEET,
        objects.quota("dev", "gpuquota-research", {"pods": 1}),
        policy("research", "dev", gpus=1),
    ],
}


def plan(*manifests, flags=()):
    result = run("plan", "-o", "json", *flags, objects=manifests)
    (only,) = json.loads(result.stdout)["policies"]
    return only | {"exit": result.exit_code, "quotas": {each["namespace"]: each for each in only["quotas"]}}


def actions(result):
    return {name: each["action"] for name, each in result["quotas"].items()}


@pytest.mark.parametrize("name", CASES)
def test_a_difference_is_shown_and_exits_1(name):
    result = run("plan", objects=CASES[name])
    assert result.exit_code == 1
    assert_golden(f"plan/{name}", result.stdout)


def test_the_json_form_is_stable():
    assert_golden("plan/team.json", run("plan", "-o", "json", objects=CASES["team.txt"]).stdout)


@pytest.mark.parametrize("spelling", [8, "8", "8000m", "16/2"])
def test_what_is_applied_already_is_no_change(spelling):
    result = run("plan", objects=[*APPLIED, policy("research", "dev", "prod", gpus=spelling)])
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "No changes.")


def test_a_teams_allowances_are_shown_and_are_no_difference():
    result = plan(*TEAM_APPLIED, TEAM)
    assert (result["exit"], result["team"]["used"]) == (0, {"compute": "38/7", "memory": "43/8"})
    assert [each["allowance"]["compute"] for each in result["quotas"].values()] == ["6", "2"]


def test_a_new_guarantee_is_a_difference_though_no_quota_shows_it():
    result = plan(*TEAM_APPLIED, policy("research", "dev", "prod", sharedGPUs=8, guaranteedGPUs=2))
    assert (result["exit"], actions(result)) == (1, {"dev": "none", "prod": "none"})


def test_a_team_budget_that_changed_is_a_difference_without_the_stored_policy():
    before, after = (policy("research", "dev", gpus=4, sharedGPUs=amount) for amount in (8, 6))
    quota = managed(before, "dev", FLEET, allowance=2, team="8 4 room")
    assert (plan(*FLEET, quota, before)["exit"], plan(*FLEET, quota, after)["exit"]) == (0, 1)


def test_a_quota_that_was_tampered_with_is_a_difference():
    quota = managed(EIGHT, "dev", FLEET)
    quota["metadata"]["annotations"][names.IGNORES_ANNOTATION] = ".*"
    assert actions(plan(*FLEET, quota, EIGHT))["dev"] == "update"


def test_the_key_that_prompts_a_recount_is_no_difference():
    quota = managed(EIGHT, "dev", FLEET)
    quota["spec"]["hard"][names.RECOUNT_KEY] = "3"
    assert actions(plan(*FLEET, quota, EIGHT))["dev"] == "none"


def test_memory_alone_can_put_a_namespace_over_budget():
    node = objects.mig_node("mig", {"1g.20gb": 8})
    pod = running("dev", "wide", {mig("1g.20gb"): 5}, "mig")
    dev = plan(node, pod, policy("research", "dev", gpus=1))["quotas"]["dev"]
    assert (dev["used"], dev["overBudget"]) == ({"compute": "5/7", "memory": "5/4"}, True)


def test_use_that_was_not_read_is_unknown_and_not_zero():
    dev = plan(*FLEET, EIGHT)["quotas"]["dev"]
    assert (dev["used"], dev["overBudget"]) == (None, None)


def test_another_quotas_count_stands_in_for_pods_that_were_not_read():
    old = counted(objects.quota("dev", "old", {f"requests.{GPU}": 10}), {GPU: 9})
    dev = plan(*FLEET, old, EIGHT)["quotas"]["dev"]
    assert (dev["used"], dev["usedAtLeast"]["compute"], dev["overBudget"]) == (None, "9", True)


def test_every_name_in_use_that_would_get_0_is_listed():
    claim = devices.allocated(devices.claim("dev", "c"), "dra", "gpu-0")
    waiting = objects.pod("dev", {mig("2g.20gb"): 1, "example.com/nic": 1}, "waits")
    manifests = [*FLEET, *devices.nvidia_classes(), claim, waiting, running("dev", "s", {SMALL: 2}, "mig")]
    dev = plan(*manifests, policy("research", "dev", resources=[{"name": GPU, "max": 1}]))["quotas"]["dev"]
    assert [(each["name"], each["limit"]) for each in dev["overLimit"]] == [
        (devices.NVIDIA, 0),
        (SMALL, 0),
        (mig("2g.20gb"), 0),
    ]


def test_a_scoped_policy_counts_only_the_pods_in_scope():
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["low"]}]}
    low = running("dev", "low", {GPU: 2}, priorityClassName="low")
    dev = plan(*FLEET, *PODS, low, policy("research", "dev", gpus=4, scopeSelector=scope))["quotas"]["dev"]
    assert dev["used"]["compute"] == "2"


def test_a_selector_never_removes_the_quota_of_a_namespace_that_was_not_read():
    selecting = policy("research", gpus=8, namespaceSelector={"matchLabels": {"tier": "gpu"}})
    result = plan(*APPLIED, namespace("dev"), namespace("lab", tier="gpu"), selecting)
    assert actions(result) == {"dev": "delete", "lab": "create"}


def test_a_namespace_narrows_what_is_shown_but_not_the_teams_total():
    result = plan(*TEAM_APPLIED, TEAM, flags=["-n", "prod"])
    assert (list(result["quotas"]), result["team"]["used"]["compute"]) == (["prod"], "38/7")


def test_a_long_list_is_cut_but_never_at_a_namespace_over_budget():
    spaces = [f"n{number:02}" for number in range(40)]
    pods = [running(each, "p", {GPU: 2}) for each in spaces[15:]]
    text = run("plan", objects=[*FLEET, *pods, policy("research", *spaces, gpus=1)]).stdout
    assert (text.count("  over budget"), "and 15 more; -o wide" in text) == (25, True)


def test_an_invalid_policy_is_named_and_the_others_are_still_planned():
    result = run("plan", objects=[policy("bad", "dev", gpus="eight"), EIGHT, *FLEET])
    assert (result.exit_code, "Policy research" in result.stdout) == (2, True)
    assert "error: <stdin>:1: GPUQuotaPolicy/bad: spec.gpus: 'eight' is not an amount" in result.stderr


@pytest.mark.parametrize(
    ("manifests", "flags", "words"),
    [
        (FLEET, [], "no GPUQuotaPolicy"),
        ([EIGHT, policy("research", "dev", gpus=1)], [], "differs from the one at <stdin>:1"),
        ([stored(policy("research", "dev", gpus=1)), *APPLIED], [], "take metadata.uid out"),
        ([EIGHT], [], "no kubeconfig"),
        ([EIGHT, *FLEET], ["--against", "cluster"], "no kubeconfig"),
    ],
)
def test_what_cannot_be_planned_says_why(manifests, flags, words):
    result = run("plan", *flags, objects=manifests)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_policies_alone_can_be_planned_without_a_cluster_on_request():
    result = run("plan", "--against", "files", objects=[EIGHT])
    assert (result.exit_code, "hold no Node" in result.stderr) == (1, True)


@pytest.mark.parametrize("command", [["plan"], ["import"], ["why", "pod/train"]])
def test_files_need_neither_kopf_nor_the_kubernetes_client(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gpuquota", *command, "-f", "-"],
        input=json.dumps(APPLIED),
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "click" in imported) == (0, True)
    assert not imported & {"kopf", "aiohttp"}


def test_naming_a_class_warns_that_other_policies_will_count_it():
    naming = policy("research", "dev", resources=[{"deviceClass": "fpga.example.com", "max": 1}])
    result = run("plan", objects=[*FLEET, devices.device_class("fpga.example.com"), naming])
    assert "fpga.example.com makes it a GPU class" in result.stderr


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (policy("Research", "dev", gpus=1), "use lowercase"),
        (EIGHT | {"kind": "GpuQuotaPolicy"}, "`kind: GPU"),
    ],
)
def test_a_policy_that_could_not_be_applied_gets_one_error(manifest, words):
    result = run("plan", "--against", "files", objects=[manifest, *FLEET])
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, words in line) == (2, True)
