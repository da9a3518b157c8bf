"""Metrics of the policies with models."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.state import LeaderState
from gpuquota.model.share import gpus_of


def model_metrics(leader: LeaderState, desired: DesiredQuotas) -> Iterator[Metric]:
    def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"gpuquota_model_{name}", meaning, labels=("policy", *labels, "model"))

    budget = gauge("budget_gpus", "The most GPUs of a capped model that a namespace may hold.", "namespace")
    used = gauge("used_gpus", "GPUs of a model that a namespace holds; absent if unknown.", "namespace")
    room = gauge(
        "room_gpus", "How many more GPUs of a model would be admitted; absent if unknown.", "namespace"
    )
    uncounted = gauge("uncounted_pods", "Pods on a capped model that are older than its cap.", "namespace")
    team_budget = gauge("team_budget_gpus", "A team's budget for a model.")
    for name, state in leader.policies.items():
        for part in filter(None, map(desired.shown, leader.parts_of(state))):
            if part.model and part.limits.team is not None:
                team_budget.add_metric([name, part.model], float(part.limits.team))
        for namespace, use in () if leader.unreadable else state.model_use.items():
            for each in use.models:
                counted = each.uncounted if each.budget is not None and use.unplaced is not None else None
                figures = (
                    (budget, each.budget),
                    (used, gpus_of(each.used)),
                    (room, each.room),
                    (uncounted, counted),
                )
                for family, value in figures:
                    if value is not None:
                        family.add_metric([name, namespace, each.name], float(value))
    yield from (budget, used, room, uncounted, team_budget)
