"""What each user holds."""

import random
from fractions import Fraction

from gpuquota.api.fields import GpuHours
from gpuquota.model.meta import format_time
from gpuquota.model.share import Share
from gpuquota.sandbox.devices import claim, claim_pod, claim_template, request
from gpuquota.sandbox.hub import server
from gpuquota.sandbox.objects import GPU
from gpuquota.users import figures as module
from gpuquota.users.figures import PolicyUsers
from gpuquota.users.hours import outlook
from tests.support.users import NOW, SLICE, figures, of_user, put, record, rules, stored

CARD = request("gpu.nvidia.com")


def aged(manifest, seconds, **more):
    return manifest | {
        "metadata": manifest["metadata"] | {"creationTimestamp": format_time(NOW - seconds), **more}
    }


def held(users):
    return {user: share.gpus for user, share in users.holdings.totals.items()}


def test_a_user_is_counted_across_namespaces_until_a_pod_has_ended():
    users = figures(server("a", "alice", {GPU: 1}), other := server("b", "alice", {GPU: 2}), gpus=1)
    assert (held(users), users.over) == ({"alice": 3}, {"alice"})
    put(users, other | {"status": {"phase": "Failed"}})
    assert (held(users), users.over) == ({"alice": 1}, set())


def test_a_template_stands_for_its_claim_until_that_is_made_and_the_two_never_count_twice():
    pod = of_user(claim_pod("a", "p", template="card"), "alice")
    users = figures(claim_template("a", "card", CARD), pod, gpus=1)
    assert held(users) == {"alice": 1}
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": True}]
    put(users, aged(claim("a", "p-gpu", CARD), 0, ownerReferences=owners))
    assert (held(users), stored(users)["spec"]["claims"]) == ({"alice": 1}, {})
    put(users, pod | {"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "p-gpu"}]}})
    users.update(users.holdings.set_claim(True, "a", "card", None))
    assert held(users) == {"alice": 1}


def test_a_shared_claim_counts_once_for_the_oldest_pod_and_for_nobody_without_one():
    first, second = (
        aged(of_user(claim_pod("a", user, "shared"), user), age) for user, age in (("bob", 9), ("al", 5))
    )
    users = figures(claim("a", "shared", CARD), gpus=1)
    assert held(users) == {}
    assert held(put(users, second, first)) == {"bob": 1}
    assert held(put(users, first | {"status": {"phase": "Succeeded"}})) == {"al": 1}


def test_the_newest_pods_are_the_excess_and_none_is_taken_for_one_that_is_already_stopping():
    def beyond(users):
        [excess] = users.excesses()
        return [each.pod.meta.name[-1] for each in excess.newest_beyond()]

    pods = [aged(server("a", "alice", {GPU: 1}, str(n)), 60 - n) for n in range(4)]
    users = figures(*pods, server("a", "bob", {GPU: 2}), gpus=2, gpuHours={"limit": 1, "period": "Day"})
    assert beyond(users) == ["3", "2"]
    put(users, aged(pods[0], 60, deletionTimestamp=format_time(NOW + 30)))
    assert beyond(users) == ["3"]
    users.set_spent("alice", NOW + 60)
    assert beyond(users) == ["3", "2", "1"]


def test_running_sums_equal_a_fresh_count_whatever_the_order_of_changes():
    chance, users, live = random.Random(28), figures(gpus=1), {}

    def any_object(kind, namespace, name):
        if kind != "Pod":
            make = claim if kind == "ResourceClaim" else claim_template
            return make(namespace, name, request("gpu.nvidia.com", count=chance.randint(1, 3)))
        asks = {chance.choice(["claim_name", "template"]): chance.choice("xy")}
        pod = chance.choice(
            [claim_pod(namespace, name, **asks), server(namespace, "", {SLICE: chance.randint(1, 9)})]
        )
        return aged(of_user(pod, chance.choice(["al", "bo", ""])), chance.randint(0, 3), name=name)

    for _ in range(600):
        kind = chance.choice(["Pod", "Pod", "ResourceClaim", "ResourceClaimTemplate"])
        key = kind, chance.choice("ab"), chance.choice("xyzw" if kind == "Pod" else "xy")
        if chance.random() < 0.7:
            put(users, live.setdefault(key, {}).update(any_object(*key)) or live[key])
        elif live.pop(key, None) and kind == "Pod":
            users.update(users.holdings.set_pod(*key[1:], None, NOW))
        elif kind != "Pod":
            users.update(users.holdings.set_claim(kind != "ResourceClaim", *key[1:], None))
        fresh = put(PolicyUsers(users.rules), *live.values())
        assert (users.holdings.totals, users.over) == (fresh.holdings.totals, fresh.over)
        assert stored(users)["spec"]["claims"] == stored(fresh)["spec"]["claims"]
    users.update(users.holdings.forget("a") | users.holdings.forget("b"))
    assert (users.size, stored(users)["spec"]["users"]) == (0, {})


def test_five_thousand_users_with_the_longest_names_and_no_hours_fit_in_one_object():
    users, pod = (
        PolicyUsers(rules(gpus=1, gpuHours={"limit": 1, "period": "Day"})),
        server("a", "x", {SLICE: 1}),
    )
    for number in range(5000):
        users.holdings.set_pod("a", str(number), record(of_user(pod, name := f"{number:063}")), NOW)
        users.set_spent(name, NOW + 60)
    assert not users.left_out
    assert len(str(stored(users))) - users.size + module.MOST_BYTES < 900_000


def test_a_user_who_does_not_fit_in_the_object_is_known_and_gets_in_when_another_leaves(monkeypatch):
    monkeypatch.setattr(module, "MOST_BYTES", 15)
    users = figures(server("a", "alice", {GPU: 1}), server("a", "bob", {GPU: 2}), gpus=1)
    assert (users.left_out, users.over, users.holdings.totals["bob"]) == ({"bob"}, {"bob"}, Share.of(2))
    users.update(users.holdings.set_pod("a", "jupyter-alice", None, NOW))
    assert not users.left_out
    assert [each[:5] for each in stored(users)["spec"]["users"].values()] == [" bob="]


def test_hours_come_back_with_the_next_period_that_an_overspend_leaves_any_of():
    terms, day = GpuHours.model_validate({"limit": 4, "period": "Day"}), 86400

    def seen_at(now, held_for):
        def spent(since, until):
            return Fraction(max(min(until, NOW + held_for * 3600) - max(since, NOW), 0), 3600)

        return outlook(terms, [(NOW, terms)], spent, Fraction(now < NOW + held_for * 3600), now)

    assert seen_at(NOW + 3600, 5) == (None, NOW + 4 * 3600)
    assert seen_at(NOW + 6 * 3600, 5) == (NOW + day, NOW + day)
    assert seen_at(NOW + day, 5).returns_at is None
    assert seen_at(NOW + day, 9).returns_at == NOW + 2 * day
