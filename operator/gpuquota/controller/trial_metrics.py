"""Metrics of the policies that only warn."""

from collections.abc import Iterator, Mapping
from fractions import Fraction

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpuquota.api.status import PolicyStatus
from gpuquota.cluster import kinds
from gpuquota.controller.state import LeaderState
from gpuquota.trial.records import is_lost, seconds_over, stored_trial

_PLACE = ("policy", "namespace", "model")


def trial_metrics(leader: LeaderState, statuses: Mapping[str, PolicyStatus]) -> Iterator[Metric]:
    """A team as a whole has no namespace label."""
    warns = GaugeMetricFamily(
        "gpuquota_policy_warn_only", "1 if the policy has enforcement: Warn.", labels=["policy"]
    )
    peak = GaugeMetricFamily(
        "gpuquota_trial_peak_gpus", "Under Warn, the most GPUs held at once.", labels=_PLACE
    )
    smallest = GaugeMetricFamily(
        "gpuquota_trial_smallest_budget_gpus",
        "Under Warn, the smallest budget that would have refused nothing.",
        labels=_PLACE,
    )
    over = CounterMetricFamily(
        "gpuquota_trial_over_seconds", "Under Warn, time spent above a limit.", labels=_PLACE
    )
    workloads = GaugeMetricFamily(
        "gpuquota_trial_workloads",
        "Under Warn, workloads that would have been refused; at most 50.",
        labels=_PLACE,
    )
    trials = {name: status.trial for name, status in statuses.items() if status.trial}
    records = [(name, record) for name, trial in trials.items() for record in trial.teams or ()]
    for name in trials:
        warns.add_metric([name], 1)
    for quota in leader.store[kinds.QUOTA].all() if trials else ():
        if quota.policy in trials and (stored := stored_trial(quota)):
            records.append((quota.policy, stored))
    for policy, record in (each for each in records if not is_lost(each[1])):
        labels = [policy, record.namespace or "", record.model or ""]
        peak.add_metric(labels, float(Fraction(record.peak)))
        smallest.add_metric(labels, float(Fraction(record.smallest_budget)))
        over.add_metric(labels, seconds_over(record, leader.clock.now()))
        if record.namespace:
            workloads.add_metric(labels, len(record.workloads or ()))
    yield from (warns, peak, smallest, over, workloads)
