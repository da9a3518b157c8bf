"""Why no node takes a pod that asks for GPUs by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from math import ceil

from gpuquota.audit.spelling import nearest
from gpuquota.explain.causes import Cause, CauseReason, Holder
from gpuquota.fleet.classifier import BY_NAME, Classifier, ResourceKind
from gpuquota.fleet.nodes import mig_fault
from gpuquota.fleet.vendors import MODIFIERS
from gpuquota.model.records import Node
from gpuquota.model.snapshot import Snapshot

_TALLY = re.compile(r"0/\d+ nodes are available: (.*?)\.(?: |$)")
_SELECTOR = re.compile(r"node affinity|NodeAffinity")
_TAINT = re.compile(r"untolerated taint|were unschedulable")


class Nodes:
    """What each node has, and has free. Without every namespace's pods, what is free is unknown."""

    def __init__(self, snapshot: Snapshot, knows_pods: bool, classifier: Classifier = BY_NAME) -> None:
        self._classifier = classifier
        self._nodes, self._knows_pods = snapshot.nodes, knows_pods
        self._has = {node.meta.name: dict(node.hardware.allocatable) for node in snapshot.nodes}
        self._taken: Counter[tuple[str, str]] = Counter()
        self._held: dict[str, Counter[str]] = defaultdict(Counter)
        for pod in snapshot.pods:
            # To the scheduler, a pod that is being deleted holds its devices until it is gone.
            if pod.node and pod.phase not in ("Succeeded", "Failed"):
                for name, amount in pod.spec.cost.items():
                    self._taken[pod.node, name] += ceil(amount)
                    self._held[name][pod.meta.namespace] += ceil(amount)

    def most(self, name: str) -> int:
        return max((has.get(name, 0) for has in self._has.values()), default=0)

    def _free(self, node: str, name: str) -> int:
        return max(0, self._has[node].get(name, 0) - self._taken[node, name])

    def _gpu_names(self) -> list[str]:
        return sorted(
            {name for has in self._has.values() for name in has if has[name] and self._is_device(name)}
        )

    def _is_device(self, name: str) -> bool:
        return self._classifier.kind(name) in (ResourceKind.GPU, ResourceKind.ACCELERATOR)

    def is_left_to_hami(self, name: str) -> bool:
        """HAMi's scheduler sizes a card's share by names that no node offers."""
        return name in MODIFIERS and not self.most(name) and any(node.hardware.hami for node in self._nodes)

    def _all_free(self) -> tuple[tuple[str, int], ...] | None:
        totals = ((name, sum(self._free(node, name) for node in self._has)) for name in self._gpu_names())
        return tuple(each for each in totals if each[1]) if self._knows_pods else None

    def shortages(self, wanted: Mapping[str, int]) -> list[Cause]:
        causes = [
            self._with_faults(cause)
            for name, count in wanted.items()
            for cause in self._shortage(name, count)
        ]
        if not causes and wanted and not self._with_room(wanted):
            message = f"No single node has room for {' and '.join(wanted)} together."
            return [Cause(CauseReason.FRAGMENTED, message, "Split the pod, or wait.", free=self._all_free())]
        return causes

    def _with_faults(self, cause: Cause) -> Cause:
        """A node whose MIG layout is invalid may have the cards that are short."""
        faults = [(node.meta.name, fault) for node in self._nodes if (fault := mig_fault(node.hardware))]
        if not faults:
            return cause
        name, fault = faults[0]
        more = f" The layout is wrong on {len(faults) - 1} more nodes." if faults[1:] else ""
        message = f"{cause.message} Node {name} {fault.problem}.{more}"
        return replace(cause, message=message, fix=fault.fix)

    def _shortage(self, name: str, count: int) -> Iterator[Cause]:
        most = self.most(name)
        free = [self._free(node, name) for node in self._has]
        if not most:
            yield Cause(
                CauseReason.NOT_OFFERED, f"No node offers {name}.", self._instead(name), free=self._all_free()
            )
        elif most < count:
            message = f"It asks for {count} {name}, and the largest node has {most}."
            yield Cause(CauseReason.TOO_FEW, message, "A pod runs on one node. Ask for fewer, in more pods.")
        elif max(free) < count:
            offered = sum(has.get(name, 0) for has in self._has.values())
            reason, message = CauseReason.ALL_ALLOCATED, f"Every {name} is allocated: {offered} of {offered}."
            if sum(free):
                reason = CauseReason.FRAGMENTED if sum(free) >= count else CauseReason.ALL_ALLOCATED
                message = f"It asks for {count} {name}, and no node has more than {max(free)} free."
            holders = tuple(
                Holder(f"Namespace/{namespace}", ((name, Fraction(held)),))
                for namespace, held in self._held[name].most_common()
            )
            fix = "Wait for a pod to end, ask for something that is free, or add a node."
            yield Cause(reason, message, fix, holders, free=self._all_free())

    def _instead(self, name: str) -> str:
        if any(dict(node.hardware.capacity).get(name) for node in self._nodes):
            return "A node has it, but none is allocatable. Check the device plugin, and the devices' health."
        offered = self._gpu_names()
        vendors_own = [each for each in offered if each.partition("/")[0] == name.partition("/")[0]]
        if name in MODIFIERS and vendors_own:
            return (
                f"It sizes a share of {vendors_own[0]}, which is on offer. Check that the device plugin which shares "
                "those cards runs, and publishes this name too."
            )
        if not self._is_device(name) and (close := nearest(name.lower(), offered, 2)):
            return f"Did you mean {close}?"
        if not offered:
            return "No node offers any GPU by name. Check the device plugin, or add a node."
        listed = "" if self._all_free() else f" ({', '.join(offered)})"
        return f"Ask for a name that is on offer{listed}, or have a node added or partitioned for this one."

    def _with_room(self, wanted: Mapping[str, int]) -> list[Node]:
        return [
            node
            for node in self._nodes
            if all(self._free(node.meta.name, name) >= count for name, count in wanted.items())
        ]

    def taints(self, wanted: Mapping[str, int], complaints: Collection[str]) -> list[str]:
        """The taints that keep the pod off every node with room; empty if one such node is open."""
        found = []
        for node in self._with_room(wanted) if wanted else ():
            found.append(_barrier(node, complaints))
        return sorted(set(found)) if all(found) else []


def _barrier(node: Node, complaints: Collection[str]) -> str:
    """A pod's tolerations are not kept, so a taint counts only if the scheduler complained of it."""
    if node.unschedulable and any("were unschedulable" in each for each in complaints):
        return "a cordon"
    for taint in node.taints:
        named = (f"untolerated taint {{{taint.partition('=')[0]}:", "untolerated taint(s)")
        if not taint.endswith(":PreferNoSchedule") and any(
            text in each for text in named for each in complaints
        ):
            return taint.replace("=:", ":")
    return ""


def complaints_in(message: str) -> list[str]:
    """The scheduler's reasons, one for each group of nodes, without their counts."""
    tally = _TALLY.search(message)
    return [re.sub(r"^\d+ ", "", each) for each in re.split(r", (?=\d+ )", tally[1])] if tally else []


def placement_cause(message: str, wanted: Mapping[str, int], nodes: Nodes | None, have_room: bool) -> Cause:
    """For a pod whose devices were not found to be short. `have_room`: they were found to be free."""
    complaints = complaints_in(message)
    short = [name for name in wanted if f"Insufficient {name}" in complaints]
    selector = any(map(_SELECTOR.search, complaints))
    tainted = any(map(_TAINT.search, complaints))
    others = [
        each
        for each in complaints
        if not _SELECTOR.search(each)
        and not _TAINT.search(each)
        and each.removeprefix("Insufficient ") not in wanted
    ]
    taints = nodes.taints(wanted, complaints) if nodes else []
    if short and not have_room:
        reason = CauseReason.ALL_ALLOCATED if nodes else CauseReason.UNKNOWN
        return Cause(
            reason,
            f"The scheduler found too few {short[0]} free.",
            "Ask who holds them, and whether any node offers them.",
        )
    if taints or (tainted and not selector and not others and not short):
        by = f": {', '.join(taints)}" if taints else ""
        message = f"Every node that could take it is tainted or cordoned{by}."
        return Cause(CauseReason.TAINTED, message, "Add a toleration, or have the taint or cordon lifted.")
    if selector and not others:
        message = "Its node selector or affinity matches no node that could take it."
        return Cause(
            CauseReason.NO_NODE_MATCHES, message, "Compare it with `kubectl get nodes --show-labels`."
        )
    if not message:
        fix = "Check its schedulerName and its queue, if it has one, and that the scheduler runs."
        return Cause(CauseReason.UNKNOWN, "No scheduler has said anything about it yet.", fix)
    if not have_room:
        return Cause(CauseReason.UNKNOWN, "Too little was read to say more than the scheduler does.")
    if not others and short:
        return Cause(CauseReason.AWAITING_RETRY, "There is room now, and the scheduler has yet to try again.")
    message = "The devices that it asks for are free; something else keeps it waiting."
    return Cause(CauseReason.NOT_THE_GPUS, message, "Follow the scheduler's message.")
