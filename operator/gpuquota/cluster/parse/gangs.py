"""How many pods of each template a workload needs at the same time, to run at all."""

import re
from collections.abc import Iterator, Sequence

from gpuquota.cluster.parse.fields import Raw

_STEP = re.compile(r"([^.\[\]]+)|\[(\d+)\]")
_JOBS = ("Job", "CronJob", "JobSet")
# Their workers start together, and wait for each other.
_TRAINING = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")
_RAY = ("RayCluster", "RayJob", "RayService")


def gang_sizes(kind: str, raw: Raw, paths: Sequence[str]) -> tuple[int, ...]:
    """One count for each pod spec's path. Empty where pods may take turns, or that is unknown."""
    sizes = tuple(_size(kind, list(_parents(raw, path)), path) for path in paths)
    spec, status = raw.get("spec"), raw.get("status")
    if isinstance(status, dict) and _count(status, "succeeded", 0):
        return ()  # one pod has finished without the others
    # Volcano's Job starts with fewer than all of its pods if it says so.
    enough = _count(spec, "minAvailable", sum(sizes)) if isinstance(spec, dict) else 0
    return sizes if 1 < sum(sizes) <= enough else ()


def _size(kind: str, parents: list[Raw], path: str) -> int:
    """`parents` lead from the object to the pod template, which is last but for the pod spec."""
    if len(parents) < 4:
        return 0
    spec, holder = parents[1], parents[-3]
    if kind == "Job" and path.startswith("spec.tasks["):
        return _count(holder, "minAvailable", _count(holder, "replicas", 1))
    if kind in _JOBS:
        at_once = _count(holder, "parallelism", 1)
        completions = _count(holder, "completions", at_once)
        copies = _count(parents[2], "replicas", 1) if kind == "JobSet" else 1
        return copies * (completions if completions <= at_once else 0)
    if kind in _TRAINING:
        replicas, elastic = _count(holder, "replicas", 1), spec.get("elasticPolicy")
        return (
            min(replicas, _count(elastic, "minReplicas", replicas)) if isinstance(elastic, dict) else replicas
        )
    if kind in _RAY:
        return (
            _count(holder, "minReplicas", 0) * _count(holder, "numOfHosts", 1) if "workerGroup" in path else 1
        )
    if kind == "LeaderWorkerSet":
        return 1 if "leaderTemplate" in path else _count(holder, "size", 1) - ("leaderTemplate" in holder)
    return 0


def _parents(raw: Raw, path: str) -> Iterator[Raw]:
    value: object = raw
    yield raw
    for name, index in _STEP.findall(path):
        if isinstance(value, list) and index and int(index) < len(value):
            value = value[int(index)]
        else:
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, dict):
            yield value


def _count(raw: Raw, name: str, default: int) -> int:
    value = raw.get(name)
    return value if type(value) is int and 0 <= value < 2**31 else default
