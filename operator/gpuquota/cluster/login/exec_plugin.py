"""Running a kubeconfig's credential plugin, as client-go does."""

import asyncio
import base64
import os
import shutil
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
import yaml

from gpuquota.cluster.login.kubeconfig import ClusterConfig, ExecConfig, beside
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.model.meta import Json

_GROUP = "client.authentication.k8s.io"


class ExecStatus(msgspec.Struct, frozen=True, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    @property
    def expires(self) -> float | None:
        return self.expiration_timestamp.timestamp() if self.expiration_timestamp else None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    status: ExecStatus | None = None


# A plugin may be slow or ask for a password, so its answer is kept until it expires or is rejected.
_answers: dict[tuple[ExecConfig, bytes], ExecStatus] = {}


def cluster_info(cluster: ClusterConfig, ca: bytes) -> Json:
    """What a plugin with provideClusterInfo is told."""
    info: Json = msgspec.to_builtins(cluster)
    info.pop("certificate-authority", None)
    extensions = {each.get("name"): each.get("extension") for each in info.pop("extensions", ())}
    if ca:
        info["certificate-authority-data"] = base64.b64encode(ca).decode()
    return info | {"config": extensions.get(f"{_GROUP}/exec")}


async def plugin_credentials(plugin: ExecConfig, kubeconfig: Path, cluster: Json, again: bool) -> ExecStatus:
    if os.sep in plugin.command:
        plugin = msgspec.structs.replace(plugin, command=str(beside(kubeconfig, plugin.command)))
    spec = {"cluster": cluster} if plugin.provide_cluster_info else {}
    key = (plugin, msgspec.json.encode(spec))
    known = _answers.get(key)
    if again or known is None or (known.expires is not None and known.expires < time.time()):
        known = _answers[key] = _status(plugin, await _run(plugin, spec))
    return known


def _is_interactive(plugin: ExecConfig) -> bool:
    if not plugin.command:
        raise InputError("its exec plugin has no command")
    if plugin.api_version not in (f"{_GROUP}/v1", f"{_GROUP}/v1beta1"):
        raise InputError(f"its exec plugin needs the apiVersion {_GROUP}/v1 or {_GROUP}/v1beta1")
    if plugin.api_version == f"{_GROUP}/v1" and not plugin.interactive_mode:
        raise InputError("its exec plugin needs an interactiveMode: Never, IfAvailable or Always")
    if plugin.interactive_mode == "Always" and not os.isatty(0):
        raise GpuquotaError(
            f"the credential plugin {plugin.command} must ask you something, and standard input is not a "
            "terminal. Run the command in one, with nothing piped in."
        )
    return plugin.interactive_mode != "Never" and os.isatty(0)


async def _run(plugin: ExecConfig, spec: Json) -> bytes:
    """Its stderr is the user's, for prompts and for the cause of a failure."""
    interactive = _is_interactive(plugin)
    request = {
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": spec | {"interactive": interactive},
    }
    own = {each.name: each.value for each in plugin.env}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            # Go looks for the command on the caller's PATH, not on the one that the plugin is given.
            executable=shutil.which(plugin.command) or plugin.command,
            env={**os.environ, **own, "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode()},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        words = " ".join(plugin.install_hint.split())
        hint = "".join(filter(str.isprintable, words)) or "Install it, or correct the kubeconfig's exec."
        cause = getattr(error, "strerror", error)
        raise GpuquotaError(f"cannot run the credential plugin {plugin.command}: {cause}. {hint}") from None
    try:
        output, _ = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise GpuquotaError(
            f"the credential plugin {plugin.command} failed with exit code {process.returncode}. Log in again."
        )
    return output


def _status(plugin: ExecConfig, output: bytes) -> ExecStatus:
    """No error quotes the output, which may hold a token."""
    try:
        answer = msgspec.convert(yaml.load(output, yaml.CSafeLoader), _ExecCredential)
    except (yaml.YAMLError, ValueError, RecursionError):
        problem = "did not print an ExecCredential"
    else:
        status = answer.status or ExecStatus()
        if answer.api_version != plugin.api_version:
            problem = f"did not answer in the kubeconfig's apiVersion, {plugin.api_version}"
        elif bool(status.client_certificate_data) != bool(status.client_key_data):
            problem = "gave only one of a certificate and its key"
        elif not status.token and not status.client_key_data:
            problem = "gave neither a token nor a certificate"
        else:
            return status
    raise GpuquotaError(f"the credential plugin {plugin.command} {problem}. Check it with `kubectl version`.")
