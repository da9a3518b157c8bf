"""What the controller of a Deployment or StatefulSet wants."""

from gpuquota.budget.charges import pod_cost
from gpuquota.cluster.parse.fields import Raw, parse_meta, section
from gpuquota.cluster.parse.pods import parse_pod_spec
from gpuquota.services.places import ServiceWish


def parse_wish(kind: str, raw: Raw) -> ServiceWish:
    """Of an object from the API server."""
    spec, status = section(raw, "spec"), section(raw, "status")
    if parse_meta(kind, raw, None).deleted_at is not None:
        return ServiceWish(0)
    # Such a StatefulSet creates a pod only when those before it are available.
    is_in_turn = kind == "StatefulSet" and spec.get("podManagementPolicy") != "Parallel"
    return ServiceWish(
        spec.get("replicas", 1),
        pod_cost(parse_pod_spec(section(spec, "template", "spec"))),
        is_in_turn and status.get("availableReplicas", 0) < status.get("replicas", 0),
    )
