"""What a pod's status says is wrong with it. A pod that works costs the caches nothing here."""

from sys import intern

from gpuquota.cluster.parse.fields import Raw, entries, section
from gpuquota.model.meta import Meta, parse_time
from gpuquota.model.trouble import PodFailure, Trouble

_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")
# The kubelet waits 10 s before a restart, and twice as long each time, up to this.
_LONGEST_BACK_OFF = 300
# It forgets the crashes of a container that has run for this long.
_RECOVERED_AFTER = 600
_RESTARTS_OF_A_LOOP = 3


def parse_trouble(meta: Meta, status: Raw) -> Trouble | None:
    if status.get("phase") == "Succeeded":
        return None
    if status.get("phase") == "Failed":
        return Trouble(PodFailure.FAILED, _reason(status), None)
    conditions = {each.get("type"): each for each in entries(status, "conditions")}
    scheduled, ready = conditions.get("PodScheduled", {}), conditions.get("Ready", {})
    if scheduled.get("status") == "False" and scheduled.get("reason") != "SchedulingGated":
        since = parse_time(scheduled.get("lastTransitionTime")) or meta.created
        return Trouble(PodFailure.UNSCHEDULABLE, "", since)
    for container in entries(status, "initContainerStatuses") + entries(status, "containerStatuses"):
        if found := _of_container(container):
            started = parse_time(status.get("startTime") or scheduled.get("lastTransitionTime"))
            started = started or meta.created
            unready = parse_time(ready.get("lastTransitionTime")) if ready else started
            times = (unready if ready.get("status") != "True" else None, _loop_start(container, started))
            name = intern(str(container.get("name") or ""))
            since = min(filter(None, times), default=None)
            return found._replace(since=since and max(since, _earliest(container, status)), container=name)
    return None


def _earliest(container: Raw, status: Raw) -> float:
    """A pod may have been unready while it worked, or while its init containers did."""
    inits = (section(each, "state", "terminated") for each in entries(status, "initContainerStatuses"))
    ends = [parse_time(each.get("finishedAt")) or 0 for each in inits if not each.get("exitCode")]
    last = section(container, "lastState", "terminated")
    if ended := parse_time(last.get("finishedAt")):
        had_recovered = ended - (parse_time(last.get("startedAt")) or ended) >= _RECOVERED_AFTER
        rounds = 0 if had_recovered else _restarts(container) + 1
        ends.append(ended - rounds * (_RECOVERED_AFTER + _LONGEST_BACK_OFF))
    return max(ends, default=0)


def _reason(raw: Raw) -> str:
    return intern(str(raw.get("reason") or "")[:64])


def _restarts(container: Raw) -> int:
    count = container.get("restartCount")
    return count if isinstance(count, int) else 0


def _of_container(container: Raw) -> Trouble | None:
    state, restarts = section(container, "state"), _restarts(container)
    waiting = _reason(section(state, "waiting"))
    if waiting == "CrashLoopBackOff":
        return Trouble(PodFailure.CRASH_LOOPING, waiting, None, restarts)
    if waiting not in _ON_ITS_WAY:
        is_the_image = any(word in waiting for word in ("Image", "Registry", "Signature"))
        return Trouble(PodFailure.CANNOT_PULL if is_the_image else PodFailure.CANNOT_START, waiting, None)
    if restarts < _RESTARTS_OF_A_LOOP:
        return None
    # Between two back-offs the container runs, and has then ended.
    last = section(state, "terminated") or section(container, "lastState", "terminated")
    began, ended = parse_time(last.get("startedAt")), parse_time(last.get("finishedAt"))
    if not (last.get("exitCode") and began and ended) or ended - began >= _RECOVERED_AFTER:
        return None
    running = parse_time(section(state, "running").get("startedAt"))
    until = running and running + max(2 * (ended - began), 30)
    return Trouble(PodFailure.CRASH_LOOPING, "CrashLoopBackOff", None, restarts, until)


def _loop_start(container: Raw, started: float | None) -> float | None:
    """Without a readiness probe a pod is Ready in each short run, so the back-offs must tell how long it is."""
    restarts = _restarts(container)
    ended = parse_time(section(container, "lastState", "terminated").get("finishedAt"))
    # Crashes that are spread over a long life are not one loop.
    if not (started and ended and restarts) or ended - started > restarts * _RECOVERED_AFTER:
        return None
    waits = restarts - 1
    return max(started, ended - 10 * (2 ** min(waits, 5) - 1) - max(waits - 5, 0) * _LONGEST_BACK_OFF)
