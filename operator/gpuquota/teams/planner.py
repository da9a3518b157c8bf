"""One leader's decisions for one team: what to write next, what the quotas should say, and when to retry."""

from collections.abc import Collection, Sequence

from gpuquota.budget.amounts import Units, fits
from gpuquota.budget.annotations import Notice
from gpuquota.budget.limits import PolicyLimits
from gpuquota.budget.weights import Weights
from gpuquota.model.share import Share
from gpuquota.teams.lending import Layout, Member, Terms, lay_out
from gpuquota.teams.transfers import AllowanceMover, Holding, Move
from gpuquota.teams.waits import Wait

_FIRST_RETRY, _LONGEST_RETRY = 2.0, 8.0
# A team that hovers at its budget would otherwise rewrite every quota's notice with every pod.
_NOTICE_DELAY = 1.0


def terms_in_units(limits: PolicyLimits, weights: Weights) -> Terms:
    amounts = (limits.team, limits.ceiling, limits.guarantee, 1)
    return Terms(*(weights.in_units(Share.of(amount or 0)) for amount in amounts))


class TeamPlanner:
    layout: Layout  # from the latest decision

    def __init__(self, identity: str) -> None:
        self.mover = AllowanceMover(identity)
        self.stuck_until: dict[str, float] = {}  # namespaces whose quota cannot be written for now
        self.notices: dict[str, Notice] = {}
        self._retry_pauses: dict[str, float] = {}
        self._spent = False
        self._notice_changes_at: float | None = None

    @property
    def look_again_at(self) -> float | None:
        return min(filter(None, (self._notice_changes_at, *self.stuck_until.values())), default=None)

    def decide(
        self,
        limits: PolicyLimits,
        weights: Weights,
        allowed: Collection[Share],
        holdings: Sequence[Holding],
        missing: Collection[str],
        waits: Sequence[Wait],
        now: float,
    ) -> list[Move]:
        """`allowed` are the shares of the keys that pods may ask for. `waits` are in the queue's order."""
        terms = terms_in_units(limits, weights)

        def aim(members: list[Member]) -> dict[str, Units]:
            self.layout = lay_out(terms, members, [wait.demand(weights) for wait in waits])
            return self.layout.allowances

        self.stuck_until = {name: until for name, until in self.stuck_until.items() if until > now}
        moves = self.mover.decide(terms.budget, holdings, missing, aim, self.stuck_until)
        for index, wait in enumerate(waits):
            wait.held_up = index in self.layout.waiting
        self._follow_spending(
            not any(fits(weights.in_units(each), self.layout.free) for each in allowed), now
        )
        assert limits.team is not None and limits.ceiling is not None
        either = [Notice(limits.team, limits.ceiling, spent) for spent in (False, True)]
        held_up = {wait.namespace for wait in waits if wait.held_up}
        names = (*(each.namespace for each in holdings), *missing)
        self.notices = {name: either[self._spent or name in held_up] for name in names}
        return moves

    def written(self, move: Move) -> None:
        self._retry_pauses.pop(move.namespace, None)

    def failed(self, move: Move, may_have_landed: bool, now: float) -> None:
        if may_have_landed and move.kind in ("give", "create"):
            self.mover.start_new_epoch()
        pause = self._retry_pauses.get(move.namespace, _FIRST_RETRY)
        self._retry_pauses[move.namespace] = min(2 * pause, _LONGEST_RETRY)
        self.stuck_until[move.namespace] = now + pause

    def _follow_spending(self, spent: bool, now: float) -> None:
        due = self._notice_changes_at or now + _NOTICE_DELAY
        if now >= due:
            self._spent = spent
        self._notice_changes_at = None if spent == self._spent else due
