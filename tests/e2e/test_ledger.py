"""The ledger and `gpuquota report`, with a real scheduler, real rights and an operator that is killed."""

import json
import signal

import pytest

from gpuquota.model.meta import parse_time
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import A100, GPU, mig, pod
from gpuquota.sandbox.processes import wait_for
from tests.support.cli import gpuquota
from tests.support.dra import Dra
from tests.support.drill import SHORT_LEASE
from tests.support.world import LEASE, LEDGER, POLICIES

H100 = "NVIDIA-H100-PCIe"
RECENT = ("--since=1h", "-o", "json")


def report(world, *flags, kubeconfig=None):
    done = gpuquota("report", *RECENT, *flags, "--kubeconfig", kubeconfig or world.cluster.kubeconfig)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def seconds(data, **wanted):
    rows = (row for row in data["rows"] if wanted.items() <= row.items())
    return round(sum(row["heldGPUHours"] for row in rows) * 3600, 1)


def bound(world, manifest):
    """The pod's path, and when it was bound."""
    path = path_of(world.admit(manifest))

    def scheduled():
        conditions = world.api.get(path)["status"].get("conditions", ())
        return next((each["lastTransitionTime"] for each in conditions if each["status"] == "True"), None)

    return path, parse_time(wait_for("the scheduler", scheduled))


def delete(world, path):
    return parse_time(world.api.request("DELETE", path).expect_ok()["metadata"]["deletionTimestamp"])


def wait_for_the_ledger(world, moment):
    def through():
        word = world.api.get(LEASE)["metadata"].get("annotations", {}).get("gpuquota.dev/ledger", "0")
        return int(word.split()[-1])

    wait_for("the ledger to get that far", lambda: through() > moment)


def viewer(world, namespace):
    api = world.api
    metadata = {"name": "alice", "namespace": namespace}
    api.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    account = f"--serviceaccount={namespace}:alice"
    world.cluster.kubectl("-n", namespace, "create", "rolebinding", "alice", "--clusterrole=view", account)
    return world.cluster.write_kubeconfig("alice", world.cluster.token_for(namespace, "alice"))


@pytest.mark.loopback
def test_hours_are_metered_to_the_second_and_outlive_a_crash_a_restore_and_their_policy(world, tmp_path):
    api, dra, ours, theirs = world.api, Dra(world), world.namespace(), world.namespace()
    api.apply(objects.whole_node("whole", product=H100), objects.mig_node("mig", {"3g.40gb": 2}))
    dra.publish(
        *devices.nvidia_classes(), devices.resource_slice("dra", devices.whole_gpus(1, "dra", "NVIDIA L4"))
    )
    operator = world.start_operator(SHORT_LEASE)
    world.enforce("research", ours, theirs, gpus=8)
    tenant = viewer(world, ours)
    wait_for_the_ledger(world, 0)
    at_first = report(world)["unmeteredSeconds"]  # the policy can be a second older than the leader

    api.create(pod(ours, {GPU: 1}, nodeSelector={"no": "where"}))
    short, short_start = bound(world, pod(ours, {GPU: 2}))
    half, half_start = bound(world, pod(theirs, {mig("3g.40gb"): 1}))
    claim = devices.claim(theirs, "one", devices.request())
    dra.allocate(claim)
    wait_for_the_ledger(world, short_start + 1)
    short_seconds = 2 * (delete(world, short) - short_start)
    dra.withdraw(claim)
    wait_for("the claim to go", lambda: api.find(path_of(dra.versioned(claim))) is None)
    wait_for_the_ledger(world, parse_time(api.get(LEASE)["spec"]["renewTime"]) + 1)
    data = report(world, "--price=H100=3600")
    assert (seconds(data, namespace=ours), data["unmeteredSeconds"]) == (short_seconds, at_first)
    assert seconds(data, model=A100) == (parse_time(data["meteredThrough"]) - half_start) / 2
    claim_seconds = seconds(data, model="NVIDIA-L4")
    assert claim_seconds > 0
    assert [row["cost"] for row in data["rows"] if row["model"] == H100] == [short_seconds]

    wait_for("the statement", lambda: seconds(report(world, "-n", ours, kubeconfig=tenant)) == short_seconds)
    refused = gpuquota("report", "-n", theirs, "--kubeconfig", tenant)
    assert (refused.returncode, refused.stdout) == (2, "") and "no right" in refused.stderr

    # With the operator dead, a pod comes and goes unseen, and the ledger goes through a backup.
    operator.send(signal.SIGKILL)
    operator.stop(grace=0)
    unseen, unseen_start = bound(world, pod(ours, {GPU: 1}))
    wait_for("the report to tell", lambda: report(world)["unmeteredSeconds"] > at_first)
    unseen_end = delete(world, unseen)
    backup = [
        {key: each[key] for key in ("apiVersion", "kind", "spec")}
        | {"metadata": {"name": each["metadata"]["name"]}}
        for each in api.items(LEDGER)
    ]
    api.delete(LEDGER)
    api.apply(*backup)
    operator = world.start_operator(SHORT_LEASE)
    wait_for_the_ledger(world, unseen_end)
    half_end = delete(world, half)
    wait_for_the_ledger(world, half_end)
    api.delete(f"{POLICIES}/research")
    api.delete(f"/api/v1/namespaces/{theirs}")
    operator.stop()

    data = report(world)
    gaps = [(parse_time(each["since"]), parse_time(each["until"])) for each in data["unmetered"]]
    assert any(since <= unseen_start and unseen_end <= until for since, until in gaps)
    expected = {H100: short_seconds, A100: (half_end - half_start) / 2, "NVIDIA-L4": claim_seconds}
    assert {model: seconds(data, model=model, policy="research") for model in expected} == expected
    dump = tmp_path / "ledger.yaml"
    dump.write_text(world.cluster.kubectl("get", "gpuledgers", "-o", "yaml"))
    assert json.loads(gpuquota("report", "-f", dump, *RECENT).stdout)["rows"] == data["rows"]
