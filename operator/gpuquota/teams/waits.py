"""A workload that waits for allowance, and its place in the team's queue.

A tenant can write nearly all that a wait is made from, so each part is bounded by something that it cannot.

| Read | Written by | Bound |
| --- | --- | --- |
| an Event's namespace and creation | the API server | it asks only for its own namespace |
| an Event's times | a controller, or the tenant | between its creation and when it was seen |
| an Event's reason, message and object | the same | the workload must bear it out; see also lending.py |
| a workload's template and size, a Kubeflow job's status | the tenant | the namespace's ceiling and caps |
| a template's PriorityClass | the tenant | an administrator makes the classes, and a quota can limit who uses one |
| a pod's owner reference and name | the tenant | a workload runs no more than its namespace uses |
| a workload's status, a pod's conditions | controllers | a wait ends by the operator's clock all the same |
| a quota's use and annotations | the API server and the operator | a guard refuses a tenant's edit |

Among equals, the place in the queue is the time at which the operator saw the wait. No label or annotation moves it.
"""

from dataclasses import dataclass, field

from gpuquota.budget.amounts import how_many
from gpuquota.budget.annotations import stored_budget, stored_rules, stored_use
from gpuquota.budget.charges import KeyAmounts, pod_cost
from gpuquota.budget.scopes import matches_scopes
from gpuquota.budget.status_limits import caps_among
from gpuquota.budget.weights import KeyCounts, Weights
from gpuquota.model.pods import PodSpec
from gpuquota.model.records import Event, Quota
from gpuquota.model.share import Share
from gpuquota.teams.lending import Demand

_REMEMBERED = 1200.0  # a controller retries at least every 1000 s
_REMEMBERED_UNREAD = 120.0
_REMEMBERED_UNREFUSED = 60.0  # a busy Job controller takes many seconds over a few pods
_TIME_TO_START = 5.0
_FIRST_PATIENCE = 600.0


def refusal_times(event: Event, now: float) -> tuple[float, float]:
    """The first and the latest. An earlier time would keep GPUs set aside for longer, or jump a new leader's queue."""
    created = event.meta.created or 0
    latest = min(max(event.last_seen or now, created), now)
    return min(max(event.first_seen or latest, created), latest), latest


@dataclass(frozen=True, slots=True)
class Shortfall:
    """What a workload says of itself."""

    template: PodSpec | None
    missing: int  # the pods that its controller is trying to create now
    running: int = 0
    gang: bool = False


@dataclass
class Wait:
    policy: str
    namespace: str
    asked: Share  # from a refusal by the budget
    refused_at: float
    queued_at: float
    group: str = ""  # of the workload's kind
    served_at: float = 0.0
    template: PodSpec | None = None
    pods: int = 0
    unread: bool = False  # nothing but the Event is known
    held_up: bool = False  # the team had no room for it at the last look
    patience: float = _FIRST_PATIENCE
    asked_keys: KeyAmounts = field(default_factory=dict)  # from a refusal by a key
    reason: str | None = None  # of the Event; None for a new gang that has not been refused yet
    first_refused_at: float | None = None
    running: int = 0
    gang: bool = False
    priority: int = 0
    kept: KeyCounts = field(default_factory=dict)  # in its own place, which its namespace has already
    gathers: bool = True
    has_turn: bool = False  # GPUs are being gathered for it
    turn_seen_at: float | None = None
    stands_back: bool = False
    pods_before_read: int = field(default=0, compare=False)

    def demand(self, weights: Weights) -> Demand:
        # If its template shows no GPUs, a webhook adds them, and only the Event tells how many.
        each = next(
            filter(
                any, map(weights.total, (pod_cost(self.template) if self.template else {}, self.asked_keys))
            ),
            None,
        )
        each = each or weights.in_units(self.asked)
        placed = min(how_many(each, weights.total(self.kept)), self.pods) if self.kept and any(each) else 0
        return Demand(
            self.namespace,
            each,
            self.pods - placed,
            self.running,
            self.gang,
            self.priority,
            self.has_turn,
            self.stands_back,
            self.gathers,
        )

    def follow(self, is_held_up: bool, is_gathering: bool) -> None:
        """Call it with each layout."""
        self.held_up = is_held_up
        self.has_turn |= is_gathering

    def end_long_turn(self, now: float) -> None:
        """It has kept GPUs idle for long enough. The next turn is twice as long, so it does get through."""
        self.turn_seen_at = (self.turn_seen_at or now) if self.has_turn else None
        if self.held_up and self.turn_seen_at and now - self.turn_seen_at > self.patience:
            self.queued_at = self.turn_seen_at = now
            self.patience, self.stands_back = self.patience * 2, True

    @property
    def waited(self) -> float:
        """From its first refusal to its latest."""
        return self.refused_at - (self.first_refused_at or self.refused_at)

    def has_expired(self, now: float) -> bool:
        if self.reason is None:
            is_complete = self.running > 0 and not self.pods
            return is_complete or now - max(self.refused_at, self.served_at) > _REMEMBERED_UNREFUSED
        remembered = _REMEMBERED
        if self.unread:
            # A controller doubles its pause, so its next retry is about as far off as its first refusal.
            remembered = min(_REMEMBERED_UNREAD + self.waited, remembered)
        return now - self.refused_at > remembered

    def take_charge(self, old: Quota, new: Quota, now: float) -> bool:
        """True if a rise in use served it. Its own status lags, and would have it ask for the same pods."""
        before, after, budget = stored_use(old), stored_use(new), stored_budget(new)
        if not (before and after and budget) or after.fits(before) or not self.pods or self.held_up:
            return False
        each = self.demand(budget.weights).each
        served = max(how_many(each, budget.weights.in_units(after - before)), 0) if any(each) else 0
        served = min(served, self.pods)
        self.pods, self.running, self.served_at = self.pods - served, self.running + served, now
        if not self.gang:  # a gang keeps its place until it is complete
            self.queued_at, self.has_turn, self.turn_seen_at, self.stands_back = now, False, None, False
        return True

    def learn(self, shortfall: Shortfall | None) -> None:
        """None if the workload cannot be read. It is then taken to want one pod."""
        self.unread, shortfall = shortfall is None, shortfall or Shortfall(None, 1)
        self.template, self.pods_before_read, self.pods = shortfall.template, self.pods, shortfall.missing
        self.running, self.gang = shortfall.running, shortfall.gang

    def keep_within_caps(self, quota: Quota) -> None:
        """No allowance gets a pod past the `max` of a resource."""
        cost = (pod_cost(self.template) if self.template else {}) or self.asked_keys
        for key in (key for key in cost if key in quota.hard and cost[key] > 0):
            room = max((quota.hard[key] - quota.used.get(key, 0)) // cost[key], 0)
            if room < self.pods and caps_among(quota, [key]):
                self.pods = room

    def keep_within_policy(self, other: Quota, team_used: Share | None) -> None:
        """Nor past another policy's budget. A department's allowance would lie idle in a team that is full."""
        rules, used = stored_rules(other), stored_use(other)
        counts_it = matches_scopes(self.template, other.all_scopes) if self.template else not other.all_scopes
        if not (rules.budget and rules.ceiling and used and counts_it):
            return
        weights, left = rules.budget.weights, [rules.ceiling - used]
        if rules.team and team_used:
            left.append(Share.of(rules.team.budget) - team_used)
        if any(each := self.demand(weights).each):
            self.pods = min(self.pods, *(max(how_many(each, weights.in_units(room)), 0) for room in left))

    def review(self, was_waiting: bool, read_at: float) -> None:
        """Call it once `pods` has been read from the workload."""
        # While it was being read, so the answer may count a pod too many. A gang's pods are counted afterwards.
        if self.served_at > read_at and not self.gang:
            self.pods = max(self.pods - 1, min(self.pods, self.pods_before_read))
        # A new gang that is slow to start keeps its place, and has nothing set aside until its first pod.
        if self.reason is None and not self.running and read_at - self.refused_at > _TIME_TO_START:
            self.pods = 0
        if self.pods and not was_waiting and not self.gang:
            self.queued_at = read_at
        if not self.pods:
            self.has_turn = False
        self.end_long_turn(read_at)
