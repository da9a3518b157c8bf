"""A part of a card that a pod takes by annotation counts against the budget. No KAI runs: pods name their node."""

from fractions import Fraction

import pytest

from gpuquota.budget.refusals import parse_refusal
from gpuquota.model.names import CARD_MEMORY_REPORT
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, deployment, pod, policy
from gpuquota.sandbox.processes import wait_for
from tests.support.card_parts import HALF, RESERVATIONS, SPELLINGS, part_pod, reservation_pod, sharing_node
from tests.support.extremes import editor
from tests.support.people import data


@pytest.mark.kubernetes("1.30", "1.34")
def test_parts_of_cards_fill_a_budget_and_no_tenant_can_shed_them(world):
    api, shared = world.api, {"cards": "shared"}
    home, empty = world.namespace(shared), world.namespace()
    reservations = {"name": RESERVATIONS, "labels": shared}
    api.apply(sharing_node(), {"apiVersion": "v1", "kind": "Namespace", "metadata": reservations})
    api.apply(
        {
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "default", "namespace": RESERVATIONS},
        }
    )
    world.namespaces.append(RESERVATIONS)
    world.start_operator()
    api.apply(policy("team", gpus=1, namespaceSelector={"matchLabels": shared}))
    world.wait_condition("team", "Enforced", "True")
    world.enforce("none", empty, gpus=0)
    tenant = editor(world, home)

    def refusal(manifest):
        wait_for("a refusal", lambda: not api.dry_run(manifest).ok)
        return parse_refusal(api.dry_run(manifest).message)

    wait_for(
        "the cards' size", lambda: CARD_MEMORY_REPORT in world.quota(empty, "none")["metadata"]["annotations"]
    )
    wait_for("the guard to have it", lambda: refusal(part_pod(empty, {"gpu-memory": "10240"})).requested < 1)
    for annotations, gpus in SPELLINGS:
        assert refusal(part_pod(empty, annotations)).requested == Fraction(gpus), annotations
    assert api.dry_run(part_pod(empty, HALF, schedulerName="default-scheduler")).ok

    first = tenant.create(part_pod(home, HALF, "first", nodeName="n1"))
    wait_for("half a card", lambda: world.status("team")["used"] == "0.5")
    assert refusal(pod(home, {GPU: 1})).used == Fraction(1, 2)
    assert "exceeded quota" in tenant.try_create(reservation_pod(home)).message
    second = tenant.create(part_pod(home, {"gpu-memory": "20480"}, "second", nodeName="n1"))
    assert refusal(part_pod(home, {"gpu-fraction": "0.01"})).used == 1
    for name in "ab":
        api.create(reservation_pod(name=name))
    assert not api.items(f"/api/v1/namespaces/{RESERVATIONS}/resourcequotas")

    def edit(target, annotations):
        change = {"metadata": {"annotations": annotations}}
        return tenant.request("PATCH", path_of(target), change, "application/merge-patch+json")

    plain = tenant.create(part_pod(home, {}, "plain"))
    for target, value in ((first, "0.01"), (first, None), (plain, "0.5")):
        assert "cannot be changed" in edit(target, {"gpu-fraction": value}).message
    assert edit(first, {"note": "anything else"}).ok

    def billed():
        return {
            row["namespace"]
            for row in data(world.cli, "report", "--by", "namespace")["rows"]
            if row["gpuHours"]
        }

    assert wait_for("its hours", billed) == {home}
    tenant.delete(path_of(second))
    world.admit(part_pod(home, HALF))


def test_a_refused_part_of_a_card_calls_for_a_teams_allowance(world):
    home, other = world.namespace(), world.namespace()
    world.api.apply(sharing_node())
    world.start_operator()
    world.enforce("team", home, other, sharedGPUs=2)
    world.admit(pod(home, {GPU: 1}))
    wait_for("its allowance to be full", lambda: not world.api.dry_run(part_pod(home, HALF)).ok)
    serving = deployment(home, "serve", {}, 1, schedulerName="kai-scheduler")
    serving["spec"]["template"]["metadata"]["annotations"] = HALF
    world.api.create(serving)
    wait_for("its pod", lambda: world.status("team")["used"] == "1.5")
