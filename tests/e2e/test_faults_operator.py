"""The operator dies, freezes, or loses its token or a right, while GPU pods are being created."""

import signal
import time
from collections import Counter

from gpuquota.install.rbac import ACCOUNT, rbac
from gpuquota.model.names import HEARTBEAT_NAME, SYSTEM_NAMESPACE
from gpuquota.sandbox.api import Api, path_of
from gpuquota.sandbox.operator import Operator
from gpuquota.sandbox.processes import wait_for
from tests.support.drill import POLICY, SHORT_LEASE, leads, wait_unready
from tests.support.proxy import HANG, LOSE_ANSWER, refusal
from tests.support.world import LEASE


def test_an_operator_killed_mid_write_finishes_the_job_when_it_is_back(world, drill):
    proxy = drill.proxy()
    operator = world.start_operator(SHORT_LEASE, server=proxy.url)
    drill.begin()
    old, stuck = drill.gpus, f"/{drill.namespaces[1]}/"

    def spoil(request):
        """Of three writes, one is done, one never arrives, and one lands without the operator hearing of it."""
        if request.writes_a_quota and request.method == "POST":
            return LOSE_ANSWER
        return HANG if request.writes_a_quota and stuck in request.path else None

    proxy.fault = spoil
    drill.tighten()
    wait_for("the first write", lambda: drill.budgets()[0] == drill.gpus)
    drill.add_namespace()
    wait_for(
        "the last write", lambda: drill.budgets()[2] and sum(each.spoiled for each in proxy.requests) >= 2
    )
    operator.stop(grace=0)
    proxy.heal()
    drill.traffic.wait("admitted", "refused")
    assert drill.budgets() == [drill.gpus, old, drill.gpus]
    assert not drill.claims_to_be_enforced()

    operator.start()
    drill.finish(operator)


def test_the_standby_takes_over_from_a_leader_that_is_killed(world, drill):
    """How soon is shown in virtual time, by test_takeover.py, for a Lease of this length."""
    leader = world.start_operator()
    drill.begin()
    standby = world.start_operator()
    assert (leads(leader), leads(standby)) == (True, False)

    assert world.api.get(LEASE)["spec"]["leaseDurationSeconds"] == 15

    leader.stop(grace=0)
    drill.tighten()
    drill.wait_written()
    drill.finish(standby)


def test_a_leader_frozen_past_its_lease_writes_nothing_when_it_resumes(world, drill):
    proxy = drill.proxy()
    frozen = world.start_operator(SHORT_LEASE, server=proxy.url)
    drill.begin()
    standby = world.start_operator(SHORT_LEASE)

    # It freezes with work in hand: writes to try again, of a budget that is about to be out of date.
    proxy.fault = lambda request: refusal(500) if request.writes_a_quota else None
    drill.tighten()
    world.wait_condition(POLICY, "Enforced", "False", "WriteFailed")
    frozen.send(signal.SIGSTOP)
    wait_for("the standby to lead", lambda: leads(standby))
    drill.tighten()
    drill.wait_enforced()
    holder = world.api.get(LEASE)["spec"]["holderIdentity"]

    proxy.heal()
    resumed = time.monotonic()
    frozen.send(signal.SIGCONT)
    drill.finish(frozen, standby)
    assert any(each.is_lease for each in proxy.since(resumed))
    # A write that was on its way out at the freeze names an old version, so it is refused.
    # Events and heartbeats name none, and go out one at a time.
    accepted = Counter(
        "events" if each.path.endswith("/events") else each.path.rpartition("/")[2]
        for each in proxy.since(resumed)
        if each.is_write and each.status != 409
    )
    assert accepted <= Counter(["events", HEARTBEAT_NAME])
    assert world.api.get(LEASE)["spec"]["holderIdentity"] == holder


def test_a_rotated_token_is_picked_up_once_the_old_one_is_revoked(world, drill):
    # A token that is bound to an object ends with it, as a pod's does.
    anchor = world.api.create(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"generateName": "anchor-", "namespace": SYSTEM_NAMESPACE},
        }
    )
    bound = {
        "spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": anchor["metadata"]["name"]}}
    }
    path = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/serviceaccounts/{ACCOUNT}/token"
    token = world.api.request("POST", path, bound).expect_ok()["status"]["token"]
    proxy = drill.proxy()
    operator = Operator(world.cluster, server=proxy.url)
    world.operators.append(operator)
    operator.token_file.write_text(token)
    operator.start()
    drill.begin()

    world.api.delete(path_of(anchor))
    wait_unready(operator, "credentials")
    proxy.end_watches()  # an open watch outlives its token
    wait_unready(operator, "gpuquotapolicies: the API server answered 401")
    assert operator.fetch("/healthz")[0] == 200
    drill.tighten()
    drill.traffic.wait("admitted", "refused")
    assert not drill.claims_to_be_enforced()

    operator.token_file.write_text(world.cluster.token_for(SYSTEM_NAMESPACE, ACCOUNT))
    drill.finish(operator)
    log = operator.log.read_text()
    assert (log.count("'start-up' succeeded"), log.count("'login' succeeded")) == (1, 2)


def withdraw(world, resource, verbs):
    """Leaves the operator only these verbs on a resource."""
    (role,) = (
        each for each in rbac() if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", "gpuquota")
    )
    rules = [each | {"resources": [name]} for each in role["rules"] for name in each["resources"]]
    rules = [each | {"verbs": verbs} if each["resources"] == [resource] else each for each in rules]
    world.api.apply(role | {"rules": rules})


def test_a_lost_right_to_write_quotas_is_reported_and_mended_when_it_returns(world, drill):
    operator = world.start_operator()
    drill.begin()
    withdraw(world, "resourcequotas", ["get", "list", "watch"])
    as_operator = Api(world.api.server, world.api.ca_file, operator.token_file.read_text())
    gone = f"/api/v1/namespaces/{drill.namespaces[0]}/resourcequotas/none"
    wait_for("the right to go", lambda: as_operator.request("DELETE", gone).status == 403)
    drill.tighten()
    assert "forbidden" in world.wait_condition(POLICY, "Enforced", "False", "WriteFailed")["message"]
    assert world.condition(POLICY, "Stalled")["status"] == "True"
    drill.traffic.wait("admitted", "refused")

    world.api.apply(*rbac())
    drill.finish(operator)


def test_a_lost_right_to_read_nodes_is_not_taken_for_an_empty_fleet(world, drill):
    proxy = drill.proxy()
    operator = world.start_operator(server=proxy.url)
    drill.begin()
    withdraw(world, "nodes", ["get"])

    def refused():
        proxy.end_watches()  # the API server checks a watch's rights only when it opens
        return any(each.status == 403 for each in proxy.requests if each.path.endswith("/nodes"))

    wait_for("the watch of nodes to be refused", refused, every=1)
    wait_unready(operator, "nodes")
    assert "nodes" in world.wait_condition(POLICY, "Enforced", "Unknown", "ClusterUnreadable")["message"]
    drill.traffic.wait("admitted", "refused")

    world.api.apply(*rbac())
    drill.finish(operator)
