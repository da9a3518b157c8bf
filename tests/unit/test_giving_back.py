"""From findings to capacity: `layout --right-size`, and the command that stops an idle workload."""

import json
from itertools import pairwise

import pytest

from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.exporter import SimulatedDevice
from gpuquota.sandbox.mig_manager import partitioned_node
from gpuquota.sandbox.objects import A100, GPU, mig
from tests.support.mig import cards_by_node, gpu_pod, gpu_pods, layout, run
from tests.support.telemetry import dump, flagged, report, save, scrapes

MOMENTS = scrapes(every=300)


def fleet(nodes=2, cards=2, strategy="mixed", owner=""):
    """Every card is held whole by a pod of its own."""
    items = [partitioned_node(f"n{n}", [{}] * cards, A100, strategy) for n in range(nodes)]
    places = [(f"n{n}", card) for n in range(nodes) for card in range(cards)]
    return items + [
        gpu_pod(f"{n}-{c}", "gpu", node=n, owner=owner or f"Job/{n}-{c}") for n, c in places
    ], places


def right_sized(tmp_path, items, places, *flags, unusual=None):
    cards = [
        SimulatedDevice(
            n,
            c,
            pod=f"ml/{n}-{c}",
            **{"activity": 0.1, "memory_used": 6000} | (unusual or {}).get(f"{n}-{c}", {}),
        )
        for n, c in places
    ]
    return layout(items, "--right-size", "-f", save(tmp_path / "dcgm.prom", cards, MOMENTS), *flags)


def test_oversized_pods_on_the_profile_they_need_free_cards_and_nodes_at_their_price(tmp_path):
    data = right_sized(tmp_path, *fleet(), "--price", "A100=2.50")
    freed, (change,) = data["freed"], data["changes"]
    assert (freed["cards"], freed["nodes"], freed["cardsCostPerDay"], freed["nodesCostPerDay"]) == (
        3,
        1,
        180,
        120,
    )
    assert {change["node"], *freed["emptiedNodes"]} == {"n0", "n1"} and change["cards"] == [
        {"1g.10gb": 7},
        {},
    ]
    assert data["resized"][0]["edit"] == f"In Job/n0-0 of ml, ask for {mig('1g.10gb')} in place of {GPU}."
    assert data["steps"][-1]["commands"] == [f"kubectl uncordon {change['node']}"]
    assert right_sized(tmp_path, *fleet())["freed"]["cardsCostPerDay"] is None  # unknown, not nothing


def test_what_was_free_already_is_not_counted_and_no_pod_is_resized_for_nothing(tmp_path):
    items, places = fleet(nodes=1, cards=1)
    data = right_sized(tmp_path, [*items, partitioned_node("empty", [{}], A100)], places)
    assert (data["freed"]["cards"], data["freed"]["nodes"], data["freed"]["alreadyEmptyNodes"]) == (
        0,
        0,
        ["empty"],
    )
    assert (data["resized"], data["steps"]) == ([], [])


@pytest.mark.parametrize(
    ("use", "profile"),
    [
        ({"memory_used": 12_000}, "1g.20gb"),
        ({"activity": 0.4}, "3g.40gb"),
        ({"activity": 0.9}, None),
        ({"activity": None}, None),
        ({"memory_used": None}, None),
        ({"memory_used": 50_000}, None),
    ],
)
def test_a_pod_gets_the_memory_and_the_compute_that_it_used_and_an_unmeasured_one_stays(
    tmp_path, use, profile
):
    data = right_sized(tmp_path, *fleet(), unusual={"n0-0": use})
    assert {each["workload"]: each["profile"] for each in data["resized"]}.get("Job/n0-0") == profile
    assert profile or "n0" not in (*cards_by_node(data), *data["freed"]["emptiedNodes"])


def test_a_workload_is_resized_whole_or_not_at_all(tmp_path):
    items, places = fleet(owner="ReplicaSet/serve")
    assert right_sized(tmp_path, items, places, unusual={"n0-0": {"memory_used": 70_000}})["resized"] == []
    (resized,) = right_sized(tmp_path, items, places, unusual={"n0-0": {"memory_used": 12_000}})["resized"]
    assert (resized["profile"], len(resized["pods"])) == ("1g.20gb", 4)


def test_under_the_single_strategy_a_resized_pod_selects_its_profile(tmp_path):
    data = right_sized(tmp_path, *fleet(strategy="single"))
    assert data["freed"]["nodes"] == 1 and f"{GPU}.product={A100}-MIG-1g.10gb" in data["resized"][0]["edit"]


def test_a_node_that_serves_an_allocated_claim_is_never_named(tmp_path):
    items, places = fleet()
    claim = devices.allocated(devices.claim("other", "held"), "with-a-claim", "gpu-0")
    node = partitioned_node("with-a-claim", [{"1g.10gb": 7}], A100)
    assert "with-a-claim" in json.dumps(right_sized(tmp_path, [*items, node], places))
    data = right_sized(tmp_path, [*items, node, claim], places, "--max-moves", 9)
    assert data["freed"]["nodes"] == 1 and "with-a-claim" not in json.dumps(data)


def test_right_sizing_without_telemetry_says_where_to_get_it():
    done = run("layout", fleet()[0], "--right-size")
    assert done.exit_code == 2 and "--prometheus-url" in done.stderr


def idle(tmp_path, items, activities=(0.0,)):
    cards = [SimulatedDevice("n", card, each, f"ml/p-{card}") for card, each in enumerate(activities)]
    return report(
        "-f", save(tmp_path / "dcgm.prom", cards, MOMENTS), "-f", dump(tmp_path / "all.json", *items)
    )


def owned(chain, pods=1, replicas=3):
    """From the pod's own owner upwards, as `apiVersion Kind`. The top one is not itself read."""
    references = [
        dict(zip(("apiVersion", "kind"), each.split(), strict=True)) | {"name": f"o{n}"}
        for n, each in enumerate(chain)
    ]
    items = gpu_pods(pods, "p", "gpu", node="n")
    for each in items:
        each["metadata"]["ownerReferences"] = references[:1]
    for own, above in pairwise(references):
        made = objects.deployment("ml", own["name"], {GPU: 1}, replicas)
        made["metadata"]["ownerReferences"] = [above]
        items.append(made | {"apiVersion": own["apiVersion"], "kind": own["kind"]})
    return items


def patch(target, field):
    return [f"kubectl patch -n ml {target} --type=merge -p '{field % value}'" for value in ("true", "false")]


SUSPEND = '{"spec":{"suspend":%s}}'


@pytest.mark.parametrize(
    ("chain", "commands"),
    [
        (
            ["apps/v1 ReplicaSet", "apps/v1 Deployment"],
            [
                "kubectl scale -n ml deployment/o1 --replicas=0 --current-replicas=3",
                "kubectl scale -n ml deployment/o1 --replicas=3",
            ],
        ),
        (["batch/v1 Job"], patch("job/o0", SUSPEND)),
        (
            ["batch/v1 Job", "batch/v1 CronJob"],
            [
                each
                for pair in zip(patch("cronjob/o1", SUSPEND), patch("job/o0", SUSPEND), strict=True)
                for each in pair
            ],
        ),
        (
            ["kubeflow.org/v1 PyTorchJob"],
            patch("pytorchjob.kubeflow.org/o0", '{"spec":{"runPolicy":{"suspend":%s}}}'),
        ),
        (
            ["apps/v1 StatefulSet", "kubeflow.org/v1 Notebook"],
            [
                "kubectl annotate -n ml notebook.kubeflow.org/o1 kubeflow-resource-stopped=true --overwrite",
                "kubectl annotate -n ml notebook.kubeflow.org/o1 kubeflow-resource-stopped-",
            ],
        ),
        (["batch.volcano.sh/v1alpha1 Job"], []),  # not Kubernetes' Job
        (["apps/v1 ReplicaSet"], []),  # it was not read, and may have a Deployment
    ],
)
def test_an_idle_workload_gets_the_command_for_its_kind_with_its_undo(tmp_path, chain, commands):
    data = idle(tmp_path, owned(chain))
    (row,) = data["idle"]
    assert row["stop"] + row["undo"] == commands
    assert all(each in flagged(data, "IdleAllocation")["p-0"]["fix"] for each in commands)


@pytest.mark.parametrize(
    ("kind", "labels", "when_scaled", "advice"),
    [
        ("apps/v1 StatefulSet", {}, "Retain", "kubectl scale -n ml statefulset/o0 --replicas=0"),
        ("apps/v1 StatefulSet", {}, "Delete", "deletes its volumes"),
        ("apps/v1 StatefulSet", None, "", "may delete its volumes"),  # it was not read
        ("batch/v1 Job", {"kueue.x-k8s.io/queue-name": "main"}, "", "set spec.active to false"),
    ],
)
def test_no_command_is_given_that_would_lose_volumes_or_that_kueue_would_undo(
    tmp_path, kind, labels, when_scaled, advice
):
    top = objects.deployment("ml", "o0", {GPU: 1}, 1) | dict(
        zip(("apiVersion", "kind"), kind.split(), strict=True)
    )
    top["metadata"]["labels"] = labels
    top["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenScaled": when_scaled}
    data = idle(tmp_path, owned([kind]) + [top] * (labels is not None))
    fix = flagged(data, "IdleAllocation")["p-0"]["fix"]
    assert advice in fix and ("kubectl" in fix) == ("kubectl" in advice)


def test_no_command_is_given_that_would_stop_a_pod_that_works(tmp_path):
    data = idle(tmp_path, owned(["apps/v1 ReplicaSet", "apps/v1 Deployment"], pods=2), (0.0, 0.8))
    fix = flagged(data, "IdleAllocation")["p-0"]["fix"]
    assert "kubectl" not in fix and "would stop work" in fix


def test_for_a_claim_it_names_the_owner_and_every_consumer(tmp_path):
    claim = devices.allocated(devices.claim("ml", "shared"), "n", "gpu-0")
    claim["metadata"]["ownerReferences"] = [{"kind": "StatefulSet", "name": "serve"}]
    claim["status"]["reservedFor"] = [{"resource": "pods", "name": name} for name in ("p-0", "sidecar")]
    pod = gpu_pod("p-0", None, node="n", resourceClaims=[{"name": "gpu", "resourceClaimName": "shared"}])
    data = idle(tmp_path, [claim, pod])
    assert data["idle"][0]["claims"] == [
        {"name": "shared", "owner": "StatefulSet/serve", "consumers": ["pods/p-0", "pods/sidecar"]}
    ]
    message = flagged(data, "IdleAllocation")["p-0"]["message"]
    assert (
        "Its claim shared has the owner StatefulSet/serve, and is used by pods/p-0, pods/sidecar." in message
    )
