"""Pods that have a node, and do not run there."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpuquota.audit.checks.holders import PATIENCE
from gpuquota.explain.causes import Blockage, Cause, CauseReason
from gpuquota.explain.family import latest
from gpuquota.explain.inquiry import Inquiry
from gpuquota.model.pods import Pod
from gpuquota.model.records import Event


def not_running(inquiry: Inquiry, pods: Iterable[Pod]) -> Iterator[Blockage]:
    alike: dict[str, list[Pod]] = defaultdict(list)
    for pod in sorted(pods, key=lambda each: (each.meta.created or 0, each.meta.name)):
        if fault := _fault(inquiry, pod):
            alike[fault].append(pod)
    for fault, found in alike.items():
        pod, last = found[0], _last_warning(inquiry, found[0])
        holds = "holds no GPU" if pod.has_finished else f"holds its GPUs on {pod.node} meanwhile"
        cause = Cause(
            CauseReason.NOT_RUNNING,
            f"It {fault}, and {holds}.",
            f"See `kubectl describe pod {pod.meta.name}`.",
        )
        since = pod.trouble.since if pod.trouble else pod.scheduled_at
        metas = tuple(each.meta for each in found)
        yield Blockage(metas, "not running", since, (cause,), last.message if last else "")


def _fault(inquiry: Inquiry, pod: Pod) -> str:
    if (trouble := pod.trouble_at(inquiry.now)) and (pod.node or pod.has_finished):
        return str(trouble)
    if not pod.node or pod.meta.deleted_at is not None:
        return ""
    if pod.phase == "Unknown":
        return "is on a node that does not answer"
    # One that was placed a moment ago, and of which its node has said nothing yet, is on its way.
    is_late = (pod.scheduled_at or pod.meta.created or inquiry.now) + PATIENCE < inquiry.now
    is_known = pod.started_at or is_late or _last_warning(inquiry, pod)
    return "has yet to start" if pod.phase == "Pending" and is_known else ""


def _last_warning(inquiry: Inquiry, pod: Pod) -> Event | None:
    events = (each.event for each in inquiry.relations.events(pod.meta) if each.warning)
    return latest(
        each for each in events if each.reason not in ("FailedScheduling", "FailedResourceClaimCreation")
    )
