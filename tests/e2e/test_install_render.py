"""What each way of installing prints. No cluster is needed."""

import json
import subprocess

import pytest
import yaml

from gpuquota.sandbox.binaries import fetch
from tests.support.cli import gpuquota
from tests.support.installers import CHART, ROOT, by_name, charted, helm, kustomized

NAMESPACE = ("Namespace", "gpuquota-system")
DEPLOYMENT = ("Deployment", "gpuquota")


def printed(*flags):
    done = gpuquota("manifests", *flags)
    assert (done.returncode, done.stderr) == (0, "")
    return by_name(done.stdout)


def test_kustomize_helm_and_the_command_give_the_same_objects():
    objects = kustomized("config/default")
    assert printed() == objects
    del objects[NAMESPACE]  # Helm creates a release's namespace itself
    assert charted() == objects


@pytest.mark.parametrize("namespace", ["platform", "1234"])
def test_helm_and_the_command_agree_on_another_namespace_image_and_flags(namespace):
    objects = printed("-n", namespace, "--image=localhost:5000/q:7", "--operator-arg=--gpu-driver=a.example")
    values = ["image.repository=localhost:5000/q", "image.tag=7", "extraArgs={--gpu-driver=a.example}"]
    assert charted(*(f"--set-string={each}" for each in values), namespace=namespace) == objects
    marks_account = "serviceAccount('gpuquota-system', "  # those that guards ask about exist in no install
    assert "gpuquota-system" not in json.dumps(list(objects.values())).replace(marks_account, "")
    assert "Namespace" not in {kind for kind, _ in objects}


def test_all_three_give_the_same_coverage_guard_and_only_when_asked():
    guard, default = kustomized("config/coverage"), kustomized("config/default")
    assert not guard.keys() & default.keys()
    assert printed("--coverage") == default | guard
    assert charted("--set=coverage.enabled=true") | {NAMESPACE: default[NAMESPACE]} == default | guard


def test_all_three_give_the_same_rights_to_reclaim_and_only_when_asked():
    rights, default = kustomized("config/reclaim"), kustomized("config/default")
    assert not rights.keys() & default.keys()
    assert printed("--reclaim") == default | rights
    objects = printed("--reclaim", "-n", "1234")
    assert charted("--set=reclaim.enabled=true", namespace="1234") == objects
    assert "system:serviceaccount:1234:gpuquota" in str(
        objects["ValidatingAdmissionPolicy", "gpuquota-stops"]
    )


def test_helm_and_the_command_agree_on_exempt_namespaces_and_free_classes():
    objects = printed(
        "-n",
        "platform",
        "--coverage",
        "--exempt-namespace=a",
        "--exempt-namespace=b",
        "--free-class=nic.example",
    )
    values = "coverage.enabled=true,coverage.exemptNamespaces={a,b},coverage.freeClasses={nic.example}"
    assert charted("--set", values, namespace="platform") == objects
    guard = json.dumps(objects["ValidatingAdmissionPolicy", "gpuquota-coverage"])
    assert '"values": ["a", "b"]' in guard
    assert "nic.example" in guard


def test_no_install_binds_a_group_unless_it_is_named():
    def groups(objects):
        subjects = (subject for each in objects.values() for subject in each.get("subjects", ()))
        return [each["name"] for each in subjects if each["kind"] != "ServiceAccount"]

    assert groups(printed("--coverage", "--mutation")) == []
    named = ["oidc:ml", "123", 'a: "b" {{ c }}']
    objects = printed("-n", "platform", *(f"--reader-group={each}" for each in named))
    assert groups(objects) == named
    assert charted("--set-json", f"readerGroups={json.dumps(named)}", namespace="platform") == objects


def test_no_install_holds_the_ledgers_crd_so_no_removal_deletes_it():
    ledger = ("CustomResourceDefinition", "gpuledgers.gpuquota.dev")
    assert ledger in kustomized("crds")
    for objects in (kustomized("config/default"), kustomized("config/argocd/app"), charted(), printed()):
        assert kustomized("crds").keys() - objects.keys() == {ledger}


def test_exemptions_without_the_coverage_guard_are_refused():
    done = gpuquota("manifests", "--exempt-namespace=a")
    assert (done.returncode, done.stdout) == (2, "")
    assert "add --coverage" in done.stderr


def test_json_output_is_a_list_of_the_same_objects():
    assert json.loads(gpuquota("manifests", "-o", "json").stdout)["items"] == list(printed().values())


def test_each_chart_value_reaches_the_pod(tmp_path):
    of_pod = {
        "imagePullSecrets": [{"name": "pull"}],
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"operator": "Exists"}],
        "volumes": [{"name": "ca", "configMap": {"name": "ca"}}],
        "affinity": {"nodeAffinity": {}},
    }
    of_container = {
        "env": [{"name": "A", "value": "1"}],
        "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    }
    digest = "sha256:" + "0" * 64
    rest = {
        "replicas": 3,
        "image": {"digest": digest},
        "podLabels": {"team": "platform", "app.kubernetes.io/name": "not-the-selector"},
        "podAnnotations": {"note": "true"},
        "podSecurityContext": {"runAsUser": 1000},
        "resources": {"limits": {"memory": "1Gi"}},
        "crds": {"install": False},
    }
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(of_pod | of_container | rest))
    objects = charted("--values", tmp_path / "values.yaml")
    spec = objects[DEPLOYMENT]["spec"]
    pod = spec["template"]["spec"]
    (container,) = pod["containers"]
    assert {name: pod[name] for name in of_pod} == of_pod
    assert {name: container[name] for name in of_container} == of_container
    assert (spec["replicas"], container["image"]) == (3, f"gpuquota@{digest}")
    assert container["resources"]["limits"]["memory"] == "1Gi"
    assert pod["securityContext"]["runAsUser"] == 1000
    assert spec["template"]["metadata"] == {
        "labels": {"team": "platform", "app.kubernetes.io/name": "gpuquota"},
        "annotations": {"note": "true"},
    }
    assert "CustomResourceDefinition" not in {kind for kind, _ in objects}


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--set=replicaCount=3", "replicaCount"),
        ("--set=replicas=two", "replicas"),
        ("--set=image.digest=latest", "digest"),
        ("--kube-version=1.29.9", "1.30"),
    ],
)
def test_the_chart_refuses_a_bad_value_by_name(flag, named):
    done = helm("template", "gpuquota", CHART, flag)
    assert done.returncode != 0
    assert named in done.stderr


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--namespace", "GPU_Quota"), ("--image", "my image"), ("--image", ""), ("--reader-group", "")],
)
def test_the_command_refuses_a_bad_value_by_name(flag, value):
    done = gpuquota("manifests", flag, value)
    assert (done.returncode, done.stdout) == (2, "")
    assert flag in done.stderr
    assert f"{value!r} is not" in done.stderr


def test_the_chart_passes_helm_lint():
    done = helm("lint", "--strict", CHART)
    assert done.returncode == 0, done.stdout


def test_the_workflows_pass_actionlint():
    workflows = sorted((ROOT / ".github" / "workflows").iterdir())
    done = subprocess.run([fetch("actionlint") / "actionlint", *workflows], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert any("make test-kind" in each.read_text() for each in workflows)


def test_no_install_names_an_id_that_openshift_must_assign():
    for objects in (charted(), kustomized("config/default")):
        pod = objects[DEPLOYMENT]["spec"]["template"]["spec"]
        assert pod["securityContext"]["runAsNonRoot"]
        for context in (pod["securityContext"], *(each["securityContext"] for each in pod["containers"])):
            assert not context.keys() & {"runAsUser", "runAsGroup", "fsGroup", "seLinuxOptions"}
