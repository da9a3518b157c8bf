"""Reading MIG manager's configuration: its ConfigMap, or the config.yaml inside."""

from typing import Any

from gpuquota.cluster.fields import parse_meta, section
from gpuquota.files.json_objects import documents
from gpuquota.files.text import Problem, read_text
from gpuquota.layout.mig_config import KEY, LAYOUTS, MigConfig
from gpuquota.model.errors import InputError

_LARGEST = 1 << 20  # as a ConfigMap is
_HOW = "save MIG manager's with `kubectl get configmap NAME -n gpu-operator -o yaml`"


def read_mig_config(path: str) -> MigConfig:
    try:
        text = read_text(path)
        if len(text) > 4 * _LARGEST:  # a dump can hold its data twice, and escaped
            raise InputError(f"this is larger than a ConfigMap can be; {_HOW}")
        value = _only_document(text, "the file")
        if value.get("kind") != "ConfigMap":
            return _config(text.decode(), value, {})
        parse_meta("ConfigMap", value, None)
        inner = section(value, "data").get(KEY)
        if not isinstance(inner, str):
            raise InputError(f"this ConfigMap has no data.{KEY}; {_HOW}")
        metadata = {key: each for key, each in value["metadata"].items() if each}
        return _config(inner, _only_document(inner.encode(), f"data.{KEY}"), value | {"metadata": metadata})
    except (InputError, UnicodeError) as error:
        raise InputError(f"--mig-config {path}: {error}") from None


def _only_document(text: bytes, what: str) -> dict[str, Any]:
    values: list[object] = []
    for found in documents(text, what):
        if isinstance(found, Problem):
            raise InputError(str(found))
        values += filter(None, [found.value])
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
