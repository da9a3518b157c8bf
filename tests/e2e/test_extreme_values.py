"""Whatever the API server stores is read, costs what Kubernetes charges, and upsets nothing."""

import asyncio
import json
from random import Random

import pytest

from gpuquota.budget.charges import Holders, total
from gpuquota.cluster import kinds
from gpuquota.cluster.client import Client
from gpuquota.cluster.live import read_cluster
from gpuquota.cluster.parse.core import MOST_ON_A_NODE
from gpuquota.cluster.parse.fields import amounts
from gpuquota.model.names import class_key
from gpuquota.sandbox import devices
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import (
    GPU,
    container,
    deployment,
    job,
    mig,
    mig_node,
    pod,
    policy,
    quota,
    whole_node,
)
from gpuquota.sandbox.processes import wait_for
from tests.support import extremes
from tests.support.extremes import MOST_INT32, MOST_INT64, editor
from tests.support.people import data

GPU_KEY = f"requests.{GPU}"
SCOPES = ("BestEffort", "NotBestEffort", "Terminating", "NotTerminating", "CrossNamespacePodAffinity")


def read(world):
    async def run():
        async with Client(str(world.cluster.kubeconfig)) as client:
            return await read_cluster(client, (kinds.POD, kinds.CLAIM, kinds.QUOTA, kinds.NODE))

    snapshot = asyncio.run(run())
    assert (snapshot.problems, snapshot.unread) == ((), {})
    return snapshot


def used(world, namespace, name):
    return world.quota(namespace, name)["status"]["used"][GPU_KEY]


@pytest.fixture
def runtime_class(world):
    """Call it with the overhead of the RuntimeClass `costly`."""
    manifest = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "costly"}}
    yield lambda overhead: world.api.apply(manifest | {"handler": "x", "overhead": {"podFixed": overhead}})
    world.api.delete(path_of(manifest))


def test_a_pod_with_an_absurd_cpu_limit_stays_charged(world):
    homes = {name: world.namespace() for name in ("plain", "strict", "team")}
    witness = world.namespace()
    world.api.apply(whole_node("whole", 64))
    world.start_operator()
    world.enforce("plain", homes["plain"], witness, gpus=2)
    world.enforce("strict", homes["strict"], gpus=2, strict=True)
    world.enforce("team", homes["team"], sharedGPUs=2)
    odd = container() | {"resources": {"limits": {GPU: "2", "cpu": "1e102"}, "requests": {"cpu": "1"}}}
    tenants = {home: editor(world, home) for home in homes.values()}
    for home, tenant in tenants.items():
        tenant.create(pod(home, containers=[odd]))

    # A name that is taken leaves a charge for no pod. Once that is taken back, the earlier ones would have been.
    world.api.create(pod(witness, name="taken"))
    assert world.api.try_create(pod(witness, {GPU: 1}, "taken")).status == 409
    wait_for("the false charge to go", lambda: used(world, witness, "plain") == "0")

    for name, home in homes.items():
        assert "exceeded quota" in tenants[home].try_create(pod(home, containers=[odd])).message
        assert (world.status(name)["used"], world.condition(name, "Enforced")["status"]) == ("2", "True")

    def billed():
        rows = data(world.cli, "report", "--by", "namespace")["rows"]
        return {row["namespace"] for row in rows if row["gpuHours"]} == set(tenants)

    wait_for("their hours", billed)


@pytest.mark.kubernetes("1.30", "1.34")
def test_extreme_objects_are_read_and_cost_what_kubernetes_charges(world, runtime_class):
    random, home, elsewhere = Random(21), world.namespace(), world.namespace()
    resources = [f"example.com/r{number}" for number in range(80)]
    classes = [f"c{number}.example.com" for number in range(20 if world.cluster.dra_version else 0)]
    runtime_class({**dict.fromkeys(resources[::8], "3"), "cpu": "1e102"})
    tenant = editor(world, home)
    for number, resource in enumerate(resources):
        tenant.create(extremes.pod(random, home, f"p{number}", resource))
    for number, name in enumerate(classes):
        tenant.create(extremes.claim(random, home, f"c{number}", name))
    nodes = [extremes.node(random, f"n{number}") for number in range(10)]
    world.api.apply(*nodes)
    spellings = dict(zip((f"requests.r{n}.io/x" for n in range(99)), sum(extremes.COUNTS, ()), strict=False))
    spellings |= {f"hugepages-{n}Mi": each for n, each in enumerate(extremes.AMOUNTS, 1) if each != "1000E"}
    world.api.create(quota(elsewhere, "spellings", spellings))
    hard = dict.fromkeys([*(f"requests.{each}" for each in resources), *map(class_key, classes)], "1e999")
    for scope in ("", *SCOPES):
        world.api.create(quota(home, f"of-{scope.lower() or 'all'}", hard, scopes=[scope] if scope else []))

    def differences():
        snapshot = read(world)
        holders = Holders(snapshot, 0)
        for each in holders.quotas(home):
            ours = total(charge.amounts for charge in holders.charges(home, each.all_scopes))
            assert ours, f"nothing is in the scope of {each.meta.name}"
            keys = (key for key in hard if key.startswith("requests.") or not each.all_scopes)
            yield from ((each.meta.name, key) for key in keys if each.used.get(key) != ours.get(key, 0))

    try:
        wait_for("Kubernetes' count to be ours", lambda: not any(differences()), 20)
    finally:
        print(list(differences()))
    snapshot = read(world)
    assert Holders(snapshot, 0).quotas(elsewhere)[0].hard == amounts({"hard": spellings}, "hard")
    offered = {each.meta.name: dict(each.hardware.allocatable) for each in snapshot.nodes}
    for each in nodes:
        written = amounts(each, "status", "allocatable")
        assert offered[each["metadata"]["name"]] == {
            name: min(written[name], MOST_ON_A_NODE) for name in (GPU, mig("1g.10gb"))
        }


def test_extreme_objects_upset_neither_the_operator_nor_a_command(world, runtime_class, tmp_path):
    """They are older than the policies, which would have refused them."""
    random = Random(22)
    *homes, calm = (world.namespace() for _ in range(4))
    runtime_class({GPU: "1"})
    world.api.apply(whole_node("whole"), *(extremes.node(random, f"n{number}") for number in range(8)))
    world.api.apply(*devices.nvidia_classes())
    world.cluster.publish(
        devices.resource_slice("dra", [devices.device("d", {"type": "gpu"}, {"memory": "1e999"})])
    )
    for home in homes:
        for number in range(8):
            world.api.create(extremes.pod(random, home, f"p{number}", random.choice([GPU, mig("1g.10gb")])))
        world.api.create(pod(home, {GPU: "1e999"}, "bound", nodeName="whole"))
        world.api.create(extremes.claim(random, home, "claim", devices.NVIDIA))
        world.api.create(
            quota(home, "own", {GPU_KEY: "1e999", "requests.example.com/x": "1e102", "pods": "1"})
        )
        world.api.create(job(home, "job", {GPU: "1e102"}, parallelism=MOST_INT32, completions=MOST_INT32))
        world.api.create(deployment(home, "serve", {GPU: MOST_INT64, "cpu": "1e999"}, MOST_INT32))
    world.start_operator()
    world.api.apply(
        policy("plain", homes[0], calm, gpus=2),
        policy("team", homes[1], sharedGPUs=2, strict=True),
        policy("trial", homes[2], gpus=2, enforcement="Warn", gpuHours={"limit": 100, "period": "Week"}),
    )
    for name in ("plain", "team", "trial"):
        world.wait_condition(name, "WithinBudget", "False")
    wait_for("the fleet's report", lambda: world.report().get("resources"))
    world.admit(pod(calm, {GPU: 1}))
    assert not world.api.try_create(pod(homes[0], {GPU: 1})).ok

    changed = tmp_path / "policy.json"
    changed.write_text(json.dumps(policy("plain", *homes, sharedGPUs=4)))
    subjects = ("pod/p0", "pod/p1", "pod/bound", "job/job", "deployment/serve", "resourceclaim/claim")
    commands = [
        *(
            [name]
            for name in ("status", "audit", "inventory", "pools", "report", "import", "kueue", "layout")
        ),
        *([name, "-o", "json"] for name in ("status", "inventory", "report")),
        ["plan", "-f", changed],
        *(["why", each, "-n", homes[0]] for each in subjects),
    ]
    for command in commands:
        done = world.cli(*command)
        assert done.returncode in (0, 1) and done.stdout and "Traceback" not in done.stderr, done

    for home in homes:
        world.api.delete(f"/api/v1/namespaces/{home}/resourcequotas/own")
        world.api.delete(f"/apis/batch/v1/namespaces/{home}/jobs")
        for plural in ("deployments", "replicasets"):
            world.api.delete(f"/apis/apps/v1/namespaces/{home}/{plural}")
        world.api.delete(f"/api/v1/namespaces/{home}/pods")
        world.api.delete(f"/apis/{devices.V1}/namespaces/{home}/resourceclaims")
        world.admit(pod(home, {GPU: 1}))


def test_json_that_python_cannot_decode_hides_nothing(world):
    home = world.namespace()
    world.api.apply(whole_node("whole"), *devices.nvidia_classes())
    world.start_operator()
    world.enforce("p", home, gpus=4)
    deep = pod(home, {GPU: 1}, "deep")
    deep["metadata"]["managedFields"] = extremes.managed_fields(extremes.TIMES[0], "VERBATIM")
    claims = [devices.claim(home, name) for name in ("deep", "torn")]
    for each in claims:
        each["spec"]["devices"]["config"] = [{"opaque": {"driver": devices.NVIDIA, "parameters": "VERBATIM"}}]
    texts = ('{"f:a":' * 3000 + "{}" + "}" * 3000, '{"a":' + "[" * 3000 + "]" * 3000 + "}", r'{"a":"\ud800"}')
    paths = [extremes.create_verbatim(world, *each) for each in zip((deep, *claims), texts, strict=True)]
    try:
        stored = [world.cluster.kubectl("get", "--raw", path) for path in paths]
        assert [text[:2000] in each for text, each in zip(texts, stored, strict=True)] == [True] * 3
        snapshot = read(world)
        assert sorted(each.meta.name for each in (*snapshot.pods, *snapshot.claims)) == [
            "deep",
            "deep",
            "torn",
        ]
        world.admit(pod(home, {GPU: 1}))
        wait_for("the operator to count them", lambda: world.status("p").get("used") == "4")
        assert "cannot watch" not in world.operators[0].log.read_text()
    finally:
        for path in paths:
            world.cluster.kubectl("delete", "--raw", path)


@pytest.mark.kubernetes("1.30", "1.34")
def test_the_guards_refuse_an_extreme_request_and_then_admit_what_fits(world):
    homes = {name: world.namespace() for name in ("plain", "team", "lifted")}
    world.api.apply(whole_node("whole"), mig_node("mig", {"1g.10gb": 7}))
    if world.cluster.dra_version:
        world.api.apply(*devices.nvidia_classes())
    world.plain_quota(homes["lifted"], "other", {"configmaps": 9, "requests.ephemeral-storage": "1e102"})
    world.start_operator()
    world.enforce("plain", homes["plain"], gpus=2)
    world.enforce("team", homes["team"], sharedGPUs=2)
    world.enforce("lifted", homes["lifted"], gpus=2, strict=True)
    counts = (
        "999999999",
        "1G",
        str(2**61),
        str(MOST_INT64),
        str(2**64),
        "8Ei",
        "100E",
        "1000E",
        "1e102",
        "1e999",
    )
    for name, home in homes.items():
        tenant = editor(world, home)
        requests = [pod(home, {each: count}) for each in (GPU, mig("1g.10gb")) for count in counts]
        requests += [
            pod(home, containers=[container({GPU: count}, f"c{n}") for n in range(4)])
            for count in (2**62, "250E")
        ]
        if world.cluster.dra_version:
            most = devices.request(count=MOST_INT64)
            requests += [
                devices.claim(home, "", *each) for each in ([most], [most, most, devices.request(count=3)])
            ]
        for request in requests:
            assert "exceeded quota" in tenant.try_create(request).message
        tenant.create(pod(home, {GPU: "1.9999", "cpu": "1e999", "ephemeral-storage": "1e99"}))
        assert used(world, home, name) == "2"
