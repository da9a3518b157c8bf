"""Pods as JupyterHub's KubeSpawner makes them."""

from collections.abc import Mapping
from typing import Any

from gpuquota.model.meta import Json
from gpuquota.sandbox.objects import container, pod

USERNAME = "hub.jupyter.org/username"


def server(namespace: str, user: str, limits: Mapping[str, int | str], name: str = "", **spec: Any) -> Json:
    """A user's server. `name` is that of a named server."""
    notebook = container(
        {**limits, "memory": "2Gi"},
        "notebook",
        env=[{"name": "JUPYTERHUB_USER", "value": user}],
        ports=[{"name": "notebook-port", "containerPort": 8888}],
    )
    notebook["resources"]["requests"] = {"memory": "1Gi"} | {key: str(count) for key, count in limits.items()}
    shape: Json = {
        "containers": [notebook],
        "initContainers": [container(name="block-cloud-metadata")],
        "restartPolicy": "OnFailure",
        "automountServiceAccountToken": False,
        "tolerations": [{"key": "hub.jupyter.org/dedicated", "value": "user", "effect": "NoSchedule"}],
    }
    manifest = pod(namespace, name=f"jupyter-{user}" + (f"--{name}" if name else ""), **shape | spec)
    whose = {USERNAME: user, "hub.jupyter.org/servername": name}
    labels = {"app": "jupyterhub", "component": "singleuser-server", "heritage": "jupyterhub"}
    manifest["metadata"] |= {"labels": labels | whose, "annotations": whose}
    return manifest
