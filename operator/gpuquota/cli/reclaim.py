"""`gpuquota reclaim`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import click

from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import Duration, cluster_options, output_option
from gpuquota.cli.output import print_data, printable, warn
from gpuquota.cli.reclaim_output import is_open, print_reclaims, reclaim_json
from gpuquota.cli.reclaim_source import list_reclaims, naming
from gpuquota.cli.source import Input
from gpuquota.cli.why_subject import Wanted
from gpuquota.cluster.client import MERGE, ApiError, Client
from gpuquota.cluster.installation import read_liveness
from gpuquota.cluster.reclaims import RECLAIM
from gpuquota.controller.clock import SYSTEM_CLOCK, ServerClock
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.model.meta import format_time
from gpuquota.reclaim import requests
from gpuquota.reclaim.records import Reclaim

_ONCE_INSTALLED = "once the rights to reclaim are installed (`gpuquota manifests --reclaim`)"


@click.command()
@click.argument("action", type=click.Choice(["list", "approve", "keep", "undo"]))
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--for", "length", type=Duration(), help="With keep: how long from now, such as 8h.")
@click.option("-n", "--namespace", help="Default: for list, all that you may see; otherwise the context's.")
@click.option("-A", "--all-namespaces", is_flag=True, help="With list: all namespaces.")
@cluster_options
@output_option()
def command(
    action: str,
    names: tuple[str, ...],
    length: float | None,
    namespace: str | None,
    all_namespaces: bool,
    kubeconfig: str | None,
    context: str | None,
    output: str,
) -> None:
    """List the workloads that are to be stopped or were, allow a stop, put one off, or undo it.

    NAME is a GPUReclaim's, or its workload as KIND/NAME.

    \b
    gpuquota reclaim list -o wide
    gpuquota reclaim approve NAME -n ml
    gpuquota reclaim keep notebook/thesis -n ml --for 8h
    gpuquota reclaim undo NAME -n ml
    """
    if (action == "keep") != (length is not None):
        raise click.UsageError(
            "keep needs --for, such as --for 8h" if length is None else "--for goes with keep"
        )
    if action != "list" and (not names or all_namespaces):
        raise click.UsageError(
            f"name what to {action}, and its namespace with -n; `gpuquota reclaim list` shows both"
        )
    source = Input((), kubeconfig, context, None if all_namespaces else namespace, all_namespaces)
    as_data, failed = output in ("json", "yaml"), False
    if action == "list":
        found = _named(names, *_read(source), every=True)
        if found and not as_data:
            print_reclaims(found, SYSTEM_CLOCK.now(), wide=output == "wide")
        elif not as_data:
            warn("there is no GPUReclaim, so nothing is to be stopped.", label="note")
    else:
        chosen = _named(names, *_read(replace(source, namespace=namespace or source.context_namespace())))
        found = asyncio.run(_ask(source, action, chosen, length or 0))
        failed = len(found) < len(chosen)
        for each in found:
            click.echo(printable(f"gpureclaim/{each.meta.name}: {_outcome(action, each)}"), err=as_data)
    if as_data:
        print_data({"reclaims": [reclaim_json(each) for each in found]}, output)
    if failed:
        raise SystemExit(EXIT_FAILED)


def _read(source: Input) -> tuple[list[Reclaim], str]:
    """Also where they were read: in the context's namespace, if the user may see no more."""
    namespace = source.namespace
    found = list_reclaims(source, namespace)
    if found is None and not (namespace or source.all_namespaces):
        found = list_reclaims(source, namespace := source.context_namespace())
    where = namespace or "all namespaces"
    if found is None:
        raise GpuquotaError(
            f"no right to list gpureclaims in {where}. The view role has it, {_ONCE_INSTALLED}."
        )
    return found, where


def _named(names: Sequence[str], found: list[Reclaim], where: str, every: bool = False) -> list[Reclaim]:
    """Unless `every`, a workload stands for its open GPUReclaims, or else for its latest."""
    chosen: dict[str, Reclaim] = {}
    for name in names:
        if "/" not in name or name.lower().startswith("gpureclaim"):
            meant = [each for each in found if each.meta.name == name.rpartition("/")[2]]
        else:
            meant = naming(found, Wanted.parse((name,)))
        if not meant:
            raise InputError(
                printable(f"no GPUReclaim in {where} matches {name}; see `gpuquota reclaim list`")
            )
        meant = meant if every else list(filter(is_open, meant)) or meant[-1:]
        chosen |= {each.meta.uid: each for each in meant}
    return list(chosen.values()) if names else found


async def _ask(source: Input, action: str, chosen: Sequence[Reclaim], length: float) -> list[Reclaim]:
    """Those that were changed, or needed no change. One that fails does not stop the rest."""
    done: list[Reclaim] = []
    clock, running = ServerClock(SYSTEM_CLOCK), None
    async with Client(source.kubeconfig, source.context) as client:
        client.after_answer = clock.hear
        await client.kubernetes_version()  # its answer sets the clock
        with suppress(ApiError):
            running = (await read_liveness(client, clock.now())).running
        for reclaim in chosen:
            meta = reclaim.meta
            try:
                if action == "keep":
                    spec = requests.keep(reclaim, length, clock.now())
                else:
                    spec = requests.approve(reclaim) if action == "approve" else requests.undo(reclaim)
                change = {"metadata": {"uid": meta.uid}, "spec": spec}
                path = RECLAIM.path(meta.namespace, meta.name)
                stored = RECLAIM.parse(await client.write("PATCH", path, change, MERGE))
                done.append(cast(Reclaim, stored))
            except InputError as error:
                warn(str(error), label="error")
            except ApiError as error:
                role = "gpuquota-reclaim-approver" if action == "approve" else f"edit in {meta.namespace}"
                refusal = f"you may not {action} {meta.name}. Ask someone who has the role {role}."
                warn(refusal if error.status == 403 else str(error), label="error")
    if done and action != "keep" and running is False:
        warn("the operator is not running, so nothing happens until it is back.")
    return done


def _outcome(action: str, reclaim: Reclaim) -> str:
    spec = reclaim.spec
    if action == "undo":
        return f"{spec.workload} will be started again, as far as its budget allows."
    if action == "keep":
        return f"{spec.workload} is not stopped before {format_time(spec.due)}."
    final = "" if spec.reversible else " That cannot be undone."
    return f"approved. {spec.workload} is stopped from {format_time(spec.due)}, if the reason still holds.{final}"
