"""MIG's rules, written down apart from the product's; and builders for `gpuquota layout`'s input."""

import itertools
import json
from functools import cache

import yaml
from click.testing import CliRunner

from gpuquota.cli.main import cli
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU, mig

# Each profile's memory slices and starts, as `nvidia-smi mig -lgipp` prints them.
SEVEN_SLICES = [(1, "0123456"), (2, "0246"), (2, "024"), (4, "04"), (4, "0"), (8, "0")]
A100 = dict(zip(["1g.5gb", "1g.10gb", "2g.10gb", "3g.20gb", "4g.20gb", "7g.40gb"], SEVEN_SLICES, strict=True))
A30 = {"1g.6gb": (1, "0123"), "2g.12gb": (2, "02"), "4g.24gb": (4, "0")}
RULES = {"NVIDIA-A100-SXM4-40GB": A100, "NVIDIA-A30": A30}


def is_legal(card, rules=A100):
    """Whether each instance can be given a start, with no slice used twice."""
    if not card.keys() <= rules.keys() or sum(rules[p][0] * n for p, n in card.items()) > 8:
        return False
    for starts in itertools.product(*(itertools.combinations(rules[p][1], n) for p, n in card.items())):
        slices = [
            int(s) + i for p, own in zip(card, starts, strict=True) for s in own for i in range(rules[p][0])
        ]
        if len(slices) == len(set(slices)):
            return True
    return False


@cache
def legal_cards(product):
    """With MIG on."""
    rules = RULES[product]
    counts = itertools.product(*(range(len(starts) + 1) for _, starts in rules.values()))
    cards = ({profile: n for profile, n in zip(rules, each, strict=True) if n} for each in counts)
    return [each for each in cards if each and is_legal(each, rules)]


@cache
def full_cards(product):
    legal = legal_cards(product)
    return [
        a for a in legal if not any(a != b and all(b.get(p, 0) >= n for p, n in a.items()) for b in legal)
    ]


def gpu_pod(name, profile, count=1, node="", cpu=0, namespace="ml", owner=None, labels=None, said="", **spec):
    """Running if it has a node, else pending. The profile `gpu` is nvidia.com/gpu, and None is no GPU."""
    limits = {GPU if profile == "gpu" else mig(profile): count} if profile else {}
    pod = objects.pod(namespace, limits | ({"cpu": cpu} if cpu else {}), name, **spec)
    pod["metadata"] |= {"labels": labels or {}}
    if owner:
        kind, _, owner_name = owner.partition("/")
        pod["metadata"]["ownerReferences"] = [{"kind": kind, "name": owner_name, "controller": True}]
    if node:
        pod["spec"]["nodeName"] = node
    condition = {"type": "PodScheduled", "status": str(bool(node)), "message": said}
    return pod | {"status": {"phase": "Running" if node else "Pending", "conditions": [condition]}}


def gpu_pods(number, prefix, *args, **fields):
    return [gpu_pod(f"{prefix}-{index}", *args, **fields) for index in range(number)]


def run(command, items, *flags):
    """In this process, which is quicker. KUBECONFIG points nowhere."""
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(items)})
    env = {"KUBECONFIG": "/dev/null.none", "COLUMNS": "100"}
    return CliRunner().invoke(cli, [command, "-f", "-", *map(str, flags)], text, env, catch_exceptions=False)


def layout(items, *flags):
    # With the default limit, a slow machine would stop at a worse layout.
    done = run("layout", items, "-o", "json", "--time-limit", "10m", *flags)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def cards_by_node(data):
    return {each["node"]: each["cards"] for each in data["changes"]}


def generated_layouts(node, namespace, profiles):
    """The ConfigMap in which a node's MIG manager records what it has generated: a layout for each profile."""
    layouts = {
        f"all-{name}": [{"devices": "all", "mig-enabled": True, "mig-devices": {name: count}}]
        for name, count in profiles.items()
    }
    labels = {"app.kubernetes.io/component": "nvidia-mig-manager", "nvidia.com/node-name": node}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": f"{node}-mig-config", "namespace": namespace, "labels": labels},
        "data": {"config.yaml": yaml.safe_dump({"version": "v1", "mig-configs": layouts})},
    }
