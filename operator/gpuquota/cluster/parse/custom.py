"""Quotas and GPU requests in an object of any kind, found by their shape."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from gpuquota.audit.keys import classify
from gpuquota.cluster.parse.core import parse_quota
from gpuquota.cluster.parse.device_fields import device_settings, listed_devices
from gpuquota.cluster.parse.fields import Raw, amounts
from gpuquota.cluster.parse.gangs import gang_sizes
from gpuquota.cluster.parse.kueue import parse_kueue
from gpuquota.cluster.parse.pods import has_finished, is_of_interest, parse_pod_spec, with_queueing
from gpuquota.cluster.parse.schedulers import parse_scheduler_queues
from gpuquota.model.custom import CustomObject, EmbeddedQuota
from gpuquota.model.errors import InputError
from gpuquota.model.kueue import QueuedWorkload
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Container, PodSpec, Workload
from gpuquota.model.records import Quota

# A value that a template engine, a workflow engine or envsubst fills in later.
PLACEHOLDER = re.compile(r"\{\{|\$[{(A-Za-z]")

# Their objects hold patterns for pods, such as `nvidia.com/gpu: "<=2"`, and never make one.
_PATTERN_GROUPS = ("kyverno.io", "gatekeeper.sh")
# GPU names in these select or describe, and ask for nothing.
_DESCRIPTIVE = frozenset(
    (
        "metadata",
        "status",
        "labels",
        "annotations",
        "matchLabels",
        "nodeLabels",
        "nodeSelector",
        "openAPIV3Schema",
    )
)
# What is under these is merged into something that is not here, so it may be only a part.
_OVERRIDES = frozenset(("values", "valuesObject", "patch", "patches"))
_QUOTA_KEY = re.compile(r"(requests|limits)\.[^/]+/")
_GPU_COUNT = re.compile(
    r"(num_?)?gpus?(_?count|_?limit|_?per_?\w+)?|.*(?<!task)\.resource\.gpu\.amount", re.IGNORECASE
)
_NAME_WITH_AMOUNT = re.compile(r"""(?<![\w.-])([\w.-]++/[\w.-]++)\\?["']?(?: *:| +\d)""")
_COUNT_FIELDS = frozenset(("quantity", "count", "amount", "deviceName"))


def asks_for_gpus(text: str) -> bool:
    """Whether YAML or JSON that cannot be parsed has a GPU's name as a key."""
    return any(classify(name).names_a_gpu for name in set(_NAME_WITH_AMOUNT.findall(text)))


def parse_custom(group: str, meta: Meta, raw: Raw) -> CustomObject | None:
    try:
        kueue = parse_kueue(group, meta, raw)
    except InputError as error:
        if not PLACEHOLDER.search(str(error)):
            raise
        return CustomObject(meta, unjudged=("spec",))
    if kueue and not isinstance(kueue, QueuedWorkload):
        return CustomObject(meta, kueue=kueue)
    if queues := parse_scheduler_queues(group, meta, raw):
        return CustomObject(meta, queues=queues)
    search = _ShapeSearch(group, meta, raw)
    if not group.endswith(_PATTERN_GROUPS):
        search.visit(raw, "", {})
    else:
        for index, rule in enumerate(_list(_at(raw, "spec", "rules"))):
            search.visit(_at(rule, "generate"), f"spec.rules[{index}].generate", {})
    templates = tuple(search.templates)
    at_once = gang_sizes(meta.kind, raw, [path for path, _ in templates])
    workload = (
        with_queueing(Workload(meta, templates, finished=has_finished(meta, raw), at_once=at_once), raw)
        if templates
        else None
    )
    if not (workload or search.quotas or search.unjudged):
        return None
    return CustomObject(meta, workload, tuple(search.quotas), tuple(dict.fromkeys(search.unjudged)), kueue)


class _ShapeSearch:
    def __init__(self, group: str, meta: Meta, raw: Raw) -> None:
        self._group, self._meta, self._raw = group, meta, raw
        self.templates: list[tuple[str, PodSpec]] = []
        self.quotas: list[EmbeddedQuota] = []
        self.unjudged: list[str] = []

    def visit(
        self, value: object, path: str, wrapped: Raw, judge: bool = True, metadata: object = None
    ) -> None:
        """`wrapped` is the nearest object inside the object, as in a Template. `metadata` stands beside the value."""
        if isinstance(value, list):
            for index, each in enumerate(value):
                self.visit(each, f"{path}[{index}]", wrapped, judge)
        elif isinstance(value, str) and ":" in value and asks_for_gpus(value):
            self.unjudged.append(path)
        elif isinstance(value, dict):
            wrapped = value if path and "kind" in value and "apiVersion" in value else wrapped
            if wrapped.get("kind") == "Node":
                return
            read = self._read(value, path, wrapped, metadata) if judge else ()
            for name, each in value.items():
                if name in read or name in _DESCRIPTIVE:
                    continue
                if _is_gpu_amount(str(name), each, value):
                    self.unjudged.append(path or name)
                else:
                    inner = f"{path}.{name}".lstrip(".")
                    self.visit(each, inner, wrapped, judge and name not in _OVERRIDES, value.get("metadata"))

    def _read(self, value: Raw, path: str, wrapped: Raw, metadata: object) -> list[str]:
        """Takes what has a known shape, and returns the names of those fields."""
        read: list[str] = []
        try:
            containers = value.get("containers")
            is_pod_spec = isinstance(containers, list) and all(isinstance(each, dict) for each in containers)
            if is_pod_spec and is_of_interest(value, metadata):
                self.templates.append((path, parse_pod_spec(value, metadata)))
                read += ["containers", "initContainers", "resources", "overhead"]
            read += self._read_devices(value, path)
            for name, each in value.items():
                if name in read or name in _DESCRIPTIVE or not isinstance(each, dict):
                    continue
                inner = f"{path}.{name}".lstrip(".")
                if _is_quota(name, each):
                    self.quotas.append(self._quota({**value, "hard": each}, inner, wrapped))
                elif "resource" in name.lower() and (container := _bare_container(each, value, path)):
                    self.templates.append((inner, PodSpec((container,))))
                else:
                    continue
                read.append(name)
        except InputError as error:
            # The kind's own controller may understand it. What is left unread is listed as not checked.
            named = re.search(r"\[(\S+/\S+)\]: ", str(error))
            if named and classify(named[1]).names_a_gpu and not PLACEHOLDER.search(str(error)):
                raise InputError(f"{path}: {error}") from None
        return read

    def _read_devices(self, value: Raw, path: str) -> list[str]:
        lists = {name: found for name, each in value.items() if (found := listed_devices(each))}
        pods = device_settings(value)
        read = [*lists, *(f"{prefix}.amount" for prefix in pods)]
        if lists:
            pods["devices"] = sum(map(Counter, lists.values()), Counter[str]())
        for name, counts in pods.items():
            limits = {resource: Fraction(count) for resource, count in counts.items()}
            self.templates.append((path, PodSpec((Container(name, "bare", limits=limits),))))
        return read

    def _quota(self, spec: Raw, path: str, wrapped: Raw) -> EmbeddedQuota:
        quota = parse_quota(self._meta, {"spec": spec})
        # It has no status of its own to lag behind.
        quota = replace(quota, enforced=quota.hard, path=path)
        if wrapped:
            home = _at(wrapped, "metadata", "namespace") or wrapped.get("namespace")
            return EmbeddedQuota(
                quota, (home,) if isinstance(home, str) and not PLACEHOLDER.search(home) else ()
            )
        return _with_namespaces(quota, self._group, self._raw)


def _is_quota(name: str, value: Raw) -> bool:
    if any(isinstance(each, dict | list) for each in value.values()):
        return False
    if name == "hard":
        return any("/" in key or classify(key).names_a_gpu for key in value)
    return any(_QUOTA_KEY.match(key) for key in value)


def _bare_container(resources: Raw, parent: Raw, path: str) -> Container | None:
    """Requests and limits outside a pod spec, which a controller puts into a container of its own."""
    sides = [each for side in ("requests", "limits") if isinstance(each := resources.get(side), dict)]
    if not any("/" in name for side in sides for name in side):
        return None
    name = str(parent.get("name") or path.rpartition(".")[2])
    return Container(name, "bare", amounts(resources, "requests"), amounts(resources, "limits"))


def _is_gpu_amount(name: str, value: object, parent: Raw) -> bool:
    if isinstance(value, bool | dict) or not value:
        return False
    text = "" if isinstance(value, list) else str(value)
    if (
        "/" in text
        and len(text) < 100
        and not _COUNT_FIELDS.isdisjoint(parent)
        and classify(text).names_a_gpu
    ):
        return True  # as in {name: nvidia.com/gpu, quantity: 1}
    is_amount = (text[:1].isdigit() and text != "0") or PLACEHOLDER.search(text)
    return bool(is_amount and (_GPU_COUNT.fullmatch(name) or ("/" in name and classify(name).names_a_gpu)))


def _with_namespaces(quota: Quota, group: str, raw: Raw) -> EmbeddedQuota:
    """A quota's shape does not tell where it applies. That takes knowing the kind, or a usual field."""
    meta = quota.meta
    if (group, meta.kind) == ("kubeflow.org", "Profile"):
        return EmbeddedQuota(quota, (meta.name,))
    listed = (*_list(_at(raw, "spec", "namespaces")), *_list(_at(raw, "status", "namespaces")))
    names = {
        each if isinstance(each, str) else _at(each, "namespace") or _at(each, "name") for each in listed
    }
    namespaces = tuple(sorted(each for each in names if isinstance(each, str)))
    if (group, meta.kind) == ("capsule.clastix.io", "Tenant"):
        shared = _at(raw, "spec", "resourceQuotas", "scope") != "Namespace"
        return EmbeddedQuota(quota, namespaces, {"matchLabels": {f"{group}/tenant": meta.name}}, shared)
    selectors = list(_selectors(raw))
    # A policy can follow neither several selectors nor one that goes by annotations.
    by_labels = len(selectors) == 1 and not _at(raw, "spec", "selector", "annotations")
    if not (namespaces or selectors) and meta.namespace:
        return EmbeddedQuota(quota, (meta.namespace,))
    return EmbeddedQuota(quota, namespaces, selectors[0] if by_labels else None, shared=True)


def _selectors(raw: Raw) -> Iterator[Raw]:
    for name in ("selector", "selectors", "namespaceSelector", "namespaceSelectors", "labelSelector"):
        found = _at(raw, "spec", name, "labels") or _at(raw, "spec", name)
        for each in _list(found) or [found]:
            if isinstance(each, dict) and each.keys() <= {"matchLabels", "matchExpressions"}:
                yield each


def _at(value: object, *path: str) -> object:
    """A custom kind's fields may have any type."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []
