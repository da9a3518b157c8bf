"""The command that stops an idle workload, and the one that starts it again. A person runs them."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gpuquota.model.meta import Owner
from gpuquota.model.names import GROUP

# By API group and kind.
_SCALED = {
    *(("apps", kind) for kind in ("Deployment", "StatefulSet", "ReplicaSet")),
    ("", "ReplicationController"),
    ("argoproj.io", "Rollout"),
}
_SUSPENDED = {  # with the path of the field
    ("batch", "Job"): "spec.suspend",
    ("batch", "CronJob"): "spec.suspend",
    ("jobset.x-k8s.io", "JobSet"): "spec.suspend",
    ("trainer.kubeflow.org", "TrainJob"): "spec.suspend",
    ("ray.io", "RayCluster"): "spec.suspend",
    ("ray.io", "RayJob"): "spec.suspend",
    **{
        ("kubeflow.org", f"{name}Job"): "spec.runPolicy.suspend"
        for name in ("PyTorch", "TF", "MPI", "XGBoost", "Paddle", "JAX")
    },
}
_ANNOTATED = {
    ("kubeflow.org", "Notebook"): "kubeflow-resource-stopped",
    ("serving.kserve.io", "InferenceService"): "serving.kserve.io/stop",
}
_GROUPS = {kind: group for group, kind in (*_SCALED, *_SUSPENDED, *_ANNOTATED, ("apps", "DaemonSet"))}


@dataclass(frozen=True)
class StopCommands:
    stop: tuple[str, ...]
    undo: tuple[str, ...]


def stop_commands(
    namespace: str, pod: str, owners: Sequence[Owner], replicas: int | None
) -> StopCommands | None:
    """`owners` go from the pod's own to the top one. None for a kind that has no known way back."""

    def kubectl(verb: str, *words: str) -> str:
        return shlex.join(("kubectl", verb, "-n", namespace, *words))

    def patch(target: str, path: Sequence[str], value: object) -> str:
        for name in reversed(path):
            value = {name: value}
        return kubectl("patch", target, "--type=merge", "-p", json.dumps(value, separators=(",", ":")))

    if not owners:
        file = f"{namespace}.{pod}.yaml"
        save = f"{kubectl('get', f'pod/{pod}', '-o', 'yaml')} > {shlex.quote(file)}"
        return StopCommands(
            (f"{save} && {kubectl('delete', f'pod/{pod}')}",), (kubectl("create", "-f", file),)
        )
    top = owners[-1]
    kind = (top.api_version.rpartition("/")[0] or _GROUPS.get(top.kind, ""), top.kind)
    target = f"{top.kind.lower()}{f'.{kind[0]}' * ('.' in kind[0])}/{top.name}"
    if kind in _SCALED and replicas:
        # With the count that was read as a condition, so that the undo is exact.
        stop = kubectl("scale", target, "--replicas=0", f"--current-replicas={replicas}")
        return StopCommands((stop,), (kubectl("scale", target, f"--replicas={replicas}"),))
    if kind in _SUSPENDED:
        # A suspended CronJob starts no more Jobs, and leaves those that run.
        targets = [target, *(f"job/{each.name}" for each in owners[-2:-1] if top.kind == "CronJob")]
        path = _SUSPENDED[kind].split(".")
        return StopCommands(*(tuple(patch(each, path, value) for each in targets) for value in (True, False)))
    if kind in _ANNOTATED:
        key = _ANNOTATED[kind]
        stop = kubectl("annotate", target, f"{key}=true", "--overwrite")
        return StopCommands((stop,), (kubectl("annotate", target, f"{key}-"),))
    if kind == ("apps", "DaemonSet"):
        path = ["spec", "template", "spec", "nodeSelector", f"{GROUP}/stopped"]  # which no node has
        return StopCommands((patch(target, path, "true"),), (patch(target, path, None),))
    return None
