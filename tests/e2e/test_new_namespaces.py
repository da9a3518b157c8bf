"""A namespace that joins a policy gets no GPUs until its quota is in force, with no option set and no operator."""

import pytest

from gpuquota.install.coverage import mark
from gpuquota.model.names import API_VERSION, BUDGETED_ACCOUNT, COVERAGE_MARK, INDEX_NAME, POLICY_LABEL
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.devices import claim, device_class, request, selects
from gpuquota.sandbox.objects import GPU, mig, pod, policy, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support import collector
from tests.support.accounts import tenant
from tests.support.world import POLICIES

pytestmark = pytest.mark.kubernetes("1.30", "1.34")

INDEX = f"/apis/{API_VERSION}/gpuselectorindexes/{INDEX_NAME}"


def selecting(name):
    return {"namespaceSelector": {"matchLabels": {"team": name}}}


def settled(world):
    """For each indexed policy, the namespaces that wait for no quota."""
    policies = (world.api.find(INDEX) or {"spec": {"policies": {}}})["spec"]["policies"]
    return {name: set(each["settled"]) for name, each in policies.items()}


def waits(world, manifest):
    answer = world.api.dry_run(manifest)
    return answer.status == 403 and "exceeded quota: the GPU quota of policy" in answer.message


def wait_until_refused(world, namespace):
    # An API server takes up to 30 seconds to learn of a guard's new CRD.
    wait_for(f"GPUs to be refused in {namespace}", lambda: waits(world, pod(namespace, {GPU: 1})), 120)


def test_gpus_are_refused_until_the_quota_is_in_force_and_nothing_else_is(world):
    old, reborn = world.namespace({"team": "ml"}), world.namespace({"team": "ml"})
    later, unselected, listed = world.namespace(), world.namespace(), f"{old}-listed"
    world.api.apply(whole_node("whole"))
    if world.cluster.dra_version:
        world.api.apply(device_class("nic.example.com", selects("nic.example.com")))
    operator = world.start_operator()
    world.api.apply(policy("ml", listed, gpus=2, **selecting("ml")))
    wait_for("the index", lambda: settled(world) == {"ml": {old, reborn}})
    wait_for("a mark", lambda: world.api.find(path_of(mark(reborn, []))))
    world.wait_condition("ml", "Enforced", "True")
    world.kill(operator)

    world.cluster.kubectl("delete", "namespace", reborn, "--timeout=90s")
    world.cluster.add_namespace(reborn, {"team": "ml"})
    world.cluster.add_namespace(later, {"team": "ml"})
    world.namespaces.append(world.cluster.add_namespace(listed))
    new = world.namespace({"team": "ml"})
    for name in (new, listed, later, reborn):
        wait_until_refused(world, name)
    assert not any(each.ok for each in world.burst([pod(new, {GPU: 1}), pod(new, {mig("1g.10gb"): 1})] * 4))
    for each in (
        pod(new),
        pod(new, {"nvidia.com/hostdev": 1}),
        pod(unselected, {GPU: 8}),
        pod(old, {GPU: 2}),
    ):
        assert world.api.dry_run(each).ok
    if world.cluster.dra_version:
        wait_for("the guard on claims", lambda: waits(world, claim(new, "gpu")))
        assert world.api.dry_run(claim(new, "nic", request("nic.example.com"))).ok
        assert world.api.dry_run(claim(unselected, "gpu")).ok

    # Every right in the namespace is no way past: not by a mark, and not by a pod of many containers.
    owner, forged = (
        tenant(world, new, "owner", "cluster-admin"),
        mark(new, [], [COVERAGE_MARK, BUDGETED_ACCOUNT]),
    )
    assert "belongs to gpuquota" in owner.try_create(forged).message
    owner.create(forged | {"metadata": {"name": "lookalike", "namespace": new}})
    wait_for("the lookalike to grant the right", lambda: may_use_gpus(world, new))
    assert waits(world, pod(new, {GPU: 1}))
    large = pod(new, {GPU: 1})
    limits = {f"example.com/{'n' * 60}{number}": "1" for number in range(10)}
    padding = ({"name": f"c{each}", "image": "none", "resources": {"limits": limits}} for each in range(90))
    large["spec"]["containers"][:0] = padding
    assert waits(world, large)

    world.start_operator()
    for name in (new, listed, later, reborn):
        world.admit(pod(name, {GPU: 2}))
        assert "exceeded" in world.api.try_create(pod(name, {GPU: 1})).message


def test_a_namespace_with_its_budget_passes_by_its_mark_before_any_selector_is_read(world):
    marked, unmarked = world.namespace({"team": "ml"}), world.namespace({"team": "ml"})
    world.api.apply(whole_node("whole"))
    operator = world.start_operator()
    world.enforce("ml", gpus=2, **selecting("ml"))
    wait_for("the index", lambda: settled(world) == {"ml": {marked, unmarked}})
    wait_for("the marks", lambda: may_use_gpus(world, marked) and may_use_gpus(world, unmarked))
    world.kill(operator)
    world.api.delete(path_of(mark(unmarked, [])))
    world.api.patch(INDEX, {"spec": {"policies": {"ml": {"settled": {marked: None, unmarked: None}}}}})
    wait_until_refused(world, unmarked)
    assert world.api.dry_run(pod(marked, {GPU: 1})).ok


def may_use_gpus(world, namespace):
    attributes = {"group": "gpuquota.dev", "resource": "gpus", "verb": "use", "namespace": namespace}
    spec = {
        "user": f"system:serviceaccount:gpuquota-system:{BUDGETED_ACCOUNT}",
        "resourceAttributes": attributes,
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return world.api.request("POST", path, {"spec": spec}).expect_ok()["status"]["allowed"]


def test_nobody_is_locked_out_by_a_policy_that_will_bring_no_quota(world):
    collector.wait_until_it_knows_policies(world.cluster)
    world.api.apply(whole_node("whole"))
    budgets = ("kept", "deleted", "orphaned", "invalid", "warns")
    taken, emptied = world.namespace(), world.namespace({"team": "kept"})
    world.plain_quota(taken, "gpuquota-kept", {"pods": 10})
    operator = world.start_operator()
    world.api.apply(*(policy(name, gpus=2, **selecting(name)) for name in budgets))
    world.api.apply(policy("caps", resources=[{"name": GPU, "max": 1}], **selecting("caps")))
    wait_for("the index", lambda: settled(world).keys() == set(budgets))
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["no label value"]}
    world.api.patch(f"{POLICIES}/invalid", {"spec": {"scopeSelector": {"matchExpressions": [scope]}}})
    world.api.patch(f"{POLICIES}/warns", {"spec": {"enforcement": "Warn"}})
    world.cluster.add_namespace(taken, {"team": "kept"})
    indexed = {"kept": {taken, emptied}, "deleted": set(), "orphaned": set()}
    wait_for("the index to follow", lambda: settled(world) == indexed)
    wait_for("the quota", lambda: world.quota(emptied, "kept"))
    world.kill(operator)

    new = {name: world.namespace({"team": name}) for name in (*budgets, "caps")}
    for name in indexed:
        wait_until_refused(world, new[name])
    for name in (new["invalid"], new["warns"], new["caps"], taken):
        assert world.api.dry_run(pod(name, {GPU: 1})).ok

    world.cluster.kubectl("delete", "gpuquotapolicy", "deleted")
    world.cluster.kubectl("delete", "gpuquotapolicy", "orphaned", "--cascade=orphan")
    world.cluster.kubectl("delete", "resourcequota", "-n", emptied, "-l", POLICY_LABEL)
    wait_for("the mark to go", lambda: not world.api.find(path_of(mark(emptied, []))))
    for name in (new["deleted"], new["orphaned"], emptied):
        world.admit(pod(name, {GPU: 4}))
    assert waits(world, pod(new["kept"], {GPU: 1}))
