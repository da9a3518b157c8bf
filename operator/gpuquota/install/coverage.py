"""The opt-in guard that refuses GPUs in a namespace until it has a managed quota.

A policy cannot ask whether a quota exists without refusing every pod where none does. It can ask the
authorizer. So the operator marks a covered namespace with a RoleBinding that the quota owns, which
grants a right that means nothing to an account that does not exist.
"""

import json
from collections.abc import Sequence

from gpuquota.fleet.vendors import GPU_NAMES, NOT_GPU_NAMES
from gpuquota.guards.admission import (
    ALTERNATIVES,
    CLAIM_REQUESTS,
    CONTAINERS,
    guard,
    named,
    on,
    refuse_unless,
)
from gpuquota.install.rbac import RBAC_GROUP, granted, role, rule
from gpuquota.model import names
from gpuquota.model.meta import Json

EXEMPT_NAMESPACES = ("kube-system", "gpu-operator", "nvidia-gpu-operator")
FREE_CLASSES = ("compute-domain-daemon.nvidia.com", "compute-domain-default-channel.nvidia.com")


def coverage(
    home: str = names.SYSTEM_NAMESPACE,
    exempt_namespaces: Sequence[str] = EXEMPT_NAMESPACES,
    free_classes: Sequence[str] = FREE_CLASSES,
) -> list[Json]:
    """Without a quota to say which classes are GPUs, every class but `free_classes` counts as one."""
    free = f"dyn({json.dumps(list(free_classes))})"
    prefix = names.CLASS_RESOURCE_PREFIX
    pods = f"""{CONTAINERS}.exists(c, c.?resources.?requests.orValue({{}}).exists(name,
        name.contains('/') && c.resources.requests[name] != '0'
        && (name.startsWith('{prefix}') ? !(name.substring({len(prefix)}) in {free})
        : name.matches(r'{GPU_NAMES}') && !name.matches('{NOT_GPU_NAMES}'))))"""
    claims = f"{CLAIM_REQUESTS}.exists(p, {ALTERNATIVES}.exists(a, !(a.deviceClassName in {free})))"
    covered = refuse_unless(
        f"""authorizer.serviceAccount('{names.SYSTEM_NAMESPACE}', '{names.COVERAGE_MARK}')
        .group('{names.GROUP}').resource('gpus').namespace(request.namespace).check('use').allowed()""",
        """'namespace ' + request.namespace + ' has no GPU quota in force. If a GPUQuotaPolicy selects it,'
        + ' retry in a few seconds. If not, ask a cluster administrator for one.'""",
    )
    exempt = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": list(exempt_namespaces)}
    where = {"namespaceSelector": {"matchExpressions": [exempt]}} if exempt_namespaces else {}
    marking = [
        rule(RBAC_GROUP, "rolebindings", "list watch create patch delete", names.COVERAGE_MARK),
        rule(RBAC_GROUP, "clusterroles", "bind", names.COVERAGE_MARK),
    ]

    def refusing(name: str, target: Json, condition: str) -> list[Json]:
        spec = {"matchConditions": named(asksForGPUs=condition), "validations": [covered]}
        return guard(name, [target], spec, None, **where)

    return [
        role(names.COVERAGE_MARK, [rule(names.GROUP, "gpus", "use")]),
        *granted(role(names.COVERAGE_GUARD, marking), home),
        *refusing(names.COVERAGE_GUARD, on("", "pods", "CREATE"), pods),
        *refusing(
            f"{names.COVERAGE_GUARD}-claims", on("resource.k8s.io", "resourceclaims", "CREATE"), claims
        ),
    ]


def mark(namespace: str, quotas: Sequence[tuple[str, str]]) -> Json:
    """`quotas` are (name, uid). They own the mark, so it goes with them even if the operator is down."""
    owners = [{"apiVersion": "v1", "kind": "ResourceQuota", "name": name, "uid": uid} for name, uid in quotas]
    return {
        "apiVersion": f"{RBAC_GROUP}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": names.COVERAGE_MARK, "namespace": namespace, "ownerReferences": owners},
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": names.COVERAGE_MARK},
        "subjects": [
            {"kind": "ServiceAccount", "name": names.COVERAGE_MARK, "namespace": names.SYSTEM_NAMESPACE}
        ],
    }
