"""The rules of `spec.reclaim`: which workloads meet one now, and on what evidence."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gpuquota.api.duration import exact_duration
from gpuquota.api.reclaim import ReclaimReason
from gpuquota.api.reclaim_rules import ReclaimRules
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.surge import SurgePhase, stored_surge, surge_ends, surge_in_use
from gpuquota.model.meta import format_time
from gpuquota.model.pods import Pod
from gpuquota.model.records import Quota
from gpuquota.model.trouble import PodFailure
from gpuquota.reclaim.over_budget import (
    QuotasByNamespace,
    UserLimit,
    excesses,
    to_stop,
    user_excess,
    with_surge_apart,
)
from gpuquota.reclaim.workloads import GpuWorkload, NamespaceUse, cost

Cases = dict[GpuWorkload, str]  # with the evidence
_SURGE_IS_OVER = "Its rolling update is above the budget, and the time of its surge has run out."
_FAILURES = (PodFailure.CRASH_LOOPING, PodFailure.CANNOT_PULL)


@dataclass(frozen=True)
class Situation:
    """A policy's namespaces at one moment. One that cannot be read whole is left out."""

    rules: ReclaimRules
    now: float
    quotas: Sequence[QuotasByNamespace]  # the main one, and then each capped model's
    use: Mapping[str, NamespaceUse]
    idle: Collection[str] | None = None  # uids of the pods that were idle for all of idleFor; None: unknown
    stored: Mapping[tuple[str, str], Quota] = field(default_factory=dict)  # by part and namespace
    users: Sequence[UserLimit] = ()  # those who may be over theirs

    def workloads(self) -> Iterator[GpuWorkload]:
        """Those that the policy counts whole. One with a pod outside its scope is not its to stop."""
        for name, each in self.use.items():
            quota = self.quotas[0][name]
            for workload in each.workloads:
                in_scope = all(charge.is_in(quota.selector) for charge in workload.held)
                if in_scope and cost(workload.held, quota).gpus:
                    yield workload


def cases(situation: Situation) -> dict[ReclaimReason, Cases]:
    """The rule that a notice should name comes first. A rule that cannot be judged now is left out."""
    rules, now, workloads = situation.rules, situation.now, list(situation.workloads())
    found: dict[ReclaimReason, Cases] = {
        ReclaimReason.OVER_BUDGET: _over_budget(situation, set(workloads)) if rules.over_budget else {},
        ReclaimReason.FAILING: {},
        ReclaimReason.IDLE: {},
        ReclaimReason.HELD_TOO_LONG: {},
    }
    for workload in workloads:
        for reason, evidence in timed_cases(workload, rules, situation.idle or (), now).items():
            found[reason][workload] = evidence
    if rules.idle_for and situation.idle is None:
        del found[ReclaimReason.IDLE]
    return found


def timed_cases(
    workload: GpuWorkload, rules: ReclaimRules, idle: Container[str], now: float
) -> dict[ReclaimReason, str]:
    """The rules that go by the workload alone."""
    found = {
        ReclaimReason.FAILING: rules.failing_for and _failing(workload, rules.failing_for, now),
        ReclaimReason.IDLE: rules.idle_for and _idle(workload, rules.idle_for, idle, now),
        ReclaimReason.HELD_TOO_LONG: rules.held_for and _held(workload, rules.held_for, now),
    }
    return {reason: str(evidence) for reason, evidence in found.items() if evidence}


def is_suspect(pod: Pod, rules: ReclaimRules, idle: Container[str], now: float) -> bool:
    """A workload can meet one of those only if it has such a pod."""
    return bool(
        pod.meta.uid in idle
        or (rules.failing_for and pod.trouble and pod.trouble.failure in _FAILURES)
        or (rules.held_for and _held_since(pod, now) <= now - rules.held_for)
    )


def _idle(workload: GpuWorkload, seconds: int, idle: Container[str], now: float) -> str:
    def is_idle(pod: Pod) -> bool:
        if pod.node:
            return pod.meta.uid in idle
        return (pod.meta.created or now) <= now - seconds  # it has waited all that time

    if not any(pod.node for pod in workload.pods) or not all(map(is_idle, workload.pods)):
        return ""
    return f"Every GPU that it holds was measured idle for the last {exact_duration(seconds)}."


def _failing_since(pod: Pod, now: float) -> float | None:
    trouble = pod.trouble_at(now)
    if trouble is None or trouble.failure not in _FAILURES:
        return None
    # Beside a sidecar that crashes, the container with the GPUs may be at work.
    lasting = [each for each in pod.spec.containers if each.role != "init"]
    with_devices = [each for each in lasting if any("/" in name for name in (*each.requests, *each.limits))]
    users = lasting if pod.spec.claims or not with_devices else with_devices
    has_started = any(each.name == trouble.container for each in lasting)
    return None if has_started and [each.name for each in users] != [trouble.container] else trouble.since


def _failing(workload: GpuWorkload, seconds: int, now: float) -> str:
    times = [_failing_since(pod, now) or now for pod in workload.pods]
    if max(times) > now - seconds:
        return ""
    first, others = workload.pods[0], " Its other GPU pods fail too." * (len(times) > 1)
    return f"{first.meta.ref} {first.trouble}, since {format_time(times[0])}.{others}"


def _held_since(pod: Pod, now: float) -> float:
    return (pod.scheduled_at or pod.started_at or pod.meta.created or now) if pod.node else now


def _held(workload: GpuWorkload, seconds: int, now: float) -> str:
    if (since := min(_held_since(pod, now) for pod in workload.pods)) > now - seconds:
        return ""
    return f"It has held GPUs since {format_time(since)}, and may for {exact_duration(seconds)}."


def _over_budget(situation: Situation, counted: Collection[GpuWorkload]) -> Cases:
    main, use, now = situation.quotas[0], dict(situation.use), situation.now
    for name in use:
        quota = situation.stored.get((main[name].part, name))
        record, terms = (stored_surge(quota), stored_rules(quota).surge) if quota else (None, None)
        if (
            quota
            and record
            and terms
            and record.phase is SurgePhase.RUNNING
            and surge_ends(quota, now) is None
        ):
            use[name] = with_surge_apart(use[name], record.uid, terms.gpus, main[name])
    by_pod = {pod.meta.uid: each for inside in use.values() for each in inside.workloads for pod in each.pods}
    found = list(filter(None, (user_excess(each, by_pod) for each in situation.users)))
    for quotas in reversed(situation.quotas):
        stored = {name: situation.stored.get((each.part, name)) for name, each in quotas.items()}
        found += excesses(
            quotas, use, {name: surge_in_use(each, now) for name, each in stored.items() if each}
        )
    return {
        workload: _SURGE_IS_OVER if workload.is_surge else excess.evidence
        for workload, excess in to_stop(found, main, use).items()
        if workload in counted or workload.is_surge
    }
