"""One policy over every namespace, until all its quotas are written, and a bare client that writes the same.

Each figure is a median, because single runs differ by half.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.stage import enforce, run_bare_client, wait_until_idle
from gpuquota.model.meta import parse_time
from gpuquota.model.names import POLICY_LABEL
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.processes import wait_for

RUNS = 5
_QUOTA = {"apiVersion": "v1", "kind": "ResourceQuota"}
_KEPT = ("name", "namespace", "labels", "annotations", "ownerReferences")


def _stored(cluster):
    return cluster.api.items("/api/v1/resourcequotas", labelSelector=POLICY_LABEL)


def roll_out(cluster, operator, policy, size):
    """Seconds, by the operator's own log, because polling would take CPU from it. The policy stays."""

    def created():
        lines = operator.log.read_text().splitlines()
        return [line for line in lines if "created a quota" in line or '"move": "create"' in line]

    def once():
        remove(cluster, policy)
        wait_until_idle(cluster, operator)
        wanted, began = len(created()) + size, time.time()
        cluster.api.apply(policy)
        wait_for("the quotas", lambda: len(created()) >= wanted, 600, every=0.5)
        seconds = parse_time(json.loads(created()[wanted - 1])["time"]) - began
        enforce(cluster, policy)
        return seconds

    return median(once() for _ in range(RUNS))


def remove(cluster, policy):
    cluster.api.delete(path_of(policy))
    wait_for("its quotas to go", lambda: not _stored(cluster), 600, every=0.5)


def copy_quotas(cluster):
    return [
        _QUOTA | {"metadata": {key: each["metadata"][key] for key in _KEPT}, "spec": each["spec"]}
        for each in _stored(cluster)
    ]


def write_bare(cluster, policy, quotas):
    """Seconds. The operator must be stopped. The quotas get a live owner, or they would be collected."""
    remove(cluster, policy)
    owner = cluster.api.create(policy)["metadata"]["uid"]
    for quota in quotas:
        quota["metadata"]["ownerReferences"][0]["uid"] = owner

    def once():
        wait_until_idle(cluster)
        seconds = run_bare_client(cluster, create=[(path_of(each, named=False), each) for each in quotas])[
            "seconds"
        ]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(cluster.api.delete, map(path_of, quotas)))
        return seconds

    seconds = median(once() for _ in range(RUNS))
    remove(cluster, policy)
    return seconds
