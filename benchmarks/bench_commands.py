"""How each command that reads objects grows, on a cluster and on files.

A real control plane gets 30 seeded teams, and then 300. The operator writes their quotas and is stopped. The
files are a dump of that cluster. Then, from files alone, one team that has no quotas yet, of 100 namespaces with a
grant each and of 1,000. $SEED draws other teams, and $KEEP_DUMPS names a folder for the dumps.

Each run is a process of its own. It first runs the command on a dump of one team, so that start-up is in
neither figure. Time is CPU time, the lesser of two runs for 30 teams. Memory is what the peak grows by. Below 50 ms and
4 MiB the figures are mostly noise, so a smaller baseline counts as that much.

`usage` gets one scrape, with a card for each running pod; its own benchmark has a Prometheus. `manifests`,
`completion` and `demo` read nothing, and `scale` measures the operator.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.result import Result
from benchmarks.seeded_teams import team, wide_team
from benchmarks.stage import operating
from gpuquota.model.meta import Json
from gpuquota.model.names import API_VERSION
from gpuquota.sandbox import devices
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.cluster import Cluster
from gpuquota.sandbox.control_plane import control_plane
from gpuquota.sandbox.exporter import SimulatedDevice, exposition, samples_of
from gpuquota.sandbox.operator import install
from gpuquota.sandbox.processes import wait_for

Cost = tuple[float, float]  # CPU seconds and mebibytes

TEAMS, WIDE, MOST_GROWTH = 30, 100, 12
LEAST_SECONDS, LEAST_MEBIBYTES = 0.05, 4.0
WHY = "why pod/waits -n team-0-0"
COMMANDS = (
    "audit",
    "status",
    WHY,
    "inventory",
    "plan",
    "import",
    "kueue",
    "pools",
    "classes",
    "layout",
    "report",
)
_DUMPED = (
    "nodes,namespaces,resourcequotas,pods,jobs,priorityclasses,deviceclasses,resourceslices,resourceclaims,"
    "gpuquotapolicies,gpugrants,gpuclusterreports,gpuledgers"
)
_MEASURE = """
import json, re, sys, time
import gpuquota.cluster.live
from gpuquota.cli.main import cli

def run(args):
    try:
        cli(args)
    except SystemExit as end:
        peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        return end.code, time.process_time(), peak / 1024

(_, started, floor), (code, ended, peak) = map(run, json.loads(sys.argv[1]))
print(code, ended - started, peak - floor, file=sys.stderr)
"""


def run() -> Iterator[Result]:
    seed, now = int(os.environ.get("SEED", "1")), time.time()
    with tempfile.TemporaryDirectory(prefix="gpuquota-bench-") as scratch:
        folder, figures, filled = Path(os.environ.get("KEEP_DUMPS", scratch)), [], 0
        with prepared_cluster() as cluster:
            for size in (1, TEAMS, 10 * TEAMS):
                fill(cluster, [list(team(seed, number, now)) for number in range(filled, size)])
                filled = size
                dump(cluster, folder, size)
                if size > 1:
                    figures.append(dict(_measure_all(cluster, folder, size)))
        yield from _growth(*figures)
        yield from _growth(*(dict(_measure_one_team(folder, seed, size, now)) for size in (WIDE, 10 * WIDE)))


def _growth(usual: Mapping[str, Cost], large: Mapping[str, Cost]) -> Iterator[Result]:
    for label, (seconds, mebibytes) in large.items():
        yield Result(f"{label}: CPU", seconds, "s", max(usual[label][0], LEAST_SECONDS), MOST_GROWTH)
        yield Result(f"{label}: memory", mebibytes, "MiB", max(usual[label][1], LEAST_MEBIBYTES), MOST_GROWTH)


@contextmanager
def prepared_cluster() -> Iterator[Cluster]:
    with control_plane() as cluster:
        cluster.processes["kube-scheduler"].stop(grace=0)  # the pods name their nodes
        cluster.api.apply(*devices.nvidia_classes())
        install(cluster)
        yield cluster


def dump(cluster: Cluster, folder: Path, size: int) -> None:
    for name, kinds in ((size, _DUMPED), (f"{size}-policies", "gpuquotapolicies")):
        (folder / f"{name}.json").write_text(cluster.kubectl("get", kinds, "-A", "-o", "json"))


def fill(cluster: Cluster, teams: Sequence[Sequence[Json]]) -> None:
    def create(manifests: Sequence[Json]) -> None:
        for each in manifests:
            # A quota that is not counted yet refuses pods for a moment.
            wait_for(f"a {each['kind']}", lambda each=each: cluster.api.try_create(each).ok)
            if each["kind"] == "Pod":
                cluster.api.patch(path_of(each) + "/status", {"status": each["status"]})

    def is_enforced() -> bool:
        return all(
            any(
                each["type"] == "Enforced" and (each["status"] == "True" or "Warn" in each["reason"])
                for each in policy["status"].get("conditions", ())
            )
            for policy in cluster.api.items(f"/apis/{API_VERSION}/gpuquotapolicies")
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(create, teams))
    with operating(cluster):
        wait_for("the policies to be enforced", is_enforced, 600, every=2)


def _measure_all(cluster: Cluster, folder: Path, size: int) -> Iterator[tuple[str, Cost]]:
    own = f"--kubeconfig={cluster.kubeconfig}"
    for command in map(str.split, COMMANDS):
        files = ["--against=files"] if command == ["plan"] else []
        live = [f"--filename={folder}/{size}-policies.json", "--against=cluster"] if files else []
        first = [*command, *files, own, f"--filename={folder}/1.json"]
        for where, flags in (("files", [*files, f"--filename={folder}/{size}.json"]), ("a cluster", live)):
            runs = [_measure(first, [*command, own, *flags]) for _ in range(2 if size == TEAMS else 1)]
            yield f"{command[0]} on {where}", min(runs)
    first, args = (["usage", f"-f{_scrape(folder, each)}", f"-f{folder}/{each}.json"] for each in (1, size))
    yield "usage on files", _measure(first, args)
    grant = ["grant", "team-0", "--gpus=1", "--for=1h", own]
    yield "grant on a cluster", _measure([*grant, "--dry-run"], grant)


def _scrape(folder: Path, size: int) -> Path:
    items = json.loads((folder / f"{size}.json").read_text())["items"]
    running = (each for each in items if each["kind"] == "Pod" and "nodeName" in each["spec"])
    cards = [
        SimulatedDevice(
            pod["spec"]["nodeName"], card, card % 9 / 10, "{namespace}/{name}".format(**pod["metadata"])
        )
        for card, pod in enumerate(running)
    ]
    path = folder / f"{size}.prom"
    path.write_text(exposition(samples_of(cards, 0)))
    return path


def _measure_one_team(folder: Path, seed: int, namespaces: int, now: float) -> Iterator[tuple[str, Cost]]:
    path = folder / f"wide-{namespaces}.json"
    path.write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": list(wide_team(seed, namespaces, now))})
    )
    for command in map(str.split, ("audit", "status", WHY, "plan --against=files", "kueue", "layout")):
        first, args = ([*command, f"--filename={each}"] for each in (folder / "1.json", path))
        yield f"{command[0]} on one wide team", _measure(first, args)


def _measure(first: Sequence[str], args: Sequence[str]) -> Cost:
    program = [sys.executable, "-c", _MEASURE, json.dumps([first, args])]
    done = subprocess.run(program, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode or (figures := done.stderr.splitlines()[-1].split())[0] not in ("0", "1"):
        raise AssertionError(f"gpuquota {' '.join(args)} could not run:\n{done.stderr[-2000:]}")
    return float(figures[1]), float(figures[2])
