"""Whether a pod may run on a node, whatever is free there."""

from gpuquota.model.devices import Taint
from gpuquota.model.pods import PodSpec
from gpuquota.model.records import Node
from gpuquota.model.scheduling import NODE_NAME

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def selects(spec: PodSpec, node: Node) -> bool:
    return spec.scheduling.selects({**node.labels, NODE_NAME: node.meta.name})


def barrier(spec: PodSpec, node: Node) -> str:
    """The cordon or taint that keeps it off, if any."""
    if node.unschedulable and not spec.scheduling.tolerates([_CORDON]):
        return "a cordon"
    parts = (each.rpartition(":") for each in node.taints)
    taints = (Taint(*pair.partition("=")[::2], effect) for pair, _, effect in parts)
    # Many clusters add a toleration for each extended resource that a pod asks for.
    closed = (each for each in taints if each.key not in spec.cost and not spec.scheduling.tolerates([each]))
    return str(next(closed, ""))
