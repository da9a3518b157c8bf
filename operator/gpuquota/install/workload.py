"""The operator's Deployment, the Service for its metrics, and its disruption budget."""

from collections.abc import Sequence

from gpuquota import __version__
from gpuquota.install.rbac import ACCOUNT
from gpuquota.model.meta import Json

NAME = "gpuquota"
# A local name: the project is on no registry, so users build the image and push it to their own.
IMAGE = f"{NAME}:{__version__}"
LABELS = {"app.kubernetes.io/name": NAME}
PORT = 8080
USER = 65532  # the image's. Pods leave it unset, because OpenShift gives each namespace its own range.


def _object(api_version: str, kind: str, home: str, spec: Json) -> Json:
    metadata = {"name": NAME, "namespace": home, "labels": LABELS}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def _probe(path: str, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def _container(image: str, flags: Sequence[str]) -> Json:
    return {
        "name": "operator",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ["operator", f"--listen=:{PORT}", *flags],
        "ports": [{"name": "metrics", "containerPort": PORT}],
        "startupProbe": _probe("/healthz", period=2, failures=60),
        # Not /readyz: a restart does not cure an API server that is down.
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "readinessProbe": _probe("/readyz", period=5, failures=3),
        "resources": {
            "requests": {"cpu": "100m", "memory": "256Mi"},
            "limits": {"cpu": "1", "memory": "512Mi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def deployment(home: str, image: str = IMAGE, flags: Sequence[str] = ()) -> Json:
    # Preferred, not required, so that a cluster of one node can run both replicas.
    apart = {
        "weight": 100,
        "podAffinityTerm": {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": LABELS},
        },
    }
    pod = {
        "serviceAccountName": ACCOUNT,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [_container(image, flags)],
    }
    spec = {
        "replicas": 2,
        "selector": {"matchLabels": LABELS},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "template": {"metadata": {"labels": LABELS}, "spec": pod},
    }
    return _object("apps/v1", "Deployment", home, spec)


def service(home: str) -> Json:
    port = {"name": "metrics", "port": PORT, "targetPort": "metrics"}
    return _object("v1", "Service", home, {"selector": LABELS, "ports": [port]})


def disruption_budget(home: str) -> Json:
    # A replica that is not ready does no work, so it must not hold up a node's drain.
    spec = {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": LABELS},
    }
    return _object("policy/v1", "PodDisruptionBudget", home, spec)


def workload(home: str, image: str = IMAGE, flags: Sequence[str] = ()) -> list[Json]:
    return [deployment(home, image, flags), service(home), disruption_budget(home)]
