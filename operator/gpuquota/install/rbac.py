"""The operator's identity and rights."""

from gpuquota.cluster.parse.shortfall import KUBEFLOW, KUBEFLOW_JOBS
from gpuquota.model.meta import Json
from gpuquota.model.names import COVERAGE_MARK, GROUP, HEARTBEAT_NAME, SYSTEM_NAMESPACE
from gpuquota.policy.readers import PUBLIC_INFO, PUBLIC_INFO_FOR_TEAMS

ACCOUNT = "gpuquota"
RBAC_GROUP = "rbac.authorization.k8s.io"
_READ = "get list watch"


def rule(group: str, resources: str, verbs: str, *names: str) -> Json:
    found = {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
    return found | ({"resourceNames": list(names)} if names else {})


def role(name: str, rules: list[Json], inside: str | None = None) -> Json:
    metadata = {"name": name, **({"namespace": inside} if inside else {})}
    kind = "Role" if inside else "ClusterRole"
    return {"apiVersion": f"{RBAC_GROUP}/v1", "kind": kind, "metadata": metadata, "rules": rules}


def granted(granted_role: Json, home: str) -> list[Json]:
    """A role, and its binding to the operator."""
    binding = {
        "apiVersion": f"{RBAC_GROUP}/v1",
        "kind": f"{granted_role['kind']}Binding",
        "metadata": dict(granted_role["metadata"]),
        "roleRef": {
            "apiGroup": RBAC_GROUP,
            "kind": granted_role["kind"],
            "name": granted_role["metadata"]["name"],
        },
        "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": home}],
    }
    return [granted_role, binding]


def namespace(home: str = SYSTEM_NAMESPACE) -> Json:
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home, "labels": labels}}


def rbac(home: str = SYSTEM_NAMESPACE) -> list[Json]:
    cluster_rules = [
        rule("", "namespaces nodes pods", _READ),
        rule("", "resourcequotas", f"{_READ} create patch delete"),
        # To keep status.hard and status.used true. The budget guard asks for `update`.
        rule("", "resourcequotas/status", "patch update"),
        rule(RBAC_GROUP, "rolebindings", "create patch delete", COVERAGE_MARK),
        rule(RBAC_GROUP, "clusterroles", "bind", COVERAGE_MARK),
        # For the twins that let a quota count one GPU model.
        rule("scheduling.k8s.io", "priorityclasses", f"{_READ} create patch delete"),
        rule("", "events", "list watch create"),
        # To see how many pods a refused workload still lacks.
        rule("", "replicationcontrollers", "get"),
        rule("apps", "replicasets statefulsets daemonsets", "get"),
        # And whether a Deployment still wants a pod that has gone.
        rule("apps", "deployments", "get"),
        rule(KUBEFLOW, " ".join(f"{name.lower()}s" for name in KUBEFLOW_JOBS), "get"),
        # A team's Job with several workers gets its allowance before its first pod.
        rule("batch", "jobs", _READ),
        rule(GROUP, "gpuquotapolicies gpugrants gpuclassifications", _READ),
        rule(GROUP, "gpuquotapolicies/status gpugrants/status", "patch"),
        rule(GROUP, "gpuclusterreports", f"{_READ} create"),
        rule(GROUP, "gpuclusterreports/status", "patch"),
        rule(GROUP, "gpuselectorindexes", "list watch create update delete"),
        # For a policy's perUser. A template says what a pod's claim will cost.
        rule(GROUP, "gpuuserlimits", f"{_READ} create update delete"),
        rule("resource.k8s.io", "resourceclaimtemplates", "list watch"),
        # To let the teams in its namespaces read the guards and the Lease.
        rule(RBAC_GROUP, "rolebindings", "list watch"),
        rule(RBAC_GROUP, "clusterrolebindings", "list watch patch", PUBLIC_INFO_FOR_TEAMS),
        rule(RBAC_GROUP, "clusterroles", "bind", PUBLIC_INFO),
        rule(
            "admissionregistration.k8s.io",
            "validatingadmissionpolicies validatingadmissionpolicybindings",
            _READ,
        ),
        rule("resource.k8s.io", "deviceclasses resourceslices resourceclaims devicetaintrules", _READ),
        # To see what the pods of an update that needs surge will claim.
        rule("resource.k8s.io", "resourceclaimtemplates", "get"),
        rule("resource.k8s.io", "resourcepoolstatusrequests", "get list create delete"),
    ]
    lease_rules = [
        rule("coordination.k8s.io", "leases", "create"),
        rule("", "limitranges", "create patch", HEARTBEAT_NAME),
        rule("coordination.k8s.io", "leases", "get update", ACCOUNT),
    ]
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ACCOUNT, "namespace": home}},
        role(COVERAGE_MARK, [rule(GROUP, "gpus", "use")]),
        *granted(role("gpuquota", cluster_rules), home),
        *granted(role("gpuquota-leader", lease_rules, home), home),
    ]
