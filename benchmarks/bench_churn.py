"""How often, and how far, a namespace gets past its limit: by kind of quota, by its neighbours, and by traffic.

The limit is 56 pods of one slice. A watch replays every create and delete in etcd's order, and counts the pods
that exist. A burst is 150 creates of one name from 32 clients. Under churn, 16 clients create pods as fast as
they can while two delete them; a managed quota then gets two names, so that the budget is what binds. The two
quotas are one on CPU, and one on ConfigMaps, which are created and deleted all the while.
"""

import itertools
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from benchmarks.result import Result
from benchmarks.stage import bare_cluster, enforce, operating, plain_quota
from gpuquota.model.quantity import parse_quantity
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod, policy
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import burst, churning, config_map, holdings

LIMIT = 56
NAMES = (mig("1g.10gb"), mig("1g.10gb.me"))
BURSTS = 3
SECONDS = 10
STRICT_CREATES = 3400  # beside each of the three kinds of neighbour
NEIGHBOURS = {
    "alone": {},
    "beside a CPU quota": {"compute": {"requests.cpu": 100_000}},
    "beside two quotas": {"compute": {"requests.cpu": 100_000}, "objects": {"count/configmaps": 1000}},
}
_numbers = itertools.count()


def run():
    with bare_cluster() as cluster:
        with operating(cluster):
            for mode, beside in itertools.product(("plain", "default", "strict"), NEIGHBOURS):
                yield from _measure(cluster, mode, mode, beside, _stage(cluster, mode, beside))
            for mode in ("default", "strict"):
                yield from _reuse(cluster, mode)
            left = {
                each: _stage(cluster, *each) for each in itertools.product(("default", "strict"), NEIGHBOURS)
            }
        for (mode, beside), namespaces in left.items():
            yield from _measure(cluster, f"{mode}, operator killed", mode, beside, namespaces)


def _stage(cluster, mode, beside):
    """A namespace for each burst, and one for the churn."""
    namespaces = [cluster.add_namespace(f"{mode}-{next(_numbers)}") for _ in range(BURSTS + 1)]
    plain = {"plain": {f"requests.{NAMES[0]}": LIMIT}} if mode == "plain" else {}
    for namespace, (name, hard) in itertools.product(namespaces, (NEIGHBOURS[beside] | plain).items()):
        plain_quota(cluster, namespace, hard, name)
    if mode != "plain":
        enforce(cluster, policy(namespaces[0], *namespaces, gpus=LIMIT // 7, strict=mode == "strict"))
    return namespaces


def _measure(cluster, case, mode, beside, namespaces):
    api, target = cluster.api, 0 if mode == "strict" else None
    bursts = [_burst(api, beside, each) for each in namespaces[1:]]
    peaks, false_charges = zip(*bursts, strict=True)
    most = f"{case}, {beside}, burst: pods over the limit (held {', '.join(map(str, peaks))}"
    yield Result(
        f"{most}; CPUs charged to no pod {sum(false_charges)})",
        max(int(max(peaks)) - LIMIT, 0),
        at_most=target,
    )

    names = itertools.cycle(NAMES[:1] if mode == "plain" else NAMES)
    with (
        holdings(api, namespaces[0], _slices) as held,
        _other_traffic(api, beside, namespaces[0]),
        churning(api, lambda: pod(namespaces[0], {next(names): 1, "cpu": 1}), 16, LIMIT - 16) as created,
    ):
        time.sleep(SECONDS)
        wait_for("enough creates", lambda: case != "strict" or len(created) >= STRICT_CREATES, 1800)
    over = f"{case}, {beside}, churn: creates over the limit (of {len(created)}; at most {held.peak} held)"
    yield Result(over, held.over(LIMIT), at_most=target)


def _slices(stored):
    return sum(name in NAMES for name in stored["spec"]["containers"][0]["resources"]["limits"])


def _other_traffic(api, beside, namespace):
    is_counted = "objects" in NEIGHBOURS[beside]
    return churning(api, lambda: config_map(namespace), 1, 4) if is_counted else nullcontext(range(20))


def _burst(api, beside, namespace):
    """The pods held, and the CPUs that were charged to none."""
    with _other_traffic(api, beside, namespace) as made:
        wait_for("the other traffic", lambda: len(made) >= 20)
        held = sum(each.ok for each in burst(api, [pod(namespace, {NAMES[0]: 1, "cpu": 1})] * 150, 32))
    compute = api.find(f"/api/v1/namespaces/{namespace}/resourcequotas/compute")
    return held, int(parse_quantity(compute["status"]["used"]["requests.cpu"])) - held if compute else 0


def _reuse(cluster, mode):
    """4 of 8 GPUs are freed 30 times, and a pod that needs them retries. Ten small pods come and go a second."""
    api, namespace, stop, waits = cluster.api, _stage(cluster, mode, "alone")[0], threading.Event(), []

    def keep_charging():
        while not stop.wait(0.1):
            if (answer := api.try_create(pod(namespace, {NAMES[0]: 1}))).ok:
                api.delete(path_of(answer.body))

    def take():
        return (answer := api.try_create(pod(namespace, {GPU: 4}))).ok and answer.body

    with ThreadPoolExecutor(1) as pool:
        api.create(pod(namespace, {GPU: 1}))
        held = wait_for("4 GPUs", take)
        pool.submit(keep_charging)
        try:
            for _ in range(30):
                time.sleep(0.3)
                began = time.perf_counter()
                api.delete(path_of(held))
                held = wait_for("the freed GPUs", take, 120, every=0.02)
                waits.append(time.perf_counter() - began)
        finally:
            stop.set()
    yield Result(f"{mode}: freed GPUs usable, median", statistics.median(waits), "s")
    yield Result(
        f"{mode}: freed GPUs usable, worst", max(waits), "s", at_most=1 if mode == "strict" else None
    )
