"""Finding the cluster and logging in, as kubectl does."""

import atexit
import base64
import os
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from urllib.parse import quote, urlsplit

import aiohttp

from gpuquota.cluster.login.exec_plugin import cluster_info, plugin_credentials
from gpuquota.cluster.login.kubeconfig import (
    ChosenContext,
    UserConfig,
    beside,
    choose_context,
    kubeconfig_paths,
)
from gpuquota.cluster.login.oidc import oidc_token
from gpuquota.cluster.login.proxies import checked_proxy, is_loopback, proxy_for
from gpuquota.model.errors import GpuquotaError, InputError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str | None = field(repr=False)
    ca_file: str | None
    cert_file: str | None
    key_file: str | None
    verify: bool
    server_name: str | None
    proxy: str | None = field(repr=False)
    pod_namespace: str | None
    impersonation: tuple[tuple[str, str], ...] = ()  # headers
    expires: float | None = None  # seconds since 1970
    certificates_hash: int = 0  # so that a certificate which is rotated in place makes a difference

    @property
    def headers(self) -> list[tuple[str, str]]:
        """Everything that says who is asking. A name can come more than once."""
        return [*([("Authorization", self.authorization)] if self.authorization else []), *self.impersonation]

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


async def load_credentials(
    kubeconfig: str | None, context: str | None, rejected: bool = False
) -> Credentials:
    """Read afresh on every call, so that rotated tokens are picked up.

    A credential plugin is run again only if its answer has expired or, with `rejected`, got a 401.
    """
    chosen = current_context(kubeconfig, context)
    if chosen is None:
        login = _service_account()
    else:
        with _blaming(kubeconfig):
            login = await _log_in(chosen, rejected)
            if not all(value.isprintable() for _, value in login.headers):
                raise InputError("its token, or a name under `as`, holds a line break or a control character")
    with _blaming(kubeconfig):
        files = filter(None, [login.ca_file, login.cert_file, login.key_file])
        return replace(
            login,
            proxy=login.proxy or proxy_for(login.server, os.environ),
            certificates_hash=hash(tuple(Path(each).read_bytes() for each in files)),
        )


def current_context(kubeconfig: str | None, context: str | None) -> ChosenContext | None:
    """None in a pod where no kubeconfig names a context: its service account is used."""
    paths = kubeconfig_paths(kubeconfig)
    with _blaming(kubeconfig):
        found = any(path.exists() for path in paths)
        if found and (chosen := choose_context(paths, context)):
            return chosen
        if "KUBERNETES_SERVICE_HOST" in os.environ and not context and (found or not kubeconfig):
            return None
        if found:
            raise InputError("it lacks a cluster, a user or a context, or sets no current-context")
    raise GpuquotaError(
        f"there is no kubeconfig at {_listed(kubeconfig)}. Pass --kubeconfig, or read files with -f."
    )


def service_account_namespace() -> str | None:
    with suppress(OSError):
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    return None


def _listed(kubeconfig: str | None) -> str:
    return os.pathsep.join(map(str, kubeconfig_paths(kubeconfig)))


@contextmanager
def _blaming(kubeconfig: str | None) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = f"cannot read {error.filename}: {error.strerror}" if isinstance(error, OSError) else error
        raise GpuquotaError(
            f"cannot use the kubeconfig {_listed(kubeconfig)}: {cause}. Check it with `kubectl config view`."
        ) from None


def _service_account() -> Credentials:
    """Kubernetes' own client would read this too, but add 126 MB to the image and 15 MiB to the operator."""
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    ca_file = SERVICE_ACCOUNT / "ca.crt"
    try:
        token = (SERVICE_ACCOUNT / "token").read_text().strip()
        ca_file.stat()
    except OSError as error:
        raise GpuquotaError(
            f"cannot use the pod's service account: cannot read {error.filename}: {error.strerror}. "
            "Mount its token, or pass --kubeconfig."
        ) from None
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = service_account_namespace()
    return Credentials(server, f"Bearer {token}", str(ca_file), None, None, True, None, None, namespace)


async def _log_in(chosen: ChosenContext, rejected: bool) -> Credentials:
    cluster, user, user_file = chosen.cluster, chosen.user, chosen.user_file
    url = urlsplit(cluster.server if "://" in cluster.server else f"http://{cluster.server}")
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or url.username:
        raise InputError("its server is not an address such as https://host:6443")
    ca_file = _pem_file(
        chosen.cluster_file, cluster.certificate_authority, cluster.certificate_authority_data
    )
    login = Credentials(
        f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}",
        None,
        ca_file,
        None,
        None,
        not cluster.insecure_skip_tls_verify,
        cluster.tls_server_name or None if url.scheme == "https" else None,
        checked_proxy(cluster.proxy_url, "its proxy-url") if cluster.proxy_url else None,
        None,
        tuple(_impersonation(user)),
    )
    if user_file is None and chosen.context.user and url.scheme == "https":
        raise InputError(f"it has no user {chosen.context.user!r}")
    # No secret leaves the machine over plain HTTP.
    if user_file is None or (url.scheme == "http" and (login.proxy or not is_loopback(url.hostname))):
        return login
    if cert_file := _pem_file(user_file, user.client_certificate, user.client_certificate_data):
        key_file = _pem_file(user_file, user.client_key, user.client_key_data)
        login = replace(login, cert_file=cert_file, key_file=key_file)
    if token := _static_token(user, user_file):
        return replace(login, authorization=f"Bearer {token}")
    if user.username:
        return replace(login, authorization=aiohttp.encode_basic_auth(user.username, user.password))
    if user.auth_provider:
        token, expires = await oidc_token(user.auth_provider, user_file, chosen.context.user)
        return replace(login, authorization=f"Bearer {token}", expires=expires)
    if user.exec and not cert_file:
        about = cluster_info(cluster, Path(ca_file).read_bytes() if ca_file else b"")
        status = await plugin_credentials(user.exec, user_file, about, rejected)
        return replace(
            login,
            authorization=f"Bearer {status.token}" if status.token else None,
            cert_file=_private_file((status.client_certificate_data or "").encode()),
            key_file=_private_file((status.client_key_data or "").encode()),
            expires=status.expires,
        )
    return login


def _static_token(user: UserConfig, kubeconfig: Path) -> str:
    """The file wins while it can be read."""
    try:
        stored = beside(kubeconfig, user.token_file).read_text().strip() if user.token_file else ""
    except OSError:
        if not user.token:
            raise
        stored = ""
    if user.token_file and not stored and not user.token:
        raise InputError(f"its tokenFile {user.token_file} is empty")
    return stored or user.token.strip()


def _impersonation(user: UserConfig) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)


def _pem_file(kubeconfig: Path, name: str, data: str) -> str | None:
    if name:
        return str(beside(kubeconfig, name))
    try:
        return _private_file(base64.b64decode("".join(data.split()), validate=True))
    except ValueError:
        raise InputError("a certificate or key under a -data field is not base64") from None


@cache
def _private_file(content: bytes) -> str | None:
    """`ssl` loads keys only from files. This one is the user's alone, and goes when the process ends."""
    if not content:
        return None
    with tempfile.NamedTemporaryFile(prefix="gpuquota-", suffix=".pem", delete=False) as file:
        atexit.register(Path(file.name).unlink, missing_ok=True)
        file.write(content)
    return file.name
