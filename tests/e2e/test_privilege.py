"""What the operator, a namespace's admin and a team member may do, and what still works despite the guards."""

import pytest

from gpuquota.install.rbac import ACCOUNT, RBAC_GROUP, role, rule
from gpuquota.install.teams import BUDGET_READER
from gpuquota.model.names import BUDGETS_ANNOTATION, POLICY_LABEL, SYSTEM_NAMESPACE
from gpuquota.sandbox import objects
from gpuquota.sandbox.api import Api, path_of
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for
from tests.support import collector
from tests.support.cli import gpuquota
from tests.support.world import POLICIES

on_oldest_and_newest = pytest.mark.kubernetes("1.30", "1.34")

MERGE = "application/merge-patch+json"
KEY = f"requests.{GPU}"
READS = {"get", "list", "watch"}


@pytest.fixture
def team(world):
    """A namespace that holds both GPUs of its budget."""
    world.api.apply(objects.whole_node("whole"))
    name = world.namespace()
    world.start_operator()
    world.enforce("research", name, gpus=2)
    world.admit(pod(name, {GPU: 2}))
    return name


def acting_as(world, namespace, account):
    return Api(world.api.server, world.api.ca_file, world.cluster.token_for(namespace, account))


def member(world, team, *roles):
    """An account with these roles, each a kind and a name, in one namespace."""
    world.api.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "member", "namespace": team}}
    )
    for kind, name in roles:
        world.api.apply(
            {
                "apiVersion": f"{RBAC_GROUP}/v1",
                "kind": "RoleBinding",
                "metadata": {"name": f"member-{name}", "namespace": team},
                "roleRef": {"apiGroup": RBAC_GROUP, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": "member", "namespace": team}],
            }
        )
    return acting_as(world, team, "member")


def test_the_operator_reads_no_secrets_and_writes_no_pods_claims_or_policies(world):
    team = world.namespace()
    operator = acting_as(world, SYSTEM_NAMESPACE, ACCOUNT)
    existing = path_of(world.api.create(pod(team)))
    world.api.apply(objects.policy("research", team, gpus=2))
    assert operator.request("GET", existing).ok
    relabel = {"metadata": {"labels": {"a": "b"}}}
    attempts = [
        operator.request("GET", "/api/v1/secrets"),
        operator.request("GET", f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/secrets"),
        operator.try_create(pod(team)),
        operator.request("PATCH", existing, relabel, MERGE),
        operator.request("DELETE", existing),
        operator.request("PATCH", f"{POLICIES}/research", relabel, MERGE),
    ]
    assert [each.status for each in attempts] == [403] * len(attempts)

    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": SYSTEM_NAMESPACE},
    }
    granted = {
        (resource.partition("/")[0], verb)
        for each in operator.create(review)["status"]["resourceRules"]
        for resource in each["resources"]
        for verb in each["verbs"]
    }
    assert ("resourceclaims", "list") in granted
    assert not {resource for resource, _ in granted} & {"secrets", "configmaps", "*"}
    assert not {verb for _, verb in granted} & {"escalate", "impersonate", "*"}
    assert {
        verb for resource, verb in granted if resource in ("pods", "resourceclaims", "nodes", "namespaces")
    } == READS


@on_oldest_and_newest
def test_a_namespace_admin_with_every_right_on_quotas_cannot_loosen_a_managed_one(world, team):
    world.operators[0].stop(grace=0)  # so that only the guards stand in the way
    world.api.apply(role("quotas", [rule("", "resourcequotas resourcequotas/status", "*")], team))
    admin = member(world, team, ("ClusterRole", "admin"), ("Role", "quotas"))
    own = objects.quota(team, "own", {"pods": 10})
    wait_for("the admin's rights", lambda: admin.try_create(own).ok)
    admin.patch(path_of(own), {"spec": {"hard": {"pods": "20"}}})
    admin.patch(path_of(own) + "/status", {"status": {"used": {"pods": "1"}}})

    before = world.quota(team, "research")
    managed = path_of(before)

    def patch(change, path=managed):
        return admin.request("PATCH", path, change, MERGE)

    attempts = {
        "raise": patch({"spec": {"hard": {KEY: "8"}}}),
        "drop a key": patch({"spec": {"hard": {KEY: None}}}),
        "drop the budget": patch({"metadata": {"annotations": {BUDGETS_ANNOTATION: None}}}),
        "relabel": patch({"metadata": {"labels": {POLICY_LABEL: "other"}}}),
        "unlabel": patch({"metadata": {"labels": {POLICY_LABEL: None}}}),
        "disown": patch({"metadata": {"ownerReferences": None}}),
        "add a finalizer": patch({"metadata": {"finalizers": ["example.com/hold"]}}),
        "raise the status": patch({"status": {"hard": {KEY: "8"}}}, f"{managed}/status"),
        "forget the use": patch({"status": {"used": {KEY: "0"}}}, f"{managed}/status"),
        "unlabel by status": patch({"metadata": {"labels": {POLICY_LABEL: None}}}, f"{managed}/status"),
        "delete": admin.request("DELETE", managed),
        "delete all": admin.request("DELETE", path_of(before, named=False), labelSelector=POLICY_LABEL),
        "take a name first": admin.try_create(objects.quota(team, "gpuquota-next", {"pods": 1})),
        "pass one off as managed": patch({"metadata": {"labels": {POLICY_LABEL: "research"}}}, path_of(own)),
    }
    unguarded = {
        name: (answer.status, answer.message)
        for name, answer in attempts.items()
        if answer.status != 403 or "ValidatingAdmissionPolicy 'gpuquota-" not in answer.message
    }
    assert unguarded == {}
    assert world.quota(team, "research") == before
    assert admin.request("PATCH", f"{POLICIES}/research", {"spec": {"gpus": 8}}, MERGE).status == 403
    assert "exceeded" in admin.try_create(pod(team, {GPU: 1})).message
    admin.delete(path_of(own))


def test_a_team_reads_its_own_budget_and_no_other(world, team):
    other = world.namespace()
    world.enforce("other", other, gpus=5)
    reader = member(world, team, ("ClusterRole", BUDGET_READER))
    managed = path_of(world.quota(team, "research"))
    wait_for("the team's rights", lambda: reader.request("GET", managed).ok)
    assert reader.request("GET", path_of(world.quota(other, "other"))).status == 403
    assert reader.request("DELETE", managed).status == 403

    done = gpuquota(
        "status", "-n", team, "--kubeconfig", world.cluster.write_kubeconfig("member", reader.token)
    )
    assert done.returncode == 0, done.stderr
    (row,) = (line.split() for line in done.stdout.splitlines() if team in line.split())
    assert "research" in row
    assert row.count("2") >= 2  # the budget and the use


@on_oldest_and_newest
def test_a_namespace_with_a_managed_quota_can_be_deleted(world, team):
    world.cluster.kubectl("delete", "namespace", team, "--timeout=90s")
    assert world.quota(team, "research") is None


@on_oldest_and_newest
def test_the_garbage_collector_removes_a_deleted_policys_quota_with_no_operator(world, team):
    world.operators[0].stop(grace=0)
    collector.wait_until_it_knows_policies(world.cluster)
    world.api.delete(f"{POLICIES}/research")
    wait_for("the quota to be collected", lambda: world.quota(team, "research") is None)
    world.admit(pod(team, {GPU: 4}))
