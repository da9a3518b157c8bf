"""By how much sharing: Optimistic can pass a team's budget of 16 GPUs, and for how long without an operator.

In a burst, every namespace has a client of its own, and all begin in the same moment. Each creates bare pods
until it is refused. Exact runs the same bursts, as the baseline.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.result import Result
from benchmarks.stage import bare_cluster, enforce, operating
from gpuquota.budget.admission import room
from gpuquota.budget.annotations import quota_at
from gpuquota.cluster import kinds
from gpuquota.sandbox.objects import GPU, pod, policy
from gpuquota.sandbox.processes import wait_for

BUDGET, ROUNDS = 16, 5


def run():
    with bare_cluster() as cluster, operating(cluster) as operator:
        for size in (2, 5, 20):
            name = f"team-of-{size}"
            team = [cluster.add_namespace(f"{name}-{index}") for index in range(size)]
            enforce(cluster, policy(name, *team, sharedGPUs=BUDGET))
            yield Result(
                f"Exact, {size} namespaces, most GPUs held", _burst(cluster, team, 1), at_most=BUDGET
            )
            enforce(cluster, policy(name, *team, sharedGPUs=BUDGET, sharing="Optimistic"))
            for gpus in (1, 8):
                peaks = [_burst(cluster, team, gpus) for _ in _rounds(cluster, name, team)]
                what = f"Optimistic, {size} namespaces, pods of {gpus}"
                yield Result(f"{what}: GPUs held, median", statistics.median(peaks), baseline=BUDGET)
                yield Result(f"{what}: GPUs held, most", max(peaks), baseline=BUDGET, at_most=size)
            windows = [_shrinking(cluster, name, team) for _ in _rounds(cluster, name, team)]
            yield Result(
                f"{size} namespaces: from a pod to every offer shrunk", statistics.median(windows), "s"
            )
        _empty(cluster, name, team)
        operator.stop(grace=0)
        began, large = time.monotonic(), pod(team[-1], {GPU: BUDGET})
        path = f"/api/v1/namespaces/{team[-1]}/pods"
        wait_for(
            "the fallback",
            lambda: not cluster.api.request("POST", path, large, dryRun="All").ok,
            400,
            every=1,
        )
        yield Result("from a killed operator to exact allowances", time.monotonic() - began, "s", at_most=300)


def _rooms(cluster, name):
    quotas = cluster.api.items("/api/v1/resourcequotas", labelSelector=f"gpuquota.dev/policy={name}")
    return {room(quota_at(kinds.QUOTA.parse(each), time.time())).get(f"requests.{GPU}") for each in quotas}


def _rounds(cluster, name, team):
    for number in range(ROUNDS):
        _empty(cluster, name, team)
        yield number


def _empty(cluster, name, team):
    for namespace in team:
        cluster.api.delete(f"/api/v1/namespaces/{namespace}/pods")
    wait_for("every offer to be whole", lambda: _rooms(cluster, name) == {BUDGET}, every=0.2)


def _burst(cluster, team, gpus):
    def fill(namespace):
        held = 0
        while cluster.api.try_create(pod(namespace, {GPU: gpus})).ok:
            held += gpus
        return held

    with ThreadPoolExecutor(len(team)) as pool:
        return sum(pool.map(fill, team))


def _shrinking(cluster, name, team):
    cluster.api.create(pod(team[0], {GPU: 8}))
    began = time.monotonic()
    wait_for("the offers to shrink", lambda: _rooms(cluster, name) == {BUDGET - 8}, every=0.01)
    return time.monotonic() - began
