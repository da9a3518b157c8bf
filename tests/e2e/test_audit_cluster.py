"""`gpuquota audit` against the API server's own answers, on a cluster where gpuquota is not installed."""

import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from gpuquota.model.names import class_key
from gpuquota.sandbox import devices, objects
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.objects import GPU, container, mig
from gpuquota.sandbox.processes import wait_for
from tests.support.audit import in_files, priority, slips_at
from tests.support.cli import gpuquota

SMALL, CLASS = mig("1g.10gb"), "gpu.nvidia.com"
RIGHT = {GPU: f"requests.{GPU}", SMALL: f"requests.{SMALL}", CLASS: class_key(CLASS)}
IMPLICIT_KEY = f"requests.deviceclass.resource.kubernetes.io/{CLASS}"
SPELLINGS = {
    GPU: [
        GPU,
        f"limits.{GPU}",
        f"request.{GPU}",
        "count/nvidia.com",
        "requests.nvidia.com/GPU",
        "requests.nvidia.com/gpus",
        "requests.gpu",
    ],
    SMALL: [SMALL, f"limits.{SMALL}", f"requests.{SMALL}+me", "requests.nvidia.com/mig-*"],
    CLASS: [
        IMPLICIT_KEY,
        f"deviceclass.resource.kubernetes.io/{CLASS}",
        f"requests.{class_key(CLASS)}",
        f"{CLASS}.deviceclass.resource.kubernetes.io/devices",
    ],
}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(new_cluster):
    with new_cluster() as cluster:
        cluster.api.apply(
            objects.whole_node("whole"),
            objects.mig_node("sliced", {"1g.10gb": 56}),
            objects.node("dra"),
            *devices.nvidia_classes(),
            devices.resource_slice("dra", devices.whole_gpus(8)),
        )
        yield cluster


def add_namespace(cluster):
    return cluster.add_namespace(f"audit-{next(_numbers)}")


def audit(kubeconfig, *args):
    done = gpuquota("audit", "--kubeconfig", kubeconfig, "-o", "json", *args)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def faults(report):
    return [(each["code"], each["subject"]) for each in report["findings"] if each["severity"] != "info"]


def rehearse(cluster, manifest):
    return cluster.api.dry_run(manifest)


def refuses(cluster, namespace, subject):
    """Whether a quota refuses two of a name or class."""
    claim = devices.claim(namespace, "two", devices.request(CLASS, 2))
    answer = rehearse(cluster, claim if subject == CLASS else objects.pod(namespace, {subject: 2}))
    assert answer.ok or "exceeded quota" in answer.message
    return not answer.ok


def enforce(cluster, namespace, hard):
    """Returns once admission goes by the quota, which a limit on secrets shows; False if it is invalid."""
    answer = cluster.api.try_create(objects.quota(namespace, "gpus", hard | {"secrets": 0}))
    assert answer.ok or answer.status == 422
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": "probe"}}
    return answer.ok and wait_for("the quota", lambda: "exceeded quota" in rehearse(cluster, secret).message)


def hold(cluster, manifest):
    made = cluster.api.create(manifest)
    wait_for("the pod to be bound", lambda: cluster.api.get(path_of(made))["spec"].get("nodeName"))


def account(cluster, namespace, resources, everywhere):
    """The kubeconfig of a user who may only list these."""
    scope = [] if everywhere else ["-n", namespace]
    kind = "clusterrole" if everywhere else "role"
    cluster.kubectl("create", kind, namespace, "--verb=list", f"--resource={resources}", *scope)
    subject = f"--serviceaccount={namespace}:default"
    cluster.kubectl("create", f"{kind}binding", namespace, f"--{kind}={namespace}", subject, *scope)
    return cluster.write_kubeconfig(namespace, cluster.token_for(namespace, "default"))


def test_a_key_is_called_live_exactly_when_it_refuses_and_its_fix_refuses(cluster):
    seeded, cases = random.Random(4), {}
    for subject, right in RIGHT.items():
        slips = [
            seeded.choice(slips_at(right, seeded.randrange(len(right)), seeded.choice("ase.-1")))
            for _ in range(20)
        ]
        cases |= dict.fromkeys([right, *SPELLINGS[subject], *slips], subject)

    def try_out(key):
        namespace = add_namespace(cluster)
        return namespace, enforce(cluster, namespace, {key: 1})

    with ThreadPoolExecutor(8) as pool:
        places = dict(zip(cases, pool.map(try_out, cases), strict=True))
    stored = {key: namespace for key, (namespace, accepted) in places.items() if accepted}
    findings = audit(cluster.kubeconfig)["findings"]
    doubted = {
        each["subject"]: each
        for each in findings
        if each["code"] in ("DeadKey", "UnknownResource") and stored.get(each["subject"]) == each["namespace"]
    }
    refusing = {key for key, namespace in stored.items() if refuses(cluster, namespace, cases[key])}
    live = {*RIGHT.values(), *[IMPLICIT_KEY] * (cluster.release >= (1, 35))}
    assert stored.keys() - doubted.keys() == refusing == live

    # Those that the API server would not store can only be met in a file.
    in_a_file = in_files(objects.quota("ml", "gpus", dict.fromkeys(cases, 1)))
    invalid = {each.subject for each in in_a_file if "not a valid key" in each.message}
    assert invalid == cases.keys() - stored.keys() != set()

    for key, finding in doubted.items():
        cluster.api.patch(
            f"/api/v1/namespaces/{stored[key]}/resourcequotas/gpus", yaml.safe_load(finding["fix"])
        )
    for key in doubted:
        wait_for(f"the fix of {key}", lambda key=key: refuses(cluster, stored[key], cases[key]))


def test_a_workload_has_an_error_exactly_when_the_api_server_refuses_it(cluster):
    namespace = add_namespace(cluster)
    amounts = [None, "0", "1", "2", "1000m", "500m", "1.5", "0.9999", "1.0001", "1e0", "-1"]
    seeded, verdicts = random.Random(4), []
    for request, limit in itertools.product(amounts, amounts):
        name = seeded.choice([GPU, SMALL, "amd.com/gpu", f"deviceclass.resource.kubernetes.io/{CLASS}"])
        sides = {"requests": request, "limits": limit}
        odd = container(name="odd", resources={side: {name: each} for side, each in sides.items() if each})
        spec = seeded.choice([{"containers": [odd]}, {"initContainers": [odd]}])
        for manifest in (
            objects.pod(namespace, {}, "p", **spec),
            objects.deployment(namespace, "d", {}, 1, **spec),
        ):
            answer = rehearse(cluster, manifest)
            assert answer.ok or answer.status == 422
            codes = {each.code for each in in_files(manifest) if each.severity == "error"}
            assert bool(codes) != answer.ok, (name, request, limit, answer.message)
            assert ("RequestWithoutLimit" in codes) == ("Limit must be set" in answer.message)
            assert ("RequestLimitMismatch" in codes) == ("equal to " + name in answer.message)
            verdicts.append(answer.ok)
    assert min(verdicts.count(True), verdicts.count(False)) > 20


def test_qos_and_scopes_are_as_the_api_server_has_them(cluster):
    namespace, seeded = add_namespace(cluster), random.Random(4)
    cluster.api.apply(
        {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "high"},
            "value": 1,
        }
    )
    scopes = [{"scopes": [name]} for name in ("Terminating", "NotTerminating", "BestEffort", "NotBestEffort")]
    scopes += [
        {"scopeSelector": priority(*each)} for each in (["In", "high"], ["NotIn", "high"], ["DoesNotExist"])
    ]
    quotas = [
        objects.quota(namespace, f"q{index}", {RIGHT[GPU]: 999}, **each) for index, each in enumerate(scopes)
    ]
    cluster.api.apply(*quotas)
    for each in quotas:
        wait_for("the quota", lambda each=each: cluster.api.get(path_of(each))["status"].get("used"))
    sizes = [{}, {"limits": {"cpu": 1, "memory": "1Gi"}}, {"requests": {"cpu": 1}}, {"limits": {"cpu": 0}}]
    classes = set()
    for index in range(30):
        main, other = seeded.choices(sizes, [3, 5, 1, 1], k=2)
        main = main | {"limits": main.get("limits", {}) | {GPU: 1}}
        spec = {
            "containers": [container(resources=main)],
            "initContainers": [container(name="i", resources=other)],
        }
        extras = {
            "priorityClassName": "high",
            "activeDeadlineSeconds": 9999,
            "resources": {"limits": {"cpu": 2, "memory": "2Gi"}},
        }
        spec |= {key: value for key, value in extras.items() if seeded.random() < 0.3}
        manifest = objects.pod(namespace, {}, f"pod-{index}", schedulerName="none", **spec)
        real = cluster.api.create(manifest)["status"]["qosClass"]
        said = " ".join(each.message for each in in_files(manifest))
        assert (f"is {real}" in said) if real != "Guaranteed" else not said, manifest
        classes.add(real)
    assert len(classes) == 3
    # Any pod that the recount put in another scope than Kubernetes did would show as drift.
    args = (cluster.kubeconfig, "-n", namespace, "--settle=0s")
    wait_for("no drift", lambda: ("UsageDrift", RIGHT[GPU]) not in faults(audit(*args)))


def test_a_healthy_namespace_gives_no_error_or_warning_to_a_user_who_can_only_list(cluster):
    namespace = add_namespace(cluster)
    others = {"requests.storage": "1Ti", "count/jobs.batch": 9, "pods": 9, "requests.nvidia.com/hostdev": 2}
    enforce(cluster, namespace, dict.fromkeys(RIGHT.values(), 2) | others)
    hold(cluster, objects.pod(namespace, {SMALL: 2}))
    cluster.api.create(devices.claim(namespace, "gpu"))
    hold(cluster, devices.claim_pod(namespace, "by-claim", "gpu"))
    readable = "nodes,resourcequotas,pods,deviceclasses,resourceslices,resourceclaims"
    report = audit(account(cluster, namespace, readable, everywhere=True), "-n", namespace)
    assert faults(report) == []
    assert "Deployment objects: no right to list deployments" in report["unchecked"]


def test_both_traps_are_found_live_in_a_dump_and_with_a_namespaces_own_rights(cluster):
    namespace = add_namespace(cluster)
    enforce(cluster, namespace, {RIGHT[GPU]: 1})
    hold(cluster, objects.pod(namespace, {SMALL: 14}))
    cluster.api.create(devices.claim(namespace, "four", devices.request(CLASS, 4)))
    hold(cluster, devices.claim_pod(namespace, "by-claim", "four"))

    live = audit(cluster.kubeconfig, "-n", namespace)
    assert faults(live) == [("UncappedResource", CLASS), ("UncappedResource", SMALL)]
    assert "4 GPUs already went" in live["findings"][0]["message"]
    assert "14 (2 GPUs) already went" in live["findings"][1]["message"]
    assert live["unchecked"] == []

    dump = cluster.kubectl("get", "nodes,resourcequotas,pods", "-A", "-o", "yaml")
    from_file = json.loads(gpuquota("audit", "-f", "-", "-n", namespace, "-o", "json", stdin=dump).stdout)
    assert faults(from_file) == [("UncappedResource", SMALL)]

    tenant = account(cluster, namespace, "resourcequotas,pods", everywhere=False)
    partial = audit(tenant, "-n", namespace)
    assert faults(partial) == [("UncappedResource", SMALL)]
    assert any("no right to list nodes" in each for each in partial["unchecked"])
    everywhere = gpuquota("audit", "--kubeconfig", tenant)
    assert (everywhere.returncode, "pass -n" in everywhere.stderr) == (2, True)


def test_a_status_that_stays_wrong_is_reported_after_a_second_look(cluster):
    namespace = add_namespace(cluster)
    enforce(cluster, namespace, dict.fromkeys(RIGHT.values(), 2))
    status = {"status": {"hard": {RIGHT[GPU]: "8"}, "used": {RIGHT[SMALL]: "1"}}}

    def reported():  # Kubernetes may put the status right at any time
        cluster.api.patch(f"/api/v1/namespaces/{namespace}/resourcequotas/gpus/status", status)
        return faults(audit(cluster.kubeconfig, "-n", namespace, "--settle=0.1s"))

    assert wait_for("findings", reported) == [("QuotaNotSynced", RIGHT[GPU]), ("UsageDrift", RIGHT[SMALL])]


def test_a_custom_kind_is_listed_where_the_cluster_serves_it(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "group": "kubeflow.org",
        "scope": "Namespaced",
        "names": {"kind": "PyTorchJob", "plural": "pytorchjobs"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": definition}
    cluster.api.create(crd | {"metadata": {"name": "pytorchjobs.kubeflow.org"}})
    namespace = add_namespace(cluster)
    job = objects.job(namespace, "train", {GPU: "500m"}) | {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
    }
    wait_for("the kind", lambda: cluster.api.try_create(job).ok and cluster.api.get("/apis/kubeflow.org/v1"))
    assert faults(audit(cluster.kubeconfig, "-n", namespace)) == [("FractionalGPU", GPU)]


def test_a_misspelt_namespace_is_not_a_clean_bill_of_health(cluster):
    done = gpuquota("audit", "--kubeconfig", cluster.kubeconfig, "-n", "nowhere")
    assert (done.returncode, "no namespace 'nowhere'" in done.stderr) == (2, True)
