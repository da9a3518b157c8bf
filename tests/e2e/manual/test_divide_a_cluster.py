"""The recipes of docs/tasks/divide-a-cluster.md, as they are printed."""

import yaml

from gpuquota.sandbox.objects import GPU, deployment, pod, quota, whole_node
from gpuquota.sandbox.processes import wait_for
from tests.support.pages import page
from tests.support.people import data

PRIORITY_CLASS = "/apis/scheduling.k8s.io/v1/priorityclasses/preemptible"


def apply_recipe(world, heading):
    objects = list(yaml.safe_load_all(page("tasks/divide-a-cluster.md").under(heading, "yaml")[0].text))
    world.api.apply(*objects)
    for each in objects:
        if each["kind"] == "GPUQuotaPolicy":
            world.wait_condition(each["metadata"]["name"], "Enforced", "True")


def fills_to(world, namespace, name, count, **spec):
    """A Deployment that wants more gets this many pods, and is then refused."""
    world.api.create(deployment(namespace, name, {GPU: 1}, count + 1, **spec))
    wait_for(f"{count} pods of {name}", lambda: len(pods_of(world, namespace, name)) == count)
    assert "exceeded quota" in world.api.try_create(pod(namespace, {GPU: 1}, **spec)).message


def pods_of(world, namespace, name):
    return [each for each in world.pods(namespace) if each["metadata"].get("labels", {}).get("app") == name]


def test_a_department_bounds_its_teams_and_a_namespace_has_one_room(world):
    biology, physics = (
        world.namespace({"department": "science", "team": each}) for each in ("biology", "physics")
    )
    world.api.apply(whole_node("whole", 16))
    world.start_operator()
    apply_recipe(world, "A department above its teams")
    fills_to(world, biology, "fold", 8)
    wait_for(
        "the idle GPUs to be lent",
        lambda: world.quota(physics, "science")["status"]["hard"][f"requests.{GPU}"] != "0",
    )

    by_team, by_department = (
        (each["room"], each["limitedBy"])
        for each in data(world.cli, "status")["namespaces"]
        if each["namespace"] == physics
    )
    assert by_team == by_department
    assert by_team[1] == "GPUQuotaPolicy/science"
    fills_to(world, physics, "collide", 2)
    assert "ShadowedBudget" not in world.cli("audit", "--settle=0s").stdout


def test_a_preemptible_tier_is_outside_the_budget_and_gives_way(world):
    team = world.namespace({"tier": "research"})
    world.api.apply(whole_node("whole", 16))
    world.start_operator()
    try:
        apply_recipe(world, "A preemptible tier outside the budget")
        fills_to(world, team, "sweep", 16, priorityClassName="preemptible")
        wait_for(
            "the node to be full", lambda: all(each["spec"].get("nodeName") for each in world.pods(team))
        )
        fills_to(world, team, "serve", 4)
        wait_for(
            "preemption", lambda: all(each["spec"].get("nodeName") for each in pods_of(world, team, "serve"))
        )
    finally:
        world.api.delete(PRIORITY_CLASS)


def test_policies_work_beside_the_quotas_of_kubeflow_and_rancher(world):
    profile = world.namespace({"app.kubernetes.io/part-of": "kubeflow-profile"})
    project = [world.namespace({"field.cattle.io/projectId": "p-x7k2q"}) for _ in range(2)]
    theirs = [
        quota(profile, "kf-resource-quota", {"pods": 9, f"requests.{GPU}": 1}),
        *(quota(each, "default-abcde", {"pods": 9}) for each in project),
    ]
    world.api.apply(whole_node("whole", 16), *theirs)
    world.start_operator()
    apply_recipe(world, "Beside Kubeflow Profiles")
    apply_recipe(world, "Beside Rancher projects")

    findings = data(world.cli, "audit", "--settle=0s")["findings"]
    assert [each["object"] for each in findings if each["code"] == "ShadowedBudget"] == [
        "ResourceQuota/kf-resource-quota"
    ]
    world.api.apply(quota(profile, "kf-resource-quota", {"pods": 9}))
    fills_to(world, profile, "notebook", 2)
    fills_to(world, project[0], "train", 6)
    assert "exceeded quota" in world.api.try_create(pod(project[1], {GPU: 1})).message
