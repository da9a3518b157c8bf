"""Where a team's allowance should be. Moving it there safely is transfers.py's job."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from heapq import heapify, heappop, heappush
from itertools import groupby
from math import lcm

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
    granted: Mapping[str, Units] = field(default_factory=dict)  # to one namespace; its guarantee includes it
    before_grant: Mapping[str, Units] = field(default_factory=dict)  # what it held: see granted.py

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
    kept: Units | None = None  # in places, for the replacements of its pods


@dataclass(frozen=True, slots=True)
class Demand:
    """A workload that was refused and still lacks pods."""

    namespace: str
    each: Units
    count: int = 1
    running: int = 0  # the pods that it has already
    gang: bool = False  # its pods may be of no use until it has them all
    priority: int = 0
    has_turn: bool = False  # GPUs have been gathered for it, which would be wasted if it lost its place
    stands_back: bool = False  # its turn has run out, so those before it in the queue go first
    gathers: bool = True  # what comes free may be held back until its pod fits

    @property
    def held(self) -> Units:
        return times(self.each, self.running)


@dataclass(frozen=True, slots=True)
class Layout:
    allowances: dict[str, Units]
    waiting: frozenset[int]  # indexes of the demands for which the team has no room
    free: Units  # neither used nor kept for anyone
    unguaranteed: int  # members that lack some of their guarantee
    offers: Mapping[str, Units] = field(default_factory=dict)  # what each could hold with all that is free
    gathering: frozenset[int] = frozenset()  # indexes of the demands that have a part of what they need


def lay_out(terms: Terms, members: Sequence[Member], demands: Sequence[Demand]) -> Layout:
    """Use comes first, then guarantees, kept places and grants, then `demands`. What is still free is spread.

    `demands` are in the queue's order, which is the longest waiting first.
    """
    plan = _Plan(terms, members)
    unguaranteed = plan.guarantee()
    plan.keep_places()
    plan.keep_grants()
    free = plan.pool
    queue = _Queue(plan, demands)
    queue.serve()
    offers = {
        each.namespace: lower(plus(plan.given[each.namespace], plan.pool), terms.ceiling_of(each.namespace))
        for each in plan.staying
    }
    if not fits(reduce(plus, (each.use for each in members), times(terms.budget, 0)), terms.budget):
        offers = {}  # what is in use beyond the budget, as by a surge, is no namespace's to keep
    plan.spread()
    allowances = {name: lower(amount, terms.ceiling_of(name)) for name, amount in plan.given.items()}
    return Layout(
        allowances, frozenset(queue.waiting), free, unguaranteed, offers, frozenset(queue.gathering)
    )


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
        """How many more pods it may have. Call it in the order of service: only the first in need gets a part."""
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
        self.uses = {member.namespace: member.use for member in members}
        self.spoken_for = dict(self.uses)  # in use, or about to be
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

    def keep_places(self) -> None:
        """From the pool, so that replacements do not hold a team above a budget that has fallen."""
        for member in self.staying:
            if member.kept:
                name, level = member.namespace, plus(member.use, member.kept)
                self.raise_to(name, level)
                self.spoken_for[name] = lower(level, self.given[name])

    def keep_grants(self) -> None:
        """A grant comes on top of what its namespace held, or its pods would use it up before it began."""
        for member in (each for each in self.staying if each.namespace in self.terms.before_grant):
            held = lower(self.terms.before_grant[member.namespace], self.spoken_for[member.namespace])
            self.raise_to(member.namespace, plus(held, self.terms.granted[member.namespace]))

    def hold_back(self, demand: Demand) -> bool:
        """Keeps what is free in nobody's quota, or small requests would take it for ever. False if none is."""
        name, before = demand.namespace, self.pool
        could_fit = fits(plus(demand.held, demand.each), self.reach(name))
        if demand.gathers and could_fit and not self.is_at_its_ceiling(demand):
            self.pool = beyond(self.pool, beyond(plus(self.spoken_for[name], demand.each), self.given[name]))
        return self.pool != before

    def is_at_its_ceiling(self, demand: Demand) -> bool:
        ceiling = self.terms.ceiling_of(demand.namespace)
        level = plus(self.spoken_for[demand.namespace], demand.each)
        return ceiling != self.terms.budget and not fits(level, ceiling)

    def pods_that_fit(self, demand: Demand, sharers: int = 1) -> int:
        """With its part of the pool."""
        name = demand.namespace
        most = lower(plus(self.given[name], times(self.pool, 1, sharers)), self.terms.ceiling_of(name))
        return how_many(demand.each, beyond(most, self.spoken_for[name]))

    def give(self, demand: Demand, pods: int) -> int:
        name = demand.namespace
        pods = min(pods, self.pods_that_fit(demand))
        self.spoken_for[name] = plus(self.spoken_for[name], times(demand.each, pods))
        self.raise_to(name, self.spoken_for[name])
        return pods

    def spread(self) -> None:
        """What is free, so that most requests pass at the first try. It moves only to where it is short."""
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


class _Queue:
    """Serves refused workloads: by priority, then the namespace that holds least, then the longest waiting."""

    def __init__(self, plan: _Plan, demands: Sequence[Demand]) -> None:
        self._plan, uses = plan, plan.uses
        # Such as those whose quota cannot be written just now. They get nothing, but do not lose their turn.
        self._absent = uses.keys() - {member.namespace for member in plan.staying}
        # Any pod can name a workload as its owner, and what a gang is said to hold keeps other gangs waiting.
        self._demands = {
            index: replace(each, running=min(each.running, how_many(each.each, uses[each.namespace])))
            for index, each in enumerate(demands)
            if each.namespace in uses and any(each.each) and each.count
            if each.has_turn or each.namespace not in self._absent
        }
        self._gangs = Gangs({index: each for index, each in self._demands.items() if each.gang}, plan.reach)
        self._given = dict.fromkeys(self._demands, 0)  # pods
        self._open = set(self._demands)  # those that may get more
        self._scale = [lcm(*plan.terms.gpu) // each for each in plan.terms.gpu]
        self.waiting: set[int] = set()
        self.gathering: set[int] = set()

    def serve(self) -> None:
        demands = self._demands
        by_priority = sorted(demands, key=lambda index: -demands[index].priority)
        for _, group in groupby(by_priority, lambda index: demands[index].priority):
            equals = list(group)
            last = max((index for index in equals if demands[index].stands_back), default=0)
            for part in ([index for index in equals if index < last], equals):
                for index in filter(self._has_turn, part):
                    self._serve(index, 1)
                self._fill(part)
            if equals[-1] != by_priority[-1]:
                self._keep_from_lower_priorities(equals)

    def _has_turn(self, index: int) -> bool:
        """So has a gang that has begun: its pods are of no use until it has the rest."""
        demand = self._demands[index]
        has_begun = demand.has_turn or (index in self._gangs and demand.running > 0)
        return has_begun and index in self._open and not self._given[index]

    def _fill(self, indexes: Iterable[int]) -> None:
        """Always the namespace that holds least, and in it each workload in turn."""
        lines: dict[str, deque[int]] = {}
        for index in (index for index in indexes if index in self._open):
            lines.setdefault(self._demands[index].namespace, deque()).append(index)
        heap = [(self._load(name), line[0], name) for name, line in lines.items()]
        heapify(heap)
        while heap:
            name = heappop(heap)[2]
            index = lines[name].popleft()
            # Whoever holds least is due at least an even part of the pool, so that much can go at once.
            due = self._plan.pods_that_fit(self._demands[index], len(heap) + 1) if self._given[index] else 0
            self._serve(index, max(due // (len(lines[name]) + 1), 1))
            if index in self._open:
                lines[name].append(index)
            if lines[name]:
                heappush(heap, (self._load(name), lines[name][0], name))

    def _load(self, namespace: str) -> int:
        """Of the budget that all share, in whichever dimension is fuller."""
        held, granted = self._plan.spoken_for[namespace], self._plan.terms.granted.get(namespace)
        shared = beyond(held, granted) if granted else held
        return max(amount * scale for amount, scale in zip(shared, self._scale, strict=True))

    def _serve(self, index: int, pods: int) -> None:
        """A gang gets all its pods in place of `pods`, or all that there is room for."""
        plan, demand, so_far = self._plan, self._demands[index], self._given[index]
        self._open.remove(index)
        if plan.is_at_its_ceiling(demand):
            return
        wanted, is_a_gang = min(pods, demand.count - so_far), index in self._gangs
        if is_a_gang:
            wanted = self._gangs.take_turn(index, plan.pods_that_fit(demand) >= demand.count)
        if not wanted:
            # Its controller would take whatever was spread there, and leave two gangs waiting for each other.
            plan.staying = [each for each in plan.staying if each.namespace != demand.namespace]
        given = 0 if demand.namespace in self._absent else plan.give(demand, wanted)
        self._given[index] += given
        if not self._given[index]:
            self.waiting.add(index)
        if given < wanted and not so_far and (plan.hold_back(demand) or given):
            self.gathering.add(index)
        elif given == wanted and not is_a_gang and self._given[index] < demand.count:
            self._open.add(index)

    def _keep_from_lower_priorities(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            demand, given = self._demands[index], self._given[index]
            if 0 < given < demand.count and index not in self._gangs:
                self._plan.hold_back(replace(demand, running=demand.running + given))
