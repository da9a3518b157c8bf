"""Where a team's allowance should be. Moving it there safely is transfers.py's job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    # Of the namespaces that have their own.
    ceilings: Mapping[str, Units] = field(default_factory=dict)
    guarantees: Mapping[str, Units] = field(default_factory=dict)

    def ceiling_of(self, namespace: str) -> Units:
        return self.ceilings.get(namespace, self.ceiling)

    def guarantee_of(self, namespace: str) -> Units:
        return self.guarantees.get(namespace, self.guarantee)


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
    running: int = 0  # the pods that it has already
    gang: bool = False  # its pods may be of no use until it has them all

    @property
    def held(self) -> Units:
        return times(self.each, self.running)


@dataclass(frozen=True, slots=True)
class Layout:
    allowances: dict[str, Units]
    waiting: frozenset[int]  # indexes of the demands for which the team has no room
    free: Units  # neither used nor guaranteed
    unguaranteed: int  # members that lack some of their guarantee
    offers: Mapping[str, Units] = field(default_factory=dict)  # what each could hold with all the headroom


def lay_out(terms: Terms, members: Sequence[Member], demands: Sequence[Demand]) -> Layout:
    """Use comes first, then guarantees, then `demands` in order, then headroom."""
    plan = _Plan(terms, members)
    unguaranteed = plan.guarantee()
    free = plan.pool
    waiting = plan.serve(demands)
    offers = {
        each.namespace: lower(plus(plan.given[each.namespace], plan.pool), terms.ceiling_of(each.namespace))
        for each in plan.staying
    }
    plan.spread()
    allowances = {name: lower(amount, terms.ceiling_of(name)) for name, amount in plan.given.items()}
    return Layout(allowances, waiting, free, unguaranteed, offers)


class Gangs:
    """Which gangs may have some of their pods, without any two then waiting for each other for ever."""

    def __init__(self, demands: Mapping[int, Demand], reach: Callable[[str], Units]) -> None:
        # For each, how much the others may hold while it can still get all of its pods.
        self._slack = {
            index: beyond(reach(each.namespace), whole)
            for index, each in demands.items()
            if fits(whole := times(each.each, each.running + each.count), reach(each.namespace))
        }
        self._demands = demands
        self._held = {index: demands[index].held for index in self._slack}  # by the incomplete ones
        self._one_is_filling = False
        # If none can be completed, an order helps nobody. Their pods may yet be of use one by one.
        if not any(map(self._can_be_completed, self._slack)):
            self._slack = {}

    def __contains__(self, index: int) -> bool:
        return index in self._slack

    def take_turn(self, index: int, has_room_for_all: bool) -> int:
        """How many more pods it may have. Call it in the queue's order: only the first in need gets a part."""
        demand = self._demands[index]
        if has_room_for_all:
            del self._held[index]
            return demand.count
        if self._one_is_filling or not self._can_be_completed(index):
            return 0
        self._one_is_filling = True
        return demand.count

    def _can_be_completed(self, index: int) -> bool:
        slack = self._slack[index]
        others = (held for other, held in self._held.items() if other != index)
        return fits(reduce(plus, others, times(slack, 0)), slack)


class _Plan:
    def __init__(self, terms: Terms, members: Sequence[Member]) -> None:
        self.terms = terms
        self.staying = [member for member in members if not member.leaving]
        self.spoken_for = {member.namespace: member.use for member in members}  # in use, or about to be
        self.given = dict(self.spoken_for)
        self.guaranteed: set[str] = set()
        self.unguaranteed = terms.budget
        self.pool = reduce(beyond, self.given.values(), terms.budget)

    def raise_to(self, namespace: str, level: Units) -> None:
        """As far as the pool and the ceiling allow."""
        level = lower(level, self.terms.ceiling_of(namespace))
        extra = lower(beyond(level, self.given[namespace]), self.pool)
        self.given[namespace] = plus(self.given[namespace], extra)
        self.pool = beyond(self.pool, extra)

    def guarantee(self) -> int:
        """Returns how many members lack some of theirs."""
        promised = [
            (member, amount)
            for member in self.staying
            if any(amount := self.terms.guarantee_of(member.namespace))
        ]
        # If not all fit, whole guarantees for some are of more use than crumbs for all.
        promised.sort(
            key=lambda each: (
                not fits(each[1], each[0].allowance),
                each[0].namespace not in self.terms.guarantees,
                each[0].namespace,
            )
        )
        for member, amount in promised:
            if fits(amount, self.unguaranteed):
                self.unguaranteed = beyond(self.unguaranteed, amount)
                self.guaranteed.add(member.namespace)
                kept = beyond(lower(member.allowance, amount), member.use)
                self.given[member.namespace] = plus(member.use, kept)
                self.pool = beyond(self.pool, kept)
        for member, amount in promised:
            if member.namespace in self.guaranteed:
                self.raise_to(member.namespace, amount)
        return sum(not fits(amount, self.given[member.namespace]) for member, amount in promised)

    def reach(self, namespace: str) -> Units:
        """The most that it could hold if its siblings were idle."""
        own = self.terms.guarantee_of(namespace) if namespace in self.guaranteed else None
        return lower(
            plus(self.unguaranteed, own) if own else self.unguaranteed, self.terms.ceiling_of(namespace)
        )

    def serve(self, demands: Sequence[Demand]) -> frozenset[int]:
        """In order, all of its pods for a gang and one pod for any other; then the rest of their pods, evenly."""
        uses = {member.namespace: member.use for member in self.staying}
        # Any pod can name a workload as its owner, and what a gang is said to hold keeps other gangs waiting.
        queue = {
            index: replace(each, running=min(each.running, how_many(each.each, uses[each.namespace])))
            for index, each in enumerate(demands)
            if each.namespace in uses and any(each.each)
        }
        gangs = Gangs({index: each for index, each in queue.items() if each.gang}, self.reach)
        waiting, more = set(), []
        for index, demand in queue.items():
            if self._is_at_its_ceiling(demand):
                continue
            wanted = gangs.take_turn(index, self._room(demand) >= demand.count) if index in gangs else 1
            if not wanted:
                # Its controller would take any headroom, and leave two gangs waiting for each other.
                self.staying = [each for each in self.staying if each.namespace != demand.namespace]
            granted = self._grant(demand, wanted)
            if not granted:
                waiting.add(index)
            elif index not in gangs:
                more.append(demand)
            if granted < wanted:
                self._hold_back(demand)
        left = [demand.count - 1 for demand in more]
        for evenly in (True, False):
            for index, demand in enumerate(more):
                left[index] -= self._grant(demand, left[index], len(more) - index if evenly else 1)
        return frozenset(waiting)

    def _hold_back(self, demand: Demand) -> None:
        """Keeps what is free in nobody's quota, or small requests would take it for ever."""
        name = demand.namespace
        if fits(plus(demand.held, demand.each), self.reach(name)) and not self._is_at_its_ceiling(demand):
            self.pool = beyond(self.pool, beyond(plus(self.spoken_for[name], demand.each), self.given[name]))

    def _is_at_its_ceiling(self, demand: Demand) -> bool:
        ceiling = self.terms.ceiling_of(demand.namespace)
        level = plus(self.spoken_for[demand.namespace], demand.each)
        return ceiling != self.terms.budget and not fits(level, ceiling)

    def _room(self, demand: Demand, sharers: int = 1) -> int:
        """In pods."""
        name = demand.namespace
        most = lower(plus(self.given[name], times(self.pool, 1, sharers)), self.terms.ceiling_of(name))
        return how_many(demand.each, beyond(most, self.spoken_for[name]))

    def _grant(self, demand: Demand, pods: int, sharers: int = 1) -> int:
        name = demand.namespace
        pods = min(pods, self._room(demand, sharers))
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
        if not crowded:  # the odd GPUs go to those with least
            order.sort(key=lambda each: (not any(each.use), beyond(self.given[each.namespace], each.use)))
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
