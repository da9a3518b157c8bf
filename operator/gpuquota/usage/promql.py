"""Pieces of PromQL that mean the same on Prometheus 2 and 3."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from gpuquota.usage.settings import Matcher

POINTS = 96


def quote(text: str) -> str:
    """A string literal. JSON's escapes are a subset of PromQL's, apart from surrogate pairs."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False).replace("\ufffd", "\\ufffd")


def selector(name: str, matchers: Iterable[Matcher]) -> str:
    inside = ",".join(f"{each.label}{each.operator}{quote(each.value)}" for each in matchers)
    return f"{name}{{{inside}}}" if inside else name


def either(branches: Iterable[str]) -> str:
    """For each set of labels, the first branch that has it."""
    return "(" + " or ".join(branches) + ")"


def tagged(vector: str, label: str, value: str) -> str:
    return f'label_replace({vector}, "{label}", {quote(value)}, "{label}", ".*")'


def duration(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"


@dataclass(frozen=True, slots=True)
class Grid:
    """The moments at which a subquery looks at a window."""

    window: str
    step: str
    subquery: str  # what goes in the brackets
    points: int

    @classmethod
    def of(cls, end: float, seconds: float, step: float | None = None) -> "Grid":
        points = max(1, round(seconds / step)) if step else max(1, min(POINTS, int(seconds * 4)))
        end_ms, longest = round(end * 1000), max(2, int(seconds * 1000 / points))
        # Subqueries fall on multiples of their step. Of the steps close to the one asked for, take the
        # one whose last multiple is nearest the end, or the newest data would not be looked at.
        near = range(longest, longest - min(longest // 200, 20_000) - 1, -1)
        step_ms = min(near, key=lambda each: end_ms % each)
        # Prometheus 2 includes a range's first moment and 3 does not, so no point may fall on it.
        reach = (points - 1) * step_ms + end_ms % step_ms + 1
        return cls(duration(seconds), f"{step_ms}ms", f"{reach}ms:{step_ms}ms", points)
