"""What a real API server lets a tenant or a script write, and what the ledger makes of it."""

from contextlib import suppress
from functools import partial
from random import Random

import pytest

from gpuquota.model.meta import parse_time
from gpuquota.model.names import API_VERSION
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.binaries import SandboxError
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for
from tests.e2e.test_ledger import bound, report, seconds, viewer, wait_for_the_ledger
from tests.support.dra import Dra
from tests.support.extreme_amounts import HELD, Case
from tests.support.extremes import editor
from tests.support.metering import scoped
from tests.support.world import LEDGER

MERGE = "application/merge-patch+json"


@pytest.mark.loopback
def test_no_time_that_a_tenant_writes_changes_its_hours(world):
    api, dra, ours = world.api, Dra(world), world.namespace()
    api.apply(objects.whole_node("whole", product="Tesla-T4"), scoped("timed", ours, "Terminating"))
    dra.publish(
        *devices.nvidia_classes(), devices.resource_slice("dra", devices.whole_gpus(2, "dra", "NVIDIA L4"))
    )
    world.start_operator()
    world.enforce("all", ours, gpus=8)
    tenant = editor(world, ours)

    path, pod_start = bound(world, pod(ours, {GPU: 1}))
    claim = devices.claim(ours, "two", devices.request(count=2))
    claim_path = path_of(world.admit(dra.versioned(claim)))
    entry = {
        "manager": "mine",
        "operation": "Update",
        "subresource": "status",
        "time": "2099-01-01T00:00:00Z",
    }
    entry |= {"apiVersion": world.cluster.dra_version, "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {}}}
    forged = tenant.request("PATCH", claim_path, {"metadata": {"managedFields": [entry]}}, MERGE)
    assert entry in forged.expect_ok()["metadata"]["managedFields"]
    user, claim_start = bound(
        world, pod(ours, {}, resourceClaims=[{"name": "gpus", "resourceClaimName": "two"}])
    )
    wait_for_the_ledger(world, claim_start + 1)

    before = parse_time(report(world)["meteredThrough"])
    tenant.request("PATCH", path, {"spec": {"activeDeadlineSeconds": 9999}}, MERGE).expect_ok()
    deleted = tenant.request("DELETE", path, {"gracePeriodSeconds": 9999999999}).expect_ok()
    assert deleted["metadata"]["deletionTimestamp"] < "1800"
    wait_for("the new scope's hours", lambda: seconds(report(world), policy="timed") >= 2)

    data = report(world)
    through = parse_time(data["meteredThrough"])
    assert seconds(data, policy="all", model="Tesla-T4") == through - pod_start
    assert seconds(data, policy="timed") <= through - before
    # The claim is allocated between its pod's creation and its binding.
    created = parse_time(api.get(user)["metadata"]["creationTimestamp"])
    assert through - claim_start - 1 <= seconds(data, model="NVIDIA-L4") / 2 <= through - created + 1


@pytest.mark.loopback
def test_the_next_team_with_a_namespaces_name_sees_only_its_own_hours(world):
    api, name = world.api, world.namespace()
    api.apply(objects.whole_node("whole"))
    world.start_operator()
    for team in ("former", "next"):
        world.enforce(team, name, gpus=1)
        path, _ = bound(world, pod(name, {GPU: 1}))
        tenant = viewer(world, name)
        wait_for(f"the hours of {team}", lambda team=team: seconds(report(world), policy=team))
        api.delete(path)

        def own(tenant=tenant):
            return {row["policy"] for row in report(world, "-n", name, kubeconfig=tenant)["rows"]}

        assert wait_for("the statement", lambda team=team: team in (found := own()) and found) == {team}
        if team == "former":
            api.delete(path_of(objects.policy(team)))
            api.delete(f"/api/v1/namespaces/{name}")
            wait_for("the namespace to go", lambda: api.find(f"/api/v1/namespaces/{name}") is None)
            world.cluster.add_namespace(name)
    assert {row["policy"] for row in report(world)["rows"]} == {"former", "next"}


@pytest.mark.loopback
def test_the_crds_refuse_an_amount_out_of_range_and_all_that_they_accept_can_be_stored(world):
    api, chance = world.api, Random(21)
    for hours, is_accepted in (
        (0.1 + 0.2 - 0.3, False),
        (9.9e-10, False),
        (1e-9, True),
        (0, True),
        (1.1e11, False),
    ):
        manifest = objects.grant("edge", "none", 2**31, gpus=1, gpuHours=hours)
        answer = api.dry_run(manifest)
        assert (answer.ok, hours) == (is_accepted, hours)
        assert answer.ok or "spec.gpuHours" in answer.message

    cases = [Case.at_random(chance, world.namespace()) for _ in range(6)]
    api.apply(objects.whole_node("whole"), *(each for case in cases for each in (case.policy, case.grant)))
    world.start_operator()
    reasons = [wait_for("a status", partial(world.condition, case.name, "Ready"))["reason"] for case in cases]
    # The guards count in 64 bits, so a large budget with a fine weight is invalid, and its status says so.
    valid = [case for case, reason in zip(cases, reasons, strict=True) if reason != "InvalidSpec"]
    assert len(valid) >= 4
    for case in valid:
        world.wait_condition(case.name, "Ready", "True")
        world.admit(pod(case.namespace, {GPU: HELD}, nodeName="whole"))

    def check(case):
        statement = api.find(f"/apis/{API_VERSION}/namespaces/{case.namespace}/gpustatements/hours")
        case.check(
            world.quota(case.namespace, case.name), world.status(case.name), api.items(LEDGER)[-1], statement
        )
        return True

    def is_stored(case):
        with suppress(AssertionError, AttributeError, IndexError, TypeError):  # not all is written yet
            return check(case)

    for case in valid:
        with suppress(SandboxError):  # the check then says what is missing
            wait_for("all to be stored", partial(is_stored, case), every=0.5)
        check(case)
