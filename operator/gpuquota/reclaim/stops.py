"""The field that stops each kind of workload, and what is left alone.

The operator's writes, its rights, the guard on those rights and the advice of `gpuquota usage` all come from here.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpuquota.api.stops import Stop, StopChange, Way
from gpuquota.model.card_parts import RESERVATION_NAMESPACES
from gpuquota.model.devices import Claim
from gpuquota.model.errors import GpuquotaError
from gpuquota.model.meta import Json, Meta, Owner

RECLAIM_GUARD, STOP_GUARD = RECLAIM_GUARDS = ("gpuquota-reclaims", "gpuquota-stops")

GroupKind = tuple[str, str]
_API_VERSION = re.compile(r"(?:([a-z0-9.-]+)/)?v[0-9a-z]+")


class LeftAlone(GpuquotaError):
    """There is no safe way to stop this workload."""


class Changed(GpuquotaError):
    """The workload is no longer as it was read, so it was not stopped."""


class Protected(GpuquotaError):
    """A PodDisruptionBudget does not allow the stop at present."""

    def __init__(self, message: str, stop: Stop) -> None:
        super().__init__(message)
        self.stop = stop


@dataclass(frozen=True)
class Switch:
    """A field, and its value in a workload that is stopped."""

    way: Way
    path: tuple[str, ...]
    stopped: int | bool | str


_REPLICAS = Switch(Way.SCALE_TO_ZERO, ("spec", "replicas"), 0)
_SUSPEND = Switch(Way.SUSPEND, ("spec", "suspend"), True)
_SUSPEND_RUN = Switch(Way.SUSPEND, ("spec", "runPolicy", "suspend"), True)

CRON_JOB: GroupKind = ("batch", "CronJob")
DAEMON_SET: GroupKind = ("apps", "DaemonSet")
KUEUE_WORKLOAD: GroupKind = ("kueue.x-k8s.io", "Workload")

# Where a kind has two, an object uses one of them.
SWITCHES: Mapping[GroupKind, tuple[Switch, ...]] = {
    **{("apps", kind): (_REPLICAS,) for kind in ("Deployment", "StatefulSet", "ReplicaSet")},
    ("", "ReplicationController"): (_REPLICAS,),
    ("argoproj.io", "Rollout"): (_REPLICAS,),
    ("batch", "Job"): (_SUSPEND,),
    CRON_JOB: (_SUSPEND,),
    ("jobset.x-k8s.io", "JobSet"): (_SUSPEND,),
    ("trainer.kubeflow.org", "TrainJob"): (_SUSPEND,),
    ("ray.io", "RayCluster"): (_SUSPEND,),
    ("ray.io", "RayJob"): (_SUSPEND,),
    **{
        ("kubeflow.org", f"{name}Job"): (_SUSPEND_RUN,)
        for name in ("PyTorch", "TF", "MPI", "XGBoost", "Paddle", "JAX")
    },
    ("kubeflow.org", "Notebook"): (
        Switch(Way.ANNOTATE, ("metadata", "annotations", "kubeflow-resource-stopped"), "true"),
    ),
    ("serving.kserve.io", "InferenceService"): (
        Switch(Way.ANNOTATE, ("metadata", "annotations", "serving.kserve.io/stop"), "true"),
    ),
    ("kubevirt.io", "VirtualMachine"): (
        Switch(Way.HALT, ("spec", "runStrategy"), "Halted"),
        Switch(Way.HALT, ("spec", "running"), False),
    ),
    KUEUE_WORKLOAD: (Switch(Way.DEACTIVATE, ("spec", "active"), False),),
}
# These stand between a pod and a kind that can be stopped. They are only read.
GO_BETWEENS: tuple[GroupKind, ...] = (
    ("kubevirt.io", "VirtualMachineInstance"),
    *(("serving.knative.dev", kind) for kind in ("Revision", "Configuration", "Service")),
)


def plurals_by_group(kinds: Iterable[GroupKind]) -> dict[str, list[str]]:
    """As RBAC and the guards name them. Every kind here has a regular plural."""
    found: dict[str, list[str]] = {}
    for group, kind in kinds:
        found.setdefault(group, []).append(f"{kind.lower()}s")
    return found


def group_kind(api_version: str, kind: str) -> GroupKind | None:
    """None for a malformed version. A tenant writes those in owner references."""
    match = _API_VERSION.fullmatch(api_version)
    return (match[1] or "", kind) if match else None


def way_of(owners: Sequence[Owner]) -> Way | None:
    """`owners` go from a pod's own to the top one. Under Kueue, Suspend becomes Deactivate."""
    if not owners:
        return Way.EVICT
    kind = group_kind(owners[-1].api_version, owners[-1].kind)
    return SWITCHES[kind][0].way if kind and kind in SWITCHES and kind != KUEUE_WORKLOAD else None


def left_alone(
    namespace: str, owners: Sequence[Owner], pods: Sequence[Meta], claims: Iterable[Claim] = ()
) -> str:
    """Why the workload that has these pods is never stopped, or '' if it can be."""
    if namespace in RESERVATION_NAMESPACES:
        return "It reserves a card for a scheduler, and other pods work on that card."
    if way_of(owners) is None:
        top = owners[-1]
        if group_kind(top.api_version, top.kind) == DAEMON_SET:
            return f"DaemonSet/{top.name} serves every node, so only its owner may stop it."
        return f"gpuquota knows no way to stop a {top.kind} and start it again."
    own = {("pods", each.name) for each in pods}
    for claim in claims:
        users = set(claim.consumers) if claim.meta.namespace == namespace else set()
        if users & own and users - own:
            other = min(name for _, name in users - own)
            return f"Its claim {claim.meta.name} is also used by {other}, so stopping it would free nothing."
    return ""


def value_at(raw: Mapping[str, Any], path: Sequence[str]) -> str | None:
    """As JSON, so that 0 is not false. None where the field is absent."""
    value: Any = raw
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return None if value is None else json.dumps(value)


def nested(path: Sequence[str], value: object) -> Json:
    """A merge patch that sets one field."""
    return {path[0]: nested(path[1:], value) if path[1:] else value}


def change_of(raw: Json, switch: Switch | None = None) -> StopChange:
    """Without a switch, the change is an eviction."""
    metadata = raw["metadata"]
    return StopChange(
        api_version=raw["apiVersion"],
        kind=raw["kind"],
        name=metadata["name"],
        uid=metadata["uid"],
        path=switch.path if switch else (),
        before=value_at(raw, switch.path) if switch else None,
        after=json.dumps(switch.stopped) if switch else None,
    )


def scaling_deletes_volumes(raw: Mapping[str, Any]) -> bool:
    return value_at(raw, ("spec", "persistentVolumeClaimRetentionPolicy", "whenScaled")) == '"Delete"'


def stopping(raw: Json) -> StopChange:
    """The change that stops an object of a kind in SWITCHES. Raises LeftAlone if there would be no way back."""
    kind = (raw["apiVersion"].rpartition("/")[0], raw["kind"])
    ref = f"{raw['kind']}/{raw['metadata']['name']}"
    if raw["metadata"].get("deletionTimestamp"):
        raise LeftAlone(f"{ref} is being deleted.")
    if scaling_deletes_volumes(raw):
        raise LeftAlone(f"{ref} deletes its volumes when it is scaled down.")
    if kind == ("ray.io", "RayJob") and value_at(raw, ("spec", "shutdownAfterJobFinishes")) != "true":
        raise LeftAlone(f"{ref} cannot be suspended, because it does not set shutdownAfterJobFinishes.")
    used = (each for each in SWITCHES[kind] if value_at(raw, each.path) is not None)
    return change_of(raw, next(used, SWITCHES[kind][0]))


def last_writer(raw: Json, path: Sequence[str]) -> str:
    """The field manager that has a field, or ''."""
    fields = ("fieldsV1", *(f"f:{name}" for name in path))
    writes = [each for each in raw["metadata"].get("managedFields") or () if value_at(each, fields)]
    return str(max(writes, key=lambda each: each.get("time", "")).get("manager", "")) if writes else ""
