"""The life of a GPUReclaim up to its stop: notice, approval, keep, withdrawal and the pace."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from math import ceil

from gpuquota.api.reclaim import (
    LONGEST_TEXT,
    MOST_PODS_NAMED,
    ObjectRef,
    ReclaimPhase,
    ReclaimReason,
    ReclaimSpec,
    ReclaimState,
    ReclaimStatus,
)
from gpuquota.api.reclaim_rules import ReclaimRules
from gpuquota.api.stops import Stop, Way
from gpuquota.model.meta import format_time
from gpuquota.model.share import stored_text
from gpuquota.reclaim.records import Reclaim
from gpuquota.reclaim.workloads import GpuWorkload

REST = 3600  # after a workload is started again, before any new notice
QUICK_REVERT = 3600  # a stop that is reverted this soon is taken to be fought, as by Argo CD
PACE_WINDOW, LEAST_PACE, PACE_SHARE = 3600, 10, Fraction(1, 10)

_ACTIONS = {
    Way.SCALE_TO_ZERO: "scaled to zero",
    Way.SUSPEND: "suspended",
    Way.ANNOTATE: "stopped by its annotation",
    Way.HALT: "halted",
    Way.DEACTIVATE: "deactivated in Kueue",
    Way.EVICT: "evicted, which cannot be undone",
}


@dataclass(frozen=True, slots=True)
class NoticeTerms:
    """What a notice promises. When they change, it is withdrawn and given anew."""

    notice: int
    max_keep: int
    needs_approval: bool
    warn_only: bool

    @classmethod
    def of_policy(cls, rules: ReclaimRules, warn_only: bool, history: Iterable[Reclaim]) -> "NoticeTerms":
        """`history` is the workload's. Where the last stop was fought, only a person may order another."""
        stops = [each.status for each in history if each.status.stopped_at and each.status.ended_at]
        last = max(stops, key=lambda each: each.stopped_at or 0, default=None)
        lasted = (last.ended_at or 0) - (last.stopped_at or 0) if last else 0
        was_fought = last is not None and last.state is ReclaimState.REVERTED and lasted < QUICK_REVERT
        return cls(rules.notice, rules.max_keep, rules.approval == "Required" or was_fought, warn_only)

    @classmethod
    def of_notice(cls, spec: ReclaimSpec) -> "NoticeTerms":
        return cls(
            spec.after - spec.noticed_at, spec.keep_limit - spec.after, spec.needs_approval, spec.warn_only
        )


def rests(history: Iterable[Reclaim], now: float) -> bool:
    """Whether the workload is stopped, or was started again too recently to be given notice."""
    return any(
        each.is_stopped or (each.status.stopped_at is not None and now < (each.status.ended_at or 0) + REST)
        for each in history
    )


def name_for(policy: str, workload: GpuWorkload, is_taken: Callable[[str], bool]) -> str:
    """The same after a lost answer or a restart, so that notice is never given twice."""
    stem = f"{workload.top.kind}-{workload.top.name}".lower()
    stem = (
        "".join(each if each.isascii() and each.isalnum() else "-" for each in stem[:50]).strip("-")
        or "workload"
    )
    names = (
        f"{stem}-{hashlib.sha256(f'{policy} {workload.uid} {n}'.encode()).hexdigest()[:6]}" for n in count()
    )
    return next(name for name in names if not is_taken(name))


def notice(
    policy: str,
    reason: ReclaimReason,
    workload: GpuWorkload,
    gpus: Fraction,
    evidence: str,
    way: Way | None,
    terms: NoticeTerms,
    now: float,
) -> ReclaimSpec:
    """Without a way, it only reports a workload that is left alone."""
    top, start = workload.top, ceil(now)
    return ReclaimSpec(
        policy=policy,
        reason=reason,
        # A tenant writes owner references, at any length.
        workload=ObjectRef(
            api_version=top.api_version[:317], kind=top.kind[:63], name=top.name[:253], uid=top.uid
        ),
        gpus=stored_text(gpus.limit_denominator(10**18)),
        evidence=evidence[:LONGEST_TEXT],
        pods=[pod.meta.name for pod in workload.pods[:MOST_PODS_NAMED]],
        action=_ACTIONS[way] if way else "",
        reversible=way not in (None, Way.EVICT),
        noticed_at=format_time(start),
        after=format_time(start + terms.notice),
        keep_limit=format_time(start + terms.notice + terms.max_keep),
        needs_approval=terms.needs_approval,
        warn_only=terms.warn_only,
    )


def standing(
    reclaim: Reclaim, terms: NoticeTerms | None, holds: bool | None, now: float
) -> ReclaimStatus | None:
    """The status of one that has stopped nothing yet, or None if nothing but the pace stands in its way.

    `terms` is None if the policy no longer asks for it, and `holds` if its reason cannot be judged now.
    """
    spec = reclaim.spec
    if terms != NoticeTerms.of_notice(spec):
        return withdrawn(ReclaimState.POLICY_CHANGED, "The policy's terms have changed, or it is gone.", now)
    if holds is False:
        return withdrawn(ReclaimState.REASON_ENDED, f"The rule {spec.reason} no longer applies.", now)
    if not spec.action:
        return ReclaimStatus(phase=ReclaimPhase.FAILED, state=ReclaimState.LEFT_ALONE, message=spec.evidence)
    if spec.warn_only:
        return pending(
            ReclaimState.WARN_ONLY, f"Under enforcement: Deny, {spec.workload} would be {spec.action}."
        )
    coming = f"{spec.workload} will be {spec.action}, after {format_time(spec.due)}"
    where = f"{reclaim.meta.name} -n {reclaim.meta.namespace}"
    keep = f" `gpuquota reclaim keep {where} --for 8h` puts it off." * (spec.due < spec.keep_limit)
    if spec.needs_approval and not spec.approved:
        return pending(ReclaimState.AWAITING_APPROVAL, f"{coming}, once it is approved.{keep}")
    if now < spec.due:
        return pending(
            ReclaimState.KEPT if spec.due > spec.after else ReclaimState.NOTICE, f"{coming}.{keep}"
        )
    if holds is None:
        message = (
            "It is not stopped while its reason cannot be checked. See the policy's Reclaiming condition."
        )
        return pending(ReclaimState.UNCONFIRMED, message)
    return None


def may_stop_another(reclaims: Iterable[Reclaim], workloads: int, now: float) -> bool:
    """Over the whole cluster, of which `workloads` hold GPUs. It goes by the records, so a restart changes nothing."""
    most = max(LEAST_PACE, int(workloads * PACE_SHARE))
    return sum(now - PACE_WINDOW < (each.status.stopped_at or 0) for each in reclaims) < most


def pending(state: ReclaimState, message: str) -> ReclaimStatus:
    return ReclaimStatus(state=state, message=message[:LONGEST_TEXT])


def stopping(stop: Stop, now: float) -> ReclaimStatus:
    return ReclaimStatus(
        state=ReclaimState.STOPPING, message="It is being stopped.", stop=stop, stopped_at=format_time(now)
    )


def stopped(reclaim: Reclaim) -> ReclaimStatus:
    spec, meta = reclaim.spec, reclaim.meta
    undo = f" `gpuquota reclaim undo {meta.name} -n {meta.namespace}` starts it again." * spec.reversible
    state = ReclaimState.STOPPED if spec.reversible else ReclaimState.EVICTED
    return moved(reclaim, ReclaimPhase.STOPPED, state, f"{spec.workload} was {spec.action}.{undo}")


def moved(
    reclaim: Reclaim, phase: ReclaimPhase, state: ReclaimState, message: str, ended_at: float | None = None
) -> ReclaimStatus:
    """It keeps the record of the stop."""
    change = {
        "phase": phase,
        "state": state,
        "message": message[:LONGEST_TEXT],
        "ended_at": ended_at and int(ended_at),
    }
    return reclaim.status.model_copy(update=change)


def withdrawn(state: ReclaimState, message: str, now: float) -> ReclaimStatus:
    return ReclaimStatus(
        phase=ReclaimPhase.WITHDRAWN, state=state, message=message, ended_at=format_time(now)
    )
