"""The rules that keep a team's allowances within its budget. docs/internals/safety.md has the argument.

Every write is conditional on the resourceVersion of the holding that it was decided from.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

from gpuquota.budget.amounts import Units, beyond, fits, higher, lower, plus, times
from gpuquota.budget.annotations import NO_EPOCH, Epoch
from gpuquota.teams.lending import Member


@dataclass(frozen=True, slots=True)
class Holding:
    """One namespace's quota, as last read, in the units of today's weights."""

    namespace: str
    allowance: Units
    use: Units | None  # without surge; None until Kubernetes has counted every key
    term: Epoch  # named after the annotation that holds it
    current: bool = True  # it has today's keys and weights
    leaving: bool = False
    at_most: Units | None = None  # while `use` is None: the most that it can come to hold, if that is known
    kept: Units | None = None  # in places

    @property
    def held(self) -> Units:
        return higher(self.allowance, self.use or self.at_most or self.allowance)


@dataclass(frozen=True, slots=True)
class Move:
    """Write this allowance, with today's weights and the leader's epoch."""

    kind: Literal["create", "fence", "take", "give"]
    namespace: str
    allowance: Units


class AllowanceMover:
    """One leader's moves for one team. It starts from nothing but what the quotas say."""

    def __init__(self, identity: str) -> None:
        self._identity = identity
        self.epoch = NO_EPOCH
        self._listed = False
        self.needs_listing = False
        self.knows_what_is_free = False  # as of the latest decision

    @property
    def may_give(self) -> bool:
        """As of the latest decision: every quota has this leader's epoch."""
        return self._listed

    def start_new_epoch(self) -> None:
        """A write got no answer and may yet land. A new epoch's fence makes sure that it cannot."""
        self.epoch = (self.epoch[0] + 1, self._identity)
        self._listed = False

    def listed(self, epochs: Collection[Epoch]) -> None:
        """The epochs of all the team's quotas, from a consistent list that began after the last write."""
        self._listed = all(epoch == self.epoch for epoch in epochs)

    def decide(
        self,
        budget: Units,
        holdings: Sequence[Holding],
        missing: Collection[str],
        aim: Callable[[list[Member]], Mapping[str, Units]],
        stuck: Collection[str] = (),
        might_hold: Callable[[str], Units | None] = lambda _namespace: None,
    ) -> list[Move]:
        """The next moves, which may be written in any order.

        `stuck` quotas cannot be written for now. `might_hold` is asked about a namespace whose use is not
        counted; nothing is given while it does not know.
        """
        newest = max((each.term for each in holdings), default=NO_EPOCH)
        if self.epoch == NO_EPOCH or newest > self.epoch:
            self.epoch = newest
            self.start_new_epoch()
        nothing = times(budget, 0)
        # A quota that cannot be created has no allowance. If it appears after all, it is fenced then.
        absent = [Holding(name, nothing, None, self.epoch) for name in missing if name in stuck]
        holdings = [
            each if each.use else replace(each, at_most=might_hold(each.namespace))
            for each in (*holdings, *absent)
        ]
        # What cannot be counted or written is taken to need all that it holds.
        fixed = {each.namespace for each in holdings if each.use is None or each.namespace in stuck}
        targets = aim(
            [
                Member(each.namespace, each.allowance, each.held, True)
                if each.namespace in fixed or each.use is None
                else Member(each.namespace, each.allowance, each.use, each.leaving, each.kept)
                for each in holdings
            ]
        )
        moves = [Move("create", namespace, nothing) for namespace in missing if namespace not in stuck]
        for each in holdings:
            kept = lower(each.allowance, targets[each.namespace])
            if each.term != self.epoch or not each.current:
                moves.append(Move("fence", each.namespace, kept))
            elif kept != each.allowance:
                moves.append(Move("take", each.namespace, kept))
        fenced = all(move.kind == "take" for move in moves)
        self._listed &= fenced
        self.needs_listing = fenced and not self._listed
        moves = [move for move in moves if move.namespace not in stuck]
        self.knows_what_is_free = self._listed and all(each.use or each.at_most for each in holdings)
        if moves or not self.knows_what_is_free:
            return moves
        return gives(budget, holdings, targets)


def gives(budget: Units, holdings: Sequence[Holding], targets: Mapping[str, Units]) -> list[Move]:
    """Raises that are safe whatever the targets are: only what no quota holds is given."""
    held = reduce(plus, (each.held for each in holdings), times(budget, 0))
    if not fits(held, budget):
        return []
    free = beyond(budget, held)
    moves = []
    for each in (each for each in holdings if each.use is not None):
        raised = higher(each.allowance, lower(targets[each.namespace], plus(each.held, free)))
        if raised != each.allowance:
            free = beyond(free, beyond(raised, each.held))
            moves.append(Move("give", each.namespace, raised))
    return moves
