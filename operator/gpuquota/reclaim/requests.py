"""What a person may ask of a GPUReclaim: each gives the change to its spec, or says why there is none.

The API server holds to the same rules. These only explain them better.
"""

from gpuquota.api.reclaim import ReclaimPhase
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Json, format_time
from gpuquota.model.quantity import format_duration
from gpuquota.reclaim.records import Reclaim


def approve(reclaim: Reclaim) -> Json:
    _must_be_pending(reclaim, "approved")
    return {"approved": True}


def keep(reclaim: Reclaim, seconds: float, now: float) -> Json:
    """For that long from now. It never brings a stop forward."""
    _must_be_pending(reclaim, "kept")
    spec = reclaim.spec
    if now + seconds <= spec.due:
        return {}
    if int(now + seconds) <= spec.keep_limit:
        return {"keepUntil": format_time(now + seconds)}
    limit = f"the maxKeep of policy {spec.policy} lets {spec.workload} be kept until {format_time(spec.keep_limit)}"
    if max(spec.due, now + 1) >= spec.keep_limit:
        raise InputError(f"{limit}, and no longer. Save your work, or ask whoever keeps that policy.")
    raise InputError(
        f"{limit}, which is in {format_duration(spec.keep_limit - now)}. Choose a shorter --for."
    )


def undo(reclaim: Reclaim) -> Json:
    spec, phase = reclaim.spec, reclaim.status.phase
    if phase is ReclaimPhase.PENDING:
        raise InputError(
            f"{spec.workload} has not been stopped. To put that off, run `{command(reclaim, 'keep')} --for 8h`."
        )
    if phase is not ReclaimPhase.STOPPED:
        raise InputError(
            _with_message(f"{reclaim.meta.name} is {phase}, so there is nothing to undo.", reclaim)
        )
    if not spec.reversible:
        raise InputError(f"{spec.workload} was evicted, which cannot be undone. Create it again.")
    if reclaim.status.ended_at is not None:
        raise InputError(f"{spec.workload} was deleted after it was stopped. Create it again.")
    return {"undo": True}


def command(reclaim: Reclaim, action: str) -> str:
    return f"gpuquota reclaim {action} {reclaim.meta.name} -n {reclaim.meta.namespace}"


def _must_be_pending(reclaim: Reclaim, done: str) -> None:
    name, status = reclaim.meta.name, reclaim.status
    if status.phase is not ReclaimPhase.PENDING or status.stop:
        phase = "being stopped" if status.phase is ReclaimPhase.PENDING else status.phase
        raise InputError(_with_message(f"{name} is {phase}, so it cannot be {done}.", reclaim))
    if reclaim.spec.warn_only:
        raise InputError(
            f"policy {reclaim.spec.policy} only warns, so {reclaim.spec.workload} is not stopped and need not be {done}."
        )


def _with_message(text: str, reclaim: Reclaim) -> str:
    return f"{text} {reclaim.status.message or ''}".strip()
