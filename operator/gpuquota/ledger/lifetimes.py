"""When a pod or a claim began and ceased to hold GPUs. No time is believed against what the operator saw.

What the meter reads, and who can write it. A tenant is someone with `edit` or `admin` in the namespace.

| Field | Written by | Bound |
| --- | --- | --- |
| uid, creationTimestamp | the API server | none is needed |
| spec.nodeName | a binding, or the tenant as it creates the pod | it cannot change |
| resources, priorityClassName, affinity | the tenant | what a GPU costs, and its scope, cannot change |
| gpu-fraction and the like | the tenant, as it creates the pod | guards/cel/card_part_guard.cel keeps them so |
| spec.activeDeadlineSeconds | the tenant, at any time | it moves the hours from when it is seen |
| PodScheduled's time | a binding, or the node | between the creation and when it was seen |
| deletionTimestamp | the API server, from the tenant's grace period | void if that overflowed; not before last seen |
| phase, finishedAt | the node | between the last sight of it running and the first of it finished |
| managedFields' times | the API server, and the tenant, who can put any there | the same; for a claim, not after seen |
| a claim's allocation and reservedFor | the scheduler | the same |
| a claim's finalizer | the tenant, who can so delete one in use | it is held until its pods end |
| labels of nodes and namespaces, slices | administrators and drivers | none: a tenant has no right to them |
| a pod's labels | the tenant, at any time | from when they are seen; they choose a row and change no total |

No other annotation or owner reference of a pod or a claim is read, and no Event.
"""

from collections.abc import Iterable
from typing import NamedTuple

from gpuquota.model.devices import Claim
from gpuquota.model.pods import Pod

LATE_NEWS = 60  # a watch that hangs is noticed within this many seconds


class Sight(NamedTuple):
    """What the operator knows of the time, as it hears of a change."""

    now: int
    blind_since: int | None

    @property
    def last(self) -> int:
        """Until when the object is known to have been as it was."""
        return self.now if self.blind_since is None else self.blind_since

    @property
    def earliest(self) -> int:
        """A change to an object that was being watched cannot be older."""
        return self.last - LATE_NEWS

    def believed(self, moment: float | None, earliest: float) -> int | None:
        """The server's clock is known only to a second, so its own timestamp may be one ahead."""
        return int(moment) if moment is not None and earliest <= moment <= self.now + 1 else None


def bound_at(pod: Pod, sight: Sight) -> int:
    """One that was created with its node was never scheduled."""
    moment = max(filter(None, (pod.scheduled_at, pod.meta.created)), default=None)
    return sight.believed(moment, 0) or sight.now


def end_found(pod: Pod, sight: Sight) -> int | None:
    """Of a pod that may have ended unseen. Its status may have been written again since, so the earliest counts."""
    ends = [_grace_end(pod)]
    if pod.has_finished:
        known = [sight.believed(each, bound_at(pod, sight)) for each in (pod.finished_at, pod.status_changed)]
        ends += known if any(known) else [sight.last]
    return min(filter(None, ends), default=None)


def end_seen(was: Pod, pod: Pod, sight: Sight) -> int | None:
    """None if this change says nothing new of its end."""
    ends = [_finish_seen(pod, sight)] if pod.has_finished and not was.has_finished else []
    if (end := _grace_end(pod)) is not None and end != _grace_end(was):
        # Cutting a grace period short can move deletionTimestamp back to when the deletion was first asked for.
        is_believed = was.meta.deleted_at is None and end >= sight.earliest
        ends.append(end if is_believed else max(end, sight.last))
    return min(ends, default=None)


def _finish_seen(pod: Pod, sight: Sight) -> int:
    """By the API server's clock where it can be, because a node's may be wrong."""
    written, stopped = (
        sight.believed(each, sight.earliest) for each in (pod.status_changed, pod.finished_at)
    )
    if written and stopped and sight.blind_since is None:
        return max(written, min(stopped, sight.now))  # the tenant can write the first, and not the second
    return written or stopped or sight.last


def _grace_end(pod: Pod) -> int | None:
    """A kubelet never stops a pod whose grace period overflowed, so that is held until it has gone."""
    end = pod.meta.deleted_at
    return None if end is None or pod.grace_overflowed or end < (pod.meta.created or 0) else int(end)


def allocated_at(claim: Claim, was: Claim | None, users: Iterable[Pod], sight: Sight) -> int:
    """Often only the last write of its status is known. A pod that uses it was bound after it was allocated."""
    created = int(claim.meta.created or 0)
    earliest = max(created, sight.earliest) if was else created
    known = [sight.believed(each, earliest) for each in (claim.allocated_at, claim.status_changed)]
    if sight.blind_since is not None and not known[0]:
        known += [max(bound_at(each, sight), sight.last) for each in users]
    since = max(min(filter(None, known), default=sight.last), created)
    return max(since, sight.last) if was and was.allocations else since
