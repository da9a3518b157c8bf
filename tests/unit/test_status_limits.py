"""What the operator writes into a managed quota's status."""

from dataclasses import replace
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from gpuquota.budget.admission import admit
from gpuquota.budget.charges import Charge
from gpuquota.budget.status_limits import admits_its_budget, caps_among, keys_to_lift, status_limits
from gpuquota.model.meta import Meta
from gpuquota.model.names import LIFTED, key_subject
from gpuquota.recount.count import charge_of
from gpuquota.recount.unseen import SETTLE_SECONDS, UnseenCharges
from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU, mig, policy
from tests.support.fleet import MIXED_FLEET
from tests.support.snapshots import rendered, snapshot

CARDS, SLICES = f"requests.{GPU}", f"requests.{mig('1g.10gb')}"


def managed(used=(), **spec):
    (quota,) = snapshot(rendered(policy("p", "a", **spec), *MIXED_FLEET).manifest("a")).quotas
    return replace(quota, enforced=quota.hard, used=dict.fromkeys(quota.hard, Fraction(0)) | dict(used))


def neighbour(hard, **spec):
    return snapshot(objects.quota("a", "other", hard, **spec)).quotas[0]


@given(st.randoms())
def test_a_key_admits_exactly_what_the_budget_does(chance):
    quota = managed(gpus=f"{chance.randint(0, 60)}/7", resources=[{"name": GPU, "max": chance.randint(0, 9)}])
    quota = replace(quota, used={key: Fraction(chance.choice([0, 0, 1, 2])) for key in quota.hard})
    limits = status_limits(quota)
    for key, limit in limits.items():
        for count in (each for each in (limit - quota.used[key], limit - quota.used[key] + 1) if each > 0):
            (asking,) = snapshot(objects.pod("a", {key_subject(key): count})).pods
            fits = admit(quota, charge_of(asking)).admitted
            assert fits == (quota.used[key] + count <= limit)
    lowered = replace(quota, enforced=limits)
    assert lowered.synced and admits_its_budget(lowered)


def test_a_raised_budget_is_not_in_force_while_the_status_has_the_old_limits():
    before = status_limits(managed({CARDS: 1}, gpus=2))
    assert not admits_its_budget(replace(managed({CARDS: 1}, gpus=4), enforced=before))
    assert not replace(managed({CARDS: 1}, gpus=1), enforced=before).synced


def test_keys_are_lifted_only_beside_a_quota_that_does_not_count_the_same_pods():
    quota = managed({CARDS: 1}, gpus=2, resources=[{"name": mig("1g.10gb"), "max": 3}])
    for hard in ({"requests.cpu": 9, "count/configmaps": 9}, {"pods": 9}, {CARDS: 9}):
        assert CARDS not in keys_to_lift(quota, [quota, neighbour(hard)])
    for other in (neighbour({"count/configmaps": 9}), neighbour({"pods": 9}, scopes=["Terminating"])):
        lifted = keys_to_lift(quota, [other])
        assert {CARDS, SLICES} <= lifted and caps_among(quota, lifted) == {SLICES}
        assert set(status_limits(replace(quota, lifted=lifted)).values()) == {LIFTED}


@given(st.randoms())
def test_a_charge_on_its_way_is_never_released_and_a_failed_one_always_is(chance):
    """The watches on quotas and on pods lag each by their own amount, and some creates fail."""
    quota, creates, at = managed(gpus=1000), [], 100.0
    for _ in range(30):
        at += chance.choice([0.01, 0.3, 2, 7]) * chance.random()
        creates.append(
            (at - chance.random() / 2, at, None if chance.random() < 0.2 else at + 2 * chance.random())
        )
    quota_lag, pod_lag = chance.random(), chance.random()
    news = [(charged + quota_lag, index, "charge") for index, (_, charged, _) in enumerate(creates)]
    news += [(stored + pod_lag, index, "pod") for index, (_, _, stored) in enumerate(creates) if stored]
    unseen, known = (
        UnseenCharges(replace(quota, status_changed=90.0), 90.0, False),
        {"charge": set(), "pod": set()},
    )

    for now, index, what in sorted(news):
        created, charged, _ = creates[index]
        known[what].add(index)
        if what == "charge":
            used = {**quota.used, CARDS: Fraction(len(known["charge"]))}
            unseen.quota_changed(replace(quota, used=used, status_changed=float(int(charged))), now)
        else:
            unseen.arrived(Charge(Meta("Pod", "x", created=float(int(created))), {CARDS: Fraction(1)}), now)
        unseen.forget_expired(now)
        real = {each for each in known["charge"] if creates[each][2]}
        assert len(known["pod"]) + unseen.count(CARDS) >= len(real)

    unseen.forget_expired(now + SETTLE_SECONDS)
    assert unseen.count(CARDS) == 0
