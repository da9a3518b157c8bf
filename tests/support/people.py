"""People at a terminal: an administrator who follows the manual, and a team with only the view role."""

import json
import os
import re
import shlex
import subprocess
import sys

from tests.support.accounts import tenant
from tests.support.cli import gpuquota
from tests.support.installers import ROOT


def blocks(page, heading, language):
    """The fenced blocks between a heading and the next."""
    text = (ROOT / "docs" / page).read_text()
    section = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", text, re.DOTALL | re.MULTILINE)[1]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def shell(world, script, folder, stdin=None):
    """Runs a script against the test's cluster. Every command must succeed."""
    kubeconfig, python, kubectl = (
        shlex.quote(str(each))
        for each in (world.cluster.kubeconfig, sys.executable, world.cluster.kubectl_binary)
    )
    programs = (
        f'gpuquota() {{ {python} -m gpuquota --kubeconfig {kubeconfig} "$@"; }}\n'
        f'kubectl() {{ {kubectl} --kubeconfig {kubeconfig} --cache-dir .cache "$@"; }}\n'
    )
    environment = {**os.environ, "KUBECONFIG": str(world.cluster.kubeconfig), "COLUMNS": "100"}
    done = subprocess.run(
        ["bash", "-ec", programs + script],
        cwd=folder,
        env=environment,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def viewer(world, namespace):
    """Runs gpuquota as someone who has the built-in view role in the context's namespace, and nothing else."""
    api = tenant(world, namespace, "viewer", "view")
    path = world.cluster.write_kubeconfig(f"viewer-{namespace}", api.token)
    config = json.loads(path.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace
    path.write_text(json.dumps(config))
    return lambda *args, **options: gpuquota(*args, env={"KUBECONFIG": str(path)}, **options)


def data(run, *args):
    """The JSON that a command prints."""
    done = run(*args, "-o", "json")
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)
