"""The rights to stop workloads, and the roles of those who approve, keep and undo. They are installed separately."""

from gpuquota.guards.reclaim import reclaim_guard, stop_guard
from gpuquota.install.rbac import ACCOUNT, RBAC_GROUP, granted, role, rule
from gpuquota.model.meta import Json
from gpuquota.model.names import GROUP, SYSTEM_NAMESPACE
from gpuquota.reclaim.stops import GO_BETWEENS, KUEUE_WORKLOAD, SWITCHES, plurals_by_group

APPROVER = "gpuquota-reclaim-approver"
_READ = "get list watch"


def reclaim_rights(home: str = SYSTEM_NAMESPACE) -> list[Json]:
    """The guards come first, so that the rights are never there without them. Nobody is an approver yet."""
    operator = [
        rule(GROUP, "gpureclaims", f"{_READ} create patch delete"),
        rule(GROUP, "gpureclaims/status", "patch"),
        *(rule(group, " ".join(each), "get patch") for group, each in plurals_by_group(SWITCHES).items()),
        *(rule(group, " ".join(each), "get") for group, each in plurals_by_group(GO_BETWEENS).items()),
        rule(KUEUE_WORKLOAD[0], "workloads", "list"),
        rule("", "pods/eviction", "create"),
        rule("policy", "poddisruptionbudgets", "list"),
    ]
    return [
        *reclaim_guard(),
        *stop_guard(f"system:serviceaccount:{home}:{ACCOUNT}"),
        *granted(role("gpuquota-reclaim", operator), home),
        role(APPROVER, [rule(GROUP, "gpureclaims", f"{_READ} patch approve")]),
        _part_of("view", _READ),
        _part_of("edit", "patch update"),
    ]


def _part_of(built_in: str, verbs: str) -> Json:
    """Kubernetes adds view to edit, and edit to admin."""
    found = role(f"gpuquota-reclaim-{built_in}", [rule(GROUP, "gpureclaims", verbs)])
    found["metadata"]["labels"] = {f"{RBAC_GROUP}/aggregate-to-{built_in}": "true"}
    return found
