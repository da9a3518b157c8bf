import ast
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest

import gpuquota

RELEASED = Path(__file__).parent.parent / "released"
SOURCE = Path(gpuquota.__file__).parent


def test_every_released_name_is_importable_at_its_old_path():
    rows = [row.split() for path in RELEASED.glob("*/names.txt") for row in path.read_text().splitlines()]
    lost = [
        f"{module}:{name}"
        for module, *names in rows
        for name in names
        if not hasattr(import_module(module), name)
    ]
    assert len(rows) > 150
    assert lost == [], "add a row to operator/gpuquota/moved.txt"


def test_an_old_name_is_the_same_object_as_the_new_one():
    from gpuquota.audit.sight import Sight

    from gpuquota.audit.listed_kinds import ListedKinds
    from gpuquota.cluster import files
    from gpuquota.files.read import read_files

    assert Sight is ListedKinds
    assert files.read_files is read_files
    assert {"Sight", "exists"} <= set(import_module("gpuquota.audit.sight").__all__)


def test_renamed_members_and_parameters_answer_to_their_old_names():
    from gpuquota.audit.sight import sight_of, unchecked
    from gpuquota.policy.budgets import Weights
    from gpuquota.policy.transfers import Steward

    from gpuquota.model.share import WHOLE
    from gpuquota.model.snapshot import Snapshot

    weights = Weights.of([{"requests.nvidia.com/gpu": WHOLE}])
    assert weights.in_gpus(pair=(1, 1)) == weights.in_gpus(amount=(1, 1)) == WHOLE
    assert (
        weights.text((2, 3)) == "compute 2 1 requests.nvidia.com/gpu=1\nmemory 3 1 requests.nvidia.com/gpu=1"
    )
    assert weights.text(None).startswith("compute - 1 ")
    assert "no ResourceQuota" in next(unchecked(Snapshot(), sight=sight_of(Snapshot())))
    steward = Steward("me")
    steward.term = (4, "other")
    steward.doubt()
    assert steward.term == steward.epoch == (5, "me")


def test_what_never_existed_is_still_an_import_error():
    with pytest.raises(ImportError):
        from gpuquota.audit.sight import Nothing
    with pytest.raises(ImportError):
        from gpuquota.audit.tenant import Nothing  # noqa: F401


def test_a_type_name_is_defined_once():
    def type_names(path):
        for node in ast.parse(path.read_text()).body:
            target = node.targets[0] if isinstance(node, ast.Assign) else None
            name = node.name if isinstance(node, ast.ClassDef) else getattr(target, "id", "")
            if name.lstrip("_")[:1].isupper() and not name.isupper():
                yield name

    counts = Counter(name for path in SOURCE.rglob("*.py") for name in type_names(path))
    assert [name for name, count in counts.items() if count > 1] == []
