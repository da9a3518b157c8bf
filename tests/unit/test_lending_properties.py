"""Seeded runs of whole teams through lay_out: members' own terms, offers and gangs."""

import random

import pytest

from gpuquota.budget.amounts import Units
from gpuquota.teams.lending import Demand, Member, Terms, lay_out

NAMES = "abcde"


def gpus(count):
    return Units((count, count))


def test_no_layout_or_offer_passes_a_ceiling_or_touches_a_siblings_guarantee():
    for seed in range(500):
        chance = random.Random(seed)
        guarantees = {name: chance.choice([0, 0, 1, 4]) for name in NAMES}
        ceilings = {name: chance.randint(max(guarantees[name], 1), 20) for name in NAMES}
        uses = {name: chance.randint(0, min(ceilings[name], 6)) for name in NAMES}
        kept = {name: max(uses[name], guarantees[name]) for name in NAMES}
        free = chance.randint(0, 20)
        budget = sum(kept.values()) + free
        own = ({name: gpus(each[name]) for name in NAMES} for each in (ceilings, guarantees))
        terms = Terms(gpus(budget), gpus(budget), gpus(0), gpus(1), *own)
        members = [Member(name, gpus(uses[name]), gpus(uses[name])) for name in NAMES]
        demands = [
            Demand(
                chance.choice(NAMES),
                gpus(chance.choice([1, 2, 8])),
                chance.randint(1, 9),
                0,
                chance.random() < 0.5,
            )
            for _ in range(chance.randint(0, 4))
        ]

        layout = lay_out(terms, members, demands)

        assert sum(each[0] for each in layout.allowances.values()) <= budget
        for name in NAMES:
            most = min(kept[name] + free, ceilings[name])
            assert kept[name] <= layout.allowances[name][0] <= most
            assert layout.offers.get(name, gpus(0))[0] <= most
            assert demands or layout.offers[name][0] == most


def all_gangs_finish(seed, together):
    """Gangs arrive while small pods end. Each takes what it is allowed, and ends only once it is complete."""
    chance, budget = random.Random(seed), 12
    terms, small = Terms(gpus(budget), gpus(budget), gpus(0), gpus(1)), budget
    sizes = {name: (each := chance.choice([1, 1, 2, 4]), chance.randint(2, budget // each)) for name in NAMES}
    running, allowances = dict.fromkeys(NAMES, 0), dict.fromkeys(NAMES, gpus(0))
    for _ in range(150):
        members = [
            Member(name, allowances[name], gpus(sizes[name][0] * count)) for name, count in running.items()
        ]
        queue = [name for name, count in running.items() if count < sizes[name][1]]
        chance.shuffle(queue)  # a wait loses its place when it has had its turn, and at each restart
        demands = [
            Demand(name, gpus(sizes[name][0]), sizes[name][1] - running[name], running[name], together)
            for name in queue
        ]
        others = Member("small", gpus(small), gpus(small), leaving=True)
        allowances = lay_out(terms, [*members, others], demands).allowances
        for name, count in list(running.items()):
            each, pods = sizes[name]
            if count == pods:
                del running[name]
            elif chance.random() < 0.7:
                running[name] = min(pods, allowances[name][0] // each)
        small = max(small - chance.randint(0, 2), 0)
        if not running:
            return True
    return False


@pytest.mark.parametrize("together", [True, False])
def test_gangs_never_block_each_other_for_good_and_the_same_pods_shared_evenly_do(together):
    assert all(all_gangs_finish(seed, together) for seed in range(150)) == together
