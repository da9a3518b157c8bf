"""Kubeconfig files, merged and checked by client-go's rules.

The Python client's loader is not used: it takes the last file's context where kubectl takes the first,
ignores `as`, and carries on as nobody when a credential plugin fails.
"""

import os
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml
from msgspec import Struct, field

from gpuquota.model.errors import InputError

LARGEST_KUBECONFIG = 32 << 20
_MOST_NESTING = 100


class NamedValue(Struct, frozen=True):
    name: str
    value: str = ""


class ExecConfig(Struct, frozen=True, rename="camel"):
    command: str = ""
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[NamedValue, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(Struct):
    name: str = ""
    config: dict[str, str] = {}


class UserConfig(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: ExecConfig | None = None


class ClusterConfig(Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[dict[str, Any]] = []


class ContextConfig(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _NamedEntry(Struct):
    """An item of `clusters`, `users` or `contexts`."""

    name: str = ""
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    user: UserConfig = field(default_factory=UserConfig)
    context: ContextConfig = field(default_factory=ContextConfig)


class _KubeconfigFile(Struct, rename="kebab"):
    kind: Literal["", "Config"] = ""
    current_context: str = ""
    clusters: list[_NamedEntry] = []
    users: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []


@dataclass(frozen=True)
class ChosenContext:
    """A cluster and a user, each with the file that it came from: relative paths start there."""

    context: ContextConfig
    cluster: ClusterConfig
    cluster_file: Path
    user: UserConfig
    user_file: Path | None  # None: no file defines the user


class _KubeconfigLoader(yaml.CSafeLoader):
    """To kubectl, a name such as 2027-01-15 is text."""


_KubeconfigLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _loader, node: node.value)


def kubeconfig_paths(explicit: str | None) -> list[Path]:
    listed = explicit or os.environ.get("KUBECONFIG") or "~/.kube/config"
    names = [explicit] if explicit and os.path.exists(explicit) else listed.split(os.pathsep)  # noqa: PTH110
    return [Path(os.path.expanduser(name)) for name in dict.fromkeys(names) if name]  # noqa: PTH111


def choose_context(paths: list[Path], name: str | None) -> ChosenContext | None:
    """None if no context is named. The first file to set `current-context`, or to define a name, wins."""
    files = {path: file for path in paths if (file := _parse(path))}
    name = name or next((file.current_context for file in files.values() if file.current_context), "")
    if not name:
        return None

    def find(section: str, wanted: str) -> tuple[_NamedEntry, Path] | None:
        entries = ((each, path) for path, file in files.items() for each in getattr(file, section))
        return next(((each, path) for each, path in entries if each.name == wanted), None)

    if not (found := find("contexts", name)):
        raise InputError(f"it has no context {name!r}")
    context = found[0].context
    cluster, user = find("clusters", context.cluster), find("users", context.user)
    if not cluster or not cluster[0].cluster.server:
        raise InputError(f"it has no server for the cluster {context.cluster!r} of the context {name!r}")
    user_config, user_file = (user[0].user, user[1]) if user else (UserConfig(), None)
    _refuse_contradictions(cluster[0].cluster, user_config)
    return ChosenContext(context, cluster[0].cluster, cluster[1], user_config, user_file)


def beside(kubeconfig: Path, name: str) -> Path:
    """Where a path in a kubeconfig points. As for kubectl, a link to the kubeconfig is not followed."""
    return Path(os.path.abspath(kubeconfig.parent / name))  # noqa: PTH100


def save_auth_provider(path: Path, user: str, changes: dict[str, str]) -> None:
    """Edits the file in place, as kubectl does, so that its mode, its owner and links to it stay."""
    documents = _documents(path)
    entry = next(each for each in documents[0]["users"] if each.get("name", "") == user)
    entry["user"]["auth-provider"]["config"].update(changes)
    text = yaml.safe_dump_all(documents, sort_keys=False, allow_unicode=True, encoding="utf-8")
    with path.open("r+b") as file:
        file.write(text)
        file.truncate()


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        text = file.read(LARGEST_KUBECONFIG + 1)
    if len(text) > LARGEST_KUBECONFIG:
        raise InputError(f"{path} is larger than {LARGEST_KUBECONFIG >> 20} MiB")
    return text


_read_pipe = cache(_read)  # as in --kubeconfig <(...), which can be read only once


def _documents(path: Path) -> list[Any]:
    text, depth = (_read_pipe if path.is_fifo() else _read)(path), 0
    # The C loader would overflow its stack.
    for event in yaml.parse(text, _KubeconfigLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MOST_NESTING:
            raise InputError(f"{path} is nested more than {_MOST_NESTING} levels deep")
    return list(yaml.load_all(text, _KubeconfigLoader))


def _drop_nulls(value: Any, seen: set[int]) -> Any:
    """Go reads null as a field that is not set. `seen` keeps aliases from being walked again."""
    if isinstance(value, dict | list) and id(value) not in seen:
        seen.add(id(value))
        for key, each in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if _drop_nulls(each, seen) is None and isinstance(value, dict):
                del value[key]
    return value


def _parse(path: Path) -> _KubeconfigFile | None:
    """None for a missing file, which kubectl skips. No error quotes the text, which holds secrets."""
    try:
        document = next(iter(_documents(path)), None) or {}
        file = msgspec.convert(_drop_nulls(document, set()), _KubeconfigFile)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        # The C parser puts the end of the text on a line of its own.
        where = f" near line {mark.line + (mark.column > 0 or not mark.line)}" if mark else ""
        raise InputError(f"{path} is not valid YAML{where}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    for section in (file.clusters, file.users, file.contexts):
        names = sorted(each.name for each in section)
        if twice := next((one for one, other in pairwise(names) if one == other), None):
            raise InputError(f"{path} defines {twice!r} twice")
    return file


def _refuse_contradictions(cluster: ClusterConfig, user: UserConfig) -> None:
    has_ca = cluster.certificate_authority or cluster.certificate_authority_data
    has_certificate = user.client_certificate or user.client_certificate_data
    exclusive = {
        "certificate-authority and its -data": (
            cluster.certificate_authority and cluster.certificate_authority_data
        ),
        "a certificate authority and insecure-skip-tls-verify": has_ca and cluster.insecure_skip_tls_verify,
        "client-certificate and its -data": user.client_certificate and user.client_certificate_data,
        "client-key and its -data": has_certificate and user.client_key and user.client_key_data,
        "a token and a username": (user.token or user.token_file) and user.username,
        "exec and auth-provider": user.exec and user.auth_provider,
    }
    for what, both in exclusive.items():
        if both:
            raise InputError(f"it sets both {what}, and only one is allowed")
    if has_certificate and not (user.client_key or user.client_key_data):
        raise InputError("its client certificate has no client-key")
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        raise InputError("as-uid, as-groups and as-user-extra need a user in `as`")
