"""How fast `gpuquota audit` is on a live cluster, and how it grows with its files.

Live: a real control plane holds 1,000 namespaces with a quota each, 10,000 GPU pods and 100 nodes. Every
tenth quota has a dead key, and every tenth leaves MIG uncapped. The whole command, from start to exit, runs
against `kubectl get nodes,resourcequotas,pods -A -o json | jq`, where jq does the usual check for an empty
`status.used`. They take turns twice, and the best time of each counts. Then the command runs once with a
terminal as stderr, for the time until it first shows progress.

Files: the same objects as a JSON dump and as a YAML dump, at one size and at ten times that: 1,000 and 10,000
namespaces for JSON, 200 and 2,000 for YAML. CPU time and peak memory are the child's own, less those of a run
on one namespace, so that a fixed start-up cost cannot hide growth. Linear is a ratio of 10; the target allows
13 for noise and caches.

Every run's findings are counted, so that a fast wrong answer fails.
"""

import json
import os
import pty
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import yaml

from benchmarks.result import Result
from gpuquota.model.meta import Json
from gpuquota.sandbox import objects
from gpuquota.sandbox.binaries import fetch
from gpuquota.sandbox.cluster import Cluster
from gpuquota.sandbox.control_plane import control_plane
from gpuquota.sandbox.objects import GPU, mig
from gpuquota.sandbox.processes import wait_for

NAMESPACES, PODS_EACH = 1000, 10
SMALL = mig("1g.10gb")
AUDIT = [sys.executable, "-m", "gpuquota", "audit", "-o", "json"]
USUAL_CHECK = '.items[] | select(.kind == "ResourceQuota" and (.status.used | length) == 0) | .metadata.name'
# A child's peak memory starts at its parent's, so a small process stands between the two.
MEASURE = """import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stderr=subprocess.DEVNULL)
use = os.wait4(child.pid, 0)[2]
print(use.ru_utime + use.ru_stime, use.ru_maxrss / 1024, file=sys.stderr)"""


def run() -> Iterator[Result]:
    yield from _live()
    with tempfile.TemporaryDirectory(prefix="gpuquota-bench-") as folder:
        yield from _growth(Path(folder) / "dump.json", NAMESPACES)
        yield from _growth(Path(folder) / "dump.yaml", NAMESPACES // 5)


def _nodes(namespaces: int) -> list[Json]:
    pairs = range(max(namespaces // 20, 1))
    whole = [objects.whole_node(f"whole-{index}", 100) for index in pairs]
    return whole + [objects.mig_node(f"sliced-{index}", {"1g.10gb": 100}) for index in pairs]


def _quota(index: int) -> Json:
    hard = {f"requests.{GPU}": 50} | ({} if index % 10 == 1 else {f"requests.{SMALL}": 50})
    quota = objects.quota(f"team-{index}", "gpus", hard | ({f"limits.{GPU}": 50} if index % 10 == 0 else {}))
    return quota | {
        "status": {"hard": quota["spec"]["hard"], "used": dict.fromkeys(hard, str(PODS_EACH // 2))}
    }


def _pods(index: int) -> Iterator[Json]:
    for number in range(PODS_EACH):
        name, node = (GPU, "whole") if number % 2 else (SMALL, "sliced")
        limits = {name: 1, "cpu": 1, "memory": "4Gi"}
        pod = objects.pod(f"team-{index}", limits, f"pod-{number}", nodeName=f"{node}-{index // 20}")
        yield pod | {"status": {"phase": "Running"}}


def _check(output: str, namespaces: int) -> None:
    found = Counter(each["code"] for each in json.loads(output)["findings"])
    wanted = Counter(DeadKey=len(range(0, namespaces, 10)), UncappedResource=len(range(1, namespaces, 10)))
    if found != wanted:
        raise AssertionError(f"the audit found {dict(found)}, and should have found {dict(wanted)}")


def _fill(cluster: Cluster) -> None:
    def fill(index: int) -> None:
        cluster.add_namespace(f"team-{index}")
        for each in (*_pods(index), _quota(index)):
            cluster.api.create(each)

    def counted() -> bool:
        quotas = cluster.api.items("/api/v1/resourcequotas")
        return all(set(each["status"].get("used", {}).values()) == {str(PODS_EACH // 2)} for each in quotas)

    cluster.processes["kube-scheduler"].stop(grace=0)  # the pods name their nodes
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(cluster.api.create, _nodes(NAMESPACES)))
        list(pool.map(fill, range(NAMESPACES)))
    wait_for("the quotas to be counted", counted, timeout=300, every=1)


def _live() -> Iterator[Result]:
    jq = fetch("jq") / "jq"
    with control_plane() as cluster:
        _fill(cluster)
        own = f"--kubeconfig={cluster.kubeconfig}"
        kubectl = [cluster.kubectl_binary, own, f"--cache-dir={cluster.folder / 'kubectl-cache'}"]
        ours, theirs = [], []
        for _ in range(2):
            start = time.perf_counter()
            listing = [*kubectl, "get", "nodes,resourcequotas,pods", "-A", "-o", "json"]
            with subprocess.Popen(listing, stdout=subprocess.PIPE) as dump:
                subprocess.run([jq, USUAL_CHECK], stdin=dump.stdout, stdout=subprocess.DEVNULL, check=True)
            theirs.append(time.perf_counter() - start)
            start = time.perf_counter()
            done = subprocess.run([*AUDIT, own], capture_output=True, text=True)
            ours.append(time.perf_counter() - start)
            _check(done.stdout, NAMESPACES)
        yield Result("live audit against kubectl | jq", min(ours), "s", min(theirs), at_most=1)
        yield Result(
            "first progress on a terminal, against kubectl | jq", _first_progress(own), "s", min(theirs), 1
        )


def _first_progress(kubeconfig: str) -> float:
    reader, writer = pty.openpty()
    start, shown, first = time.perf_counter(), b"", float("inf")
    with subprocess.Popen([*AUDIT, kubeconfig], stdout=subprocess.DEVNULL, stderr=writer):
        os.close(writer)
        with suppress(OSError):  # how Linux says that the other end has closed
            while more := os.read(reader, 4096):
                shown += more
                if b"reading " in shown:
                    first = min(first, time.perf_counter() - start)
    os.close(reader)
    return first


def _growth(path: Path, namespaces: int) -> Iterator[Result]:
    floor, small = (min(_measure(path, size) for _ in range(3)) for size in (1, namespaces))
    large = _measure(path, namespaces * 10)
    for index, (what, unit) in enumerate((("CPU time", "s"), ("memory", "MB"))):
        label = (
            f"{path.suffix[1:].upper()} dump of {namespaces * 10 * PODS_EACH:,} pods against a tenth: {what}"
        )
        yield Result(label, large[index] - floor[index], unit, small[index] - floor[index], at_most=13)


def _measure(path: Path, namespaces: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    path = path.with_stem(str(namespaces))
    if not path.exists():
        items = _nodes(namespaces) + [
            each for index in range(namespaces) for each in (_quota(index), *_pods(index))
        ]
        text = json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4)
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        path.write_text(text if path.suffix == ".json" else yaml.dump(json.loads(text), Dumper=dumper))
    done = subprocess.run([sys.executable, "-c", MEASURE, *AUDIT, "-f", path], capture_output=True, text=True)
    _check(done.stdout, namespaces)
    seconds, megabytes = map(float, done.stderr.split())
    return seconds, megabytes
