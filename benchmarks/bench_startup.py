"""How long `status` and `why` take when there is next to nothing to read, against the release before.

The cluster has one seeded team, and the files are a dump of it. Each figure is the least CPU time of seven runs
of the whole command, less that of an interpreter that does nothing. Both releases run from compiled bytecode, as
an installed program does, and take turns. It needs the repository's history.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.bench_commands import WHY, dump, fill, prepared_cluster
from benchmarks.result import Result
from benchmarks.seeded_teams import team

BASELINE, ROUNDS = "150cb6a", 7
ROOT = Path(__file__).parents[1]


def run() -> Iterator[Result]:
    with prepared_cluster() as cluster, tempfile.TemporaryDirectory(prefix="gpuquota-bench-") as scratch:
        folder = Path(scratch)
        archive = subprocess.check_output(["git", "archive", BASELINE, "operator"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        fill(cluster, [list(team(1, 0, time.time()))])
        dump(cluster, folder, 1)
        idle = min(_cpu(["-c", "pass"], ROOT, folder) for _ in range(ROUNDS))
        sources = {"files": f"--filename={folder}/1.json", "a cluster": f"--kubeconfig={cluster.kubeconfig}"}
        for command in map(str.split, ("status", WHY)):
            for where, source in sources.items():
                args = ["-m", "gpuquota", *command, source]
                rounds = [[_cpu(args, root, folder) for root in (ROOT, folder)] for _ in range(ROUNDS)]
                ours, theirs = (min(each) - idle for each in zip(*rounds, strict=True))
                yield Result(f"{command[0]} on {where}, against {BASELINE}", ours, "s", theirs, at_most=0.5)


def _cpu(args: Sequence[str], root: Path, scratch: Path) -> float:
    environment = os.environ | {
        "PYTHONPATH": str(root / "operator"),
        "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    with subprocess.Popen(
        [sys.executable, *args], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as child:
        errors = child.stderr.read()
        _, status, use = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1) or "Traceback" in errors:
        raise AssertionError(f"{' '.join(args)} could not run:\n{errors}")
    return use.ru_utime + use.ru_stime
