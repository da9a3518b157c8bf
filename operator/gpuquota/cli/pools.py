"""`gpuquota pools`."""

import shutil
import textwrap
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import click

from gpuquota.api.pools import PoolReport, ReportedCounts, RequestReport, RequestSupport
from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import Duration, driver_option, output_option
from gpuquota.cli.output import print_data, print_table, printable, warn
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cluster import kinds
from gpuquota.fleet.dra.pool_reports import describe_answer, describe_pool, describe_reported, format_amount
from gpuquota.fleet.dra.pools import Counts, Pool, Remainder, compute_pools
from gpuquota.fleet.dra.profiles import WHOLE_CARD, counter_families
from gpuquota.model.devices import PoolKey
from gpuquota.model.snapshot import Snapshot

_KINDS = (kinds.SLICE, kinds.CLAIM, kinds.TAINT_RULE, kinds.DEVICE_CLASS, kinds.NODE)
_MOST_WARNINGS = 5


@dataclass
class _Said:
    """What Kubernetes itself says about the pools."""

    support: RequestSupport | None = None  # None for files
    pools: dict[PoolKey, ReportedCounts] = field(default_factory=dict)
    requests: dict[str, RequestReport] = field(default_factory=dict)  # by driver


@click.command()
@source_options
@driver_option
@output_option()
@click.option("--request", "ask", is_flag=True, help="Make a ResourcePoolStatusRequest for each driver now.")
@click.option("--timeout", type=Duration(), default="30s", show_default=True, help="For each request.")
def command(source: Input, drivers: tuple[str, ...], output: str, ask: bool, timeout: float) -> None:
    """Show what is free in each DRA pool: devices, profiles, shared counters and capacity.

    Figures are computed from slices and from the claims of every namespace. Where the cluster serves
    ResourcePoolStatusRequests, the operator's last answer is shown beside them.
    """
    if ask and source.files:
        raise click.UsageError("--request needs a cluster; leave out -f")
    snapshot = replace(source, namespace=None).read(_KINDS, needs=[kinds.SLICE])
    pools = compute_pools(snapshot, drivers)
    if not source.files and any(each.subject for pool in pools for each in pool.overlaps):
        # Only a device plugin beside the driver makes it worth listing every pod.
        more = replace(source, namespace=None).read([kinds.POD])
        snapshot = replace(
            snapshot,
            pods=more.pods,
            unread={**snapshot.unread, **more.unread},
            problems=snapshot.problems + more.problems,
        )
        pools = compute_pools(snapshot, drivers)
    said = _Said()
    if pools and not source.files:
        said = _hear_cluster(source, {pool.driver for pool in pools}, timeout if ask else None)
    if output in ("json", "yaml"):
        data: dict[str, object] = {"pools": [_as_json(pool, said.pools.get(pool.key)) for pool in pools]}
        if said.support:
            requests = [{"driver": driver, **each.as_json()} for driver, each in said.requests.items()]
            data |= {"statusRequests": said.support, "requests": requests}
        print_data(data, output)
    elif pools:
        _print_tables(pools, said, output == "wide")
    _remark(snapshot, pools, said, bool(source.files), drivers)
    if report_gaps(snapshot):
        raise SystemExit(EXIT_FAILED)


def _hear_cluster(source: Input, drivers: Collection[str], timeout: float | None) -> _Said:
    """With a timeout, from new requests; without, from the operator's report."""
    # Imported here: the Kubernetes client is slow to load, and files don't need it.
    import asyncio

    from gpuquota.cluster.client import ApiError, Client
    from gpuquota.cluster.pool_status import PoolAsker
    from gpuquota.model.names import REPORT_NAME

    async def hear() -> _Said:
        async with Client(source.kubeconfig, source.context) as client:
            asker = PoolAsker(client, "cli", timeout or 0)
            if not await asker.is_served():
                return _Said("NotServed")
            said = _Said("Served")
            for driver in sorted(drivers) if timeout is not None else ():
                answer = await asker.ask(driver)
                said.requests[driver] = describe_answer(answer)
                said.pools |= {(driver, name): describe_reported(each) for name, each in answer.pools.items()}
            if timeout is None:
                with suppress(ApiError, ValueError):  # the computed figures stand without the report
                    report = await client.get(kinds.REPORT.path(name=REPORT_NAME))
                    stored = map(PoolReport.model_validate, report.get("status", {}).get("pools") or ())
                    said.pools = {(each.driver, each.pool): each.reported for each in stored if each.reported}
            return said

    return asyncio.run(hear())


def _as_json(pool: Pool, reported: ReportedCounts | None) -> dict[str, object]:
    """An unknown count is null here, where the cluster report leaves it out."""
    described = describe_pool(pool).model_copy(update={"reported": reported})
    twice = {"offeredTwice": [each.problem for each in pool.overlaps]} if pool.overlaps else {}
    return {"driver": pool.driver, "pool": pool.name, **pool.counts._asdict(), **described.as_json(), **twice}


def _print_tables(pools: Sequence[Pool], said: _Said, wide: bool) -> None:
    header = ["DRIVER", "POOL", *(name.upper() for name in Counts._fields), "SOURCE"]
    header += ["NODE", "GENERATION", "ANSWERED"] if wide else []
    rows = (row[: len(header)] for pool in pools for row in _rows(pool, said.pools.get(pool.key)))
    print_table(header, rows)
    width = max(shutil.get_terminal_size().columns, 40)
    for pool in pools:
        if lines := list(_details(pool, wide)):
            click.echo("\n" + printable(f"{pool.driver}/{pool.name}"))
            for line in lines:
                filled = textwrap.fill(
                    printable(line),
                    width,
                    initial_indent="  ",
                    subsequent_indent="    ",
                    break_on_hyphens=False,
                )
                click.echo(filled)


def _rows(pool: Pool, reported: ReportedCounts | None) -> Iterator[list[object]]:
    def cells(counts: object) -> list[object]:
        return ["?" if (n := getattr(counts, name)) is None else n for name in Counts._fields]

    yield [*pool.key, *cells(pool.counts), "computed", pool.node or "-", pool.generation, "-"]
    if reported:
        yield [*pool.key, *cells(reported), "request", pool.node or "-", "-", reported.time]


def _details(pool: Pool, wide: bool) -> Iterator[str]:
    """What the counts do not say. Untouched counter sets and devices are for -o wide."""
    if pool.flaw:
        yield f"incomplete: it {pool.flaw}"
    if pool.counters or any(each.name != WHOLE_CARD for each in pool.profiles):
        fitting = [f"{each.allocatable} x {each.name}" for each in pool.profiles if each.allocatable]
        yield f"still fits: {(' or ' if pool.counters else ', ').join(fitting) or 'nothing'}"
    for each in (*pool.counters, *pool.capacity):
        if wide or each.left != each.total:
            yield f"left in {each.name}: {_left(each)}"
    by_taint: dict[str, list[str]] = {}
    for device, taints in pool.tainted:
        by_taint.setdefault(", ".join(map(str, taints)), []).append(device)
    for words, devices in by_taint.items():
        yield f"tainted {words}: {', '.join(devices) if wide or len(devices) <= 8 else f'{len(devices)} devices'}"


def _left(remainder: Remainder) -> str:
    total, left = counter_families(remainder.total), counter_families(remainder.left)
    return ", ".join(f"{name}={format_amount(left[name])}/{format_amount(total[name])}" for name in total)


def _remark(
    snapshot: Snapshot, pools: Sequence[Pool], said: _Said, files: bool, drivers: Collection[str]
) -> None:
    if not pools:
        others = ", ".join(sorted({each.driver for each in snapshot.slices} - set(drivers)))
        hint = f"If one of {others} is for GPUs, pass --gpu-driver." if others else "Is a DRA driver running?"
        warn(f"no ResourceSlice of a GPU driver was found. {hint}")
    elif files and not snapshot.claims:
        warn("the input holds no ResourceClaims, so nothing counts as allocated.")
    overlaps = [each for pool in pools for each in pool.overlaps]
    for each in overlaps[:_MOST_WARNINGS]:
        warn(f"{each.problem} What may be in use the other way counts as unavailable. {each.fix}")
    if len(overlaps) > _MOST_WARNINGS:
        warn(
            f"and {len(overlaps) - _MOST_WARNINGS} more cases of cards offered twice; `gpuquota audit` lists them."
        )
    if said.support == "NotServed":
        warn("figures are computed: ResourcePoolStatusRequests are not served here.", label="note")
    elif said.pools:
        warn(
            f"'request' is Kubernetes' own count, as of {min(each.time for each in said.pools.values())}.",
            label="note",
        )
    elif said.support and not said.requests:
        warn("the operator has recorded no answer from Kubernetes; try --request.", label="note")
    for driver, request in said.requests.items():
        if request.result != "Complete":
            warn(f"{driver}: {request.result}: {request.message}")
