"""Pods against LimitRanges and quotas on more than GPUs. An end-to-end test holds the verdicts to an API server's."""

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU

SIZED = {GPU: 1, "cpu": 2, "memory": "8Gi"}
BARE_INIT = {"initContainers": [objects.container(name="setup")]}


def _requesting(**requests):
    container = objects.container({GPU: 1})
    container["resources"]["requests"] = requests
    return {"containers": [container]}


# The quota's keys, the LimitRange's entry, the pod's limits, more of its spec, and words of the refusal.
CASES = [
    ({"limits.memory": "64Gi"}, None, SIZED, {}, None),
    ({"limits.memory": "64Gi"}, None, SIZED, BARE_INIT, "setup does not"),
    ({"cpu": 8}, None, {GPU: 1}, {}, "main does not"),
    ({"limits.memory": "64Gi"}, {"default": {"memory": "1Gi"}}, SIZED, BARE_INIT, None),
    ({"requests.memory": "4Gi"}, None, SIZED, {}, "8Gi towards requests.memory"),
    ({"limits.cpu": 1}, {"default": {"cpu": 2}}, {GPU: 1}, {}, "2 towards limits.cpu"),
    ({"requests.ephemeral-storage": "1Gi"}, None, SIZED, {}, None),
    ({"pods": 0}, None, SIZED, {}, "1 towards pods"),
    ({}, {"max": {GPU: 1}}, {GPU: 3}, {}, "allows a container 1"),
    ({}, {"max": {GPU: 1}}, SIZED, {}, None),
    ({}, {"min": {"cpu": 4}}, SIZED, {}, "at least 4"),
    ({}, {"type": "Pod", "max": {"memory": "4Gi"}}, SIZED, {}, "allows a pod 4Gi"),
    (
        {},
        {"maxLimitRequestRatio": {"cpu": 2}, "default": {"cpu": 4}},
        {},
        _requesting(cpu="1"),
        "a ratio of 2",
    ),
    ({}, {"default": {"cpu": 1}}, {}, _requesting(cpu="2"), "default limit of 1"),
    # A maximum is a default too, so a sidecar is given a GPU.
    (
        {f"requests.{GPU}": 1},
        {"max": {GPU: 1}},
        {},
        {"containers": [objects.container({GPU: 1}), objects.container(name="proxy")]},
        f"asks for 2 {GPU}",
    ),
]


def limit_range(namespace, entry):
    metadata, spec = {"name": "sizes", "namespace": namespace}, {"limits": [{"type": "Container"} | entry]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": spec}
