"""Parts of the cluster fail, while GPU pods are being created."""

import itertools
import json

import pytest

from gpuquota.install.crds import crds
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.control_plane import control_plane
from gpuquota.sandbox.objects import GPU, mig, node, pod
from gpuquota.sandbox.operator import Operator, install
from gpuquota.sandbox.processes import wait_for
from tests.support.drill import FLEET, POLICY, SHORT_LEASE, WORTH, leads, wait_unready
from tests.support.world import LEASE, REPORT


@pytest.fixture(scope="module")
def own_cluster():
    """Not the shared one, whose controllers would be slow to reconnect in someone else's test.

    Quotas are watched straight from etcd, so that their history has no gap across a restart.
    """
    with control_plane(apiserver_flags=["--watch-cache-sizes=resourcequotas#0"]) as cluster:
        install(cluster)
        yield cluster


@pytest.fixture
def clusters(request, clusters):
    if request.node.get_closest_marker("loopback"):
        return lambda version: request.getfixturevalue("own_cluster")
    return clusters


def inventory(world):
    return {each["name"]: each for each in world.report().get("resources", ()) if "name" in each}


def shares(world):
    return {name: (each["compute"], each["memory"]) for name, each in inventory(world).items()}


def wait_offered(world, expected):
    wait_for(
        f"GPUs to be on offer: {expected}",
        lambda: [each["offered"] > 0 for each in inventory(world).values()] == [expected] * len(WORTH),
    )


TRUE_SHARES = {name: tuple(map(str, pair)) for name, pair in WORTH.items()}


@pytest.mark.loopback
def test_with_the_controller_manager_stopped_budgets_hold_and_the_policy_says_why(world, drill):
    operator = world.start_operator()
    drill.begin()
    controllers = world.cluster.processes["kube-controller-manager"]
    drill.add_namespace()  # an empty one: where GPUs are held, the keys may be below the new budget already
    drill.wait_enforced()
    controllers.stop(grace=0)
    try:
        drill.tighten()
        drill.wait_written()
        stalled = world.wait_condition(POLICY, "Enforced", "False", "QuotaNotSynced")
        assert "kube-controller-manager" in stalled["message"]
        assert operator.fetch("/readyz")[0] == 200
        drill.traffic.wait("refused")
    finally:
        controllers.start()
    drill.finish(operator)


@pytest.mark.loopback
def test_one_replica_started_while_the_api_server_is_down_and_one_that_saw_it_go_both_recover(world, drill):
    running = world.start_operator(SHORT_LEASE)
    drill.begin()
    late = Operator(world.cluster, SHORT_LEASE)
    world.operators.append(late)
    server = world.cluster.processes["kube-apiserver"]
    server.stop(grace=0)
    try:
        late.start()
        for operator in (running, late):
            wait_unready(operator, "cannot reach the API server")
            assert operator.fetch("/healthz")[0] == 200
        wait_for("the leader to give up the lead", lambda: not leads(running))
    finally:
        server.start()
        server.wait_until("the API server", lambda: world.api.request("GET", "/readyz").ok)
    drill.finish(running, late, timeout=120)

    # The late one can do the work, too.
    running.stop()
    drill.finish(late)


def test_when_every_gpu_node_is_gone_names_keep_their_keys_and_weights(world, drill):
    operator = world.start_operator()
    drill.begin()
    for each in FLEET:
        world.api.delete(f"/api/v1/nodes/{each['metadata']['name']}")
    wait_offered(world, False)
    assert shares(world) == TRUE_SHARES
    drill.traffic.wait("admitted", "refused")  # an autoscaler needs Pending pods

    # A new leader has only what the cluster remembers.
    operator.stop()
    operator.start()
    drill.tighten()
    drill.wait_enforced()
    assert shares(world) == TRUE_SHARES
    world.api.apply(*FLEET)
    wait_offered(world, True)
    drill.finish(operator)


def test_a_deleted_report_comes_back_with_the_names_that_only_it_remembered(world, drill):
    operator = world.start_operator()
    drill.begin()
    world.api.delete("/api/v1/nodes/sliced")
    wait_for("the node to go", lambda: inventory(world).get(mig("1g.10gb"), {}).get("offered") == 0)
    world.api.delete(REPORT)
    assert wait_for("the report", lambda: shares(world)) == TRUE_SHARES

    # With no operator to remember them, the quotas still do.
    operator.stop()
    world.api.delete(REPORT)
    operator.start()
    assert wait_for("the report", lambda: shares(world)) == TRUE_SHARES
    drill.finish(operator)


NONSENSE = {
    "zero": {f"{GPU}.replicas": "0", f"{GPU}.count": "0", f"{GPU}.sharing-strategy": "time-slicing"},
    "huge": {f"{GPU}.replicas": "9" * 63, f"{GPU}.count": "9" * 63, f"{GPU}.memory": "1e999"},
    "words": {
        f"{GPU}.replicas": "many",
        f"{GPU}.count": "NaN",
        f"{GPU}.product": "",
        "nvidia.com/mig.strategy": "yes",
    },
    "profile": {
        "nvidia.com/mig.strategy": "single",
        f"{GPU}.product": "A100-MIG-0g.0gb",
        f"{GPU}.slices.gi": "0",
    },
}


def test_nodes_with_nonsense_labels_make_no_gpu_cheaper_and_lock_nobody_out(world, drill):
    operator = world.start_operator()
    drill.begin()
    odd = mig("99g.0gb")
    world.api.apply(*(node(name, {GPU: 8, odd: 1}, labels) for name, labels in NONSENSE.items()))
    wait_for("the nodes in the report", lambda: inventory(world).get(odd, {}).get("offered") == len(NONSENSE))
    assert shares(world) == TRUE_SHARES | {odd: ("1", "1")}
    wait_for(
        "a finding",
        lambda: any(
            (each["code"], each["subject"]) == ("UnknownShare", odd)
            for each in world.report().get("findings", ())
        ),
    )
    drill.finish(operator)
    assert "exceeded" in world.api.try_create(pod(drill.namespaces[-1], {odd: int(drill.gpus) + 1})).message


def test_kopf_runs_the_process_through_a_missing_crd_and_releases_the_lease_at_the_end(world, drill):
    (crd,) = (each for each in crds() if each["spec"]["names"]["kind"] == "GPUClusterReport")

    def remove_crd():
        world.api.delete(path_of(crd))
        wait_for("the CRD to go", lambda: not world.api.find(path_of(crd)))

    proxy = drill.proxy()
    try:
        remove_crd()
        operator = world.start_operator(server=proxy.url, wait=False)
        drill.begin()
        wait_unready(operator, "gpuclusterreports: the CRD is not installed")
        world.api.apply(crd)
        wait_for("the report", lambda: shares(world) == TRUE_SHARES)

        remove_crd()
        wait_unready(operator, "gpuclusterreports: the CRD is not installed")
        drill.add_namespace()
        drill.wait_enforced()
    finally:
        install(world.cluster)
    drill.finish(operator)
    wait_for("the report", lambda: shares(world) == TRUE_SHARES)

    # No second watch opens beside the one that kopf has.
    watches = [each for each in proxy.requests if each.is_watch and each.path.endswith("/gpuquotapolicies")]
    assert all(after.at - before.at > 1 for before, after in itertools.pairwise(watches))
    assert operator.stop() == 0
    assert world.api.get(LEASE)["spec"].get("holderIdentity", "") == ""
    said = [json.loads(line) for line in operator.log.read_text().splitlines()]
    activities = [each["logger"].rpartition(".")[2] for each in said if "kopf.activities" in each["logger"]]
    assert activities == ["startup", "authentication", "cleanup"] * 2
