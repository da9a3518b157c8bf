"""What the commands and the ledger make of pods that take part of a card by annotation."""

import json
from fractions import Fraction
from random import Random

import pytest

from gpuquota.budget.weights import Weights
from gpuquota.cluster import kinds
from gpuquota.fleet.inventory import Inventory
from gpuquota.ledger.holdings import held_resources
from gpuquota.model.card_parts import MILLION, PARTS_KEY, WHOLE_KEY
from gpuquota.model.share import Share
from gpuquota.sandbox.objects import GPU, deployment, policy
from tests.support.card_parts import HALF, RESERVATIONS, SPELLINGS, part_pod, reservation_pod, sharing_node
from tests.support.mig import run
from tests.support.simulation import namespace

POLICY = policy("team", "team", gpus=1)


def running(manifest):
    manifest["metadata"]["uid"] = manifest["metadata"]["name"]
    manifest["spec"]["nodeName"] = "n1"
    return manifest | {"status": {"phase": "Running"}}


def cluster(halves):
    pods = [running(part_pod("team", HALF, f"llm-{index}")) for index in range(halves)]
    return [sharing_node(), namespace("team"), namespace(RESERVATIONS), running(reservation_pod()), *pods]


def findings(*objects):
    found = json.loads(run("audit", objects, "-o", "json").stdout)["findings"]
    return {each["code"]: each for each in found}


@pytest.mark.parametrize(("annotations", "gpus"), SPELLINGS)
def test_hours_go_by_the_card_that_the_pod_got_and_no_value_is_zero(annotations, gpus):
    pod, node = kinds.POD.parse(part_pod("team", annotations, "a")), kinds.NODE.parse(sharing_node())
    assert list(held_resources(pod, node, Inventory(card_mebibytes=1024))) == [(GPU, Fraction(gpus))]


def test_plan_status_and_audit_count_three_halves_as_over_a_budget_of_one():
    objects = [POLICY, *cluster(3)]
    assert "team 1.5 1 over budget" in " ".join(run("plan", objects).stdout.split())
    assert " 1 1.5 " in " ".join(run("status", objects).stdout.split())
    found = findings(*objects)
    assert found.keys() == {"OverBudget"}
    assert "come to 1.5" in found["OverBudget"]["message"]


def test_memory_is_a_part_of_the_smallest_card():
    pod = running(part_pod("team", {"gpu-memory": "10240"}, "a"))
    objects = [POLICY, *cluster(0), sharing_node("small", mebibytes=20480), pod]
    assert "team 0.5 1" in " ".join(run("plan", objects).stdout.split())


@pytest.mark.parametrize("whole", [True, False])
def test_why_names_the_parts_that_keep_a_pod_of_either_sort_out(whole):
    waiting = deployment("team", "next", {GPU: 1} if whole else {}, 1, schedulerName="kai-scheduler")
    waiting["spec"]["template"]["metadata"]["annotations"] = {} if whole else HALF
    answer = run("why", [POLICY, *cluster(2), waiting], "deployment/next", "-n", "team")
    assert answer.exit_code == 1
    assert f"Pod/llm-1 1/2 {GPU}" in " ".join(answer.stdout.split())


def test_a_reservation_pod_is_charged_to_nobody_and_a_copy_of_one_is_charged():
    assert findings(*cluster(1)).keys() == {"UnmeteredAccess"}
    everyone = policy("all", gpus=1, namespaceSelector={})
    plan = run("plan", [everyone, *cluster(1), running(reservation_pod("team", "copy"))]).stdout
    assert RESERVATIONS not in plan
    assert "team 1.5 1 over budget" in " ".join(plan.split())


def test_parts_are_added_exactly_and_rounded_up_only_to_whole_units():
    random = Random(25)
    for _ in range(200):
        share = Share.of(Fraction(random.randint(1, 8), random.randint(1, 8)))
        whole, parts = random.randint(0, 9), random.randint(0, 5 * MILLION)
        weights, amounts = Weights.of([{WHOLE_KEY: share}]), {WHOLE_KEY: whole, PARTS_KEY: parts}
        exact = share.gpus * (whole + Fraction(parts, MILLION))
        assert weights.cost(amounts).gpus == exact
        assert 0 <= weights.in_gpus(weights.total(amounts)).gpus - exact < Fraction(1, share.gpus.denominator)
