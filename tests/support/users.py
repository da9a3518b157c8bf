"""A hub's users, and the figures that the operator would write for them."""

from gpuquota.cluster import kinds
from gpuquota.model.meta import format_time
from gpuquota.sandbox.devices import nvidia_classes, resource_slice, whole_gpus
from gpuquota.sandbox.hub import USERNAME
from gpuquota.sandbox.objects import mig, mig_node, node, policy, whole_node
from gpuquota.users.figures import PolicyUsers
from gpuquota.users.rules import UserRules
from tests.support.snapshots import rendered

NOW = 1_798_761_600  # 2027-01-01, when tests/support/cel.py creates pods
SLICE, HALF = mig("1g.10gb"), mig("3g.40gb")
NODES = (whole_node("whole"), mig_node("mig", {"1g.10gb": 56, "3g.40gb": 4}))
DEVICES = (node("dra"), *nvidia_classes(), resource_slice("dra", whole_gpus(4)))


def hub_policy(*namespaces, name="class", spec=None, **limits):
    return policy(name, *namespaces, **{"gpus": 16, "perUser": {"label": USERNAME, **limits}} | (spec or {}))


def of_user(manifest, user):
    return manifest | {"metadata": manifest["metadata"] | {"labels": {USERNAME: user}}}


def rules(spec=None, **limits):
    return UserRules.of_policy(rendered(hub_policy("a", spec=spec, **limits), *NODES, *DEVICES), 40960)


def record(manifest):
    return kinds.kind_of(manifest["apiVersion"], manifest["kind"]).parse(manifest)


def put(users, *manifests):
    for each in map(record, manifests):
        key, holdings = (each.meta.namespace, each.meta.name), users.holdings
        if each.meta.kind == "Pod":
            users.update(holdings.set_pod(*key, each, NOW))
        else:
            users.update(holdings.set_claim(each.meta.kind != "ResourceClaim", *key, each))
    return users


def figures(*manifests, spec=None, **limits):
    return put(PolicyUsers(rules(spec, **limits)), *manifests)


def stored(users, namespace="a", until=NOW + 20):
    spec = users.spec(namespace) | {"heldUntil": format_time(until)}
    return {"metadata": users.metadata(namespace), "spec": spec}
