"""How the demo speaks."""

import shlex
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from dataclasses import dataclass

from gpuquota.sandbox.binaries import SandboxError
from gpuquota.sandbox.cluster import Cluster
from gpuquota.sandbox.operator import Operator

_WIDTH = 96


@dataclass
class Stage:
    cluster: Cluster
    props: ExitStack  # whatever a scene starts stays up until the demo ends
    scenes: int = 0
    operator: Operator | None = None

    def scene(self, title: str) -> None:
        self.scenes += 1
        print(f"\n{self.scenes}. {title}", flush=True)

    def say(self, text: str) -> None:
        print(textwrap.fill(text, _WIDTH, initial_indent="   ", subsequent_indent="     "), flush=True)

    def kubectl(self, *args: str, stdin: str | None = None) -> None:
        self._show(
            ["kubectl", *args], textwrap.indent(stdin or "", "> ") + self.cluster.kubectl(*args, stdin=stdin)
        )

    def gpuquota(self, *args: str, warnings: bool = False) -> None:
        command = [sys.executable, "-m", "gpuquota", *args, f"--kubeconfig={self.cluster.kubeconfig}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode not in (0, 1):  # 1 means findings
            raise SandboxError(f"gpuquota {args[0]} failed: {done.stderr.strip()}")
        self._show(["gpuquota", *args], done.stdout + (done.stderr if warnings else ""))

    def _show(self, command: list[str], output: str) -> None:
        print(textwrap.indent(f"$ {shlex.join(command)}\n{output.rstrip()}", "   "), flush=True)
