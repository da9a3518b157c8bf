"""A tenant with every right in one namespace."""

from gpuquota.install.rbac import RBAC_GROUP
from gpuquota.sandbox.api import Api
from gpuquota.sandbox.processes import wait_for


def role_binding(namespace, name, role, *subjects):
    return {
        "apiVersion": f"{RBAC_GROUP}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": name, "namespace": namespace},
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": role},
        "subjects": list(subjects),
    }


def owner_of(world, namespace):
    account = {"name": "owner", "namespace": namespace}
    world.api.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account},
        role_binding(namespace, "owner", "cluster-admin", {"kind": "ServiceAccount", **account}),
    )
    api = Api(world.api.server, world.api.ca_file, world.cluster.token_for(namespace, "owner"))
    wait_for("the owner's rights", lambda: api.request("GET", f"/api/v1/namespaces/{namespace}/pods").ok)
    return api
