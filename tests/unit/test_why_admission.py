"""`why` judges the whole of admission for a GPU pod."""

import pytest

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from tests.support.admission_cases import CASES, SIZED, limit_range
from tests.support.dumps import run
from tests.support.stuck import NODE, causes, reasons


@pytest.mark.parametrize(("hard", "entry", "limits", "spec", "words"), CASES)
def test_quotas_and_limit_ranges_are_judged_whole(hard, entry, limits, spec, words):
    rules = [objects.quota("ml", "all", hard), *([limit_range("ml", entry)] if entry else [])]
    found = causes("pod/new", NODE, *rules, objects.pod("ml", limits, "new", **spec))
    assert [words in each["message"] for each in found] == ([True] if words else [])


def test_another_namespaces_limit_range_and_a_quota_out_of_scope_refuse_nothing():
    scoped = objects.quota("ml", "batch", {"pods": 0}, scopes=["Terminating"])
    elsewhere = limit_range("web", {"max": {"cpu": 1}})
    assert reasons("pod/new", NODE, scoped, elsewhere, objects.pod("ml", SIZED, "new")) == []


def test_a_limit_range_that_cannot_be_read_is_an_error():
    broken = limit_range("ml", {"max": {"cpu": "lots"}})
    result = run("why", "pod/new", objects=[NODE, broken, objects.pod("ml", SIZED, "new")])
    assert (result.exit_code, "LimitRange/sizes" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("node", "spec", "reason"),
    [
        (NODE, {"nodeSelector": {"zone": "moon"}}, "NoNodeMatches"),
        (NODE | {"spec": {"taints": [{"key": "kept", "effect": "NoSchedule"}]}}, {}, "Tainted"),
    ],
)
def test_a_manifest_that_no_node_would_take_is_told_so(node, spec, reason):
    assert reasons("pod/new", node, objects.pod("ml", {GPU: 1}, "new", **spec)) == [reason]


def test_a_policy_whose_quota_is_not_in_the_files_is_judged_by_all_the_same():
    manifests = [NODE, objects.policy("team", "ml", gpus=2), objects.pod("ml", {GPU: 3}, "new")]
    assert reasons("pod/new", *manifests) == ["ExceedsBudget"]
    assert run("why", "pod/new", objects=manifests).stderr == ""
