"""The opt-in guard that refuses GPUs in a namespace until it has a managed quota.

A policy cannot ask whether a quota exists without refusing every pod where none does. It can ask the
authorizer. So the operator marks a covered namespace with a RoleBinding that the quota owns, which
grants a right that means nothing to an account that does not exist.
"""

from collections.abc import Sequence

from gpuquota.guards.policies import coverage_guards
from gpuquota.install.rbac import RBAC_GROUP
from gpuquota.model import names
from gpuquota.model.meta import Json

EXEMPT_NAMESPACES = ("kube-system", "gpu-operator", "nvidia-gpu-operator")
FREE_CLASSES = ("compute-domain-daemon.nvidia.com", "compute-domain-default-channel.nvidia.com")


def coverage(
    exempt_namespaces: Sequence[str] = EXEMPT_NAMESPACES,
    free_classes: Sequence[str] = FREE_CLASSES,
) -> list[Json]:
    return coverage_guards(exempt_namespaces, free_classes)


def mark(
    namespace: str, quotas: Sequence[tuple[str, str]], accounts: Sequence[str] = (names.COVERAGE_MARK,)
) -> Json:
    """`quotas` are (name, uid). They own the mark, so it goes with them even if the operator is down."""
    owners = [{"apiVersion": "v1", "kind": "ResourceQuota", "name": name, "uid": uid} for name, uid in quotas]
    return {
        "apiVersion": f"{RBAC_GROUP}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": names.COVERAGE_MARK, "namespace": namespace, "ownerReferences": owners},
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": names.COVERAGE_MARK},
        "subjects": [
            {"kind": "ServiceAccount", "name": each, "namespace": names.SYSTEM_NAMESPACE} for each in accounts
        ],
    }
