"""Running the command line as a user does."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.forked import Fork


def gpuquota(*args, stdin=None, env=None, cwd=None):
    """KUBECONFIG points nowhere, so a test reaches only a cluster that it names."""
    args, is_text = list(map(str, args)), not isinstance(stdin, bytes)
    whole_env = {**os.environ, "KUBECONFIG": os.devnull + ".none", "COLUMNS": "80", **(env or {})}
    if env:  # some variables count only as Python starts
        command = [sys.executable, "-m", "gpuquota", *args]
        return subprocess.run(
            command, input=stdin, capture_output=True, text=is_text, env=whole_env, cwd=cwd, timeout=300
        )
    with tempfile.TemporaryDirectory() as folder:
        given, *printed = streams = [Path(folder, name) for name in ("in", "out", "err")]
        given.write_bytes((stdin or "").encode() if is_text else stdin)
        code = Fork(args, streams, whole_env, cwd).wait(300)
        return subprocess.CompletedProcess(
            args, code, *map(Path.read_text if is_text else Path.read_bytes, printed)
        )
