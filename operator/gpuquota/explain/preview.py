"""What would become of a manifest's pods."""

from collections.abc import Sequence

from gpuquota.explain.causes import Blockage, Cause, CauseReason, Explanation, in_doubt
from gpuquota.explain.inquiry import Inquiry
from gpuquota.explain.pending import Pending
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Pod, PodSpec


def preview(inquiry: Inquiry, meta: Meta, specs: Sequence[PodSpec]) -> Explanation:
    blockages, pending = [], Pending(inquiry)
    for spec in specs:
        pod = Pod(meta, spec)
        refusals = inquiry.refusals(meta, spec)
        if causes := pending.with_layout(
            pod, refusals or pending.device_causes(pod) or pending.barriers(pod)
        ):
            state = "would be refused" if refusals else "would stay pending"
            blockages.append(Blockage((meta,), state, None, tuple(causes)))
    if not blockages and (gap := _gap(inquiry, meta, specs)):
        blockages.append(in_doubt(meta, Cause(CauseReason.UNKNOWN, gap)))
    summary = would_pass(inquiry)
    if any(each.role == "bare" for spec in specs for each in spec.containers):
        summary += ". Its controller writes the rest of the pod, which was not judged"
    return Explanation(meta, tuple(dict.fromkeys(blockages)), summary)


def _gap(inquiry: Inquiry, meta: Meta, specs: Sequence[PodSpec]) -> str:
    sight = inquiry.sight
    if paths := next((each.unjudged for each in inquiry.snapshot.custom if each.meta == meta), ()):
        return f"It names an amount of GPUs in a form that cannot be judged, at {paths[0]}."
    if not specs:
        return "It has no pod yet, and asks for GPUs, if at all, in a form that cannot be judged."
    if unread := [each for each in ("ResourceQuota", "LimitRange") if each in inquiry.snapshot.unread]:
        return f"Whether it would be admitted is unknown, because no {' or '.join(unread)} could be read."
    if not (sight.quotas or sight.nodes or sight.slices or inquiry.around.limit_rules):
        return "The files hold no quota, policy or node to judge it by."
    return ""


def would_pass(inquiry: Inquiry) -> str:
    if inquiry.sight.live and not inquiry.devices.unread and inquiry.knows_pods:
        return "is not in the cluster yet; the quotas would admit one of it, and its GPUs are free"
    return "is not in the cluster yet; nothing that was read would stop one of it"
