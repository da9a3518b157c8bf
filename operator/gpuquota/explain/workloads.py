"""Follows a workload through all that it owns, to wherever it is stuck."""

from collections.abc import Sequence
from dataclasses import replace

from gpuquota.budget.refusals import parse_refusal
from gpuquota.explain.causes import Blockage, Cause, CauseReason, Explanation, in_doubt
from gpuquota.explain.family import Relative
from gpuquota.explain.inquiry import Inquiry, is_stored
from gpuquota.explain.pending import Pending
from gpuquota.explain.placed import not_running
from gpuquota.explain.preview import preview
from gpuquota.explain.queueing import queued_workload, suspension_causes
from gpuquota.explain.refused import count_of_pods, refusal, with_wake_up
from gpuquota.explain.relatives import held_up
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.records import Event


def follow(inquiry: Inquiry, workload: Workload) -> Explanation:
    meta, family = workload.meta, inquiry.relations.family(workload.meta)
    family[0] = replace(family[0], workload=workload)
    if held := _held_back(inquiry, workload):
        return Explanation(meta, (held,), "")
    if meta.kind == "Workload" and (queued := queued_workload(meta, inquiry.snapshot)):
        state = (
            "has finished" if queued[1].finished else "is admitted by Kueue; ask about its job or its pods"
        )
        return Explanation(meta, (), state)
    pods = [each.pod for each in family if each.pod and is_stored(each.pod)]
    has_traces = any(_refusal_events(inquiry, each) or each.progress.refusals for each in family)
    if not (is_stored(workload) or pods or has_traces):
        return preview(inquiry, meta, [spec for _, spec in workload.templates])

    # Kueue's Workload only repeats its job.
    active = [each for each in family if not each.has_ended and each.meta.kind != "Workload"]
    blockages = [
        *(held for each in active[1:] if each.workload and (held := _held_back(inquiry, each.workload))),
        *_refusals(inquiry, active),
        *of_pods(inquiry, [each for each in pods if not each.has_finished]),
    ]
    doubt = None if family[0].has_ended else _doubt(inquiry, active, pods)
    # What has failed and was replaced is history. It matters while pods are missing.
    failed = [each for each in family if each.has_ended and not each.progress.content] if doubt else []
    others = [each for each in (*active, *failed[:1]) if not (each.pod or each.inferred)]
    if family[0].has_ended:
        others = [] if family[0].progress.content else family[:1]
    elif not doubt and not any(pod.started_at for pod in pods):
        # No node has begun with its pods, so that a Deployment is not available yet is no news.
        others = [each for each in others if not (each.related and each.related.group == "apps")]
    for each in reversed(others):
        # Once something inside is known to be stuck, its owners only repeat that.
        if is_a_group(each) or not blockages:
            blockages += filter(None, [held_up(inquiry, each, with_events=bool(doubt))])
    if not blockages and meta.kind == "CronJob" and len(active) == 1:
        found = preview(inquiry, meta, [spec for _, spec in workload.templates])
        return replace(found, summary="has no Job running, and nothing that was read would stop the next")
    if doubt and not blockages:
        blockages += [*not_running(inquiry, pods)] or [doubt]
    return Explanation(meta, tuple(blockages), _state(family[0], pods))


def is_a_group(member: Relative) -> bool:
    return member.meta.kind.endswith("Group") and not member.has_ended


def of_pods(inquiry: Inquiry, pods: Sequence[Pod]) -> list[Blockage]:
    return [*Pending(inquiry).blockages(pods), *not_running(inquiry, pods)]


def _held_back(inquiry: Inquiry, workload: Workload) -> Blockage | None:
    if not (causes := suspension_causes(workload, inquiry.snapshot)):
        return None
    # Its turn in a queue would not help a pod that can never be admitted.
    refusals = (each for _, spec in workload.templates for each in inquiry.refusals(workload.meta, spec))
    lasting = (CauseReason.EXCEEDS_BUDGET, CauseReason.NO_KEY, CauseReason.LIMIT_RANGE)
    causes += (each for each in refusals if each.reason in lasting)
    state = "suspended" if workload.suspended else "waiting"
    return Blockage((workload.meta,), state, None, tuple(dict.fromkeys(causes)))


def _refusal_events(inquiry: Inquiry, member: Relative) -> list[Event]:
    """Each controller has a reason of its own, so it goes by the message too."""
    events = () if member.meta.kind == "Pod" else inquiry.relations.events(member.meta)
    return [
        event
        for event in (each.event for each in events)
        if event.reason == "FailedCreate" or "is forbidden: " in event.message or parse_refusal(event.message)
    ]


def _refusals(inquiry: Inquiry, active: Sequence[Relative]) -> list[Blockage]:
    """From the inside out, because an owner's status repeats the refusal of what it owns."""
    found: list[Blockage] = []
    listed = {"ReplicaSet", "Job"} <= inquiry.snapshot.complete
    for member in (each for each in reversed(active) if not (each.pod or each.inferred)):
        maker = member.workload or Workload(member.meta, ())
        unread = [] if listed else [each for each in inquiry.relations.children(maker.meta) if each.inferred]
        events = [event for each in (member, *unread) for event in _refusal_events(inquiry, each)]
        in_status = "" if found else next(iter(member.progress.refusals), "")
        lacking = _lacking(inquiry, member)
        if lacking or (lacking is None and events) or (in_status and maker.missing_pods is None):
            found += filter(None, [refusal(inquiry, maker, events, in_status)])
    return found[::-1]


def _lacking(inquiry: Inquiry, member: Relative) -> int | None:
    """How many pods it has yet to create itself. None if that cannot be told."""
    maker = member.workload
    if maker is None or maker.missing_pods is not None:
        return maker.missing_pods if maker else None
    if maker.suspended:
        return 0
    below = inquiry.relations.family(maker.meta, past_workloads=False)[1:]
    delegates = any(each.workload and each.meta.kind != "Workload" for each in below)
    if delegates or maker.meta.kind == "CronJob" or not inquiry.sight.pods:
        return None
    pods = [each.pod for each in below if each.pod]
    stated = max(sum(maker.at_once), member.related.replicas if member.related else 0)
    wanted = stated if maker.replicas is None else maker.replicas
    if maker.replicas is not None:
        pods = [each for each in pods if not each.has_finished]
    if wanted or maker.replicas == 0:
        return max(wanted - len(pods), 0) or (0 if maker.replicas is not None else None)
    return None if pods or member.progress.content or not maker.templates else 1


def _doubt(inquiry: Inquiry, active: Sequence[Relative], pods: Sequence[Pod]) -> Blockage | None:
    """What keeps a workload in which no fault was found from being known to be well."""
    root = active[0].workload
    if root is None or root.replicas == 0 or (root.meta.kind == "CronJob" and len(active) == 1):
        return None
    for member in reversed(active):
        if member.workload and (lacking := _lacking(inquiry, member)):
            lacks = count_of_pods(lacking) if member.workload.missing_pods or pods else "its pods"
            fix = "Ask again in a moment. If it lasts, check that its controller runs."
            cause = Cause(CauseReason.UNKNOWN, f"It lacks {lacks}, and nothing that was read says why.", fix)
            return in_doubt(member.meta, with_wake_up(cause, member.workload, inquiry.now))
    if not inquiry.sight.pods:
        message = "No refusal was seen, but no Pod was read, so whether its pods run is unknown."
        return in_doubt(root.meta, Cause(CauseReason.UNKNOWN, message))
    live = sum(not each.has_finished for each in pods)
    wanted = (root.replicas or 0) if root.meta.kind != "ReplicaSet" else 0
    wants_none = active[0].progress.content or root.meta.kind in ("DaemonSet", "ReplicaSet")
    if live < wanted or not (live or wants_none):
        message = f"{count_of_pods(live)} of it with GPUs {'was' if live == 1 else 'were'} seen, and nothing says why."
        return in_doubt(root.meta, Cause(CauseReason.UNKNOWN, message, "Check that its controller runs."))
    return None


def _state(root: Relative, pods: Sequence[Pod]) -> str:
    if root.has_ended:
        return "has finished, and holds no GPU" if all(each.has_finished for each in pods) else "has finished"
    placed = sum(bool(pod.node) and not pod.has_finished for pod in pods)
    return f"has {count_of_pods(placed)} on nodes, and none pending or refused"
