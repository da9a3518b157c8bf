"""What `gpuquota layout` decides, and how `why` and `audit` point to it."""

import json
import subprocess
import sys

import pytest

from benchmarks.bench_layout import LAYOUTS, baseline, checked, dump, fleet, rank
from gpuquota.model.names import API_VERSION
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.mig_manager import A100_40GB, CONFIG, STRATEGY, partitioned_node
from gpuquota.sandbox.objects import GPU, mig, policy
from tests.support.mig import cards_by_node, gpu_pod, gpu_pods, layout, run
from tests.support.snapshots import rendered

SMALL, HALVES, LARGE = {"1g.5gb": 7}, {"3g.20gb": 2}, "3g.20gb"
HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def small(name="a", cards=1, **fields):
    return partitioned_node(name, [SMALL] * cards, **fields)


def reasons(data):
    return {each["pod"].removeprefix("ml/"): each["reason"] for each in data["ignored"]}


def test_waiting_pods_are_served_on_the_node_that_runs_nothing_and_its_other_cards_stay():
    busy = partitioned_node("busy", [{"2g.10gb": 3, "1g.5gb": 1}] * 2)
    data = layout([busy, small("idle", 3), gpu_pod("runs", "1g.5gb", node="busy"), *gpu_pods(4, "w", LARGE)])
    assert (data["pending"], data["served"], data["optimal"], data["withMoreMoves"]) == (4, 4, True, None)
    (change,) = data["changes"]
    assert (change["node"], change["cards"], change["podsToMove"]) == ("idle", [HALVES, HALVES, SMALL], [])


def test_by_default_no_pod_moves_and_the_output_says_what_moves_would_gain():
    items = [small(cards=2), *gpu_pods(2, "runs", "1g.5gb", node="a"), *gpu_pods(4, "w", LARGE)]
    for flags in ((), ("--max-moves", 1)):
        data = layout(items, *flags)
        assert (data["served"], data["changes"], data["withMoreMoves"]) == (
            0,
            [],
            {"maxMoves": 2, "served": 3},
        )
    assert "With --max-moves 2, 3 would be served." in run("layout", items).stdout
    data = layout(items, "--max-moves", 2)
    assert (data["served"], data["changes"][0]["podsToMove"]) == (3, ["ml/runs-0", "ml/runs-1"])


def test_one_pod_of_a_higher_priority_goes_before_seven_of_a_lower():
    urgent = {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 9,
    }
    for spec in ({"priority": 9}, {"priorityClassName": "urgent"}):
        pods = [*gpu_pods(7, "low", "1g.5gb"), gpu_pod("high", "gpu", **spec)]
        data = layout([partitioned_node("a", [HALVES]), urgent, *pods])
        assert (data["changes"][0]["podsServed"], data["changes"][0]["migEnabled"]) == (["ml/high"], [False])


def test_instances_that_fit_by_their_sums_but_not_by_their_starts_are_not_promised():
    # 14 of 14 compute slices and 14 of 16 memory slices, but a card has only three places for a 2g.
    assert layout([small(cards=2), *gpu_pods(7, "w", "2g.10gb")])["served"] == 6


def test_mig_is_turned_on_for_only_as_many_cards_as_it_takes():
    data = layout([objects.whole_node("a", 3, A100_40GB), *gpu_pods(2, "w", LARGE)])
    assert cards_by_node(data) == {"a": [HALVES, {}, {}]}
    assert any("mixed strategy first" in each for each in data["notes"])


def test_under_the_single_strategy_all_cards_get_the_profile_that_pods_select():
    product = f"{GPU}.product"
    node = small(cards=2, strategy="single")
    data = layout([node, *gpu_pods(3, "w", "gpu", nodeSelector={product: f"{A100_40GB}-MIG-{LARGE}"})])
    assert (data["served"], cards_by_node(data)) == (3, {"a": [HALVES] * 2})
    assert "w" in reasons(layout([node, gpu_pod("w", LARGE)]))  # no such name is ever offered there


def test_pods_that_ask_for_a_card_are_never_served_by_cutting_it_up():
    names = [A100_40GB, f"{A100_40GB}-MIG-1g.5gb"]  # as a policy's models list them
    term = {"matchExpressions": [{"key": f"{GPU}.product", "operator": "In", "values": names}]}
    for spec in ({}, {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}):
        data = layout([partitioned_node("a", [{}], strategy="single"), *gpu_pods(3, "w", "gpu", **spec)])
        assert (data["served"], data["changes"]) == (1, [])


def test_on_gke_a_new_pool_takes_the_nodes_place():
    size = "cloud.google.com/gke-gpu-partition-size"
    labels = {
        "cloud.google.com/gke-accelerator": "nvidia-tesla-a100",
        "cloud.google.com/gke-nodepool": "gpus",
        "node.kubernetes.io/instance-type": "a2-highgpu-2g",
        size: "1g.5gb",
        "team": "vision",
    }
    pods = gpu_pods(3, "w", "gpu", nodeSelector={size: LARGE, "team": "vision"})
    data = layout([objects.node("a", {GPU: 14}, labels), *pods])
    assert (data["served"], cards_by_node(data), data["configMap"]) == (3, {"a": [HALVES] * 2}, None)
    commands = [each for step in data["steps"] for each in step["commands"]]
    assert [each.split()[1] for each in commands] == ["cordon", "drain", "container"]
    assert commands[2].startswith("gcloud container node-pools create gpus-3g-20gb ")
    assert commands[2].endswith(
        "--accelerator=type=nvidia-tesla-a100,count=2,gpu-partition-size=3g.20gb "
        "--machine-type=a2-highgpu-2g --node-labels=team=vision --num-nodes=1"
    )


@pytest.mark.parametrize(
    ("node", "why"),
    [
        (small(labels={"nvidia.com/mig.config.state": "pending"}), "MIG manager is changing it"),
        (small() | {"spec": {"unschedulable": True}}, "cordoned"),
        (partitioned_node("a", [{}], labels={STRATEGY: "none"}), "neither single nor mixed"),
        (objects.sliced_node("a", 1, 4, A100_40GB), "shared"),
        (small(labels={f"{GPU}.product": "NVIDIA-RTX-PRO-6000"}), "is not known"),
        (partitioned_node("a", [{"1g.5gb": 9}]), "does not match"),
    ],
)
def test_a_node_that_is_not_understood_or_not_ready_is_left_alone_with_the_reason(node, why):
    data = layout([node, gpu_pod("w", LARGE)])
    assert (data["served"], data["changes"]) == (0, [])
    assert why in data["leftAlone"][0]["reason"]


def test_a_node_whose_cards_dra_publishes_is_left_alone():
    data = layout([small(), devices.resource_slice("a", *devices.partitionable_a100()), gpu_pod("w", LARGE)])
    assert data["changes"] == [] and any("DRA" in each for each in data["notes"])


def test_pods_without_gpus_use_up_cpu_and_memory_too():
    hog = gpu_pod("hog", None, node="a", cpu=7)
    assert layout([small(cards=2, cpu=10), hog, *gpu_pods(4, "w", LARGE, cpu=2)])["served"] == 1
    hungry = {"containers": [objects.container({mig(LARGE): 1, "memory": "1500Gi"})]}  # the node has 4Ti
    assert layout([small(cards=2), *gpu_pods(4, "w", LARGE, **hungry)])["served"] == 2


def test_anti_affinity_host_ports_and_volumes_are_heeded():
    nodes = [small("a", 2), small("b", 2)]
    term = {"labelSelector": {"matchLabels": {"app": "w"}}, "topologyKey": HOSTNAME}
    apart = {"labels": {"app": "w"}, "affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
    port = {"containers": [objects.container({mig(LARGE): 1}, ports=[{"hostPort": 80}])]}
    for spec in (apart, port):
        assert [
            each["node"] for each in layout([*nodes, *gpu_pods(3, "w", LARGE, **spec)])["placements"]
        ] == ["a", "b"]

    on_b = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["b"]}]}]
    }
    spec = {"claimRef": {"namespace": "ml", "name": "data"}, "nodeAffinity": {"required": on_b}}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "local"}, "spec": spec}
    pod = gpu_pod("w", LARGE, volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}])
    assert list(cards_by_node(layout([*nodes, volume, pod]))) == ["b"]

    near = gpu_pod("w", LARGE, affinity={"podAffinity": {REQUIRED: [term]}})
    assert list(cards_by_node(layout([*nodes, near, gpu_pod("c", None, node="b", labels={"app": "w"})]))) == [
        "b"
    ]


def test_pods_that_wait_for_another_reason_are_ignored_with_the_reason():
    pods = [
        gpu_pod("gated", LARGE, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]),
        gpu_pod(
            "volume", LARGE, said="0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims."
        ),
        gpu_pod("spread", LARGE, topologySpreadConstraints=[{"whenUnsatisfiable": "DoNotSchedule"}]),
        gpu_pod("elsewhere", LARGE, nodeSelector={"zone": "b"}),
        gpu_pod("huge", LARGE, cpu=2000),
        gpu_pod("other-card", "3g.40gb"),
    ]
    data = layout([small(), *pods])
    assert (data["pending"], data["changes"]) == (0, [])
    assert reasons(data).keys() == {each["metadata"]["name"] for each in pods}
    assert "gate" in reasons(data)["gated"] and "another reason" in reasons(data)["volume"]


@pytest.mark.parametrize(
    "running",
    [
        gpu_pod("runs", "1g.5gb", node="a", owner="DaemonSet/monitor"),
        gpu_pod("runs", "1g.5gb", node="a", nodeSelector={CONFIG: "all-1g.5gb"}),
        gpu_pod("runs", "1g.5gb", node="a")
        | {"metadata": {"name": "runs", "annotations": {"karpenter.sh/do-not-disrupt": "true"}}},
        gpu_pod(
            "runs",
            None,
            node="a",
            containers=[objects.container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])],
        ),
    ],
    ids=["of a DaemonSet", "selects the old layout", "pinned", "unmetered"],
)
def test_a_pod_that_cannot_move_keeps_its_node_as_it_is(running):
    data = layout(
        [small(cards=2, labels={CONFIG: "all-1g.5gb"}), running, gpu_pod("w", LARGE)], "--max-moves", 9
    )
    assert (data["served"], data["changes"]) == (0, [])


GRANT = {
    "apiVersion": API_VERSION,
    "kind": "GPUGrant",
    "metadata": {"name": "more"},
    "spec": {"policy": "p", "gpus": 1, "until": "2099-01-01T00:00:00Z", "reason": "deadline"},
}


@pytest.mark.parametrize(
    ("limits", "pending"),
    [
        ([policy("p", "ml", gpus=1)], 2),
        ([policy("p", "ml", gpus=1), GRANT], 4),
        ([policy("p", "ml", gpus=1, enforcement="Warn")], 6),
        ([policy("p", "other", gpus=1)], 6),
        ([policy("p", "ml", "web", sharedGPUs=2)], 2),
        ([policy("p", "ml", gpus=8, models=[{"name": "a100", "gpus": 1.5}])], 3),
        ([objects.quota("ml", "own", {f"requests.{mig(LARGE)}": 5})], 5),
    ],
)
def test_demand_that_a_budget_would_refuse_is_ignored(limits, pending):
    held = [partitioned_node("b", [{}]), gpu_pod("runs", "gpu", node="b", namespace="web")]
    data = layout([small(cards=4), *held, *limits, *gpu_pods(6, "w", LARGE)])
    assert (data["pending"], data["served"]) == (pending, pending)
    assert list(reasons(data).values()) == ["it does not fit a budget or quota"] * (6 - pending)


def test_only_the_models_that_a_policy_allows_are_partitioned_for_its_pods():
    nodes = [partitioned_node("a", [{}], objects.A100), partitioned_node("h", [{}], "NVIDIA-H100-80GB-HBM3")]
    for model in ("a100", "h100"):
        data = layout(
            [*nodes, policy("p", "ml", gpus=8, models=[{"name": model}]), *gpu_pods(4, "w", "3g.40gb")]
        )
        assert (data["served"], list(cards_by_node(data))) == (2, [model[0]])


def refused_workload(replicas):
    """No node has ever offered its profile, so its quota has no key for it."""
    budget, node = policy("p", "ml", gpus=2), small(cards=4)
    made = objects.deployment("ml", "train-1", {mig(LARGE): 1}, replicas) | {"kind": "ReplicaSet"}
    made["metadata"]["uid"] = "1"
    others = gpu_pod("runs", "gpu", node="b", namespace="web")
    return [node, budget, rendered(budget, node).manifest("ml"), made, others]


def test_pods_that_are_refused_for_want_of_a_key_count_as_far_as_the_budget_goes():
    data = layout(refused_workload(9))
    assert (data["pending"], data["served"], len(data["ignored"])) == (4, 4, 5)


def test_a_place_that_another_pod_could_take_is_pointed_out_unless_a_spare_card_settles_it():
    def warned(cards):
        nodes = [small("a", cards, labels={"zone": "a"}), partitioned_node("b", [HALVES])]
        data = layout(
            [*nodes, *gpu_pods(2, "any", LARGE), *gpu_pods(2, "here", LARGE, nodeSelector={"zone": "a"})]
        )
        assert data["served"] == 4
        return any("compete" in each for each in data["notes"])

    assert (warned(1), warned(2)) == (True, False)


def test_past_the_time_limit_the_layout_is_legal_and_said_not_to_be_the_best(tmp_path):
    nodes, waiting = fleet(0, 40, 300, cores=14)
    dump(tmp_path / "fleet.json", nodes, waiting)
    data = layout([], "-f", tmp_path / "fleet.json", "--time-limit", "0s")
    assert not data["optimal"] and "may not be the best" in data["notes"][0]
    assert data["changes"] and checked(data, nodes, waiting)


def test_a_fleet_of_forty_nodes_is_served_no_worse_than_by_a_greedy_choice(tmp_path):
    nodes, waiting = fleet(1, 40, 300, cores=32)
    dump(tmp_path / "fleet.json", nodes, waiting)
    data = layout([], "-f", tmp_path / "fleet.json", "--time-limit", "5m")
    assert data["optimal"] and rank(checked(data, nodes, waiting)) >= rank(baseline(nodes, waiting, LAYOUTS))


def mismatches(items, *flags):
    findings = json.loads(run("audit", items, "-o", "json", *flags).stdout)["findings"]
    return {each["object"]: each for each in findings if each["code"] == "LayoutMismatch"}


def why(items, subject="pod/w"):
    (blockage,) = json.loads(run("why", items, subject, "-o", "json").stdout)["blockages"]
    return {each["reason"]: each["fix"] for each in blockage["causes"]}


SHORT = f"0/1 nodes are available: 1 Insufficient {mig(LARGE)}."
TAINTED = "1 node(s) had untolerated taint(s)"


def test_why_and_audit_recognise_a_pod_that_waits_only_for_geometry():
    items = [small(), gpu_pod("runs", "1g.5gb", node="a"), gpu_pod("w", LARGE, said=SHORT)]
    assert "gpuquota layout" in why(items)["LayoutMismatch"] and "--max-moves" in why(items)["LayoutMismatch"]
    assert mismatches(items)["Pod/w"]["subject"] == mig(LARGE)
    assert not mismatches(items, "-n", "ml")  # other namespaces' pods were not read
    assert list(mismatches([small(), *gpu_pods(3, "w", LARGE, owner="Job/train")])) == ["Pod/w-0"]
    assert list(why(refused_workload(1), "rs/train-1")) == ["NoKey", "LayoutMismatch"]

    said = "0/1 nodes are available: 1 node(s) didn't match Pod's node affinity/selector."
    selects = gpu_pod("w", "gpu", said=said, nodeSelector={f"{GPU}.product": f"{A100_40GB}-MIG-{LARGE}"})
    assert list(why([small(strategy="single"), selects])) == ["NoNodeMatches", "LayoutMismatch"]


@pytest.mark.parametrize(
    "items",
    [
        [small(), *gpu_pods(5, "runs", "1g.5gb", node="a"), gpu_pod("w", LARGE, said=SHORT)],
        [small(), gpu_pod("w", LARGE, said=SHORT, nodeSelector={"zone": "b"})],
        [small(), gpu_pod("w", LARGE, said=SHORT.replace(": ", ": 1 Insufficient cpu, "))],
        [
            small(),
            small("b") | {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}},
            gpu_pod(
                "w",
                LARGE,
                said=SHORT.replace("0/1", "0/2").replace(": ", f": 1 Insufficient cpu, {TAINTED}, "),
            ),
        ],
        [
            small() | {"spec": {"taints": [{"key": "k", "effect": "NoSchedule"}]}},
            gpu_pod("w", LARGE, said=SHORT),
        ],
        [partitioned_node("a", [{}]), gpu_pod("runs", "gpu", node="a"), gpu_pod("w", "gpu")],
    ],
    ids=[
        "the card is too full",
        "a selector",
        "cpu too",
        "cpu too on the one node it may use",
        "a taint",
        "every card is held",
    ],
)
def test_no_mismatch_is_reported_where_no_layout_would_help(items):
    assert not mismatches(items) and "LayoutMismatch" not in why(items)


def test_the_operator_does_not_load_the_solver():
    program = "import sys, gpuquota.cli.operator, gpuquota.cli.audit, gpuquota.cli.why; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "gpuquota.layout.mismatch" in loaded and not {"highspy", "numpy"} & set(loaded)
