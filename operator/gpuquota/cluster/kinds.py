"""The kinds that gpuquota reads: where each is served, and what it becomes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

from gpuquota.cluster.parse import access as parse_access
from gpuquota.cluster.parse import core as parse_core
from gpuquota.cluster.parse import devices as parse_devices
from gpuquota.cluster.parse import pods as parse_pods
from gpuquota.cluster.parse import refusals as parse_refusals
from gpuquota.cluster.parse.fields import Raw, parse_meta
from gpuquota.cluster.parse.user_limits import parse_user_limit
from gpuquota.fleet.card_memory import with_card_memory
from gpuquota.model import names
from gpuquota.model.custom import CustomObject
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, Origin
from gpuquota.model.snapshot import Record, Snapshot

_PATH_SEGMENT = re.compile(r"(?!\.\.?\Z)[^/%]{0,253}")


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An object that the API server stores, and that could not be read."""

    namespace: str
    name: str
    problem: str  # it names the object
    version: str = field(default="", compare=False)


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    plural: str
    group: str
    field: str  # of Snapshot
    parser: Callable[[Meta, Raw], Record | None]
    namespaced: bool = False
    versions: tuple[str, ...] = ("v1",)  # best first
    field_selector: str = ""
    label_selector: str = ""
    optional: bool = False  # a cluster may not serve it
    add_on: bool = False  # without its CRD there are none, and the operator goes on

    def path(self, namespace: str | None = None, name: str = "", version: str = "") -> str:
        # A tenant writes the names in owner references and Events. One such as ".." must find nothing.
        name = name if _PATH_SEGMENT.fullmatch(name) else "-"
        root = f"/apis/{self.group}" if self.group else "/api"
        inside = f"/namespaces/{quote(namespace, safe='')}" if namespace and self.namespaced else ""
        return f"{root}/{version or self.versions[0]}{inside}/{self.plural}" + (
            f"/{quote(name, safe='')}" if name else ""
        )

    def parse(self, raw: Raw, origin: Origin | None = None) -> Record | None:
        """None for an object that has nothing to do with GPUs. Raises InputError for a malformed one."""
        label = self.name
        try:
            meta = parse_meta(self.name, raw, origin)
            label = meta.ref
            return self.parser(meta, raw)
        except InputError as error:
            problem = str(error)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            problem = f"a field has the wrong type ({error}); compare it with `kubectl explain {self.plural}`"
        raise InputError(f"{origin}: {label}: {problem}" if origin else f"{label}: {problem}")

    def read(self, raw: Raw) -> Record | Unreadable | None:
        """As `parse`, for an object from the API server. One bad object must not stop a list or a watch."""
        try:
            return self.parse(raw)
        except (InputError, RecursionError) as error:
            metadata = raw["metadata"]
            namespace, name = metadata.get("namespace", ""), metadata.get("name", "")
            cause = str(error).partition(": ")[2] or "it is nested too deeply"
            where = f" in {namespace}" if namespace else ""
            problem = f"{self.name}/{name}{where} cannot be read: {cause}"
            return Unreadable(namespace, name, problem, metadata.get("resourceVersion", ""))


def _dra(
    name: str, plural: str, field: str, parser: Callable[[Meta, Raw], Record], namespaced: bool = False
) -> Kind:
    versions = ("v1", "v1beta2", "v1alpha3" if name == "DeviceTaintRule" else "v1beta1")
    return Kind(name, plural, "resource.k8s.io", field, parser, namespaced, versions, optional=True)


def _own(name: str, plural: str, field: str) -> Kind:
    return Kind(
        name, plural, names.GROUP, field, parse_core.parse_document, versions=("v1alpha1",), optional=True
    )


def workload_kind(name: str, group: str = "") -> Kind:
    return Kind(name, f"{name.lower()}s", group, "workloads", parse_pods.parse_workload, namespaced=True)


def event_kind(reason: str) -> Kind:
    """A field selector takes one reason at a time."""
    return Kind(
        "Event", "events", "", "events", parse_core.parse_event, True, field_selector=f"reason={reason}"
    )


def _admission(name: str, plural: str) -> Kind:
    return Kind(name, plural, "admissionregistration.k8s.io", "guards", parse_core.parse_guard, optional=True)


NODE = Kind("Node", "nodes", "", "nodes", parse_core.parse_node)
NAMESPACE = Kind("Namespace", "namespaces", "", "namespaces", parse_core.parse_namespace)
QUOTA = Kind(
    "ResourceQuota", "resourcequotas", "", "quotas", parse_core.parse_limiting_quota, namespaced=True
)
TRACE = replace(QUOTA, parser=parse_core.parse_quota, label_selector=f"{names.TRACE_LABEL}=true")
POD = Kind("Pod", "pods", "", "pods", parse_pods.parse_pod, namespaced=True)
POLICY = _own("GPUQuotaPolicy", "gpuquotapolicies", "policies")
REPORT = _own("GPUClusterReport", "gpuclusterreports", "reports")
CLASSIFICATION = replace(
    _own("GPUClassification", "gpuclassifications", "classifications"),
    parser=parse_core.parse_classification,
    add_on=True,
)
GRANT = replace(_own("GPUGrant", "gpugrants", "grants"), add_on=True)
LEDGER = replace(_own("GPULedger", "gpuledgers", "ledger"), parser=parse_core.parse_ledger)
STATEMENT = replace(_own("GPUStatement", "gpustatements", "statements"), namespaced=True)
USER_LIMIT = replace(
    _own("GPUUserLimit", "gpuuserlimits", "user_limits"),
    parser=parse_user_limit,
    namespaced=True,
    add_on=True,
)
GUARD = _admission("ValidatingAdmissionPolicy", "validatingadmissionpolicies")
GUARD_BINDING = _admission("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")
MUTATION = replace(
    _admission("MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
    field="mutations",
    versions=("v1", "v1beta1"),
)
PRIORITY_CLASS = Kind(
    "PriorityClass",
    "priorityclasses",
    "scheduling.k8s.io",
    "priority_classes",
    parse_core.parse_priority_class,
)
MARK = Kind(
    "RoleBinding",
    "rolebindings",
    "rbac.authorization.k8s.io",
    "marks",
    parse_core.parse_mark,
    namespaced=True,
    field_selector=f"metadata.name={names.COVERAGE_MARK}",
)
ACCESS = (
    Kind("RoleBinding", "rolebindings", MARK.group, "access", parse_access.parse_binding, namespaced=True),
    Kind("Role", "roles", MARK.group, "access", parse_access.parse_role, namespaced=True),
    Kind("ClusterRole", "clusterroles", MARK.group, "access", parse_access.parse_role),
)
DEVICE_CLASS = _dra("DeviceClass", "deviceclasses", "classes", parse_devices.parse_class)
SLICE = _dra("ResourceSlice", "resourceslices", "slices", parse_devices.parse_slice)
CLAIM = _dra("ResourceClaim", "resourceclaims", "claims", parse_devices.parse_claim, namespaced=True)
CLAIM_TEMPLATE = _dra(
    "ResourceClaimTemplate",
    "resourceclaimtemplates",
    "claim_templates",
    parse_devices.parse_claim,
    namespaced=True,
)
TAINT_RULE = _dra("DeviceTaintRule", "devicetaintrules", "taint_rules", parse_devices.parse_taint_rule)
REFUSALS = replace(event_kind(""), parser=parse_refusals.parse_refusal_event, field_selector="type!=Normal")
SCHEDULING_FAILURES = event_kind("FailedScheduling")
WORKLOADS = (
    *(workload_kind(name, "apps") for name in ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet")),
    *(workload_kind(name, "batch") for name in ("Job", "CronJob")),
    workload_kind("ReplicationController"),
)
# What the inventory is worked out from.
FLEET = (NODE, DEVICE_CLASS, SLICE, POLICY, CLASSIFICATION, REPORT, QUOTA)
# What use and limits are worked out from. While one of these cannot be read, nothing may be loosened.
USE_AND_LIMITS = (
    *(kind for kind in FLEET if kind is not REPORT),
    NAMESPACE,
    GRANT,
    POD,
    CLAIM,
    PRIORITY_CLASS,
)

_EVERY = (
    *FLEET,
    GRANT,
    NAMESPACE,
    POD,
    GUARD,
    GUARD_BINDING,
    PRIORITY_CLASS,
    MUTATION,
    CLAIM,
    CLAIM_TEMPLATE,
    TAINT_RULE,
    SCHEDULING_FAILURES,
    USER_LIMIT,
    *ACCESS,
)
_BY_NAME = {(kind.group, kind.name): kind for kind in (*_EVERY, *WORKLOADS)}
_BY_NAME["events.k8s.io", "Event"] = SCHEDULING_FAILURES


@lru_cache(maxsize=4)
def pods_with_labels(keys: frozenset[str]) -> Kind:
    """Reads pods, and keeps no other label."""
    return replace(POD, parser=partial(parse_pods.parse_pod, label_keys=keys))


def kind_of(api_version: str, name: str) -> Kind:
    """The kind of an object in a file. Any kind that is not known may hold pod templates."""
    group = api_version.rpartition("/")[0]
    return _BY_NAME.get((group, name)) or workload_kind(name, group)


def kind_names(group: str) -> list[str]:
    """Of the kinds that are read in an API group."""
    return [name for inside, name in _BY_NAME if inside == group]


def build_snapshot(records: Iterable[tuple[Kind, Record]], **facts: Any) -> Snapshot:
    fields: dict[str, list[Record]] = defaultdict(list)
    for kind, record in records:
        if isinstance(record, CustomObject):
            fields["workloads"] += filter(None, [record.workload])
            if not (record.quotas or record.unjudged or record.kueue or record.queues):
                continue
        fields[kind.field].append(record)
    return with_card_memory(Snapshot(**{**{name: tuple(found) for name, found in fields.items()}, **facts}))
