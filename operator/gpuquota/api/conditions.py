"""What the operator finds of an object, and the conditions that say so."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from gpuquota.api.base import Condition
from gpuquota.model.meta import format_time
from gpuquota.model.records import Document

Truth = Literal["True", "False", "Unknown"]
LONGEST_MESSAGE = 1000


@dataclass(frozen=True, slots=True)
class Verdict:
    status: Truth
    reason: str
    message: str


def conditions_of(document: Document, verdicts: Mapping[str, Verdict | None], now: float) -> list[Condition]:
    before = stored_conditions(document.status)
    return [
        Condition(
            type=name,
            status=verdict.status,
            reason=str(verdict.reason),
            message=verdict.message[:LONGEST_MESSAGE],
            observed_generation=document.generation,
            last_transition_time=_since(before.get(name, {}), verdict, now),
        )
        for name, verdict in verdicts.items()
        if verdict
    ]


def stored_conditions(status: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    found = status.get("conditions")
    listed = found if isinstance(found, list) else ()
    return {str(each.get("type")): each for each in listed if isinstance(each, Mapping)}


def _since(before: Mapping[str, Any], verdict: Verdict, now: float) -> str:
    return (before.get("status") == verdict.status and before.get("lastTransitionTime")) or format_time(now)
