"""The programs of a sandbox: conda-forge's, or those in the folder that the user names."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from gpuquota.sandbox.binaries import KUBERNETES, NEWEST, SandboxError, kubernetes_binaries

FOLDER_VARIABLE = "GPUQUOTA_KUBERNETES_BIN"
_SERVERS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_PROGRAMS = (*_SERVERS, "etcd", "kubectl")


def own_folder() -> Path | None:
    named = os.environ.get(FOLDER_VARIABLE)
    return Path(named).expanduser().absolute() if named else None


def default_version() -> str:
    """What a sandbox runs unless it is told, such as "1.34"."""
    folder = own_folder()
    return _version_in(folder) if folder else NEWEST


def programs(version: str) -> dict[str, Path]:
    """By name. The user's folder is for its own version, and conda-forge supplies what it lacks."""
    folder = own_folder()
    found = {}
    if folder and version == _version_in(folder):
        found = {name: folder / name for name in _PROGRAMS if (folder / name).exists()}
        if version not in KUBERNETES:
            # A controller of another version would count quotas and devices by other rules.
            if lacking := [name for name in _SERVERS if name not in found]:
                raise SandboxError(
                    f"{FOLDER_VARIABLE}: {folder} has no {' or '.join(lacking)}, and conda-forge has none for "
                    f"Kubernetes {version}. Without them no quota is counted and no pod is scheduled; "
                    "add them from the same release."
                )
            version = NEWEST
    missing = [name for name in _PROGRAMS if name not in found]
    if missing and sys.platform != "linux":
        raise SandboxError(
            f"conda-forge builds the Kubernetes servers for Linux only; use kind here, or put "
            f"{', '.join(missing)} in a folder and set {FOLDER_VARIABLE} to it"
        )
    return found | {name: kubernetes_binaries(version) / name for name in missing}


@cache
def _version_in(folder: Path) -> str:
    first, *others = (folder / name for name in _SERVERS)
    if not first.exists():
        raise SandboxError(
            f"{FOLDER_VARIABLE}: there is no {first}. Name the folder that holds {', '.join(_SERVERS)}, "
            "or unset the variable."
        )
    version = _version_of(first)
    if int(version[2:]) < int(min(KUBERNETES)[2:]):
        raise SandboxError(
            f"{FOLDER_VARIABLE}: {first} is Kubernetes {version}, and gpuquota needs {min(KUBERNETES)} or later"
        )
    for other in others:
        if other.exists() and (its := _version_of(other)) != version:
            raise SandboxError(
                f"{FOLDER_VARIABLE}: {other} is Kubernetes {its}, but {first.name} is {version}. "
                "Take the servers from one release."
            )
    return version


def _version_of(server: Path) -> str:
    try:
        said = subprocess.run(
            [server, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(
            f"{FOLDER_VARIABLE}: cannot run {server}: {error}. It must be executable, and built for this machine."
        ) from None
    output = (said.stdout + said.stderr).decode(errors="replace").strip()
    if not (found := re.search(r"^Kubernetes v(1\.\d+)\.", output, re.MULTILINE)):
        raise SandboxError(
            f"{FOLDER_VARIABLE}: `{server} --version` printed {output[:200]!r}, and not a version such as "
            "'Kubernetes v1.36.2'. Use a release's build."
        )
    return found[1]
