"""Which names are GPUs, other accelerators or unknown, and what each command makes of them."""

import json

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.budget.admission import needs_key
from gpuquota.budget.annotations import stored_use
from gpuquota.cli.main import cli
from gpuquota.fleet.classifier import BY_NAME
from gpuquota.fleet.inventory import FleetSettings, take_inventory
from gpuquota.model.share import NOTHING, Share
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU, node, policy, whole_node
from tests.support.audit import TEAM, faults, in_cluster, in_files, managed, only, quota, running
from tests.support.names import KINDS, classification
from tests.support.snapshots import NOW, inventory, rendered, snapshot

TPU, ODD, H100 = "google.com/tpu", "lab-7.example/big-card", "nvidia.com/H100_SXM5_80GB"


def run(*args, given):
    return CliRunner().invoke(
        cli, [*args, "-f", "-"], input=json.dumps({"apiVersion": "v1", "kind": "List", "items": given})
    )


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for kind, names in KINDS.items() for name in names])
def test_each_name_is_of_its_kind_and_only_a_gpu_gets_a_key(name, kind):
    result = rendered(policy("p", "a", gpus=1), node("n", {name: 4}))
    assert BY_NAME.kind(name) == kind
    assert (
        (f"requests.{name}" in result.hard) == needs_key(result.rules, f"requests.{name}") == (kind == "GPU")
    )
    assert any("UnclassifiedResource" in note for note in result.notes) == (kind == "Unclassified")


WORDS = st.sampled_from(
    ["a100", "T4", "l4", "gpu", "mem", "nic", "NVSWITCH", "80GB", "mig", "GH100", "2bb5", "x"]
)
NAMES = st.builds(
    lambda domain, glue, words: f"{domain}/{glue.join(words)}",
    st.sampled_from(["nvidia.com", "amd.com", "lab-7.example", "rdma", "aliyun.com"]),
    st.sampled_from("-_."),
    st.lists(WORDS, min_size=1, max_size=3),
)


@given(NAMES, st.lists(NAMES, max_size=2), st.lists(NAMES.filter(GPU.__ne__), max_size=2))
def test_the_quotas_keys_and_patterns_stop_exactly_the_gpus(name, gpus, others):
    declared = classification(gpuNames=gpus, otherNames=others)
    result, classifier = rendered(policy("p", "a", gpus=1), declared), inventory(declared).classifier
    for each in (name, *gpus, *others):
        key = f"requests.{each}"
        assert (key in result.hard or needs_key(result.rules, key)) == classifier.is_gpu(each)


def test_an_accelerator_is_capped_and_not_charged_unless_it_has_a_weight():
    def render(**rule):
        return rendered(policy("p", "a", gpus=2, resources=[{"name": TPU, **rule}]), node("n", {TPU: 8}))

    capped, used = render(max=8), {f"requests.{TPU}": 4}
    assert (capped.hard[f"requests.{TPU}"], capped.budget.weights.cost(used)) == (8, NOTHING)
    assert render(weight="1/2").budget.weights.cost(used) == Share.of(2)
    assert f"requests.{TPU}" not in render().hard and "has no effect" in render().notes[0]


def test_a_policy_that_caps_only_an_accelerator_uses_no_gpus():
    only_tpus = policy("p", TEAM, resources=[{"name": TPU, "max": 4}], unlisted="Allow")
    [stored] = snapshot(managed(only_tpus, used={f"requests.{TPU}": "4"})).quotas
    assert (stored.hard, stored_use(stored)) == ({f"requests.{TPU}": 4}, NOTHING)


def test_audit_knows_accelerators_keys_and_who_holds_them():
    neuron = node("n", {"aws.amazon.com/neuron": 1, "aws.amazon.com/neuroncore": 2, TPU: 4})
    assert faults(in_cluster(neuron, quota({"requests.aws.amazon.com/neuron": 1}))) == [
        ("UncappedResource", "error", "aws.amazon.com/neuroncore")
    ]
    assert faults(in_files(quota({TPU: 4}))) == [("DeadKey", "error", TPU)]
    assert faults(in_files(quota({"requests.google.com/tpus": 4})))[0][0] == "UnknownResource"
    budget = managed(policy("p", TEAM, gpus=1), neuron)
    assert "max: 4" in only(in_cluster(neuron, budget, running({TPU: 4})), "NoQuota").fix


@pytest.mark.parametrize(("key", "dead"), [(ODD, True), (f"limits.{ODD}", True), (f"requests.{ODD}", False)])
def test_a_key_for_an_unclassified_name_is_counted_only_under_requests(key, dead):
    assert faults(in_cluster(node("n", {ODD: 4}), quota({key: 1}))) == [("DeadKey", "warning", key)] * dead


def test_inventory_lists_what_no_budget_counts():
    result = run("inventory", "-o", "json", given=[node("n", {TPU: 4, ODD: 2, "rdma/hca": 9})])
    listed = [
        (each["name"], each["kind"], each["offered"]) for each in json.loads(result.stdout)["uncharged"]
    ]
    assert listed == [(TPU, "Accelerator", 4), (ODD, "Unclassified", 2)]
    assert f"UnclassifiedResource: {ODD}" in result.stderr


def test_the_fix_for_an_unclassified_name_counts_it():
    fleet, budget = node("n", {ODD: 4}), policy("p", TEAM, gpus=1)
    finding = only(in_files(fleet, budget), "UnclassifiedResource")
    fix = yaml.safe_load(finding.fix)

    assert (finding.severity, finding.about.ref) == ("warning", "Node/n")
    assert rendered(budget, fleet, fix).hard[f"requests.{ODD}"] == 1
    assert in_files(fleet, budget, fix) == in_files(fleet, budget, classification(otherNames=[ODD])) == []
    assert in_files(fleet, policy("p", TEAM, gpus=1, resources=[{"name": ODD}])) == []


def test_a_name_declared_no_gpu_is_left_alone_unless_another_classification_counts_it():
    fleet, budget, no = node("n", {H100: 4}), policy("p", TEAM, gpus=1), classification(otherNames=[H100])
    assert f"requests.{H100}" not in rendered(budget, fleet, no).hard
    assert faults(in_cluster(fleet, whole_node("w"), quota({f"requests.{GPU}": 1}), no)) == []
    assert f"requests.{H100}" in rendered(budget, fleet, no, classification("other", gpuNames=[H100])).hard


def test_a_name_stops_being_a_gpu_with_its_classification():
    fleet = node("n", {ODD: 4})
    before = inventory(fleet, classification(gpuNames=[ODD]))
    after = take_inventory(snapshot(fleet).nodes, (), before, NOW, FleetSettings())
    assert before.named(ODD) and not after.named(ODD)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"otherNames": [GPU]}, "always a GPU"),
        ({"gpuNames": [f"requests.{ODD}"]}, "as pods ask for it"),
        ({"gpuNames": ["a|b"]}, "spec.gpuNames[0]"),
        ({"gpus": [ODD]}, "kubectl explain gpuclassification.spec"),
    ],
)
def test_a_bad_classification_names_its_field(spec, message):
    result = run("inventory", given=[whole_node("n"), classification(**spec)])
    assert result.exit_code == 2 and message in result.stderr


def test_plan_shows_a_name_that_the_stored_quota_lets_pass():
    fleet, budget = node("n", {H100: 8}), policy("p", TEAM, gpus=1)
    stored = managed(budget)
    stored["metadata"]["annotations"]["gpuquota.dev/governs"] = r"^nvidia\.com/gpu$"
    text = " ".join(run("plan", given=[fleet, budget, stored, running({H100: 3})]).stdout.split())
    assert f"Newly counted: {H100}." in text and "over budget" in text.lower()


def hami(name, register="GPU-a,10,24576,100,NVIDIA-A10,0,true:GPU-b,10,24576,100,NVIDIA-A10,0,true:"):
    made = node("node", {name: 20, "example.com/widget": 3})
    made["metadata"]["annotations"] = {"hami.io/node-nvidia-register": register}
    return made


@pytest.mark.parametrize(
    "register", [(), ('[{"id":"GPU-a","count":10,"devmem":24576},{"id":"GPU-b","count":10}]',)]
)
def test_hamis_slots_are_found_under_any_name_and_remembered(register):
    found = inventory(hami("example.com/slots", *register))
    assert found.named("example.com/slots").unknown and not found.named("example.com/widget")
    assert take_inventory((), (), found, NOW, FleetSettings()).named("example.com/slots")


@pytest.mark.parametrize(
    ("key", "code", "meant"),
    [
        ("requests.nvidia.com/gpucore", "UnknownResource", "requests.nvidia.com/gpucores"),
        ("limits.nvidia.com/gpu-memory", "DeadKey", "limits.nvidia.com/gpumem"),
        ("limits.nvidia.com/gpumen", "DeadKey", "limits.nvidia.com/gpumem"),
        ("nvidia.com/gpumem", "DeadKey", "limits.nvidia.com/gpumem"),
        ("limits.nvidia.com/gpumem-percentage", "DeadKey", "requests.nvidia.com/gpumem-percentage"),
        ("requests.volcano.sh/vgpu-mem", "UnknownResource", "requests.volcano.sh/vgpu-memory"),
    ],
)
def test_a_key_that_sizes_a_shared_card_is_checked_for_spelling(key, code, meant):
    [finding] = [each for each in in_cluster(hami(GPU), quota({key: 50})) if each.subject == key]
    assert (finding.code, yaml.safe_load(finding.fix)) == (code, {"spec": {"hard": {meant: "50"}}})
    assert faults(in_cluster(hami(GPU), quota({meant: 50}))) == []


def test_a_pod_that_misspells_hamis_memory_is_reported():
    found = only(
        in_files(objects.pod(TEAM, {GPU: 1, "nvidia.com/gpumemory": 2000}, "p")), "UnofferedResource"
    )
    assert found.message.endswith("Did you mean nvidia.com/gpumem?")


def test_hamis_amounts_are_per_card():
    key = "requests.nvidia.com/gpumem"

    def drift(cards):
        counted = quota({key: 3000, f"requests.{GPU}": 4}, {key: "2000", f"requests.{GPU}": str(cards)})
        found = in_cluster(hami(GPU), counted, running({GPU: cards, "nvidia.com/gpumem": 2000}))
        return [each.message for each in found if each.code == "UsageDrift"]

    assert drift(1) == [] and "pods hold 4000 in all" in drift(2)[0]


def test_why_does_not_blame_a_name_that_hamis_scheduler_handles():
    pod = objects.pod(TEAM, {GPU: 1, "nvidia.com/gpumem": 2000}, "p") | {"status": {"phase": "Pending"}}
    assert "NotOffered" not in run("why", "pod/p", "-n", TEAM, given=[hami(GPU), pod]).stdout
    assert "NotOffered" in run("why", "pod/p", "-n", TEAM, given=[whole_node("n"), pod]).stdout


def workload(kind, env=(), annotations=None):
    template = {
        "metadata": {"annotations": annotations},
        "spec": {"containers": [{"name": "c", "env": list(env)}]},
    }
    metadata = {"name": "w", "namespace": TEAM}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": {"template": template}}


def visible(*values):
    return [{"name": "NVIDIA_VISIBLE_DEVICES", "value": each} for each in values]


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (workload("Deployment", visible("all")), ["warning"]),
        (workload("Deployment", visible(0)), ["warning"]),
        (workload("Deployment", annotations={"gpu-fraction": "0.5"}), ["warning"]),
        (workload("StatefulSet", annotations={"gpu-memory": "2000"}), ["warning"]),
        (workload("Notebook", visible("all")) | {"apiVersion": "kubeflow.org/v1"}, ["warning"]),
        (workload("Trainer", annotations={"gpu-fraction": "0.5"}) | {"apiVersion": "x.io/v1"}, ["warning"]),
        (workload("DaemonSet", visible("all")), ["info"]),
        (workload("Deployment", visible("all", "void")), []),
        (workload("Deployment", visible("none")), []),
        (workload("Deployment", [{"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {}}, "odd"]), []),
    ],
)
def test_a_pod_that_reaches_gpus_without_asking_is_reported(made, expected):
    found = in_files(made)
    assert [(each.code, each.severity) for each in found] == [("UnmeteredAccess", each) for each in expected]
