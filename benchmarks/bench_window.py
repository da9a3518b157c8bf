"""How long a namespace waits for its quota after it is created or labelled, and what gets in meanwhile.

The time runs from the request that creates or labels the namespace to a watch showing its quota
synced. Then, for fresh namespaces, one client asks for 2 GPUs under a budget of 1, over and over, from
the moment of labelling until the budget refuses it: without the coverage guard, and with it.
"""

import statistics
import time

from benchmarks.result import Result
from benchmarks.stage import bare_cluster, enforce, operating
from gpuquota.install.coverage import coverage
from gpuquota.sandbox.objects import GPU, pod, policy
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.watching import Watch

ROUNDS = 30
LABELS = {"tier": "research"}


def run():
    with (
        bare_cluster() as cluster,
        operating(cluster),
        Watch(cluster.api, "/api/v1/resourcequotas") as quotas,
    ):
        cluster.add_namespace("first", LABELS)
        enforce(cluster, policy("window", gpus=1, namespaceSelector={"matchLabels": LABELS}))
        for how in ("created", "labelled"):
            windows = [
                _window(cluster, quotas, f"{how}-{index}", how == "labelled") for index in range(ROUNDS)
            ]
            yield Result(
                f"namespace {how} to quota in force, median", 1000 * statistics.median(windows), "ms"
            )
            yield Result(f"namespace {how} to quota in force, longest", 1000 * max(windows), "ms")
        slipped = sum(_slip(cluster, f"open-{index}") for index in range(ROUNDS))
        yield Result(f"pods over budget in {ROUNDS} windows, no coverage guard", slipped, at_most=0)
        cluster.api.apply(*coverage())
        wait_for("the guard to load", lambda: not cluster.api.try_create(pod("default", {GPU: 1})).ok)
        slipped = sum(_slip(cluster, f"closed-{index}") for index in range(ROUNDS))
        yield Result(f"pods over budget in {ROUNDS} windows, coverage guard", slipped, at_most=0)


def _window(cluster, quotas, name, exists):
    if exists:
        cluster.add_namespace(name)
    since, began = len(quotas.events), time.perf_counter()
    cluster.add_namespace(name, LABELS)
    return (
        quotas.first(since, lambda each: each["metadata"]["namespace"] == name and each["status"].get("hard"))
        - began
    )


def _slip(cluster, name):
    cluster.add_namespace(name)
    cluster.api.patch(f"/api/v1/namespaces/{name}", {"metadata": {"labels": LABELS}})
    wait_for(
        "the limit", lambda: "exceeded quota" in cluster.api.try_create(pod(name, {GPU: 2})).message, every=0
    )
    return len(cluster.api.items(f"/api/v1/namespaces/{name}/pods"))
