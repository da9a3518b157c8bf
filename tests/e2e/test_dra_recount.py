"""gpuquota's count against the quota controller's, over seeded mixes of pods and claims.

With UPDATE_GOLDEN=1 the cases are recorded for tests/unit/test_claims_by_version.py, which needs no such cluster.
"""

import json
import os
import random

from gpuquota.model.names import CLASS_RESOURCE_PREFIX, class_key, resource_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import EXAMPLE, NVIDIA, claim, device_class, request, resource_slice
from gpuquota.sandbox.objects import GPU, container
from gpuquota.sandbox.processes import wait_for
from tests.support.dra import Dra
from tests.support.recounts import RECORDED, our_count

MIXES = 12
# Two classes have one name, which a device plugin offers too. A third has its own, and the last has none.
OTHER, TWIN, NAMELESS = "example.com/gpu", "twin.example.com", "nameless.example.com"
CLASSES = [
    device_class(NVIDIA, extended_resource=GPU),
    device_class(TWIN, devices.selects(NVIDIA), extended_resource=GPU),
    device_class(EXAMPLE, extended_resource=OTHER),
    device_class(NAMELESS, devices.selects(EXAMPLE)),
]
NAMES = [each["metadata"]["name"] for each in CLASSES]
IMPLICIT = [CLASS_RESOURCE_PREFIX + each for each in NAMES]
KEYS = [*map(class_key, NAMES), *map(resource_key, (GPU, OTHER, *IMPLICIT))]
BY_THE_SCHEDULER = "resource.kubernetes.io/extended-resource-claim"


def random_pod(rng, namespace, name, serves_implicit_names):
    """And whether it will be bound."""
    where = rng.choice(["dra", "dra", "dra", "plugin", "nowhere"])
    choices = [GPU] if where == "plugin" else [GPU, GPU, OTHER, IMPLICIT[0], IMPLICIT[3]]

    def some(prefix, counts, **fields):
        asks = ({rng.choice(choices): rng.randint(1, 2)} for _ in range(rng.choice(counts)))
        return [container(each, f"{prefix}{index}", **fields) for index, each in enumerate(asks)]

    main = some("main", [1, 1, 2])
    init = some("side", [0, 0, 0, 1], restartPolicy="Always") + some("init", [0, 0, 1])
    if not serves_implicit_names and CLASS_RESOURCE_PREFIX in str([main, init]):
        where = "nowhere"
    spec = {"containers": main, "initContainers": init, "nodeSelector": {"place": where}}
    return objects.pod(namespace, name=name, **spec), where != "nowhere"


def random_claim(rng, namespace, name):
    # Given two classes of one name in a claim, Kubernetes charges the name for either, at random.
    classes = [rng.choice([NVIDIA, TWIN]), EXAMPLE, NAMELESS]

    def one():
        return request(rng.choice(classes), rng.choice([1, 1, 2, 3, 5, None]))

    requests = ([one(), one()] if rng.random() < 0.3 else one() for _ in range(rng.choice([1, 1, 2])))
    return claim(namespace, name, *requests)


def lookalike(rng, pod):
    """A tenant's claim that has all or some of the marks of the scheduler's."""
    metadata, (annotation, controller) = (
        pod["metadata"],
        rng.choice([("true", True), ("true", False), ("no", True)]),
    )
    made = random_claim(rng, metadata["namespace"], f"{metadata['name']}-lookalike")
    owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    made["metadata"] |= {
        "annotations": {BY_THE_SCHEDULER: annotation},
        "ownerReferences": [owner | {"controller": controller}],
    }
    return made


def fill(world, namespace, rng):
    api, newer = world.api, world.cluster.release >= (1, 35)
    planned = [random_pod(rng, namespace, f"p{index}", newer) for index in range(rng.randint(3, 5))]
    pods = [(api.create(manifest), runs) for manifest, runs in planned]
    for index in range(rng.randint(1, 3)):
        api.create(random_claim(rng, namespace, f"c{index}"))
    for pod, runs in pods:
        path = path_of(pod)
        if runs:
            wait_for(f"{path} to be bound", lambda path=path: api.get(path)["spec"].get("nodeName"))
        if rng.random() < 0.4:
            api.create(lookalike(rng, pod))
        if rng.random() < 0.15:
            api.patch(f"{path}/status", {"status": {"phase": "Succeeded"}})


def slim(kind, item):
    """What a count can depend on."""
    kept = ("name", "namespace", "uid", "creationTimestamp", "annotations", "ownerReferences")
    metadata = {key: item["metadata"][key] for key in kept if key in item["metadata"]}
    if kind == "ResourceClaim":
        return {"apiVersion": devices.V1, "kind": kind, "metadata": metadata, "spec": item["spec"]}
    spec = {
        role: [
            {key: each[key] for key in ("name", "resources", "restartPolicy") if key in each}
            for each in found
        ]
        for role in ("containers", "initContainers")
        if (found := item["spec"].get(role))
    }
    status = {
        key: value for key, value in item["status"].items() if key in ("phase", "extendedResourceClaimStatus")
    }
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec, "status": status}


def settled_case(world, namespace):
    """Each try has a new quota, which the controller counts from nothing. Its caches may lag, so it may take two."""
    case = {}

    def agrees():
        claims = world.api.items(f"/apis/{devices.V1}/namespaces/{namespace}/resourceclaims")
        held = [
            *(slim("Pod", each) for each in world.pods(namespace)),
            *(slim("ResourceClaim", each) for each in claims),
        ]
        quota = world.plain_quota(namespace, "recount", dict.fromkeys(KEYS, 9999))
        case.update(used=world.api.get(quota)["status"]["used"], objects=held)
        world.api.delete(quota)
        case["ours"] = our_count([*CLASSES, *held], world.cluster.release, case["used"])
        return case["ours"] == case["used"]

    try:
        wait_for("the two counts to agree", agrees, every=0.5)
    except Exception as error:
        error.add_note(json.dumps(case))
        raise
    return {"used": case["used"], "objects": case["objects"]}


def test_every_key_is_counted_as_kubernetes_recounts_it(world, version):
    nodes = [f"dra-{index}" for index in range(4)]
    cards = [devices.device(f"d{index}") for index in range(64)]
    slices = (resource_slice(node, cards, driver=driver) for node in nodes for driver in (NVIDIA, EXAMPLE))
    Dra(world).publish(*CLASSES, *slices)
    world.api.apply(objects.node("plugin", {GPU: 999}, {"place": "plugin"}))
    world.api.apply(*(objects.node(each, labels={"place": "dra"}) for each in nodes))
    namespaces = [world.namespace() for _ in range(MIXES)]
    for seed, namespace in enumerate(namespaces):
        fill(world, namespace, random.Random(seed))

    cases = [settled_case(world, each) for each in namespaces]

    counted = set(KEYS) - (set(map(resource_key, IMPLICIT)) if version == "1.34" else set())
    assert all(each["used"].keys() == counted for each in cases)
    assert sum("extendedResourceClaimStatus" in str(each) for each in cases) >= MIXES // 3
    if os.environ.get("UPDATE_GOLDEN"):
        RECORDED.mkdir(exist_ok=True)
        lines = (json.dumps(each, separators=(",", ":")) for each in (CLASSES, *cases))
        (RECORDED / f"{version}.jsonl").write_text("".join(f"{each}\n" for each in lines))


def test_why_says_of_a_new_claim_what_the_api_server_answers(world, version):
    Dra(world).publish(CLASSES[0], resource_slice("dra", devices.whole_gpus(8)))
    team, is_refused = world.namespace(), version != "1.34"
    world.plain_quota(team, "plain", {resource_key(GPU): 1})
    two = claim(team, "two", request(NVIDIA, 2))
    wait_for("admission's caches", lambda: world.api.dry_run(two).ok != is_refused)

    why = world.cli("why", "claim/two", "-f", "-", "--against=cluster", stdin=json.dumps(two))

    assert (why.returncode, "would be refused" in why.stdout) == (is_refused, is_refused), why.stdout
