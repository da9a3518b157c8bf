"""`gpuquota usage` on 1,000 and on 10,000 devices.

A real Prometheus is given one-minute scrapes of each fleet: three MIG cards of seven
instances to every four whole cards, eight cards a node, a pod on nine devices in ten. The command runs as
a process of its own, with `--window 32m --step 1m -o json`. Its time is from start to exit, so it
includes Prometheus' work; its memory is its peak resident set; its queries are counted by Prometheus.
The small fleet is the baseline for the large one. Starting the interpreter is the same for both, and would
flatter the ratio, so the time of a run over no devices is taken off each. That leaves the baseline
small and easy to disturb, so the three sizes take turns, and each figure is a median.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.result import Result
from gpuquota.sandbox.exporter import SimulatedDevice, samples_of
from gpuquota.sandbox.prometheus import LocalPrometheus, prometheus

ROUNDS = 7

# A child's peak starts at its parent's size, so the command reports the peak since its own exec.
_COMMAND = """
import atexit, re, sys
from gpuquota.cli.main import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr))
main()
"""


class Run(NamedTuple):
    seconds: float
    mebibytes: float
    queries: int


def fleet(size: int) -> list[SimulatedDevice]:
    devices = []
    for card in range(size):
        for instance, profile in enumerate(["1g.10gb"] * 7 if card % 7 < 3 else [""]):
            number = len(devices)
            if number == size:
                return devices
            pod = f"team-{number % 200}/worker-{number}" if number % 10 else ""
            load, memory = number % 9 / 10, 1000 * (1 + number % 8)
            devices.append(
                SimulatedDevice(
                    f"node-{card // 8}", card % 8, load, pod, profile, instance, memory_used=memory
                )
            )
    return devices


def _queries(server: LocalPrometheus) -> int:
    counts = re.findall(
        r'^prometheus_http_requests_total\{.*"/api/v1/query"\} (\d+)', server.request("/metrics")[1], re.M
    )
    return sum(map(int, counts))


def measure(server: LocalPrometheus, size: int, nothing: Path) -> Run:
    flags = [f"--prometheus-url={server.url}", "--window=32m", "--step=1m", "-f", str(nothing), "-o", "json"]
    asked, began = _queries(server), time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _COMMAND, "usage", *flags],
        capture_output=True,
        check=True,
        env={**os.environ, "KUBECONFIG": os.devnull},
    )
    seconds = time.perf_counter() - began
    cards = json.loads(done.stdout)["gpus"]
    assert sum(each["utilisation"] is not None for card in cards for each in card["devices"]) == size
    return Run(seconds, int(done.stderr.split()[-1]) / 1024, _queries(server) - asked)


def medians(*sizes: int) -> list[Run]:
    with ExitStack() as stack:
        nothing = Path(stack.enter_context(tempfile.TemporaryDirectory()), "none.yaml")
        nothing.touch()
        servers, now = {size: stack.enter_context(prometheus()) for size in sizes}, int(time.time())
        for size, server in servers.items():
            samples = list(samples_of(fleet(size), 0))
            # Into the future, so that every round's window is full.
            server.backfill(lambda _, samples=samples: samples, range(now - 35 * 60, now + 8 * 60, 60))
        rounds = [[measure(server, size, nothing) for size, server in servers.items()] for _ in range(ROUNDS)]
    return [Run(*map(median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]


def run() -> Iterator[Result]:
    empty, small, large = medians(0, 1_000, 10_000)
    start = empty.seconds
    yield Result("queries for 10,000 devices, against 1,000", large.queries, "", small.queries, at_most=1)
    yield Result(
        "time for 10,000 devices, against 1,000",
        large.seconds - start,
        "s",
        small.seconds - start,
        at_most=12,
    )
    yield Result("peak memory for 10,000 devices", large.mebibytes, "MiB", at_most=200)
