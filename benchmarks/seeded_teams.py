"""Teams drawn from a seed: each has a policy, namespaces, nodes and workloads of its own."""

import random
from collections.abc import Iterator

from gpuquota.model.meta import Json
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.objects import GPU, mig

PRODUCTS = {"a100": objects.A100, "h100": "NVIDIA-H100-80GB-HBM3", "l4": "NVIDIA-L4", "t4": "Tesla-T4"}
PROFILES = ({"1g.10gb": 7}, {"1g.10gb": 2, "2g.20gb": 1, "3g.40gb": 1}, {"3g.40gb": 2})
_DAY = 86400
_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def team(seed: int, number: int, now: float) -> Iterator[Json]:
    """In the order in which they can be created. A team is the same whatever the others are."""
    name = f"team-{number}"
    draw = random.Random(f"{seed}/{name}")
    namespaces = [f"{name}-{each}" for each in range(draw.randint(1, 5))]
    hosts = [_node(draw, f"{name}-node-{each}") for each in range(draw.randint(1, 3))]
    yield from (node for node, _ in hosts)
    yield devices.resource_slice(name, devices.whole_gpus(draw.choice((2, 4, 8)), name))
    for namespace in namespaces:
        yield _namespace(namespace, name)
        yield from _workloads(draw, namespace, hosts)
        if draw.random() < 0.3:
            yield objects.quota(namespace, "old", {draw.choice(("requests.", "limits.")) + GPU: 64})
    yield _policy(draw, name, namespaces)
    for index in range(draw.choice((0, 0, 1, 4))):
        start = now + draw.choice((-30, -1, -1, 3)) * _DAY
        only = {"namespace": draw.choice(namespaces)} if draw.random() < 0.5 else {}
        yield objects.grant(f"{name}-{index}", name, start + 7 * _DAY, start, gpus=draw.randint(1, 8), **only)


def wide_team(seed: int, size: int, now: float) -> Iterator[Json]:
    """One shared budget over many namespaces, each with a node and a grant that ends at a time of its own."""
    draw = random.Random(seed)
    selector = {"matchLabels": {"team": "team-0"}}
    yield objects.policy("team-0", namespaceSelector=selector, sharedGPUs=4 * size)
    for namespace in (f"team-0-{each}" for each in range(size)):
        host = _node(draw, f"{namespace}-node")
        yield host[0]
        yield _namespace(namespace, "team-0")
        yield from _workloads(draw, namespace, [host])
        until = now + draw.randint(_DAY, 30 * _DAY)
        yield objects.grant(namespace, "team-0", until, namespace=namespace, gpus=draw.randint(1, 8))


def _namespace(name: str, team_name: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": {"team": team_name}},
    }


def _node(draw: random.Random, name: str) -> tuple[Json, str]:
    """With a GPU name that it offers."""
    if draw.random() < 0.6:
        return objects.whole_node(name, 8, draw.choice(list(PRODUCTS.values()))), GPU
    profiles = draw.choice(PROFILES)
    node = objects.mig_node(name, {profile: 8 * count for profile, count in profiles.items()})
    node["metadata"]["labels"][f"{GPU}.count"] = "8"
    return node, mig(draw.choice(list(profiles)))


def _workloads(draw: random.Random, namespace: str, hosts: list[tuple[Json, str]]) -> Iterator[Json]:
    for index in range(draw.randint(0, 4)):
        node, resource = draw.choice(hosts)
        limits = {resource: 1, "cpu": draw.randint(1, 8)}
        pod = objects.pod(namespace, limits, f"run-{index}", nodeName=node["metadata"]["name"])
        yield pod | {"status": {"phase": "Running"}}
    if namespace == "team-0-0" or draw.random() < 0.2:
        pod = objects.pod(namespace, {mig(draw.choice(("2g.20gb", "4g.40gb"))): 1}, "waits")
        yield pod | {"status": {"phase": "Pending", "conditions": [_UNSCHEDULABLE]}}
    yield objects.job(namespace, "train", {GPU: draw.choice((1, 2, 8))}, suspend=True)
    if draw.random() < 0.3:
        yield devices.claim(namespace, "card")


def _policy(draw: random.Random, name: str, namespaces: list[str]) -> Json:
    spec: Json = {draw.choice(("gpus", "sharedGPUs")): draw.choice((4, 8, 16, 32))}
    if draw.random() < 0.4:
        capped, free = draw.sample(list(PRODUCTS), 2)
        spec["models"] = [{"name": capped, "gpus": 4}, {"name": free}]
    if draw.random() < 0.3:
        spec["gpuHours"] = {"limit": 5000, "period": "Month"}
    if draw.random() < 0.2:
        spec["enforcement"] = "Warn"
    if draw.random() < 0.5:
        return objects.policy(name, namespaceSelector={"matchLabels": {"team": name}}, **spec)
    return objects.policy(name, *namespaces, **spec)
