"""A pod's selector, affinity and tolerations, against the nodes that have its GPUs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuquota.explain.causes import Cause, CauseReason
from gpuquota.explain.limit_ranges import in_units
from gpuquota.model.placement import barrier, selects
from gpuquota.model.pods import PodSpec
from gpuquota.model.records import Node


def barred(spec: PodSpec, wanted: Mapping[str, int], nodes: Sequence[Node]) -> Cause | None:
    """What keeps it off every node that is large enough, whatever is free there."""
    having = [
        node
        for node in (nodes if wanted and not spec.scheduling.has_node_name else ())
        if all(dict(node.hardware.allocatable).get(name, 0) >= count for name, count in wanted.items())
    ]
    if not having:
        return None
    chosen = [each for each in having if selects(spec, each)]
    if not chosen:
        message = "Its node selector or affinity matches no node that could take it."
        return Cause(
            CauseReason.NO_NODE_MATCHES, message, "Compare it with `kubectl get nodes --show-labels`."
        )
    barriers = [barrier(spec, each) for each in chosen]
    if all(barriers):
        message = f"Every node that it may run on is tainted or cordoned: {', '.join(sorted(set(barriers)))}."
        return Cause(CauseReason.TAINTED, message, "Add a toleration, or have the taint or cordon lifted.")
    for name, amount in spec.requests.items():
        sizes = [dict(each.host_resources).get(name) for each in chosen]
        if all(size is not None and size < amount * 1000 for size in sizes):
            message = f"It requests {in_units(name, amount)} {name}, more than any node with its GPUs has."
            return Cause(CauseReason.NOT_THE_GPUS, message, f"Ask for less {name}.")
    return None


def by_the_mutation(cause: Cause, chosen_model: str) -> Cause:
    """Says who added the affinity, where a cause would otherwise point at the pod's author."""
    policy, _, model = chosen_model.partition("/")
    added = (
        f"gpuquota's mutation added the node affinity that keeps it to model {model}, for policy {policy}."
    )
    if cause.reason not in (CauseReason.TAINTED, CauseReason.NO_NODE_MATCHES):
        return replace(cause, message=f"{cause.message} {added}") if cause.models else cause
    message, fix = cause.message, f"Have a node of model {model} opened or added."
    if cause.reason is CauseReason.NO_NODE_MATCHES:
        message = f"No node of model {model} can take it: they may be cordoned, tainted or gone."
    again = "To run on another model, create the pod again and name that one in its nodeSelector."
    return replace(cause, message=f"{message} {added}", fix=f"{fix} {again}")
