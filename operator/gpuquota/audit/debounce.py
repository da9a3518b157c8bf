"""Findings that are normal for a moment, and count only once they have lasted."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from gpuquota.model.findings import Code, Finding, Severity

# How long each must last, in settling times. A refused pod's charge can outlive it for a while.
_PATIENCE = {Code.QUOTA_NOT_SYNCED: 1, Code.OVER_BUDGET: 1, Code.USAGE_DRIFT: 3}


def may_pass(finding: Finding) -> bool:
    return finding.code in _PATIENCE and finding.severity is not Severity.INFO


def _identity(finding: Finding) -> Hashable:
    """Any excess is the same excess; a drift of another size is another race."""
    return finding.order, finding.about.uid, finding.message if finding.code is Code.USAGE_DRIFT else ""


def seen_twice(first: Iterable[Finding], second: Iterable[Finding]) -> list[Finding]:
    """What of a first look stands after a second, in the second's words."""
    again = {_identity(each): each for each in second if may_pass(each)}
    kept = (again.get(_identity(each)) if may_pass(each) else each for each in first)
    return [each for each in kept if each]


@dataclass(slots=True)
class Debounce:
    """Since when one source has had each finding that may pass."""

    settle: float
    since: dict[Hashable, float] = field(default_factory=dict)

    def admit(self, findings: Iterable[Finding], now: float) -> tuple[list[Finding], float | None]:
        """Those that count by now, and when the next one will if nothing changes."""
        before, self.since = self.since, {}
        admitted, due = [], []
        for finding in findings:
            if may_pass(finding):
                start = self.since[_identity(finding)] = before.get(_identity(finding), now)
                if now < (end := start + self.settle * _PATIENCE[finding.code]):
                    due.append(end)
                    continue
            admitted.append(finding)
        return admitted, min(due, default=None)
