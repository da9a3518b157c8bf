"""Whatever tenants, approvers, policies and faults do, each stop has a rule that holds, its notice and its approval."""

import random

import pytest

from gpuquota.cluster.client import ApiError
from gpuquota.model.meta import parse_time
from gpuquota.reclaim import notices
from gpuquota.sandbox.objects import GPU
from tests.support.reclaiming import reclaiming

IDLE, HELD, KEEP = 60, 400, 120
MEASURED_WITHIN = 11  # seconds before a stop


class Witness:
    """It judges each stop by what the test itself did, as the write is made."""

    def __init__(self, site):
        self.site, self.noticed_at, self.reasons, self.busy_since, self.faults = site, {}, [], {}, []
        self.terms = {}
        site.api.on_change.append(self._changed)
        admit = site.api.webhook
        site.api.webhook = lambda new: (self._written(new), admit(new))

    def _changed(self, plural, stored):
        if plural == "gpureclaims":
            self.noticed_at.setdefault(stored["metadata"]["uid"], self.site.now())

    def _written(self, new):
        spec = new.get("spec", {})
        if new.get("kind") == "Pod" or spec.get("replicas") == 0 or spec.get("suspend"):
            name = new["metadata"]["name"]
            reclaim = self.site.reclaims(name)[-1]
            self.reasons.append(reclaim["spec"]["reason"])
            checks = self._checks(name, reclaim) | {
                "its uid": reclaim["spec"]["workload"]["uid"] == new["metadata"]["uid"]
            }
            self.faults += [(name, check) for check, holds in checks.items() if not holds]

    def _checks(self, name, reclaim):
        site, spec, now, terms = self.site, reclaim["spec"], self.site.now(), self.terms
        staying = [each for each in site.items("pods") if "deletionTimestamp" not in each["metadata"]]
        starts = [
            parse_time(each["status"]["startTime"])
            for each in staying
            if each["metadata"]["name"].partition(".")[0] == name
        ]
        held = sum(int(each["spec"]["containers"][0]["resources"]["limits"][GPU]) for each in staying)
        worked_at = site.telemetry.worked_at.get(name, 0)
        rule = {
            "Idle": max([*starts, worked_at]) <= now - IDLE
            and self.busy_since.get(name, now) > now - MEASURED_WITHIN,
            "HeldTooLong": min(starts, default=now) <= now - HELD,
            "OverBudget": held > terms["gpus"],
        }
        return {
            "its rule": rule[spec["reason"]],
            "its notice": now >= self.noticed_at[reclaim["metadata"]["uid"]] + terms["notice"] - 0.1,
            "its approval": terms["approval"] == "None" or spec.get("approved"),
            "its keep": now >= (parse_time(spec.get("keepUntil")) or 0),
            "its record": reclaim["status"].get("stop"),
            "Deny": terms["enforcement"] == "Deny",
        }


def act(site, witness, rng, number):
    names = sorted({each["metadata"]["name"].partition(".")[0] for each in site.items("pods")})
    waiting = sorted(site.in_state("AwaitingApproval", "Notice"))
    choice = rng.choice(
        ["start"] * 3
        + ["work", "rest", "approve", "approve", "keep", "undo", "restart", "fail"] * 2
        + ["policy"]
    )
    if choice == "policy" or not witness.terms:
        terms = witness.terms = {
            "gpus": rng.choice([3, 8]),
            "notice": rng.choice([20, 60]),
            "approval": rng.choice(["Required", "None"]),
            "enforcement": rng.choice(["Deny"] * 4 + ["Warn"]),
        }
        rules = {"idleFor": f"{IDLE}s", "heldFor": f"{HELD}s", "overBudget": True, "maxKeep": f"{KEEP}s"}
        site.policy(**terms | {"notice": f"{terms['notice']}s"}, **rules)
    elif choice == "start":
        rng.choice([site.deployment, site.job, site.pod])(f"w{number}", rng.choice([1, 2]))
        names = [f"w{number}"] * (rng.random() < 0.6)
    elif choice == "rest" and site.telemetry.busy:
        site.telemetry.rest(name := rng.choice(sorted(site.telemetry.busy)))
        del witness.busy_since[name]
    elif choice == "approve" and waiting:
        site.ask(rng.choice(waiting), approved=True)
    elif choice == "keep" and waiting:
        site.keep(rng.choice(waiting), rng.randrange(KEEP))
    elif choice == "undo" and (stopped := sorted(site.in_state("Stopped"))):
        site.ask(rng.choice(stopped), undo=True)
    elif choice == "restart":
        site.start_operator()
    elif choice == "fail":
        site.telemetry.error = rng.choice(["", "", "down"])
    if choice in ("start", "work") and names:
        site.telemetry.busy.add(name := rng.choice(names))
        witness.busy_since.setdefault(name, site.now())


@pytest.mark.parametrize("seed", range(5))
def test_nothing_is_stopped_without_a_rule_that_still_holds_its_notice_and_its_approval(
    caplog, monkeypatch, seed
):
    monkeypatch.setattr(notices, "REST", 30)
    monkeypatch.setattr(notices, "PACE_WINDOW", 60)
    rng, faults = random.Random(seed), random.Random(seed)

    def is_spoiled(call):
        return (
            call.method != "GET"
            and call.plural in ("gpureclaims", "deployments", "jobs", "pods")
            and faults.random() < 0.1
        )

    with reclaiming(caplog) as site:
        witness = Witness(site)
        site.api.fault = lambda call: ApiError(503, "unavailable") if is_spoiled(call) else None
        site.api.lose_answer = is_spoiled
        for number in range(120):
            act(site, witness, rng, number)
            site.advance(rng.choice([1, 5, 30]))
    assert witness.faults == []
    assert len(witness.reasons) >= 3
