"""`gpuquota audit`."""

import time
from dataclasses import replace

import click

from gpuquota.audit.checks.layout import layout_mismatches
from gpuquota.audit.debounce import may_pass, seen_twice
from gpuquota.audit.embedded import EmbeddedQuotas
from gpuquota.audit.run import Audit, audit
from gpuquota.cli.audit_sarif import sarif
from gpuquota.cli.audit_text import print_findings, print_rows, summary
from gpuquota.cli.main import EXIT_FAILED, EXIT_FOUND
from gpuquota.cli.options import Duration, driver_option, output_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.source import Input, exclude_option, source_options, version_option
from gpuquota.cluster import kinds
from gpuquota.fleet.inventory import FleetSettings
from gpuquota.kueue.queues import Queues
from gpuquota.layout.waiting import asks_for_layout
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.findings import Severity
from gpuquota.model.quantity import format_duration
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.recall import inventory_of

_COUNTED = (kinds.QUOTA, kinds.POD, kinds.CLAIM)
_KINDS = (
    *kinds.FLEET,
    *_COUNTED,
    kinds.NAMESPACE,
    kinds.CLAIM_TEMPLATE,
    kinds.TAINT_RULE,
    # A Deployment speaks for its ReplicaSets, of which it keeps ten.
    *(kind for kind in kinds.WORKLOADS if kind.name != "ReplicaSet"),
)


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(allow_dash=True, readable=False), metavar="[FILE]...")
@source_options
@exclude_option
@output_option("sarif")
@click.option(
    "--fail-on",
    type=click.Choice([*(each.value for each in Severity), "never"]),
    default="error",
    show_default=True,
    help="Exit with 1 if a finding is this severe, or worse.",
)
@click.option(
    "--settle",
    type=Duration(),
    default="5s",
    show_default=True,
    help="If a cluster's counts disagree, look again after this long, and report only what lasts.",
)
@click.option(
    "--partial", is_flag=True, help="The files are only some of a set: conclude nothing from what is missing."
)
@version_option
@driver_option
def command(
    source: Input,
    paths: tuple[str, ...],
    output: str,
    fail_on: str,
    settle: float,
    partial: bool,
    kubernetes: tuple[int, int] | None,
    drivers: tuple[str, ...],
    exclude: tuple[str, ...] = (),
) -> None:
    """Find GPU quotas that are dead, stale or missing, and GPU pods that cannot run.

    Reads a cluster, with no more than the right to list, or files. It changes nothing, and gpuquota
    need not be installed. A FILE is the same as -f FILE.
    """
    source = replace(source, files=(*source.files, *paths), exclude=exclude).of_version(kubernetes)
    if not source.files and partial:
        raise click.UsageError("--partial describes files; pass -f too")
    if exclude and not source.files:
        raise click.UsageError("--exclude describes files; pass -f too")
    settings = FleetSettings(drivers)
    snapshot = source.read(_KINDS, custom=True)
    if source.files:
        result = audit(snapshot, snapshot.now, settings, partial, bool(source.namespace))
    else:
        whole = source.with_user_kinds(source.with_model_kinds(snapshot), *kinds.ACCESS)
        result = _audit_cluster(source, whole, settings, settle)

    if source.namespace and any(each.unschedulable and asks_for_layout(each) for each in snapshot.pods):
        result = _with_layout_mismatches(result, source, snapshot, settings)

    in_scope = result.findings
    if source.namespace and not source.files:
        holders = EmbeddedQuotas(snapshot).holders_in(source.namespace)
        queues = Queues(snapshot)
        holders |= {queues.metas[each.name] for each in queues.of(source.namespace)}
        in_scope = [
            each for each in in_scope if each.about.namespace == source.namespace or each.about in holders
        ]
    _report(replace(result, findings=in_scope), output)
    if result.problems:
        raise SystemExit(EXIT_FAILED)
    worst = min((each.severity.rank for each in in_scope if not each.silenced), default=len(Severity))
    if fail_on != "never" and worst <= Severity(fail_on).rank:
        raise SystemExit(EXIT_FOUND)


def _audit_cluster(source: Input, snapshot: Snapshot, settings: FleetSettings, settle: float) -> Audit:
    if all(kind.name in snapshot.unread for kind in (kinds.QUOTA, kinds.POD)):
        hint = "" if source.namespace else ", or pass -n with a namespace that you can read"
        raise GpuquotaError(
            f"there is nothing to audit: {snapshot.unread[kinds.QUOTA.name]}. Ask for access{hint}."
        )
    if source.namespace and kinds.NAMESPACE.name in snapshot.complete and not snapshot.namespaces:
        raise GpuquotaError(f"there is no namespace {source.namespace!r}; check -n")
    first = audit(snapshot, snapshot.now, settings, one_namespace=bool(source.namespace))
    doubted = {each.about.namespace for each in first.findings if may_pass(each) and not each.silenced}
    if not doubted or not settle:
        return first
    warn(f"some counts disagree; looking again in {format_duration(settle)}", label="note")
    time.sleep(settle)
    only = min(doubted) if len(doubted) == 1 else None
    again = replace(source, namespace=source.namespace or only or None).read_cluster(_COUNTED)
    later = replace(
        snapshot,
        quotas=again.quotas,
        pods=again.pods,
        claims=again.claims,
        workloads=(),
        complete=snapshot.complete.difference(again.unread),
    )
    findings = seen_twice(first.findings, audit(later, later.now, settings).findings)
    missed = [
        f"whether counts keep disagreeing: {why}"
        for kind, why in again.unread.items()
        if kind in snapshot.complete
    ]
    return Audit(findings, first.unchecked + missed, first.problems)


def _with_layout_mismatches(
    result: Audit, source: Input, snapshot: Snapshot, settings: FleetSettings
) -> Audit:
    """For one namespace. What is free on a node depends on the pods of all."""
    wide = None if source.files else replace(source, namespace=None).read_cluster((kinds.POD, kinds.CLAIM))
    if wide is None or wide.unread:
        return replace(
            result, unchecked=[*result.unchecked, "MIG layouts: other namespaces' pods were not read"]
        )
    snapshot, now = replace(snapshot, pods=wide.pods, claims=wide.claims), wide.now
    found = layout_mismatches(snapshot, inventory_of(snapshot, now, settings), now)
    return replace(result, findings=sorted([*result.findings, *found], key=lambda each: each.order))


def _report(result: Audit, output: str) -> None:
    findings = [each for each in result.findings if not each.silenced]
    silenced = len(result.findings) - len(findings)
    if output == "sarif":
        print_data(sarif(result), "json")
    elif output in ("json", "yaml"):
        data = {
            "findings": [each.as_json() for each in findings],
            "silenced": silenced,
            "unchecked": result.unchecked,
            "problems": result.problems,
        }
        print_data(data, output)
    elif output == "wide":
        print_rows(findings)
    else:
        print_findings(findings)
    summary(findings, silenced, result.unchecked, result.problems)
