"""Install, upgrade and removal, each on an empty cluster."""

import pytest

from gpuquota.install.rbac import namespace
from gpuquota.sandbox import objects
from gpuquota.sandbox.binaries import SandboxError
from gpuquota.sandbox.kind import REAL_NODE_TAINT, kind_cluster, log_in
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for
from tests.support.cli import gpuquota
from tests.support.installers import CHART, ROOT, helm
from tests.support.manual import follow
from tests.support.world import LEASE, LEDGER

HOME = "gpuquota-system"
DEFAULT = ROOT / "config" / "default"
INSTALLED = "crd,clusterrole,clusterrolebinding,validatingadmissionpolicy,validatingadmissionpolicybinding"
INSIDE = "deployment,service,poddisruptionbudget,serviceaccount,role,rolebinding,resourcequota"


def helm_on(world, *args):
    done = helm(*args, f"--namespace={HOME}", kubeconfig=world.cluster.kubeconfig)
    assert done.returncode == 0, done.stderr


def put_to_work(world):
    """A namespace whose budget is full, once the Deployment's pods have passed Pod Security."""
    level = world.api.get(f"/api/v1/namespaces/{HOME}")["metadata"]["labels"][
        "pod-security.kubernetes.io/enforce"
    ]
    assert level == "restricted"
    wait_for("two operator pods", lambda: len(world.pods(HOME)) == 2)
    assert "violates PodSecurity" in world.api.try_create(pod(HOME)).message
    world.cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    world.api.apply(objects.whole_node("whole"))
    team = world.namespace()
    world.start_operator()
    world.enforce("research", team, gpus=1)
    world.admit(pod(team, {GPU: 1}))
    assert "exceeded" in world.api.try_create(pod(team, {GPU: 1})).message
    return team


def wait_for_coverage(world, team):
    def answer(namespace):
        return world.api.request(
            "POST", f"/api/v1/namespaces/{namespace}/pods", pod(namespace, {GPU: 1}), dryRun="All"
        )

    wait_for("the coverage guard", lambda: "no GPU quota" in answer("default").message)
    wait_for("the team to be covered", lambda: "exceeded" in answer(team).message)


def stop_with_a_ledger(world):
    """Its pages. The install did not hold their CRD."""
    wait_for("a page of the ledger", lambda: (world.api.find(LEDGER) or {}).get("items"))
    world.operators[0].stop()
    return world.api.items(LEDGER)


def assert_nothing_is_left(world, team):
    def left():
        names = world.cluster.kubectl("get", "-A", "-o=name", f"{INSTALLED},{INSIDE}").split()
        return [name for name in names if "gpuquota" in name]

    wait_for("all of gpuquota's objects to go", lambda: not left())
    world.admit(pod(team, {GPU: 4}))
    world.admit(pod("default", {GPU: 4}))
    world.admit(pod(team, {objects.mig("1g.10gb"): 1}))
    world.cluster.kubectl("delete", "namespace", team, "--timeout=90s")


@pytest.mark.kubernetes("1.30", "1.34")
def test_kustomize_installs_reapplies_unchanged_and_its_removal_leaves_only_the_ledger(empty):
    kubectl = empty.cluster.kubectl
    kubectl("apply", "--warnings-as-errors", "-k", DEFAULT)
    team = put_to_work(empty)
    again = kubectl("apply", "--warnings-as-errors", "-k", DEFAULT).splitlines()
    # kubectl always replaces a disruption budget's selector, so it never calls one unchanged.
    assert [
        line for line in again if not line.endswith("unchanged") and "poddisruptionbudget" not in line
    ] == []
    kubectl("apply", "--warnings-as-errors", "-k", ROOT / "config" / "coverage")
    wait_for_coverage(empty, team)
    kept = stop_with_a_ledger(empty)
    follow("Remove", empty.cluster)
    assert empty.api.items(LEDGER) == kept

    printed = gpuquota("manifests").stdout
    kubectl("apply", "-f", "-", stdin=printed)
    kubectl("delete", "-f", "-", stdin=printed)
    assert empty.api.items(LEDGER) == kept
    follow("Delete the ledger", empty.cluster)
    assert_nothing_is_left(empty, team)


@pytest.mark.kubernetes("1.30", "1.34")
def test_helm_installs_upgrades_in_place_and_its_uninstall_keeps_policies_and_the_ledger(empty):
    empty.api.apply(namespace())
    helm_on(empty, "install", "gpuquota", CHART)
    team = put_to_work(empty)
    before = empty.quota(team, "research")
    helm_on(empty, "upgrade", "gpuquota", CHART, "--set=image.tag=next,coverage.enabled=true")
    wait_for_coverage(empty, team)
    wait_for(
        "a pod of the new image",
        lambda: any(each["spec"]["containers"][0]["image"] == "gpuquota:next" for each in empty.pods(HOME)),
    )
    after = empty.quota(team, "research")
    assert (after["metadata"]["uid"], after["spec"]) == (before["metadata"]["uid"], before["spec"])
    assert "exceeded" in empty.api.try_create(pod(team, {GPU: 1})).message

    kept = stop_with_a_ledger(empty)
    helm_on(empty, "uninstall", "gpuquota")
    assert empty.api.items(LEDGER) == kept
    assert empty.status("research") and "gpuquota" not in empty.cluster.kubectl(
        "get", "validatingadmissionpolicy", "-o=name"
    )
    helm_on(empty, "install", "gpuquota", CHART)
    helm_on(empty, "uninstall", "gpuquota")
    follow("Remove", empty.cluster)
    follow("Delete the ledger", empty.cluster)
    assert_nothing_is_left(empty, team)


@pytest.mark.kind
def test_the_image_runs_in_its_own_pods_and_one_takes_over_from_the_other(empty):
    kubectl = empty.cluster.kubectl
    kubectl("apply", "-f", "-", stdin=gpuquota("manifests", "--image", empty.cluster.image).stdout)
    kubectl("taint", "nodes", "--all", f"{REAL_NODE_TAINT}-")
    kubectl("-n", HOME, "rollout", "status", "deployment/gpuquota", "--timeout=5m")
    empty.api.apply(objects.whole_node("whole"))
    team = empty.namespace()
    empty.enforce("research", team, gpus=1)
    assert "exceeded" in empty.api.try_create(pod(team, {GPU: 2})).message
    assert [each["status"]["containerStatuses"][0]["restartCount"] for each in empty.pods(HOME)] == [0, 0]

    holder = empty.api.get(LEASE)["spec"]["holderIdentity"]
    (leader,) = (each["metadata"]["name"] for each in empty.pods(HOME) if each["metadata"]["name"] in holder)
    kubectl("-n", HOME, "delete", "pod", leader)
    empty.enforce("research", team, gpus=2)
    empty.admit(pod(team, {GPU: 2}))


@pytest.mark.loopback
def test_the_login_for_kind_turns_a_kubeconfig_into_an_administrator(world):
    api = log_in(world.cluster.kubectl_binary, world.cluster.kubeconfig)
    assert api.token != world.api.token
    wait_for("a write", lambda: api.try_create(objects.whole_node("whole")).ok)


def test_without_kind_the_sandbox_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="install kind and start Docker"), kind_cluster():
        pass
