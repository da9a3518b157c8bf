"""`gpuquota report`."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import tzinfo
from fractions import Fraction
from functools import cache, partial
from typing import TYPE_CHECKING

import click

from gpuquota.api.fields import DNS_NAME, LABEL_NAME
from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import output_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.prose import say
from gpuquota.cli.reclaim_hours import reclaimed
from gpuquota.cli.reclaim_source import list_reclaims
from gpuquota.cli.report_output import as_csv, print_rows
from gpuquota.cli.source import Input, report_gaps, source_options
from gpuquota.cli.usage import price_option
from gpuquota.cli.usage_options import Parsed
from gpuquota.files.read import read_contents
from gpuquota.ledger.report import BY_LABEL, BY_USER, GROUPINGS, PriceOf, Question, bears_on, hours_report
from gpuquota.ledger.span import parse_bound, parse_period
from gpuquota.model.errors import GpuquotaError, InputError
from gpuquota.model.periods import period_at, time_zone
from gpuquota.usage.prices import Price, price_of

if TYPE_CHECKING:
    from gpuquota.cluster.ledger_source import FoundLedger


def _grouping(text: str) -> str:
    if text in (*GROUPINGS, BY_USER) or re.fullmatch(f"{BY_LABEL}({DNS_NAME}/)?{LABEL_NAME}", text[:400]):
        return text
    raise InputError(
        f"{text!r:.80} is nothing to group by; write {', '.join(GROUPINGS)}, {BY_USER}, "
        f"or a label's key, as in {BY_LABEL}project"
    )


@click.command()
@click.option("--period", metavar="PERIOD", help="2026-11, 2026-11-03, 2026-Q4 or 2026. Default: this month.")
@click.option("--since", metavar="TIME", help="A date, a time, or a duration ago, such as 7d.")
@click.option("--until", metavar="TIME", help="The first moment that is left out. Default: now.")
@click.option(
    "--time-zone",
    "zone",
    type=Parsed("zone", time_zone),
    default="UTC",
    show_default=True,
    help="Where periods and dates begin, such as Europe/Paris.",
)
@click.option(
    "--by",
    type=Parsed("grouping", _grouping),
    multiple=True,
    help="What a row is about: namespace, policy, model, user or label:KEY. Repeatable. Default: the first three.",
)
@price_option
@source_options
@output_option("csv", "html")
def command(
    source: Input,
    period: str | None,
    since: str | None,
    until: str | None,
    zone: tzinfo,
    by: tuple[str, ...],
    prices: tuple[Price, ...],
    output: str,
) -> None:
    """Show the GPU-hours that were held in a period, and what they cost.

    Figures come from the operator's ledger, or from a dump of it given to -f. A user who may not read the
    ledger gets the hours of their own namespace.
    """
    span = partial(_span, period, since, until, zone)
    span(time.time())  # a mistake in these needs no cluster to be found
    found, namespace, now, is_down = _read(source, span, by_label=not set(by) <= set(GROUPINGS))
    question = Question(
        *span(now),
        zone,
        int(now),
        by or GROUPINGS,
        namespace,
        _pricing(prices),
        is_down,
    )
    data = hours_report(found.whole, question)
    data["notes"] = [*found.notes, *data["notes"]]
    stops = None if source.files else list_reclaims(source, namespace)
    if given_back := reclaimed(stops or (), *span(now), now):
        data["reclaimed"] = given_back
        data["notes"] += [given_back["summary"]] * (output in ("csv", "html"))
    if output in ("json", "yaml"):
        print_data(data, output)
    elif output == "html":
        from gpuquota.cli.report_page import as_html

        data["notes"] += found.problems
        click.echo(as_html(data, found.whole, question))
    elif output == "csv":
        click.echo(as_csv(data, question), nl=False)
    else:
        print_rows(data, question, wide=output == "wide")
        if given_back:
            click.echo()
            say(given_back["summary"])
    for note in data["notes"] if output in ("table", "wide", "csv") else ():
        warn(note, label="note")
    for problem in found.problems:
        warn(problem, label="error")
    if found.problems:
        raise SystemExit(EXIT_FAILED)


def _span(
    period: str | None, since: str | None, until: str | None, zone: tzinfo, now: float
) -> tuple[int, int]:
    if period is not None and (since, until) != (None, None):
        raise InputError("--period already says when it begins and ends; leave out --since and --until")
    if period is not None:
        return parse_period(period, zone)
    if (since, until) == (None, None):
        return period_at("Month", zone, now)
    end = int(now) if until is None else parse_bound(until, zone, now)
    start = (
        period_at("Month", zone, max(end - 1, 0)).start if since is None else parse_bound(since, zone, now)
    )
    if start >= end:
        raise InputError(
            f"--since must be before {'now' if until is None else '--until, which is left out itself'}"
        )
    return start, end


def _pricing(prices: tuple[Price, ...]) -> PriceOf | None:
    @cache
    def exact(model: str) -> Fraction | None:
        price = price_of(model, prices)
        return None if price is None else Fraction(str(price))

    return exact if prices else None


def _read(
    source: Input, span: Callable[[float], tuple[int, int]], by_label: bool
) -> "tuple[FoundLedger, str | None, float, bool]":
    """Also the namespace that it is about, the time, and whether the operator is known to be down."""
    import asyncio

    from gpuquota.cluster import ledger_source
    from gpuquota.cluster.client import ApiError, Client
    from gpuquota.cluster.installation import read_liveness
    from gpuquota.cluster.login.kube_context import context_namespace
    from gpuquota.controller.clock import SYSTEM_CLOCK, ServerClock

    if source.files:
        snapshot = read_contents(source.files, extra=ledger_source.DUMPED_KINDS).snapshot
        if not snapshot.ledger and source.namespace:
            own = (each for each in snapshot.statements if each.meta.namespace == source.namespace)
            snapshot = replace(snapshot, statements=tuple(own))
        report_gaps(replace(snapshot, problems=() if snapshot.ledger else snapshot.problems))
        found = ledger_source.dumped_ledger(snapshot, lambda page: bears_on(page, *span(time.time())))
        found.problems += snapshot.problems if snapshot.ledger else ()
        return found, source.namespace or found.namespace, time.time(), False

    async def read() -> "tuple[FoundLedger, str | None, float, bool]":
        clock, namespace = ServerClock(SYSTEM_CLOCK), source.namespace
        async with Client(source.kubeconfig, source.context) as client:
            client.after_answer = clock.hear
            try:
                found = await ledger_source.read_ledger(
                    client, lambda page: bears_on(page, *span(clock.now()))
                )
            except ApiError as error:
                if error.status != 403:
                    raise
                if source.all_namespaces:
                    raise GpuquotaError(
                        "no right to list gpuledgers. Ask for the role gpuquota-ledger-reader, or pass -n."
                    ) from None
                namespace = namespace or await context_namespace(source.kubeconfig, source.context)
                found = await ledger_source.read_statement(client, namespace, by_label)
            now = clock.now()
            return found, namespace, now, (await read_liveness(client, now)).running is False

    return asyncio.run(read())
