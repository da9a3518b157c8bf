"""`gpuquota layout` against exhaustive search on small fleets. Legality is judged by tests/support/mig.py."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass
from functools import cache

import pytest

from gpuquota.fleet.cards import CARDS, find_card
from gpuquota.fleet.placements import MIG_OFF, geometry_of
from gpuquota.sandbox.mig_manager import A100_40GB, partitioned_node
from tests.support.mig import A30, RULES, SEVEN_SLICES, full_cards, gpu_pod, is_legal, layout, legal_cards

PRIORITIES = (100, 0)


def test_there_are_as_many_full_placements_as_nvidia_documents():
    def full(geometry, without=""):
        every = {frozenset(e) for e in geometry.placements() if all(one.profile != without for one in e)}
        return sum(not any(each < other for other in every) for each in every)

    geometry = geometry_of(find_card(A100_40GB))
    assert (full(geometry, without="1g.10gb"), full(geometry)) == (19, 78)


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.model)
def test_every_card_with_known_placements_has_only_legal_layouts(card):
    geometry = geometry_of(card)
    if card.model.startswith("RTX"):
        assert geometry is None
        return
    rules = A30 if card.model == "A30" else dict(zip(card.profiles, SEVEN_SLICES, strict=True))
    layouts = [dict(each) for each in geometry.layouts if each != MIG_OFF]
    assert len(layouts) == len(full_cards("NVIDIA-A30" if card.model == "A30" else A100_40GB))
    assert all(is_legal(each, rules) for each in layouts)


@pytest.mark.parametrize("product", RULES)
def test_instances_are_arranged_on_some_cards_whenever_that_is_possible(product):
    geometry, profiles, chance = geometry_of(find_card(product)), list(RULES[product]), random.Random(1)
    one = {tuple(each.get(p, 0) for p in profiles) for each in (*legal_cards(product), {})}
    possible = one
    for cards in (1, 2, 3):
        beyond = {(*e[:i], e[i] + 1, *e[i + 1 :]) for e in possible for i in range(len(profiles))} - possible
        assert not [each for each in beyond if geometry.holds(dict(zip(profiles, each, strict=True)), cards)]
        assert all(geometry.holds(dict(zip(profiles, each, strict=True)), cards) for each in possible)
        for counts in chance.sample(sorted(possible), 5):
            wanted = Counter(dict(zip(profiles, counts, strict=True)))
            arranged = [dict(each) for each in geometry.arrange(wanted, cards)]
            assert sum(map(Counter, arranged), Counter()) == wanted
            assert all(is_legal(each, RULES[product]) for each in arranged)
        possible = {tuple(map(int.__add__, a, b)) for a in possible for b in one} if cards < 3 else possible


@dataclass(frozen=True)
class Pod:
    name: str
    profile: str  # gpu: a whole card
    count: int
    cpu: int
    zone: str
    tolerant: bool
    priority: int = 0
    node: str = ""

    def may_run_on(self, node):
        return self.zone in ("", node.zone) and (self.tolerant or not node.tainted)

    def manifest(self):
        spec = {"priority": self.priority, "nodeSelector": {"zone": self.zone} if self.zone else {}}
        spec |= {"tolerations": [{"operator": "Exists"}] * self.tolerant}
        return gpu_pod(self.name, self.profile, self.count, self.node, self.cpu, owner="Job/any", **spec)


@dataclass
class Node:
    name: str
    product: str
    cards: list
    cpu: int
    zone: str
    tainted: bool

    def manifest(self):
        made = partitioned_node(self.name, self.cards, self.product, labels={"zone": self.zone}, cpu=self.cpu)
        return made | {"spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}] * self.tainted}}


def offers(cards):
    return sum((Counter(each or {"gpu": 1}) for each in cards), Counter())


def asked(pods):
    return sum((Counter({each.profile: each.count}) for each in pods), Counter())


def random_fleet(chance):
    products = chance.choice([[A100_40GB], ["NVIDIA-A30"], list(RULES)])
    nodes, running = [], []

    def pod(name, profile, **fields):
        sizes = chance.choice([1, 1, 1, 2, 3]), chance.choice([1, 2, 5])
        return Pod(name, profile, *sizes, chance.choice(["", "", "a", "b"]), chance.random() < 0.6, **fields)

    for index in range(chance.randint(1, 3)):
        product = chance.choice(products)
        cards = [chance.choice([*full_cards(product), {}]) for _ in range(chance.randint(1, 2))]
        node = Node(
            f"n{index}", product, cards, chance.choice([6, 8, 64]), chance.choice("ab"), chance.random() < 0.2
        )
        nodes.append(node)
        own = []
        for number in range(chance.choice([0, 1, 3])):
            new = pod(f"r{index}{number}", chance.choice(sorted(offers(cards))), node=node.name)
            if asked([*own, new]) <= offers(cards) and sum(each.cpu for each in (*own, new)) <= node.cpu:
                own += [new] * new.may_run_on(node)
        running += own
    profiles = ["gpu", *(each for product in products for each in RULES[product])]
    count = chance.randint(1, min(6, 8 - len(running)))
    waiting = [
        pod(f"w{i}", chance.choice(profiles), priority=chance.choice(PRIORITIES)) for i in range(count)
    ]
    return nodes, running, waiting


@cache
def can_hold(product, cards, wanted):
    every = itertools.combinations_with_replacement([*full_cards(product), {}], cards)
    return any(Counter(dict(wanted)) <= offers(each) for each in every)


def best_possible(nodes, running, waiting, max_moves):
    """Tries every set of nodes to change, and every way to give pods nodes."""

    def holds(node, pods, changed):
        if sum(each.cpu for each in pods) > node.cpu:
            return False
        wanted = asked(pods)
        return (
            can_hold(node.product, len(node.cards), frozenset(wanted.items()))
            if changed
            else wanted <= offers(node.cards)
        )

    def outcomes(pods, placed, changed):
        if not pods:
            served = [each for own in placed.values() for each in own if not each.node]
            yield tuple(sum(each.priority == level for each in served) for level in PRIORITIES)
            return
        first, *rest = pods
        for node in filter(first.may_run_on, nodes):
            if holds(node, more := [*placed[node.name], first], node.name in changed):
                yield from outcomes(rest, placed | {node.name: more}, changed)
        if not first.node:
            yield from outcomes(rest, placed, changed)

    scores = []
    for size in range(len(nodes) + 1):
        for changed in itertools.combinations([each.name for each in nodes], size):
            moving = [each for each in running if each.node in changed]
            placed = {n.name: [p for p in running if p.node == n.name and p not in moving] for n in nodes}
            if len(moving) <= max_moves:
                scores += [
                    (*each, -len(moving), -size) for each in outcomes(moving + waiting, placed, changed)
                ]
    return max(scores)


def checked_score(data, nodes, running, waiting):
    """Carries the advice out, and sees that it is legal and that every pod has the place that it was promised."""
    cards = {each["node"]: each["cards"] for each in data["changes"]}
    places = {each["pod"].removeprefix("ml/"): each["node"] for each in data["placements"]}
    moving = [each for each in running if each.node in cards]
    assert sorted(pod for each in data["changes"] for pod in each["podsToMove"]) == [
        f"ml/{e.name}" for e in moving
    ]
    assert {each.name for each in running} & places.keys() == {each.name for each in moving}
    for node in nodes:
        after = cards.get(node.name, node.cards)
        pods = [each for each in (*running, *waiting) if places.get(each.name, each.node) == node.name]
        assert len(after) == len(node.cards) and all(is_legal(each, RULES[node.product]) for each in after)
        assert asked(pods) <= offers(after) and sum(each.cpu for each in pods) <= node.cpu
        assert all(each.may_run_on(node) for each in pods)
    served = [each for each in waiting if each.name in places]
    assert data["served"] == len(served)
    return (
        *(sum(each.priority == level for each in served) for level in PRIORITIES),
        -len(moving),
        -len(cards),
    )


def test_no_other_layout_serves_more_or_moves_or_changes_less():
    seen = Counter()
    for seed in range(200):
        chance = random.Random(seed)
        nodes, running, waiting = fleet = random_fleet(chance)
        max_moves = chance.choice([0, 1, 2, 9])
        data = layout([each.manifest() for each in (*nodes, *running, *waiting)], "--max-moves", max_moves)
        score, unlimited = checked_score(data, *fleet), best_possible(*fleet, 99)
        assert (score, data["optimal"]) == (best_possible(*fleet, max_moves), True), f"seed {seed}"
        more = (
            {"maxMoves": -unlimited[2], "served": sum(unlimited[:2])} if unlimited[:2] > score[:2] else None
        )
        assert data["withMoreMoves"] == more, f"seed {seed}"
        seen.update(
            moves=score[2] < 0, changes=score[3] < -1, more=bool(more), unserved=bool(data["unserved"])
        )
    assert min(seen.values()) >= 10, f"the fleets are too plain to show much: {seen}"
