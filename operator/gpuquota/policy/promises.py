"""What all the policies together promise, against what the fleet has."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from gpuquota.api.conditions import Verdict
from gpuquota.api.policy import PolicySpec
from gpuquota.api.report import FleetReport
from gpuquota.api.status import Reason
from gpuquota.budget.limits import PolicyLimits, limits_of
from gpuquota.fleet.size import FleetSize
from gpuquota.model.meta import Meta, format_time
from gpuquota.model.quantity import format_gpus
from gpuquota.model.share import stored_text
from gpuquota.model.snapshot import Snapshot
from gpuquota.policy.selection import Namespaces, valid_policies

_ZERO = Fraction(0)


@dataclass(frozen=True, slots=True)
class Promise:
    """Of one policy, without its grants, which pass."""

    policy: Meta
    limits: PolicyLimits
    namespaces: Collection[str]
    scope: str = ""  # policies with different scopes count different pods, so they add up

    @classmethod
    def of(cls, policy: Meta, spec: PolicySpec, namespaces: Collection[str]) -> "Promise":
        return cls(policy, limits_of(spec), namespaces, repr(spec.scope_selector or ""))

    @property
    def guarantees(self) -> bool:
        return bool(self.limits.guarantee or any(each.guarantee for each in self.limits.members.values()))


@dataclass(frozen=True, slots=True)
class Subscription:
    fleet: FleetSize
    guaranteed: Fraction
    budgets: Fraction  # the most that the namespaces with a budget could hold together

    @property
    def verdict(self) -> Verdict | None:
        """Why the guarantees cannot be relied on, if they cannot."""
        fleet = self.fleet
        if self.guaranteed <= fleet.gpus:
            return None
        has = f"The guarantees of all policies add up to {format_gpus(self.guaranteed)} GPUs"
        has += f", and the fleet has {format_gpus(fleet.gpus)}"
        if self.guaranteed <= fleet.most:
            message = (
                f"{has}. It has had {format_gpus(fleet.most)}, so they hold if its pools scale up again."
            )
            return Verdict("Unknown", Reason.FLEET_SCALED_DOWN, message)
        has += f" and has had {format_gpus(fleet.most)}" * (fleet.most > fleet.gpus)
        if fleet.may_grow:
            message = f"{has}. Some pools scale from zero, so check that they can grow that far."
            return Verdict("Unknown", Reason.FLEET_SCALED_DOWN, message)
        return Verdict(
            "False", Reason.OVERSUBSCRIBED, f"{has}, so not all can be kept. Lower them, or add GPUs."
        )

    def report(self) -> FleetReport:
        fleet = self.fleet
        return FleetReport(
            gpus=stored_text(fleet.gpus),
            most_gpus=stored_text(fleet.most),
            smaller_since=None if fleet.smaller_since is None else format_time(fleet.smaller_since),
            guaranteed_gpus=stored_text(self.guaranteed),
            budget_gpus=stored_text(self.budgets),
        )


def subscription(promises: Sequence[Promise], fleet: FleetSize) -> Subscription:
    return Subscription(fleet, _total(promises, guarantees=True), _total(promises, guarantees=False))


def _total(promises: Sequence[Promise], guarantees: bool) -> Fraction:
    """A namespace under several policies has the largest guarantee and the least ceiling."""
    held: dict[str, dict[str, Fraction]] = defaultdict(dict)  # by scope and namespace
    for promise in promises:
        amounts = held[promise.scope]
        for name in promise.namespaces if promise.guarantees or not guarantees else ():
            own = promise.limits.of(name)
            if (amount := own.guarantee if guarantees else own.ceiling) is not None:
                amounts[name] = (max if guarantees else min)(amounts.get(name, amount), amount)
    # Teams before the department above them.
    for promise in sorted(promises, key=lambda each: len(each.namespaces)):
        amounts, team = held[promise.scope], promise.limits.team
        if (
            team is not None
            and (wanted := sum(amounts.get(name, _ZERO) for name in promise.namespaces)) > team
        ):
            amounts.update(
                {name: amounts[name] * team / wanted for name in promise.namespaces if name in amounts}
            )
    unscoped = held.pop("", {})
    scoped = (amount for each in held.values() for name, amount in each.items() if name not in unscoped)
    return sum(scoped, sum(unscoped.values(), _ZERO))


def promises_of(snapshot: Snapshot) -> Iterator[Promise]:
    namespaces = Namespaces(snapshot)
    for policy, spec in valid_policies(snapshot):
        yield Promise.of(policy.meta, spec, namespaces.select(spec).names)
