"""How many pods a workload's controller is asking for now, and whether it needs them all."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpuquota.cluster import kinds
from gpuquota.cluster.parse.fields import Raw, section
from gpuquota.cluster.parse.pods import asks_for_devices, parse_pod_spec, parse_workload
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Pod, Workload
from gpuquota.teams.waits import Shortfall

KUBEFLOW = "kubeflow.org"
KUBEFLOW_JOBS = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")

# By group and name: the kinds that create pods themselves, and whose shortfall can be read.
POD_CREATORS = {
    (kind.group, kind.name): kind
    for kind in (
        *(each for each in kinds.WORKLOADS if each.name not in ("Deployment", "CronJob")),
        *(kinds.workload_kind(name, KUBEFLOW) for name in KUBEFLOW_JOBS),
    )
}


def parse_shortfall(workload: Workload, raw: Raw, neighbours: Sequence[Pod]) -> Shortfall | None:
    """`neighbours` are the charged pods of its namespace. None if the workload does not tell."""
    meta, template, missing = workload.meta, workload.templates[0][1], workload.missing_pods
    spec, status = section(raw, "spec"), section(raw, "status")
    pods = [pod for pod in neighbours if _belongs(pod, meta)]
    if missing is None:
        return _kubeflow_shortfall(workload, spec, len(pods))
    size = _job_gang(raw) if meta.kind == "Job" else 0
    if meta.kind == "StatefulSet" and spec.get("podManagementPolicy") == "Parallel":
        size = _count(spec, "replicas", 1)
    elif meta.kind == "StatefulSet":
        # It creates one pod at a time, and only when those before it are ready.
        ready = _count(status, "availableReplicas" if spec.get("minReadySeconds") else "readyReplicas")
        is_asking = ready >= _count(status, "replicas") or _has_a_gap(spec, pods)
        missing = min(missing, int(is_asking))
    if size > 1:  # the status lags behind the pods
        missing = min(missing, max(size - len(pods), 0))
    return Shortfall(template, missing, size - missing if size > 1 else len(pods), size > 1)


def _parse_new_gang(meta: Meta, raw: Raw) -> Workload | None:
    size = _job_gang(raw)
    workload = parse_workload(meta, raw) if size > 1 else None
    return workload if workload and workload.missing_pods == size else None


# Jobs that want several pods at once, and have none yet. All other Jobs are dropped.
NEW_GANGS = replace(kinds.workload_kind("Job", "batch"), parser=_parse_new_gang)


def _job_gang(raw: Raw) -> int:
    """How many pods must run together. With more work than pods, or once a pod has ended well, none must."""
    spec, status = section(raw, "spec"), section(raw, "status")
    parallel = _count(spec, "parallelism", 1)
    completions = _count(spec, "completions", parallel)
    has_succeeded = status.get("succeeded") or section(status, "uncountedTerminatedPods").get("succeeded")
    return 0 if has_succeeded or completions > parallel else completions


def _kubeflow_shortfall(workload: Workload, spec: Raw, running: int) -> Shortfall | None:
    roles = [(parse_pod_spec(pod_spec), count) for pod_spec, count in _roles(spec)]
    if not roles or any(template.cost != roles[0][0].cost for template, _ in roles):
        return None
    size = sum(count for _, count in roles)
    is_idle = workload.finished or workload.meta.deleted_at or section(spec, "runPolicy").get("suspend")
    return Shortfall(roles[0][0], 0 if is_idle else max(size - running, 0), running, size > 1)


def _roles(spec: Raw) -> Iterator[tuple[Raw, int]]:
    """The pod spec and the replicas of each role that asks for devices, such as Master and Worker."""
    for field in (name for name in spec if name.endswith("ReplicaSpecs")):
        for name in section(spec, field):
            role = section(spec, field, name)
            if asks_for_devices(pod_spec := section(role, "template", "spec")):
                yield pod_spec, _count(role, "replicas", 1)


def _belongs(pod: Pod, workload: Meta) -> bool:
    """A Deployment's pods of another revision count too: they stay until the new ones run."""
    owner, parent = pod.meta.owner, workload.owner
    if owner is None or owner.kind != workload.kind:
        return False
    is_a_revision = parent is not None and parent.kind == "Deployment"
    return owner.name == workload.name or bool(
        is_a_revision and parent and owner.name.rpartition("-")[0] == parent.name
    )


def _has_a_gap(spec: Raw, pods: Sequence[Pod]) -> bool:
    """Whether a StatefulSet lacks a pod below its last one, which need not be ready for that."""
    ordinals = [int(last) for pod in pods if (last := pod.meta.name.rpartition("-")[2]).isdecimal()]
    return bool(ordinals) and max(ordinals) - _count(section(spec, "ordinals"), "start") >= len(ordinals)


def _count(raw: Raw, name: str, default: int = 0) -> int:
    value = raw.get(name)
    return max(value, 0) if isinstance(value, int) else default
