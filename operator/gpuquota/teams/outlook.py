"""A team's allowances after its budget next changes. They are written ahead of time, as schedules.

The rule of transfers.py holds for every moment to come: an allowance is lowered before another is raised,
and only what no quota holds at that moment is given. A move of today's allowance leaves those moments alone.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce

from gpuquota.budget.amounts import Units, beyond, fits, lower, plus, times
from gpuquota.budget.annotations import QuotaRules
from gpuquota.budget.schedule import ALREADY, Basis, Schedule, Step, begun
from gpuquota.budget.timeline import BudgetStage, BudgetStages, stage_at
from gpuquota.budget.weights import Weights
from gpuquota.teams.lending import Member, Terms, lay_out
from gpuquota.teams.planner import terms_in_units
from gpuquota.teams.transfers import Holding, Move


class Outlook:
    """For one decision. `stored` has each quota's rules as they are now, with only the steps still to come."""

    def __init__(
        self,
        stages: BudgetStages,
        weights: Weights,
        holdings: Sequence[Holding],
        stored: Mapping[str, QuotaRules],
    ) -> None:
        self._now, self._weights, self._stored = stages[0], weights, stored
        self._holdings = {each.namespace: each for each in holdings}
        starts = {step.start for rules in stored.values() for step in rules.schedule}
        self._moments = sorted(starts.union(each.start for each in stages) - {ALREADY})
        self._stages = [stage_at(stages, moment) for moment in self._moments]
        self._terms = {each.start: terms_in_units(each.limits, weights) for each in stages}
        self._nothing = times(weights.units, 0)
        self._held = {name: self._read(name) for name in self._holdings}  # at each of the moments
        self._next = dict(self._held)
        self.is_settled = False

    def amend(self, moves: list[Move], stuck: Collection[str], may_give: bool) -> list[Move]:
        """Today's moves come first, unless the allowances would otherwise pass the budget at some time."""
        budget = self._terms[ALREADY].budget
        today = {name: each.allowance for name, each in self._holdings.items()}
        is_urgent = not fits(self._sum(today.values()), budget) or not all(
            fits(self._sum(each[index] for each in self._held.values()), self._terms[stage.start].budget)
            for index, stage in enumerate(self._stages)
        )
        if moves and not is_urgent:
            return moves
        today |= {each.namespace: each.allowance for each in moves if each.namespace in today}
        today = _within(self._terms[ALREADY], today)
        wanted, writable = self._wanted(today), [name for name in self._held if name not in stuck]
        for name in writable:
            self._next[name] = list(map(lower, self._held[name], wanted[name]))
        by_name = {each.namespace: each for each in moves}
        for name in writable:
            if name in by_name:
                by_name[name] = Move(by_name[name].kind, name, today[name])
            elif today[name] != self._holdings[name].allowance or self._differs(name):
                by_name[name] = Move("take", name, today[name])
        if by_name or not may_give:
            return list(by_name.values())
        gives = [Move("give", name, today[name]) for name in self._raise(wanted, writable)]
        self.is_settled = not gives
        return gives

    def schedule(self, namespace: str, allowance: Units) -> Schedule:
        """What to write with a move."""
        steps = [self._step(ALREADY, allowance, self._now, namespace)]
        amounts = self._next.get(namespace) or [self._nothing] * len(self._moments)
        for moment, amount, stage in zip(self._moments, amounts, self._stages, strict=True):
            step, last = self._step(moment, amount, stage, namespace), steps[-1]
            if (step.limit, step.basis, step.team) != (last.limit, last.basis, last.team):
                steps.append(step)
        return tuple(steps if self._now.basis == Basis.HOURS_SPENT else steps[1:])

    def _step(self, start: int, amount: Units, stage: BudgetStage, namespace: str) -> Step:
        team, ceiling = stage.limits.team, stage.limits.of(namespace).ceiling
        return Step(start, amount, stage.basis, None if team is None or ceiling is None else (team, ceiling))

    def _differs(self, name: str) -> bool:
        """As texts, in which a team's budget is rounded."""
        schedules = (self.schedule(name, self._holdings[name].allowance), self._stored[name].schedule)
        wanted, stored = (QuotaRules(schedule=each).as_annotations() for each in schedules)
        return wanted != stored

    def _read(self, name: str) -> list[Units]:
        """In today's units."""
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
        layouts: dict[int, Mapping[str, Units]] = {}
        for index, stage in enumerate(self._stages):
            terms = self._terms[stage.start]
            if terms == self._terms[ALREADY]:
                layouts[stage.start] = today
            elif stage.start not in layouts:
                members = [
                    Member(name, self._held[name][index], each.use or each.held, each.leaving or not each.use)
                    for name, each in self._holdings.items()
                ]
                layouts[stage.start] = _within(terms, lay_out(terms, members, ()).allowances)
        return {name: [layouts[stage.start][name] for stage in self._stages] for name in self._held}

    def _raise(self, wanted: Mapping[str, Sequence[Units]], writable: Sequence[str]) -> list[str]:
        for index, stage in enumerate(self._stages):
            held = self._sum(each[index] for each in self._held.values())
            free = beyond(self._terms[stage.start].budget, held)
            for name in writable:
                extra = lower(beyond(wanted[name][index], self._held[name][index]), free)
                self._next[name][index], free = plus(self._held[name][index], extra), beyond(free, extra)
        return [name for name in writable if self._next[name] != self._held[name]]


def _within(terms: Terms, amounts: Mapping[str, Units]) -> dict[str, Units]:
    """Use may be above a budget that has fallen. The allowances may not, and guarantees are cut last."""
    kept, left = {name: times(terms.budget, 0) for name in sorted(amounts)}, terms.budget
    for guarantees_only in (True, False):
        for name, so_far in kept.items():
            level = lower(amounts[name], terms.guarantee_of(name)) if guarantees_only else amounts[name]
            extra = lower(beyond(level, so_far), left)
            kept[name], left = plus(so_far, extra), beyond(left, extra)
    return kept
