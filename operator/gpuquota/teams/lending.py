"""Where a team's allowance should be. Moving it there safely is transfers.py's job."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from gpuquota.budget.amounts import Units, beyond, fits, how_many, lower, plus, times

_CROWD = 4  # namespaces for each free GPU


@dataclass(frozen=True, slots=True)
class Terms:
    """A policy's figures, in the units of its weights."""

    budget: Units
    ceiling: Units
    guarantee: Units
    gpu: Units


@dataclass(frozen=True, slots=True)
class Member:
    namespace: str
    allowance: Units
    use: Units
    leaving: bool = False  # it keeps what it uses, and gets nothing more


@dataclass(frozen=True, slots=True)
class Demand:
    """A workload that was refused and still lacks pods."""

    namespace: str
    each: Units
    count: int = 1


@dataclass(frozen=True, slots=True)
class Layout:
    allowances: dict[str, Units]
    waiting: frozenset[int]  # indexes of the demands for which the team has no room
    free: Units  # neither used nor guaranteed
    unguaranteed: int  # members that lack some of their guarantee


def lay_out(terms: Terms, members: Sequence[Member], demands: Sequence[Demand]) -> Layout:
    """Use comes first, then guarantees, then `demands` in order, then headroom."""
    plan = _Plan(terms, members)
    unguaranteed = plan.guarantee()
    free = plan.pool
    waiting = plan.serve(demands)
    plan.spread()
    allowances = {name: lower(amount, terms.ceiling) for name, amount in plan.given.items()}
    return Layout(allowances, waiting, free, unguaranteed)


class _Plan:
    def __init__(self, terms: Terms, members: Sequence[Member]) -> None:
        self.terms = terms
        self.staying = [member for member in members if not member.leaving]
        self.spoken_for = {member.namespace: member.use for member in members}  # in use, or about to be
        self.given = dict(self.spoken_for)
        self.guaranteed: set[str] = set()
        self.pool = reduce(beyond, self.given.values(), terms.budget)

    def raise_to(self, namespace: str, level: Units) -> None:
        """As far as the pool and the ceiling allow."""
        extra = lower(beyond(lower(level, self.terms.ceiling), self.given[namespace]), self.pool)
        self.given[namespace] = plus(self.given[namespace], extra)
        self.pool = beyond(self.pool, extra)

    def guarantee(self) -> int:
        guarantee = self.terms.guarantee
        if not any(guarantee):
            return 0
        # If not all fit, whole guarantees for some are of more use than crumbs for all.
        holders_first = sorted(
            self.staying, key=lambda each: (not fits(guarantee, each.allowance), each.namespace)
        )
        chosen = holders_first[: how_many(guarantee, self.terms.budget)]
        self.guaranteed = {member.namespace for member in chosen}
        for member in chosen:
            kept = beyond(lower(member.allowance, guarantee), member.use)
            self.given[member.namespace] = plus(member.use, kept)
            self.pool = beyond(self.pool, kept)
        for member in chosen:
            self.raise_to(member.namespace, guarantee)
        return sum(not fits(guarantee, self.given[member.namespace]) for member in self.staying)

    def serve(self, demands: Sequence[Demand]) -> frozenset[int]:
        """One pod each, in order; then the rest of their pods, evenly."""
        staying = {member.namespace for member in self.staying}
        waiting, more = set(), []
        for index, demand in enumerate(demands):
            name = demand.namespace
            if name not in staying or not any(demand.each):
                continue
            level = plus(self.spoken_for[name], demand.each)
            if not fits(level, self.terms.ceiling) and self.terms.ceiling != self.terms.budget:
                continue
            if self._grant(demand, 1):
                more.append(demand)
                continue
            waiting.add(index)
            others = times(self.terms.guarantee, len(self.guaranteed - {name}))
            # Hold back what is free, in nobody's quota, or small requests would take it for ever.
            if fits(demand.each, lower(self.terms.ceiling, beyond(self.terms.budget, others))):
                self.pool = beyond(self.pool, beyond(level, self.given[name]))
        left = [demand.count - 1 for demand in more]
        for evenly in (True, False):
            for index, demand in enumerate(more):
                left[index] -= self._grant(demand, left[index], len(more) - index if evenly else 1)
        return frozenset(waiting)

    def _grant(self, demand: Demand, pods: int, sharers: int = 1) -> int:
        name = demand.namespace
        reach = lower(plus(self.given[name], times(self.pool, 1, sharers)), self.terms.ceiling)
        pods = min(pods, how_many(demand.each, beyond(reach, self.spoken_for[name])))
        self.spoken_for[name] = plus(self.spoken_for[name], times(demand.each, pods))
        self.raise_to(name, self.spoken_for[name])
        return pods

    def spread(self) -> None:
        """Headroom, so that most requests pass at once, bare pods too. It moves only to where it is short."""
        gpu = self.terms.gpu
        room = {
            each.namespace: beyond(each.allowance, self.spoken_for[each.namespace]) for each in self.staying
        }
        order = sorted(
            self.staying,
            key=lambda each: (not any(each.use), beyond(gpu, room[each.namespace]), each.namespace),
        )
        # While a refused workload waits for its allowance, every other write would only delay it.
        in_a_hurry = any(
            each.use != self.spoken_for[each.namespace]
            and not fits(self.spoken_for[each.namespace], each.allowance)
            for each in self.staying
        )
        crowded = len(order) > _CROWD * how_many(gpu, self.pool)
        if order and not in_a_hurry:
            self._top_up(order, room, crowded)
        # Those with most to spare come last, so what must be taken is taken from the fewest.
        for member in sorted(order, key=lambda each: room[each.namespace]):
            self.raise_to(member.namespace, member.allowance)
        for step in (self.terms.budget,) if crowded else (gpu, self.terms.budget):
            for member in order if any(self.pool) and not in_a_hurry else ():
                self.raise_to(member.namespace, plus(self.given[member.namespace], step))

    def _top_up(self, order: Sequence[Member], room: dict[str, Units], crowded: bool) -> None:
        gpu, free = self.terms.gpu, self.pool
        fair = max(1, how_many(gpu, free) // len(order))
        full, enough = times(gpu, fair), times(gpu, (fair + 1) // 2)
        for member in order:
            has = room[member.namespace]
            # Most idle namespaces get none anyway, and half in one piece serves a large request in one move.
            if crowded and not any(member.use + has) and fits(times(self.pool, 2), free):
                continue
            wanted = lower(has, full) if fits(enough, has) else full
            self.raise_to(member.namespace, plus(self.spoken_for[member.namespace], wanted))
