"""Installing gpuquota into a sandbox, and running its operator beside it."""

import os
import signal
import subprocess
import sys
import tempfile
import urllib.request
from urllib.error import HTTPError

from gpuquota.install.bundle import foundation
from gpuquota.install.crds import crds
from gpuquota.install.rbac import ACCOUNT
from gpuquota.model.names import API_VERSION, BUDGET_GUARD, SYSTEM_NAMESPACE
from gpuquota.sandbox.cluster import Cluster
from gpuquota.sandbox.kind import KindCluster
from gpuquota.sandbox.processes import Process, free_port, wait_for

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def install(cluster: Cluster) -> None:
    """The CRDs, the guards and the operator's rights; not its Deployment."""
    # The operator probes the budget guard. With that one last, Enforced means that the others have loaded too.
    cluster.api.apply(*sorted(foundation(), key=lambda each: each["metadata"]["name"] == BUDGET_GUARD))
    for plural in (each["spec"]["names"]["plural"] for each in crds()):
        path = f"/apis/{API_VERSION}/{plural}"
        wait_for(f"{plural} to be served", lambda path=path: cluster.api.request("GET", path).ok)  # type: ignore[misc]


def _in_container(name: str, image: str) -> list[str]:
    """Confined as in its pod, but with this machine's loopback and a view of its scratch files."""
    scratch = tempfile.gettempdir()
    confined = ["--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
    shared = ["--network=host", f"--user={os.getuid()}:{os.getgid()}", f"--volume={scratch}:{scratch}:ro"]
    return ["docker", "run", f"--name={name}", "--pull=never", *confined, *shared, image]


class Operator(Process):
    """`gpuquota operator`, with its own ServiceAccount's token. `server` routes it through a proxy.

    It runs from this Python, or in a container if the cluster was given an image.
    """

    def __init__(self, cluster: Cluster, *flags: str, server: str | None = None) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        name = f"operator-{self.address.partition(':')[2]}"
        self.kubeconfig = cluster.write_kubeconfig(name, cluster.token_for(SYSTEM_NAMESPACE, ACCOUNT), server)
        self.token_file = self.kubeconfig.with_suffix(".token")
        own = [f"--kubeconfig={self.kubeconfig}", f"--listen={self.address}"]
        image = cluster.image if isinstance(cluster, KindCluster) else None
        self._container = f"gpuquota-{name}" if image else None
        program = _in_container(f"gpuquota-{name}", image) if image else [sys.executable, "-m", "gpuquota"]
        super().__init__([*program, "operator", *own, *flags], cluster.folder / f"{name}.log")

    def send(self, number: signal.Signals) -> None:
        if self._container:  # the docker client cannot pass on SIGKILL or SIGSTOP
            subprocess.run(
                ["docker", "kill", f"--signal={number.name}", self._container], capture_output=True
            )
        else:
            super().send(number)

    def stop(self, grace: float = 10.0) -> int | None:
        code = super().stop(grace)
        if self._container:  # it outlives a docker client that was killed
            subprocess.run(["docker", "rm", "--force", self._container], capture_output=True)
        return code

    def fetch(self, path: str) -> tuple[int, str]:
        """Status and text of /metrics, /healthz or /readyz; status 0 if nothing answers."""
        try:
            with _DIRECT.open(f"http://{self.address}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def wait_ready(self, timeout: float = 120.0) -> None:
        self.wait_until("the operator to be ready", lambda: self.fetch("/readyz")[0] == 200, timeout)
