"""Objects with extreme values, which Kubernetes accepts. Each pod and claim has a name of its own to be counted by."""

import json

from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from tests.support.accounts import tenant

# A pod keeps to one family, because Kubernetes itself misprints some sums of several.
COUNTS = (
    ("0", "1", "+2", "3.", "007", "4000m", "0.9999", "2k", "1E", "9223372036854775807", str(2**100)),
    ("1Ki", "1.5Ki", "3Gi", "1Pi"),
    ("1e0", "1E3", "20e-1", "1e4294967297", "1e102", "12e150"),
)
AMOUNTS = ("0", "1n", "1e-400", ".5", "99Ei", "1000E", "1e102", "1e999", "9" * 5000, "0." + "3" * 200)
TIMES = (
    "0000-01-01T00:00:00+23:00",
    "0000-06-01T00:00:00Z",
    "1970-01-01T00:00:00Z",
    "9999-12-31T23:59:59-23:00",
)
MOST_INT32, MOST_INT64 = 2**31 - 1, 2**63 - 1


def editor(world, namespace):
    return tenant(world, namespace, "editor", "edit")


def managed_fields(time, fields=None):
    entry = {
        "manager": "me",
        "operation": "Update",
        "apiVersion": "v1",
        "subresource": "status",
        "time": time,
    }
    return [entry | {"fieldsType": "FieldsV1", "fieldsV1": fields or {"f:status": {"f:phase": {}}}}]


def pod(random, namespace, name, resource):
    counts = random.choice(COUNTS)

    def container(name, **fields):
        limits = {resource: random.choice(counts)} if random.random() < 0.8 else {}
        limits |= {each: random.choice(AMOUNTS) for each in ("cpu", "memory") if random.random() < 0.2}
        return objects.container(limits, name, **fields)

    sidecar = {"restartPolicy": "Always"}
    elsewhere = {"topologyKey": "zone", "namespaceSelector": {}}
    options = {
        "initContainers": [
            container(f"i{n}", **random.choice([{}, sidecar])) for n in range(random.randint(1, 4))
        ],
        "activeDeadlineSeconds": random.choice([1, MOST_INT32]),
        "terminationGracePeriodSeconds": random.choice([-1, 9999999999, MOST_INT64]),
        "resources": random.choice([{}, {"limits": {"cpu": "1e6000"}}, {"requests": {"memory": "1e6000"}}]),
        "runtimeClassName": "costly",
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [elsewhere]}},
        "tolerations": [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": -MOST_INT64}],
        "nodeSelector": None,
    }
    spec = {field: value for field, value in options.items() if random.random() < 0.4}
    containers = [container(f"c{n}") for n in range(random.randint(1, 3))]
    made = objects.pod(namespace, name=name, containers=containers, **spec)
    made["metadata"] |= {
        "managedFields": managed_fields(random.choice(TIMES)),
        "ownerReferences": [{"apiVersion": "example.com/v1", "kind": "Job", "name": "..", "uid": "?"}],
    }
    return made


def claim(random, namespace, name, device_class):
    def request():
        count, capacity = random.choice([None, 1, 33, MOST_INT32, MOST_INT64]), random.choice(AMOUNTS)
        return devices.request(device_class, count, capacity={"memory": capacity})

    requests = [random.choice([request(), [request(), request()]]) for _ in range(random.randint(0, 3))]
    made = devices.claim(namespace, name, *requests or [request()])
    made["metadata"]["managedFields"] = managed_fields(random.choice(TIMES))
    return made


def node(random, name):
    offers = {
        objects.GPU: random.choice(random.choice(COUNTS)),
        objects.mig("1g.10gb"): random.choice(random.choice(COUNTS)),
        "cpu": random.choice(AMOUNTS),
        "memory": random.choice(AMOUNTS),
    }
    numbers = ("0", "1", "7", "999983", "9" * 63, "1e102")
    labels = {f"{objects.GPU}.{each}": random.choice(numbers) for each in ("count", "replicas", "memory")}
    return objects.node(name, offers, labels | {f"{objects.GPU}.product": objects.A100})


def create_verbatim(world, manifest, text):
    """With `text` in place of the word VERBATIM. Python could neither write nor read it. Returns its path."""
    body = json.dumps(manifest).replace('"VERBATIM"', text)
    world.cluster.kubectl("create", "--raw", path_of(manifest, named=False), "-f", "-", stdin=body)
    return path_of(manifest)
