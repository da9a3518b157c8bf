"""Manifests for simulated DRA drivers and their users. They are v1; `Cluster.publish` rewrites them."""

import copy
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gpuquota.fleet.cards import profile_share
from gpuquota.model.meta import Json
from gpuquota.sandbox.objects import container, pod

V1 = "resource.k8s.io/v1"
NVIDIA = "gpu.nvidia.com"
EXAMPLE = "gpu.example.com"
A100 = "NVIDIA A100-SXM4-80GB"

# Where each profile of an A100 80GB can start, of eight memory slices.
_PLACEMENTS = {
    "1g.10gb": range(7),
    "1g.20gb": (0, 2, 4, 6),
    "2g.20gb": (0, 2, 4),
    "3g.40gb": (0, 4),
    "4g.40gb": (0,),
    "7g.80gb": (0,),
}

Quantities = Mapping[str, int | str]


def _valued(amounts: Mapping[str, Any]) -> Json:
    return {name: each if isinstance(each, dict) else {"value": str(each)} for name, each in amounts.items()}


def _cel(expressions: Iterable[str]) -> list[Json]:
    return [{"cel": {"expression": each}} for each in expressions]


def _typed(value: object) -> Json:
    return (
        value if isinstance(value, dict) else {{bool: "bool", int: "int", str: "string"}[type(value)]: value}
    )


def device(
    name: str,
    attributes: Mapping[str, object] | None = None,
    capacity: Mapping[str, Any] | None = None,
    consumes: Mapping[str, Quantities] | None = None,
    **fields: Any,
) -> Json:
    """`consumes` is by counter set. A dict among the attributes or capacities is taken as it is."""
    if consumes:
        fields["consumesCounters"] = [
            {"counterSet": counter_set, "counters": _valued(amounts)}
            for counter_set, amounts in consumes.items()
        ]
    typed = {key: _typed(value) for key, value in (attributes or {}).items()}
    return {"name": name, "attributes": typed, "capacity": _valued(capacity or {}), **fields}


def taint(key: str = "example.com/unhealthy", effect: str = "NoSchedule", value: str = "") -> Json:
    return {"key": key, "effect": effect, **({"value": value} if value else {})}


def whole_gpus(count: int, node: str = "node", product: str = A100) -> list[Json]:
    """As NVIDIA's driver publishes them."""
    return [
        device(
            f"gpu-{index}",
            {"type": "gpu", "productName": product, "uuid": f"GPU-{node}-{index}"},
            {"memory": "80Gi"},
        )
        for index in range(count)
    ]


def mig_devices(profiles: Mapping[str, int], node: str = "node", product: str = A100) -> list[Json]:
    """MIG instances that exist already, and so do not overlap."""
    return [
        device(
            f"mig-{number}-{index}",
            {
                "type": "mig",
                "profile": profile,
                "productName": product,
                "uuid": f"MIG-{node}-{number}-{index}",
                "parentUUID": f"GPU-{node}-0",
            },
        )
        for number, (profile, count) in enumerate(profiles.items())
        for index in range(count)
    ]


def partitionable_a100(index: int = 0, node: str = "node") -> tuple[list[Json], dict[str, Quantities]]:
    """The whole card and every MIG placement on it, and the counter set that they compete for."""
    counter_set, uuid = f"gpu-{index}-counter-set", f"GPU-{node}-{index}"

    def counters(compute: int, start: int, size: int) -> Quantities:
        places = {f"memory-slice-{each}": 1 for each in range(start, start + size)}
        return {"multiprocessors": 14 * compute, "memory": f"{10 * size}Gi", **places}

    whole = {"type": "gpu", "productName": A100, "uuid": uuid}
    devices = [device(f"gpu-{index}", whole, {"memory": "80Gi"}, {counter_set: counters(7, 0, 8)})]
    for profile, starts in _PLACEMENTS.items():
        share = profile_share(profile, A100)
        assert share is not None
        compute, size = int(share.compute * 7), int(share.memory * 8)
        devices += [
            device(
                f"gpu-{index}-mig-{profile.replace('.', '')}-{start}",
                {"type": "mig", "profile": profile, "productName": A100, "parentUUID": uuid},
                {"memory": f"{10 * size}Gi"},
                {counter_set: counters(compute, start, size)},
            )
            for start in starts
        ]
    return devices, {counter_set: counters(7, 0, 8)}


def resource_slice(
    node: str,
    devices: Iterable[Json],
    counters: Mapping[str, Quantities] | None = None,
    *,
    driver: str = NVIDIA,
    pool: str = "",
    name: str = "",
    generation: int = 1,
    slices: int = 1,
) -> Json:
    """The pool is named after the node unless told. With no node, every node can use the devices."""
    spec: Json = {
        "driver": driver,
        "pool": {"name": pool or node, "generation": generation, "resourceSliceCount": slices},
        **({"nodeName": node} if node else {"allNodes": True}),
        "devices": list(devices),
    }
    if counters:
        spec["sharedCounters"] = [{"name": key, "counters": _valued(each)} for key, each in counters.items()]
    metadata = {"name": name or f"{pool or node}-{driver}"}
    return {"apiVersion": V1, "kind": "ResourceSlice", "metadata": metadata, "spec": spec}


def selects(driver: str, **attributes: str) -> str:
    """A selector for a driver's devices that have these attributes."""
    name = json.dumps(driver)
    tests = (f"device.attributes[{name}].{key} == {json.dumps(value)}" for key, value in attributes.items())
    return " && ".join([f"device.driver == {name}", *tests])


def device_class(name: str, *selectors: str, extended_resource: str = "") -> Json:
    """With no selectors: every device of the driver that has the class's name."""
    spec: Json = {"selectors": _cel(selectors or [selects(name)])}
    if extended_resource:
        spec["extendedResourceName"] = extended_resource
    return {"apiVersion": V1, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def nvidia_classes() -> list[Json]:
    """gpu.nvidia.com and mig.nvidia.com, as the driver's chart installs them."""
    return [device_class(f"{kind}.nvidia.com", selects(NVIDIA, type=kind)) for kind in ("gpu", "mig")]


def request(
    class_name: str = NVIDIA,
    count: int | None = 1,
    *selectors: str,
    capacity: Quantities | None = None,
    **fields: Any,
) -> Json:
    """A count of None asks for all the devices."""
    if selectors:
        fields["selectors"] = _cel(selectors)
    if capacity:
        fields["capacity"] = {"requests": {name: str(each) for name, each in capacity.items()}}
    amount = {"allocationMode": "All"} if count is None else {"count": count}
    return {"deviceClassName": class_name, **amount, **fields}


def claim(namespace: str, name: str, *requests: Json | list[Json], constraints: Iterable[Json] = ()) -> Json:
    """A list of requests is a firstAvailable. Requests are named r0, r1 and so on."""
    named = [
        {"name": f"r{index}", "exactly": each}
        if isinstance(each, dict)
        else {"name": f"r{index}", "firstAvailable": [{"name": f"s{n}", **one} for n, one in enumerate(each)]}
        for index, each in enumerate(requests or [request()])
    ]
    return {
        "apiVersion": V1,
        "kind": "ResourceClaim",
        "metadata": {"namespace": namespace, **({"name": name} if name else {"generateName": "claim-"})},
        "spec": {"devices": {"requests": named, "constraints": list(constraints)}},
    }


def claim_template(namespace: str, name: str, *requests: Json | list[Json]) -> Json:
    made = claim(namespace, name, *requests)
    return made | {"kind": "ResourceClaimTemplate", "spec": {"spec": made["spec"]}}


def allocated(
    manifest: Json, pool: str, *devices: str, driver: str = NVIDIA, pods: Iterable[str] = (), **fields: Any
) -> Json:
    """A claim with the status that a scheduler would write. `fields` go into each result."""
    results = [
        {"request": "r0", "driver": driver, "pool": pool, "device": each, **fields} for each in devices
    ]
    users = [{"resource": "pods", "name": each, "uid": f"uid-{each}"} for each in pods]
    return manifest | {"status": {"allocation": {"devices": {"results": results}}, "reservedFor": users}}


def claim_pod(namespace: str, name: str, claim_name: str = "", template: str = "", **spec: Any) -> Json:
    """A pod that uses a template, or a claim: unless told, the one that has the pod's name."""
    source = (
        {"resourceClaimTemplateName": template} if template else {"resourceClaimName": claim_name or name}
    )
    containers = [container(resources={"claims": [{"name": "gpu"}]})]
    return pod(
        namespace, name=name, containers=containers, resourceClaims=[{"name": "gpu", **source}], **spec
    )


def taint_rule(name: str, effect: str = "NoSchedule", **selector: Any) -> Json:
    return {
        "apiVersion": "resource.k8s.io/v1alpha3",
        "kind": "DeviceTaintRule",
        "metadata": {"name": name},
        "spec": {"deviceSelector": selector, "taint": taint(effect=effect)},
    }


def with_counters_apart(manifests: Sequence[Json]) -> list[Json]:
    """From Kubernetes 1.35 a slice holds devices or counters, so one that has both becomes two.

    A pool's slices must be given together, because each says how many there are.
    """

    def pool(spec: Json) -> tuple[str, str]:
        return spec["driver"], spec["pool"]["name"]

    def has_both(manifest: Json) -> bool:
        return {"devices", "sharedCounters"} <= set(manifest.get("spec", ()))

    added = Counter(pool(each["spec"]) for each in manifests if has_both(each))
    shaped = []
    for each in copy.deepcopy(manifests):
        if each["kind"] == "ResourceSlice":
            each["spec"]["pool"]["resourceSliceCount"] += added[pool(each["spec"])]
        if has_both(each):
            counters = {key: value for key, value in each["spec"].items() if key != "devices"}
            shaped.append(
                each | {"metadata": {"name": f"{each['metadata']['name']}-counters"}, "spec": counters}
            )
            del each["spec"]["sharedCounters"]
        shaped.append(each)
    return shaped


def in_version(manifest: Json, api_version: str | None) -> Json:
    """The manifest in `cluster.dra_version`. Any that is not resource.k8s.io/v1 comes back as it is."""
    if manifest["apiVersion"] != V1 or not api_version:
        return manifest
    rewritten: Json = copy.deepcopy(manifest) | {"apiVersion": api_version}
    if api_version.endswith("/v1beta1"):
        spec = rewritten["spec"].get("spec", rewritten["spec"])
        if manifest["kind"] == "ResourceSlice":
            spec["devices"] = [{"name": each.pop("name"), "basic": each} for each in spec["devices"]]
        elif manifest["kind"] != "DeviceClass":
            for each in spec["devices"]["requests"]:
                each.update(each.pop("exactly", {}))
    return rewritten
