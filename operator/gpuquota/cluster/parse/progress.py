"""What the status of an object of any kind says about its progress."""

import re
from collections.abc import Iterator

from gpuquota.budget.refusals import parse_refusal
from gpuquota.cluster.parse.fields import Raw
from gpuquota.model.related import Progress

_DEEPEST = 8
_LONGEST = 2000
_REFUSED = re.compile(r"is forbidden: |denied (the )?request|exceeded quota|failed quota")
_PHASE_FIELD = re.compile(r"(?i)\w*(phase|state|status)")
_SUCCEEDED = re.compile(r"(?i)succe(eded|ss|ssful)|completed?|finished")
_FAILED = re.compile(r"(?i)\w*failed|error|aborted|terminated")
_RUNNING = re.compile(r"(?i)running|ready|active|available|healthy")
_HELD_UP = re.compile(r"(?i)pending|waiting|queue|unschedul|fail|error|degraded|stalled|backoff|blocked")
# Types of conditions that are bad news when they are False.
_WANTED = re.compile(r"(Ready|Available|Admitted|Scheduled|Provisioned|Healthy|AbleToScale)$")


def is_a_refusal(text: str) -> bool:
    return bool(_REFUSED.search(text) or parse_refusal(text))


def parse_progress(raw: Raw) -> Progress:
    status, spec = (each if isinstance(each := raw.get(name), dict) else {} for name in ("status", "spec"))
    listed = status.get("conditions")
    conditions = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    true = [str(each.get("type")) for each in conditions if each.get("status") == "True"]
    phases = list(_phases(status))
    unsuccessful = any(_is(each, "Succeeded", "False") for each in conditions)
    failed = unsuccessful or "Failed" in true or any(map(_FAILED.fullmatch, phases))
    running = any(map(_RUNNING.fullmatch, phases))
    # A workflow that has failed is Completed too, and a service may tell of its last operation's success.
    goes_on = (
        running
        or any(map(_HELD_UP.search, phases))
        or any(_is(each, "Ready", "False") for each in conditions)
    )
    if not failed and (
        any(map(_SUCCEEDED.fullmatch, true)) or (any(map(_SUCCEEDED.fullmatch, phases)) and not goes_on)
    ):
        return Progress(ended=True, content=True)
    # Some controllers only ever add conditions, so a later phase outweighs an old complaint.
    bad = [each for each in conditions if _is_bad(each) and not (running and each.get("status") == "True")]
    parts = [*bad, *_parts({name: each for name, each in status.items() if name != "conditions"}, failed)]
    texts = (each[:_LONGEST] for part in parts for each in part.values() if isinstance(each, str))
    complaints = [
        *(f"its state is {each}" for each in phases if _HELD_UP.search(each) or _FAILED.fullmatch(each)),
        *(f"{each.get('type')} is {each.get('status')}{_words(each)}" for each in bad),
        *(f"{phase}{_words(each)}" for each in parts[len(bad) :] if (phase := _held_up(each))),
    ]
    wanted, ready = spec.get("replicas"), status.get("readyReplicas")
    if isinstance(wanted, int) and isinstance(ready, int) and ready < wanted:
        complaints.append(f"{ready} of its {wanted} replicas are ready")
    return Progress(
        tuple(dict.fromkeys(filter(is_a_refusal, texts))),
        () if wanted == 0 else tuple(dict.fromkeys(complaints)),
        failed,
        wanted == 0 or (not complaints and not {"Ready", "Available"}.isdisjoint(true)),
    )


def _phases(status: Raw) -> Iterator[str]:
    """As in `phase: Pending`, `state: {phase: Pending}` or `applicationState: {state: FAILED}`."""
    for name, value in status.items():
        if _PHASE_FIELD.fullmatch(str(name)):
            inner = value.get("phase") or value.get("state") if isinstance(value, dict) else value
            if isinstance(inner, str) and len(inner) < 64:
                yield inner


def _is(condition: Raw, kind: str, status: str) -> bool:
    return (condition.get("type"), condition.get("status")) == (kind, status)


def _is_bad(condition: Raw) -> bool:
    kind, status = str(condition.get("type")), condition.get("status")
    if _HELD_UP.search(kind):
        return status == "True"
    if _is(condition, "Succeeded", "False"):
        return True
    refused = is_a_refusal(str(condition.get("message"))[:_LONGEST])
    timed_out = "DeadlineExceeded" in str(condition.get("reason"))
    return status in ("False", "Unknown") and bool(_WANTED.search(kind) or refused or timed_out)


def _parts(value: object, failed: bool, depth: int = 0) -> Iterator[Raw]:
    """The mappings in a status, such as a workflow's steps, but for those that are over."""
    if isinstance(value, dict):
        phase = str(value.get("phase")) if depth else ""
        if (
            _SUCCEEDED.fullmatch(phase)
            or _RUNNING.fullmatch(phase)
            or (_FAILED.fullmatch(phase) and not failed)
        ):
            return
        yield value
    if isinstance(value, dict | list) and depth < _DEEPEST:
        for each in value.values() if isinstance(value, dict) else value:
            yield from _parts(each, failed, depth + 1)


def _held_up(part: Raw) -> str:
    phase = str(part.get("phase") or part.get("state") or "")
    return phase if len(phase) < 64 and _HELD_UP.search(phase) and _words(part) else ""


def _words(part: Raw) -> str:
    said = (part.get(name) for name in ("message", "errorMessage", "reason"))
    return next((f": {each[:_LONGEST].rstrip('.')}" for each in said if each and isinstance(each, str)), "")
