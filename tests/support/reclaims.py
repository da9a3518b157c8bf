"""GPUReclaims as the operator writes them."""

from gpuquota.model.names import API_VERSION


def reclaims_path(namespace):
    return f"/apis/{API_VERSION}/namespaces/{namespace}/gpureclaims"


def gpu_reclaim(namespace, name="thesis", **spec):
    return {
        "apiVersion": API_VERSION,
        "kind": "GPUReclaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "policy": "class",
            "reason": "Idle",
            "workload": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "thesis", "uid": "1"},
            "gpus": "1",
            "evidence": "Its GPU was idle for 4h.",
            "pods": ["thesis-0"],
            "action": "scale it to zero",
            "reversible": True,
            "noticedAt": "2027-01-09T08:00:00Z",
            "after": "2027-01-09T09:00:00Z",
            "keepLimit": "2027-01-10T09:00:00Z",
            "needsApproval": True,
            "warnOnly": False,
            **spec,
        },
    }
