"""Queues that mirror the policies, and what `audit` and `why` make of Kueue's objects."""

import json

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.budget.annotations import QuotaRules
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, Basis, Step
from gpuquota.cli.main import cli
from gpuquota.kueue.flavors import divide
from gpuquota.kueue.queues import Queues
from gpuquota.model.names import class_key, resource_key
from gpuquota.sandbox.devices import NVIDIA, claim, device_class, request, resource_slice, whole_gpus
from gpuquota.sandbox.objects import GPU, mig, mig_node, node, pod, policy, whole_node
from tests.support.audit import in_cluster, in_files, managed, priority, quota, running, with_metadata
from tests.support.snapshots import rendered, snapshot

SMALL, HALF = mig("1g.10gb"), mig("3g.40gb")
FLEET = (whole_node("whole"), mig_node("mig", {"1g.10gb": 7, "3g.40gb": 2}))
COMPUTE, PRODUCT, GATE = "gpuquota.dev/compute", "nvidia.com/gpu.product", "kueue.x-k8s.io/admission"


def run(*args, given):
    return CliRunner().invoke(
        cli, [*args, "-f", "-"], input="\n".join(map(json.dumps, given)), catch_exceptions=False
    )


def mirrored(*given, flags=()):
    done = run("kueue", *flags, given=given)
    assert done.exit_code == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout)), done.stderr


def readable(objects):
    return [{"metadata": {"name": "kueue"}} | each for each in objects]


def admitted(objects, namespaces, *names):
    """What Kueue admits if these namespaces ask for as many as fit of each name in turn."""
    queues = Queues(snapshot(*readable(objects)))
    reach = queues.reach([queue for each in namespaces.split() for queue in queues.of(each)])
    counts = queues.fill(reach, [each if each.endswith("/devices") else resource_key(each) for each in names])
    return list(counts.values())


def kueue(kind, name, namespace="", **spec):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}


def groups(quotas):
    resources = [
        {"name": name, **(each if isinstance(each, dict) else {"nominalQuota": each})}
        for name, each in quotas.items()
    ]
    return [{"coveredResources": list(quotas), "flavors": [{"name": "f", "resources": resources}]}]


def queue(quotas, name="cq", namespace="ml", **spec):
    return [
        kueue("ClusterQueue", name, resourceGroups=groups(quotas), **{"namespaceSelector": {}} | spec),
        kueue("LocalQueue", name, namespace, clusterQueue=name),
    ]


def config(weights=(), **resources):
    transformations = [
        {"input": name, "strategy": "Replace", "outputs": {"x.io/credits": each}}
        for name, each in dict(weights).items()
    ]
    text = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "resources": {"transformations": transformations, **resources},
    }
    data = {"controller_manager_config.yaml": yaml.safe_dump(text)}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kueue-manager-config"},
        "data": data,
    }


def mismatches(findings):
    return [each.message for each in findings if each.code == "KueueMismatch"]


@given(
    st.fractions(0, 9, max_denominator=8), st.none() | st.integers(0, 4), st.permutations([GPU, SMALL, HALF])
)
def test_the_queue_admits_exactly_what_the_budget_does(gpus, cap, order):
    caps = [] if cap is None else [{"name": HALF, "max": cap}]
    document = policy("p", "ml", gpus=str(gpus), resources=caps)
    objects, notes = mirrored(document, *FLEET)
    result, held = rendered(document, *FLEET), {}
    for key in map(resource_key, order):
        while (
            held.get(key, 0) < result.hard[key]
            and result.budget.weights.cost(more := held | {key: held.get(key, 0) + 1}).gpus <= gpus
        ):
            held = more
    assert (admitted(objects, "ml", *order), notes) == (list(held.values()), "")
    assert mismatches(in_files(document, *FLEET, *readable(objects))) == []


def test_a_job_may_ask_for_whatever_else_the_nodes_offer():
    objects, _ = mirrored(policy("p", "ml", gpus=8), node("n1", {GPU: 8, "rdma/ib": 4, "google.com/tpu": 4}))
    assert [each["kind"] for each in objects] == [
        "ResourceFlavor",
        "ClusterQueue",
        "LocalQueue",
        "Configuration",
    ]
    [group] = objects[1]["spec"]["resourceGroups"]
    assert {"cpu", "memory", "rdma/ib", "google.com/tpu"} < set(group["coveredResources"])
    assert "borrowingLimit" not in str(group)


def test_a_team_is_a_cohort_whose_guarantees_are_never_lent():
    team = policy("p", "dev", "prod", "test", sharedGPUs=16, gpus=10, guaranteedGPUs=4)
    objects, _ = mirrored(team, *FLEET)
    assert [admitted(objects, each, GPU) for each in ("dev", "dev prod", "dev prod test")] == [
        [8],
        [12],
        [16],
    ]
    assert admitted(mirrored(policy("p", "dev", "prod", sharedGPUs=16, gpus=10), *FLEET)[0], "dev", GPU) == [
        10
    ]
    assert mismatches(in_files(team, *FLEET, *readable(objects))) == []


def test_a_team_shares_a_class_that_kueue_counts_alone():
    team = policy("p", "dev", "prod", sharedGPUs=12, guaranteedGPUs=2)
    given = (team, device_class(NVIDIA), resource_slice("dra", whole_gpus(8)), *FLEET)
    objects, _ = mirrored(*given)
    assert [admitted(objects, each, class_key(NVIDIA)) for each in ("dev", "dev prod")] == [[10], [12]]
    assert mismatches(in_files(*given, *readable(objects))) == []


def test_a_member_keeps_its_own_guarantee_and_ceiling():
    members = [{"namespace": "prod", "guaranteedGPUs": 8, "gpus": 10}]
    objects, _ = mirrored(policy("p", "dev", "prod", sharedGPUs=12, members=members), *FLEET)
    assert [admitted(objects, each, GPU) for each in ("dev", "prod", "dev prod")] == [[4], [10], [12]]


def test_a_budget_whose_hours_are_spent_is_no_mismatch():
    budget = managed(policy("p", "ml", gpus=1), FLEET[0])
    assert mismatches(in_cluster(FLEET[0], budget, *queue({GPU: 8})))
    step = Step(
        ALWAYS_IN_FORCE, rendered(policy("p", "ml", gpus=1), FLEET[0]).budget.limit, Basis.HOURS_SPENT
    )
    budget["metadata"]["annotations"] |= QuotaRules(schedule=(step,)).as_annotations()
    assert mismatches(in_cluster(FLEET[0], budget, *queue({GPU: 8}))) == []


def test_the_tightest_of_two_policies_is_mirrored():
    capped = policy("b", "ml", resources=[{"name": SMALL, "max": 3}], unlisted="Allow")
    assert admitted(mirrored(policy("a", "ml", gpus=2), capped, *FLEET)[0], "ml", SMALL, GPU) == [3, 1]


def test_each_allowed_model_is_a_flavor_in_the_policys_order():
    models = [
        {"name": "small", "match": ["L4", "T4"], "gpus": 6},
        {"name": "h100", "gpus": 4},
        {"name": "b200"},
    ]
    cards = {"NVIDIA-H100-PCIe": 8, "NVIDIA-L4": 8, "Tesla-T4": 4, "NVIDIA-A10": 8}
    nodes = [
        node(f"n{index}", {GPU: count}, {PRODUCT: card}) for index, (card, count) in enumerate(cards.items())
    ]
    objects, notes = mirrored(policy("p", "ml", gpus=8, models=models), *nodes)

    labels = {
        each["metadata"]["name"]: each["spec"].get("nodeLabels")
        for each in objects
        if each["kind"] == "ResourceFlavor"
    }
    flavors = next(each for each in objects if each["kind"] == "ClusterQueue")["spec"]["resourceGroups"][1][
        "flavors"
    ]
    quotas = [(labels[each["name"]][PRODUCT], each["resources"][0]["nominalQuota"]) for each in flavors]
    assert quotas == [("NVIDIA-L4", 4), ("Tesla-T4", 2), ("NVIDIA-H100-PCIe", 4)]
    assert admitted(objects, "ml", GPU) == [8]
    assert "small is divided among its 2 flavors" in notes and "labelled as the model b200" in notes


@given(
    st.fractions(0, 100, max_denominator=8),
    st.dictionaries(st.text(max_size=2), st.integers(0, 50), min_size=1),
)
def test_a_budget_that_is_divided_stays_whole(total, sizes):
    parts = divide(total, sizes)
    assert sum(parts.values()) == total and min(parts.values()) >= 0


def test_a_claim_shares_the_budget_where_kueue_can_count_it_and_a_note_says_where_not():
    dra = (
        policy("p", "ml", gpus=4),
        device_class(NVIDIA),
        device_class("dra.net"),
        resource_slice("dra", whole_gpus(8)),
    )
    objects, notes = mirrored(*dra, FLEET[0])
    assert (admitted(objects, "ml", class_key(NVIDIA), GPU), notes) == ([4], "")
    assert "dra.net" in str(objects[-1]["resources"]["deviceClassMappings"])
    objects, notes = mirrored(*dra, *FLEET)
    assert admitted(objects, "ml", class_key(NVIDIA)) == [4] and "cannot weigh a claim" in notes
    assert mismatches(in_files(*dra, *FLEET, *readable(objects))) == []
    [mixed] = mismatches(in_files(*dra, *FLEET, *readable(objects), claim("ml", "c", request(NVIDIA))))
    assert f"8 GPUs (4 {NVIDIA} and 4 {GPU})" in mixed


@pytest.mark.parametrize(
    ("spec", "beside", "said"),
    [
        ({"scopeSelector": priority("In", "high")}, [], "left out: it has a scopeSelector"),
        ({"enforcement": "Warn"}, [], "left out: it has enforcement: Warn"),
        ({"gpuHours": {"limit": 10, "period": "Month"}}, [], "gpuHours cannot be mirrored"),
        ({"namespaceSelector": {}}, [], "no Namespace was read"),
        (
            {},
            [policy("q", "web", gpus=1, resources=[{"name": SMALL, "weight": 1}])],
            f"one weight for {SMALL}",
        ),
        ({"sharedGPUs": 8}, [policy("q", "ml", sharedGPUs=4)], "a queue has one cohort"),
        ({}, queue({GPU: 4}, namespace="web"), f"admits no GPUs until it covers {COMPUTE}"),
        ({}, queue({GPU: 4}), "ml can also use ClusterQueue cq"),
    ],
)
def test_what_cannot_be_mirrored_is_said(spec, beside, said):
    assert said in mirrored(policy("p", "ml", gpus=8, **spec), *FLEET, *beside)[1]


def test_the_flags_choose_what_is_printed_and_a_bad_policy_stops_no_other():
    given = [policy("p", "dev", "prod", sharedGPUs=8), *FLEET]
    objects, _ = mirrored(
        *given,
        flags=["--only", "objects", "-n", "dev", "--api-version", "v1beta1", "--local-queue", "default"],
    )
    assert [each["metadata"]["name"] for each in objects] == [
        "gpuquota-any",
        "gpuquota-p",
        "gpuquota-dev",
        "default",
    ]
    assert objects[2]["spec"]["cohort"] == "gpuquota-p"
    assert [each["kind"] for each in mirrored(*given, flags=["--only", "configuration"])[0]] == [
        "Configuration"
    ]
    done = run("kueue", given=[*given, policy("bad", "x", gpus="many")])
    assert (done.exit_code, "gpuquota-dev" in done.stdout, "spec.gpus" in done.stderr) == (2, True, True)


BORROWS = {GPU: {"nominalQuota": 4, "borrowingLimit": 4}}
LENDER = queue({GPU: 16}, "lender", "web", cohortName="all")


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        (queue({GPU: 8}), None),
        (queue({GPU: 12}), f"would admit 12 GPUs (12 {GPU}) in ml, and policy p allows 8 GPUs"),
        (queue({GPU: 12})[:1], "12 GPUs"),
        (queue({GPU: 12}, namespace="web"), None),
        (queue({GPU: 8, SMALL: 14}), "would admit 10 GPUs"),
        (queue({GPU: 5}) + queue({GPU: 5}, "second"), "10 GPUs"),
        (queue({GPU: 4}, cohortName="all") + LENDER, "20 GPUs"),
        (queue(BORROWS, cohortName="all") + LENDER, None),
        (
            queue({GPU: 4}, cohortName="all")
            + queue({GPU: {"nominalQuota": 9, "lendingLimit": 4}}, "l", "web", cohortName="all"),
            None,
        ),
        ([*queue({GPU: 4}, cohortName="low"), kueue("Cohort", "low", parentName="all"), *LENDER], "20 GPUs"),
        (
            [
                *queue({GPU: 4}, cohortName="a"),
                kueue("Cohort", "a", parentName="b"),
                kueue("Cohort", "b", parentName="a"),
            ],
            None,
        ),
        ([*queue({GPU: 8}), config(excludeResourcePrefixes=["nvidia.com/mig"])], f"any number of {HALF}"),
        ([*queue({GPU: 8}), config(quotaCheckStrategy="IgnoreUndeclared")], "any number of"),
        ([*queue({"x.io/credits": 8000}), config({GPU: 1000, SMALL: 143, HALF: 500})], None),
        (
            [*queue({"x.io/credits": 56}), config({GPU: 7, SMALL: 3, HALF: 4})],
            f"weighs {SMALL} as 3/7 of {GPU}",
        ),
        ([*queue({"x.io/credits": 8}), config({GPU: 1, SMALL: "143m"})], f"weighs {SMALL} as 1 of {GPU}"),
    ],
)
def test_audit_compares_kueue_with_the_budget(objects, said):
    found = mismatches(in_files(policy("p", "ml", gpus=8), *FLEET, *objects))
    assert any(said in each for each in found) if said else found == []


def test_audit_compares_kueue_with_a_teams_budget_and_with_a_plain_quota():
    apart = queue({GPU: 8}, "a", "dev") + queue({GPU: 8}, "b", "prod")
    [team] = mismatches(in_files(policy("p", "dev", "prod", sharedGPUs=12), *FLEET, *apart))
    [plain] = mismatches(in_cluster(quota({resource_key(GPU): 8}), FLEET[0], *queue({GPU: 12})))
    assert "16 GPUs" in team and "which shares 12 GPUs" in team and "ResourceQuota/gpus allows 8" in plain


def test_a_queue_in_units_of_its_own_is_not_judged_without_the_configuration():
    done = run(
        "audit",
        "-o",
        "json",
        given=[policy("p", "ml", gpus=8), *FLEET, *queue({"x.io/credits": 99, GPU: 99})],
    )
    report = json.loads(done.stdout)
    assert report["findings"] == [] and "takes Kueue's configuration" in str(report["unchecked"])


@pytest.mark.parametrize(
    "bad", ["a: [", "resources: {transformations: [{input: a, outputs: {b: [1]}}]}", "resources: 1"]
)
def test_a_broken_configuration_is_named(bad):
    broken = config() | {
        "data": {"c.yaml": f"apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n{bad}"}
    }
    done = run("audit", given=[broken])
    assert done.exit_code == 2 and "ConfigMap/kueue-manager-config" in done.stderr


def gated(name, gpus, gate=GATE):
    waiting = pod("ml", {GPU: gpus}, name, schedulingGates=[{"name": gate}]) | {
        "status": {"phase": "Pending"}
    }
    return with_metadata(waiting, 60, uid=name)


@pytest.mark.parametrize(
    ("held", "waiting", "gate", "reported"),
    [(0, 4, GATE, True), (6, 2, GATE, True), (2, 1, GATE, False), (0, 8, "example.com/other", False)],
)
def test_gated_pods_that_fill_the_budget_are_reported(held, waiting, gate, reported):
    budget = managed(policy("p", "ml", gpus=8), FLEET[0], used={resource_key(GPU): str(held + waiting)})
    found = mismatches(in_cluster(FLEET[0], budget, running({GPU: held}), gated("g", waiting, gate)))
    assert [f"{waiting} of the 8 GPUs" in each for each in found] == [True] * reported


def job(gpus=2, **labels):
    spec = {"suspend": True, "template": {"spec": pod("ml", {GPU: gpus})["spec"]}}
    metadata = {"name": "train", "namespace": "ml", "uid": "train", "labels": labels}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def workload(owner, spec=(), checks=(), **conditions):
    made = kueue(
        "Workload", "w", "ml", queueName="cq", podSets=[{"template": job()["spec"]["template"]}], **dict(spec)
    )
    listed = [{"type": name, "status": str(not text), "message": text} for name, text in conditions.items()]
    owners = [{"kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}]
    return with_metadata(made, uid="w", ownerReferences=owners) | {
        "status": {"conditions": listed, "admissionChecks": list(checks)}
    }


QUEUED = job(**{"kueue.x-k8s.io/queue-name": "cq"})
FULL = "insufficient unused quota, 2 more needed"


@pytest.mark.parametrize(
    ("subject", "given", "reasons", "said"),
    [
        ("pod/g", [gated("g", 1)], ["SchedulingGated"], "Kueue removes its gate"),
        ("pod/g", [gated("g", 1, "example.com/wait")], ["SchedulingGated"], "gate example.com/wait"),
        (
            "pod/g",
            [gated("g", 1), workload(gated("g", 1), QuotaReserved=FULL)],
            ["SchedulingGated", "WaitingInKueue"],
            FULL,
        ),
        ("job/train", [job()], ["Suspended"], "suspend: false"),
        ("job/train", [QUEUED], ["Suspended"], "from the queue cq"),
        (
            "job/train",
            [QUEUED, workload(QUEUED, QuotaReserved=FULL), *queue({})],
            ["Suspended", "WaitingInKueue"],
            "of ClusterQueue cq",
        ),
        (
            "job/train",
            [job(9), managed(policy("p", "ml", gpus=8), FLEET[0])],
            ["Suspended", "ExceedsBudget"],
            "never fit",
        ),
        ("workload/w", [workload(QUEUED, QuotaReserved=FULL)], ["WaitingInKueue"], FULL),
        ("wl/w", [workload(QUEUED, {"active": False})], ["WaitingInKueue"], "deactivated"),
        (
            "wl/w",
            [workload(QUEUED, checks=[{"name": "nodes"}], QuotaReserved="")],
            ["WaitingInKueue"],
            "admission checks nodes",
        ),
        ("wl/w", [workload(QUEUED, QuotaReserved="", Admitted="")], [], "is admitted"),
    ],
)
def test_why_explains_what_waits_before_the_scheduler(subject, given, reasons, said):
    done = run("why", subject, "-n", "ml", "-o", "json", given=[FLEET[0], *given])
    causes = [cause["reason"] for each in json.loads(done.stdout)["blockages"] for cause in each["causes"]]
    assert (causes, done.exit_code) == (reasons, int(bool(reasons))) and said in done.stdout
