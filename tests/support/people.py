"""People at a terminal: an administrator who follows the manual, and a team with only the view role."""

import json
import os
import subprocess
import sys
from pathlib import Path

from gpuquota.sandbox.binaries import fetch
from tests.support.accounts import tenant
from tests.support.cli import gpuquota


def environment(world, folder, user=None):
    """Of a terminal that reaches only the test's cluster, as its administrator or with the kubeconfig `user`."""
    programs = (Path(sys.executable).parent, world.cluster.kubectl_binary.parent, fetch("kubernetes-helm"))
    return os.environ | {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        "KUBECONFIG": str(user or world.cluster.kubeconfig),
        "HOME": str(folder),
        "COLUMNS": "120",
    }


def shell(world, script, folder, stdin=None, *, user=None, check=True):
    """Runs a script in that terminal. It stops at the first command that fails."""
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=folder,
        env=environment(world, folder, user),
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def kubeconfig_of(world, namespace, name, role):
    """For someone who has one role, as `tenant` takes it, in the context's namespace."""
    api = tenant(world, namespace, name, role)
    path = world.cluster.write_kubeconfig(f"{name}-{namespace}", api.token)
    config = json.loads(path.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace
    path.write_text(json.dumps(config))
    return path


def viewer(world, namespace):
    """Runs gpuquota as someone who has the built-in view role in the context's namespace, and nothing else."""
    path = kubeconfig_of(world, namespace, "viewer", "view")
    return lambda *args, **options: gpuquota(*args, env={"KUBECONFIG": str(path)}, **options)


def data(run, *args):
    """The JSON that a command prints."""
    done = run(*args, "-o", "json")
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)
