"""When a rolling update may pass a budget.

Surge is lent against old pods: a Deployment gets it only if, at its full size, it fits the budget beside everything
else, so nothing is above the budget once they have gone. One update has the turn in a namespace, or in a team.

The time counts while use is above the budget, and comes back more slowly while it is not. So no run of updates keeps
the surge for more than a quarter of the time, and one that is stuck ends it for all until its pod has gone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil

from gpuquota.budget.amounts import Units, fits, plus
from gpuquota.budget.annotations import counted, quota_at, stored_rules, stored_use
from gpuquota.budget.charges import KeyAmounts, total
from gpuquota.budget.places import Place, Purpose, added, live_places
from gpuquota.budget.surge import REST, SurgePhase, SurgeRecord, above_limit, stored_surge
from gpuquota.budget.weights import KeyCounts, Weights
from gpuquota.model.records import Quota
from gpuquota.model.share import NOTHING, Share
from gpuquota.services.rollouts import Rollout

# The operator renews it. With none running, nothing checks any more that the Deployment still fits.
LEASE_SECONDS = 120
_MOST_PODS_NAMED = 16


@dataclass(frozen=True, slots=True)
class RestOfTeam:
    """A namespace that is in no team has the default."""

    used: Share | None = NOTHING  # None: unknown
    seconds_used: int = 0
    has_the_turn: bool = False


def rest_of_team(others: Iterable[tuple[Quota, SurgeRecord | None]], now: float) -> RestOfTeam:
    """Each of the other quotas comes with the record that is on its way to it, if any."""
    records: list[SurgeRecord] = []
    uses, has_a_place = [], False
    for quota, coming in others:
        uses.append(stored_use(quota))
        records += filter(None, (stored_surge(quota), coming))
        has_a_place |= bool(live_places(quota, now, Purpose.SURGE))
    return RestOfTeam(
        None if None in uses else sum(filter(None, uses), NOTHING),
        max((each.used_at(now) for each in records), default=0),
        has_a_place or any(each.phase is not SurgePhase.RESTING for each in records),
    )


@dataclass(frozen=True, slots=True)
class SurgeDecision:
    record: SurgeRecord | None = None
    places: tuple[Place, ...] = ()


def decide(quota: Quota, rollouts: Sequence[Rollout], rest: RestOfTeam, now: float) -> SurgeDecision:
    """The update that has the turn keeps it. Otherwise the oldest revision gets it.

    The places follow from the stored record, so none is ever given whose time a new leader would not know of.
    """
    terms, stored = stored_rules(quota).surge, stored_surge(quota)
    if terms is None or quota.warn_only:
        return SurgeDecision()
    if stored_use(quota) is None:
        return SurgeDecision(stored)
    need, clock = (
        _SurgeNeed(quota_at(quota, now), rest, now),
        _SurgeTime(stored, terms.seconds, rest.seconds_used, int(now)),
    )
    is_over = clock.is_on and above_limit(quota, now) != NOTHING
    queue = sorted(
        rollouts, key=lambda each: (not stored or each.meta.uid != stored.uid, each.meta.created or 0)
    )
    in_turn = (each for each in queue if not rest.has_the_turn and clock.has_time_for(each))
    rollout = next((each for each in in_turn if need.can_be_met(each, is_over, clock.is_on)), None)
    record = clock.record(rollout, is_over)
    if not (rollout and stored and clock.is_on and stored.uid == rollout.meta.uid):
        return SurgeDecision(record)
    until = min(stored.ends(terms.seconds), stored.at + LEASE_SECONDS)
    return SurgeDecision(record, need.places(rollout, until) if until > now else ())


class _SurgeNeed:
    """Whether surge would help an update, and leave nothing behind."""

    def __init__(self, quota: Quota, rest: RestOfTeam, now: float) -> None:
        self._quota, self._rules, self._rest, self._now = quota, stored_rules(quota), rest, now

    def can_be_met(self, rollout: Rollout, is_over: bool, has_the_turn: bool) -> bool:
        quota, rules, each = self._quota, self._rules, rollout.each
        if not (rules.budget and rules.budget.limit and rules.surge) or rules.hours_spent:
            return False
        weights, limit = rules.budget.weights, rules.budget.limit
        kept = added(
            place.amounts
            for place in live_places(quota, self._now, Purpose.KEPT)
            if not place.is_for(rollout.meta)
        )
        full_size = {key: count * rollout.revision.replicas for key, count in each.items()}
        if (
            not any(weights.total(each))
            or rollout.admitted >= rollout.revision.replicas
            or not fits(weights.total(total([rollout.others, _exact(kept), full_size])), limit)
            or not self._team_is_within_budget()
        ):
            return False
        if is_over:  # its next pod follows when an old one has stopped, with or without an operator
            return True
        after = weights.total(total([_exact(counted(quota)), each]))
        # While a team has GPUs free, allowance is on its way.
        team = rules.team
        is_final = has_the_turn or not team or team.spent or weights.in_gpus(after).gpus > team.ceiling
        return (
            rollout.is_waiting
            and is_final
            and not kept  # a surge would shut that replacement out
            and not fits(after, limit)
            and fits(after, plus(limit, weights.in_units(Share.of(rules.surge.gpus))))
            and all(quota.used.get(key, 0) + each[key] <= quota.hard[key] for key in each.keys() & quota.hard)
        )

    def _team_is_within_budget(self) -> bool:
        if (team := self._rules.team) is None:
            return True
        used, rest = stored_use(self._quota), self._rest.used
        return bool(used and rest and (used - above_limit(self._quota, self._now) + rest).gpus <= team.budget)

    def places(self, rollout: Rollout, until: int) -> tuple[Place, ...]:
        assert self._rules.budget and self._rules.surge
        weights = self._rules.budget.weights
        level = _in_keys(weights, weights.in_units(Share.of(self._rules.surge.gpus)), rollout.each)
        each = {key: ceil(count) for key, count in rollout.each.items() if key in weights.keys}
        pods = rollout.unclaimed[:_MOST_PODS_NAMED]
        return (
            Place(Purpose.SURGE, rollout.meta.ref, until, level, each=each),
            *(Place(Purpose.SURGE, f"Pod/{name}", until, each=each) for name in pods),
        )


def _exact(counts: KeyCounts) -> KeyAmounts:
    return {key: Fraction(count) for key, count in counts.items()}


def _in_keys(weights: Weights, most: Units, wanted: KeyAmounts) -> dict[str, int]:
    """Counts that weigh as much as they can up to `most`, in every line. The wanted keys come first."""
    lines = [dict(line.weights) for line in weights.lines]
    left = [most[line.dimension] for line in weights.lines]
    counts = {}
    for key in sorted(weights.keys, key=lambda key: (key not in wanted, -weights.cost({key: 1}).gpus, key)):
        if count := min(free // line[key] for line, free in zip(lines, left, strict=True) if key in line):
            counts[key] = count
            left = [free - count * line.get(key, 0) for line, free in zip(lines, left, strict=True)]
    return counts


class _SurgeTime:
    """A quota's record, and what becomes of it."""

    def __init__(self, stored: SurgeRecord | None, seconds: int, used_by_team: int, now: int) -> None:
        self._stored, self._seconds, self._now = stored, seconds, now
        self._used = max(stored.used_at(now) if stored else 0, used_by_team)
        self.is_on = stored is not None and stored.phase is not SurgePhase.RESTING

    def has_time_for(self, rollout: Rollout) -> bool:
        stored, left = self._stored, self._seconds - self._used
        if stored and stored.uid == rollout.meta.uid:
            return left > 0 and not stored.has_run_out(self._seconds, self._now)
        return left >= max(self._seconds // REST, 1)

    def record(self, rollout: Rollout | None, is_over: bool) -> SurgeRecord | None:
        stored, now = self._stored, self._now
        if rollout:
            new = SurgeRecord(now, SurgePhase.OPEN, self._used, rollout.meta.name, rollout.meta.uid)
        elif stored and self.is_on:
            new = replace(stored, at=now, phase=SurgePhase.RESTING, used=min(self._used, self._seconds))
        else:
            is_forgotten = not stored or not (stored.used_at(now) or stored.has_run_out(self._seconds, now))
            return None if is_forgotten else stored
        if stored is None:
            return new
        lease = min(self._seconds - stored.used, LEASE_SECONDS)
        if is_over:
            # If its place has lapsed unseen, nobody knows since when it has been used.
            unseen = now - stored.at if stored.phase is SurgePhase.OPEN and now > stored.at + lease else 0
            new = replace(new, phase=SurgePhase.RUNNING, used=self._used + unseen)
        can_last_longer = not is_over or self._seconds - stored.used > LEASE_SECONDS
        is_due = rollout is not None and can_last_longer and now - stored.at >= lease / 2
        # So that all who watch the quota hear that surge has become an excess.
        is_due |= is_over and stored.used < self._seconds <= new.used
        return new if is_due or (new.phase, new.uid) != (stored.phase, stored.uid) else stored
