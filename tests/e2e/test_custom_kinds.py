"""`audit` and `import` on a cluster that serves other projects' kinds."""

import json

import yaml

from gpuquota.sandbox import objects
from gpuquota.sandbox.objects import GPU
from gpuquota.sandbox.processes import wait_for
from tests.support.cli import gpuquota
from tests.support.custom_kinds import cluster_quota, custom, model_server, profile


def serve(cluster, manifest):
    group, version = manifest["apiVersion"].split("/")
    plural = manifest["kind"].lower() + "s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced" if "namespace" in manifest["metadata"] else "Cluster",
        "names": {"kind": manifest["kind"], "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    cluster.api.create(
        custom("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec)
    )
    inside = f"/namespaces/{manifest['metadata']['namespace']}" if spec["scope"] == "Namespaced" else ""
    path = f"/apis/{group}/{version}{inside}/{plural}"
    wait_for(plural, lambda: cluster.api.request("POST", path, manifest).ok)


def test_quotas_and_requests_are_found_in_whatever_kinds_are_served(new_cluster):
    with new_cluster() as cluster:
        for name, labels in {"ml": {}, "lab": {"team": "ml"}}.items():
            cluster.api.create(
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
            )
        cluster.api.apply(objects.whole_node("whole"))
        serve(cluster, profile({GPU: 4}))
        serve(cluster, cluster_quota({f"limits.{GPU}": 8}))
        serve(cluster, model_server({"requests": {GPU: 1}, "limits": {GPU: 2}}))

        def audit(*args):
            report = json.loads(
                gpuquota("audit", "--kubeconfig", cluster.kubeconfig, "-o", "json", *args).stdout
            )
            # Alone, ml does not show which namespaces the ClusterResourceQuota covers.
            assert (len(report["unchecked"]), report["problems"]) == (args == ("-n", "ml"), [])
            return {(each["code"], each["object"]) for each in report["findings"]}

        in_ml = {("DeadKey", "Profile/ml"), ("RequestLimitMismatch", "Server/llm")}
        assert audit() == {*in_ml, ("DeadKey", "ClusterResourceQuota/team")}
        assert audit("-n", "ml") == in_ml
        assert audit("-n", "lab") == {("DeadKey", "ClusterResourceQuota/team")}

        def imported(*args):
            done = gpuquota("import", "--kubeconfig", cluster.kubeconfig, *args)
            return [each["spec"] for each in yaml.safe_load_all(done.stdout)]

        shared, own = imported()
        assert (shared["sharedGPUs"], own["namespaces"]) == (8, ["ml"])
        assert imported("-n", "lab") == [shared]
