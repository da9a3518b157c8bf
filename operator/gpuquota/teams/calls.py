"""How a pod or claim that no controller reports on calls for a team's allowance.

Such a refusal leaves no Event. But a request that the budget guard refuses stays charged to the namespace's other
quotas. So each of a team's quotas has a trace beside it: a quota with the same keys, which limits nothing. What is
charged to the trace alone was refused. guards/cel/calls.cel lets those requests get that far.

A call costs its tenant nothing, so it buys little. It lasts seconds, and GPUs are gathered for it only while it is
repeated. After a call that kept GPUs idle and was not taken up, that namespace's calls get only what nobody
else waits for.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction

from gpuquota.budget.annotations import stored_budget, stored_use
from gpuquota.budget.charges import KeyAmounts, total
from gpuquota.budget.desired_quota import scope_selector
from gpuquota.model.meta import Json, format_time
from gpuquota.model.names import RECOUNT_KEY, TRACE_LABEL, trace_name
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share
from gpuquota.teams.waits import Wait

SETTLE = 0.2  # seconds: Kubernetes writes a namespace's quotas one after another
_CHARGE_REMEMBERED = 2.0  # the watch on traces may be behind
_LIFE, _LONGEST_LIFE = 30.0, 120.0
_REPEAT = 0.5  # sooner than this, it is the same burst
_SLACK = 2.0
_DOUBT = 600.0
_MOST_CALLS = 4  # sizes at a time
_LAST = -(2**32)  # below every PriorityClass
_NO_LIMIT = 10**15  # also for a key that counts bytes. Kubernetes takes no count of devices above 9P.

# Beside another quota, which a call charges too. The operator takes that back after five quiet seconds.
_PAUSE = 10
RENEWAL = 60
_LONGEST_WINDOW = 4 * RENEWAL


def trace_manifest(quota: Quota) -> Json:
    """It counts just what `quota` counts, so a conflict on it undoes none of that quota's refusals."""
    owner = {"apiVersion": "v1", "kind": "ResourceQuota", "name": quota.meta.name, "uid": quota.meta.uid}
    metadata = {"name": trace_name(quota.part or ""), "namespace": quota.meta.namespace}
    hard = dict.fromkeys(sorted(quota.hard.keys() - {RECOUNT_KEY}), str(_NO_LIMIT))
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": metadata | {"labels": {TRACE_LABEL: "true"}, "ownerReferences": [owner]},
        "spec": {"hard": hard} | scope_selector(quota.selector),
    }


def is_trace_of(quota: Quota, trace: Quota) -> bool:
    hard = dict.fromkeys(quota.hard.keys() - {RECOUNT_KEY}, Fraction(_NO_LIMIT))
    owners = [each.uid for each in trace.owners]
    return (trace.hard, trace.all_scopes, owners) == (hard, quota.selector, [quota.meta.uid])


def window(stored: str | None, heard_at: float | None, now: float) -> str:
    """When calls are let through beside another quota. It ends by itself if the operator dies."""
    start, _, end = (stored or "").partition(" ")
    if not format_time(now + RENEWAL) < end <= format_time(now + _LONGEST_WINDOW):
        end = format_time(int(now) // RENEWAL * RENEWAL + _LONGEST_WINDOW)
    start = format_time(heard_at + _PAUSE) if heard_at else start or format_time(0)
    return f"{start} {end}"


ALWAYS = f"{format_time(0)} {format_time(math.inf)}"


def rise(old: Quota, new: Quota) -> dict[str, Fraction]:
    """Kubernetes' first count of a key is no charge."""
    return {key: count - old.used[key] for key, count in new.used.items() if count > old.used.get(key, count)}


@dataclass(slots=True)
class _Call:
    wait: Wait
    served_at: float | None = None
    taken: KeyAmounts = field(default_factory=dict)
    next_within: float = 0.0  # seconds from its last try: a caller that backs off doubles its pause

    @property
    def lapses_at(self) -> float:
        return (self.served_at or self.wait.refused_at) + min(_LIFE + self.next_within, _LONGEST_LIFE)

    def repeat(self, now: float) -> None:
        self.next_within, self.wait.refused_at = 2 * (now - self.wait.refused_at), now
        self.wait.gathers = self.wait.waited > _REPEAT and self.wait.priority != _LAST


class Caller:
    """The calls of one namespace on one team."""

    def __init__(self, part: str, namespace: str) -> None:
        self._part, self._namespace = part, namespace
        self._traced: list[KeyAmounts] = []
        self._charged: KeyAmounts = {}  # to the team's quota, and not yet seen on the trace
        self._charged_at = self._doubted_until = -math.inf
        self._calls: dict[Share, _Call] = {}
        self.heard_at: float | None = None  # the latest refusal that reached the trace

    @property
    def waits(self) -> list[Wait]:
        return [each.wait for each in self._calls.values()]

    def traced(self, amounts: KeyAmounts) -> None:
        self._traced.append(amounts)

    def charged(self, amounts: KeyAmounts, now: float) -> None:
        if not amounts:
            return
        is_recent = self._traced or now - self._charged_at < _CHARGE_REMEMBERED
        self._charged, self._charged_at = total([self._charged if is_recent else {}, amounts]), now
        for size, call in list(self._calls.items()):
            call.taken = total([call.taken, amounts]) if not call.wait.held_up else {}
            if not _beyond(call.wait.asked_keys, call.taken):
                del self._calls[size]

    def listen(self, quota: Quota, priority: int, is_reported: bool, now: float) -> None:
        """Call it once the trace has settled. `is_reported`: a controller has just told of a refusal here."""
        rises, self._traced, budget = self._traced, [], stored_budget(quota)
        if not rises or budget is None:
            return
        traced, charged = total(rises), self._charged if now - self._charged_at < _CHARGE_REMEMBERED else {}
        refused, self._charged = _beyond(traced, charged), _beyond(charged, traced)
        # Retries are not more pods, so it is the largest of them that was refused.
        parts = ({key: min(each[key], refused[key]) for key in each.keys() & refused} for each in rises)
        asked = max(parts, key=budget.weights.cost)
        size, used = budget.weights.cost(asked), stored_use(quota)
        # What fits by now needs no call. Most likely it was admitted, and the watch on its quota is behind.
        if size == NOTHING or used is None or (used + size).fits(budget.gpus or NOTHING):
            return
        if call := self._calls.get(size):
            call.repeat(now)
        elif is_reported:
            return
        elif len(self._calls) < _MOST_CALLS:
            wait = Wait(self._part, self._namespace, NOTHING, now, now, pods=1, held_up=True, gathers=False)
            wait.asked_keys, wait.first_refused_at = asked, now
            wait.priority = _LAST if now < self._doubted_until else priority
            self._calls[size] = _Call(wait)
        self.heard_at = now

    def review(self, now: float) -> None:
        for size, call in list(self._calls.items()):
            if not call.wait.held_up:
                call.served_at = call.served_at or now
            call.wait.gathers &= now < call.wait.refused_at + call.next_within + _SLACK
            call.wait.end_long_turn(now)
            if now >= call.lapses_at:
                del self._calls[size]
                if call.wait.priority != _LAST and (call.served_at or call.wait.has_turn):
                    self._doubted_until = now + _DOUBT


def _beyond(amounts: KeyAmounts, less: KeyAmounts) -> dict[str, Fraction]:
    return {key: count - less.get(key, 0) for key, count in amounts.items() if count > less.get(key, 0)}
