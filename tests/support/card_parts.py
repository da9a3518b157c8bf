"""Pods that take part of a card by annotation, as under KAI Scheduler."""

from gpuquota.sandbox.objects import GPU, pod, whole_node
from tests.support.models import labelled

RESERVATIONS = "kai-resource-reservation"
HALF = {"gpu-fraction": "0.5"}
CONTAINER = "nvidia.com/container.main.gpu-memory"

# Annotations, and the GPUs that they come to on cards of 40 GiB.
SPELLINGS = [
    (HALF, "0.5"),
    ({"gpu-fraction": ".25", "gpu-fraction-num-devices": "3"}, "0.75"),
    (HALF | {"gpu-fraction-num-devices": "+004"}, "2"),
    (HALF | {"gpu-fraction-num-devices": "0"}, "0.5"),
    ({"gpu-memory": "10240"}, "0.25"),
    ({"gpu-memory": "81920"}, "1"),
    ({"gpu-memory": "30720", "gpu-fraction": "0.01"}, "0.75"),
    ({f"{CONTAINER}.request": "10Gi", f"{CONTAINER}.limit": "20Gi"}, "0.25"),
    ({f"{CONTAINER}.limit": "20480Mi"}, "0.5"),
    ({f"{CONTAINER}.request": "40Gi", **HALF}, "0.5"),
    ({f"{CONTAINER}.request": "lots"}, "1"),
    *(
        ({"gpu-fraction": each}, "1")
        for each in ("", "0", "0.0", "-0.5", "5e-1", "NaN", "0.0000001", "0.5\n")
    ),
    *(({"gpu-memory": each}, "1") for each in ("0", "-1", "2Gi", "9" * 30)),
]


def sharing_node(name="n1", cards=4, mebibytes=40960):
    return labelled(whole_node(name, cards), **{f"{GPU}.memory": str(mebibytes)})


def part_pod(namespace, annotations, name="", **spec):
    manifest = pod(namespace, name=name, **({"schedulerName": "kai-scheduler"} | spec))
    manifest["metadata"]["annotations"] = dict(annotations)
    return manifest


def reservation_pod(namespace=RESERVATIONS, name="gpu-reservation-n1-abcde"):
    manifest = pod(namespace, {GPU: 1}, name, nodeName="n1")
    manifest["metadata"]["labels"] = {"app": RESERVATIONS, "runai-gpu-group": "a"}
    return manifest
