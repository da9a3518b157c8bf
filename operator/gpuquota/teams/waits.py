"""A workload that waits for allowance, and its place in the team's queue."""

from dataclasses import dataclass

from gpuquota.budget.amounts import how_many
from gpuquota.budget.annotations import stored_budget, stored_use
from gpuquota.budget.weights import Weights
from gpuquota.model.names import resource_key
from gpuquota.model.pods import PodSpec
from gpuquota.model.records import Quota
from gpuquota.model.share import Share
from gpuquota.teams.lending import Demand

_REMEMBERED = 1200.0  # a ReplicaSet retries at least every 1000 s
_REMEMBERED_UNREAD = 120.0
_FIRST_PATIENCE = 600.0


@dataclass
class Wait:
    policy: str
    namespace: str
    asked: Share  # from the refusal
    refused_at: float
    queued_at: float
    group: str = ""  # of the workload's kind
    served_at: float = 0.0
    template: PodSpec | None = None
    pods: int = 0
    unread: bool = False  # nothing but the Event is known
    held_up: bool = False  # the team had no room for it at the last look
    patience: float = _FIRST_PATIENCE

    def demand(self, weights: Weights) -> Demand:
        cost = self.template.cost if self.template else {}
        each = weights.total({resource_key(name): amount for name, amount in cost.items()})
        return Demand(self.namespace, each if any(each) else weights.in_units(self.asked), self.pods)

    def has_expired(self, now: float) -> bool:
        return now - self.refused_at > (_REMEMBERED_UNREAD if self.unread else _REMEMBERED)

    def take_charge(self, old: Quota, new: Quota, now: float) -> bool:
        """True if a rise in use served it. Its own status lags, and would have it ask for the same pods."""
        before, after, budget = stored_use(old), stored_use(new), stored_budget(new)
        if not (before and after and budget) or after.fits(before) or not self.pods or self.held_up:
            return False
        each = self.demand(budget.weights).each
        served = max(how_many(each, budget.weights.in_units(after - before)), 0) if any(each) else 0
        self.pods = max(self.pods - served, 0)
        self.queued_at = self.served_at = now
        return True

    def review(self, was_waiting: bool, read_at: float) -> None:
        """Call it once `pods` has been read from the workload."""
        if self.served_at > read_at:  # while it was being read, so the answer may count a pod too many
            self.pods = max(self.pods - 1, 0)
        if self.pods and not was_waiting:
            self.queued_at = read_at
        # It has kept GPUs idle for long enough. The next turn is twice as long, so it does get through.
        if self.held_up and read_at - self.queued_at > self.patience:
            self.queued_at, self.patience = read_at, self.patience * 2
