"""How often, and how far, a namespace gets past its limit: by kind of quota, by its neighbours, and by traffic.

The limit is 56 pods of one slice. A watch replays every create and delete in etcd's order, and counts the pods
that exist. A burst is 150 creates of one name from 32 clients. Under churn, 16 clients create pods as fast as
they can while two delete them; a managed quota then gets two names, so that the budget is what binds. The two
quotas are one on CPU, and one on ConfigMaps, which are created and deleted all the while. Through two API servers,
the clients take turns between them.
"""

import itertools
import math
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from benchmarks.result import Result
from benchmarks.stage import bare_cluster, both_api_servers, enforce, operating, plain_quota
from gpuquota.model.quantity import parse_quantity
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod, policy
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import burst, churning, config_map, holdings

LIMIT = 56
NAMES = (mig("1g.10gb"), mig("1g.10gb.me"))
BURSTS = 3
SECONDS = 10
CREATES = 1700  # beside each of the three kinds of neighbour, through one API server and through two
NEIGHBOURS = {
    "alone": {},
    "beside a CPU quota": {"compute": {"requests.cpu": 100_000}},
    "beside two quotas": {"compute": {"requests.cpu": 100_000}, "objects": {"count/configmaps": 1000}},
}
_numbers = itertools.count()


def run():
    with bare_cluster() as cluster:
        with operating(cluster) as operator:
            for mode, beside in itertools.product(("plain", "default"), NEIGHBOURS):
                yield from _measure(
                    cluster.api, mode, beside, _stage(cluster, mode, beside), mode == "default"
                )
            with both_api_servers(cluster) as both:
                for beside in NEIGHBOURS:
                    namespaces = _stage(cluster, "default", beside)
                    yield from _measure(both, "default, two API servers", beside, namespaces, True)
            yield from _reuse(cluster)
            yield from _false_charges(cluster)
            left = {
                each: _stage(cluster, *each) for each in itertools.product(("default", "strict"), NEIGHBOURS)
            }
            yield from _killed(cluster, operator)
        for (mode, beside), namespaces in left.items():
            yield from _measure(cluster.api, f"{mode}, operator killed", beside, namespaces, False)


def _stage(cluster, mode, beside):
    """A namespace for each burst, and one for the churn."""
    namespaces = [cluster.add_namespace(f"{mode}-{next(_numbers)}") for _ in range(BURSTS + 1)]
    plain = {"plain": {f"requests.{NAMES[0]}": LIMIT}} if mode == "plain" else {}
    for namespace, (name, hard) in itertools.product(namespaces, (NEIGHBOURS[beside] | plain).items()):
        plain_quota(cluster, namespace, hard, name)
    if mode != "plain":
        enforce(cluster, policy(namespaces[0], *namespaces, gpus=LIMIT // 7, strict=mode == "strict"))
    return namespaces


def _measure(api, case, beside, namespaces, is_counting):
    target = 0 if is_counting or case.startswith("strict") else None
    bursts = [_burst(api, beside, each) for each in namespaces[1:]]
    peaks, false_charges = zip(*bursts, strict=True)
    most = f"{case}, {beside}, burst: pods over the limit (held {', '.join(map(str, peaks))}"
    yield Result(
        f"{most}; CPUs charged to no pod {sum(false_charges)})",
        max(int(max(peaks)) - LIMIT, 0),
        at_most=target,
    )

    names = itertools.cycle(NAMES[:1] if case == "plain" else NAMES)
    with (
        holdings(api, namespaces[0], _slices) as held,
        _other_traffic(api, beside, namespaces[0]),
        churning(api, lambda: pod(namespaces[0], {next(names): 1, "cpu": 1}), 16, LIMIT - 16) as created,
    ):
        time.sleep(SECONDS)
        wait_for("enough creates", lambda: not is_counting or len(created) >= CREATES, 1800)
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
    return held, _cpus(compute) - held if compute else 0


def _cpus(quota):
    return int(parse_quantity(quota["status"]["used"]["requests.cpu"]))


def _reuse(cluster):
    """4 of 8 GPUs are freed 30 times, and a pod that needs them retries. Ten small pods come and go a second."""
    api, namespace, stop, waits = cluster.api, _stage(cluster, "default", "alone")[0], threading.Event(), []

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
    yield Result("freed GPUs usable, median", statistics.median(waits), "s")
    yield Result("freed GPUs usable, worst", max(waits), "s", at_most=1)


def _false_charges(cluster):
    """From the end of a burst that left some on the CPU quota."""
    api, beside, waits = cluster.api, "beside two quotas", []
    for namespace in _stage(cluster, "default", beside):
        held, charged = _burst(api, beside, namespace)
        began, compute = time.perf_counter(), f"/api/v1/namespaces/{namespace}/resourcequotas/compute"
        wait_for("them to go", lambda at=compute, held=held: _cpus(api.get(at)) == held, 400, every=0.05)
        waits += [time.perf_counter() - began] * (charged > 0)
    yield Result(
        f"false charges gone, worst of {len(waits)} bursts", max(waits, default=math.nan), "s", at_most=10
    )


def _killed(cluster, operator):
    """In each namespace, clients hold one of 8 GPUs at a time, so they always fit. They are watched for 90 s."""
    api, stop = cluster.api, threading.Event()
    cases = {_stage(cluster, "default", "alone")[0]: each for each in ((3, 2), (8, 2), (6, 0.5), (6, 10))}
    refused = {each: [] for each in cases}

    def hold(namespace, seconds):
        while not stop.is_set():
            if not (answer := api.try_create(pod(namespace, {GPU: 1}))).ok:
                refused[namespace].append(time.perf_counter())
            stop.wait(seconds if answer.ok else 0.25)
            if answer.ok:
                api.delete(path_of(answer.body))

    with ThreadPoolExecutor(32) as pool:
        for namespace, (clients, seconds) in cases.items():
            for _ in range(clients):
                pool.submit(hold, namespace, seconds)
        time.sleep(12)
        operator.stop(grace=0)
        killed = time.perf_counter()
        time.sleep(90)
        stop.set()
    for namespace, (clients, seconds) in cases.items():
        # Eight clients fill the budget, so each is refused for a moment even under a plain quota.
        times = [each for each in refused[namespace] if each > killed]
        case = f"operator killed, {clients} clients that hold a GPU for {seconds} s: refused for"
        yield Result(case, _longest_run(times), "s", at_most=30)


def _longest_run(times):
    """Of refusals that are less than a second apart."""
    longest, began = 0.0, min(times, default=0.0)
    for before, after in itertools.pairwise(sorted(times)):
        began = after if after - before >= 1 else began
        longest = max(longest, after - began)
    return longest
