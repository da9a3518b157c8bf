"""Objects of other projects' kinds that hold a quota or ask for GPUs."""


def custom(api_version, kind, name="team", namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def profile(hard, name="ml"):
    return custom("kubeflow.org/v1", "Profile", name, spec={"resourceQuotaSpec": {"hard": hard}})


def cluster_quota(hard, **selector):
    spec = {"quota": {"hard": hard}, "selector": selector or {"labels": {"matchLabels": {"team": "ml"}}}}
    return custom("quota.openshift.io/v1", "ClusterResourceQuota", spec=spec)


def capsule_tenant(hard, **fields):
    spec = {"resourceQuotas": {"items": [{"hard": {"pods": 9}}, {"hard": hard}], **fields}}
    return custom("capsule.clastix.io/v1beta2", "Tenant", spec=spec)


def model_server(resources, namespace="ml", field="resources"):
    return custom("example.org/v1", "Server", "llm", namespace, spec={"predictor": {field: resources}})
