"""What a policy allows at a given time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from gpuquota.api.grant import GrantSpec
from gpuquota.api.policy import MemberRule, PolicySpec


class MemberLimits(NamedTuple):
    ceiling: Fraction | None
    guarantee: Fraction | None


@dataclass(frozen=True, slots=True)
class PolicyLimits:
    """In GPUs."""

    ceiling: Fraction | None  # for one namespace; None if the policy has no budget
    team: Fraction | None  # for all of them together
    guarantee: Fraction | None
    changes_at: float | None = field(default=None, compare=False)  # None: only an edit changes them
    members: Mapping[str, MemberLimits] = field(default_factory=dict)  # those with limits of their own

    def of(self, namespace: str) -> MemberLimits:
        return self.members.get(namespace) or MemberLimits(self.ceiling, self.guarantee)

    @property
    def highest_ceiling(self) -> Fraction | None:
        ceilings = (self.ceiling, *(each.ceiling for each in self.members.values()))
        return max((each for each in ceilings if each is not None), default=None)

    def promised(self, namespaces: Iterable[str]) -> Fraction:
        """The sum of these namespaces' guarantees."""
        return sum((self.of(each).guarantee or Fraction(0) for each in namespaces), Fraction(0))

    def at_most(self, gpus: Fraction) -> "PolicyLimits":
        """A budget that is cut to this many guarantees nothing."""
        if self.ceiling is None or max(self.team or 0, self.highest_ceiling or 0) <= gpus:
            return self
        members = {
            name: MemberLimits(_least(each.ceiling, gpus), None) for name, each in self.members.items()
        }
        team = None if self.team is None else min(self.team, gpus)
        return PolicyLimits(min(self.ceiling, gpus), team, None, self.changes_at, members)


def limits_at(
    spec: PolicySpec, now: float, model: str | None = None, grants: Sequence[GrantSpec] = ()
) -> PolicyLimits:
    """The policy's own, or those of one of its models. A grant for a model adds to both."""
    rule = next((each for each in spec.models or () if each.name == model), spec)
    guarantee = spec.guaranteed_gpus if rule is spec else None
    grants = [each for each in grants if each.gpus and model in (None, each.model)]
    if rule.ceiling is None:
        return PolicyLimits(None, None, None)
    active = [each for each in grants if each.is_active(now)]
    moments = (moment for each in grants for moment in (each.start or 0, each.until) if moment > now)
    for_all = _total(each for each in active if each.namespace is None)
    if rule.shared_gpus is None:
        ceiling, pool, team = rule.ceiling + for_all, None, None
    else:
        # What is granted to one namespace is added to the team's budget, and kept from the others.
        pool, team = rule.shared_gpus + for_all, rule.shared_gpus + _total(active)
        ceiling = _least(rule.gpus, pool)
    members = {
        each.namespace: _member_limits(each, spec, pool)
        for each in spec.members or ()
        if rule is spec and pool is not None
    }
    for name in {each.namespace for each in active if each.namespace}:
        extra = _total(each for each in active if each.namespace == name)
        most, sure = members.get(name) or MemberLimits(ceiling, guarantee)
        members[name] = MemberLimits((most or 0) + extra, None if pool is None else (sure or 0) + extra)
    return PolicyLimits(ceiling, team, guarantee, min(moments, default=None), members)


def _member_limits(member: MemberRule, spec: PolicySpec, pool: Fraction) -> MemberLimits:
    ceiling = spec.gpus if member.gpus is None else member.gpus
    guarantee = spec.guaranteed_gpus if member.guaranteed_gpus is None else member.guaranteed_gpus
    return MemberLimits(_least(ceiling, pool), guarantee and _least(ceiling, guarantee))


def _total(grants: Iterable[GrantSpec]) -> Fraction:
    return sum((each.gpus for each in grants if each.gpus), Fraction(0))


def _least(own: Fraction | None, most: Fraction) -> Fraction:
    return most if own is None else min(own, most)
