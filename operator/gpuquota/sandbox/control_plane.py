"""etcd, kube-apiserver, the controller manager and the scheduler, on loopback."""

import secrets
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuquota.sandbox.api import Api
from gpuquota.sandbox.certificates import write_key, write_loopback_certificate
from gpuquota.sandbox.cluster import Cluster
from gpuquota.sandbox.processes import Process, free_port
from gpuquota.sandbox.programs import default_version, programs

_ALPHA_DRA = ["DRAPartitionableDevices", "DRAConsumableCapacity", "DRAExtendedResource", "DRADeviceTaints"]
# The feature gates and API versions of DRA that are off by default. A version with no row runs as it comes.
# Without the version that serves DeviceTaintRules, their gate hangs the scheduler.
DRA = {
    "1.32": (["DynamicResourceAllocation"], ["v1beta1"]),
    "1.33": (["DynamicResourceAllocation", "DRAPrioritizedList"], ["v1beta1", "v1beta2"]),
    "1.34": (_ALPHA_DRA, ["v1alpha3"]),
    "1.35": ([*_ALPHA_DRA, "DRADeviceTaintRules"], ["v1alpha3"]),
    "1.36": (["DRADeviceTaintRules", "DRAResourcePoolStatus"], ["v1beta2", "v1alpha3"]),
    "1.37": (["DRAResourcePoolStatus"], ["v1alpha3"]),
}
# MutatingAdmissionPolicy is in beta there, and off by default.
_MUTATION = dict.fromkeys(
    ("1.34", "1.35"), (["MutatingAdmissionPolicy"], ["admissionregistration.k8s.io/v1beta1"])
)
# With no kubelet, these would mark every node as lost and evict its pods.
_CONTROLLERS = "*,-nodelifecycle,-nodeipam,-ttl"


def optional_features(version: str) -> tuple[list[str], list[str]]:
    """The feature gates and API versions that a sandbox turns on."""
    (gates, apis), (more_gates, more_apis) = (each.get(version, ([], [])) for each in (DRA, _MUTATION))
    return gates + more_gates, [f"resource.k8s.io/{each}" for each in apis] + more_apis


@contextmanager
def control_plane(version: str | None = None, apiserver_flags: Sequence[str] = ()) -> Iterator[Cluster]:
    """Started on entry; stopped, with all its files removed, on exit."""
    version = version or default_version()
    binaries = programs(version)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuquota-sandbox-")))
        write_loopback_certificate(folder / "server.crt", folder / "server.key")
        write_key(folder / "accounts.key")
        users = {"admin": "system:masters", "system:kube-controller-manager": "", "system:kube-scheduler": ""}
        tokens = {user: secrets.token_hex(16) for user in users}
        (folder / "tokens.csv").write_text(
            "".join(
                f"{tokens[user]},{user},{user},{group or 'control-plane'}\n" for user, group in users.items()
            )
        )
        port = free_port()
        api = Api(f"https://127.0.0.1:{port}", folder / "server.crt", tokens["admin"])
        cluster = Cluster(version, folder, api, binaries["kubectl"])
        gates, apis = optional_features(version)
        features = "--feature-gates=" + ",".join(f"{gate}=true" for gate in gates)

        def start(name: str, *flags: str) -> Process:
            process = Process(
                [binaries[name], *flags], folder / f"{name}.log", {"ETCD_UNSUPPORTED_ARCH": "arm64"}
            )
            cluster.processes[name] = process
            # Nothing in a sandbox is worth a graceful shutdown, and the API server's takes a minute.
            stack.callback(process.stop, grace=0)
            process.start()
            return process

        def as_component(name: str) -> list[str]:
            kubeconfig = cluster.write_kubeconfig(name, tokens[f"system:{name}"])
            quiet = ["--leader-elect=false", "--secure-port=0", "--bind-address=127.0.0.1"]
            return [
                f"--kubeconfig={kubeconfig}",
                features,
                *quiet,
                "--kube-api-qps=500",
                "--kube-api-burst=500",
            ]

        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        start(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        apiserver = start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--tls-cert-file={folder / 'server.crt'}",
            f"--tls-private-key-file={folder / 'server.key'}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={folder / 'accounts.key'}",
            f"--service-account-signing-key-file={folder / 'accounts.key'}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--runtime-config=" + ",".join(f"{each}=true" for each in apis),
            features,
            *apiserver_flags,
        )
        apiserver.wait_until("the API server", lambda: api.request("GET", "/readyz").ok)
        start("kube-scheduler", *as_component("kube-scheduler"))
        controllers = start(
            "kube-controller-manager",
            *as_component("kube-controller-manager"),
            f"--controllers={_CONTROLLERS}",
            "--use-service-account-credentials",
            f"--service-account-private-key-file={folder / 'accounts.key'}",
            f"--root-ca-file={folder / 'server.crt'}",
            f"--flex-volume-plugin-dir={folder / 'volume-plugins'}",
        )
        default_account = "/api/v1/namespaces/default/serviceaccounts/default"
        controllers.wait_until("the controller manager", lambda: api.find(default_account))
        yield cluster
