"""How quickly allowance follows a refusal.

A team of 16 GPUs is spread over its namespaces, and a real ReplicaSet asks for a pod of 8. The time
runs from its FailedCreate Event reaching a watch to the raised allowance reaching one. The baseline, in
turn with each, is a patch of a plain quota's limit until status.hard shows it.

Then 30 namespaces share 8 idle GPUs, and each in turn tries a bare pod every 0.1 s until it is admitted. Last is the
price of that: creating a GPU pod in a team, which also charges the trace, against the same under `gpus`.
"""

import statistics
import time

from benchmarks.result import Result
from benchmarks.stage import bare_cluster, enforce, operating, plain_quota
from gpuquota.budget.annotations import parse_budget
from gpuquota.model.names import BUDGETS_ANNOTATION, TRACE_LABEL, TRACED_REPORT
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, deployment, pod, policy
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.watching import Watch

ROUNDS = 15


def run():
    with bare_cluster() as cluster, operating(cluster):
        plain = plain_quota(cluster, cluster.add_namespace("plain"), {f"requests.{GPU}": 1})
        for size in (5, 200):
            name = f"team-of-{size}"
            team = [cluster.add_namespace(f"{name}-{index}") for index in range(size)]
            enforce(cluster, policy(name, *team, sharedGPUs=16))
            with (
                Watch(cluster.api, "/api/v1/resourcequotas", labelSelector=f"!{TRACE_LABEL}") as quotas,
                Watch(cluster.api, "/api/v1/events", fieldSelector="reason=FailedCreate") as events,
            ):
                moves, syncs = [], []
                for number in range(ROUNDS):
                    syncs.append(_update_and_sync(cluster, quotas, plain, size + number))
                    moves.append(_refuse_and_move(cluster, quotas, events, name, number))
            moved, synced = (1000 * statistics.median(each) for each in (moves, syncs))
            yield Result(f"refusal to allowance moved, {size} namespaces", moved, "ms", synced, 5)
        yield from _bare_pods(cluster)
        yield _price_of_the_trace(cluster)


def _traced_team(cluster, name, size, gpus):
    team = [cluster.add_namespace(f"{name}-{index}") for index in range(size)]
    enforce(cluster, policy(name, *team, sharedGPUs=gpus))

    def are_traced():
        quotas = cluster.api.items("/api/v1/resourcequotas", labelSelector=f"gpuquota.dev/policy={name}")
        return all(
            TRACED_REPORT in each["metadata"]["annotations"]
            and each["status"]["hard"] == each["spec"]["hard"]
            for each in quotas
        )

    wait_for("the traces", are_traced)
    return team


def _bare_pods(cluster):
    waits = []
    for name in _traced_team(cluster, "notebooks", 30, 8):
        began, manifest = time.perf_counter(), pod(name, {GPU: 1}, "notebook")
        if not cluster.api.try_create(manifest).ok:
            wait_for("admission", lambda manifest=manifest: cluster.api.try_create(manifest).ok, every=0.1)
            waits.append(time.perf_counter() - began)
        cluster.api.delete(path_of(manifest))
    yield Result(f"refusal to admission of {len(waits)} bare pods, median", statistics.median(waits), "s")
    yield Result("the same, slowest", max(waits), "s", at_most=3)


def _price_of_the_trace(cluster):
    (traced,), alone = _traced_team(cluster, "traced", 1, 10_000), cluster.add_namespace("alone")
    enforce(cluster, policy("alone", alone, gpus=10_000))
    times = {traced: [], alone: []}
    for _ in range(200):
        for name, own in times.items():
            time.sleep(0.02)  # lets the last create's watchers finish
            began = time.perf_counter()
            cluster.api.create(pod(name, {GPU: 1}))
            own.append(1000 * (time.perf_counter() - began))
    in_a_team, baseline = map(statistics.median, times.values())
    return Result("creating a GPU pod in a team", in_a_team, "ms", baseline)


def _allowance(quota):
    return parse_budget(quota["metadata"]["annotations"][BUDGETS_ANNOTATION]).gpus.compute


def _settle(quotas):
    wait_for(
        "the quotas to be still",
        lambda: not quotas.events or time.perf_counter() - quotas.events[-1][0] > 0.5,
    )


def _update_and_sync(cluster, quotas, path, limit):
    _settle(quotas)
    since, hard, began = len(quotas.events), {f"requests.{GPU}": str(limit)}, time.perf_counter()
    cluster.api.patch(path, {"spec": {"hard": hard}})
    return quotas.first(since, lambda each: each["status"].get("hard") == hard) - began


def _refuse_and_move(cluster, quotas, events, policy_name, number):
    _settle(quotas)
    stored = cluster.api.items("/api/v1/resourcequotas", labelSelector=f"gpuquota.dev/policy={policy_name}")
    poorest = min(stored, key=_allowance)["metadata"]["namespace"]
    since = len(events.events), len(quotas.events)
    workload = cluster.api.create(
        deployment(poorest, f"large-{number}", {GPU: 8}, 1) | {"kind": "ReplicaSet"}
    )
    refused = events.first(
        since[0], lambda each: each["involvedObject"]["uid"] == workload["metadata"]["uid"]
    )
    moved = quotas.first(
        since[1], lambda each: each["metadata"]["namespace"] == poorest and _allowance(each) >= 8
    )
    pods = f"/api/v1/namespaces/{poorest}/pods"
    wait_for("the pod", lambda: cluster.api.items(pods))
    cluster.api.delete(path_of(workload))
    wait_for("the pod to go", lambda: cluster.api.delete(pods) or not cluster.api.items(pods))
    return moved - refused
