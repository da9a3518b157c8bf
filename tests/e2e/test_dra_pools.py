"""Pools in the operator's report and metrics, computed and through ResourcePoolStatusRequests."""

import http.client
import json
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpuquota.sandbox import devices
from gpuquota.sandbox.devices import NVIDIA, claim, request, resource_slice
from gpuquota.sandbox.processes import wait_for
from tests.support.cli import gpuquota
from tests.support.dra import Dra, counts
from tests.support.pool_status_standin import REQUESTS, PoolStatusStandIn, failed
from tests.support.proxy import Proxy, refusal

pytestmark = pytest.mark.loopback

QUICK = ("--pool-status-interval=1s", "--pool-status-timeout=2s")


@pytest.fixture
def dra(world):
    """Eight devices, six of them allocated."""
    dra = Dra(world)
    dra.publish(resource_slice("n", devices.whole_gpus(8)), *devices.nvidia_classes())
    dra.team = world.namespace()
    assert dra.allocate(claim(dra.team, "six", request(NVIDIA, 6))) == [f"gpu-{n}" for n in range(6)]
    return dra


@pytest.fixture
def stand_in(world):
    with PoolStatusStandIn(world.cluster) as stand_in:
        yield stand_in
        for operator in world.operators:
            operator.stop(grace=0)


@pytest.fixture
def answering(world):
    """The real controller where there is one, and else the stand-in. The same tests hold both to one behaviour."""
    cluster = world.cluster
    with Proxy(cluster.api) if cluster.serves_pool_status else PoolStatusStandIn(cluster) as proxy:
        yield proxy
        for operator in world.operators:
            operator.stop(grace=0)


def kubeconfig(world, proxy):
    return world.cluster.write_kubeconfig("proxy", world.api.token, proxy.url)


def send(world, proxy, method, name="", spec=None):
    """The status code and the body, for a ResourcePoolStatusRequest or the list of them."""
    kind = {"apiVersion": "resource.k8s.io/v1alpha3", "kind": "ResourcePoolStatusRequest"}
    body = None if spec is None else json.dumps(kind | {"metadata": {"name": name}, "spec": spec})
    headers = {"Authorization": f"Bearer {world.api.token}", "Content-Type": "application/json"}
    with closing(http.client.HTTPConnection(proxy.url.removeprefix("http://"))) as connection:
        connection.request(method, f"{REQUESTS}/{name}" if name and not body else REQUESTS, body, headers)
        answer = connection.getresponse()
        return answer.status, json.load(answer)


def series(operator, name, **labels):
    families = text_string_to_metric_families(operator.fetch("/metrics")[1])
    samples = (each for family in families for each in family.samples if each.name == f"gpuquota_{name}")
    return [each.value for each in samples if labels.items() <= each.labels.items()]


def last_request(world):
    return (world.report().get("dra", {}).get("drivers") or [{}])[0].get("request", {})


def wait_rounds(stand_in, rounds):
    goal = len(stand_in.created) + rounds
    wait_for("more requests", lambda: len(stand_in.created) > goal)


@pytest.mark.kubernetes("1.34", exactly=True)
def test_without_the_request_api_the_figures_are_computed_and_say_so(world, dra):
    operator = world.start_operator("--claim-patience=1s")
    wait_for("discovery", lambda: world.report().get("dra", {}).get("statusRequests") == "NotServed")
    pool = dra.reported_pool("n")
    assert (counts(pool), pool["source"], "reported" in pool) == ((8, 6, 2, 0), "Computed", False)
    assert counts(world.report()["dra"]["drivers"][0]) == (8, 6, 2, 0)
    assert "not served" in world.cli("pools").stderr

    world.api.apply(devices.taint_rule("repair", driver=NVIDIA, pool="n", device="gpu-7"))
    wait_for("the taint", lambda: counts(dra.reported_pool("n")) == (8, 6, 1, 1))
    assert counts(dra.pools()["n"]) == (8, 6, 1, 1)
    assert series(operator, "pool_devices", pool="n", state="unavailable", source="Computed") == [1]

    assert dra.schedule(claim(dra.team, "two", request(NVIDIA, 2))) == []
    assert dra.schedule(claim(dra.team, "one", request(NVIDIA, 1))) == ["gpu-6"]
    wait_for("findings", lambda: dra.codes() >= {"DeviceTainted", "PoolExhausted", "ClaimUnallocated"})

    dra.withdraw(claim(dra.team, "two"))
    world.api.delete("/apis/resource.k8s.io/v1alpha3/devicetaintrules/repair")
    wait_for(
        "them to clear", lambda: not dra.codes() & {"DeviceTainted", "PoolExhausted", "ClaimUnallocated"}
    )


@pytest.mark.parametrize(("minor", "after_taint"), [(36, (8, 6, 2, 0)), (37, (8, 6, 1, 1))])
def test_the_answer_is_recorded_and_each_version_s_way_of_counting_is_no_mismatch(
    world, dra, stand_in, minor, after_taint
):
    stand_in.minor = minor
    operator = world.start_operator(*QUICK, server=stand_in.url)
    reported = wait_for("an answer", lambda: dra.reported_pool("n").get("reported"))
    assert (counts(reported), reported["source"]) == ((8, 6, 2, 0), "ResourcePoolStatusRequest")
    assert reported["time"] and last_request(world)["result"] == "Complete"
    assert series(operator, "pool_devices", state="allocated", source="ResourcePoolStatusRequest") == [6]

    cards = devices.whole_gpus(8)
    cards[7]["taints"] = [devices.taint()]
    dra.publish(resource_slice("n", cards, generation=2))
    wait_for("the taint", lambda: counts(dra.reported_pool("n")) == (8, 6, 1, 1))
    wait_rounds(stand_in, 4)

    assert counts(dra.reported_pool("n")["reported"]) == after_taint
    assert "PoolStatusMismatch" not in dra.codes()
    assert (stand_in.most_at_once, {each["driver"] for each in stand_in.created}) == (1, {NVIDIA})
    shown = gpuquota("pools", "--kubeconfig", kubeconfig(world, stand_in)).stdout
    assert [line.split()[-1] for line in shown.splitlines()[1:3]] == ["computed", "request"]


def test_a_lasting_difference_is_a_finding_until_the_figures_agree_again(world, dra, stand_in):
    def miscount(status):
        status["pools"][0] |= {"allocatedDevices": 5, "availableDevices": 3}
        return status

    stand_in.spoil = miscount
    world.start_operator(*QUICK, server=stand_in.url)
    wait_for("the finding", lambda: "PoolStatusMismatch" in dra.codes())
    assert len(stand_in.created) >= 3

    def without_counts(status):
        status["pools"] = [{"driver": NVIDIA, "poolName": "n", "generation": 1, "totalDevices": 8}]
        return status

    stand_in.spoil = without_counts
    wait_for("it to clear", lambda: "PoolStatusMismatch" not in dra.codes())
    wait_for("unknown counts", lambda: counts(dra.reported_pool("n")["reported"]) == (8, None, None, None))


def test_failures_leave_the_computed_figures_and_never_a_pile_of_requests(world, dra, stand_in):
    theirs = {"metadata": {"name": "theirs"}, "spec": {"driver": NVIDIA}}
    stand_in.stored["theirs"] = theirs
    stand_in.spoil = lambda _status: None
    crashing = world.start_operator("--pool-status-timeout=1m", server=stand_in.url)
    wait_for("a request", lambda: len(stand_in.stored) == 2)
    world.kill(crashing)
    (leftover,) = stand_in.stored.keys() - {"theirs"}

    world.start_operator(*QUICK, server=stand_in.url)
    wait_for("the timeout", lambda: last_request(world).get("result") == "NoAnswer")
    assert leftover not in stand_in.stored

    stand_in.spoil = lambda _status: failed("Failed to list ResourceSlices")
    wait_for("the failure", lambda: last_request(world).get("message") == "Failed to list ResourceSlices")
    pool = dra.reported_pool("n")
    assert (counts(pool), "reported" in pool) == ((8, 6, 2, 0), False)

    stand_in.fault = lambda each: refusal(500) if each.method == "DELETE" else None
    wait_for("the refusal", lambda: last_request(world).get("result") == "Error")
    stand_in.heal()
    stand_in.spoil = lambda status: status
    wait_for("an answer", lambda: dra.reported_pool("n").get("reported"))
    assert stand_in.most_at_once == 2 and stand_in.stored["theirs"] is theirs

    stand_in.serving = False
    wait_for("the API to go", lambda: world.report()["dra"]["statusRequests"] == "NotServed")
    assert "reported" not in dra.reported_pool("n")


def test_pools_beyond_the_limit_or_beside_an_incomplete_one_are_asked_for_by_name(world, dra, stand_in):
    dra.publish(*(resource_slice(name, devices.whole_gpus(2, name)) for name in ("a", "z")))
    stand_in.largest_limit = 1
    world.start_operator(*QUICK, server=stand_in.url)
    wait_for("the last pool", lambda: dra.reported_pool("z").get("reported"))
    assert last_request(world)["result"] == "Truncated"

    dra.publish(resource_slice("a", devices.whole_gpus(2, "a"), generation=2, slices=2))
    wait_for("silence", lambda: last_request(world)["result"] == "NoAnswer")
    dra.publish(resource_slice("z", devices.whole_gpus(3, "z"), generation=2))

    wait_for("new figures", lambda: dra.reported_pool("z")["reported"]["total"] == 3)
    assert world.report()["pools"][0] == {
        "driver": NVIDIA,
        "pool": "a",
        "source": "Computed",
        "node": "a",
        "generation": 2,
        "complete": False,
        "problem": "has 1 of 2 slices at generation 2",
    }
    assert "PoolIncomplete" in dra.codes() and "PoolStatusMismatch" not in dra.codes()


def test_the_command_can_ask_for_itself_and_leaves_nothing_behind(world, dra, answering):
    def ask():
        done = gpuquota("pools", "--request", "-o", "json", "--kubeconfig", kubeconfig(world, answering))
        (pool,) = json.loads(done.stdout)["pools"]
        return counts(pool) == counts(pool["reported"]) == (8, 6, 2, 0)

    wait_for("the controller's caches to have the claim", ask)
    assert not send(world, answering, "GET")[1]["items"]


def test_taints_counters_and_shares_are_no_mismatch_and_an_incomplete_pool_hides_no_other(
    world, dra, answering
):
    cards, (placements, counters) = devices.whole_gpus(8), devices.partitionable_a100()
    shareable = devices.device("gpu", {"type": "share"}, {"memory": "80Gi"}, allowMultipleAllocations=True)
    dra.publish(
        resource_slice("parts", placements, counters),
        resource_slice("shared", [shareable]),
        devices.device_class("share", devices.selects(NVIDIA, type="share")),
        resource_slice("n", [*cards[:7], cards[7] | {"taints": [devices.taint()]}], generation=2),
    )
    dra.allocate(
        claim(dra.team, "half", request("mig.nvidia.com", 1, devices.selects(NVIDIA, profile="4g.40gb")))
    )
    for name in "ab":
        dra.allocate(claim(dra.team, name, request("share", capacity={"memory": "20Gi"})))
    operator = world.start_operator(*QUICK, server=answering.url)

    def figures(pool):
        found = dra.reported_pool(pool)
        return counts(found), counts(found.get("reported", {}))

    def wait_results(result, more):
        def answers():
            return sum(series(operator, "pool_status_requests_total", result=result))

        goal = answers() + more
        wait_for(f"more requests to end as {result}", lambda: answers() >= goal)

    wait_results("Complete", 4)  # three that differ would be a finding
    newer = world.cluster.release >= (1, 37)
    assert figures("n") == ((8, 6, 1, 1), (8, 6, 1, 1) if newer else (8, 6, 2, 0))
    assert figures("parts") == ((19, 1, 7, 11), (19, 1, 18, 0))
    assert figures("shared") == ((1, 1, 0, 0), (1, 1 if newer else 2, 0, 0))
    assert "PoolStatusMismatch" not in dra.codes()

    dra.publish(resource_slice("shared", [shareable], generation=2, slices=2))
    wait_results("NoAnswer", 1)
    dra.publish(resource_slice("n", devices.whole_gpus(9), generation=3))
    wait_for("the complete pool's new figures", lambda: figures("n")[1][0] == 9)
    assert last_request(world)["result"] == "NoAnswer" and "reported" not in dra.reported_pool("shared")
    assert "PoolIncomplete" in dra.codes() and "PoolStatusMismatch" not in dra.codes()

    # Last, because the scheduler of 1.36.2 crashes if a slice changes while there is a rule.
    dra.publish(devices.taint_rule("repair", driver=NVIDIA, pool="n", device="gpu-8"))
    wait_for("the rule to count", lambda: figures("n")[0] == (9, 6, 2, 1))


def test_a_request_is_checked_limited_and_answered_as_the_operator_expects(world, dra, answering):
    dra.publish(resource_slice("", devices.whole_gpus(2), pool="a"), resource_slice("z", [], slices=2))
    invalid = [
        {"limit": 0},
        {"limit": 1001},
        {"driver": ""},
        {"driver": "a b"},
        {"poolName": ""},
        {"poolName": "A"},
    ]
    for each in invalid:
        assert send(world, answering, "POST", "invalid", {"driver": NVIDIA} | each)[0] == 422, each

    def ask(name, **spec):
        assert send(world, answering, "POST", name, {"driver": NVIDIA} | spec)[0] == 201
        status = wait_for("an answer", lambda: send(world, answering, "GET", name)[1].get("status"))
        (condition,) = status.pop("conditions")
        assert (condition["type"], condition["reason"]) == ("Complete", "CalculationComplete")
        assert send(world, answering, "DELETE", name)[0] == 200
        return status

    def pool(name, total, allocated, **more):
        figures = {"total": total, "allocated": allocated, "available": total - allocated, "unavailable": 0}
        place = {"driver": NVIDIA, "poolName": name, "generation": 1, "resourceSliceCount": 1}
        return place | {f"{state}Devices": count for state, count in figures.items()} | more

    # The incomplete pool is beyond the limit, so it holds nothing up.
    first_two = {"poolCount": 3, "pools": [pool("a", 2, 0), pool("n", 8, 6, nodeName="n")]}
    wait_for("the controller's caches to have it all", lambda: ask("two", limit=2) == first_two)
    assert send(world, answering, "POST", "all", {"driver": NVIDIA})[1]["spec"]["limit"] == 100
    assert ask("one", poolName="a") == {"poolCount": 1, "pools": [pool("a", 2, 0)]}
    assert ask("none", driver="gpu.example.com") == {"poolCount": 0}
    assert "status" not in send(world, answering, "GET", "all")[1]


def test_nothing_is_written_while_nothing_changes(world, dra, stand_in):
    stand_in.serving = False
    world.start_operator(*QUICK, server=stand_in.url)
    wait_for("discovery", lambda: world.report().get("dra", {}).get("statusRequests") == "NotServed")

    def after_rounds(count):
        start, goal = time.monotonic(), stand_in.discoveries + count
        wait_for("rounds", lambda: stand_in.discoveries >= goal)
        return [each.path for each in stand_in.since(start) if each.is_write and not each.is_lease]

    wait_for("a quiet spell", lambda: not after_rounds(2))
    assert after_rounds(4) == []
