"""A tenant: a service account with one role in its namespace, and nothing else."""

from gpuquota.install.rbac import RBAC_GROUP
from gpuquota.sandbox.api import Api
from gpuquota.sandbox.processes import wait_for


def tenant(world, namespace, name, role):
    """`role` is the name of a ClusterRole, or a list of rules. It must allow listing pods."""
    metadata = {"name": name, "namespace": namespace}
    head = {"apiVersion": f"{RBAC_GROUP}/v1", "metadata": metadata}
    if isinstance(role, str):
        reference = {"kind": "ClusterRole", "name": role}
    else:
        world.api.apply(head | {"kind": "Role", "rules": role})
        reference = {"kind": "Role", "name": name}
    binding = {
        "roleRef": {"apiGroup": RBAC_GROUP, **reference},
        "subjects": [{"kind": "ServiceAccount", **metadata}],
    }
    world.api.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        head | {"kind": "RoleBinding", **binding},
    )
    api = Api(world.api.server, world.api.ca_file, world.cluster.token_for(namespace, name))
    wait_for(f"the {name}'s rights", lambda: api.request("GET", f"/api/v1/namespaces/{namespace}/pods").ok)
    return api
