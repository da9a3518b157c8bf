"""Reclaim as one of the leader's tasks, and its metrics."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpuquota.api.reclaim import ReclaimState
from gpuquota.controller.desired_quotas import DesiredQuotas
from gpuquota.controller.reclaim.aftercare import Aftercare
from gpuquota.controller.reclaim.book import ReclaimBook
from gpuquota.controller.reclaim.idleness import IdleSource
from gpuquota.controller.reclaim.notices import Notices
from gpuquota.controller.state import LeaderState
from gpuquota.controller.tasks import supervised
from gpuquota.reclaim.history import given_back


class Reclaimer:
    def __init__(self, leader: LeaderState, desired: DesiredQuotas, source: IdleSource | None) -> None:
        self._leader, self._book = leader, ReclaimBook(leader)
        self._parts = (
            self._book,
            Notices(leader, desired, self._book, source),
            Aftercare(leader, self._book),
        )
        self._hours: dict[str, float] = defaultdict(float)  # by policy
        self._counted_to = leader.server_now()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in self._parts:
                group.create_task(supervised(type(part).__name__, part.run))

    def collect(self) -> Iterator[Metric]:
        if self._book.unreadable():
            return
        now, reclaims = self._leader.server_now(), self._book.all()
        oldest: dict[str, float] = defaultdict(float)
        waiting = [each for each in reclaims if each.status.state is ReclaimState.AWAITING_APPROVAL]
        for each in waiting:
            oldest[each.spec.policy] = max(oldest[each.spec.policy], now - each.spec.noticed_at)
        for each in reclaims:
            self._hours[each.spec.policy] += float(given_back([each], self._counted_to, now))
        self._counted_to = now
        for family, values in (
            (
                GaugeMetricFamily("gpuquota_reclaims", "GPUReclaims by phase.", labels=["policy", "phase"]),
                Counter((each.spec.policy, each.status.phase.value) for each in reclaims),
            ),
            (
                GaugeMetricFamily(
                    "gpuquota_reclaims_awaiting_approval",
                    "GPUReclaims that wait for a person's approval.",
                    labels=["policy", "namespace"],
                ),
                Counter((each.spec.policy, each.meta.namespace) for each in waiting),
            ),
            (
                GaugeMetricFamily(
                    "gpuquota_reclaim_oldest_approval_seconds",
                    "How long the oldest of those has waited since its notice.",
                    labels=["policy"],
                ),
                {(policy,): seconds for policy, seconds in oldest.items()},
            ),
            (
                CounterMetricFamily(
                    "gpuquota_reclaimed_gpu_hours",
                    "GPU-hours given back: from a stop until the workload starts again, for at most a day.",
                    labels=["policy"],
                ),
                {(policy,): hours for policy, hours in self._hours.items()},
            ),
        ):
            for labels, value in values.items():
                family.add_metric(labels, value)
            yield family
