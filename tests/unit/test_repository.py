"""`audit -f` on a folder that holds more than whole manifests."""

import json

import pytest
import yaml

from gpuquota.sandbox.objects import GPU, deployment, quota
from tests.support.dumps import invoke

DEAD = yaml.safe_dump(quota("ml", "gpus", {GPU: 1}))
LIVE = yaml.safe_dump(quota("ml", "gpus", {f"requests.{GPU}": 1}))
SERVER = yaml.safe_dump(deployment("ml", "serve", {GPU: 1}, 1))
TEMPLATED = LIVE.replace("name: gpus", "name: {{ .Release.Name }}")
CLAIM = "apiVersion: resource.k8s.io/v1\nkind: ResourceClaimTemplate\nmetadata:\n  name: {{ .Name }}\n"
PATCH = f"""
apiVersion: apps/v1
kind: Deployment
metadata: {{name: serve}}
spec: {{template: {{spec: {{containers: [{{name: main, resources: {{requests: {{{GPU}: 2}}}}}}]}}}}}}
"""


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def audit(files, *args):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        done = invoke("audit", "-o", "json", *(args if "-f" in args else ("-f", ".", *args)))
        report = json.loads(done.stdout)
        codes = [each["code"] for each in report["findings"] if each["severity"] != "info"]
        return done.exit_code, codes, [each for each in report["unchecked"] if each.startswith("skipped")]

    return audit


def test_all_that_is_skipped_is_counted_in_one_line(audit):
    files = {
        "gpu/Chart.yaml": "apiVersion: v2\nname: gpu\n",
        "gpu/templates/quota.yaml": TEMPLATED,
        "gpu/templates/deep/serve.yaml": "{{- if .Values.on }}\n" + SERVER,
        "hooks.yaml": "url: {{.url}}\n",
        "web.yaml": "apiVersion: v1\nkind: Service\nspec: [\n",
        "app/kustomization.yaml": "kind: Kustomization\napiVersion: kustomize.config.k8s.io/v1beta1\n",
        "app/more.yaml": PATCH,
        "quota.yaml": LIVE,
    }
    line = (
        "skipped 2 chart templates (of gpu; pipe `helm template` to -f -), 1 kustomize patch, 2 files with no "
        "Kubernetes object, 1 template or broken file with no quota or GPU (web.yaml)"
    )
    assert audit(files) == (0, [], [line])


@pytest.mark.parametrize(
    "text",
    [
        '// a comment\n{"compilerOptions": {}}',
        "# kind: ResourceQuota\na: [",
        f"limits:\n  {GPU}: {{{{ gpus }}}}\n",
        "apiVersion: v1\nkind: Namespace\nmetadata: {name: '{{ team }}'}\n",
        "apiVersion: apps/v1\nkind: Deployment\nspec: {}\n",
        "\0GITCRYPT\0\0\0",
        SERVER.replace("'1'", "${GPUS}"),
        CLAIM,
        CLAIM + "spec: {deviceClassName: gpu.nvidia.com}\n",
    ],
    ids=["jsonc", "comment", "values", "namespace", "no name", "encrypted", "variable", "claim", "gpus"],
)
def test_a_file_that_could_give_no_finding_does_not_fail_a_folder(audit, text):
    status, codes, skipped = audit({"odd.yaml": text, "quota.yaml": LIVE})
    assert (status, codes, len(skipped)) == (0, [], 1)


@pytest.mark.parametrize(
    "text",
    [
        TEMPLATED,
        LIVE + "  oops: [\n",
        LIVE.replace("'1'", "one"),
        LIVE.replace("kind: ResourceQuota\n", ""),
        SERVER.replace("'1'", "one"),
        SERVER.replace("  name: serve", "\tname: serve"),
        SERVER.replace(f"{GPU}: '1'", f"{GPU} 1\n            oops: ["),
        "apiVersion: gpuquota.dev/v1alpha1\nkind: GPUQuotaPolicy\nspec: {gpus: 1\n",
        f"apiVersion: kubeflow.org/v1\nkind: Profile\nspec:\n  hard: {{requests.{GPU}: 1\n",
        json.dumps(quota("ml", "gpus", {GPU: 1}))[:-5],
        "apiVersion: gpuquota.dev/v1alpha1\nkind: GPUQoutaPolicy\nspec: {gpus: 1}\n",
    ],
    ids=range(11),
)
def test_a_broken_quota_policy_or_gpu_workload_is_still_an_error(audit, text):
    assert audit({"broken.yaml": text, "kustomization.yaml": "resources: [broken.yaml]"})[0] == 2


def test_a_template_that_is_named_is_an_error_only_if_it_is_of_an_object(audit):
    files = {"Chart.yaml": "name: gpu", "templates/quota.yaml": TEMPLATED, "hooks.yaml": "url: {{.url}}\n"}
    assert audit(files, "-f", "templates/quota.yaml")[0] == 2
    assert audit(files, "-f", "templates")[0] == 0
    assert audit(files, "-f", "hooks.yaml")[0] == 0


def test_a_plain_manifest_in_a_chart_is_checked(audit):
    assert audit({"Chart.yaml": "name: gpu", "templates/quota.yaml": DEAD})[:2] == (1, ["DeadKey"])


@pytest.mark.parametrize(
    "listing", ["patches: [{path: parts/more.yaml}]", "patchesStrategicMerge: [./parts/more.yaml]"]
)
def test_a_patch_is_not_judged_as_a_whole_object(audit, listing):
    with_image = PATCH.replace("name: main", "name: main, image: app")
    assert audit({"parts/more.yaml": with_image})[:2] == (1, ["RequestWithoutLimit"])
    assert audit({"kustomization.yaml": listing})[:2] == (0, [])


@pytest.mark.parametrize(("amount", "codes"), [("'1'", ["DeadKey"]), ("null", [])])
def test_a_patch_may_remove_a_dead_key_but_not_add_one(audit, amount, codes):
    files = {"kustomization.yaml": "patches: [{path: quota.yaml}]", "quota.yaml": DEAD.replace("'1'", amount)}
    assert audit(files)[1] == codes


@pytest.mark.parametrize("glob", ["old", "old/", "./teams/old", "teams/old/*", "**/old/**", "d*.yaml"])
def test_exclude_takes_a_name_or_a_path(audit, glob):
    files = {"teams/old/dead.yaml": DEAD, "teams/older/quota.yaml": DEAD.replace("ml", "web")}
    assert audit(files, "--exclude", glob)[1] == ["DeadKey"]


def test_exclude_does_not_match_the_folders_above_the_one_named(audit, tmp_path):
    assert audit({"quota.yaml": DEAD}, "-f", tmp_path, "--exclude", tmp_path.parent.name)[1] == ["DeadKey"]


def test_the_table_groups_repeats_and_other_formats_do_not():
    quotas = yaml.safe_dump_all(quota(f"team-{index:02}", "gpus", {GPU: index}) for index in range(25))
    table = invoke("audit", "-f", "-", stdin=quotas)
    assert (table.stdout.count("DeadKey"), len(table.stdout.splitlines()) < 20) == (1, True)
    assert "24 more like it" in table.stdout
    assert "25 errors" in table.stderr
    assert invoke("audit", "-f", "-", "-o", "wide", stdin=quotas).stdout.count("DeadKey") == 25
