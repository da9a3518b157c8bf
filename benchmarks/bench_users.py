"""Limits for each user: how far a Job gets past one, and what 5,000 users cost.

Each of the 5,000 holds one pod, in one namespace. The baseline is a second control plane with no guards, and a plain
quota of one key over as many pods. Creates alternate between the two, each for a new user, and the operator runs, so
its write for one create is in the way of the next. The scheduler is stopped.
"""

import json
import statistics
import time

import psutil

from benchmarks.result import Result
from benchmarks.stage import bare_cluster, enforce, operating, plain_quota
from gpuquota.cluster import kinds
from gpuquota.sandbox.hub import USERNAME, server
from gpuquota.sandbox.objects import GPU, job, pod, policy
from gpuquota.sandbox.processes import wait_for
from gpuquota.sandbox.traffic import burst

USERS = 5000
JOBS = 20
ROUNDS, WARM_UP = 200, 30
HOURS = {"limit": 20, "period": "Week"}


def run():
    with bare_cluster() as guarded, bare_cluster() as plain, operating(guarded) as operator:
        yield from _jobs(guarded)
        for cluster in (guarded, plain):
            cluster.add_namespace("hub")
            # Bound, so that the ledger meters them.
            pods = (_of(pod("hub", {GPU: 1}, nodeName="whole"), _name(each)) for each in range(USERS))
            assert all(each.ok for each in burst(cluster.api, pods, 8))
        plain_quota(plain, "hub", {f"requests.{GPU}": 100_000})
        enforce(guarded, policy("hub", "hub", gpus=100_000))
        yield _creates("the policy without perUser", guarded, plain, USERS)
        limits = {"label": USERNAME, "gpus": 1, "gpuHours": HOURS}
        enforce(guarded, policy("hub", "hub", gpus=100_000, perUser=limits))
        _wait_until_refused(guarded, server("hub", _name(USERS - 1), {GPU: 1}))
        yield _creates(f"{USERS} users", guarded, plain, USERS + ROUNDS, 1.5)
        yield Result(
            "the operator's memory",
            psutil.Process(operator.pid).memory_info().rss / 2**20,
            "MiB",
            at_most=250,
        )
        own = (kinds.USER_LIMIT, kinds.LEDGER, kinds.STATEMENT, kinds.POLICY, kinds.REPORT, kinds.QUOTA)
        size, kind = max(
            (len(json.dumps(each, separators=(",", ":"))), kind.name)
            for kind in own
            for each in guarded.api.items(kind.path())
        )
        yield Result(f"the largest object, a {kind}", size / 1024, "KiB", at_most=1024)


def _creates(what, guarded, plain, first, target=None):
    times = {"guarded": [], "plain": []}
    for number in range(first, first + ROUNDS):
        for case, cluster in (("guarded", guarded), ("plain", plain))[:: (-1) ** number]:
            time.sleep(0.03)
            began = time.perf_counter()
            cluster.api.create(server("hub", _name(number), {GPU: 1}))
            times[case].append(1000 * (time.perf_counter() - began))
    limited, baseline = (statistics.median(each[WARM_UP:]) for each in times.values())
    return Result(f"creating a server, {what}", limited, "ms", baseline, target)


def _name(number):
    return f"student-{number:04}-example-edu"


def _of(manifest, user):
    return manifest | {"metadata": manifest.get("metadata", {}) | {"labels": {USERNAME: user}}}


def _wait_until_refused(cluster, manifest):
    wait_for("a refusal", lambda: "GPU limit for user" in cluster.api.dry_run(manifest).message, 120)


def _jobs(cluster):
    api, name = cluster.api, cluster.add_namespace("jobs")
    enforce(cluster, policy(name, name, gpus=1000, perUser={"label": USERNAME, "gpus": 1}))
    _wait_until_refused(cluster, server(name, "greedy", {GPU: 2}))

    def pods_of(user):
        return len(api.items(kinds.POD.path(name), labelSelector=f"{USERNAME}={user}"))

    def was_refused(user):
        return api.items(
            kinds.REFUSALS.path(name), fieldSelector=f"reason=FailedCreate,involvedObject.name={user}"
        )

    counts = []
    for user in (f"user-{each}" for each in range(JOBS)):
        manifest = job(name, user, {GPU: 1}, parallelism=16, completions=16)
        manifest["spec"]["template"] = _of(manifest["spec"]["template"], user)
        api.create(manifest)
        time.sleep(0.7)  # polling would slow the very thing that is measured
        wait_for("the Job to stop growing", lambda user=user: was_refused(user) or pods_of(user) == 16)
        counts.append(pods_of(user))
        api.delete(f"/apis/batch/v1/namespaces/{name}/jobs/{user}")
        time.sleep(0.5)
    yield Result("pods that a Job of 16 gets under a limit of 1, median", statistics.median(counts))
    yield Result(f"the same, most of {JOBS}", max(counts))
