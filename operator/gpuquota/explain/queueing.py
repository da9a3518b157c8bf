"""What holds a pod or job back before the scheduler sees it: a scheduling gate, suspension, or Kueue."""

from gpuquota.explain.causes import Cause, CauseReason
from gpuquota.explain.family import is_owner
from gpuquota.kueue.coverage import UNCOVERED_FIX, uncovered
from gpuquota.kueue.queues import Queues
from gpuquota.model.kueue import KUEUE, QueuedWorkload
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Pod, Workload
from gpuquota.model.snapshot import Snapshot


def queued_workload(meta: Meta, snapshot: Snapshot) -> tuple[Meta, QueuedWorkload] | None:
    """The Kueue Workload that this is, or the latest that was made for it."""
    found = [
        (each.meta, each.kueue)
        for each in snapshot.custom
        if isinstance(each.kueue, QueuedWorkload)
        and (
            each.meta == meta
            or any(is_owner(meta, each.meta.namespace, owner) for owner in each.kueue.owners)
        )
    ]
    return max(found, key=lambda each: (not each[1].finished, each[0].created or 0), default=None)


def gate_causes(pod: Pod, snapshot: Snapshot) -> list[Cause]:
    gates = pod.spec.scheduling.gates
    named = f"gate{'s' * (len(gates) > 1)} {', '.join(gates)}"
    message = f"It waits for its scheduling {named}, so the scheduler does not look at it"
    charged = "Its GPUs are charged to the quota meanwhile."
    if not any(each.startswith(f"{KUEUE}/") for each in gates):
        fix = "Ask whoever runs the controller that set the gate; only that one should remove it."
        return [Cause(CauseReason.SCHEDULING_GATED, f"{message}. {charged}", fix)]
    message += f". Kueue removes its gate when it admits the pod. {charged}"
    waiting = _waiting(pod.meta, snapshot)
    return [
        Cause(CauseReason.SCHEDULING_GATED, message, "" if waiting else _look_at_workloads(pod.meta)),
        *waiting,
    ]


def suspension_causes(job: Workload, snapshot: Snapshot) -> list[Cause]:
    """Empty if it is neither suspended nor a Kueue Workload that waits."""
    waiting = _waiting(job.meta, snapshot)
    if not job.suspended or job.finished:
        return waiting if job.meta.kind == "Workload" else []
    message = "It is suspended, so it has no pods and is charged nothing."
    queued = queued_workload(job.meta, snapshot)
    if queued and not waiting and not queued[1].finished:
        message += f" Kueue has admitted {queued[0].ref} already, and the {job.meta.kind} was not resumed."
        fix = (
            "Look in Kueue's log for why it could not update it, and check that nothing, such as a GitOps tool, "
            "sets suspend back to true."
        )
        return [Cause(CauseReason.SUSPENDED, message, fix)]
    names, lack = uncovered(Queues(snapshot), job, job.queue or (queued[1].local_queue if queued else ""))
    if names and not (queued and queued[1].message):  # Kueue's own words go first
        return [Cause(CauseReason.SUSPENDED, message), Cause(CauseReason.QUEUED, lack, UNCOVERED_FIX)]
    if waiting:
        return [Cause(CauseReason.SUSPENDED, f"{message} Kueue resumes it when it admits it."), *waiting]
    if not job.queue:
        fix = "Resume it by setting suspend: false, or label it with a Kueue queue."
        return [Cause(CauseReason.SUSPENDED, f"{message} It names no queue that would resume it.", fix)]
    message += f" Kueue resumes it when it admits it from the queue {job.queue}."
    return [Cause(CauseReason.SUSPENDED, message, _look_at_workloads(job.meta))]


def _look_at_workloads(meta: Meta) -> str:
    inside = f" -n {meta.namespace}" if meta.namespace else ""
    return f"See what it waits for with `kubectl describe workloads{inside}`. If it has none, check that Kueue runs."


def _waiting(about: Meta, snapshot: Snapshot) -> list[Cause]:
    if (found := queued_workload(about, snapshot)) is None or found[1].finished:
        return []
    meta, workload = found
    if workload.admitted and workload.active and not workload.evicted:
        return []
    queues = Queues(snapshot)
    cluster_queue = queues.local_queues.get(meta.namespace, {}).get(workload.local_queue)
    where = f"the LocalQueue {workload.local_queue}" + (
        f" of ClusterQueue {cluster_queue}" if cluster_queue else ""
    )
    if not workload.active:
        state, fix = "is deactivated, so Kueue passes it over.", "Set its spec.active to true."
    elif not workload.local_queue:
        state, fix = "names no queue.", "Label the job with kueue.x-k8s.io/queue-name."
    elif workload.reserved and not workload.evicted:
        checks = ", ".join(workload.awaited_checks) or "that Kueue has yet to report"
        state, fix = (
            f"has quota in {where}, and waits for the admission checks {checks}.",
            "Look at those checks.",
        )
    elif "LocalQueue" in snapshot.complete and cluster_queue is None:
        state = f"names {where}, which does not exist."
        fix = "Correct the label kueue.x-k8s.io/queue-name, or create the queue; `gpuquota kueue` prints one."
    else:
        state = f"waits in {where}."
        fix = "Wait for other work in the queue to end, ask for less, or have the queue and the budget raised together."
    said = " ".join(
        f"Kueue said: {each}" for each in dict.fromkeys(filter(None, (workload.evicted, workload.message)))
    )
    return [Cause(CauseReason.QUEUED, f"{meta.ref} {state} {said}".strip(), fix)]
