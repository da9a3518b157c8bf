"""Kinds that are not Kubernetes' own, and that may hold a quota or ask for GPUs."""

import re
from dataclasses import replace
from functools import lru_cache, partial

import msgspec

from gpuquota.cluster.kinds import WORKLOADS, Kind, kind_of
from gpuquota.cluster.parse.custom import parse_custom
from gpuquota.model import names
from gpuquota.model.kueue import KUEUE

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

_SERVED_AT = (
    ("kubeflow.org", ("v1", "v2beta1"), ("PyTorchJob", "TFJob", "MPIJob", "Notebook")),
    ("ray.io", ("v1",), ("RayCluster", "RayJob", "RayService")),
    ("jobset.x-k8s.io", ("v1alpha2",), ("JobSet",)),
    ("leaderworkerset.x-k8s.io", ("v1",), ("LeaderWorkerSet",)),
    ("argoproj.io", ("v1alpha1",), ("Rollout",)),
)
# A schema without any of these has no room for a quota or a request, so its objects need not be listed.
_ROOM_FOR_GPUS = re.compile(
    rb'"(hard|limits|requests|clusterQueue|nominalQuota|capability|minResources|'
    rb'\w*(gpu|quota)\w*)" *: *\{|preserve-unknown-fields',
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def any_kind(api_version: str, name: str) -> Kind:
    """The kind of an object in a file. One that is not known is read by its shape."""
    kind = kind_of(api_version, name)
    if kind.field != "workloads" or kind in WORKLOADS:
        return kind
    return replace(kind, field="custom", parser=partial(parse_custom, kind.group))


def _served(group: str, versions: tuple[str, ...], name: str, namespaced: bool = True) -> Kind:
    return replace(any_kind(f"{group}/", name), versions=versions, namespaced=namespaced, optional=True)


KUEUE_QUEUES = (
    _served(KUEUE, ("v1beta2", "v1beta1"), "LocalQueue"),
    *(_served(KUEUE, ("v1beta2", "v1beta1"), name, False) for name in ("ClusterQueue", "Cohort")),
)
# In whichever namespace Kueue is installed.
KUEUE_CONFIG_MAP = replace(
    any_kind("v1", "ConfigMap"), namespaced=False, field_selector="metadata.name=kueue-manager-config"
)
# For a user who may not list a cluster's CustomResourceDefinitions.
WELL_KNOWN = (
    *(_served(group, versions, name) for group, versions, kinds in _SERVED_AT for name in kinds),
    _served("serving.kserve.io", ("v1beta1",), "InferenceService"),
    _served("kubeflow.org", ("v1", "v1beta1"), "Profile", False),
    _served("quota.openshift.io", ("v1",), "ClusterResourceQuota", False),
    _served("capsule.clastix.io", ("v1beta2", "v1beta1"), "Tenant", False),
    *KUEUE_QUEUES,
)


def defined_kind(definition: bytes) -> Kind | None:
    """The kind that a CustomResourceDefinition defines, if it is worth listing."""
    if not _ROOM_FOR_GPUS.search(definition):
        return None
    spec = msgspec.json.decode(definition)["spec"]
    group, name = spec["group"], spec["names"]["kind"]
    # The stored version first: it needs no conversion webhook.
    served = sorted((not each["storage"], each["name"]) for each in spec["versions"] if each["served"])
    # A Kueue Workload only repeats the pod templates of a job.
    if not served or group == names.GROUP or (group, name) == (KUEUE, "Workload"):
        return None
    kind = _served(group, (served[0][1],), name, spec["scope"] == "Namespaced")
    return replace(kind, plural=spec["names"]["plural"], optional=False)
