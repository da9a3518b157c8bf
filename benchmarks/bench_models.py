"""What `models` adds to creating a pod, and to the operator's memory.

Admission is measured as in bench_guards.py, against a plain quota of one key on a control plane with no guards.
It is one of 200 policies. It has three models, two of them capped, and seven keys. A pod on a capped model is
charged to two quotas. At the end the guards are removed, which shows what Kubernetes itself takes for those quotas.
Memory is the operator's peak while it brings 1,000 namespaces under three capped models, which is 4,000 quotas.
"""

import random
import re
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import large_cluster
from benchmarks.result import Result
from benchmarks.stage import add_policies, bare_cluster, enforce, operating, plain_quota, wait_until_idle
from gpuquota.guards.mutations import mutations
from gpuquota.guards.policies import guards
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import A100, GPU, mig, pod, policy, whole_node
from gpuquota.sandbox.processes import wait_for

ROUNDS, WARM_UP = 200, 30
NAMESPACES, NODES = 1000, 300
PRODUCTS = {"h100": "NVIDIA-H100-80GB-HBM3", "a100": A100, "l4": "NVIDIA-L4"}
MODELS = [{"name": "h100", "gpus": 5000}, {"name": "a100", "gpus": 5000}, {"name": "l4"}]
NAMED = {
    "a capped model": {
        "nodeSelector": {f"{GPU}.product": PRODUCTS["h100"]},
        "priorityClassName": "gpuquota.h100",
    },
    "a model without a cap": {"nodeSelector": {f"{GPU}.product": PRODUCTS["l4"]}},
}


def run():
    for version in ("1.30", "1.34"):
        yield from admission(version)
    yield from memory()


def admission(version):
    with bare_cluster(version) as guarded, bare_cluster(version) as plain:
        for cluster in (guarded, plain):
            cluster.add_namespace("ml")
        plain_quota(plain, "ml", {f"requests.{GPU}": 10_000})
        guarded.api.apply(*(whole_node(name, 8, product) for name, product in PRODUCTS.items()))
        with operating(guarded):
            add_policies(guarded, "other")
            enforce(guarded, policy("ml", "ml", gpus=10_000, models=MODELS))
        wait_until_idle(guarded)
        yield from _compare(version, guarded, plain, NAMED)
        if version == "1.34":
            guarded.api.apply(*mutations("v1beta1"))
            wait_for("the mutation", lambda: guarded.api.try_create(pod("ml", {GPU: 1})).ok)
            yield from _compare(version, guarded, plain, {"no model, which the mutation chooses": {}})
        for each in (*guards(), *mutations("v1beta1")):
            guarded.api.delete(path_of(each))
        wait_for("the guards to go", lambda: guarded.api.try_create(pod("ml", {mig("9g.90gb"): 1})).ok)
        yield from _compare(f"{version}, with no guards", guarded, plain, NAMED, target=None)


def _compare(version, guarded, plain, kinds, target=2):
    times, order = defaultdict(list), random.Random(0)
    cases = [("plain", plain, {}), *((kind, guarded, spec) for kind, spec in kinds.items())]
    for _ in range(WARM_UP + ROUNDS):
        for kind, cluster, spec in order.sample(cases, len(cases)):
            time.sleep(0.005)  # lets the last create's watchers finish, so that this one does not pay
            began = time.perf_counter()
            cluster.api.create(pod("ml", {GPU: 1}, **spec))
            times[kind].append(time.perf_counter() - began)
    medians = {kind: 1000 * statistics.median(each[WARM_UP:]) for kind, each in times.items()}
    for kind in kinds:
        yield Result(
            f"{version}: creating a pod that names {kind}", medians[kind], "ms", medians["plain"], target
        )


def memory():
    def add(number):
        metadata = {"name": f"team-{number}", "labels": large_cluster.LABELS}
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        if number < NODES:
            api.create(whole_node(f"node-{number}", 8, list(PRODUCTS.values())[number % len(PRODUCTS)]))
        api.create(pod(metadata["name"], {GPU: 1}, nodeName=f"node-{number % NODES}"))

    models = [{"name": name, "gpus": 8} for name in PRODUCTS]
    everyone = policy(
        "everyone", gpus=16, models=models, namespaceSelector={"matchLabels": large_cluster.LABELS}
    )
    with bare_cluster(flags=["--disable-admission-plugins=ServiceAccount"]) as cluster:
        api = cluster.api
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(add, range(NAMESPACES)))
        with operating(cluster) as operator:
            enforce(cluster, everyone)
            wait_for(
                "the use by model", lambda: "used" in api.get(path_of(everyone))["status"]["models"][0], 300
            )
            operator.fetch("/metrics")
            peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{operator.pid}/status").read_text())
    yield Result(
        "peak resident memory, 1,000 namespaces with three models", int(peak[1]) / 1024, "MiB", at_most=250
    )
