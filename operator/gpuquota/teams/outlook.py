"""A team's allowances after its budget next changes. They are written ahead of time, as schedules.

The rule of transfers.py holds for every moment to come: an allowance is lowered before another is raised,
and only what no quota holds at that moment is given. A move of today's allowance leaves those moments alone.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce

from gpuquota.budget.amounts import Units, beyond, fits, lower, plus, times
from gpuquota.budget.annotations import QuotaRules
from gpuquota.budget.schedule import (
    ALWAYS_IN_FORCE,
    Basis,
    BudgetStage,
    BudgetStages,
    Schedule,
    Step,
    begun,
    stage_at,
)
from gpuquota.budget.weights import Weights
from gpuquota.teams.granted import OnTop, on_top
from gpuquota.teams.lending import Member, Terms, lay_out
from gpuquota.teams.planner import terms_in_units
from gpuquota.teams.transfers import Holding, Move

_MOST_AT_ONCE = 64  # so that a move of today's allowance never waits for long


class Outlook:
    """For one decision. `stored` has each quota's rules as they are now, with only the steps still to come."""

    def __init__(
        self,
        stages: BudgetStages,
        weights: Weights,
        holdings: Sequence[Holding],
        stored: Mapping[str, QuotaRules],
        grants: Mapping[str, OnTop],
    ) -> None:
        self._now, self._weights, self._stored = stages[0], weights, stored
        self._holdings = {each.namespace: each for each in holdings}
        starts = {step.start for rules in stored.values() for step in rules.schedule}
        self._moments = sorted(starts.union(each.start for each in stages) - {ALWAYS_IN_FORCE})
        self._stages = [stage_at(stages, moment) for moment in self._moments]
        self._terms = {
            each.start: terms_in_units(each.limits, weights, on_top(each.limits, weights, holdings, grants))
            for each in stages
        }
        self._nothing = times(weights.units, 0)
        self._next: dict[str, list[Units]] = {}  # where that differs from what is stored
        self.is_reviewed = False  # nothing is left to do but the moves that `amend` returned

    @cached_property
    def _held(self) -> dict[str, list[Units]]:
        """Each namespace's allowance at each of the moments."""
        return {name: self._read(name) for name in self._holdings}

    def amend(self, moves: list[Move], stuck: Collection[str], may_give: bool) -> list[Move]:
        """Today's moves come first, unless the allowances would otherwise pass the budget at some time."""
        today = {name: each.allowance for name, each in self._holdings.items()}
        budgets = [self._terms[stage.start].budget for stage in self._stages]
        totals = [self._sum(each[index] for each in self._held.values()) for index in range(len(budgets))]
        is_urgent = not (
            fits(self._sum(today.values()), self._terms[ALWAYS_IN_FORCE].budget)
            and all(map(fits, totals, budgets))
        )
        if moves and not is_urgent:
            return moves
        today |= {each.namespace: each.allowance for each in moves if each.namespace in today}
        today = _within(self._terms[ALWAYS_IN_FORCE], today)
        # What is lowered here is free only once it has been written, so it is given by a later decision.
        free = list(map(beyond, budgets, totals)) if may_give and not is_urgent else []
        by_name, wanted = {each.namespace: each for each in moves}, self._wanted(today)
        for name in (name for name in self._held if name not in stuck):
            if len(by_name) >= _MOST_AT_ONCE and not is_urgent:
                return list(by_name.values())
            rises = self._approach(name, wanted[name], free)
            if name in by_name:
                by_name[name] = replace(by_name[name], allowance=today[name])
            elif today[name] != self._holdings[name].allowance or self._differs(name):
                by_name[name] = Move("give" if rises else "take", name, today[name])
        self.is_reviewed = may_give and not is_urgent
        return list(by_name.values())

    def _approach(self, name: str, wanted: list[Units], free: list[Units]) -> bool:
        """Lowers to what is wanted, and raises as far as is free. True if anything rises."""
        held = self._held[name]
        if wanted == held:
            return False
        amounts = self._next[name] = list(map(lower, held, wanted))
        extras = list(map(lower, map(beyond, wanted, held), free))
        for index, extra in enumerate(extras):
            amounts[index], free[index] = plus(amounts[index], extra), beyond(free[index], extra)
        return any(map(any, extras))

    def schedule(self, namespace: str, allowance: Units) -> Schedule:
        """What to write with a move."""
        steps = [self._step(ALWAYS_IN_FORCE, allowance, self._now, namespace)]
        amounts = self._next.get(namespace) or self._read(namespace)
        for moment, amount, stage in zip(self._moments, amounts, self._stages, strict=True):
            step, last = self._step(moment, amount, stage, namespace), steps[-1]
            if (step.limit, step.basis, step.team) != (last.limit, last.basis, last.team):
                steps.append(step)
        return tuple(steps if self._now.basis == Basis.HOURS_SPENT else steps[1:])

    def _step(self, start: int, amount: Units, stage: BudgetStage, namespace: str) -> Step:
        team, ceiling = stage.limits.team, stage.limits.of(namespace).ceiling
        return Step(start, amount, stage.basis, None if team is None or ceiling is None else (team, ceiling))

    def _differs(self, name: str) -> bool:
        wanted, stored = self.schedule(name, self._holdings[name].allowance), self._stored[name].schedule
        # As texts too, in which a team's budget is rounded.
        return (
            wanted != stored
            and QuotaRules(schedule=wanted).as_annotations() != QuotaRules(schedule=stored).as_annotations()
        )

    def _read(self, name: str) -> list[Units]:
        """In today's units."""
        if name not in self._holdings:
            return [self._nothing] * len(self._moments)
        rules, allowance = self._stored[name], self._holdings[name].allowance
        if rules.budget is None:
            return [allowance] * len(self._moments)
        theirs, steps = rules.budget.weights, (begun(rules.schedule, each) for each in self._moments)
        if theirs.units == self._weights.units:
            return [step.limit if step else allowance for step in steps]
        return [self._weights.in_units(theirs.in_gpus(step.limit)) if step else allowance for step in steps]

    def _sum(self, amounts: Iterable[Units]) -> Units:
        return reduce(plus, amounts, self._nothing)

    def _wanted(self, today: Mapping[str, Units]) -> dict[str, list[Units]]:
        """Under other limits, the same layout as today's would be, with nobody waiting."""
        seen, layouts, columns = [self._terms[ALWAYS_IN_FORCE]], [today], []
        for index, stage in enumerate(self._stages):
            if (terms := self._terms[stage.start]) not in seen:
                members = [
                    Member(name, self._held[name][index], each.use or each.held, each.leaving or not each.use)
                    for name, each in self._holdings.items()
                ]
                seen.append(terms)
                layouts.append(_within(terms, lay_out(terms, members, ()).allowances))
            columns.append(layouts[seen.index(terms)])
        return {name: [each[name] for each in columns] for name in self._held}


def _within(terms: Terms, amounts: Mapping[str, Units]) -> dict[str, Units]:
    """Use may be above a budget that has fallen. The allowances may not, and guarantees are cut last."""
    if fits(reduce(plus, amounts.values(), times(terms.budget, 0)), terms.budget):
        return dict(amounts)
    kept, left = {name: times(terms.budget, 0) for name in sorted(amounts)}, terms.budget
    for guarantees_only in (True, False):
        for name, so_far in kept.items():
            level = lower(amounts[name], terms.guarantee_of(name)) if guarantees_only else amounts[name]
            extra = lower(beyond(level, so_far), left)
            kept[name], left = plus(so_far, extra), beyond(left, extra)
    return kept
