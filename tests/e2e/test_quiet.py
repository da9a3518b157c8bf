"""When nothing changes, nothing is written."""

from collections import Counter
from contextlib import ExitStack

from gpuquota.model.meta import parse_time
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, deployment, pod, quota
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.watching import Watch
from tests.support.fleet import MIXED_FLEET
from tests.support.proxy import Proxy
from tests.support.world import LEASE, World


def bring_to_rest(world, proxy):
    world.api.apply(*MIXED_FLEET)
    alone, greedy, idle = world.namespace(), world.namespace(), world.namespace()
    world.start_operator(server=proxy.url)
    world.api.create(quota(alone, "dead", {GPU: 1}))
    world.enforce("quiet", alone, gpus=2)
    world.enforce("quiet-team", greedy, idle, sharedGPUs=8, guaranteedGPUs=1)
    world.api.create(pod(alone, {GPU: 1}))
    world.api.create(deployment(greedy, "greedy", {GPU: 1}, 20))
    wait_for("the team's use", lambda: world.status("quiet-team").get("used") == "7")
    world.wait_condition("quiet", "QuotasHealthy", "False")

    def notices():
        return [
            world.quota(name, "quiet-team")["metadata"]["annotations"]["gpuquota.dev/team"]
            for name in (greedy, idle)
        ]

    wait_for("the notices", lambda: notices() == ["8 8 spent"] * 2)


def let_the_leader_work(world, since, seconds):
    """Until it has renewed its lease that much later, with the nodes' heartbeats going on."""

    def renewed():
        stamp = world.api.get(LEASE)["spec"]["renewTime"]
        world.api.patch(
            "/api/v1/nodes/whole/status",
            {"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": stamp}]}},
        )
        return parse_time(stamp) >= since + seconds

    wait_for("the lease to be renewed", renewed, seconds + 60, every=1)


def writes_due(quotas):
    """Every five minutes Kubernetes puts spec.hard back in the status, and the operator lowers it again."""
    resets = (each for _, _, each in quotas.events if each["status"]["hard"] == each["spec"]["hard"])
    return Counter(f"{path_of(each)}/status" for each in resets)


def test_a_minute_of_heartbeats_and_steady_demand_causes_no_write(clusters, version):
    # Both versions in one test, so that they share the minute.
    with ExitStack() as stack:
        watched = []
        for each in (version, "1.30"):
            world = World(clusters(each))
            proxy = stack.enter_context(Proxy(world.api))
            stack.callback(world.clear)
            bring_to_rest(world, proxy)
            watched.append((world, proxy, stack.enter_context(Watch(world.api, "/api/v1/resourcequotas"))))
        start = parse_time(world.api.get(LEASE)["spec"]["renewTime"])
        let_the_leader_work(world, start, 8)  # reports and Events lag behind what they tell of
        marks = [len(proxy.requests) for _, proxy, _ in watched]

        for world, _, _ in watched:
            let_the_leader_work(world, start, 70)

        for (_, proxy, quotas), mark in zip(watched, marks, strict=True):
            sent = [each for each in proxy.requests[mark:] if each.method != "GET" and not each.is_lease]
            assert sent, "the probe should have run"
            assert Counter(each.path for each in sent if each.is_write) <= writes_due(quotas)
