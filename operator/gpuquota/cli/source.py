"""Where a command's objects come from: a cluster, or files."""

import functools
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import click

from gpuquota.budget.annotations import snapshot_at
from gpuquota.cli.options import cluster_options
from gpuquota.cli.output import warn
from gpuquota.cluster.kinds import GUARD, MUTATION, PRIORITY_CLASS, USER_LIMIT, Kind
from gpuquota.cluster.parse.fields import Raw
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Origin
from gpuquota.model.names import MODELS_LABEL
from gpuquota.model.records import Document
from gpuquota.model.snapshot import Snapshot
from gpuquota.users.use import limits_users


@dataclass(frozen=True)
class Input:
    files: tuple[str, ...] = ()
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None  # None: all
    all_namespaces: bool = False  # -A, for a command whose default is the context's namespace
    exclude: tuple[str, ...] = ()
    kubernetes: tuple[int, int] | None = None  # the version that the files are for

    def of_version(self, kubernetes: tuple[int, int] | None, against_cluster: bool = False) -> "Input":
        """With the value of --kubernetes-version."""
        if kubernetes and (against_cluster or not self.files):
            advice = "a cluster tells its own" if self.files else "pass -f too"
            raise click.UsageError(f"--kubernetes-version is the version that files are for; {advice}")
        return replace(self, kubernetes=kubernetes)

    def read(self, kinds: Iterable[Kind], needs: Iterable[Kind] = (), custom: bool = False) -> Snapshot:
        """From files if there are any. A cluster must let the user list each of `needs`."""
        snapshot = self.read_files() if self.files else self.read_cluster(kinds, custom)
        for kind in needs:
            if kind.name in snapshot.unread:
                hint = " Ask for it, or pass -n." if kind.namespaced and not self.namespace else ""
                raise GpuquotaError(f"{snapshot.unread[kind.name]}.{hint}")
        return snapshot

    def with_model_kinds(self, snapshot: Snapshot, proposed: Iterable[Document] = ()) -> Snapshot:
        """Adds what only `models` needs of a cluster, if any policy has them, as far as the user may list it."""
        in_use = any(MODELS_LABEL in each.labels for each in snapshot.quotas)
        if not in_use and not any(each.spec.get("models") for each in (*snapshot.policies, *proposed)):
            return snapshot
        more = self.read_cluster((PRIORITY_CLASS, MUTATION, GUARD))
        return replace(
            snapshot,
            priority_classes=more.priority_classes,
            mutations=more.mutations,
            guards=more.guards or snapshot.guards,
            complete=snapshot.complete | more.complete,
        )

    def with_user_kinds(self, snapshot: Snapshot, *more_kinds: Kind) -> Snapshot:
        """Adds what only `perUser` needs of a cluster, if any quota has it, as far as the user may list it."""
        if not limits_users(snapshot.quotas):
            return snapshot
        more = self.read_cluster((USER_LIMIT, *more_kinds))
        return replace(
            snapshot,
            user_limits=more.user_limits,
            access=more.access,
            unread={**snapshot.unread, **more.unread},
        )

    def read_files(
        self,
        keep_others: bool = False,
        extra: Sequence[Kind] = (),
        on_object: Callable[[Raw, Origin], None] | None = None,
    ) -> Snapshot:
        from gpuquota.files.read import read_contents  # a cluster does not need the file readers

        contents = read_contents(self.files, self.namespace, keep_others, self.exclude, extra, on_object)
        # Otherwise a failed `helm template |` would look like a clean bill of health.
        if not contents.objects and not contents.snapshot.problems:
            warn("the input holds no Kubernetes objects; check what -f points at")
        return snapshot_at(replace(contents.snapshot, kubernetes=self.kubernetes), time.time())

    def context_namespace(self) -> str:
        """Where kubectl would look for an object."""
        import asyncio

        from gpuquota.cluster.login.kube_context import context_namespace

        return asyncio.run(context_namespace(self.kubeconfig, self.context))

    def read_cluster(self, kinds: Iterable[Kind], custom: bool = False) -> Snapshot:
        # Imported here: the Kubernetes client is slow to load, and files don't need it.
        import asyncio

        from gpuquota.cluster.client import Client
        from gpuquota.cluster.live import read_cluster
        from gpuquota.controller.clock import SYSTEM_CLOCK, ServerClock

        counts, clock = Counter[str](), ServerClock(SYSTEM_CLOCK)

        def show(plural: str, more: int) -> None:
            counts[plural] += more
            click.echo(f"\r\x1b[Kreading {plural}: {counts[plural]}", err=True, nl=False)

        async def read() -> Snapshot:
            async with Client(self.kubeconfig, self.context) as client:
                client.after_answer = clock.hear
                return await read_cluster(
                    client, kinds, self.namespace, show if sys.stderr.isatty() else None, custom
                )

        try:
            return snapshot_at(asyncio.run(read()), clock.now())
        finally:
            if counts:
                click.echo("\r\x1b[K", err=True, nl=False)


def report_gaps(snapshot: Snapshot) -> bool:
    """Say what could not be read. True if a file or an object was unreadable, which is exit code 2."""
    for kind, reason in snapshot.unread.items():
        warn(f"{kind} objects were not read: {reason}")
    for line in snapshot.skipped:
        warn(line, label="note")
    for problem in snapshot.problems:
        warn(problem, label="error")
    return bool(snapshot.problems)


exclude_option = click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Leave out files and folders with a matching name or path, such as 'test/*'. Repeatable.",
)


def _version(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    match = re.fullmatch(r"v?(\d)\.(\d{1,3})(\.\S*)?", text or "", re.ASCII)
    if text is not None and not match:
        raise click.BadParameter(f"{text!r} is not a version; write one like 1.34")
    return (int(match[1]), int(match[2])) if match else None


version_option = click.option(
    "--kubernetes-version",
    "kubernetes",
    callback=_version,
    metavar="1.N",
    help="The version that the files are for.",
)


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds kubectl's flags, and passes them on as `source`."""

    @click.option(
        "-f",
        "--filename",
        "files",
        multiple=True,
        type=click.Path(allow_dash=True, readable=False),
        help="Read a file, a folder or - (stdin). Repeatable.",
    )
    @click.option("-n", "--namespace", help="Only this namespace.")
    @click.option("-A", "--all-namespaces", is_flag=True, help="All namespaces.")
    @cluster_options
    @functools.wraps(command)
    def with_source(
        files: tuple[str, ...],
        namespace: str | None,
        all_namespaces: bool,
        kubeconfig: str | None,
        context: str | None,
        **rest: Any,
    ) -> None:
        namespace = None if all_namespaces else namespace
        command(source=Input(files, kubeconfig, context, namespace, all_namespaces), **rest)

    return with_source
