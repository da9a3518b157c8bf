"""What the guards add to creating a pod.

Guards are cluster-wide, so the baseline is a second control plane with none. Creates alternate between
the two. Halfway they swap roles, so that neither's luck counts. The managed quota has seven keys. The
targets are held against a plain quota of one key, which is what users have before. Kubernetes itself is slower
with more keys, so a plain quota of the same seven is shown too.
The cluster has 200 policies, each with a selector and a namespace.
The operator is stopped while pods are timed; it is not on their path.
"""

import random
import statistics
import time
from collections import defaultdict

from benchmarks.result import Result
from benchmarks.stage import (
    PROFILES,
    add_policies,
    bare_cluster,
    enforce,
    operating,
    plain_quota,
    wait_until_idle,
)
from gpuquota.guards.policies import guards
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, mig, pod, policy

ROUNDS = 300
WARM_UP = 50
CASES = ("managed", "same-keys", "one-key")
KINDS = {"a GPU pod": ({GPU: 1}, 1.3), "a pod without GPUs": ({}, 1.15)}


def run():
    for version in ("1.30", "1.34"):
        times = defaultdict(list)
        with bare_cluster(version) as one, bare_cluster(version) as other:
            for half, (guarded, plain) in enumerate(((one, other), (other, one))):
                _measure(guarded, plain, half, times)
        for kind, (_, target) in KINDS.items():
            managed, alike, least = (1000 * statistics.median(times[kind, each]) for each in CASES)
            yield Result(f"{version}: creating {kind}", managed, "ms", least, target)
            yield Result(f"{version}: the same, against a quota of the same keys", managed, "ms", alike)


def _measure(guarded, plain, half, times):
    for each in guards():
        plain.api.delete(path_of(each))
    places = [
        (case, cluster, cluster.add_namespace(f"{case}-{half}"))
        for case, cluster in zip(CASES, (guarded, plain, plain), strict=True)
    ]
    plain_quota(plain, places[1][2], {f"requests.{name}": 10_000 for name in (GPU, *map(mig, PROFILES))})
    plain_quota(plain, places[2][2], {f"requests.{GPU}": 10_000})
    with operating(guarded):
        add_policies(guarded, f"other-{half}")
        enforce(guarded, policy(places[0][2], places[0][2], gpus=10_000))
    wait_until_idle(guarded)
    order = random.Random(half)
    for number in range(WARM_UP + ROUNDS):
        for kind, (limits, _) in KINDS.items():
            for case, cluster, namespace in order.sample(places, len(places)):
                time.sleep(0.005)  # lets the last create's watchers finish, so that this one does not pay
                began = time.perf_counter()
                cluster.api.create(pod(namespace, limits, f"pod-{number}-{len(limits)}"))
                if number >= WARM_UP:
                    times[kind, case].append(time.perf_counter() - began)
