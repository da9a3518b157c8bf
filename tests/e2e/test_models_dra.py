"""`models` where DRA serves nvidia.com/gpu through NVIDIA's stock class, with the real scheduler."""

from collections import Counter

import pytest

from gpuquota.guards.mutations import mutations
from gpuquota.sandbox import devices
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, pod
from gpuquota.sandbox.processes import wait_for
from tests.support.accounts import tenant
from tests.support.models import H100, L4, T4, affinity, expression, labelled_dra_node, on, stock_class

ONE = {GPU: 1}
MARK = {"resource.kubernetes.io/extended-resource-claim": "true"}

pytestmark = pytest.mark.usefixtures("clean_classes")


@pytest.fixture
def research(world):
    """A namespace with 2 H100s of a budget of 8, in a cluster with no device plugin."""
    name, installed = world.namespace(), mutations(world.cluster.mutation_version)
    nodes = (labelled_dra_node(*each) for each in (("h100", H100), ("l4", L4, 4), ("t4", T4)))
    world.api.apply(stock_class(), *(each for pair in nodes for each in pair), *installed)
    world.start_operator()
    world.enforce("research", name, gpus=8, models=[{"name": "h100", "gpus": 2}, {"name": "l4"}])
    wait_for("the mutation", lambda: world.api.dry_run(pod(name, ONE)).ok)
    yield name
    for each in installed:
        world.api.delete(path_of(each))


def node_of(world, manifest):
    path = path_of(world.admit(manifest))
    return wait_for("the pod to be bound", lambda: world.api.get(path)["spec"].get("nodeName"))


def claims(world, namespace):
    return world.api.items(f"/apis/{world.cluster.dra_version}/namespaces/{namespace}/resourceclaims")


def test_pods_run_on_dra_nodes_within_their_models_cap_and_are_counted_once(world, research):
    def used():
        return {each["name"]: each.get("used") for each in world.status("research").get("models", ())}

    assert node_of(world, pod(research, ONE, **on(H100))) == "h100"
    assert node_of(world, pod(research, ONE)) == "h100"
    wait_for(
        "the cap", lambda: "limit of model h100" in world.api.dry_run(pod(research, ONE, **on(H100))).message
    )
    assert "does not allow" in world.api.try_create(pod(research, ONE, **on(T4))).message

    # The mutation keeps the pod's own terms, whatever their shape.
    own = affinity([expression("Exists"), expression("NotIn", "a", "b", key="zone")])
    (term,) = own["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    term["matchFields"] = [expression("NotIn", "gone", key="metadata.name")]
    assert node_of(world, pod(research, {GPU: 4}, "large", **own)) == "l4"
    stored = world.api.get(path_of(pod(research, name="large")))["spec"]["affinity"]["nodeAffinity"]
    assert stored["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"] == [
        term | {"matchExpressions": [*term["matchExpressions"], expression("In", L4)]}
    ]
    pools = Counter(
        one["pool"]
        for each in claims(world, research)
        for one in each["status"]["allocation"]["devices"]["results"]
    )
    assert pools == {"h100": 2, "l4": 4}
    wait_for("each to be counted once", lambda: list(used().values()) == ["2", "4"])

    # The whole budget has exactly two left, and the L4s have none.
    waiting = world.admit(pod(research, {GPU: 2}, "waiting"))
    assert "exceeded quota" in world.api.try_create(pod(research, ONE)).message
    wait_for("the scheduler", lambda: world.api.get(path_of(waiting))["status"].get("conditions"))
    said = " ".join(world.cli("why", "pod/waiting", "-n", research).stdout.split())
    assert "kept to model l4" in said and "allocated" in said and "No node offers" not in said


def binder(world, namespace):
    """With every right on the namespace's pods and claims, even that of binding its pods."""
    resources = ["pods", "pods/binding", "resourceclaims", "resourceclaimtemplates"]
    rule = {"apiGroups": ["", "resource.k8s.io"], "resources": resources, "verbs": ["*"]}
    return tenant(world, namespace, "tenant", [rule])


def test_a_tenant_can_neither_forge_the_schedulers_claim_nor_give_it_to_another_pod(world, research):
    api, closed = binder(world, research), "could select a GPU model that is capped or not allowed"
    forged = devices.claim(research, "x-extended-resources-bcdfg")
    forged["metadata"]["annotations"] = MARK
    assert "ValidatingAdmissionPolicy 'gpuquota-" in api.try_create(forged).message  # two guards refuse it
    implicit = {f"deviceclass.resource.kubernetes.io/{devices.NVIDIA}": 1}
    for limits, spec in ((implicit, {}), (implicit | ONE, on(L4))):
        assert closed in api.try_create(pod(research, limits, **spec)).message

    # The controller that makes claims from a template copies its annotations.
    template = devices.claim_template(research, "marked")
    template["spec"]["metadata"] = {"annotations": MARK}
    api.create(template)
    other = api.create(devices.claim_pod(research, "x-extended", template="marked"))
    events = f"/api/v1/namespaces/{research}/events"
    wait_for(
        "its claim to be refused", lambda: any(closed in each["message"] for each in world.api.items(events))
    )

    for name in ("short", "long" * 15):
        assert node_of(world, pod(research, ONE, name, **on(H100))) == "h100"
    owner = {"apiVersion": "v1", "kind": "Pod", "controller": True}
    owner |= {key: other["metadata"][key] for key in ("name", "uid")}
    changes = (
        {"ownerReferences": [owner], "annotations": None},
        {"annotations": {"resource.kubernetes.io/pod-claim-name": "gpu"}},
    )
    made = claims(world, research)
    assert len(made) == 2
    for name in (each["metadata"]["name"] for each in made):
        assert "made for another pod" in api.try_create(devices.claim_pod(research, "second", name)).message
        for change in changes:
            path = path_of(devices.claim(research, name))
            answer = api.request("PATCH", path, {"metadata": change}, "application/merge-patch+json")
            assert "cannot get a new owner" in answer.message

    # Kubernetes can still clear them away, and the cap is free again.
    api.delete(f"/api/v1/namespaces/{research}/pods")
    wait_for("the claims to go", lambda: not claims(world, research))
    assert node_of(world, pod(research, {GPU: 2}, **on(H100))) == "h100"
