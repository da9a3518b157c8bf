"""A seeded state machine: several leaders at once, stale reads, crashes, and writes that land late."""

import itertools
import random
from dataclasses import dataclass, replace

import pytest

from gpuquota.budget.amounts import ZERO, fits, plus
from gpuquota.budget.annotations import NO_EPOCH
from gpuquota.teams.lending import Demand, Terms, lay_out
from gpuquota.teams.transfers import AllowanceMover, Holding, gives

TERMS = Terms(budget=(112, 128), ceiling=(112, 128), guarantee=(7, 8), gpu=(7, 8))
NAMES = "abcde"
WEIGHTS = ([(1, 1), (3, 4), (7, 8)], [(1, 2), (3, 4), (7, 8)], [(7, 8), (3, 4), (7, 8)])


@dataclass(frozen=True)
class Stored:
    version: int
    allowance: tuple
    term: tuple
    weights: int
    pods: tuple = ()

    def use(self, weights):
        return tuple(sum(WEIGHTS[weights][size][dimension] for size in self.pods) for dimension in (0, 1))


class Leader:
    def __init__(self, mover):
        self.mover = mover
        self.position = 0  # how far its watch has got
        self.cache = {}
        self.unanswered = 0

    def learn(self, name, stored):
        if name not in self.cache or stored.version > self.cache[name].version:
            self.cache[name] = stored


class Simulation:
    def __init__(self, seed, mover, weights_change):
        self.random, self.new_mover, self.weights_change = random.Random(seed), mover, weights_change
        self.quotas, self.log, self.in_flight, self.demands = {}, [], [], []
        self.members, self.weights, self.given = set(NAMES[:3]), 0, 0
        self.identities = (f"leader-{number}" for number in itertools.count())
        self.leaders = []
        self.elect()

    def run(self, steps=500):
        actions = {self.decide: 30, self.land: 40, self.watch: 25, self.charge: 12, self.finish: 6}
        actions |= {self.ask: 5, self.time_out: 1, self.elect: 1, self.join_or_leave: 1}
        actions |= {self.reweigh: self.weights_change}
        for action in self.random.choices(list(actions), list(actions.values()), k=steps):
            action()
            assert fits(self.total(lambda quota: quota.allowance), TERMS.budget), (
                "allowances exceed the budget"
            )
            if not self.weights_change:
                assert fits(self.total(lambda quota: quota.use(0)), TERMS.budget), "use exceeds the budget"
        return self

    def total(self, measure):
        return tuple(sum(measure(quota)[dimension] for quota in self.quotas.values()) for dimension in (0, 1))

    def store(self, name, quota):
        self.log.append((name, quota and replace(quota, version=len(self.log) + 1)))
        self.quotas.pop(name, None)
        if quota:
            self.quotas[name] = self.log[-1][1]

    def elect(self):
        """The last leader either crashes, or carries on unaware."""
        self.leaders = [
            *self.leaders[-1:][: self.random.randrange(2)],
            Leader(self.new_mover(next(self.identities))),
        ]

    def watch(self):
        leader = self.random.choice(self.leaders)
        for name, stored in self.log[leader.position : leader.position + self.random.randint(1, 12)]:
            leader.position += 1
            if stored:
                leader.learn(name, stored)
            elif name in leader.cache and leader.cache[name].version <= leader.position:
                del leader.cache[name]

    def decide(self):
        leader = self.leaders[-1] if self.random.random() < 0.85 else self.leaders[0]
        if leader.unanswered:
            return
        holdings = [
            Holding(
                name,
                each.allowance,
                each.use(self.weights),
                each.term,
                each.weights == self.weights,
                name not in self.members,
            )
            for name, each in sorted(leader.cache.items())
        ]
        missing = sorted(self.members - leader.cache.keys())
        moves = leader.mover.decide(
            TERMS.budget, holdings, missing, lambda members: lay_out(TERMS, members, self.demands).allowances
        )
        if not moves and leader.mover.needs_listing:
            for name, stored in self.quotas.items():
                leader.learn(name, stored)
            leader.mover.listed([each.term for each in self.quotas.values()])
        leader.unanswered = len(moves)
        for move in moves:
            read = leader.cache.get(move.namespace)
            self.in_flight.append([leader, move, read and read.version, leader.mover.epoch, self.weights])

    def land(self):
        waiting = [
            write for write in self.in_flight if write[0] in self.leaders or self.random.random() < 0.05
        ]
        if not waiting:
            return
        write = self.random.choice(waiting)
        self.in_flight.remove(write)
        leader, move, version, term, weights = write
        old = self.quotas.get(move.namespace)
        if version == (old and old.version):
            self.store(move.namespace, Stored(0, move.allowance, term, weights, old.pods if old else ()))
            self.given += move.kind == "give"
        if leader:
            leader.unanswered -= 1
            leader.cache.pop(move.namespace, None)
            if move.namespace in self.quotas:
                leader.learn(move.namespace, self.quotas[move.namespace])

    def time_out(self):
        for write in self.in_flight:
            if leader := write[0]:
                leader.unanswered -= 1
                write[0] = None
                if write[1].kind in ("give", "create"):
                    leader.mover.start_new_epoch()

    def charge(self):
        """As the budget guard does."""
        name, size = self.random.choice(NAMES), self.random.randrange(3)
        for _ in range(self.random.randint(1, 6)):
            quota = self.quotas.get(name)
            if quota and fits(plus(quota.use(quota.weights), WEIGHTS[quota.weights][size]), quota.allowance):
                self.store(name, replace(quota, pods=(*quota.pods, size)))

    def finish(self):
        name = self.random.choice(NAMES)
        if quota := self.quotas.get(name):
            self.store(name, replace(quota, pods=quota.pods[self.random.randint(1, 8) :]))

    def ask(self):
        gpus = self.random.randint(1, 8)
        self.demands = [
            *self.demands[-1:],
            Demand(self.random.choice(NAMES), (7 * gpus, 8 * gpus), self.random.randint(1, 4)),
        ]

    def join_or_leave(self):
        name = self.random.choice(NAMES)
        self.members ^= {name}
        if name not in self.members and name in self.quotas:
            self.store(name, None)

    def reweigh(self):
        self.weights = self.random.randrange(len(WEIGHTS))


class GivesFirst(AllowanceMover):
    def decide(self, budget, holdings, missing, aim):
        targets = {}
        moves = super().decide(
            budget, holdings, missing, lambda members: targets.update(aim(members)) or targets
        )
        taken = {move.namespace: move.allowance for move in moves if move.kind == "take"}
        if len(taken) < len(moves) or self.needs_listing or not taken:
            return moves
        hoped = [replace(each, allowance=taken.get(each.namespace, each.allowance)) for each in holdings]
        return gives(budget, hoped, targets) or moves


class NeverFences(AllowanceMover):
    def decide(self, budget, holdings, missing, aim):
        self.epoch = (1, "anyone")
        return super().decide(budget, [replace(each, term=self.epoch) for each in holdings], missing, aim)


@pytest.mark.parametrize("weights_change", [0, 1])
def test_allowances_never_add_up_to_more_than_the_budget(weights_change):
    runs = [Simulation(seed, AllowanceMover, weights_change).run() for seed in range(150)]
    assert sum(run.given for run in runs) > 1000


@pytest.mark.parametrize("broken", [GivesFirst, NeverFences])
def test_the_same_runs_catch_a_broken_rule(broken):
    with pytest.raises(AssertionError, match="exceed"):
        for seed in range(150):
            Simulation(seed, broken, 0).run()


def settled(*holdings):
    mover = AllowanceMover("me")
    mover.decide(TERMS.budget, [], [], lambda _: {})
    mover.listed([])
    return mover, [replace(each, term=mover.epoch) for each in holdings]


@pytest.mark.parametrize(
    ("other", "kinds"),
    [
        (Holding("b", ZERO, ZERO, NO_EPOCH), ["give"]),
        (Holding("b", ZERO, ZERO, NO_EPOCH, current=False), ["fence"]),
        (Holding("b", ZERO, None, NO_EPOCH), []),
        (Holding("b", ZERO, (113, 0), NO_EPOCH), []),
    ],
    ids=["all is well", "old weights", "use unknown", "over budget"],
)
def test_nothing_is_given_while_any_quota_is_in_doubt(other, kinds):
    mover, holdings = settled(Holding("a", ZERO, ZERO, NO_EPOCH), other)
    moves = mover.decide(TERMS.budget, holdings, [], lambda _: {"a": (7, 8), "b": ZERO})
    assert [move.kind for move in moves] == kinds


@pytest.mark.parametrize("has_a_quota", [True, False])
def test_what_an_uncounted_namespace_might_hold_is_not_given_away_nor_to_it(has_a_quota):
    uncounted = [Holding("b", ZERO, None, NO_EPOCH)] * has_a_quota
    mover, holdings = settled(Holding("a", ZERO, ZERO, NO_EPOCH), *uncounted)
    missing, everything = [] if has_a_quota else ["b"], dict.fromkeys("ba", TERMS.budget)
    moves = mover.decide(TERMS.budget, holdings, missing, lambda _: everything, missing, lambda _: (105, 120))
    assert [(move.namespace, move.allowance) for move in moves] == [("a", (7, 8))]


def test_use_above_an_allowance_is_not_given_away():
    mover, holdings = settled(Holding("a", ZERO, ZERO, NO_EPOCH), Holding("b", (7, 8), (105, 120), NO_EPOCH))
    (move,) = mover.decide(TERMS.budget, holdings, [], lambda _: {"a": TERMS.budget, "b": (7, 8)})
    assert move.allowance == (7, 8)
