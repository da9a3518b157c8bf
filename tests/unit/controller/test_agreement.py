"""Once the operator has settled, the commands and the Python interface agree with it and with each other."""

import json
import re
from fractions import Fraction
from random import Random
from unittest import mock

import pytest

from gpuquota.audit.run import audit
from gpuquota.budget.annotations import stored_rules
from gpuquota.policy.plan import plan_policy
from gpuquota.policy.recall import inventory_of
from gpuquota.policy.render import render
from gpuquota.sandbox.objects import GPU, grant, job, policy
from tests.support.budgets_in_time import record, run_pod
from tests.support.dumps import invoke
from tests.support.models import fleet
from tests.support.snapshots import snapshot

NAMES, DAY = ("dev", "prod"), 86400
_DUMPED = ("nodes", "namespaces", "gpuquotapolicies", "gpugrants", "priorityclasses", "resourcequotas")


def mix(draw, now):
    spec = draw.choice([{"gpus": 4}, {"sharedGPUs": 6}, {"sharedGPUs": 8, "gpus": 5, "guaranteedGPUs": 1}])
    cap = draw.choice(["gpus", "sharedGPUs"] if "sharedGPUs" in spec else ["gpus"])
    options = {
        "models": [
            {"name": "h100", cap: 2},
            {"name": "a100"},
        ],
        "gpuHours": {"limit": draw.choice(["0.01", 5000]), "period": "Month", "gpusWhenSpent": 1},
        "enforcement": "Warn",
        "strict": True,
    }
    spec |= {name: value for name, value in options.items() if draw.random() < 0.4}
    spans = [
        (None, now + DAY),
        (None, now - DAY),
        (now + DAY, now + 2 * DAY),
        (None, now + 30),
        (now + 30, now + DAY),
    ]
    grants = [
        grant(
            f"g{index}",
            "p",
            end,
            start,
            gpus=draw.randint(1, 3),
            **draw.choice([{}, {"namespace": "dev"}]),
            **draw.choice([{}, {"model": "h100"}]),
        )
        for index, (start, end) in enumerate(draw.sample(spans, draw.randint(0, 3)))
    ]
    return policy("p", *NAMES, **spec), *grants


def ask(*args, objects, now):
    with mock.patch("time.time", return_value=now):
        version = ("--kubernetes-version", "1.34")
        return invoke(*args, *version, "-f", "-", stdin="\n".join(map(json.dumps, objects)))


def allowed(text):
    """The limit that a message says a pod is too large for."""
    found = re.findall(
        r"policy p allows (?:a|the) namespace (\d+)",
        " ".join(re.sub(r"model \w+ in policy", "", text).split()),
    )
    return {Fraction(each) for each in found}


@pytest.mark.parametrize("seed", range(16))
def test_plan_is_empty_and_every_reader_finds_the_operators_limits(cluster, seed):
    manifests = mix(Random(seed), int(cluster.clock.now()))
    cluster.apply(*fleet(), *manifests)
    run_pod(cluster, "dev", 1)
    cluster.advance(120)
    now, spec = cluster.clock.now(), manifests[0]["spec"]
    dump = [each for (plural, _, _), each in cluster.api._objects.items() if plural in _DUMPED]
    too_large = job("prod", "train", {GPU: 60})
    rules = {name: stored_rules(record(cluster, name)).at(now) for name in NAMES}

    plan, found = ask("plan", objects=dump, now=now), snapshot(*dump, too_large, now=now)
    assert plan.exit_code == 0, plan.output
    scripted = plan_policy(render(found.policies[0], inventory_of(found, now), (1, 34)), found)
    assert not scripted.differs
    budgets = {name: each.ceiling.gpus for name, each in rules.items()}
    assert {
        each.namespace: each.desired.limits.of(each.namespace).ceiling for each in scripted.quotas
    } == budgets

    # Only the quotas say whether the hours are spent. Otherwise it makes no difference if they are left out.
    without_quotas = [each for each in dump if each["kind"] != "ResourceQuota"]
    for objects in (dump, *[without_quotas] * ("gpuHours" not in spec)):
        status = json.loads(ask("status", "-o", "json", objects=objects, now=now).stdout)
        assert {each["namespace"]: Fraction(each["budget"]) for each in status["namespaces"]} == budgets
        objects = [*objects, too_large]
        why, audited = (
            ask(*each, objects=objects, now=now).stdout for each in (("why", "job/train"), ("audit",))
        )
        by_script = " ".join(each.message for each in audit(snapshot(*objects), now).findings)
        if "enforcement" in spec:
            assert allowed(why) == allowed(audited) == allowed(by_script) == set()
        elif not rules["prod"].hours_spent:
            # A pod can never run only if it is too large for every coming budget too.
            assert allowed(audited) == allowed(by_script) == {rules["prod"].highest_ceiling.gpus}
            assert allowed(why) == {budgets["prod"]}
