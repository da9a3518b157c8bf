"""What the API server lets a namespace's own people do to a GPUReclaim."""

import time

import pytest

from gpuquota.install.rbac import rule
from gpuquota.install.reclaim import APPROVER
from gpuquota.model.meta import format_time
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.processes import wait_for
from tests.support.accounts import tenant
from tests.support.people import data, viewer
from tests.support.stopping import MERGE, as_the_operator, notice, rights_to_reclaim

APPROVE = {"spec": {"approved": True}}
NOT_THEIRS = "a GPUReclaim belongs to gpuquota"


@pytest.fixture
def inside(world):
    with rights_to_reclaim(world):
        yield world.namespace()


def keep(hours):
    return {"spec": {"keepUntil": format_time(time.time() + hours * 3600)}}


def tries(api, path, change):
    return api.request("PATCH", path, change, MERGE)


@pytest.mark.kubernetes("1.30", "1.34")
def test_a_tenant_can_only_see_keep_and_undo(world, inside):
    operator = as_the_operator(world)
    path = path_of(operator.create(notice(inside)))
    reader, editor, admin = (tenant(world, inside, role, role) for role in ("view", "edit", "admin"))
    every_verb = "get list create update patch delete deletecollection"
    owner = tenant(world, inside, "owner", [rule("", "pods", "list"), rule("gpuquota.dev", "*", every_verb)])
    wait_for("view to take it in", lambda: reader.request("GET", path).ok)
    wait_for("edit and admin too", lambda: all(tries(each, path, keep(8)).ok for each in (editor, admin)))
    assert tries(reader, path, keep(9)).status == 403

    owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "2"}]
    for api in (editor, admin, owner):
        assert APPROVER in tries(api, path, APPROVE).message
        assert "maxKeep" in tries(api, path, keep(26)).message
        for spec in ({"workload": {"uid": "2"}}, {"keepLimit": "2099-01-01T00:00:00Z"}, {"warnOnly": True}):
            assert "only approved, keepUntil and undo" in tries(api, path, {"spec": spec}).message
        for metadata in ({"ownerReferences": owners}, {"finalizers": ["a.example/b"]}):
            assert NOT_THEIRS in tries(api, path, {"metadata": metadata}).message
        refused = (
            api.try_create(notice(inside, "forged")),
            api.request("DELETE", path),
            api.request("DELETE", path.rpartition("/")[0]),
            tries(api, f"{path}/status", {"status": {"phase": "Withdrawn"}}),
        )
        assert [each.status for each in refused] == [403] * 4
        assert api is not owner or all(NOT_THEIRS in each.message for each in refused)

    operator.patch(f"{path}/status", {"status": {"phase": "Stopped"}})
    editor.patch(path, {"spec": {"undo": True}})


def test_only_an_approver_approves_and_the_namespace_can_still_be_deleted(world, inside):
    operator = as_the_operator(world)
    path = path_of(operator.create(notice(inside)))
    assert APPROVER in tries(operator, path, APPROVE).message
    lead = tenant(world, inside, "lead", "view")
    binding = ("lead-approves", f"--clusterrole={APPROVER}", f"--serviceaccount={inside}:lead")
    world.cluster.kubectl("create", "rolebinding", *binding, "-n", inside)
    wait_for("the approval", lambda: tries(lead, path, APPROVE).ok)
    assert lead.request("DELETE", path).status == 403

    world.api.delete(f"/api/v1/namespaces/{inside}")
    wait_for("the namespace to go", lambda: not world.api.find(f"/api/v1/namespaces/{inside}"), timeout=180)


def test_a_viewer_learns_what_became_of_an_evicted_pod_and_can_change_nothing(world, inside):
    pod = {"apiVersion": "v1", "kind": "Pod", "name": "jupyter-ada", "uid": "1"}
    path = path_of(world.api.create(notice(inside, workload=pod, reversible=False)))
    run = viewer(world, inside)
    wait_for("the list", lambda: "Pod/jupyter-ada" in run("reclaim", "list").stdout)
    refused = run("reclaim", "keep", "pod/jupyter-ada", "--for", "8h")
    assert (refused.returncode, f"the role edit in {inside}" in refused.stderr) == (2, True)

    world.api.patch(f"{path}/status", {"status": {"phase": "Stopped", "stoppedAt": format_time(time.time())}})
    assert "Pod/jupyter-ada was stopped at" in run("why", "pod/jupyter-ada").stderr
    assert [each["phase"] for each in data(run, "status")["reclaims"]] == ["Stopped"]
