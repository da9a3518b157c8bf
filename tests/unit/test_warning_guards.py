"""Under Warn no guard refuses, and each warning is the refusal that Deny gives, word for word."""

from random import Random

import pytest

from gpuquota.budget.admission import admit
from gpuquota.budget.charges import Charge
from gpuquota.budget.warn_only import if_enforced, limiting_nothing
from gpuquota.guards.policies import claim_guard, coverage_guards, guards, name_guard
from gpuquota.guards.warnings import warning_guard
from gpuquota.model.names import ENFORCEMENT_LABEL, LIFTED
from gpuquota.sandbox.objects import GPU, pod, policy
from tests.support.cel import Guard
from tests.support.manual import commands_under
from tests.support.snapshots import rendered, snapshot
from tests.unit.test_guards import FLEET, defaulted, random_claim, random_pod, random_quota, stored


def under_warn(quota):
    lifted = limiting_nothing(quota)
    return lifted | {"status": quota["status"] | {"hard": lifted["spec"]["hard"]}}


@pytest.mark.parametrize(
    ("guard", "make"), [(name_guard(), random_pod), (claim_guard(), random_claim)], ids=["pods", "claims"]
)
def test_a_warning_is_the_refusal_that_deny_gives(guard, make):
    refusing, warning, chance, warned = Guard(guard[0]), Guard(warning_guard(guard)[0]), Random(2), 0
    for _ in range(60):
        quota = random_quota(chance)
        hard = quota["spec"]["hard"]
        quota["status"] = {"hard": hard, "used": dict.fromkeys(hard, "0") | quota["status"]["used"]}
        lifted = under_warn(quota)
        for manifest in (make(chance) for _ in range(4)):
            said = warning.refusal(manifest, params=lifted)
            assert said.partition("It would be refused with: ")[2] == refusing.refusal(manifest, params=quota)
            # As would an earlier release's guard, whose binding does not know the label.
            assert refusing.refusal(manifest, params=lifted) == ""
            warned += bool(said)
    assert warned > 40


def test_every_guard_that_refuses_by_a_managed_quota_skips_a_warning_one_and_has_a_twin():
    selected = {"Deny": 0, "Warn": 0}
    for binding in (each["spec"] for each in guards() if "selector" in each["spec"].get("paramRef", {})):
        wants = {
            each["key"]: each["operator"] for each in binding["paramRef"]["selector"]["matchExpressions"]
        }
        if wants.get("gpuquota.dev/policy") == "Exists":
            action = binding["validationActions"][0]
            assert wants[ENFORCEMENT_LABEL] == {"Deny": "NotIn", "Warn": "In"}[action]
            selected[action] += 1
    assert selected["Deny"] == selected["Warn"] >= 2


def test_the_emergency_way_out_removes_every_binding_that_refuses():
    bindings = (each for each in (*guards(), *coverage_guards((), ())) if "validationActions" in each["spec"])
    refusing = {each["metadata"]["name"] for each in bindings if "Deny" in each["spec"]["validationActions"]}
    assert refusing <= {
        word
        for command in commands_under("Emergency way out", "tasks/emergency-way-out.md")
        for word in command
    }


def test_a_warning_quota_reads_back_as_the_one_that_deny_gives():
    deny, warn = (rendered(policy("p", "a", gpus=2, enforcement=each), *FLEET) for each in ("Deny", "Warn"))
    (enforced,), (trial,) = (snapshot(stored(each)).quotas for each in (deny, warn))
    seen = snapshot(defaulted(pod("a", {GPU: 3}))).pods[0]
    three = Charge.of_pod(seen.meta, seen.spec)

    assert set(warn.manifest("a")["spec"]["hard"].values()) == {str(LIFTED)}
    assert (trial.hard, trial.annotations, trial.policy) == (enforced.hard, enforced.annotations, "p")
    assert warn.matches(trial, warn.annotations_for())
    assert not deny.matches(trial, deny.annotations_for())
    assert not warn.matches(enforced, warn.annotations_for())
    assert admit(trial, three).admitted
    assert admit(if_enforced(trial), three).refusals == admit(enforced, three).refusals != ()


@pytest.mark.parametrize(
    "edit",
    [
        lambda quota: quota["spec"]["hard"].update({f"requests.{GPU}": "1"}),
        lambda quota: quota["metadata"]["annotations"].update({"gpuquota.dev/governs": "."}),
        lambda quota: quota["metadata"]["annotations"].update({"gpuquota.dev/warn.hard": "x"}),
        lambda quota: quota["metadata"]["labels"].pop(ENFORCEMENT_LABEL),
    ],
)
def test_an_edited_warning_quota_is_seen_to_differ(edit):
    warn = rendered(policy("p", "a", gpus=2, enforcement="Warn"), *FLEET)
    quota = stored(warn)
    edit(quota)
    assert not warn.matches(snapshot(quota).quotas[0], warn.annotations_for())
