"""`gpuquota grant`."""

import asyncio
import re
import secrets
import time
from contextlib import suppress
from datetime import datetime, tzinfo
from typing import Any

import click

from gpuquota.api.grant import GrantSpec, parse_grant
from gpuquota.api.policy import parse_spec
from gpuquota.cli.options import Duration, cluster_options
from gpuquota.cli.output import print_data, printable, warn
from gpuquota.hours.report import format_hours
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.model.meta import Json, format_time
from gpuquota.model.names import API_VERSION
from gpuquota.model.periods import FOREVER, time_zone
from gpuquota.model.quantity import format_gpus

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?", re.ASCII)
_FLAGS = {"gpuHours": "--gpu-hours", "policy": "POLICY"}
_NO_OPERATOR = (
    "the operator is not running, so the grant has no effect yet. It applies once the operator is back, "
    "and still ends at the same time."
)
_UNSEEN = "the grant takes effect only once the operator sees it, and whether that runs could not be read."


@click.command()
@click.argument("policy")
@click.option("--gpus", metavar="AMOUNT", help='GPUs to add: 8, 0.5 or "1/7".')
@click.option("--gpu-hours", "--hours", "hours", metavar="AMOUNT", help="GPU-hours to add.")
@click.option("--until", metavar="TIME", help="When it ends, such as 2027-01-08T17:00.")
@click.option("--for", "length", type=Duration(), help="How long it lasts, such as 3d, in place of --until.")
@click.option("--from", "start", metavar="TIME", help="When it begins. Default: at once.")
@click.option(
    "--time-zone", "zone", metavar="NAME", help="For a time that names none. Default: this machine's."
)
@click.option("-n", "--namespace", help="Only for this namespace. Default: each namespace, or the team.")
@click.option("--model", help="Add the GPUs to this model's budget too.")
@click.option("--reason", help="Why, for whoever reads the grant later.")
@click.option("--name", help="The GPUGrant's name. Default: the policy's, with a suffix.")
@click.option("--dry-run", is_flag=True, help="Print the GPUGrant, and create nothing. It needs no cluster.")
@click.option(
    "-o", "--output", type=click.Choice(["yaml", "json"]), help="Print the GPUGrant in this format."
)
@cluster_options
def command(
    policy: str,
    until: str | None,
    length: float | None,
    start: str | None,
    zone: str | None,
    name: str | None,
    dry_run: bool,
    output: str | None,
    kubeconfig: str | None,
    context: str | None,
    **fields: str | None,
) -> None:
    """Add GPUs or GPU-hours to POLICY until a time, by creating a GPUGrant.

    It ends by itself, even with the operator down. To end it early, delete it.
    """
    if (until is None) == (length is None):
        raise click.UsageError("say when the grant ends, with one of --until and --for")
    if fields["gpus"] is None and fields["hours"] is None:
        raise click.UsageError("say what to add, with --gpus, --gpu-hours or both")
    now, where = time.time(), time_zone(zone) if zone else None
    begins = parse_local_time("--from", start, where) if start else None
    ends = parse_local_time("--until", until, where) if until is not None else (begins or now) + (length or 0)
    if ends >= FOREVER:
        raise InputError("the grant would end after the year 9998; for a lasting change, edit the policy")
    if int(ends) <= now:
        raise InputError(f"the end, {_describe_time(ends, where)}, is in the past; name a later one")
    grant = _spec({"policy": policy, "gpuHours": fields.pop("hours"), **fields}, begins, ends)
    manifest = {
        "apiVersion": API_VERSION,
        "kind": "GPUGrant",
        "metadata": {"name": name or f"{policy}-{secrets.token_hex(3)}"},
        "spec": grant.as_json(),
    }
    doubt = "" if dry_run else asyncio.run(_create(manifest, grant, kubeconfig, context))
    if dry_run or output:
        print_data(manifest, output or "yaml")
    done = "would be created" if dry_run else "created"
    summary = f"gpugrant/{manifest['metadata']['name']} {done}: {_describe(grant, where)}"  # type: ignore[index]
    click.echo(printable(summary), err=dry_run or output is not None)
    if doubt:
        warn(doubt)


def parse_local_time(flag: str, text: str, zone: tzinfo | None) -> float:
    """In `zone`, or this machine's, unless the text has an offset. It must name exactly one moment."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        raise InputError(f"{flag} {text} is ambiguous: it has no time of day. Write one like {text}T17:00")
    moment = None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text) if _TIME.fullmatch(text) else None
    if moment is None or not 1970 < moment.year < 9999:
        raise InputError(
            f"{flag} {text!r:.64} is not a time, or is ambiguous; write one like 2027-01-08T17:00 or 2027-01-08T17:00Z"
        )
    if moment.tzinfo:
        return moment.timestamp()
    first, second = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    if first != second:
        how = (
            "is ambiguous: the clocks show it twice"
            if first < second
            else "does not exist: the clocks skip it"
        )
        either = " or ".join(format_time(each) for each in sorted((first, second)))
        raise InputError(f"{flag} {text} {how} that night. Write it in UTC: {either}")
    return first


def _spec(fields: dict[str, Any], begins: float | None, ends: float) -> GrantSpec:
    times = {"from": begins and format_time(begins), "until": format_time(ends)}
    try:
        return parse_grant({name: value for name, value in (fields | times).items() if value is not None})
    except InputError as error:
        flags = re.sub(
            r"\bspec\.(\w+):", lambda match: _FLAGS.get(match[1], f"--{match[1]}") + ":", str(error)
        )
        raise InputError(flags.removeprefix("spec: ")) from None


def _describe_time(moment: float, zone: tzinfo | None) -> str:
    local = datetime.fromtimestamp(moment, zone).astimezone(zone)
    return f"{local:%a %Y-%m-%d %H:%M:%S %Z} ({format_time(moment)})"


def _describe(grant: GrantSpec, zone: tzinfo | None) -> str:
    unit = " ".join(filter(None, (grant.model, "GPU" if grant.gpus == 1 else "GPUs")))
    gpus = [f"{format_gpus(grant.gpus)} more {unit}"] if grant.gpus else []
    hours = [f"{format_hours(grant.gpu_hours)} more GPU-hours"] if grant.gpu_hours else []
    whom = f"{grant.namespace} under policy {grant.policy}" if grant.namespace else f"policy {grant.policy}"
    since = f" from {_describe_time(grant.start, zone)}" if grant.start else ""
    return f"{' and '.join(gpus + hours)} for {whom}{since} until {_describe_time(grant.until, zone)}"


async def _create(manifest: Json, grant: GrantSpec, kubeconfig: str | None, context: str | None) -> str:
    """Returns why it may have no effect yet, if there is a reason."""
    # Imported here: the Kubernetes client is slow to load, and a dry run doesn't need it.
    from gpuquota.cluster import kinds
    from gpuquota.cluster.client import ApiError, Client
    from gpuquota.cluster.installation import read_liveness
    from gpuquota.cluster.watch import CRD_MISSING
    from gpuquota.schedule.grants import obstacle, policy_missing

    async with Client(kubeconfig, context) as client:
        problem = None
        # What this user may not read, or the policy does not say plainly, the grant's status will tell.
        with suppress(ApiError, InputError):
            if (policy := await client.find(kinds.POLICY.path(name=grant.policy))) is None:
                problem = policy_missing(grant)
            else:
                raw = (
                    await client.find(kinds.NAMESPACE.path(name=grant.namespace)) if grant.namespace else None
                )
                namespace: Any = raw and kinds.NAMESPACE.parse(raw)
                problem = obstacle(grant, parse_spec(policy.get("spec")), namespace)
        if problem:
            raise InputError(f"{problem.message} No grant was created.")
        try:
            await client.write("POST", kinds.GRANT.path(), manifest)
        except ApiError as error:
            advice = {
                403: f"{error}. Ask for the ClusterRole gpuquota-granter.",
                404: f"cannot create a GPUGrant: {CRD_MISSING}",
                409: f"{error}. Choose another --name, or edit that grant.",
            }
            raise GpuquotaError(advice.get(error.status, str(error))) from None
        running = None
        with suppress(ApiError):  # the grant exists all the same
            running = (await read_liveness(client, time.time())).running
    return "" if running else _UNSEEN if running is None else _NO_OPERATOR
