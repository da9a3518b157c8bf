"""What status, why, plan and audit say of users."""

import json

import pytest
import yaml

from gpuquota.model.meta import format_time
from gpuquota.model.periods import FOREVER
from gpuquota.sandbox.hub import USERNAME, server
from gpuquota.sandbox.objects import GPU, job, pod
from tests.support.audit import managed
from tests.support.cli import gpuquota
from tests.support.simulation import namespace
from tests.support.users import NODES, SLICE, figures, hub_policy, stored

ONCE = {"limit": 20, "period": "Once"}
RBAC = "rbac.authorization.k8s.io/v1"


def live(manifest):
    name = manifest["metadata"]["name"]
    return manifest | {"metadata": manifest["metadata"] | {"uid": name}, "status": {"phase": "Running"}}


def dump(*pods, **limits):
    policy = hub_policy("a", "b", **limits)
    return [
        *NODES,
        *map(namespace, "ab"),
        *(managed(policy, *NODES, namespace=each) for each in "ab"),
        *map(live, pods),
    ]


def spent(user):
    users = figures(gpuHours=ONCE)
    users.set_spent(user, FOREVER)
    return {"apiVersion": "gpuquota.dev/v1alpha1", "kind": "GPUUserLimit", **stored(users)}


def run(manifests, *args):
    done = gpuquota(
        *args, "-f", "-", "-o", "json", stdin=yaml.safe_dump_all(json.loads(json.dumps(manifests)))
    )
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def causes(manifests, subject):
    found = run(manifests, "why", subject, "-n", "a")
    return [cause for each in found["blockages"] for cause in each["causes"]]


def findings(manifests):
    return [each for each in run(manifests, "audit")["findings"] if each["code"].startswith("User")]


def job_of(user, limits):
    manifest = job("a", "train", limits)
    template = manifest["spec"]["template"] | {"metadata": {"labels": {USERNAME: user}}}
    return manifest | {"spec": {"template": template}}


def test_status_adds_up_a_user_over_the_namespaces_that_it_shows():
    pods = (server("a", "alice", {GPU: 1}), server("b", "alice", {SLICE: 7}), pod("a", {SLICE: 1}, "bare"))

    def rows(*flags):
        found = run(dump(*pods, gpus=1), "status", *flags)["users"]
        return [(each["user"], each["used"], each["limit"], each["overLimit"]) for each in found]

    assert rows() == [("alice", 2, 1, True), (None, 0.142857, 1, False)]
    assert rows("-n", "b") == [("alice", 1, 1, False)]


def test_status_says_whose_hours_are_spent_or_that_this_is_unknown():
    cluster = dump(server("a", "alice", {GPU: 1}), gpuHours=ONCE)
    assert [each["hours"] for each in run(cluster, "status")["users"]] == ["unknown"]
    assert [each["hours"] for each in run([*cluster, spent("bob")], "status")["users"]] == ["left", "spent"]


@pytest.mark.parametrize(
    ("subject", "make"),
    [
        ("pod/jupyter-alice--two", lambda user: server("a", user, {SLICE: 1}, "two")),
        ("job/train", lambda user: job_of(user, {SLICE: 1})),
    ],
)
def test_why_names_the_users_own_pods_and_blames_nobody_for_anothers(subject, make):
    cluster = dump(server("b", "alice", {GPU: 1}), server("a", "bob", {SLICE: 1}), gpus=1)
    [cause] = causes([*cluster, make("alice")], subject)
    assert cause["reason"] == "UserLimit"
    assert [each["object"] for each in cause["holders"]] == ["Pod/jupyter-alice in b"]
    assert causes([*cluster, make("bob")], subject.replace("alice", "bob")) == []


def test_why_knows_of_spent_hours_or_says_that_it_does_not():
    cluster, subject = [*dump(gpuHours=ONCE), server("a", "alice", {GPU: 1})], "pod/jupyter-alice"
    [cause] = causes([*cluster, spent("alice")], subject)
    assert cause["reason"] == "UserHoursSpent"
    assert "20 GPU-hours are spent, and do not come back" in cause["message"]
    assert "their GPU-hours was not read" in run(cluster, "why", subject, "-n", "a")["summary"]


def test_why_tells_of_a_refusal_whose_cause_it_cannot_see():
    said = (
        "forbidden: exceeded quota: GPU limit for user alice in policy class: you may hold 1 GPU at a time."
    )
    workload = job_of("alice", {GPU: 1})
    workload["metadata"] |= {"uid": "1", "creationTimestamp": format_time(0)}
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": "e", "namespace": "a"},
        "involvedObject": {"kind": "Job", "name": "train", "namespace": "a", "uid": "1"},
        "type": "Warning",
        "reason": "FailedCreate",
        "message": said,
    }
    assert [each["reason"] for each in causes([*dump(gpus=1), workload, event], "job/train")] == ["UserLimit"]


def test_plan_shows_a_changed_limit_and_who_would_be_over_it():
    cluster = dump(
        server("a", "alice", {GPU: 1}), server("b", "alice", {GPU: 1}), pod("a", {GPU: 1}, "bare"), gpus=2
    )
    [same], [lower] = (
        run([*cluster, hub_policy("a", "b", gpus=each)], "plan")["policies"] for each in (2, 1)
    )
    assert "GPUs for each user" not in str(same)
    assert "user alice" not in str(same)
    assert "GPUs for each user" in str(lower)
    assert "user alice (2)" in str(lower["notes"])
    assert f"without the label {USERNAME} (1 now)" in str(lower["notes"])


def test_audit_reports_an_excess_and_pods_without_the_label_only_where_users_are_limited():
    pods = (server("a", "alice", {GPU: 2}), pod("b", {GPU: 1}, "bare"))
    assert [(each["code"], each["namespace"], each["object"]) for each in findings(dump(*pods, gpus=1))] == [
        ("UserOverLimit", "a", "Pod/jupyter-alice"),
        ("UserLabelUntrusted", "b", "ResourceQuota/gpuquota-class"),
    ]
    assert findings(dump(*pods)) == []


@pytest.mark.parametrize(
    ("subject", "role", "rule", "is_reported"),
    [
        ("Group/students", "ClusterRole/edit", None, True),
        ("Group/students", "ClusterRole/view", None, False),
        ("ServiceAccount/hub", "ClusterRole/edit", None, False),
        ("ServiceAccount/default", "ClusterRole/edit", None, True),
        ("User/alice", "Role/own", ("batch", "jobs", "create"), True),
        ("User/alice", "Role/own", ("*", "*", "*"), True),
        ("User/alice", "Role/own", ("apps", "deployments", "patch"), True),
        ("User/alice", "Role/own", ("", "pods", "patch"), False),
        ("User/alice", "Role/edit", ("", "configmaps", "create"), False),
    ],
)
def test_audit_warns_of_people_who_can_create_pods_and_not_of_the_hub(subject, role, rule, is_reported):
    def ref(text):
        return dict(zip(("kind", "name"), text.split("/"), strict=True))

    def access(inside):
        metadata = {"name": ref(role)["name"], "namespace": inside}
        rules = [{"apiGroups": [rule[0]], "resources": [rule[1]], "verbs": [rule[2]]}] if rule else "none"
        binding = {"kind": "RoleBinding", "roleRef": ref(role), "subjects": [ref(subject)]}
        return [
            {"apiVersion": RBAC, "metadata": metadata} | each
            for each in (binding, {"kind": "Role", "rules": rules})
        ]

    found = findings([hub_policy("a", gpus=1), *access("a"), *access("other")])
    assert [(each["code"], each["namespace"]) for each in found] == [
        ("UserLabelUntrusted", "a")
    ] * is_reported
