"""Gathers what `gpuquota why` needs of every object that is read, whether or not it asks for a GPU."""

import re
from contextlib import suppress
from dataclasses import replace

from gpuquota.cluster.kinds import Kind
from gpuquota.cluster.parse.core import parse_event
from gpuquota.cluster.parse.fields import (
    Raw,
    amounts,
    entries,
    parse_meta,
    parse_owner,
    parse_owners,
    section,
)
from gpuquota.cluster.parse.pods import asks_for_devices
from gpuquota.cluster.parse.progress import parse_progress
from gpuquota.cluster.parse.trouble import parse_trouble
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta, Origin
from gpuquota.model.names import GROUP
from gpuquota.model.related import LimitRule, Progress, Related, ResourceAmounts, SourcedEvent, Surroundings
from gpuquota.model.snapshot import Record

# A snapshot keeps nothing of these two.
LIMIT_RANGE = Kind("LimitRange", "limitranges", "", "surroundings", lambda _meta, _raw: None, namespaced=True)
AUTOSCALER = replace(
    LIMIT_RANGE,
    name="HorizontalPodAutoscaler",
    plural="horizontalpodautoscalers",
    group="autoscaling",
    versions=("v2",),
)

_DEEPEST_ROLE = 3
_POD_GROUP = re.compile(r"(^|/)(pod-?group|group-name)")
_NEVER_RELATED = frozenset(("Node", "Namespace", "ResourceSlice", "ResourceQuota", "ResourceClaim", "Secret"))
_MALFORMED = (InputError, ArithmeticError, AttributeError, RecursionError, TypeError, ValueError)


class Gatherer:
    def __init__(self, namespace: str | None = None) -> None:
        """With a namespace, objects in none are taken to be in it, and those in others are passed over."""
        self._namespace = namespace or ""
        self._objects: dict[object, Related] = {}
        self._events: list[SourcedEvent] = []
        self._rules: list[LimitRule] = []
        self._problems: list[str] = []

    def gathered(self) -> Surroundings:
        found = tuple(self._objects.values())
        return Surroundings(found, tuple(self._events), tuple(self._rules), tuple(self._problems))

    def watching(self, kind: Kind) -> Kind:
        """The kind, so that each of its objects that a cluster lists is gathered too."""

        def parser(meta: Meta, raw: Raw) -> Record | None:
            self._add(kind.group, meta, raw)
            return kind.parser(meta, raw)

        return replace(kind, parser=parser)

    def from_file(self, raw: Raw, origin: Origin) -> None:
        if raw["kind"] in _NEVER_RELATED:
            return
        with suppress(*_MALFORMED):  # the snapshot reports it, if it matters
            meta = parse_meta(raw["kind"], raw, origin)
            meta = meta if meta.namespace else replace(meta, namespace=self._namespace)
            if self._namespace in ("", meta.namespace):
                self._add(raw["apiVersion"].rpartition("/")[0], meta, raw)

    def _add(self, group: str, meta: Meta, raw: Raw) -> None:
        try:
            if (group, meta.kind) == ("", "LimitRange"):
                self._rules += _limit_rules(meta, raw)
            elif meta.kind == "Event":
                source = section(raw, "source").get("component") or raw.get("reportingComponent")
                source = str(source or raw.get("reportingController") or "")
                self._events.append(
                    SourcedEvent(parse_event(meta, raw), source, raw.get("type") == "Warning")
                )
            else:
                self._objects[group, meta.kind, meta.namespace, meta.name] = _related(group, meta, raw)
        except _MALFORMED as error:
            if meta.kind == "LimitRange":
                self._problems.append(f"{meta.origin or meta.namespace}: {meta.ref}: {error}")


def _related(group: str, meta: Meta, raw: Raw) -> Related:
    owners = parse_owners(raw)
    if (group, meta.kind) == ("", "Pod"):
        marks = {**section(raw, "metadata", "annotations"), **section(raw, "metadata", "labels")}
        trouble = parse_trouble(meta, section(raw, "status"))
        ended = section(raw, "status").get("phase") in ("Succeeded", "Failed")
        return Related(
            meta,
            group,
            owners,
            Progress(complaints=(f"it {trouble}",) if trouble and not trouble.until else (), ended=ended),
            pod_group=next((str(value) for key, value in marks.items() if _POD_GROUP.search(key)), ""),
            chosen_model=str(marks.get(f"{GROUP}/chosen-model") or ""),
        )
    spec = raw["spec"] if isinstance(raw.get("spec"), dict) else {}
    target, queue = spec.get("scaleTargetRef"), spec.get("queue")
    return Related(
        meta,
        group,
        (*owners, parse_owner(target)) if isinstance(target, dict) else owners,
        parse_progress(raw),
        _replicas(spec),
        queue=queue if isinstance(queue, str) else "",
        needs=_first_amounts(raw, "spec.minResources"),
        caps=_first_amounts(raw, "spec.capability", "spec.limits.resources", "spec.limits"),
        used=_first_amounts(raw, "status.allocated", "status.resources"),
    )


def _replicas(value: object, depth: int = 0) -> int:
    """A count that stands beside a pod template is the number of its pods."""
    if not isinstance(value, dict | list) or depth > _DEEPEST_ROLE:
        return 0
    if isinstance(value, dict) and isinstance(count := value.get("replicas"), int):
        with suppress(InputError):
            if asks_for_devices(section(value, "template", "spec")):
                return max(count, 0)
    return sum(_replicas(each, depth + 1) for each in (value.values() if isinstance(value, dict) else value))


def _first_amounts(raw: Raw, *paths: str) -> ResourceAmounts:
    for path in paths:
        with suppress(InputError):  # another kind has a field of that name, in another shape
            if found := amounts(raw, *path.split(".")):
                return found
    return {}


def _limit_rules(meta: Meta, raw: Raw) -> list[LimitRule]:
    rules = []
    for each in entries(section(raw, "spec"), "limits"):
        least, most = amounts(each, "min"), amounts(each, "max")
        ratios = amounts(each, "maxLimitRequestRatio")
        if each.get("type") == "Pod":
            rules.append(LimitRule(meta, True, least, most, {}, {}, ratios))
        elif each.get("type") == "Container":
            limits = {**most, **amounts(each, "default")}
            requests = {**least, **limits, **amounts(each, "defaultRequest")}
            rules.append(LimitRule(meta, False, least, most, limits, requests, ratios))
    return rules
