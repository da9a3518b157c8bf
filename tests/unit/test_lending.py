from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuquota.budget.amounts import ZERO, fits, higher, lower
from gpuquota.teams.lending import Demand, Member, Terms, lay_out


def gpus(count):
    return 7 * count, 8 * count


def terms(budget=16, guarantee=0, ceiling=None):
    return Terms(gpus(budget), gpus(ceiling or budget), gpus(guarantee), gpus(1))


def members(**pairs):
    return [Member(name, gpus(allowance), gpus(use)) for name, (allowance, use) in pairs.items()]


def whole(layout):
    return {name: compute / 7 for name, (compute, _) in layout.allowances.items()}


def test_free_gpus_are_spread_over_new_namespaces():
    assert whole(lay_out(terms(), members(a=(0, 0), b=(0, 0), c=(0, 0)), [])) == {"a": 6, "b": 5, "c": 5}


def test_scarce_headroom_goes_in_whole_gpus_to_busy_namespaces_first():
    layout = lay_out(terms(3), members(a=(1, 0), b=(1, 0), c=(0, 0), d=(1, 1)), [])
    assert whole(layout) == {"a": 1, "b": 0, "c": 0, "d": 2}


def test_a_demand_gets_everything_but_the_others_guarantees():
    layout = lay_out(terms(guarantee=2), members(a=(6, 0), b=(5, 0), c=(5, 0)), [Demand("a", gpus(1), 99)])
    assert whole(layout) == {"a": 12, "b": 2, "c": 2}


def test_a_refused_workload_is_served_from_as_few_namespaces_as_possible():
    layout = lay_out(terms(), members(a=(3, 0), b=(3, 0), c=(3, 0), d=(7, 0)), [Demand("a", gpus(8))])
    assert whole(layout) == {"a": 8, "b": 3, "c": 3, "d": 2}


def test_a_crowded_team_keeps_half_of_what_is_free_in_one_piece():
    layout = lay_out(terms(), [Member(f"n{index}", ZERO, ZERO) for index in range(200)], [])
    assert sorted(filter(None, whole(layout).values())) == [1] * 7 + [9]


def test_a_ceiling_bounds_what_a_namespace_is_lent():
    layout = lay_out(terms(ceiling=6), members(a=(6, 6), b=(5, 0)), [Demand("a", gpus(1), 99)])
    assert (whole(layout), layout.waiting) == ({"a": 6, "b": 6}, frozenset())


def test_what_comes_free_is_held_for_a_large_request_that_came_first():
    layout = lay_out(terms(), members(a=(16, 12), b=(0, 0)), [Demand("b", gpus(8)), Demand("a", gpus(1), 9)])
    assert (whole(layout), layout.waiting) == ({"a": 12, "b": 0}, {0, 1})


def test_a_gang_that_claims_to_hold_more_than_its_namespace_uses_keeps_no_other_gang_waiting():
    honest, boastful = Demand("a", gpus(1), 8, 0, True), Demand("b", gpus(4), 1, 3, True)
    layout = lay_out(terms(), members(a=(0, 0), b=(0, 0), c=(10, 10)), [honest, boastful])
    assert whole(layout)["a"] == 6


def test_a_request_that_can_never_fit_holds_nothing_back():
    demands = [Demand("b", gpus(15)), Demand("a", gpus(1), 99)]
    assert whole(lay_out(terms(guarantee=2), members(a=(8, 0), b=(8, 0)), demands)) == {"a": 14, "b": 2}


def test_guarantees_beyond_the_budget_stay_whole_with_those_who_have_them():
    layout = lay_out(terms(8, guarantee=4), members(a=(0, 0), b=(4, 0), c=(4, 0)), [])
    assert (whole(layout), layout.unguaranteed) == ({"a": 0, "b": 4, "c": 4}, 1)


amounts = st.tuples(st.integers(0, 40), st.integers(0, 45))
teams = st.lists(st.tuples(amounts, amounts), min_size=1, max_size=6).map(
    lambda pairs: [Member(f"n{index}", higher(*pair), lower(*pair)) for index, pair in enumerate(pairs)]
)
demand_lists = st.lists(
    st.builds(
        Demand,
        st.sampled_from(["n0", "n1", "n2"]),
        st.sampled_from([(1, 1), (1, 2), (7, 8), (56, 64)]),
        st.integers(1, 20),
    ),
    max_size=3,
)


@settings(max_examples=400)
@given(teams, demand_lists, st.integers(0, 5), st.integers(6, 60))
def test_a_layout_keeps_use_and_guarantees_within_the_budget_and_then_stands_still(
    team, demands, guarantee, ceiling
):
    budget = max(6, -(-sum(max(each.allowance) for each in team) // 7))
    rules = terms(budget, guarantee, min(max(ceiling, 7), budget))
    first = lay_out(rules, team, demands).allowances

    assert fits(tuple(sum(each[dimension] for each in first.values()) for dimension in (0, 1)), rules.budget)
    for member in team:
        assert fits(lower(member.use, rules.ceiling), first[member.namespace])
        assert fits(first[member.namespace], rules.ceiling)
        if fits(rules.guarantee, member.allowance):
            assert fits(rules.guarantee, first[member.namespace])
    layouts = [first]
    for _ in range(4):
        team = [replace(each, allowance=layouts[-1][each.namespace]) for each in team]
        layouts.append(lay_out(rules, team, demands).allowances)
    assert layouts[-1] == layouts[-2]


def test_a_leaving_namespace_keeps_only_what_it_uses():
    team = [Member("a", gpus(8), gpus(3), leaving=True), Member("b", gpus(8), ZERO)]
    assert whole(lay_out(terms(guarantee=4), team, [Demand("a", gpus(1))])) == {"a": 3, "b": 13}
