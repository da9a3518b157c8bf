"""The commands that carry out the advice, each with its way back. A person runs them."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpuquota.fleet import vendors
from gpuquota.fleet.placements import WHOLE_CARD, CardLayout
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.layout.advice import Advice, NodeChange
from gpuquota.layout.cards_after import totals
from gpuquota.layout.hardware import GKE_POOL, MIG_CONFIG, Strategy, resource_of
from gpuquota.layout.hosts import belongs_to_node
from gpuquota.layout.manager import json_path, kubectl, partition, point_at, point_back, stop_if_generated
from gpuquota.layout.mig_config import LAYOUTS, MigConfig, layout_name
from gpuquota.model.meta import Json
from gpuquota.model.pods import Pod

CONFIG_FILE = "mig-config.yaml"
WAIT_FOR_NODE = "kubectl wait node "
PATIENCE_MINUTES = 15


@dataclass(frozen=True)
class ApplyStep:
    title: str
    commands: Sequence[str]
    undo: Sequence[str]
    by_hand: Sequence[str] = ()  # what no command can do


def is_relabelled(change: NodeChange) -> bool:
    return change.before.strategy is not Strategy.GKE and change.cards != change.before.cards


def is_replaced(change: NodeChange) -> bool:
    return change.before.strategy is Strategy.GKE and change.cards != change.before.cards


def label_before(change: NodeChange, given: MigConfig | None) -> str:
    """Removing the label would undo nothing, so a node without a usable one goes back by a layout of ours."""
    label = change.host.labels.get(MIG_CONFIG)
    return (
        label
        if label and (not given or label in given.content[LAYOUTS])
        else layout_name(change.before.cards)
    )


def steps_of(
    advice: Advice, manifest: Json | None, given: MigConfig | None, edits: Sequence[str]
) -> list[ApplyStep]:
    """`manifest` is the ConfigMap, if a node is relabelled. `edits` are what right-sizing asks of workloads."""
    relabelled, replaced = (list(filter(each, advice.changes)) for each in (is_relabelled, is_replaced))
    emptied = advice.freed.emptied if advice.freed else []
    everyone = [*advice.changes, *emptied]
    back = [each for each in advice.changes if not is_replaced(each)]
    steps = [
        _configure(manifest, given) if manifest else ApplyStep("", (), ()),
        ApplyStep(
            "Keep new pods off the nodes", _for_each("cordon", everyone), _for_each("uncordon", everyone)
        ),
        ApplyStep("Edit the workloads, which restarts their pods", (), (), edits),
        ApplyStep(
            "Evict the GPU pods",
            [command for each in everyone for command in _drains(each, each not in back)],
            _for_each("uncordon", (each for each in everyone if _drains(each, each not in back))),
        ),
        ApplyStep(
            "Have MIG manager partition the cards, and wait for it",
            _relabel([(each, layout_name(each.cards), each.before.cards, each.cards) for each in relabelled]),
            _relabel(
                [(each, label_before(each, given), each.cards, each.before.cards) for each in relabelled]
            ),
        ),
        *_new_pools(advice, replaced),
        ApplyStep(
            "Let pods onto the nodes again",
            _for_each("uncordon", back),
            [
                *_for_each("cordon", back),
                *(kubectl("drain", e.host.name, "--ignore-daemonsets") for e in back),
            ],
        ),
    ]
    return [each for each in steps if each.commands or each.by_hand]


def _for_each(verb: str, changes: Iterable[NodeChange]) -> list[str]:
    return [kubectl(verb, each.host.name) for each in changes]


def _configure(manifest: Json, given: MigConfig | None) -> ApplyStep:
    apply = kubectl("apply", "-f", CONFIG_FILE)
    if not given:  # applied by itself, it would take the other nodes' layouts away
        return ApplyStep(
            "Add the layouts", (), (), [f"Copy those of {CONFIG_FILE} into MIG manager's ConfigMap."]
        )
    if given.is_in_use:
        return ApplyStep("Add the layouts. No node uses them yet, so they can stay", [apply], [])
    check = [] if given.generated else [stop_if_generated(manifest)]
    return ApplyStep(
        "Add the layouts, and point the GPU Operator at them",
        [apply, *check, *point_at(manifest)],
        [point_back(manifest)],
    )


def others_evicted(change: NodeChange) -> list[Pod]:
    """Pods without GPUs that go too, because no labels tell the GPU pods from them."""
    return _bystanders(change) if change.moves and _selectors(change) is None else []


def _bystanders(change: NodeChange) -> list[Pod]:
    return [pod for pod, _ in change.host.bystanders if not belongs_to_node(pod)]


def _selectors(change: NodeChange) -> list[str] | None:
    """Label selectors that together match the pods that move, and no other."""
    staying = [set(pod.detail.labels) for pod in _bystanders(change) if pod.detail]
    found: list[set[tuple[str, str]]] = []
    for move in change.moves:
        labels = move.pod.detail.labels if move.pod.detail else ()
        if not any(each <= set(labels) for each in found):
            choices = (*({pair} for pair in labels), set(labels))
            if not (own := next((c for c in choices if not any(c <= other for other in staying)), None)):
                return None
            found.append(own)
    return [",".join(f"{key}={value}" for key, value in sorted(each)) for each in found]


def _drains(change: NodeChange, for_good: bool) -> list[str]:
    """A node with nothing to evict is drained too: a pod may have come since it was read."""
    force = ["--force"] if any(not each.pod.meta.owner for each in change.moves) else []
    drain = ("drain", change.host.name, "--ignore-daemonsets", *force)
    selectors = None if for_good or not _bystanders(change) else _selectors(change)
    if selectors is None:
        return [kubectl(*drain)]
    return [kubectl(*drain, f"--pod-selector={each}") for each in selectors]


def _relabel(
    nodes: Sequence[tuple[NodeChange, str, Sequence[CardLayout], Sequence[CardLayout]]],
) -> list[str]:
    labels = (command for change, name, *_ in nodes for command in partition(change.host.name, name))
    return [*labels, *(command for change, _, old, new in nodes for command in _waits(change, old, new))]


def _waits(change: NodeChange, old: Sequence[CardLayout], new: Sequence[CardLayout]) -> Iterator[str]:
    """For something that is new. MIG manager reports `success` before the devices are on offer."""
    before, after = totals(old), totals(new)
    for profile in [each for each in after if after[each] != before[each]][:1]:
        wanted = [("status.allocatable", resource_of(profile), str(after[profile]))]
        if change.option:
            label, count = change.before.size_label(profile), str(after[profile])
            wanted = [("metadata.labels", *label), ("status.allocatable", DEFAULT_RESOURCE, count)]
        for section, key, value in wanted:
            condition = f"--for={json_path(section, key)}={value}"
            yield f"{WAIT_FOR_NODE}{shlex.join([change.host.name, condition])} --timeout={PATIENCE_MINUTES}m"


def _new_pools(advice: Advice, replaced: Sequence[NodeChange]) -> Iterator[ApplyStep]:
    """On GKE a pool fixes the partition size, so nodes are replaced by those of a new pool."""
    pods = [*(pod for pod, _ in advice.served), *(move.pod for move, _ in advice.moved)]
    selected = {key for each in {pod.spec.scheduling for pod in pods} for key in each.label_keys}
    alike: dict[tuple[str, tuple[str, ...]], int] = defaultdict(int)
    for change in replaced:
        size = (change.option or "").replace(".", "-")
        stem = f"{change.host.labels.get(GKE_POOL, 'gpu')[:24].rstrip('-')}-{size}"
        alike[stem, tuple(_pool_flags(change, selected))] += 1
    create, delete = [], []
    for index, ((stem, flags), count) in enumerate(alike.items()):
        earlier = sum(each == stem for each, _ in list(alike)[:index])
        name = shlex.quote(f"{stem}-{earlier + 1}" if earlier else stem)
        pool = f'{name} --cluster="${{CLUSTER:?}}" --location="${{LOCATION:?}}"'
        create.append(f"gcloud container node-pools create {pool} {shlex.join(flags)} --num-nodes={count}")
        delete.append(f"gcloud container node-pools delete {pool}")
    yield ApplyStep("Create node pools of the new sizes. Set CLUSTER and LOCATION first", create, delete)
    names = ", ".join(each.host.name for each in replaced)
    yield ApplyStep(
        "Remove the old nodes",
        (),
        (),
        [f"Once the pods run, delete these from their pools: {names}."] * bool(names),
    )


def _pool_flags(change: NodeChange, selected: set[str]) -> Iterator[str]:
    labels: Mapping[str, str] = change.host.labels
    size = "" if change.option == WHOLE_CARD else f",gpu-partition-size={change.option}"
    yield f"--accelerator=type={labels.get(vendors.GKE_ACCELERATOR, '')},count={len(change.cards)}{size}"
    for flag, key in (
        ("machine-type", "node.kubernetes.io/instance-type"),
        ("node-locations", "topology.kubernetes.io/zone"),
    ):
        if key in labels:
            yield f"--{flag}={labels[key]}"
    # GKE sets its own labels and taints by itself.
    domains = ("kubernetes.io", "k8s.io", "google.com", "gke.io", "nvidia.com")

    def is_own(key: str) -> bool:
        return not key.rpartition("/")[0].endswith(domains)

    if own := [
        f"{key}={value}"
        for key, value in labels.items()
        if key in selected and is_own(key) and ":" not in key
    ]:
        yield f"--node-labels={','.join(own)}"
    if taints := [each for each in change.host.node.taints if is_own(each.partition("=")[0])]:
        yield f"--node-taints={','.join(taints)}"
    if labels.get("cloud.google.com/gke-spot") == "true":
        yield "--spot"
