import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "python.md"

RELEASED_SIGNATURES = {
    "gpuquota.files.read:read_files": lambda paths, namespace=None: None,
    "gpuquota.policy.recall:inventory_of": lambda snapshot, now, settings=None: None,
    "gpuquota.policy.render:render": lambda policy, inventory, kubernetes: None,
    "gpuquota.policy.plan:plan_policy": lambda rendered, snapshot: None,
    "gpuquota.audit.run:audit": lambda snapshot, now, settings=None, partial=False: None,
    "gpuquota.cli.main:main": lambda: None,
}

MANIFESTS = """
apiVersion: v1
kind: Namespace
metadata: {name: ml}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: old, namespace: ml}
spec: {hard: {limits.nvidia.com/gpu: 4}}
---
apiVersion: gpuquota.dev/v1alpha1
kind: GPUQuotaPolicy
metadata: {name: research}
spec: {namespaces: [ml], gpus: 2}
"""


def parameters(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", RELEASED_SIGNATURES)
def test_a_documented_function_only_gains_optional_parameters(name):
    released, current = parameters(RELEASED_SIGNATURES[name]), parameters(resolve_name(name))
    assert current[: len(released)] == released
    assert [
        added for added, _, default in current[len(released) :] if default is inspect.Parameter.empty
    ] == []


def test_the_example_audits_and_plans_a_folder(tmp_path, monkeypatch, capsys):
    (tmp_path / "manifests").mkdir()
    (tmp_path / "manifests" / "all.yaml").write_text(MANIFESTS)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], {})
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].endswith(" DeadKey")
    assert lines[-1] == "create ml"
