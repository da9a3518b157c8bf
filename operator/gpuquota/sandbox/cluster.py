"""What the demo, the tests and the benchmarks need of a cluster, however it was started."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from gpuquota.model.meta import Json
from gpuquota.sandbox import devices
from gpuquota.sandbox.api import Api
from gpuquota.sandbox.binaries import SandboxError
from gpuquota.sandbox.processes import Process, free_port, wait_for


@dataclass
class Cluster:
    version: str  # such as "1.34"
    folder: Path  # scratch space that goes when the cluster does
    api: Api  # as an administrator
    kubectl_binary: Path
    # etcd, kube-apiserver, kube-controller-manager and kube-scheduler, where they are our own children.
    processes: dict[str, Process] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.kubeconfig = self.write_kubeconfig("admin", self.api.token)

    def write_kubeconfig(self, name: str, token: str, server: str | None = None) -> Path:
        """The token is in `<name>.token` beside it, where it can be rotated."""
        token_file, path = self.folder / f"{name}.token", self.folder / f"{name}.kubeconfig"
        token_file.write_text(token)
        cluster = {"server": server or self.api.server, "certificate-authority": str(self.api.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"tokenFile": str(token_file)}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
        }
        path.write_text(json.dumps(config))
        return path

    def token_for(self, namespace: str, account: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        request = {"spec": {"expirationSeconds": 86400}}
        return str(self.api.request("POST", path, request).expect_ok()["status"]["token"])

    def kubectl(self, *args: str | Path, stdin: str | None = None) -> str:
        """Its stdout. Raises with its stderr if it fails."""
        own = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder / 'kubectl-cache'}"]
        done = subprocess.run([self.kubectl_binary, *own, *args], input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(done.stderr.strip() or done.stdout.strip())
        return done.stdout

    def shell(self, script: str, folder: Path) -> None:
        """Runs commands as a user would, with a kubectl that reaches only this cluster."""
        env = os.environ | {
            "PATH": f"{self.kubectl_binary.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.folder / "kubectl-cache"),
        }
        done = subprocess.run(["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode:
            raise SandboxError(done.stderr.strip() or done.stdout.strip())

    def add_namespace(self, name: str, labels: dict[str, str] | None = None) -> str:
        """Returns once pods can be created in it."""
        self.api.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}}
        )
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        wait_for(f"the service account of {name}", lambda: self.api.find(account))
        return name

    @contextmanager
    def second_api_server(self) -> Iterator[Api]:
        """Another kube-apiserver on the same etcd, with caches of its own, as in a highly available cluster."""
        if "kube-apiserver" not in self.processes:
            raise SandboxError("a second API server needs the control plane on loopback, and this is kind's")
        port = free_port()
        command = [
            f"--secure-port={port}" if each.startswith("--secure-port=") else each
            for each in self.processes["kube-apiserver"].command
        ]
        server = Process(command, self.folder / f"kube-apiserver-{port}.log")
        api = Api(f"https://127.0.0.1:{port}", self.api.ca_file, self.api.token)
        server.start()
        try:
            server.wait_until("the second API server", lambda: api.request("GET", "/readyz").ok)
            yield api
        finally:
            server.stop(grace=0)

    def publish(self, *manifests: Json) -> None:
        """Applies objects, DRA's in the version and shape that this Kubernetes takes."""
        shaped = devices.with_counters_apart(manifests) if self.release >= (1, 35) else manifests
        for each in shaped:
            if each["kind"] == "DeviceTaintRule":
                self.api.apply(each | {"apiVersion": self.taint_rule_version})
            else:
                self.api.apply(devices.in_version(each, self.dra_version))

    @property
    def release(self) -> tuple[int, int]:
        """The version as a snapshot has it."""
        major, minor = self.version.split(".")
        return int(major), int(minor)

    @property
    def serves_pool_status(self) -> bool:
        """Whether ResourcePoolStatusRequests can be made here."""
        listing = self.api.find("/apis/resource.k8s.io/v1alpha3") or {}
        return any(each["name"] == "resourcepoolstatusrequests" for each in listing.get("resources", ()))

    @property
    def taint_rule_version(self) -> str:
        version = "v1" if self.release >= (1, 37) else "v1beta2" if self.version == "1.36" else "v1alpha3"
        return f"resource.k8s.io/{version}"

    @property
    def mutation_version(self) -> str | None:
        """The version of MutatingAdmissionPolicies here."""
        return "v1" if self.release >= (1, 36) else "v1beta1" if self.release >= (1, 34) else None

    @property
    def dra_version(self) -> str | None:
        """The apiVersion of claims, classes and slices here."""
        versions = {"1.32": "v1beta1", "1.33": "v1beta2"}
        return None if self.release < (1, 32) else f"resource.k8s.io/{versions.get(self.version, 'v1')}"
