"""One test's view of a shared cluster: it makes what it needs, and everything is cleared away after."""

import itertools

from gpuquota.guards.policies import guards
from gpuquota.install.rbac import rbac
from gpuquota.model.names import API_VERSION
from gpuquota.sandbox import objects, traffic
from gpuquota.sandbox.api import path_of
from gpuquota.sandbox.processes import wait_for
from tests.support.cli import gpuquota
from tests.support.forked import ForkedOperator

POLICIES = f"/apis/{API_VERSION}/gpuquotapolicies"
GRANTS = f"/apis/{API_VERSION}/gpugrants"
REPORT = f"/apis/{API_VERSION}/gpuclusterreports/cluster"
LEDGER = f"/apis/{API_VERSION}/gpuledgers"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/gpuquota-system/leases/gpuquota"

_numbers = itertools.count()
_intact = set()  # revisions of installed objects


def cards(stored):
    return int(stored["spec"]["containers"][0]["resources"]["limits"].get(objects.GPU, 0))


class World:
    def __init__(self, cluster):
        self.cluster = cluster
        self.api = cluster.api
        self.namespaces = []
        self.operators = []

    def namespace(self, labels=None):
        self.namespaces.append(self.cluster.add_namespace(f"team-{next(_numbers)}", labels))
        return self.namespaces[-1]

    def start_operator(self, *flags, server=None, wait=True):
        operator = ForkedOperator(self.cluster, *flags, server=server)
        self.operators.append(operator)
        operator.start()
        if wait:
            operator.wait_ready()
        return operator

    def kill(self, operator):
        """Its Lease goes too, so that the next leader need not wait. A Lease short enough would lapse on a busy machine."""
        operator.stop(grace=0)
        self.api.delete(LEASE)

    def cli(self, *args, **options):
        return gpuquota(*args, "--kubeconfig", self.cluster.kubeconfig, **options)

    def enforce(self, name, *namespaces, **spec):
        """Applies a policy and waits until it is proved to be in force."""
        self.api.apply(objects.policy(name, *namespaces, **spec))
        self.wait_condition(name, "Enforced", "True")

    def status(self, name):
        return self.api.get(f"{POLICIES}/{name}")["status"]

    def condition(self, name, kind):
        """Empty until the operator has seen the current spec."""
        policy = self.api.get(f"{POLICIES}/{name}")
        current = (kind, policy["metadata"]["generation"])
        found = policy["status"].get("conditions", [])
        return next((each for each in found if (each["type"], each["observedGeneration"]) == current), {})

    def wait_condition(self, name, kind, status, reason=None, timeout=60):
        def reached():
            found = self.condition(name, kind)
            return found if found.get("status") == status and reason in (None, found["reason"]) else None

        try:
            return wait_for(f"{name} to be {kind}={status} {reason or ''}", reached, timeout)
        except Exception as error:
            error.add_note(f"it is {self.condition(name, kind)}")
            raise

    def report(self):
        return (self.api.find(REPORT) or {}).get("status", {})

    def quota(self, namespace, policy):
        return self.api.find(f"/api/v1/namespaces/{namespace}/resourcequotas/gpuquota-{policy}")

    def plain_quota(self, namespace, name, hard, **spec):
        """Its path, once it is in force."""
        path = path_of(self.api.create(objects.quota(namespace, name, hard, **spec)))
        wait_for("the quota to sync", lambda: self.api.get(path)["status"].get("used"))
        return path

    def pods(self, namespace):
        return self.api.items(f"/api/v1/namespaces/{namespace}/pods")

    def fill(self, namespace, gpus):
        """Adds pods of one card until the namespace holds that many. Churn alone may never reach its limit."""

        def is_full():
            self.api.try_create(objects.pod(namespace, {objects.GPU: 1, "cpu": "10m"}))
            return sum(map(cards, self.pods(namespace))) >= gpus

        wait_for("the budget to fill", is_full)

    def burst(self, manifests, clients=16):
        return traffic.burst(self.api, manifests, clients)

    def admit(self, manifest, timeout=60):
        """Retries until the object is created, as a controller would."""
        return wait_for(
            "admission", lambda: (answer := self.api.try_create(manifest)).ok and answer.body, timeout
        )

    def clear(self):
        for operator in self.operators:
            operator.stop(grace=0)
        dra = self.cluster.dra_version
        for name in self.namespaces:
            for group, plurals in (("apps/v1", "deployments replicasets"), ("batch/v1", "jobs")):
                for plural in plurals.split():
                    self.api.delete(f"/apis/{group}/namespaces/{name}/{plural}")
            self.api.delete(f"/api/v1/namespaces/{name}/pods")
            self.api.delete(f"/api/v1/namespaces/{name}/resourcequotas")
            self.api.delete(f"/apis/{API_VERSION}/namespaces/{name}/gpuuserlimits")
            self.api.delete(f"/api/v1/namespaces/{name}")
            for claim in self.api.items(f"/apis/{dra}/namespaces/{name}/resourceclaims") if dra else ():
                path = f"/apis/{dra}/namespaces/{name}/resourceclaims/{claim['metadata']['name']}"
                self.api.request(
                    "PATCH", path, {"metadata": {"finalizers": None}}, "application/merge-patch+json"
                )
                self.api.delete(path)
        shared = [POLICIES, GRANTS, f"/apis/{API_VERSION}/gpuclassifications", REPORT, LEASE, LEDGER]
        shared += [f"/apis/{API_VERSION}/gpuselectorindexes"]
        if dra:
            shared.insert(0, f"/apis/{self.cluster.taint_rule_version}/devicetaintrules")
            shared += [f"/apis/{dra}/deviceclasses", f"/apis/{dra}/resourceslices"]
            shared += ["/apis/resource.k8s.io/v1alpha3/resourcepoolstatusrequests"]
        for path in shared:
            self.api.delete(path)
        self.api.request("DELETE", "/api/v1/nodes", labelSelector="!node-role.kubernetes.io/control-plane")
        for each in (*guards(), *rbac()):
            self._restore(each)

    def _restore(self, manifest):
        """Only if a test changed it: applying a guard costs the API server far more than reading it."""

        def revision():
            metadata = (self.api.find(path_of(manifest)) or {}).get("metadata", {})
            return metadata.get("uid"), metadata.get("generation") or metadata.get("resourceVersion")

        if revision() not in _intact:
            self.api.apply(manifest)
            _intact.add(revision())
