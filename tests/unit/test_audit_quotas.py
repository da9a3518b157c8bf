import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.audit.run import audit
from gpuquota.model.meta import format_time
from gpuquota.model.names import class_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.objects import GPU, mig, mig_node, policy, whole_node
from tests.support.audit import (
    TEAM,
    faults,
    in_cluster,
    in_files,
    managed,
    only,
    priority,
    quota,
    running,
    seen,
    slips_at,
    with_metadata,
)
from tests.support.snapshots import NOW, snapshot

SMALL = mig("1g.10gb")
GPU_KEY, SMALL_KEY, CLASS = f"requests.{GPU}", f"requests.{SMALL}", "gpu.nvidia.com"
WHOLE, SLICED = whole_node("whole"), mig_node("sliced", {"1g.10gb": 56})
DRA = (*devices.nvidia_classes(), devices.resource_slice("dra", devices.whole_gpus(8)))
SERVING = (devices.device_class(CLASS, extended_resource=GPU), DRA[-1])
HAMI = with_metadata(WHOLE, annotations={"hami.io/node-nvidia-register": "GPU-0,10"})


def allocated(count, name="claim"):
    results = [{"driver": CLASS, "pool": "dra", "device": f"gpu-{index}"} for index in range(count)]
    status = {
        "allocation": {"devices": {"results": results}},
        "reservedFor": [{"resource": "pods", "name": "p"}],
    }
    return devices.claim(TEAM, name, devices.request(CLASS, count)) | {"status": status}


def test_a_sound_quota_raises_nothing():
    hard = {
        GPU_KEY: 4,
        SMALL_KEY: 7,
        class_key(CLASS): 2,
        "requests.cpu": 9,
        "requests.nvidia.com/hostdev": 1,
    }
    assert faults(in_cluster(WHOLE, SLICED, *DRA, quota(hard, {GPU_KEY: 2}), running({GPU: 2}))) == []


def test_a_dead_key_is_an_error_even_beside_a_live_key_for_something_else():
    finding = only(in_cluster(WHOLE, quota({"pods": 9, f"limits.{GPU}": 4}, {"pods": 0})), "DeadKey")
    assert (finding.severity, finding.subject) == ("error", f"limits.{GPU}")
    assert yaml.safe_load(finding.fix) == {"spec": {"hard": {GPU_KEY: "4"}}}


@pytest.mark.parametrize(
    ("quotas", "severity"),
    [
        ([quota({GPU: 4, GPU_KEY: 4})], "warning"),
        ([quota({GPU: 4}), quota({GPU_KEY: 4}, name="other")], "warning"),
        ([quota({GPU: 4}), quota({GPU_KEY: 4}, name="other", scopes=["Terminating"])], "error"),
        ([quota({GPU: 4}), quota({GPU_KEY: 4}, namespace="elsewhere")], "error"),
    ],
)
def test_a_dead_key_is_a_warning_only_if_a_live_one_covers_the_same_pods(quotas, severity):
    assert only(in_cluster(WHOLE, *quotas), "DeadKey").severity == severity


def test_hamis_keys_are_dead_only_where_it_is_known_not_to_run():
    hami = quota({"limits.nvidia.com/gpumem": 2000, "limits.nvidia.com/gpucores": 50})
    assert faults(in_cluster(HAMI, hami, running({GPU: 1}))) == []
    assert in_files(hami) == []
    assert [code for code, *_ in faults(in_cluster(WHOLE, hami))] == ["DeadKey", "DeadKey"]


def test_a_class_key_in_a_scoped_quota_is_dead():
    scoped = quota({class_key(CLASS): 1}, scopes=["NotTerminating"])
    assert faults(in_cluster(*DRA, scoped)) == [("DeadKey", "error", class_key(CLASS))]


def test_the_implicit_class_key_is_judged_by_status_then_by_version():
    key = f"requests.deviceclass.resource.kubernetes.io/{CLASS}"
    manifest = objects.quota(TEAM, "gpus", {key: 1})
    assert [each.severity for each in in_files(manifest)] == ["info"]
    assert faults(in_files(manifest, kubernetes=(1, 34))) == [("DeadKey", "error", key)]
    assert in_files(manifest, kubernetes=(1, 36)) == in_files(quota({key: 1})) == []
    assert faults(in_files(manifest | {"status": {"hard": {key: 1}}})) == [("DeadKey", "error", key)]


@pytest.mark.parametrize(
    ("key", "most", "severity", "meant"),
    [
        ("requests.nvidia.com/gpus", 0, "error", GPU_KEY),
        ("requests.nvidia.com/gp", 1, "error", GPU_KEY),
        ("requests.nvidia.com/mig-1g.11gb", 1, "error", SMALL_KEY),
        ("requests.nvidia.com/mig-1g.5gb", 1, "warning", SMALL_KEY),
        ("requests.nvidia.com/mig-1g.5gb", 0, "info", SMALL_KEY),
        (class_key("gpu.nvida.com"), 1, "error", class_key(CLASS)),
        (class_key("big-gpu"), 1, "warning", None),
        ("requests.amd.com/gpu", 1, "warning", None),
    ],
)
def test_a_name_that_nothing_offers_is_an_error_if_it_looks_like_a_typo(key, most, severity, meant):
    finding = only(in_cluster(WHOLE, SLICED, *DRA, quota({key: most})), "UnknownResource")
    assert finding.severity == severity
    assert f"Did you mean {meant}?" in finding.message if meant else "Did you mean" not in finding.message


@pytest.mark.parametrize("right", [GPU_KEY, SMALL_KEY, class_key(CLASS)])
def test_no_slip_of_one_letter_goes_unnoticed(right):
    slips = {slip for at in range(len(right)) for letter in "s.G1" for slip in slips_at(right, at, letter)}
    findings = in_cluster(WHOLE, SLICED, *DRA, objects.quota(TEAM, "gpus", dict.fromkeys(slips, 1)))
    noticed = {subject for code, _, subject in faults(findings) if code in ("DeadKey", "UnknownResource")}
    assert slips - noticed == {right}


def test_without_nodes_no_name_is_called_unoffered():
    hard = dict.fromkeys(
        [SMALL_KEY, "requests.nvidia.com/gpu2", "requests.amd.com/gpu", class_key("gpu-big")], 1
    )
    labels_only = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n", "labels": {"a": "b"}}}
    assert in_files(objects.quota(TEAM, "gpus", hard), labels_only, devices.device_class(CLASS)) == []
    assert in_cluster(WHOLE, quota(hard), without=["Node", "DeviceClass"]) == []


def test_a_name_that_a_class_may_serve_is_not_called_unoffered():
    assert faults(in_cluster(*SERVING, quota({GPU_KEY: 1, class_key(CLASS): 1}))) == []
    assert in_cluster(SLICED, quota({GPU_KEY: 1, SMALL_KEY: 1}), without=["DeviceClass"]) == []


def test_a_name_that_lingers_at_zero_is_stale_but_a_plugins_restart_is_not():
    gone, restarting = objects.node("node", {GPU: 0}), whole_node("node")
    restarting["status"]["allocatable"] = {GPU: "0"}
    assert faults(in_cluster(gone, quota({GPU_KEY: 1}))) == [("StaleKey", "warning", GPU_KEY)]
    assert in_cluster(restarting, quota({GPU_KEY: 1})) == []


@pytest.mark.parametrize(
    ("ages", "own_age", "hard", "stale"),
    [
        ((3000, 2000, 1000), None, {GPU_KEY: 4}, True),
        ((3000, 2000, 1000), 1500, {GPU_KEY: 4}, False),  # the key is still used
        ((1000, 1000, 1000), None, {GPU_KEY: 4}, False),  # one burst
        ((3990, 3980, 3970), None, {GPU_KEY: 4}, False),  # not for long
        ((3000, 2000, 1000), None, {GPU_KEY: 4, SMALL_KEY: 7}, False),  # a choice, within limits
    ],
)
def test_a_key_is_stale_when_pods_keep_arriving_under_names_without_one(ages, own_age, hard, stale):
    pods = [running({SMALL: 1}, f"pod-{index}", age=age) for index, age in enumerate(ages)]
    pods += [running({GPU: 1}, age=own_age)] if own_age else []
    findings = in_cluster(WHOLE, SLICED, with_metadata(quota(hard), age=4000), *pods)
    assert (("StaleKey", "warning", GPU_KEY) in faults(findings)) == stale


@pytest.mark.parametrize("audited", [in_cluster, in_files])
def test_the_mig_trap_says_how_many_gpus_went_that_way(audited):
    findings = audited(WHOLE, SLICED, quota({GPU_KEY: 1}), running({SMALL: 14}))
    assert faults(findings) == [("UncappedResource", "error", SMALL)]
    assert "14 (2 GPUs) already went that way" in findings[0].message


def test_the_dra_trap_is_closed_by_the_classs_name_only_from_1_35():
    cluster = (*SERVING, quota({GPU_KEY: 1}), allocated(4))
    assert "4 GPUs already went that way" in only(in_cluster(*cluster), "UncappedResource").message
    counted = quota({GPU_KEY: 4}, {GPU_KEY: 4})
    assert faults(in_cluster(*SERVING, counted, allocated(4), kubernetes=(1, 35))) == []


def test_running_pods_show_the_trap_to_somebody_who_cannot_list_nodes():
    findings = in_cluster(quota({GPU_KEY: 1}), running({SMALL: 14}), without=["Node"])
    assert faults(findings) == [("UncappedResource", "error", SMALL)]
    assert "14 already" in findings[0].message


def test_unknown_use_is_not_reported_as_none():
    cluster = (WHOLE, SLICED, quota({GPU_KEY: 1}))
    assert in_cluster(*cluster)[0].message.endswith("none has yet.")
    assert in_cluster(*cluster, without=["Pod"])[0].message.endswith("any number.")


@pytest.mark.parametrize(
    "other",
    [
        quota({SMALL_KEY: 0}, name="mig"),
        quota({"pods": 0}, name="frozen"),
        managed(policy("p", TEAM, gpus=1), WHOLE),
    ],
)
def test_another_quota_in_the_namespace_can_close_the_trap(other):
    assert faults(in_cluster(WHOLE, SLICED, quota({GPU_KEY: 1}), other)) == []


@pytest.mark.parametrize(
    "spec",
    [
        {"gpus": 4},
        {"resources": [{"name": GPU, "max": 2}], "unlisted": "Allow"},
        {"gpus": 4, "resources": [{"name": mig("7g.141gb"), "max": 1}]},
        {"gpus": 4, "scopeSelector": priority("In", "high")},
    ],
)
def test_a_managed_quota_raises_no_error_or_warning(spec):
    source = policy("p", TEAM, **spec)
    written = managed(source, WHOLE, SLICED, *DRA, mig_node("gone", {"3g.40gb": 2}))
    written["spec"]["hard"] = written["spec"]["hard"] | {"gpuquota.dev/recount": "7"}
    assert faults(in_cluster(WHOLE, SLICED, *DRA, source, written)) == []


def test_a_policy_in_files_counts_as_a_limit_and_in_a_cluster_only_its_quota_does():
    cluster = (WHOLE, SLICED, quota({GPU_KEY: 1}), running({SMALL: 1}), policy("p", TEAM, gpus=1))
    assert faults(in_files(*cluster)) == []
    assert faults(in_cluster(*cluster)) == [("UncappedResource", "error", SMALL)]


def test_a_selector_that_cannot_be_evaluated_is_reported_as_unchecked():
    files = (WHOLE, running({GPU: 1}), policy("p", gpus=1, namespaceSelector={"matchLabels": {"tier": "a"}}))
    result = audit(snapshot(*files), NOW)
    assert faults(result.findings) == []
    assert any("namespaceSelector" in each for each in result.unchecked)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": TEAM}}
    assert faults(in_files(*files, namespace)) == [("NoQuota", "warning", GPU)]


def test_an_invalid_policy_in_files_is_a_problem_and_the_rest_is_still_checked():
    result = audit(snapshot(policy("p", TEAM, gpus="eight"), quota({GPU: 1})), NOW)
    assert [each.partition(": ")[0] for each in result.problems] == ["GPUQuotaPolicy/p"]
    assert faults(result.findings) == [("DeadKey", "error", GPU)]


def test_a_misspelt_name_in_a_policy_is_found():
    source = policy("p", TEAM, unlisted="Allow", resources=[{"name": "nvidia.com/GPU", "max": 1}])
    assert faults(in_files(source)) == [("UnknownResource", "error", "nvidia.com/GPU")]


@pytest.mark.parametrize(
    ("specs", "gap"),
    [
        ([{"scopeSelector": priority("In", "high")}], "no priority class"),
        ([{"scopeSelector": priority("NotIn", "low")}], "the priority class low"),
        (
            [{"scopeSelector": priority("In", "a")}, {"scopeSelector": priority("DoesNotExist")}],
            "another priority",
        ),
        ([{"scopes": ["NotBestEffort"]}], "no CPU or memory request"),
        ([{"scopeSelector": priority("In", "a")}, {"scopeSelector": priority("NotIn", "a")}], None),
        ([{"scopes": ["Terminating"]}, {"scopes": ["NotTerminating"]}], None),
        ([{"scopes": ["Terminating"]}, {}], None),
    ],
)
def test_scopes_leave_a_gap_unless_every_pod_matches_one(specs, gap):
    quotas = [quota({GPU_KEY: 1}, name=f"q{index}", **spec) for index, spec in enumerate(specs)]
    findings = in_cluster(WHOLE, *quotas)
    assert gap in only(findings, "ScopeGap").message if gap else findings == []
    assert in_files(*quotas, partial=True) == []


def test_no_quota_needs_gpus_that_are_held_and_quotas_that_were_read():
    held = running({GPU: 2})
    finding = only(in_cluster(WHOLE, held, quota({"requests.cpu": 4})), "NoQuota")
    assert (finding.about.ref, finding.about.namespace) == (f"Namespace/{TEAM}", TEAM)
    assert faults(in_files(WHOLE, held, yaml.safe_load(finding.fix))) == []
    assert faults(in_cluster(WHOLE, held, without=["ResourceQuota"])) == faults(in_files(WHOLE, held)) == []
    assert faults(in_cluster(WHOLE, held | {"status": {"phase": "Succeeded"}})) == []
    assert faults(in_cluster(WHOLE, running({"nvidia.com/hostdev": 1}))) == []


def test_only_a_gpu_key_in_a_quota_that_exists_can_be_out_of_sync():
    fresh = objects.quota(TEAM, "gpus", {GPU_KEY: 2, "pods": 5})
    assert faults(in_cluster(WHOLE, fresh)) == [("QuotaNotSynced", "warning", GPU_KEY)]
    assert in_files(fresh) == []
    assert in_cluster(WHOLE, fresh | {"status": {"hard": {GPU_KEY: 2, "pods": 9}}}) == []


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans(), st.booleans()), max_size=5), st.integers(0, 12))
def test_drift_is_reported_exactly_when_used_differs_from_the_pods_in_scope(pods, used):
    manifests = [
        running({GPU: count}, f"pod-{index}", priorityClassName="high" if in_scope else "low")
        | ({"status": {"phase": "Failed"}} if ended else {})
        for index, (count, in_scope, ended) in enumerate(pods)
    ]
    scoped = quota({GPU_KEY: 99}, {GPU_KEY: used}, scopeSelector=priority("In", "high"))
    real = sum(count for count, in_scope, ended in pods if in_scope and not ended)
    assert (("UsageDrift", "warning", GPU_KEY) in faults(in_cluster(WHOLE, scoped, *manifests))) == (
        used != real
    )


def test_drift_is_not_inferred_from_pods_unseen_or_pods_on_their_way_out():
    counted = quota({GPU_KEY: 4}, {GPU_KEY: 2})
    leaving = with_metadata(running({GPU: 2}), deletionTimestamp=format_time(NOW - 60))
    assert in_cluster(WHOLE, counted, without=["Pod"]) == in_files(WHOLE, counted) == []
    assert in_cluster(WHOLE, counted, leaving) == []
    assert only(in_files(WHOLE, counted, running({GPU: 1})), "UsageDrift").severity == "info"


@given(st.integers(0, 3), st.integers(0, 15), st.integers(0, 2), st.booleans())
def test_over_budget_is_exact_whether_or_not_kubernetes_has_counted(cards, slices, claimed, counted):
    used = {GPU_KEY: cards, SMALL_KEY: slices, class_key(CLASS): claimed} if counted else {}
    written = managed(policy("p", TEAM, gpus=3), WHOLE, SLICED, *DRA, used=used)
    holders = [running({GPU: cards, SMALL: slices}), *([allocated(claimed)] if claimed else [])]
    codes = [each.code for each in in_cluster(WHOLE, SLICED, *DRA, written, *holders)]
    assert codes.count("OverBudget") == (7 * (cards + claimed) + slices > 21)


def test_a_cap_inside_the_budget_can_be_exceeded_too():
    written = managed(
        policy("p", TEAM, gpus=8, resources=[{"name": GPU, "max": 1}]), WHOLE, used={GPU_KEY: 2}
    )
    assert faults(in_cluster(WHOLE, written, running({GPU: 2}))) == [("OverBudget", "warning", GPU)]


@pytest.mark.parametrize(
    ("uses", "over"), [((3, 1), []), ((4, 0), ["ResourceQuota/gpuquota-p"]), ((3, 2), ["GPUQuotaPolicy/p"])]
)
def test_a_team_is_held_to_its_ceiling_and_its_total_and_not_to_an_allowance(uses, over):
    source = policy("p", "a", "b", sharedGPUs=4, gpus=3)
    quotas = [
        managed(source, WHOLE, namespace=name, used={GPU_KEY: use}, allowance=(1, 1), team="4 3 room")
        for name, use in zip("ab", uses, strict=True)
    ]
    assert [each.about.ref for each in in_cluster(WHOLE, *quotas, without=["Pod"])] == over


def test_a_ceiling_that_was_rounded_down_in_the_annotation_is_not_exceeded():
    source = policy("p", TEAM, sharedGPUs="1/7")
    written = managed(source, SLICED, used={SMALL_KEY: 1}, team="0.142857 0.142857 spent")
    assert in_cluster(SLICED, written, without=["Pod"]) == []


def test_a_doubtful_share_is_a_warning_only_while_a_budget_depends_on_it():
    def severities(*more):
        return [(each.code, each.severity) for each in in_cluster(*more)]

    assert severities(WHOLE, objects.sliced_node("shared", 1, 4)) == [("AmbiguousResource", "info")]
    assert severities(HAMI) == [("UnknownShare", "info")]
    assert severities(HAMI, policy("p", TEAM, gpus=1)) == [("UnknownShare", "warning")]
    assert severities(HAMI, policy("p", TEAM, gpus=1, resources=[{"name": GPU, "weight": 0.1}])) == []


def test_every_kind_that_could_not_be_read_is_named():
    assert len(audit(seen(WHOLE, without=["Node", "Deployment"]), NOW).unchecked) == 2
    assert audit(seen(WHOLE), NOW).unchecked == []


@pytest.mark.parametrize("dead", [GPU, f"limits.{GPU}", "requests.nvidia.com/gpus"])
def test_a_dead_key_does_not_hide_the_uncapped_names_beside_it(dead):
    fleet = [objects.whole_node("whole"), objects.mig_node("mig", {"3g.40gb": 2})]
    found = in_cluster(quota({dead: 1}), *fleet)
    assert only(found, "UncappedResource").subject == "nvidia.com/mig-3g.40gb"


@pytest.mark.parametrize(
    ("asked", "offered", "suggested"),
    [
        ("1g.10gb", ["3g.40gb", "7g.80gb"], None),
        ("1g.10gb", ["1g.20gb"], None),
        ("3g.40gb", ["4g.40gb", "1g.10gb"], "1g.10gb"),
        ("2g.10gb", ["2g.20gb"], "2g.20gb"),  # the same part of a card with twice the memory
    ],
)
def test_a_larger_profile_is_never_suggested(asked, offered, suggested):
    node = objects.mig_node("mig", dict.fromkeys(offered, 1))
    finding = only(in_cluster(quota({f"requests.{objects.mig(asked)}": 1}), node), "UnknownResource")
    meant = finding.message.partition("Did you mean ")[2]
    assert meant == (f"requests.{objects.mig(suggested)}?" if suggested else "")
