"""A policy on trial: follows its pods and claims, and keeps what Deny would have refused.

Nothing here counts occurrences. So after a restart the pods that are left can be played through again, in
the order of their creation, and nothing is recorded twice.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import ceil

from gpuquota.api.trial import TrialRecord, WarnedWorkload
from gpuquota.budget.annotations import QuotaRules, quota_at, stored_rules
from gpuquota.budget.charges import Charge
from gpuquota.budget.refusals import BudgetRefusal, TeamState
from gpuquota.budget.warn_only import if_enforced
from gpuquota.model.meta import format_time, parse_time
from gpuquota.model.names import UNCOUNTED_REPORT, key_subject
from gpuquota.model.records import Quota
from gpuquota.model.share import DIMENSIONS, NOTHING, Share, largest, stored_text
from gpuquota.trial.records import TrialRefusal, refusals_if_enforced, telling_refusal

MOST_WORKLOADS = 50
_LARGEST_COUNT = 2**63 - 1  # that a status can hold; a pod from before the quota may ask for more


@dataclass
class Watermarks:
    """Of a namespace or of a team."""

    since: float
    at: float  # `seconds_over` is counted up to here
    peak: Fraction = Fraction(0)
    smallest_budget: Fraction = Fraction(0)
    smallest_max: dict[str, int] = field(default_factory=dict)
    seconds_over: float = 0.0
    over: bool = False
    workloads: dict[str, str] = field(default_factory=dict)  # each with its reason
    more_workloads: bool = False
    earlier_unknown: bool = False

    @classmethod
    def resumed(cls, record: TrialRecord | None, now: float) -> "Watermarks":
        """Whether it has been over since is left for the pods to show."""
        if record is None:
            return cls(now, now)
        return cls(
            parse_time(record.since) or now,
            min(parse_time(record.observed_at) or now, now),
            Fraction(record.peak),
            Fraction(record.smallest_budget),
            dict(record.smallest_max or {}),
            record.seconds_over,
            workloads={each.name: each.reason for each in record.workloads or ()},
            more_workloads=bool(record.more_workloads),
            earlier_unknown=bool(record.earlier_unknown),
        )

    def advance(self, now: float) -> None:
        if now > self.at:
            self.seconds_over += (now - self.at) * self.over
            self.at = now

    def note(self, held: Fraction, needed: Fraction, over: bool, now: float) -> None:
        self.advance(now)
        self.peak, self.smallest_budget = max(self.peak, held), max(self.smallest_budget, needed)
        self.over = over

    def add_workload(self, name: str, reason: str) -> None:
        if name in self.workloads or len(self.workloads) < MOST_WORKLOADS:
            self.workloads.setdefault(name, reason)
        else:
            self.more_workloads = True

    def record(self, now: float, model: str | None) -> TrialRecord:
        self.advance(now)
        return TrialRecord(
            model=model,
            since=format_time(self.since),
            observed_at=format_time(self.at),
            peak=stored_text(self.peak),
            smallest_budget=stored_text(self.smallest_budget),
            smallest_max={name: min(most, _LARGEST_COUNT) for name, most in sorted(self.smallest_max.items())}
            or None,
            seconds_over=ceil(self.seconds_over),
            over=self.over,
            workloads=[WarnedWorkload(name=name, reason=why) for name, why in self.workloads.items()] or None,
            more_workloads=self.more_workloads or None,
            earlier_unknown=self.earlier_unknown or None,
        )


@dataclass(frozen=True, slots=True)
class TrialTerms:
    """What the policy says of one namespace, and its quota does not. In GPUs."""

    guarantee: Fraction = Fraction(0)
    granted: Fraction = Fraction(0)  # on top of its budget or ceiling
    team_granted: Fraction = Fraction(0)


@dataclass
class _Member:
    quota: Quota  # as if enforced
    marks: Watermarks
    charges: dict[str, Charge] = field(default_factory=dict)  # by uid
    used: dict[str, Fraction] = field(default_factory=dict)
    held: Share = NOTHING
    taken: Share = NOTHING  # of the team's budget: its use, or its guarantee if that is more


class Trial:
    """Of all the quotas that have one name. A team is judged by its total, and not by its allowances."""

    def __init__(self, terms: Callable[[str], TrialTerms], team: Watermarks) -> None:
        self._terms, self.team = terms, team
        self._members: dict[str, _Member] = {}
        self._held = self._taken = NOTHING
        self.is_shared = False
        self.changed: set[str] = set()  # namespaces whose record may differ; the caller empties it

    @property
    def namespaces(self) -> Iterable[str]:
        return self._members.keys()

    def marks(self, namespace: str) -> Watermarks | None:
        return member.marks if (member := self._members.get(namespace)) else None

    def join(self, quota: Quota, marks: Watermarks) -> None:
        self._members[quota.meta.namespace] = _Member(if_enforced(quota), marks)
        # A resumed record must not move the others' time past what is still to be replayed.
        self._settle(quota.meta.namespace, marks.at if marks.at == marks.since else 0)

    def leave(self, namespace: str, now: float) -> None:
        member = self._members.pop(namespace)
        self._held, self._taken = self._held - member.held, self._taken - member.taken
        if other := next(iter(self._members), None):
            self._settle(other, now)

    def follow(self, quota: Quota, now: float) -> None:
        """The quota has other limits, weights or scopes."""
        member = self._members[quota.meta.namespace]
        charges, member.quota, member.used = member.charges, if_enforced(quota), {}
        for charge in charges.values():
            _count(member, charge, 1)
        self._settle(quota.meta.namespace, now)

    def replay(self, charges: Iterable[Charge], judge: bool) -> Iterator[tuple[Charge, TrialRefusal]]:
        """Takes in what exists already. `judge`: whatever is newer than its namespace's record arrived unseen."""

        def order(charge: Charge) -> tuple[float, bool, str]:
            # Within one second the order is unknown, so blame stays where it is.
            meta = charge.meta
            blamed = (meta.owner or meta).name
            known = self._members[meta.namespace].marks.workloads
            return (
                meta.created or 0,
                any(blamed.startswith(each.partition("/")[2]) for each in known),
                meta.name,
            )

        seen_until = {name: int(member.marks.at) for name, member in self._members.items()}
        for charge in sorted(charges, key=order):
            created = charge.meta.created or 0
            refusal = self.arrive(charge, created if judge else seen_until[charge.meta.namespace])
            if refusal and judge and created >= seen_until[charge.meta.namespace]:
                yield charge, refusal

    def arrive(self, charge: Charge, now: float) -> TrialRefusal | None:
        """How Deny would have refused it, given all that the namespace holds."""
        namespace = charge.meta.namespace
        member = self._members[namespace]
        if charge.meta.uid in member.charges:
            return None
        refusal = self._refusal(member, charge, max(now, member.marks.at))
        member.charges[charge.meta.uid] = charge
        _count(member, charge, 1)
        self._settle(namespace, now)
        return refusal

    def depart(self, namespace: str, uid: str, now: float) -> None:
        member = self._members[namespace]
        if charge := member.charges.pop(uid, None):
            _count(member, charge, -1)
            self._settle(namespace, now)

    def _refusal(self, member: _Member, charge: Charge, now: float) -> TrialRefusal | None:
        # The operator's record of parts of cards may have this very pod already.
        others = {name: text for name, text in member.quota.reports.items() if name != UNCOUNTED_REPORT}
        quota = quota_at(replace(member.quota, used=member.used, reports=others), now)
        rules, refusals = stored_rules(quota), refusals_if_enforced(quota, charge)
        if rules.team:
            over = self._team_refusal(member, rules, charge) if charge.is_in(quota.all_scopes) else None
            refusals = [each for each in refusals if not isinstance(each, BudgetRefusal)]
            refusals += filter(None, [over])
        return telling_refusal(refusals) if refusals else None

    def _team_refusal(self, member: _Member, rules: QuotaRules, charge: Charge) -> BudgetRefusal | None:
        assert rules.team and rules.budget
        asked, own = rules.budget.weights.cost(charge.amounts), self._terms(charge.meta.namespace).guarantee
        for name in DIMENSIONS:
            wanted, held, others = (
                getattr(each, name) for each in (asked, member.held, self._taken - member.taken)
            )
            limit = min(rules.team.ceiling, max(rules.team.budget - others, own))
            if wanted and held + wanted > limit:
                state = (
                    TeamState.AT_CEILING
                    if limit == rules.team.ceiling != rules.team.budget
                    else TeamState.SPENT
                )
                policy = member.quota.policy or ""
                return BudgetRefusal(
                    policy, wanted, held, limit, name, True, state, hours_spent=rules.hours_spent
                )
        return None

    def _settle(self, namespace: str, now: float) -> None:
        member, terms = self._members[namespace], self._terms(namespace)
        rules = stored_rules(member.quota).at(max(now, member.marks.at))
        held = rules.budget.weights.cost(member.used) if rules.budget else NOTHING
        taken = largest([held, Share.of(terms.guarantee)])
        self._held, self._taken = self._held + held - member.held, self._taken + taken - member.taken
        member.held, member.taken, self.is_shared = held, taken, rules.team is not None
        for key, count in member.used.items():
            if count and key in member.quota.hard:
                name = key_subject(key)
                member.marks.smallest_max[name] = max(member.marks.smallest_max.get(name, 0), ceil(count))

        was_over = self.team.over
        over = rules.team is not None and self._taken.gpus > rules.team.budget
        self.team.note(self._held.gpus, self._taken.gpus - terms.team_granted, over, now)
        for name in self._members if over != was_over else (namespace,):
            self._note(name, now)

    def _note(self, namespace: str, now: float) -> None:
        member, terms = self._members[namespace], self._terms(namespace)
        ceiling = stored_rules(member.quota).at(max(now, member.marks.at)).ceiling
        over = (
            (ceiling is not None and not member.held.fits(ceiling))
            or _is_above(member.used, member.quota.hard)
            or (self.team.over and member.held.gpus > terms.guarantee)
        )
        member.marks.note(member.held.gpus, member.held.gpus - terms.granted, over, now)
        self.changed.add(namespace)


def _count(member: _Member, charge: Charge, sign: int) -> None:
    for key, amount in charge.amounts.items() if charge.is_in(member.quota.all_scopes) else ():
        member.used[key] = member.used.get(key, Fraction(0)) + sign * amount


def _is_above(used: Mapping[str, Fraction], hard: Mapping[str, Fraction]) -> bool:
    return any(count > hard[key] for key, count in used.items() if key in hard)
