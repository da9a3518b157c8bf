"""Whom lay_out serves first: kept places, grants, priority, an even share, the longest waiting."""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

import pytest

from gpuquota.budget.amounts import Units
from gpuquota.budget.weights import Weights
from gpuquota.model.share import NOTHING, WHOLE
from gpuquota.teams.lending import Demand, Member, Terms, lay_out
from gpuquota.teams.waits import Shortfall, Wait

NAMES = "abcde"


def gpus(count):
    return Units((count, count))


def terms(budget, **more):
    return Terms(gpus(budget), gpus(budget), gpus(0), gpus(1), **more)


def holding(**uses):
    return [Member(name, gpus(use), gpus(use)) for name, use in uses.items()]


def many(name, each=1, **fields):
    return Demand(name, gpus(each), 10**9, **fields)


def given(rules, members, *demands):
    return {name: amount[0] for name, amount in lay_out(rules, members, demands).allowances.items()}


def test_a_kept_place_comes_before_any_refused_workload():
    members = [Member("a", gpus(4), gpus(3), kept=gpus(1)), *holding(b=4)]
    assert given(terms(8), members, many("b", priority=1000)) == {"a": 4, "b": 4}


def test_a_kept_place_does_not_hold_a_team_above_a_budget_that_has_fallen():
    members = [Member("a", gpus(4), gpus(3), kept=gpus(1)), *holding(b=4)]
    assert given(terms(6), members) == {"a": 3, "b": 4}


@pytest.mark.parametrize(("use", "level"), [(4, 8), (6, 8), (8, 8), (1, 5), (0, 4)])
def test_a_grant_is_kept_on_top_of_what_its_namespace_held_and_still_holds(use, level):
    granted = {"a": gpus(4)}
    rules = terms(12, guarantees=granted, granted=granted, before_grant={"a": gpus(4)})
    assert given(rules, holding(a=use, b=4), many("b")) == {"a": level, "b": 12 - level}


def test_a_grant_does_not_count_against_its_namespaces_even_share():
    granted = {"a": gpus(4)}
    rules = terms(12, guarantees=granted, granted=granted)
    assert given(rules, holding(a=0, b=0), many("b"), many("a")) == {"a": 8, "b": 4}


def test_a_higher_priority_is_served_whole_even_above_its_even_share():
    service = Demand("a", gpus(1), 3, priority=1)
    assert given(terms(12), holding(a=7, b=1), many("b"), service) == {"a": 10, "b": 2}


def test_what_is_too_little_for_a_higher_prioritys_next_pod_does_not_go_to_a_lower_one():
    service = Demand("a", gpus(4), 2, priority=1)
    assert given(terms(12), holding(a=0, b=6), many("b"), service) == {"a": 4, "b": 6}


def test_between_namespaces_that_hold_as_much_the_longest_waiting_is_served():
    assert given(terms(9), holding(a=4, b=4), many("b"), many("a")) == {"a": 4, "b": 5}


def test_a_workload_for_which_gpus_are_being_gathered_keeps_its_turn():
    large = Demand("a", gpus(8))
    assert given(terms(16), holding(a=4, b=3, c=2), many("b"), large)["b"] > 3
    assert given(terms(16), holding(a=4, b=3, c=2), many("b"), replace(large, has_turn=True))["b"] == 3


def test_what_was_gathered_stays_so_while_a_namespaces_quota_cannot_be_written():
    members = [Member("a", gpus(0), gpus(0), leaving=True), *holding(b=5)]
    assert given(terms(8), members, Demand("a", gpus(2), has_turn=True), many("b")) == {"a": 0, "b": 6}


@pytest.mark.parametrize("answer", [1, 2])
def test_a_pod_that_comes_while_its_workload_is_read_is_counted_once_whether_or_not_the_answer_has_it(answer):
    wait = Wait("team", "a", NOTHING, 0, 0, served_at=11, pods=1, reason="FailedCreate")
    wait.learn(Shortfall(None, answer))
    wait.review(was_waiting=True, read_at=10)
    assert wait.pods == 1


def test_a_million_gpus_are_shared_out_in_few_steps():
    shares = given(terms(10**6 + 2), holding(a=0, b=7, c=99), *map(many, "abc"))
    assert set(shares.values()) == {333334}


@pytest.mark.parametrize("seed", range(100))
def test_free_gpus_go_by_priority_and_then_level_the_namespaces_however_many_workloads_each_has(seed):
    chance = random.Random(seed)
    uses = {name: chance.randint(0, 12) for name in NAMES}
    priorities = {name: chance.choice([0, 0, 0, 5]) for name in NAMES}
    demands = [
        Demand(name, gpus(1), chance.choice([1, 3, 40]), priority=priorities[name])
        for name in chance.choices(NAMES, k=chance.randint(1, 15))
    ]
    wanted = Counter(uses)
    for each in demands:
        wanted[each.namespace] += each.count
    budget = chance.randint(sum(uses.values()), wanted.total())

    shares = given(terms(budget), holding(**uses), *demands)

    assert sum(shares.values()) == budget
    for short in (name for name in NAMES if shares[name] < wanted[name]):
        for served in (name for name in NAMES if shares[name] > uses[name]):
            assert (priorities[served], shares[short] + 1) >= (priorities[short], shares[served])


@dataclass
class Workload:
    """It always wants more pods. A gang starts again once it has had all of its own."""

    wait: Wait
    each: int
    ends: list = field(default_factory=list)
    done: int = 0


def run(seed, hours=12, budget=12):
    """Equals, of any pod size, whose pods run for minutes. Returns how often each got through."""
    chance, key = random.Random(seed), "gpu"
    weights, workloads = Weights.of([{key: WHOLE}]), []
    for name in chance.choices(NAMES, k=chance.randint(2, 7)):
        each = chance.choice([1, 1, 2, 8, budget])
        gang = chance.randint(2, budget // each) if each < 8 and chance.random() < 0.4 else 0
        wait = Wait("team", name, NOTHING, 0, 0, pods=gang or 99, asked_keys={key: each}, gang=bool(gang))
        workloads.append(Workload(wait, each))
    for now in range(60, hours * 3600, 60):
        uses = Counter()
        for each in workloads:
            if not (each.wait.gang and each.wait.pods):
                each.ends = [end for end in each.ends if end > now]
            if each.wait.gang and not each.ends and not each.wait.pods:
                each.wait = replace(each.wait, pods=each.wait.running, queued_at=now, has_turn=False)
                each.wait.turn_seen_at, each.wait.stands_back = None, False
            if not each.wait.gang or each.wait.pods:
                each.wait.running = len(each.ends)
            uses[each.wait.namespace] += each.each * len(each.ends)
        queue = sorted((each for each in workloads if each.wait.pods), key=lambda each: each.wait.queued_at)
        layout = lay_out(terms(budget), holding(**uses), [each.wait.demand(weights) for each in queue])
        for index, each in enumerate(queue):
            each.wait.follow(index in layout.waiting, index in layout.gathering)
        for each in queue:
            take(each, layout.allowances[each.wait.namespace][0], uses, now, chance)
            each.wait.end_long_turn(now)
        assert uses.total() <= budget
    return workloads


def take(workload, allowance, uses, now, chance):
    wait = workload.wait
    pods = 0 if wait.held_up else min((allowance - uses[wait.namespace]) // workload.each, wait.pods)
    uses[wait.namespace] += pods * workload.each
    workload.ends += [now + chance.choice([60, 300, 1500]) for _ in range(pods)]
    if pods and wait.gang:
        wait.pods, wait.running = wait.pods - pods, wait.running + pods
        workload.done += not wait.pods
    elif pods:
        workload.done += pods
        workload.wait = Wait("team", wait.namespace, NOTHING, now, now, pods=99, asked_keys=wait.asked_keys)


@pytest.mark.parametrize("seed", range(40))
def test_nothing_starves_among_equals_whatever_the_size_of_its_pods(seed):
    assert min(each.done for each in run(seed)) >= 2
