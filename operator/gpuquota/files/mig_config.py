"""Reading MIG manager's configuration: its ConfigMap, the config.yaml inside, or each node's generated one."""

from dataclasses import replace
from typing import Any

from gpuquota.cluster.parse.fields import parse_meta, section
from gpuquota.files.json_objects import documents
from gpuquota.files.text import Problem, read_text
from gpuquota.layout.mig_config import KEY, LAYOUTS, NODE_LABEL, SAVE_GENERATED, MigConfig
from gpuquota.model.errors import InputError

_LARGEST = 1 << 20  # as a ConfigMap is
_HOW = "save MIG manager's with `kubectl get configmap NAME -n gpu-operator -o yaml`"


def read_mig_config(path: str) -> MigConfig:
    try:
        text = read_text(path)
        if len(text) > 4 * _LARGEST:  # a dump can hold its data twice, and escaped
            raise InputError(f"this is larger than a ConfigMap can be; {_HOW}")
        values = _documents(text, "the file")
        if len(values) > 1:
            return _generated(values)
        value = _only(values, "the file")
        return _config_map(value) if value.get("kind") == "ConfigMap" else _config(text.decode(), value, {})
    except (InputError, UnicodeError) as error:
        raise InputError(f"--mig-config {path}: {error}") from None


def _config_map(value: dict[str, Any]) -> MigConfig:
    parse_meta("ConfigMap", value, None)
    inner = section(value, "data").get(KEY)
    if not isinstance(inner, str):
        raise InputError(f"this ConfigMap has no data.{KEY}; {_HOW}")
    metadata = {key: each for key, each in value["metadata"].items() if each}
    content = _only(_documents(inner.encode(), f"data.{KEY}"), f"data.{KEY}")
    found = _config(inner, content, value | {"metadata": metadata})
    node = section(metadata, "labels").get(NODE_LABEL)
    return replace(found, generated={str(node): found.content[LAYOUTS]}) if node else found


def _generated(values: list[object]) -> MigConfig:
    found = [
        _config_map(each) for each in values if isinstance(each, dict) and each.get("kind") == "ConfigMap"
    ]
    if len(found) < len(values) or not all(each.generated for each in found):
        raise InputError(
            f"the file must hold one YAML document, or the layouts generated for nodes, from `{SAVE_GENERATED}`"
        )
    return replace(found[0], generated={node: one for each in found for node, one in each.generated.items()})


def _documents(text: bytes, what: str) -> list[object]:
    values: list[object] = []
    for found in documents(text, what):
        if isinstance(found, Problem):
            raise InputError(str(found))
        values += filter(None, [found.value])
    return values


def _only(values: list[object], what: str) -> dict[str, Any]:
    if len(values) != 1 or not isinstance(values[0], dict):
        raise InputError(f"{what} must hold one YAML document, a mapping; {_HOW}")
    return values[0]


def _config(text: str, content: dict[str, Any], config_map: dict[str, Any]) -> MigConfig:
    if content.get("version") != "v1" or LAYOUTS not in content:
        raise InputError(
            f"this is not MIG manager's configuration, which has `version: v1` and `{LAYOUTS}`; {_HOW}"
        )
    # A trailing blank would make YAML quote the whole text, and no diff of that can be read.
    lines = "".join(f"{line.rstrip()}\n" for line in text.splitlines())
    return MigConfig(lines, content | {LAYOUTS: section(content, LAYOUTS)}, config_map)
