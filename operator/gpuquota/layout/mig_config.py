"""The ConfigMap from which NVIDIA's MIG manager takes its layouts."""

import hashlib
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from gpuquota.fleet.placements import MIG_OFF, CardLayout
from gpuquota.model.meta import Json

KEY = "config.yaml"
LAYOUTS = "mig-configs"
ALL_DISABLED = "all-disabled"
# On the ConfigMap in which a MIG manager records the layouts that it has generated.
NODE_LABEL = "nvidia.com/node-name"
GENERATED_FOR = f"app.kubernetes.io/component=nvidia-mig-manager,{NODE_LABEL}"
SAVE_GENERATED = f"kubectl get configmap -A -l {GENERATED_FOR} -o yaml"

_DEFAULT = {"name": "gpuquota-mig-parted-config", "namespace": "gpu-operator"}
_OPERATORS_OWN = "default-mig-parted-config"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NOT_TEXT_TO_KUBECTL = re.compile(r"[yYnN]|[-+.0-9][-+.0-9_eEo]*")  # though PyYAML would leave it bare
# The line that begins the layouts, and the indent of the first of them.
_HEADING = re.compile(rf"^{LAYOUTS}: *(?:#.*)?\n(?=(?: *(?:#.*)?\n)*( +)\S)", re.MULTILINE)


@dataclass(frozen=True)
class MigConfig:
    """One that the user gave."""

    text: str
    content: Mapping[str, Any]  # the text, parsed
    config_map: Mapping[str, Any] = field(default_factory=dict)  # empty if the text came by itself
    generated: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each node's layouts
    left_out: tuple[str, ...] = ()  # generated layouts that differ from node to node

    @property
    def is_in_use(self) -> bool:
        """False if the merged one gets another name. The GPU Operator overwrites a ConfigMap of its own."""
        metadata = self.config_map.get("metadata", {})
        if not metadata or self.generated:
            return False
        return metadata["name"] != _OPERATORS_OWN and not metadata.get("ownerReferences")


def layout_name(cards: Sequence[CardLayout]) -> str:
    """From the content: MIG manager acts only when a label changes, and a name must keep its meaning."""
    if all(each == MIG_OFF for each in cards):
        return ALL_DISABLED
    return f"gpuquota-{hashlib.sha256(_dump(_entries(cards)).encode()).hexdigest()[:8]}"


def _entries(cards: Sequence[CardLayout]) -> list[Json]:
    entries = []
    for layout in dict.fromkeys(cards):
        indices = [index for index, each in enumerate(cards) if each == layout]
        instances = {} if layout == MIG_OFF else {"mig-devices": dict(layout)}
        devices = "all" if len(indices) == len(cards) else indices
        entries.append({"devices": devices, "mig-enabled": layout != MIG_OFF, **instances})
    return entries


def config_map(layouts: Iterable[Sequence[CardLayout]], given: MigConfig | None) -> Json:
    """With everything that the given one has, comments too."""
    entries = {layout_name(each): _entries(each) for each in ([MIG_OFF], *layouts)}
    given = given or MigConfig("", {"version": "v1", LAYOUTS: {}})
    new = {name: each for name, each in entries.items() if name not in given.content[LAYOUTS]}
    if heading := _HEADING.search(given.text):
        added = textwrap.indent(_dump(new), heading[1]) if new else ""
        text = given.text[: heading.end()] + added + given.text[heading.end() :]
    else:
        text = _dump({**given.content, LAYOUTS: {**given.content[LAYOUTS], **new}})
    old = given.config_map.get("metadata", {})
    metadata = _DEFAULT | {key: old[key] for key in ("namespace",) if key in old}
    if given.is_in_use:
        annotations = {key: each for key, each in old.get("annotations", {}).items() if key != _LAST_APPLIED}
        kept = {**old, "annotations": annotations}
        metadata = {key: kept[key] for key in ("name", "namespace", "labels", "annotations") if kept.get(key)}
    data = {**given.config_map.get("data", {}), KEY: text}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


class _BlockDumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        style = "|" if "\n" in text else '"' if _NOT_TEXT_TO_KUBECTL.fullmatch(text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_BlockDumper.add_representer(str, _BlockDumper.represent_text)


def _dump(value: object) -> str:
    return yaml.dump(value, Dumper=_BlockDumper, sort_keys=False, default_flow_style=None, allow_unicode=True)


def as_yaml(manifest: Json) -> str:
    return yaml.dump(manifest, Dumper=_BlockDumper, sort_keys=False, allow_unicode=True)
