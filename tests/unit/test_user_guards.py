"""The guards on users, run on the figures that the operator writes."""

import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuquota.budget.refusals import parse_refusal
from gpuquota.guards.users import USER_GUARD, USER_LABEL_GUARD, user_guards
from gpuquota.model.periods import FOREVER
from gpuquota.model.share import NOTHING
from gpuquota.sandbox.devices import claim, claim_pod, claim_template, request
from gpuquota.sandbox.hub import USERNAME, server
from gpuquota.sandbox.objects import GPU, container, pod
from gpuquota.users.figures import PolicyUsers, stored_spent
from gpuquota.users.refusals import parse_user_refusal
from tests.support.card_parts import part_pod
from tests.support.cel import Guard
from tests.support.users import HALF, NOW, SLICE, figures, of_user, put, record, rules, stored

WEEKLY = {"limit": 20, "period": "Week", "timeZone": "Europe/Paris"}
MONDAY = NOW + 3 * 86400 - 3600
HEAD = "exceeded quota: GPU limit for user alice in policy class: "


@cache
def guard(name):
    return Guard(next(each for each in user_guards() if each["metadata"]["name"] == name))


def refusal(users, manifest, until=NOW + 20, name=USER_GUARD):
    manifest = json.loads(json.dumps(manifest))
    for each in (*manifest["spec"]["containers"], *manifest["spec"].get("initContainers", ())):
        each["resources"]["requests"] = each["resources"].get("limits", {})  # as the API server defaults it
    return guard(name).refusal(manifest, params=stored(users, until=until))


def test_a_refusal_tells_a_student_what_they_hold_and_what_to_do():
    users = figures(server("a", "alice", {SLICE: 4}), gpus=1)
    said = refusal(users, server("a", "alice", {SLICE: 4}, "two"))
    assert said == (
        f"{HEAD}you may hold 1 GPU at a time. You hold 0.57, and this needs 0.57. "
        "Stop another of your servers or jobs, and try again."
    )
    assert parse_user_refusal(said) == ("class", "user alice", None)
    assert parse_refusal(said) is None  # or a team would lend allowance for it
    assert refusal(users, server("a", "alice", {GPU: 2}, "two")).endswith(
        "needs 2. Choose fewer or smaller GPUs."
    )


def test_seven_slices_fit_in_one_gpu_and_an_eighth_does_not():
    users = figures(*(server("a", "alice", {SLICE: 1}, str(each)) for each in range(6)), gpus=1)
    assert refusal(users, seventh := server("a", "alice", {SLICE: 1})) == ""
    assert "You hold 1, and this needs 0.14" in refusal(put(users, seventh), seventh)


def test_nobody_is_refused_for_a_user_whose_name_is_like_theirs():
    names = ("alice", "0alice", "alice0", "celia", "Alice", "a_b-c.d", "0")  # most are in one group
    for holder in names:
        users = figures(server("a", holder, {GPU: 1}), gpus=1)
        assert [each for each in names if refusal(users, server("a", each, {GPU: 1}, "two"))] == [holder]


def test_pods_without_the_label_or_with_an_empty_one_are_one_user():
    users = figures(pod("a", {GPU: 1}, "bare"), gpus=1)
    for manifest in (pod("a", {GPU: 1}), of_user(pod("a", {GPU: 1}), "")):
        said = refusal(users, manifest)
        assert parse_user_refusal(said).who == f"pods without the label {USERNAME}"
        assert said.endswith("All pods without that label count as one user.")
    assert refusal(users, server("a", "alice", {GPU: 1})) == ""


def test_a_user_who_is_over_the_limit_can_still_start_without_a_gpu():
    users = figures(server("a", "alice", {GPU: 3}), gpus=1, gpuHours=WEEKLY)
    users.set_spent("alice", MONDAY)
    assert refusal(users, server("a", "alice", {"example.com/nic": 1}, "two")) == ""
    assert refusal(users, of_user(claim_pod("a", "two", template="nic"), "alice")) == ""


def test_what_is_held_lapses_without_an_operator_and_the_limit_on_one_pod_does_not():
    users = figures(server("a", "alice", {GPU: 1}), gpus=1)
    assert refusal(users, server("a", "alice", {GPU: 1}, "two"), until=NOW + 1)
    assert refusal(users, server("a", "alice", {GPU: 1}, "two"), until=NOW) == ""
    assert "You hold 0, and this needs 2" in refusal(users, server("a", "alice", {GPU: 2}, "two"), until=NOW)


def test_spent_hours_refuse_until_they_come_back_with_no_operator_and_say_when_in_local_time():
    users, wanted = figures(gpuHours=WEEKLY), server("a", "alice", {SLICE: 1})
    assert refusal(users, server("a", "alice", {GPU: 8})) == ""
    users.set_spent("alice", MONDAY)
    when = "20 GPU-hours a week are spent, and come back on Monday 4 January 2027 at 00:00 (Europe/Paris)"
    assert (said := refusal(users, wanted, until=0)) == (
        f"{HEAD}your {when}. Without hours you may hold 0 GPUs at a time. You hold 0, and this needs 0.14. "
        "You can still start without a GPU."
    )
    assert parse_user_refusal(said).hours == when
    assert stored_spent(stored(users)["spec"]) == {"alice": MONDAY}
    users.set_spent("alice", NOW)
    assert refusal(users, wanted, until=0) == ""


def test_a_user_without_hours_keeps_gpus_when_spent():
    users = figures(gpus=2, gpuHours={"limit": 1, "period": "Once", "gpusWhenSpent": "1/7"})
    users.set_spent("alice", FOREVER)
    assert refusal(users, server("a", "alice", {SLICE: 1})) == ""
    assert "do not come back. Without hours you may hold 0.14 GPUs" in refusal(
        users, server("a", "alice", {GPU: 1})
    )


def test_a_pod_is_refused_for_the_claims_that_it_would_bring_and_not_for_one_that_is_counted():
    one = request("gpu.nvidia.com")
    users = figures(
        claim_template("a", "card", one), claim("a", "mine", one), claim("a", "spare", one), gpus=1
    )
    put(users, of_user(claim_pod("a", "first", "mine"), "alice"))
    for asks, is_refused in (
        ({"template": "card"}, True),
        ({"claim_name": "spare"}, True),
        ({"claim_name": "mine"}, False),
    ):
        assert bool(refusal(users, of_user(claim_pod("a", "second", **asks), "alice"))) == is_refused
        assert refusal(users, of_user(claim_pod("a", "second", **asks), "bob")) == ""


def test_parts_of_cards_count():
    half = of_user(part_pod("a", {"gpu-memory": "20480"}, "half"), "alice")
    users = figures(half, gpus=1)
    assert refusal(users, half) == ""
    assert "You hold 0.5, and this needs 0.65." in refusal(
        users, of_user(part_pod("a", {"gpu-fraction": "0.65"}), "alice")
    )


def test_a_scoped_policy_limits_only_the_pods_in_its_scope():
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]}
    users = figures(server("a", "alice", {GPU: 4}), spec={"scopeSelector": scope}, gpus=1)
    assert refusal(users, server("a", "alice", {GPU: 2}, "low")) == ""
    assert "You hold 0," in refusal(users, server("a", "alice", {GPU: 2}, "high", priorityClassName="high"))


def test_the_warning_has_the_refusal_in_it():
    users, wanted = figures(gpus=1), server("a", "alice", {GPU: 2})
    assert refusal(users, wanted, name="gpuquota-warn-users").endswith(
        f"refused with: {refusal(users, wanted)}"
    )


@pytest.mark.parametrize(
    ("before", "is_fixed"),
    [
        (server("a", "alice", {GPU: 1}), True),
        (of_user(claim_pod("a", "p", "mine"), "alice"), True),
        (of_user(part_pod("a", {"gpu-fraction": "0.5"}), "alice"), True),
        (server("a", "alice", {}), False),
        (server("a", "alice", {GPU: 1}) | {"status": {"phase": "Succeeded"}}, False),
    ],
)
def test_the_user_of_a_pod_that_holds_gpus_cannot_change(before, is_fixed):
    def is_refused(old, **labels):
        new = old | {"metadata": old["metadata"] | {"labels": labels}}
        return bool(guard(USER_LABEL_GUARD).refusal(new, old=old, params=stored(figures(gpus=1))))

    assert is_refused(before, **{USERNAME: "bob"}) == is_refused(before) == is_fixed
    assert is_refused(of_user(before, ""), **{USERNAME: "bob"}) == is_fixed
    assert not is_refused(before, **{USERNAME: "alice", "stage": "done"})


_LIMITS = st.dictionaries(st.sampled_from([GPU, SLICE, HALF]), st.integers(0, 4), max_size=2)


def _pod(user, main, init, restarts):
    before = [container(each, f"init-{n}", **restarts) for n, each in enumerate(init)]
    nic = container({"example.com/nic": 1})
    return of_user(pod("a", containers=[*map(container, main), nic], initContainers=before), user)


_PODS = st.builds(
    _pod,
    st.sampled_from(["a", "aa", ""]),
    st.lists(_LIMITS, min_size=1, max_size=2),
    st.lists(_LIMITS, max_size=2),
    st.sampled_from([{}, {"restartPolicy": "Always"}]),
)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    st.lists(_PODS, max_size=3), _PODS, st.sampled_from([0, "1/7", "3/7", 0.5, 1, "13/7", 5]), st.booleans()
)
def test_the_guard_admits_just_what_the_rules_do(held, new, gpus, is_spent):
    users = PolicyUsers(rules_with(gpus))
    put(users, *(each | {"metadata": each["metadata"] | {"name": str(n)}} for n, each in enumerate(held)))
    user = new["metadata"]["labels"][USERNAME]
    users.set_spent(user, MONDAY if is_spent else None)
    asked = users.holdings.cost_of_new("a", record(new).spec)
    admits = users.rules.admits(users.holdings.totals.get(user, NOTHING), asked, is_spent)
    assert (refusal(users, new) == "") == admits


@cache
def rules_with(gpus):
    return rules(gpus=gpus, gpuHours=WEEKLY | {"gpusWhenSpent": "4/7"})
