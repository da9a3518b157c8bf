"""What each user of a policy may hold, and what a pod or a claim costs them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property

from gpuquota.api.users import PerUser
from gpuquota.budget.annotations import stored_rules
from gpuquota.budget.desired_quota import Rendered
from gpuquota.budget.scopes import matches_scopes
from gpuquota.budget.weights import Weights
from gpuquota.fleet.card_memory import on_card
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.model.card_parts import MILLION
from gpuquota.model.devices import Claim
from gpuquota.model.labels import NO_VALUE
from gpuquota.model.names import CLASS_KEY_SUFFIX, CLASS_RESOURCE_PREFIX, key_subject
from gpuquota.model.pods import PodSpec
from gpuquota.model.records import Quota, Scope
from gpuquota.model.share import NOTHING, Share


@dataclass(frozen=True)
class UserRules:
    policy: str
    spec: PerUser
    weights: Weights
    scopes: tuple[Scope, ...] = ()
    warn_only: bool = False
    card_mebibytes: int | None = None  # None: as the pods' records have it
    # Thousands of pods cost the same few amounts.
    _costs: dict[Share, Share] = field(default_factory=dict, compare=False, init=False)

    @classmethod
    def of_policy(cls, policy: Rendered, card_mebibytes: int | None = None) -> "UserRules | None":
        spec, weights = policy.spec, policy.budget.weights
        if spec.per_user is None:
            return None
        return cls(policy.name, spec.per_user, weights, policy.selector, spec.warn_only, card_mebibytes)

    @classmethod
    def of_quota(cls, quota: Quota) -> "UserRules | None":
        """For those who may not read the policy."""
        rules = stored_rules(quota)
        if not (quota.policy and rules.per_user and rules.budget):
            return None
        return cls(quota.policy, rules.per_user, rules.budget.weights, quota.all_scopes, quota.warn_only)

    @cached_property
    def shares(self) -> dict[str, Share]:
        """By the name that a pod asks for. A class has its implicit name."""
        return {
            CLASS_RESOURCE_PREFIX * key.endswith(CLASS_KEY_SUFFIX) + key_subject(key): self.weights.cost(
                {key: 1}
            )
            for key in sorted(self.weights.keys)
        }

    def limit(self, hours_spent: bool) -> Fraction | None:
        hours = self.spec.gpu_hours if hours_spent else None
        limits = (self.spec.gpus, (hours.gpus_when_spent or Fraction(0)) if hours else None)
        return min((each for each in limits if each is not None), default=None)

    def admits(self, held: Share, asked: Share, hours_spent: bool) -> bool:
        """guards/cel/user_guard.cel decides the same."""
        limit = self.limit(hours_spent)
        return limit is None or asked == NOTHING or (held + asked).gpus <= limit

    def user_of(self, labels: Mapping[str, str]) -> str:
        return labels.get(self.spec.label, NO_VALUE)

    def describe(self, user: str) -> str:
        return f"user {user}" if user else f"pods without the label {self.spec.label}"

    def pod_cost(self, spec: PodSpec) -> Share:
        """Without its claims."""
        if not matches_scopes(spec, self.scopes):
            return NOTHING
        counts = spec.cost
        if part := (on_card(spec, self.card_mebibytes) if self.card_mebibytes else spec).card_part:
            counts[DEFAULT_RESOURCE] = counts.get(DEFAULT_RESOURCE, 0) + Fraction(part.millionths, MILLION)
        return self._cost(counts)

    def claim_cost(self, claim: Claim) -> Share:
        """A scoped policy counts no claim. One that the scheduler made is paid for by its pod's request."""
        if self.scopes or claim.for_a_name:
            return NOTHING
        return self._cost({CLASS_RESOURCE_PREFIX + name: count for name, count in claim.cost.items()})

    def _cost(self, counts: Mapping[str, Fraction | int]) -> Share:
        costs = (self.shares[name] * count for name, count in counts.items() if name in self.shares)
        cost = sum(costs, NOTHING)
        return self._costs.setdefault(cost, cost) if len(self._costs) < 256 else cost
