"""What an earlier release stored is served by this one, with no moment unlimited.

Each folder of tests/released holds a release's install, and objects as its operator left them.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from gpuquota.guards.policies import guards
from gpuquota.install.bundle import foundation
from gpuquota.install.crds import crds
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod
from gpuquota.sandbox.operator import install
from gpuquota.sandbox.processes import wait_for
from tests.support.history import History, loosened

RELEASES = sorted(path.parent for path in Path(__file__).parent.parent.glob("released/*/stored.yaml"))
SERVERS_OWN = ("uid", "resourceVersion", "creationTimestamp", "generation")


def restore(world, release):
    """Returns the policies and the quotas."""
    released = json.loads((release / "install.json").read_text())
    world.api.apply(*released)
    for path in set(map(path_of, [*guards(), *crds()])) - set(map(path_of, released)):
        world.api.delete(path)
    stored, uids, namespaces = list(yaml.safe_load_all((release / "stored.yaml").read_text())), {}, {}
    for each in stored:
        metadata = each["metadata"] = {
            key: value for key, value in each["metadata"].items() if key not in SERVERS_OWN
        }
        if each["kind"] == "ResourceQuota":
            metadata["namespace"] = namespaces[metadata["namespace"]]
            metadata["ownerReferences"][0]["uid"] = uids[metadata["ownerReferences"][0]["name"]]
        elif each["kind"] == "GPUQuotaPolicy":
            for name in each["spec"]["namespaces"]:
                namespaces[name] = world.namespace()
            each["spec"]["namespaces"] = [namespaces[name] for name in each["spec"]["namespaces"]]
        uids[metadata["name"]] = world.api.create(each)["metadata"]["uid"]
        if each["apiVersion"] != "v1":
            world.api.patch(path_of(each) + "/status", {"status": each["status"]})
    policies, quotas = (
        [each for each in stored if each["kind"] == kind] for kind in ("GPUQuotaPolicy", "ResourceQuota")
    )
    wait_for(
        "the quotas to sync",
        lambda: all(world.api.get(path_of(each))["status"].get("used") for each in quotas),
    )
    return policies, quotas


def too_much(namespace):
    """Every stored quota has room for two cards. Only the guards refuse these: the keys alone would not."""
    return [pod(namespace, {GPU: 2, mig("3g.40gb"): 1}), pod(namespace, {mig("9g.9gb"): 1})]


@contextmanager
def asking_for_too_much(world, namespaces):
    pods, done = [each for name in namespaces for each in too_much(name)], threading.Event()

    def ask():
        answers = []
        while not done.wait(0.1):
            answers += [world.api.try_create(each).status for each in pods]
        return answers

    def refused_in_a_dry_run(each):
        return world.api.dry_run(each).status == 403

    wait_for(
        "the release's guards to load",
        lambda: all(refused_in_a_dry_run(too_much(name)[1]) for name in namespaces),
    )
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield
        finally:
            done.set()
    assert set(asking.result()) - {409} == {
        403
    }  # the first release's guards leave some to a write that can conflict


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
@pytest.mark.parametrize("first", ["guards", "operator"])
def test_stored_objects_are_served_in_either_order_of_upgrade(world, release, first):
    policies, quotas = restore(world, release)
    names, namespaces = (
        [each["metadata"]["name"] for each in policies],
        [each["metadata"]["namespace"] for each in quotas],
    )

    try:
        with History(world.api) as history, asking_for_too_much(world, namespaces):
            if first == "guards":
                world.api.apply(*foundation())
                world.start_operator()
            else:
                world.start_operator(wait=False)
                for name in names:
                    assert world.wait_condition(name, "Enforced", "False")["reason"].startswith("Guard")
                world.api.apply(*foundation())
            for name in names:
                world.wait_condition(name, "Enforced", "True")
            wait_for(
                "the team to have a new leader",
                lambda: any(each["type"] == "MODIFIED" for each in history.events),
            )
            history.catch_up()
    finally:
        install(world.cluster)

    assert history.lost() == []
    for before, after in (step for name in namespaces for step in history.steps(name)):
        assert "gpuquota.dev/budgets" not in before["metadata"]["annotations"] or not list(
            loosened(before, after)
        )
    for each in policies:
        assert world.api.get(path_of(each))["spec"] == each["spec"]
    for each in quotas:
        assert world.api.get(path_of(each))["spec"] == each["spec"]
        assert world.admit(pod(each["metadata"]["namespace"], {GPU: 2}))
    assert any(
        each.get("name") == mig("2g.20gb") and "absentSince" in each for each in world.report()["resources"]
    )
