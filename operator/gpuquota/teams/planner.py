"""One leader's decisions for one team: what to write next, what the quotas should say, and when to retry."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import cache, reduce

from gpuquota.budget.amounts import Units, fits, higher, plus, times
from gpuquota.budget.annotations import TeamBudgetHint
from gpuquota.budget.limits import PolicyLimits
from gpuquota.budget.weights import Weights
from gpuquota.model.share import Share
from gpuquota.teams.granted import OnTop, on_top
from gpuquota.teams.lending import Layout, Member, Terms, lay_out
from gpuquota.teams.transfers import AllowanceMover, Holding, Move
from gpuquota.teams.waits import Wait

_FIRST_RETRY, _LONGEST_RETRY = 2.0, 8.0
# A team that hovers at its budget would otherwise rewrite every quota's notice with every pod.
_NOTICE_DELAY = 1.0
# New quotas are counted one after another. What was spread to the first would have to move again.
_COUNT_DELAY = 2.0


def terms_in_units(
    limits: PolicyLimits, weights: Weights, grants: Mapping[str, OnTop] | None = None
) -> Terms:
    @cache  # hundreds of members have a few amounts between them
    def units(gpus: Fraction | int | None) -> Units:
        return weights.in_units(Share.of(gpus or 0))

    ceilings = {name: units(each.ceiling) for name, each in limits.members.items()}
    guarantees = {name: units(each.guarantee) for name, each in limits.members.items()}
    usual = (units(limits.team), units(limits.ceiling), units(limits.guarantee), units(1))
    granted = {name: units(each.gpus) for name, each in (grants or {}).items()}
    before = {name: weights.in_units(each.before) for name, each in (grants or {}).items()}
    return Terms(*usual, ceilings, guarantees, granted, before)


def _notice(budget: Fraction | None, ceiling: Fraction | None, spent: bool) -> TeamBudgetHint:
    assert budget is not None and ceiling is not None
    return TeamBudgetHint(budget, ceiling, spent)


def _rival_gangs(waits: Sequence[Wait], weights: Weights, terms: Terms, members: Iterable[str]) -> list[Wait]:
    """Under Optimistic, whoever tries first gets what is free. Only gangs that could block each other queue."""
    gangs = [wait for wait in waits if wait.gang]
    if len(gangs) < 2:
        return []
    needs = dict.fromkeys((*members, *(wait.namespace for wait in gangs)), times(terms.budget, 0))
    for each in (wait.demand(weights) for wait in gangs):
        needs[each.namespace] = plus(needs[each.namespace], times(each.each, each.running + each.count))
    together = reduce(plus, (higher(need, terms.guarantee_of(name)) for name, need in needs.items()))
    return [] if fits(together, terms.budget) else gangs


class TeamPlanner:
    layout: Layout  # from the latest decision

    def __init__(self, identity: str) -> None:
        self.optimistic = False
        self.mover = AllowanceMover(identity)
        self.stuck_until: dict[str, float] = {}  # namespaces whose quota cannot be written for now
        self.grants: dict[str, OnTop] = {}
        self.notices: dict[str, TeamBudgetHint] = {}
        self._retry_pauses: dict[str, float] = {}
        self._spent = False
        self._notice_changes_at: float | None = None
        self._uncounted: frozenset[str] = frozenset()
        self._uncounted_since = self._estimate_at = 0.0

    @property
    def look_again_at(self) -> float | None:
        moments = (self._notice_changes_at, self._estimate_at, *self.stuck_until.values())
        return min(filter(None, moments), default=None)

    def decide(
        self,
        limits: PolicyLimits,
        weights: Weights,
        allowed: Collection[Share],
        holdings: Sequence[Holding],
        missing: Collection[str],
        waits: Sequence[Wait],
        now: float,
        might_hold: Callable[[str], Units | None] = lambda _namespace: None,
    ) -> list[Move]:
        """`allowed` are the shares of the keys that pods may ask for. `waits` are in the queue's order."""
        self.grants = on_top(limits, weights, holdings, self.grants)
        terms = terms_in_units(limits, weights, self.grants)
        names = (*(each.namespace for each in holdings), *missing)
        if self.optimistic:
            waits = _rival_gangs(waits, weights, terms, names)

        def aim(members: list[Member]) -> dict[str, Units]:
            self.layout = lay_out(terms, members, [wait.demand(weights) for wait in waits])
            return self.layout.allowances

        self.stuck_until = {name: until for name, until in self.stuck_until.items() if until > now}
        is_overdue = self._follow_counting(holdings, missing, now) or bool(waits)

        def set_aside(namespace: str) -> Units | None:
            most = might_hold(namespace) if is_overdue else None
            return most and higher(most, terms.guarantee_of(namespace))

        moves = self.mover.decide(terms.budget, holdings, missing, aim, self.stuck_until, set_aside)
        for index, wait in enumerate(waits):
            wait.follow(index in self.layout.waiting, index in self.layout.gathering)
        self._follow_spending(
            not any(fits(weights.in_units(each), self.layout.free) for each in allowed), now
        )
        spent = self._spent or self.optimistic  # what passes an offer passes all that is free
        held_up = {wait.namespace for wait in waits if wait.held_up}
        self.notices = {
            name: _notice(limits.team, limits.of(name).ceiling, spent or name in held_up) for name in names
        }
        return moves

    def written(self, move: Move) -> None:
        self._retry_pauses.pop(move.namespace, None)

    def failed(self, move: Move, may_have_landed: bool, now: float) -> None:
        if may_have_landed and move.kind in ("give", "create"):
            self.mover.start_new_epoch()
        pause = self._retry_pauses.get(move.namespace, _FIRST_RETRY)
        self._retry_pauses[move.namespace] = min(2 * pause, _LONGEST_RETRY)
        self.stuck_until[move.namespace] = now + pause

    def _follow_counting(self, holdings: Sequence[Holding], missing: Collection[str], now: float) -> bool:
        """Whether Kubernetes has stopped getting on with the quotas that it has yet to count."""
        uncounted = frozenset((*missing, *(each.namespace for each in holdings if each.use is None)))
        if uncounted != self._uncounted:
            self._uncounted, self._uncounted_since = uncounted, now
        self._estimate_at = now + _COUNT_DELAY if uncounted else 0.0
        return now - self._uncounted_since >= _COUNT_DELAY

    def _follow_spending(self, spent: bool, now: float) -> None:
        due = self._notice_changes_at or now + _NOTICE_DELAY
        if now >= due:
            self._spent = spent
        self._notice_changes_at = None if spent == self._spent else due
