"""What a policy allows, with what is granted beyond it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from gpuquota.api.grant import GrantSpec
from gpuquota.api.policy import MemberRule, PolicySpec

Granted = Mapping[str | None, Fraction]  # GPUs by namespace; None: for all of them


class MemberLimits(NamedTuple):
    ceiling: Fraction | None
    guarantee: Fraction | None


@dataclass(frozen=True, slots=True)
class PolicyLimits:
    """In GPUs."""

    ceiling: Fraction | None  # for one namespace; None if the policy has no budget
    team: Fraction | None  # for all of them together
    guarantee: Fraction | None
    members: Mapping[str, MemberLimits] = field(default_factory=dict)  # those with limits of their own
    granted: Mapping[str, Fraction] = field(default_factory=dict)  # to single namespaces of a team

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
        return PolicyLimits(min(self.ceiling, gpus), team, None, members)


def granted_at(grants: Iterable[GrantSpec], moment: float) -> Granted:
    granted: dict[str | None, Fraction] = defaultdict(Fraction)
    for each in (each for each in grants if each.is_active(moment)):
        granted[each.namespace] += each.gpus or 0
    return granted


def limits_of(spec: PolicySpec, model: str | None = None, granted: Granted | None = None) -> PolicyLimits:
    """The policy's own, or those of one of its models."""
    rule = next((each for each in spec.models or () if each.name == model), spec)
    guarantee = spec.guaranteed_gpus if rule is spec else None
    if rule.ceiling is None:
        return PolicyLimits(None, None, None)
    granted = granted or {}
    for_all = granted.get(None, 0)
    if rule.shared_gpus is None:
        ceiling, pool, team = rule.ceiling + for_all, None, None
    else:
        # What is granted to one namespace is added to the team's budget, and kept from the others.
        pool, team = rule.shared_gpus + for_all, sum(granted.values(), rule.shared_gpus)
        ceiling = _least(rule.gpus, pool)
    members = {
        each.namespace: _member_limits(each, spec, pool)
        for each in spec.members or ()
        if rule is spec and pool is not None
    }
    for name, extra in granted.items():
        if name and extra:
            most, sure = members.get(name) or (ceiling, guarantee)
            members[name] = MemberLimits((most or 0) + extra, None if pool is None else (sure or 0) + extra)
    singly = {name: extra for name, extra in granted.items() if name and extra and pool is not None}
    return PolicyLimits(ceiling, team, guarantee, members, singly)


def _member_limits(member: MemberRule, spec: PolicySpec, pool: Fraction) -> MemberLimits:
    ceiling = spec.gpus if member.gpus is None else member.gpus
    guarantee = spec.guaranteed_gpus if member.guaranteed_gpus is None else member.guaranteed_gpus
    return MemberLimits(_least(ceiling, pool), guarantee and _least(ceiling, guarantee))


def _least(own: Fraction | None, most: Fraction) -> Fraction:
    return most if own is None else min(own, most)
