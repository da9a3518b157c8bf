"""Finding the cluster and logging in, as kubectl does."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from kubernetes.aio import client, config

from gpuquota.cluster.proxies import checked_proxy, proxy_for
from gpuquota.model.errors import GpuquotaError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str | None
    ca_file: str | None
    cert_file: str | None
    key_file: str | None
    verify: bool
    server_name: str | None
    proxy: str | None
    pod_namespace: str | None

    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            raise GpuquotaError(
                f"cannot load the kubeconfig's certificates: {error}. Log in again."
            ) from None
        # Many clusters' CAs lack extensions that Python 3.13 asks for and kubectl does not.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


async def load_credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    """Read afresh on every call, so that rotated tokens are picked up."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    found = any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep) if path)
    in_pod = not found and not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    if not found and not in_pod:
        raise GpuquotaError(f"there is no kubeconfig at {paths}. Pass --kubeconfig, or read files with -f.")
    settings = client.Configuration()
    try:
        if in_pod:
            config.load_incluster_config(settings, try_refresh_token=False)
            namespace = _POD_NAMESPACE.read_text().strip()
        else:
            await config.load_kube_config(paths, context, settings, persist_config=False)
            namespace = None
        urlsplit(settings.host).port  # noqa: B018 - raises if the address is malformed
    except Exception as error:  # the loader lets YAML, key, type and file errors through alike
        source = "the pod's service account" if in_pod else f"the kubeconfig {paths}"
        misshapen = isinstance(error, TypeError | AttributeError)
        cause = "it lacks a cluster, a user or a context" if misshapen else " ".join(str(error).split())
        raise GpuquotaError(f"cannot use {source}: {cause}. Check it with `kubectl config view`.") from None
    proxy = settings.proxy and checked_proxy(settings.proxy, "the kubeconfig's proxy-url")
    return Credentials(
        settings.host,
        (settings.api_key.get("BearerToken") or "").strip() or None,
        settings.ssl_ca_cert,
        settings.cert_file,
        settings.key_file,
        settings.verify_ssl,
        settings.tls_server_name,
        proxy or proxy_for(settings.host, os.environ),
        namespace,
    )
