import ast
from collections import Counter
from pathlib import Path

import gpuquota

SOURCE = Path(gpuquota.__file__).parent


def test_a_type_name_is_defined_once():
    def type_names(path):
        for node in ast.parse(path.read_text()).body:
            target = node.targets[0] if isinstance(node, ast.Assign) else None
            name = node.name if isinstance(node, ast.ClassDef) else getattr(target, "id", "")
            if name.lstrip("_")[:1].isupper() and not name.isupper():
                yield name

    counts = Counter(name for path in SOURCE.rglob("*.py") for name in type_names(path))
    assert [name for name, count in counts.items() if count > 1] == []
