"""Manifests for a simulated fleet and its workloads. There is no kubelet, so no image is ever pulled."""

from collections.abc import Mapping
from typing import Any

from gpuquota.model.meta import Json, format_time
from gpuquota.model.names import API_VERSION

A100 = "NVIDIA-A100-SXM4-80GB"
GPU = "nvidia.com/gpu"


def mig(profile: str) -> str:
    return f"nvidia.com/mig-{profile}"


def node(name: str, offers: Mapping[str, int] | None = None, labels: Mapping[str, str] | None = None) -> Json:
    resources = {"cpu": "1000", "memory": "4Ti", "pods": "1000"} | {
        resource: str(count) for resource, count in (offers or {}).items()
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def whole_node(name: str, cards: int = 8, product: str = A100) -> Json:
    return node(name, {GPU: cards}, {f"{GPU}.product": product, f"{GPU}.count": str(cards)})


def mig_node(name: str, profiles: Mapping[str, int], product: str = A100) -> Json:
    """The mixed strategy: a name for each profile."""
    labels = {"nvidia.com/mig.strategy": "mixed", f"{GPU}.product": product}
    for profile, count in profiles.items():
        labels |= {f"{mig(profile)}.count": str(count), f"{mig(profile)}.product": f"{product}-MIG-{profile}"}
    return node(name, {mig(profile): count for profile, count in profiles.items()}, labels)


def single_node(name: str, profile: str, count: int, product: str = A100) -> Json:
    """The single strategy: MIG instances under the name of a whole card."""
    labels = {"nvidia.com/mig.strategy": "single", f"{GPU}.product": f"{product}-MIG-{profile}"}
    return node(name, {GPU: count}, labels)


def sliced_node(name: str, cards: int, replicas: int, product: str = A100) -> Json:
    labels = {
        f"{GPU}.product": f"{product}-SHARED",
        f"{GPU}.count": str(cards),
        f"{GPU}.replicas": str(replicas),
        f"{GPU}.sharing-strategy": "time-slicing",
    }
    return node(name, {GPU: cards * replicas}, labels)


def container(limits: Mapping[str, int | str] | None = None, name: str = "main", **fields: Any) -> Json:
    resources = {"limits": {resource: str(count) for resource, count in (limits or {}).items()}}
    return {"name": name, "image": "workload.invalid/none", "resources": resources, **fields}


def pod(namespace: str, limits: Mapping[str, int | str] | None = None, name: str = "", **spec: Any) -> Json:
    metadata = {"namespace": namespace, **({"name": name} if name else {"generateName": "pod-"})}
    spec = {"containers": [container(limits)], "terminationGracePeriodSeconds": 0, **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def deployment(
    namespace: str, name: str, limits: Mapping[str, int | str], replicas: int, **spec: Any
) -> Json:
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(namespace, limits, **spec)["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def job(namespace: str, name: str, limits: Mapping[str, int | str], **spec: Any) -> Json:
    template = {"spec": pod(namespace, limits, restartPolicy="Never")["spec"]}
    metadata = {"namespace": namespace, "name": name}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {"template": template, **spec},
    }


def quota(namespace: str, name: str, hard: Mapping[str, int | str], **spec: Any) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"hard": {key: str(limit) for key, limit in hard.items()}, **spec},
    }


def grant(name: str, policy: str, until: float, start: float | None = None, **spec: Any) -> Json:
    times = {"until": format_time(until), **({"from": format_time(start)} if start else {})}
    spec = {"policy": policy, **times, **spec}
    return {"apiVersion": API_VERSION, "kind": "GPUGrant", "metadata": {"name": name}, "spec": spec}


def policy(name: str, *namespaces: str, **spec: Any) -> Json:
    spec = {**({"namespaces": list(namespaces)} if namespaces else {}), **spec}
    return {"apiVersion": API_VERSION, "kind": "GPUQuotaPolicy", "metadata": {"name": name}, "spec": spec}
