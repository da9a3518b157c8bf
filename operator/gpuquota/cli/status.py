"""`gpuquota status`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from gpuquota.api.status import Reason
from gpuquota.cli.main import EXIT_FAILED
from gpuquota.cli.options import output_option
from gpuquota.cli.output import print_data, warn
from gpuquota.cli.reclaim_output import is_current, print_open_reclaims, reclaims_json
from gpuquota.cli.reclaim_source import open_reclaims
from gpuquota.cli.source import Input, report_gaps, source_options, version_option
from gpuquota.cli.status_fleet import fleet_totals
from gpuquota.cli.status_models import print_models, read_models, with_models_json
from gpuquota.cli.status_output import Overview, overview_json, print_overview
from gpuquota.cli.status_places import places_json, print_places, read_places
from gpuquota.cli.status_users import print_users, read_users
from gpuquota.cluster import kinds
from gpuquota.fleet.slots import slot_note
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.quantity import format_duration
from gpuquota.model.snapshot import Forbidden, Snapshot
from gpuquota.model.wording import some
from gpuquota.policy.applying import QuotaIndex
from gpuquota.policy.enforcement import QUOTA_MISSING, Evidence
from gpuquota.policy.recall import inventory_of, recall
from gpuquota.policy.standing import Standing, policy_problems, standings
from gpuquota.teams.totals import TeamTotal, reported_totals, team_totals

_KINDS = (kinds.QUOTA, kinds.POLICY, kinds.NAMESPACE, kinds.REPORT)
_WITHOUT_A_QUOTA = (*kinds.FLEET, kinds.NAMESPACE, kinds.POD, kinds.CLAIM, kinds.GRANT)
# What the operator's own status would say, if it were running.
_ALARMS = (QUOTA_MISSING, Reason.GUARD_MISSING, Reason.GUARD_MODIFIED)


@click.command()
@source_options
@version_option
@output_option()
def command(source: Input, output: str, kubernetes: tuple[int, int] | None) -> None:
    """Show each namespace's budget, and what is used and free, in GPUs.

    It shows every namespace, or the context's if you may not list the others' quotas. The built-in view role
    is enough.
    """
    source, snapshot = _read(source.of_version(kubernetes))
    evidence, now = Evidence(), snapshot.now
    if not source.files:
        from gpuquota.cli.evidence import gather_evidence  # the client is slow to load

        evidence = gather_evidence(source, snapshot.namespaces, now)
    every = standings(snapshot, evidence)
    rows = [each for each in every if source.namespace in (None, each.namespace)]
    fleet = None if evidence.operator_runs is False else fleet_totals(snapshot.reports)
    overview = Overview(rows, _teams(source, every, rows, evidence), snapshot.policies, evidence, now, fleet)
    users = read_users(source, snapshot)
    models, places = read_models(source, snapshot, now), read_places(snapshot, source.namespace)
    reclaims = [each for each in open_reclaims(source, source.namespace) if is_current(each, now)]
    if output in ("json", "yaml"):
        more = reclaims_json(reclaims) | {"places": places_json(places), "users": users}
        print_data(with_models_json(overview_json(overview), models) | more, output)
    elif rows:
        print_overview(overview, wide=output == "wide")
        print_models(models)
        print_places(places)
        print_open_reclaims(reclaims, now, wide=output == "wide")
        print_users(users, wide=output == "wide")
    else:
        where = f" in {source.namespace}" if source.namespace else ""
        warn(f"gpuquota manages no quota{where}. `gpuquota audit` shows what else limits GPUs.")
    inventory = inventory_of(snapshot, now) if snapshot.nodes else recall(snapshot)
    if rows and (note := slot_note(inventory, snapshot.pods)):
        warn(note, label="note")
    for problem in _problems(snapshot, source.namespace, overview):
        warn(problem)
    # A namespace's own users may list none of the cluster's kinds, and need none.
    unread = {kind: why for kind, why in snapshot.unread.items() if not isinstance(why, Forbidden)}
    if report_gaps(replace(snapshot, unread=unread)):
        raise SystemExit(EXIT_FAILED)


def _read(source: Input) -> tuple[Input, Snapshot]:
    """Also returns the source, narrowed to the context's namespace if the user may see no more."""
    snapshot = source.read(_KINDS)
    if kinds.QUOTA.name in snapshot.unread and not (source.namespace or source.all_namespaces):
        source = replace(source, namespace=source.context_namespace())
        snapshot = source.read(_KINDS)
    if why := snapshot.unread.get(kinds.QUOTA.name):
        where = f"in {source.namespace}" if source.namespace else "in all namespaces"
        raise GpuquotaError(f"{why} {where}. Ask for it, or pass -n with a namespace of yours.")
    if not source.files and QuotaIndex(snapshot).lacking:
        snapshot = source.read(_WITHOUT_A_QUOTA)
    return source, snapshot


def _teams(
    source: Input, every: Sequence[Standing], rows: Sequence[Standing], evidence: Evidence
) -> dict[str, TeamTotal]:
    if not source.namespace:
        return team_totals(each.quota for each in every if each.quota)
    own = reported_totals((each.quota for each in rows if each.quota), evidence.operator_runs is not False)
    if not own or source.files:
        return own
    wide = replace(source, namespace=None).read([kinds.QUOTA])
    return own | {name: total for name, total in team_totals(wide.quotas).items() if name in own}


def _problems(snapshot: Snapshot, namespace: str | None, overview: Overview) -> Iterator[str]:
    evidence = overview.evidence
    if evidence.operator_runs is not False:
        yield from policy_problems(snapshot, namespace)
    elif snapshot.policies or overview.rows:
        renewed = evidence.lease_renewed
        age = (
            ""
            if renewed is None
            else f" (its Lease was renewed {format_duration(max(overview.now - renewed, 0))} ago)"
        )
        yield (
            f"the operator is not running{age}, so what `kubectl get gpuquotapolicies` shows is stale. "
            "ENFORCED here is judged from the quotas and the guards."
        )
    said = set(policy_problems(snapshot, namespace)) if evidence.operator_runs is not False else set()
    alike: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for row in overview.rows:
        if row.reason in _ALARMS and f"policy {row.policy}: {row.reason}: {row.message}" not in said:
            alike[row.policy, row.reason, row.message].append(row.namespace)
    for (policy, reason, message), namespaces in alike.items():
        yield f"policy {policy} in {some(list(dict.fromkeys(namespaces)), 3)}: {reason}: {message}"
