"""Pods and workloads, from raw objects. Those that ask for no device are dropped."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from sys import intern
from typing import Literal

from gpuquota.cluster.parse.bypasses import parse_bypasses
from gpuquota.cluster.parse.card_parts import parse_card_part
from gpuquota.cluster.parse.fields import Raw, amounts, entries, section, status_changed, texts
from gpuquota.cluster.parse.gangs import gang_sizes
from gpuquota.cluster.parse.rollout import must_surge, revision_of
from gpuquota.cluster.parse.schedulers import queue_of_pod
from gpuquota.cluster.parse.scheduling import parse_scheduling
from gpuquota.cluster.parse.trouble import parse_trouble
from gpuquota.model.kueue import QUEUE_LABEL
from gpuquota.model.meta import Meta, parse_time
from gpuquota.model.pods import QOS_RESOURCES, Container, Pod, PodClaim, PodSpec, Workload
from gpuquota.model.priority import TWIN_PREFIX
from gpuquota.model.scheduling import PodDetail
from gpuquota.reclaim.stops import scaling_deletes_volumes

_DEEPEST_TEMPLATE = 12
_LABELLED_BY_TEMPLATE = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob")


def asks_for_devices(spec: Raw) -> bool:
    if spec.get("resourceClaims") or any("/" in str(name) for name in section(spec, "overhead")):
        return True
    for container in entries(spec, "containers") + entries(spec, "initContainers"):
        for side in ("limits", "requests"):
            for name in section(container, "resources", side):
                if "/" in str(name):
                    return True
    return False


def parse_pod_spec(spec: Raw, metadata: object = None, stored_qos: str = "") -> PodSpec:
    containers = [
        *(
            _container(each, "sidecar" if each.get("restartPolicy") == "Always" else "init")
            for each in entries(spec, "initContainers")
        ),
        *(_container(each, "main") for each in entries(spec, "containers")),
    ]
    return PodSpec(
        tuple(containers),
        amounts(spec, "overhead"),
        tuple(_claim(each) for each in entries(spec, "resourceClaims")),
        intern(str(spec.get("priorityClassName") or "")),
        spec.get("activeDeadlineSeconds") is not None,
        _crosses_namespaces(section(spec, "affinity")),
        _container({"resources": spec["resources"]}, "main") if _sized_as_a_whole(spec) else None,
        parse_bypasses(spec, metadata),
        parse_scheduling(spec),
        intern(stored_qos),
        spec.get("schedulerName") == "kai-scheduler" and not _has_priority_label(metadata),
        queue_of_pod(spec, metadata),
        parse_card_part(spec, metadata),
    )


def _has_priority_label(metadata: object) -> bool:
    """KAI reads it from the pod or from its workload."""
    labels = metadata.get("labels") if isinstance(metadata, dict) else None
    return isinstance(labels, dict) and bool(labels.get("priorityClassName"))


def _sized_as_a_whole(spec: Raw) -> bool:
    return "resources" in spec and any(
        name in section(spec, "resources", side) for side in ("limits", "requests") for name in QOS_RESOURCES
    )


def _container(raw: Raw, role: Literal["main", "init", "sidecar"]) -> Container:
    name = intern(str(raw.get("name", "")))
    return Container(name, role, amounts(raw, "resources", "requests"), amounts(raw, "resources", "limits"))


def _claim(raw: Raw) -> PodClaim:
    source = section(raw, "source") or raw  # nested until 1.30
    return PodClaim(
        str(raw.get("name")), source.get("resourceClaimName"), source.get("resourceClaimTemplateName")
    )


def _crosses_namespaces(affinity: Raw) -> bool:
    for kind in ("podAffinity", "podAntiAffinity") if affinity else ():
        rules = section(affinity, kind)
        preferred = entries(rules, "preferredDuringSchedulingIgnoredDuringExecution")
        terms = entries(rules, "requiredDuringSchedulingIgnoredDuringExecution")
        for term in terms + [section(each, "podAffinityTerm") for each in preferred]:
            if term.get("namespaces") or term.get("namespaceSelector") is not None:
                return True
    return False


def is_of_interest(spec: Raw, metadata: object) -> bool:
    holds_a_twin = str(spec.get("priorityClassName")).startswith(TWIN_PREFIX)  # which is then not deleted
    return (
        asks_for_devices(spec)
        or bool(parse_bypasses(spec, metadata) or parse_card_part(spec, metadata))
        or holds_a_twin
    )


def parse_pod(meta: Meta, raw: Raw, label_keys: Collection[str] | None = None) -> Pod | None:
    if not is_of_interest(section(raw, "spec"), raw.get("metadata")):
        return None
    return parse_any_pod(meta, raw, label_keys=label_keys)


def parse_any_pod(
    meta: Meta, raw: Raw, detail: PodDetail | None = None, label_keys: Collection[str] | None = None
) -> Pod:
    """Without `label_keys`, it keeps every label."""
    spec, status = section(raw, "spec"), section(raw, "status")
    scheduling = next(
        (each for each in entries(status, "conditions") if each.get("type") == "PodScheduled"), {}
    )
    scheduled = scheduling.get("status") == "True"
    has_ended = status.get("phase") in ("Succeeded", "Failed")
    return Pod(
        meta,
        parse_pod_spec(spec, raw.get("metadata"), str(status.get("qosClass") or "")),
        intern(str(spec.get("nodeName") or "")),
        intern(str(status.get("phase") or "")),
        parse_time(scheduling.get("lastTransitionTime")) if scheduled else None,
        parse_time(status.get("startTime")),
        "" if scheduled else intern(str(scheduling.get("message") or "")),
        tuple(
            (str(each.get("name")), str(each.get("resourceClaimName") or ""))
            for each in entries(status, "resourceClaimStatuses")
        ),
        detail,
        finished_at=_finished_at(status) if has_ended else None,
        status_changed=status_changed(raw) if has_ended else None,
        grace=_number(section(raw, "metadata"), "deletionGracePeriodSeconds", 0),
        trouble=parse_trouble(meta, status),
        labels=_labels(raw, label_keys),
    )


def _labels(raw: Raw, keys: Collection[str] | None) -> Mapping[str, str]:
    if keys is None:
        return _shared_labels(tuple(texts(raw, "metadata", "labels").items()))
    found = section(raw, "metadata", "labels")
    return _shared_labels(tuple((key, str(found[key])) for key in keys if key in found))


@lru_cache(maxsize=1024)
def _shared_labels(pairs: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {intern(key): intern(value) for key, value in pairs}


def _finished_at(status: Raw) -> float | None:
    states = entries(status, "containerStatuses")
    ends = [parse_time(section(each, "state", "terminated").get("finishedAt")) or 0 for each in states]
    return max(ends) if ends and all(ends) else None


def parse_workload(meta: Meta, raw: Raw) -> Workload | None:
    root = "template" if meta.kind == "PodTemplate" else "spec"
    templates = tuple(
        (path, parse_pod_spec(spec, metadata))
        for path, spec, metadata in _pod_specs(raw.get(root), root, 0, raw.get("metadata"))
        if is_of_interest(spec, metadata)
    )
    if not templates:
        return None
    at_once = gang_sizes(meta.kind, raw, [path for path, _ in templates])
    missing, replicas = _missing_pods(meta, raw), _replicas(meta, raw)
    surges = meta.kind == "Deployment" and must_surge(section(raw, "spec"), replicas or 0)
    workload = Workload(
        meta,
        templates,
        missing,
        has_finished(meta, raw),
        replicas,
        at_once,
        must_surge=surges,
        scaling_deletes_volumes=scaling_deletes_volumes(raw),
        revision=revision_of(raw),
    )
    if (
        meta.kind in _LABELLED_BY_TEMPLATE
        and templates[0][0].endswith("spec.template.spec")
        and "[" not in templates[0][0]
    ):
        template = section(raw, *templates[0][0].split(".")[:-1])
        workload = replace(workload, pod_labels=_labels(template, None))
    return with_queueing(workload, raw)


def with_queueing(workload: Workload, raw: Raw) -> Workload:
    if _has_priority_label(raw.get("metadata")):
        templates = tuple((path, replace(each, ranked_by_kind=False)) for path, each in workload.templates)
        workload = replace(workload, templates=templates)
    spec = raw["spec"] if isinstance(raw.get("spec"), dict) else {}
    # Kubeflow's jobs keep the switch in runPolicy. A CronJob's stops no pod that exists.
    switches = (each.get("suspend") for each in (spec, spec.get("runPolicy")) if isinstance(each, dict))
    suspended = workload.meta.kind != "CronJob" and any(each is True for each in switches)
    queue = str(section(raw, "metadata", "labels").get(QUEUE_LABEL) or "")
    return replace(workload, suspended=suspended, queue=queue) if suspended or queue else workload


def _replicas(meta: Meta, raw: Raw) -> int | None:
    if meta.kind not in ("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController"):
        return None
    desired = str(section(raw, "metadata", "annotations").get("deployment.kubernetes.io/desired-replicas"))
    is_a_count = desired.isdecimal() and len(desired) <= 10
    return int(desired) if meta.owner and is_a_count else _number(section(raw, "spec"), "replicas", 1)


def has_finished(meta: Meta, raw: Raw) -> bool:
    """A custom kind's status may have any shape."""
    status = raw.get("status")
    conditions = status.get("conditions") if isinstance(status, dict) else None
    return meta.kind.endswith("Job") and any(
        isinstance(each, dict)
        and each.get("type") in ("Complete", "Succeeded", "Failed")
        and each.get("status") == "True"
        for each in (conditions if isinstance(conditions, list) else ())
    )


def _pod_specs(
    value: object, path: str, depth: int, metadata: object = None
) -> Iterator[tuple[str, Raw, object]]:
    """Custom kinds keep their templates anywhere, so look for the shape. `metadata` stands beside the value."""
    if depth > _DEEPEST_TEMPLATE:
        return
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _pod_specs(each, f"{path}[{index}]", depth + 1)
    elif isinstance(value, dict):
        containers = value.get("containers")
        if isinstance(containers, list) and all(isinstance(each, dict) for each in containers):
            yield path, value, metadata
        else:
            for name, each in value.items():
                yield from _pod_specs(each, f"{path}.{name}", depth + 1, value.get("metadata"))


def _missing_pods(meta: Meta, raw: Raw) -> int | None:
    if meta.kind not in ("ReplicaSet", "StatefulSet", "ReplicationController", "DaemonSet", "Job"):
        return None
    spec, status = section(raw, "spec"), section(raw, "status")
    if meta.deleted_at is not None:
        return 0
    if meta.kind == "DaemonSet":
        return max(
            0, _number(status, "desiredNumberScheduled", 0) - _number(status, "currentNumberScheduled", 0)
        )
    if meta.kind != "Job":
        return max(0, _number(spec, "replicas", 1) - _number(status, "replicas", 0))
    ended = any(each.get("status") == "True" for each in entries(status, "conditions"))
    if ended or spec.get("suspend"):
        return 0
    parallel, succeeded = _number(spec, "parallelism", 1), _number(status, "succeeded", 0)
    left = _number(spec, "completions", 0 if succeeded else parallel) - succeeded
    return max(0, min(parallel, left) - _number(status, "active", 0))


def _number(raw: Raw, name: str, default: int) -> int:
    value = raw.get(name)
    return value if isinstance(value, int) else default
