"""Caps in Volcano, YuniKorn and KAI Scheduler, and HAMi's slots."""

import pytest
import yaml

from gpuquota.fleet.remembered import describe
from gpuquota.model.names import API_VERSION, REPORT_NAME
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from tests.support.audit import TEAM, in_cluster, managed, only, running, with_metadata
from tests.support.mig import run
from tests.support.snapshots import inventory

VOLCANO, KAI = "scheduling.volcano.sh", "scheduling.run.ai"
QUEUE, YUNIKORN_QUOTA = f"{VOLCANO}/queue-name", "yunikorn.apache.org/namespace.quota"


def custom(group, kind, name, **spec):
    metadata = {"name": name} | ({"namespace": TEAM} if kind == "PodGroup" else {})
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, "spec": spec}


def namespace(annotations):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": TEAM, "annotations": annotations}}


def pod(scheduler, **metadata):
    return with_metadata(running({GPU: 3}, schedulerName=scheduler), **metadata)


def yunikorn_config(root):
    data = {
        "queues.yaml": root if isinstance(root, str) else yaml.safe_dump({"partitions": [{"queues": [root]}]})
    }
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "yunikorn-configs"}, "data": data}


def said(*items):
    return only(in_cluster(objects.whole_node("node"), *items), "NoQuota").message


RESEARCH = custom(VOLCANO, "Queue", "research", capability={GPU: "4", "cpu": "9"})
CAPPED = {"name": "root", "queues": [{"name": "lab", "resources": {"max": {GPU: 4}}}]}


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([RESEARCH, pod("volcano", annotations={QUEUE: "research"})], "Volcano caps Queue/research"),
        ([RESEARCH, pod("volcano"), namespace({QUEUE: "research"})], "Volcano caps Queue/research"),
        (
            [
                RESEARCH,
                custom(VOLCANO, "Queue", "child", parent="research"),
                custom(VOLCANO, "PodGroup", "gang", queue="child"),
                pod("volcano", annotations={"scheduling.k8s.io/group-name": "gang"}),
            ],
            "Volcano caps Queue/research",
        ),
        (
            [
                custom(KAI, "Queue", "lab", resources={"gpu": {"quota": 1, "limit": 4}}),
                custom(KAI, "Queue", "a", parentQueue="lab", resources={"gpu": {"limit": -1}}),
                pod("kai-scheduler", labels={"kai.scheduler/queue": "a"}),
            ],
            "KAI Scheduler caps Queue/lab",
        ),
        ([namespace({YUNIKORN_QUOTA: f'{{"{GPU}": "4"}}'}), pod("yunikorn")], f"{YUNIKORN_QUOTA},"),
        ([yunikorn_config(CAPPED), pod("yunikorn", labels={"queue": "root.lab.a"})], "the queue root.lab"),
    ],
)
def test_a_cap_in_another_scheduler_is_mentioned(items, words):
    assert f"{words} at 4 GPUs (4 {GPU}), but no quota stops a pod that" in said(*items)


@pytest.mark.parametrize(
    "items",
    [
        [RESEARCH, pod("default-scheduler", annotations={QUEUE: "research"})],
        [RESEARCH, pod("volcano", annotations={QUEUE: "other"})],
        [custom(VOLCANO, "Queue", "default", capability={"cpu": "4"}, parent="default"), pod("volcano")],
        [namespace({YUNIKORN_QUOTA: "{"}), pod("yunikorn")],
        [yunikorn_config("partitions: [{queues: &a [{name: root, queues: *a}]}]"), pod("yunikorn")],
    ],
)
def test_a_queue_that_does_not_cap_the_pods_is_not_mentioned(items):
    assert "nothing limits" in said(*items)


def _hami(*more):
    node = objects.node("node", {GPU: 10}, {f"{GPU}.count": "1"})
    node = with_metadata(node, annotations={"hami.io/node-nvidia-register": "GPU-a,10,23028,100,A10,0,true:"})
    quarter = {GPU: 1, "nvidia.com/gpucores": 25, "nvidia.com/gpumem-percentage": 25}
    return [node, namespace({}), *(running(quarter, f"p{n}") for n in range(4)), *more]


def test_a_figure_that_counts_hami_slots_as_cards_says_so():
    over = _hami(objects.policy("team", TEAM, gpus=2))
    assert "Each HAMi slot counts as a whole GPU" in " ".join(run("plan", over).stdout.split())
    for items, code in ((_hami(objects.quota("other", "q", {"pods": 1})), "NoQuota"), (over, "OverBudget")):
        text = " ".join(run("audit", items).stdout.split()).partition(code)[2]
        assert "4 of those in use ask for 1 in all" in text


def test_a_slot_with_a_weight_needs_no_such_note():
    weighed = objects.policy("team", TEAM, gpus=2, resources=[{"name": GPU, "weight": "1/4"}])
    assert "HAMi slot counts" not in " ".join(run("plan", _hami(weighed)).stdout.split())


def test_status_says_so_from_the_report_alone():
    node, limited = _hami()[0], objects.policy("team", TEAM, gpus=2)
    report = {"apiVersion": API_VERSION, "kind": "GPUClusterReport", "metadata": {"name": REPORT_NAME}}
    report["status"] = {"resources": [describe(inventory(node).named(GPU)).as_json()]}
    done = run("status", [report, managed(limited, node, used={f"requests.{GPU}": "4"})])
    assert "Each HAMi slot counts as a whole GPU" in " ".join(done.stderr.split())
