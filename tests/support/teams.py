"""The team `research`, and what must always be true of its allowances."""

from contextlib import contextmanager

from gpuquota.sandbox.api import path_of
from tests.support.history import bounds, is_charge, used

TEAM = {"namespaceSelector": {"matchLabels": {"team": "research"}}}


def team_of(world, size):
    return [world.namespace({"team": "research"}) for _ in range(size)]


@contextmanager
def high_priority(world):
    """The name of a PriorityClass."""
    head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    stored = world.api.create(head | {"metadata": {"generateName": "high-"}, "value": 1000})
    try:
        yield stored["metadata"]["name"]
    finally:
        world.api.delete(path_of(stored))


def allowance(world, namespace):
    return bounds(world.quota(namespace, "research"))["compute"][0]


def assert_always_within(history, budget):
    """Replays every revision of every quota, in the order that etcd stored them. Returns how many charges."""
    history.catch_up()
    current, charges = {}, 0
    for event in history.events:
        quota = event["object"]
        before = current.pop(quota["metadata"]["namespace"], None)
        if event["type"] == "DELETED":
            continue
        current[quota["metadata"]["namespace"]] = quota
        charged = bool(before) and is_charge(before, quota)
        charges += charged
        for dimension, (limit, weights) in bounds(quota).items():
            assert sum(bounds(each)[dimension][0] for each in current.values()) <= budget
            if charged:
                assert sum(weight * used(quota).get(key, 0) for key, weight in weights.items()) <= limit
    return charges
