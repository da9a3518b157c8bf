"""kustomize and Helm, as the manual uses them."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import yaml

from gpuquota.sandbox.binaries import NEWEST, fetch, kubernetes_binaries

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "gpuquota"


def helm(*args, kubeconfig=None):
    """With no settings of the user's, and no cluster but the one named."""
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": str(kubeconfig or Path(home) / "none")}
        return subprocess.run(
            [fetch("kubernetes-helm") / "helm", *map(str, args)], env=env, capture_output=True, text=True
        )


class _Loader(yaml.SafeLoader):
    """Go writes 1e-09, which is a number to Kubernetes and a string in YAML 1.1."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+e-\d+$"), list("0123456789"))


def by_name(text):
    found = [each for each in yaml.load_all(text, _Loader) if each]
    named = {(each["kind"], each["metadata"]["name"]): each for each in found}
    assert len(named) == len(found)
    return named


def charted(*flags, namespace="gpuquota-system"):
    done = helm("template", "gpuquota", CHART, f"--namespace={namespace}", *flags)
    assert done.returncode == 0, done.stderr
    return by_name(done.stdout)


def kustomized(folder):
    kubectl = kubernetes_binaries(NEWEST) / "kubectl"
    done = subprocess.run([kubectl, "kustomize", ROOT / folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return by_name(done.stdout)
