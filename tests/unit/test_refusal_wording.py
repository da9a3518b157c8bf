"""Each refusal gives the budget, the use and the next step, and old wordings still read back."""

from fractions import Fraction

import pytest

from gpuquota.budget.annotations import TeamBudgetHint
from gpuquota.budget.refusals import KeyRefusal, TeamState, parse_refusal
from gpuquota.model.share import Share
from gpuquota.sandbox.devices import claim, request
from gpuquota.sandbox.objects import GPU, mig, pod, policy
from tests.support.snapshots import rendered
from tests.unit.test_guards import CLAIMS, CLASS, FLEET, NAMES, SMALL, assert_says, decide, defaulted, stored

CARDS = f"requests.{GPU}"
CAPPED = {"gpus": 8, "resources": [{"name": GPU, "max": 2}]}
FULL = (
    "exceeded quota: gpuquota-p: exceeded GPU budget of policy p: requested 1, in use 2, budget 2"
    " (GPUs, by compute). Free some GPUs, or ask for a larger budget."
)
AT_THE_CAP = f"exceeded quota: gpuquota-p, requested: {CARDS}=1, used: {CARDS}=2, limited: {CARDS}=2"


def quota(used, **spec):
    return stored(rendered(policy("p", "a", **spec), *FLEET), used)


def in_a_team(used, allowance, **spec):
    result = rendered(policy("p", "a", **spec), *FLEET)
    team = TeamBudgetHint(Fraction(16), Fraction(spec["gpus"]), False)
    units = result.budget.weights.in_units(Share.of(Fraction(allowance)))
    return stored(result, used, result.annotations_for(units, team))


def said(held, limits):
    asking = defaulted(pod("a", limits))
    message = NAMES.refusal(asking, params=held)
    assert_says(message, decide(held, asking)[0])
    return message


def test_whole_cards_at_a_full_budget_are_refused_in_the_budgets_words():
    assert said(quota({CARDS: "2"}, gpus=2), {GPU: 1}) == FULL


def test_so_is_a_claim():
    held = quota({f"{CLASS}.deviceclass.resource.k8s.io/devices": "2"}, gpus=2)
    assert CLAIMS.refusal(defaulted(claim("a", "x", request(CLASS))), params=held) == FULL


def test_a_cap_keeps_kubernetes_words_and_adds_the_budget_by_its_fullest_line():
    assert said(quota({CARDS: "2", f"requests.{mig('1g.20gb')}": "2"}, **CAPPED), {GPU: 1}) == (
        f"{AT_THE_CAP}. That is the cap which policy p puts on this resource."
        " The budget is 8 GPUs, with 2.50 in use. Use less of it, or ask for a higher cap."
    )


def test_a_cap_without_a_budget_tells_of_none():
    message = said(quota({CARDS: "2"}, resources=CAPPED["resources"]), {GPU: 1})
    assert message.startswith(AT_THE_CAP) and "budget" not in message and "higher cap" in message


def test_a_key_that_lags_behind_the_budget_is_not_called_a_cap():
    held = quota({CARDS: "2"}, gpus=8)
    held["status"]["hard"][CARDS] = "2"
    assert said(held, {GPU: 1}).endswith("The budget is 8 GPUs, with 2 in use. Retry in a few seconds.")


def test_a_teams_pod_that_is_over_a_cap_is_not_told_to_wait_for_allowance():
    assert "ask for a higher cap" in said(in_a_team({CARDS: "2"}, 2, **CAPPED), {GPU: 1})


def test_whole_cards_at_a_teams_ceiling_are_told_of_the_ceiling():
    message = said(in_a_team({CARDS: "4"}, 4, gpus=4), {GPU: 1})
    assert parse_refusal(message).team == TeamState.AT_CEILING
    assert message.endswith("at most 4 GPUs. Free some here, or ask for a higher limit.")


def test_a_name_without_a_key_gives_the_use_only_once_all_of_it_is_counted():
    held = quota({CARDS: "2"}, gpus=8)
    assert "The budget is 8 GPUs, with 2 in use. If a node offers it" in said(held, {mig("9g.9gb"): 1})
    del held["status"]["hard"][f"requests.{SMALL}"], held["status"]["used"][f"requests.{SMALL}"]
    assert "The budget is 8 GPUs, and its use is still being counted." in said(held, {SMALL: 1})


@pytest.mark.parametrize("ending", ["", ". This is the limit of model h100. No other model has GPUs free."])
def test_an_older_guards_refusal_of_a_key_still_reads_back(ending):
    assert parse_refusal(AT_THE_CAP + ending) == KeyRefusal("gpuquota-p", {CARDS: 1}, {CARDS: 2}, {CARDS: 2})
