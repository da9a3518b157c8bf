"""The command that stops an idle workload, and the one that starts it again. A person runs them."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from gpuquota.api.stops import Way
from gpuquota.model.meta import Owner
from gpuquota.model.names import GROUP
from gpuquota.model.pods import Workload
from gpuquota.reclaim.stops import CRON_JOB, DAEMON_SET, KUEUE_WORKLOAD, SWITCHES, nested

_GROUPS = {kind: group for group, kind in (*SWITCHES, DAEMON_SET) if (group, kind) != KUEUE_WORKLOAD}


@dataclass(frozen=True)
class StopCommands:
    stop: tuple[str, ...]
    undo: tuple[str, ...]


def caution(top: Owner, read: Workload | None) -> str:
    """Why its kind's command would lose data or not last, or ''."""
    if top.kind == "StatefulSet" and read is None:
        return "First check its persistentVolumeClaimRetentionPolicy: scaling it down may delete its volumes."
    if read and read.scaling_deletes_volumes:
        return "Scaling it down deletes its volumes."
    if read and read.queue and top.kind not in ("Deployment", "StatefulSet"):
        return "Kueue resumes a job that is only suspended, so set spec.active to false in its Workload."
    return ""


def stop_commands(
    namespace: str, pod: str, owners: Sequence[Owner], replicas: int | None
) -> StopCommands | None:
    """`owners` go from the pod's own to the top one. None for a kind that has no known way back."""

    def kubectl(verb: str, *words: str) -> str:
        return shlex.join(("kubectl", verb, "-n", namespace, *words))

    def patch(target: str, path: Sequence[str], value: object) -> str:
        text = json.dumps(nested(path, value), separators=(",", ":"))
        return kubectl("patch", target, "--type=merge", "-p", text)

    if not owners:
        file = f"{namespace}.{pod}.yaml"
        save = f"{kubectl('get', f'pod/{pod}', '-o', 'yaml')} > {shlex.quote(file)}"
        return StopCommands(
            (f"{save} && {kubectl('delete', f'pod/{pod}')}",), (kubectl("create", "-f", file),)
        )
    top = owners[-1]
    kind = (top.api_version.rpartition("/")[0] or _GROUPS.get(top.kind, ""), top.kind)
    target = f"{top.kind.lower()}{f'.{kind[0]}' * ('.' in kind[0])}/{top.name}"
    if kind == DAEMON_SET:
        selector = ["spec", "template", "spec", "nodeSelector", f"{GROUP}/stopped"]  # which no node has
        return StopCommands((patch(target, selector, "true"),), (patch(target, selector, None),))
    if kind not in SWITCHES:
        return None
    way, path = SWITCHES[kind][0].way, SWITCHES[kind][0].path
    if way is Way.SCALE_TO_ZERO and replicas:
        # With the count that was read as a condition, so that the undo is exact.
        stop = kubectl("scale", target, "--replicas=0", f"--current-replicas={replicas}")
        return StopCommands((stop,), (kubectl("scale", target, f"--replicas={replicas}"),))
    if way is Way.SUSPEND:
        # A suspended CronJob starts no more Jobs, and leaves those that run.
        targets = [target, *(f"job/{each.name}" for each in owners[-2:-1] if kind == CRON_JOB)]
        return StopCommands(*(tuple(patch(each, path, value) for each in targets) for value in (True, False)))
    if way is Way.ANNOTATE:
        key = path[-1]
        stop = kubectl("annotate", target, f"{key}=true", "--overwrite")
        return StopCommands((stop,), (kubectl("annotate", target, f"{key}-"),))
    return None  # the way back needs a value that was not read
