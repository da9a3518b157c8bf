"""The way to the API server fails, while GPU pods are being created."""

import itertools
import time
from collections import defaultdict

import pytest

from gpuquota.sandbox.objects import mig, mig_node
from gpuquota.sandbox.processes import wait_for
from tests.support.drill import POLICY, leads, wait_unready
from tests.support.proxy import EXPIRED, HANG, refusal
from tests.support.world import POLICIES

RETRY_AFTER = 2


@pytest.fixture
def proxy(drill):
    return drill.proxy()


@pytest.fixture
def operator(world, drill, proxy):
    operator = world.start_operator(server=proxy.url)
    drill.begin()
    return operator


def offered(world, name):
    return next(
        (each["offered"] for each in world.report().get("resources", ()) if each.get("name") == name), None
    )


def test_what_was_deleted_while_a_watch_had_expired_is_noticed(world, drill, proxy, operator):
    spare, leaver = world.namespace(), drill.add_namespace()
    world.api.apply(mig_node("leaving", {"2g.20gb": 3}))
    world.enforce("spare", spare, gpus=1)
    world.enforce("retired", spare, gpus=1)
    wait_for("the policy's metrics", lambda: 'policy="retired"' in operator.fetch("/metrics")[1])
    drill.wait_enforced()
    wait_for("the node in the report", lambda: offered(world, mig("2g.20gb")) == 3)
    deleted = world.quota(spare, "spare")

    proxy.mute_watches()
    world.api.delete("/api/v1/nodes/leaving")
    world.api.delete(f"{POLICIES}/retired")
    world.api.delete(f"/api/v1/namespaces/{spare}/resourcequotas/gpuquota-spare")
    drill.namespaces.remove(leaver)
    world.cluster.kubectl("delete", "namespace", leaver, "--timeout=60s")
    assert (offered(world, mig("2g.20gb")), world.quota(spare, "spare")) == (3, None)
    assert world.status(POLICY)["namespaceCount"] == 3
    proxy.end_watches(EXPIRED)

    restored = wait_for("the deleted quota to be written again", lambda: world.quota(spare, "spare"))
    assert restored["spec"] == deleted["spec"]
    wait_for("the policy to be forgotten", lambda: 'policy="retired"' not in operator.fetch("/metrics")[1])
    wait_for("its quota to go", lambda: not world.quota(spare, "retired"))
    wait_for("the node to leave the report", lambda: offered(world, mig("2g.20gb")) == 0)
    wait_for(
        "the namespace to leave the status",
        lambda: {each["name"] for each in world.status(POLICY)["namespaces"]} == set(drill.namespaces),
    )
    drill.finish(operator)


def test_when_throttled_the_operator_waits_as_long_as_it_is_told(world, drill, proxy, operator):
    def throttled():
        """By quota, when each write came."""
        times = defaultdict(list)
        for each in proxy.requests:
            if each.spoiled and each.writes_a_quota and "/status" not in each.path:
                times[each.path].append(each.at)
        return times

    proxy.fault = lambda request: refusal(429, RETRY_AFTER) if request.writes_a_quota else None
    drill.tighten()
    wait_for(
        "six tries at each quota", lambda: [len(each) >= 6 for each in throttled().values()] == [True] * 2
    )
    assert not drill.claims_to_be_enforced()
    operator.wait_ready()
    pauses = [after - before for times in throttled().values() for before, after in itertools.pairwise(times)]
    assert min(pauses) >= RETRY_AFTER * 0.95

    # Then everything is throttled, the lease and the watches too.
    proxy.fault = lambda request: refusal(429, RETRY_AFTER)
    proxy.end_watches()
    wait_unready(operator)
    drill.traffic.wait("admitted", "refused")
    proxy.heal()
    drill.finish(operator)


def test_server_errors_are_ridden_out(world, drill, proxy, operator):
    errors, turns = itertools.cycle([500, 502, 503, 504]), defaultdict(itertools.count)
    proxy.fault = lambda request: refusal(next(errors))
    proxy.end_watches()
    drill.tighten()
    wait_unready(operator, "injected")
    wait_for("it to give up the lead", lambda: not leads(operator))
    assert operator.fetch("/healthz")[0] == 200
    assert not drill.claims_to_be_enforced()

    # Then every other try of each write fails, which must not stop the work.
    proxy.fault = lambda request: (
        refusal(next(errors)) if request.is_write and next(turns[request.path]) % 2 == 0 else None
    )
    drill.wait_written()
    proxy.heal()
    drill.finish(operator)


def test_an_error_on_which_kopf_gives_up_is_logged_and_the_operator_carries_on(drill, proxy, operator):
    proxy.fault = lambda request: refusal(400) if request.path.endswith("/gpuclusterreports") else None
    proxy.end_watches()
    wait_for("kopf to stop", lambda: "kopf stopped: APIClientError" in operator.log.read_text())
    proxy.heal()
    drill.finish(operator)
    assert operator.stop() == 0


def test_connections_that_hang_are_given_up_and_made_again(world, drill, proxy, operator):
    proxy.fault = lambda request: HANG
    proxy.mute_watches()
    hung = time.monotonic()
    drill.tighten()
    wait_unready(operator, "in time")
    assert operator.fetch("/healthz")[0] == 200
    drill.traffic.wait("admitted", "refused")
    assert not drill.claims_to_be_enforced()

    proxy.heal()  # but no connection that hangs is closed
    drill.finish(operator, timeout=120)
    print(f"back at work {time.monotonic() - hung:.0f} s after the connections hung")
