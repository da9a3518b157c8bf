"""sharing: Optimistic. Each namespace is offered all that the team has free, on top of its allowance.

The allowances still add up to no more than the budget. An offer is a step of the quota's schedule, followed
by one back to the allowance, so it runs out by the API server's clock unless the operator renews it.
"""

from collections.abc import Collection, Mapping, Sequence

from gpuquota.budget.amounts import Units, fits, higher, lower
from gpuquota.budget.schedule import ALWAYS_IN_FORCE, Basis, Schedule, Step
from gpuquota.teams.transfers import Holding, Move

LONGEST_OFFER = 240  # seconds
_RENEWAL = 60  # an offer ends on a whole minute, and is renewed while this much of it is left


class TeamOffers:
    """For one decision. `stored` has the schedule of each quota that has, or had, an offer."""

    def __init__(
        self, wanted: Mapping[str, Units], stored: Mapping[str, Schedule], may_raise: bool, now: float
    ) -> None:
        self._stored, self._now = stored, now
        self._wanted = dict(wanted)
        if not may_raise:
            self._wanted = {
                name: lower(wanted[name], limit) for name in wanted if (limit := self._limit(name))
            }

    @property
    def renew_at(self) -> float | None:
        ends = (end for name in self._stored if (end := self._end(name)))
        return min((end - _RENEWAL for end in ends if end - _RENEWAL > self._now), default=None)

    def amend(self, moves: list[Move], holdings: Sequence[Holding], stuck: Collection[str]) -> list[Move]:
        """Every move carries its quota's offer. This adds one for each other quota whose offer is out of date."""
        moving = {each.namespace for each in moves}
        more = [
            Move("fence", each.namespace, each.allowance)
            for each in holdings
            if each.namespace not in moving and each.namespace not in stuck and self._is_out_of_date(each)
        ]
        # Until an offer has shrunk, the team can pass its budget, so those writes go first.
        return sorted([*moves, *more], key=lambda each: not self._shrinks(each))

    def schedule(self, namespace: str, allowance: Units, later: Schedule) -> Schedule:
        """`later` is the schedule that the quota would have without an offer."""
        if (offer := self._offer(namespace, allowance)) is None:
            return later
        end = int(self._now) // _RENEWAL * _RENEWAL + LONGEST_OFFER
        fallback = () if later and later[0].start <= end else (Step(end, allowance, Basis.FALLBACK),)
        return (Step(ALWAYS_IN_FORCE, offer, Basis.OFFER), *fallback, *later)

    def _offer(self, namespace: str, allowance: Units) -> Units | None:
        offer = self._wanted.get(namespace)
        return None if offer is None or fits(offer, allowance) else higher(offer, allowance)

    def _limit(self, namespace: str) -> Units | None:
        """Of the offer that is in force."""
        steps = self._stored.get(namespace, ())
        return steps[0].limit if len(steps) > 1 and steps[1].start > self._now else None

    def _end(self, namespace: str) -> int | None:
        return next((each.start for each in self._stored[namespace] if each.basis == Basis.FALLBACK), None)

    def _is_out_of_date(self, holding: Holding) -> bool:
        name, offer = holding.namespace, self._offer(holding.namespace, holding.allowance)
        if offer is None or name not in self._stored:
            return offer is not None or name in self._stored
        end = self._end(name)
        return offer != self._limit(name) or (end is not None and end - _RENEWAL <= self._now)

    def _shrinks(self, move: Move) -> bool:
        limit = self._limit(move.namespace)
        return limit is not None and not fits(
            limit, self._offer(move.namespace, move.allowance) or move.allowance
        )
