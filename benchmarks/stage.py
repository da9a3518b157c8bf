"""What several benchmarks set up."""

import itertools
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

from gpuquota.model.meta import Json
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import Api, path_of
from gpuquota.sandbox.cluster import Cluster
from gpuquota.sandbox.control_plane import control_plane
from gpuquota.sandbox.operator import Operator, install
from gpuquota.sandbox.processes import Process, wait_for

PROFILES = ("1g.10gb", "1g.10gb.me", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb")


@contextmanager
def bare_cluster(version: str = "1.34", flags: Sequence[str] = ()) -> Iterator[Cluster]:
    """With seven GPU names on offer. The scheduler is stopped: admission is what is measured."""
    with control_plane(version, flags) as cluster:
        cluster.processes["kube-scheduler"].stop(grace=0)
        cluster.api.apply(objects.whole_node("whole"), objects.mig_node("mig", dict.fromkeys(PROFILES, 8)))
        yield cluster


@contextmanager
def operating(cluster: Cluster) -> Iterator[Operator]:
    install(cluster)
    operator = Operator(cluster)
    operator.start()
    try:
        operator.wait_ready(600)
        yield operator
    finally:
        operator.stop()


class _TakingTurns(Api):
    def __init__(self, first: Api, second: Api) -> None:
        super().__init__(first.server, first.ca_file, first.token)
        self._turns = itertools.cycle((first, second))

    def try_create(self, obj):
        return next(self._turns).try_create(obj)


@contextmanager
def both_api_servers(cluster: Cluster) -> Iterator[Api]:
    """Creates go to two API servers in turn. The guards must be installed."""
    with cluster.second_api_server() as second:
        wait_until_idle(cluster)
        yield _TakingTurns(cluster.api, second)


def enforce(cluster: Cluster, policy: Json) -> None:
    cluster.api.apply(policy)

    def enforced() -> bool:
        stored = cluster.api.get(path_of(policy))
        wanted = ("Enforced", "True", stored["metadata"]["generation"])
        conditions = stored["status"].get("conditions", ())
        return any(
            (each["type"], each["status"], each["observedGeneration"]) == wanted for each in conditions
        )

    wait_for("the policy to be enforced", enforced, 600, every=0.2)


def add_policies(cluster: Cluster, prefix: str, count: int = 199) -> None:
    """Other teams', each selecting one namespace by a label."""
    teams = [cluster.add_namespace(f"{prefix}-{each}", {"team": f"{prefix}-{each}"}) for each in range(count)]
    policies = [
        objects.policy(each, gpus=8, namespaceSelector={"matchLabels": {"team": each}}) for each in teams
    ]
    cluster.api.apply(*policies)
    for each in policies:
        enforce(cluster, each)


def plain_quota(cluster: Cluster, namespace: str, hard: dict[str, int], name: str = "plain") -> str:
    """Its path, once it is in force."""
    path = path_of(cluster.api.create(objects.quota(namespace, name, hard)))
    wait_for("the quota to sync", lambda: cluster.api.get(path)["status"].get("used"))
    return path


def run_bare_client(cluster: Cluster, **job: object) -> Json:
    job |= {"server": cluster.api.server, "ca": str(cluster.api.ca_file), "token": cluster.api.token}
    program = [sys.executable, Path(__file__).with_name("bare_client.py")]
    done = subprocess.run(program, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


def wait_until_idle(cluster: Cluster, *others: Process) -> None:
    processes = [cluster.processes["kube-apiserver"], cluster.processes["kube-controller-manager"], *others]

    def cpu() -> float:
        return sum(sum(psutil.Process(each.pid).cpu_times()[:2]) for each in processes)

    def is_idle() -> bool:
        before = cpu()
        time.sleep(2)
        return cpu() - before < 0.12 * len(processes)

    # Three times in a row, because the audit rests for up to five seconds between passes.
    wait_for("everything to be idle", lambda: all(is_idle() for _ in range(3)), 600, every=0)
