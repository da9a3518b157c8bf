"""Starts gpuquota as a fork of a process that has imported it already. Importing takes longer than most tests."""

import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

from gpuquota.cli.main import COMMANDS, cli
from gpuquota.sandbox.operator import Operator

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "gpuquota.controller.handlers",
        "gpuquota.sandbox.operator",
        *(f"gpuquota.cli.{module}" for module, _ in COMMANDS.values()),
    ]
)


def _main(args, streams, env, cwd):
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT if number else os.O_RDONLY), number)
    sys.stdin = open(0)  # noqa: SIM115 - multiprocessing has closed it
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    cli(args, prog_name="gpuquota")


class Fork:
    """As much of Popen as the tests use. `streams` are the paths of stdin, stdout and stderr."""

    def __init__(self, args, streams, env, cwd=None):
        self._process = _forks.Process(
            target=_main, args=(args, streams, env, cwd or Path.cwd()), daemon=True
        )
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("gpuquota", timeout)
        return self.poll()


class ForkedOperator(Operator):
    def start(self):
        if self._container:
            super().start()
        else:
            self.log.touch()
            args = self.command[self.command.index("operator") :]
            self._child = Fork(args, (os.devnull, self.log, self.log), self._env)
