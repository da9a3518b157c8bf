"""Objects of the size that real ones have, to fill a control plane with."""

from concurrent.futures import ThreadPoolExecutor

from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of

# For each namespace.
NODES, CLAIMS, PODS = 5, 10, 30
LABELS = {"tier": "research"}
PROFILES = {"1g.10gb": 14, "2g.20gb": 6, "3g.40gb": 8}


def node(index):
    name = f"node-{index}"
    made = objects.mig_node(name, PROFILES) if index % 2 else objects.whole_node(name)
    made["metadata"]["labels"] |= {f"feature.node.kubernetes.io/cpu-cpuid.FLAG{n}": "true" for n in range(60)}
    made["metadata"]["labels"]["nvidia.com/gfd.timestamp"] = str(1_700_000_000 + index)
    made["status"]["images"] = [
        {"names": [f"images.invalid/team/model-{n}@sha256:{n:064x}"], "sizeBytes": 10**9} for n in range(25)
    ]
    return made


def pod(namespace, index, on):
    """Every one asks for a GPU, which is the worst case for the operator."""
    name = objects.mig("1g.10gb") if index % 2 else objects.GPU
    main = objects.container(
        {name: 1, "cpu": 1 + index % 4, "memory": f"{4 + index % 8}Gi"},
        env=[{"name": f"SETTING_{n}", "value": f"value-{index}-{n:032x}"} for n in range(30)],
        volumeMounts=[{"name": f"data-{n}", "mountPath": f"/data/{n}"} for n in range(4)],
    )
    volumes = [{"name": f"data-{n}", "emptyDir": {}} for n in range(4)]
    sidecar = objects.container({"cpu": "100m", "memory": "64Mi"}, "logs")
    made = objects.pod(
        namespace, name=f"trainer-{index}", containers=[main, sidecar], volumes=volumes, nodeName=on
    )
    made["metadata"]["labels"] = {"app": "trainer", "run": f"{namespace}-{index}"}
    return made


def fill(api, numbers):
    """A namespace for each number, with its share of the nodes, one DRA pool, and its claims and pods."""

    def one(number):
        namespace, host = f"team-{number}", f"node-{number * NODES}"
        api.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": LABELS}}
        )
        for index in range(NODES):
            api.create(node(number * NODES + index))
        api.create(devices.resource_slice(host, devices.whole_gpus(CLAIMS + 2, host)))
        uids = [
            api.create(pod(namespace, index, f"node-{number * NODES + index % NODES}"))["metadata"]["uid"]
            for index in range(PODS)
        ]
        for index in range(CLAIMS):
            claim = api.create(devices.claim(namespace, f"claim-{index}"))
            result = {"request": "r0", "driver": devices.NVIDIA, "pool": host, "device": f"gpu-{index}"}
            holder = {"resource": "pods", "name": f"trainer-{index}", "uid": uids[index]}
            status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [holder]}
            api.patch(path_of(claim) + "/status", {"status": status})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(one, numbers))
