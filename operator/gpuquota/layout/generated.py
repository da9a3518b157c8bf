"""Layouts that each MIG manager generates from its own node's cards, as from GPU Operator 26.3.

Naming a ConfigMap in the ClusterPolicy ends that on every node, so ours must have what each node needs.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from gpuquota.fleet.models import node_model
from gpuquota.layout.hardware import MIG_CONFIG
from gpuquota.layout.mig_config import LAYOUTS, SAVE_GENERATED, MigConfig
from gpuquota.model.errors import InputError
from gpuquota.model.records import Node

_RUNS_MANAGER = "nvidia.com/gpu.deploy.mig-manager"
_OTHERWISE = "set migManager.config.name in the ClusterPolicy to a ConfigMap of your own, and pass that"


def for_every_node(given: MigConfig, nodes: Collection[Node]) -> MigConfig:
    """The generated layouts as one configuration. Raises InputError if a node would lose its layouts."""
    if not given.generated:
        return given
    recorded = {node_model(each) for each in nodes if each.meta.name in given.generated} - {None}
    for node in nodes:
        is_managed = MIG_CONFIG in node.labels or node.labels.get(_RUNS_MANAGER) == "true"
        if is_managed and node.meta.name not in given.generated and node_model(node) not in recorded:
            raise InputError(
                f"--mig-config: these layouts were generated for other cards than those of {node.meta.name}, "
                f"which would lose its own. Pass every node's, from `{SAVE_GENERATED}`; or {_OTHERWISE}"
            )
    meanings = _meanings(given.generated)
    for node in nodes:
        if len(meanings.get(name := node.labels.get(MIG_CONFIG, ""), ())) > 1:
            raise InputError(
                f"--mig-config: {node.meta.name} uses the layout {name}, which means something else on nodes "
                f"with other cards. One ConfigMap must tell them apart by device-filter: {_OTHERWISE}"
            )
    layouts = {name: found[0] for name, found in meanings.items() if len(found) == 1}
    # Without its text, the first node's heading does not come to stand over all the layouts.
    return replace(
        given,
        text="",
        content={**given.content, LAYOUTS: layouts},
        left_out=tuple(sorted(meanings.keys() - layouts.keys())),
    )


def _meanings(generated: Mapping[str, Mapping[str, Any]]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = defaultdict(list)
    for layouts in generated.values():
        for name, entries in layouts.items():
            if len(found[name]) < 2 and entries not in found[name]:
                found[name].append(entries)
    return found
