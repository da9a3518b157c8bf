"""What a quota says of its surge: whose turn it is, and how much of its time is used.

services/surge.py decides it. The guards read only the place that follows from it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from gpuquota.budget.annotations import QuotaRules, quota_at, stored_rules, stored_use
from gpuquota.model.meta import format_time, parse_time
from gpuquota.model.names import SURGE_REPORT
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share

REST = 3  # seconds within the budget that earn back one above it


class SurgePhase(StrEnum):
    OPEN = "open"  # the update may pass the budget, and has not
    RUNNING = "running"  # use is above the budget, and the time counts
    RESTING = "resting"  # the time comes back


_TEXT = re.compile(rf"(\d{{4}}-\d\d-\d\dT\d\d:\d\d:\d\dZ) ({'|'.join(SurgePhase)}) (\d{{1,10}}) (\S+) (\S+)")


@dataclass(frozen=True, slots=True)
class SurgeRecord:
    at: int  # by the API server's clock
    phase: SurgePhase
    used: int  # seconds, as of `at`
    replica_set: str  # the revision that had the latest turn
    uid: str

    @property
    def deployment(self) -> str:
        return self.replica_set.rpartition("-")[0]

    @property
    def text(self) -> str:
        return f"{format_time(self.at)} {self.phase} {self.used} {self.replica_set} {self.uid}"

    def used_at(self, now: float) -> int:
        passed = max(int(now) - self.at, 0)
        if self.phase is SurgePhase.RESTING:
            return max(self.used - passed // REST, 0)
        return self.used + passed * (self.phase is SurgePhase.RUNNING)

    def ends(self, seconds: int) -> int:
        """When a surge of that length runs out, if it is in use from `at` on."""
        return self.at + seconds - self.used

    def has_run_out(self, seconds: int, now: float) -> bool:
        """Its revision then gets no more, however long it rests."""
        return max(self.used, self.used_at(now)) >= seconds

    def rested_at(self, seconds: int) -> int:
        """From when another update may begin. With less time left, it would only be stopped halfway."""
        return self.at + REST * max(self.used - (seconds - seconds // REST), 0)


def stored_surge(quota: Quota) -> SurgeRecord | None:
    if not (match := _TEXT.fullmatch(quota.reports.get(SURGE_REPORT, ""))):
        return None
    try:
        at = int(parse_time(match[1]) or 0)
    except ValueError:
        return None
    return SurgeRecord(at, SurgePhase(match[2]), int(match[3]), match[4], match[5])


def without_surge(
    hard: Mapping[str, Fraction], rules: QuotaRules, ceiling: Fraction | None
) -> Mapping[str, Fraction]:
    """A quota's keys leave space for the surge. These are the limits for all that may not use it."""
    if not (rules.surge and rules.budget) or ceiling is None or rules.hours_spent:
        return hard
    shares = {key: rules.budget.weights.cost({key: 1}).gpus for key in hard}
    return {
        key: min(most, Fraction(ceiling // shares[key])) if shares[key] else most
        for key, most in hard.items()
    }


def above_limit(quota: Quota, now: float) -> Share:
    """How far its use is above its budget, or in a team its allowance."""
    budget, used = stored_rules(quota_at(quota, now)).budget, stored_use(quota)
    if not (budget and budget.gpus and used):
        return NOTHING
    over = used - budget.gpus
    return Share(max(over.compute, Fraction(0)), max(over.memory, Fraction(0)))


def surge_ends(quota: Quota, now: float) -> int | None:
    """None unless an update has its turn, with time left."""
    record = stored_surge(quota) if SURGE_REPORT in quota.reports else None
    if record is None or record.phase is SurgePhase.RESTING or not (terms := stored_rules(quota).surge):
        return None
    return ends if now < (ends := record.ends(terms.seconds)) else None


def surge_in_use(quota: Quota, now: float) -> Share:
    """The part of its use that is surge, and so no excess. What an update holds after its time is one."""
    if surge_ends(quota, now) is None or not (terms := stored_rules(quota).surge):
        return NOTHING
    over = above_limit(quota, now)
    return Share(min(over.compute, terms.gpus), min(over.memory, terms.gpus))
