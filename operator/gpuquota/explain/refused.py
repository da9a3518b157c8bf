"""Why a controller cannot create its pods."""

from collections.abc import Sequence
from dataclasses import replace

from gpuquota.budget.refusals import KeyRefusal, parse_refusal
from gpuquota.explain.causes import Blockage, Cause, CauseReason
from gpuquota.explain.family import latest
from gpuquota.explain.inquiry import Inquiry
from gpuquota.explain.pending import Pending
from gpuquota.explain.quotas import reported_cause
from gpuquota.model.pods import Pod, PodSpec, Workload
from gpuquota.model.records import Event
from gpuquota.services.wake import BACKS_OFF, wake_command


def count_of_pods(count: int) -> str:
    return f"{count} pod{'' if count == 1 else 's'}"


def refusal(inquiry: Inquiry, maker: Workload, events: Sequence[Event], in_status: str) -> Blockage | None:
    """None if nothing would refuse its pods, and nothing says that they were."""
    last, pending = latest(events), Pending(inquiry)
    said = last.message if last else in_status
    specs = _refused_specs(maker, said)
    causes = [each for spec in specs for each in inquiry.refusals(maker.meta, spec)]
    for spec in specs[:1]:
        pod = Pod(replace(maker.meta, uid=""), spec)
        causes = pending.with_layout(pod, causes or ([] if said else pending.claim_refusals_of(pod)))
    if not causes and said:
        causes = [with_wake_up(_reported(inquiry, maker, said), maker, inquiry.now)]
    if not causes:
        return None
    since = min((each.first_seen for each in events if each.first_seen is not None), default=None)
    state = f"cannot create {count_of_pods(maker.missing_pods) if maker.missing_pods else 'pods'}"
    return Blockage((maker.meta,), state, since, tuple(dict.fromkeys(causes)), said)


def _refused_specs(maker: Workload, said: str) -> list[PodSpec]:
    """Of a workflow's many templates, those that ask for what the refusal names."""
    specs, told = [spec for _, spec in maker.templates], parse_refusal(said)
    asked = told.requested if isinstance(told, KeyRefusal) else {}
    named = [
        spec
        for spec in specs
        if any(asked.get(f"requests.{name}") == each for name, each in spec.cost.items())
    ]
    return named or specs


def _reported(inquiry: Inquiry, maker: Workload, said: str) -> Cause:
    # A controller writes the rest of a bare container's pod, so only its GPUs could be judged.
    has_room, told = inquiry.has_room() and bool(maker.templates), parse_refusal(said)
    if found := reported_cause(said, has_room):
        return found
    is_whole = all(each.role != "bare" for _, spec in maker.templates for each in spec.containers)
    if has_room and is_whole and isinstance(told, KeyRefusal) and _was_judged(inquiry, told):
        message = "It was refused, but the quotas would admit it now."
        return Cause(CauseReason.AWAITING_RETRY, message, "Wait for its controller to try again.")
    message = "It was refused, but not for a GPU limit."
    return Cause(CauseReason.OTHER_REFUSAL, message, "Follow Kubernetes' message.")


def _was_judged(inquiry: Inquiry, told: KeyRefusal) -> bool:
    is_known = inquiry.sight.live or any(each.meta.name == told.quota for each in inquiry.quotas)
    return is_known and all(
        key.endswith(("cpu", "memory", "pods", "ephemeral-storage")) for key in told.requested
    )


def with_wake_up(cause: Cause, maker: Workload, now: float) -> Cause:
    meta = maker.meta
    if cause.reason not in (CauseReason.AWAITING_RETRY, CauseReason.UNKNOWN) or meta.kind not in BACKS_OFF:
        return cause
    fix = "Its controller can wait up to 17 minutes after a refusal. Any change wakes it:"
    return replace(cause, fix=fix, command=wake_command(meta, now))
