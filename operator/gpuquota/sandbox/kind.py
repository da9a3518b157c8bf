"""The sandbox on kind, for machines that have Docker but no build of the Kubernetes servers."""

import base64
import json
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gpuquota.model.meta import Json
from gpuquota.sandbox.api import Api
from gpuquota.sandbox.binaries import KUBERNETES, NEWEST, SandboxError, fetch, kubernetes_binaries
from gpuquota.sandbox.cluster import Cluster
from gpuquota.sandbox.control_plane import control_plane, optional_features
from gpuquota.sandbox.programs import default_version, own_folder

NODE_IMAGES = {
    "1.30": "v1.30.13",
    "1.31": "v1.31.14",
    "1.32": "v1.32.11",
    "1.33": "v1.33.7",
    "1.34": "v1.34.3",
}
REAL_NODE_TAINT = "node-role.kubernetes.io/control-plane"
_ADMIN = "sandbox-admin"


@dataclass
class KindCluster(Cluster):
    image: str | None = None  # gpuquota's own, if the operator is to run from it


def local_cluster(version: str | None = None) -> AbstractContextManager[Cluster]:
    """The control plane on loopback, or kind where that cannot be had."""
    version = version or default_version()
    if own_folder() and version == default_version():
        return control_plane(version)
    if sys.platform != "linux":
        return kind_cluster(version)
    try:
        kubernetes_binaries(version)
    except SandboxError as error:
        if version not in NODE_IMAGES or not shutil.which("kind"):
            raise
        print(f"Using kind, because gpuquota {error}", file=sys.stderr)
        return kind_cluster(version)
    return control_plane(version)


@contextmanager
def kind_cluster(version: str = NEWEST, image: str | None = None) -> Iterator[KindCluster]:
    """A new cluster, deleted on exit. The user's own kubeconfig is neither read nor changed."""
    if version not in NODE_IMAGES:
        raise SandboxError(
            f"there is no sandbox for Kubernetes {version}; choose one of {', '.join(NODE_IMAGES)}"
        )
    if not shutil.which("kind"):
        raise SandboxError(
            "the sandbox needs kind here, and it is not on PATH; install kind and start Docker"
        )
    kubectl = Path(shutil.which("kubectl") or fetch(f"kubernetes-client=={KUBERNETES[version]}") / "kubectl")
    with tempfile.TemporaryDirectory(prefix="gpuquota-sandbox-") as scratch:
        folder = Path(scratch)
        config, kubeconfig = folder / "kind.json", folder / "kind.kubeconfig"
        config.write_text(json.dumps(kind_config(version)))
        name = f"--name=gpuquota-{secrets.token_hex(4)}"
        own = [name, f"--kubeconfig={kubeconfig}"]
        try:
            _run("kind", "create", "cluster", *own, f"--config={config}", "--wait=5m")
            if image:
                _run("kind", "load", "docker-image", name, image)
            cluster = KindCluster(version, folder, log_in(kubectl, kubeconfig), kubectl, image=image)
            # Simulated workloads belong on simulated nodes, where nothing tries to run them.
            cluster.kubectl("taint", "nodes", "--all", "--overwrite", f"{REAL_NODE_TAINT}:NoSchedule")
            yield cluster
        finally:
            _run("kind", "delete", "cluster", *own, may_fail=True)


def kind_config(version: str) -> Json:
    """The same gates as on loopback, and nothing that would give up on a node with no kubelet."""
    gates, apis = optional_features(version)
    controllers = {
        "controllers": "*,bootstrapsigner,tokencleaner,-nodelifecycle,-ttl",
        "kube-api-qps": "500",
        "kube-api-burst": "500",
    }
    kubeadm = {
        "kind": "ClusterConfiguration",
        "apiServer": {"extraArgs": {"disable-admission-plugins": "TaintNodesByCondition"}},
        "controllerManager": {"extraArgs": controllers},
    }
    return {
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        "networking": {"apiServerAddress": "127.0.0.1"},
        "featureGates": dict.fromkeys(gates, True),
        "runtimeConfig": dict.fromkeys(apis, "true"),
        "kubeadmConfigPatches": [json.dumps(kubeadm)],
        "nodes": [{"role": "control-plane", "image": f"kindest/node:{NODE_IMAGES[version]}"}],
    }


def log_in(kubectl: Path, kubeconfig: Path) -> Api:
    """kind hands out a client certificate, and the sandbox works with tokens."""

    def run(*args: str) -> str:
        return _run(
            kubectl, f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.parent / 'kubectl-cache'}", *args
        )

    address = json.loads(run("config", "view", "--minify", "--flatten", "-o=json"))["clusters"][0]["cluster"]
    ca_file = kubeconfig.with_suffix(".crt")
    ca_file.write_bytes(base64.b64decode(address["certificate-authority-data"]))
    run("create", "serviceaccount", _ADMIN, "-n=kube-system")
    run(
        "create",
        "clusterrolebinding",
        _ADMIN,
        "--clusterrole=cluster-admin",
        f"--serviceaccount=kube-system:{_ADMIN}",
    )
    return Api(
        address["server"], ca_file, run("create", "token", _ADMIN, "-n=kube-system", "--duration=24h").strip()
    )


def _run(program: str | Path, *args: str, may_fail: bool = False) -> str:
    done = subprocess.run([program, *args], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode and not may_fail:
        tail = "\n".join(done.stderr.splitlines()[-8:])
        raise SandboxError(f"{Path(program).name} failed. Is Docker running? The end of its output:\n{tail}")
    return done.stdout
