"""Metrics of GPU-hours and grants."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from gpuquota.api.grant import Phase
from gpuquota.cluster import kinds
from gpuquota.controller.state import LeaderState
from gpuquota.model.periods import FOREVER

_WHOSE = "A team's have an empty namespace."


def hours_metrics(leader: LeaderState) -> Iterator[Metric]:
    def gauge(name: str, meaning: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"gpuquota_hours_{name}", meaning, labels=("policy", "namespace"))

    allowed = gauge(
        "allowed", f"GPU-hours for this period: the limit, plus grants, less what is carried. {_WHOSE}"
    )
    spent = gauge("spent", "GPU-hours spent in this period; absent if unknown.")
    left = gauge("left", "GPU-hours left in this period; absent if unknown.")
    low = gauge("running_out", "1 if the hours run out soon at this pace, are nearly spent, or are spent.")
    runs_out = gauge(
        "run_out_timestamp_seconds", "When they run out at this pace; absent if they last the period."
    )
    period_end = gauge("period_end_timestamp_seconds", "When the next period begins.")
    now = leader.server_now()
    for policy, state in leader.policies.items():
        for namespace in state.hours:
            if (report := state.latest_hours.get(namespace)) is None:
                continue
            labels = [policy, namespace or ""]
            allowed.add_metric(labels, max(float(report.allowed), 0))
            spent.add_metric(labels, float(report.spent_by(now)))
            left.add_metric(labels, float(report.left_at(now)))
            low.add_metric(labels, report.is_running_out(now))
            if moment := report.runs_out_at(now):
                runs_out.add_metric(labels, moment)
            if report.period_end < FOREVER:
                period_end.add_metric(labels, report.period_end)
    yield from (allowed, spent, left, low, runs_out, period_end)


def grant_metrics(leader: LeaderState) -> Iterator[Metric]:
    grants = GaugeMetricFamily("gpuquota_grants", "GPUGrants, by phase.", labels=("policy", "phase"))
    phases = Counter(
        (str(each.spec.get("policy")), str(each.status.get("phase", Phase.PENDING)))
        for each in leader.store[kinds.GRANT].all()
    )
    for labels, count in phases.items():
        grants.add_metric(labels, count)
    yield grants
