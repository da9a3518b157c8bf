"""`GPUQUOTA_UPDATE_GOLDEN=1 pytest` rewrites the golden files."""

import json
import os
import shlex
from pathlib import Path

import pytest
import yaml

from gpuquota import __version__
from gpuquota.audit.catalog import CATALOG
from gpuquota.model.findings import Code
from gpuquota.sandbox.objects import GPU, deployment, quota
from tests.support.cli import gpuquota

ROOT = Path(__file__).parents[2]
GOLDEN = ROOT / "tests" / "golden" / "audit"
INPUT = GOLDEN / "input"


def audit(*args, manifests=None, cwd=INPUT, **options):
    stdin = None if manifests is None else yaml.safe_dump_all(manifests)
    return gpuquota("audit", *(["-f", "-"] if manifests else []), *args, stdin=stdin, cwd=cwd, **options)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("gitops.txt", "-f gitops"),
        ("gitops.sarif", "-f gitops/quotas.yaml -o sarif"),
        ("dump.txt", "-f dump.yaml"),
        ("dump-wide.txt", "-f dump.yaml -o wide"),
        ("dump.json", "-f dump.yaml -o json"),
        ("dump-research.yaml", "-f dump.yaml -n research -o yaml"),
    ],
)
def test_output_is_as_in_the_golden_file(name, args):
    done = audit(*args.split())
    text = done.stdout + done.stderr if name.endswith(".txt") else done.stdout
    text = text.replace(f'"version": "{__version__}"', '"version": "VERSION"')
    if os.environ.get("GPUQUOTA_UPDATE_GOLDEN"):
        (GOLDEN / name).write_text(text)
    assert (done.returncode, text) == (1, (GOLDEN / name).read_text())
    assert "-o" in args or max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(("flags", "status"), [("", 0), ("--fail-on warning", 1), ("--fail-on never", 0)])
def test_fail_on_decides_the_exit_code(flags, status):
    beside = quota("ml", "gpus", {GPU: 1, f"requests.{GPU}": 1})
    assert audit(*flags.split(), manifests=[beside]).returncode == status


def test_a_silenced_finding_is_counted_and_fails_nothing():
    dead = quota("ml", "gpus", {GPU: 1})
    dead["metadata"]["annotations"] = {"gpuquota.dev/ignore-findings": "StaleKey, DeadKey"}
    done = audit("-o", "json", manifests=[dead])
    assert (done.returncode, json.loads(done.stdout)["findings"], json.loads(done.stdout)["silenced"]) == (
        0,
        [],
        1,
    )


def test_a_broken_file_is_named_and_the_others_are_still_checked(tmp_path):
    (tmp_path / "broken.yaml").write_text("kind: [\n")
    (tmp_path / "quota.yaml").write_text(yaml.safe_dump(quota("ml", "gpus", {GPU: 1})))
    done = audit("-f", ".", cwd=tmp_path)
    assert (done.returncode, "DeadKey" in done.stdout, "broken.yaml:" in done.stderr) == (2, True, True)


def test_manifests_without_a_namespace_go_together_only_within_a_folder(tmp_path):
    for path, manifest in {
        "a/quota.yaml": quota("", "gpus", {f"requests.{GPU}": 1}),
        "a/app.yaml": deployment("", "near", {GPU: 2}, 1),
        "b/app.yaml": deployment("", "far", {GPU: 2}, 1),
    }.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(yaml.safe_dump(manifest))
    findings = json.loads(audit("-f", ".", "-o", "json", cwd=tmp_path).stdout)["findings"]
    assert [each["object"] for each in findings if each["code"] == "ExceedsBudget"] == ["Deployment/near"]


@pytest.mark.parametrize("output", ["table", "wide"])
def test_a_name_cannot_drive_the_terminal_or_forge_a_line(output):
    workload = deployment("ml", "a\x1b[2J\nerror forged", {GPU: 0.5}, 1)
    workload["spec"]["template"]["spec"]["containers"][0]["name"] = "b\x1b[2J\nerror forged"
    done = audit("-o", output, manifests=[workload])
    assert "FractionalGPU" in done.stdout
    assert "\x1b" not in done.stdout
    assert "\nerror forged" not in done.stdout


def test_hints_do_not_push_errors_off_the_screen():
    done = audit(manifests=[deployment("ml", f"app-{index}", {GPU: 1}, 1) for index in range(10)])
    assert done.stdout.count("NotGuaranteed") == 4
    assert "7 more" in done.stdout


@pytest.mark.parametrize(
    ("args", "words"), [("-f dump.yaml --kubernetes-version new", "like 1.34"), ("--partial", "pass -f")]
)
def test_a_bad_flag_says_what_to_write(args, words):
    done = audit(*args.split())
    assert (done.returncode, words in done.stderr) == (2, True)


def test_the_pre_commit_hook_takes_file_names_and_fails_on_a_dead_key():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, *args = shlex.split(hook["entry"])
    done = gpuquota(*args, "gitops/quotas.yaml", "gitops/workloads.yaml", cwd=INPUT)
    assert (program, done.returncode) == ("gpuquota", 1)
    assert "DeadKey" in done.stdout
    assert "RequestWithoutLimit" in done.stdout


@pytest.mark.parametrize("args", [["--help"], ["audit", "-f", "dump.yaml"]])
def test_help_and_files_import_neither_kopf_nor_the_kubernetes_client(args):
    done = gpuquota(*args, cwd=INPUT, env={"PYTHONPROFILEIMPORTTIME": "1"})
    timed = (line.rpartition("|")[2] for line in done.stderr.splitlines() if line.startswith("import time:"))
    packages = {name.strip().partition(".")[0] for name in timed}
    assert done.stdout
    assert "click" in packages
    assert not packages & {"kopf", "aiohttp"}


def test_every_code_has_a_heading_in_the_manual_and_an_example_that_parses():
    headings = [
        line[3:]
        for line in (ROOT / "docs" / "reference" / "findings.md").read_text().splitlines()
        if line[:3] == "## "
    ]
    assert headings == [code.value for code in Code]
    assert all(isinstance(yaml.safe_load(entry.example), dict) for entry in CATALOG.values())
