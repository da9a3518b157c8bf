"""Prometheus metrics. Gauges are read from the leader's state at each scrape, so none is ever left stale."""

from collections import Counter as Tally
from collections.abc import Iterator, Mapping

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric

from gpuquota.api.status import PolicyStatus
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.hours_metrics import grant_metrics, hours_metrics
from gpuquota.controller.model_metrics import model_metrics
from gpuquota.controller.state import LeaderState
from gpuquota.controller.trial_metrics import trial_metrics
from gpuquota.model.findings import Code
from gpuquota.model.share import DIMENSIONS, Share, gpus_of
from gpuquota.policy.promises import Subscription

WRITES = Counter(
    "gpuquota_writes", "Writes to the API server, dry runs aside.", ["kind", "result"], registry=None
)
RECONCILE_SECONDS = Histogram(
    "gpuquota_reconcile_seconds", "Time to bring one quota up to date.", registry=None
)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpuquota_{name}", meaning, labels=labels)


def _add_share(gauge: GaugeMetricFamily, labels: list[str], share: Share | None) -> None:
    for dimension in DIMENSIONS if share else ():
        gauge.add_metric([*labels, dimension], float(getattr(share, dimension)))


def replica_metrics(ready: bool, leading: bool) -> Iterator[Metric]:
    yield GaugeMetricFamily("gpuquota_ready", "1 if this replica can read the cluster.", int(ready))
    yield GaugeMetricFamily("gpuquota_leader", "1 if this replica leads.", int(leading))
    yield from WRITES.collect()
    yield from RECONCILE_SECONDS.collect()


def leader_metrics(
    leader: LeaderState,
    desired: DesiredQuotas,
    statuses: Mapping[str, PolicyStatus],
    promised: Subscription | None,
) -> Iterator[Metric]:
    yield from _conditions(statuses)
    yield from _budgets(leader, desired)
    yield from model_metrics(leader, desired)
    yield from hours_metrics(leader)
    yield from grant_metrics(leader)
    yield from trial_metrics(leader, statuses)
    yield from _inventory(leader, promised)
    yield from _findings(leader)


def _conditions(statuses: Mapping[str, PolicyStatus]) -> Iterator[Metric]:
    enforced = _gauge(
        "policy_enforced", "1 if the policy is proved to be in force; absent if unknown.", "policy"
    )
    conditions = _gauge(
        "policy_condition", "1 for each condition's present status.", "policy", "type", "status"
    )
    for policy, status in statuses.items():
        for each in status.conditions or ():
            conditions.add_metric([policy, each.type, each.status], 1)
            if each.type == "Enforced" and each.status != "Unknown":
                enforced.add_metric([policy], each.status == "True")
    yield from (enforced, conditions)


def _budgets(leader: LeaderState, desired: DesiredQuotas) -> Iterator[Metric]:
    place = ("policy", "namespace")
    budget = _gauge("budget_gpus", "The most GPUs that a namespace may hold.", *place)
    used = _gauge("used_gpus", "GPUs that a namespace holds; absent if unknown.", *place, "dimension")
    allowance = _gauge(
        "allowance_gpus", "GPUs of a team's budget that a namespace may hold now.", *place, "dimension"
    )
    team_budget = _gauge("team_budget_gpus", "A team's budget.", "policy")
    team_used = _gauge("team_used_gpus", "GPUs that a team holds; absent if unknown.", "policy", "dimension")
    for name, state in leader.policies.items():
        limits = present.limits if (present := desired.shown(state)) else None
        for row in state.namespaces.rows.values():
            # An invalid policy's last good limit still stands.
            ceiling = limits.of(row.namespace).ceiling if limits else gpus_of(row.limit)
            if ceiling is not None:
                budget.add_metric([name, row.namespace], float(ceiling))
            _add_share(used, [name, row.namespace], None if leader.unreadable else row.used)
            _add_share(allowance, [name, row.namespace], row.limit if state.shared else None)
        if limits and limits.team is not None:
            team_budget.add_metric([name], float(limits.team))
            _add_share(team_used, [name], None if leader.unreadable else state.namespaces.total)
    yield from (budget, used, allowance, team_budget, team_used)


def _inventory(leader: LeaderState, promised: Subscription | None) -> Iterator[Metric]:
    share = _gauge(
        "resource_share", "The share of a GPU that a name is charged.", "resource", "kind", "dimension"
    )
    offered = _gauge("resource_offered", "How many of a name or class are on offer.", "resource", "kind")
    for each in leader.inventory.resources.values():
        labels = [each.name, "class" if each.is_class else "resource"]
        _add_share(share, labels, each.share)
        offered.add_metric(labels, each.offered)
    yield from (share, offered)
    if promised:
        yield GaugeMetricFamily("gpuquota_fleet_gpus", "Physical GPUs on offer.", float(promised.fleet.gpus))
        totals = _gauge("promised_gpus", "The guarantees, and the budgets, of all policies together.", "kind")
        totals.add_metric(["guarantees"], float(promised.guaranteed))
        totals.add_metric(["budgets"], float(promised.budgets))
        yield totals


def _findings(leader: LeaderState) -> Iterator[Metric]:
    by_code = _gauge("findings", "Findings in the cluster; absent until it has been audited.", "code")
    by_namespace = _gauge(
        "namespace_findings", "Findings by namespace, where there are any.", "namespace", "code", "severity"
    )
    for code in Code if leader.board.audited else ():
        by_code.add_metric([code.value], leader.board.by_code[code])
    tally = Tally(
        (
            each.about.name if each.about.kind == "Namespace" else each.about.namespace,
            each.code.value,
            each.severity.value,
        )
        for each in leader.board.findings()
    )
    for labels, count in tally.items():
        by_namespace.add_metric(labels, count)
    yield from (by_code, by_namespace)
