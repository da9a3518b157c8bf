"""Nodes, namespaces, quotas, events and whole documents, from raw objects."""

import re
from math import floor
from sys import intern

from gpuquota.api.classification import ClassificationSpec
from gpuquota.api.policy import parse_model
from gpuquota.budget.lifted import unlifted
from gpuquota.budget.warn_only import read_back
from gpuquota.cluster.parse.fields import (
    Raw,
    amounts,
    entries,
    parse_owner,
    parse_owners,
    section,
    status_changed,
    texts,
)
from gpuquota.cluster.parse.schedulers import queues_of_namespace
from gpuquota.cluster.parse.scheduling import parse_host_resources, parse_node_labels, shared
from gpuquota.fleet.twins import limits_priority
from gpuquota.fleet.vendors import HAMI_ANNOTATION, describes_gpus
from gpuquota.model import names
from gpuquota.model.meta import Meta, parse_time
from gpuquota.model.priority import PREEMPTS, TWIN_PREFIX, PriorityClass
from gpuquota.model.quantity import parse_quantity
from gpuquota.model.records import (
    Classification,
    Document,
    Event,
    Hardware,
    Mark,
    Namespace,
    Node,
    Quota,
    Scope,
)

MOST_ON_A_NODE = 10**14  # so that a sum over all nodes fits the integers of the report
# The slots of one card in HAMi's annotation, which is JSON or, before that, `<uuid>,<slots>,...:`.
_HAMI_SLOTS = re.compile(r'(?:"count" *: *|(?:^|:)[^,:"]+,)([0-9]{1,6})\b')


def parse_node(meta: Meta, raw: Raw) -> Node:
    labels, annotations = section(raw, "metadata", "labels"), section(raw, "metadata", "annotations")
    hardware = Hardware(
        tuple(sorted((key, str(value)) for key, value in labels.items() if describes_gpus(str(key)))),
        _extended(section(raw, "status", "allocatable") or section(raw, "status", "capacity")),
        _extended(section(raw, "status", "capacity")),
        HAMI_ANNOTATION in annotations,
        sum(map(int, _HAMI_SLOTS.findall(str(annotations.get(HAMI_ANNOTATION, ""))))),
    )
    spec = section(raw, "spec")
    taints = tuple(
        intern(f"{each.get('key')}={each.get('value', '')}:{each.get('effect')}")
        for each in entries(spec, "taints")
    )
    return Node(
        meta,
        shared(hardware),
        bool(spec.get("unschedulable")),
        taints,
        parse_node_labels(meta.name, raw),
        parse_host_resources(section(raw, "status", "allocatable") or section(raw, "status", "capacity")),
    )


def _extended(resources: Raw) -> tuple[tuple[str, int], ...]:
    counts = ((name, floor(parse_quantity(count))) for name, count in resources.items() if "/" in name)
    return tuple(sorted((name, min(count, MOST_ON_A_NODE)) for name, count in counts))


def parse_namespace(meta: Meta, raw: Raw) -> Namespace:
    labels = {**texts(raw, "metadata", "labels"), "kubernetes.io/metadata.name": meta.name}
    return Namespace(meta, labels, queues_of_namespace(meta, raw))


def parse_limiting_quota(meta: Meta, raw: Raw) -> Quota | None:
    """A team's trace limits nothing, and its use means nothing."""
    is_a_trace = names.TRACE_LABEL in section(raw, "metadata", "labels")
    return None if is_a_trace else parse_quota(meta, raw)


def parse_quota(meta: Meta, raw: Raw) -> Quota:
    spec = section(raw, "spec")
    annotations = texts(raw, "metadata", "annotations")
    stored = Quota(
        meta,
        amounts(raw, "spec", "hard"),
        amounts(raw, "status", "hard") or None,
        amounts(raw, "status", "used"),
        tuple(Scope(str(name)) for name in spec.get("scopes") or ()),
        tuple(
            Scope(
                str(each.get("scopeName")),
                str(each.get("operator")),
                tuple(map(str, each.get("values") or ())),
            )
            for each in entries(section(spec, "scopeSelector"), "matchExpressions")
        ),
        texts(raw, "metadata", "labels"),
        {
            key: intern(value)
            for key, value in annotations.items()
            if key.startswith(f"{names.GROUP}/") and key != names.SILENCE_ANNOTATION
        },
        parse_owners(raw),
        status_changed=status_changed(raw),
        reports={key: text for key, text in annotations.items() if key.startswith(names.REPORT_PREFIX)},
        has_managed_fields=bool(section(raw, "metadata").get("managedFields")),
    )
    return unlifted(read_back(stored))


def parse_event(meta: Meta, raw: Raw) -> Event:
    """Either of Kubernetes' two Event APIs."""
    series, about = section(raw, "series"), section(raw, "involvedObject") or section(raw, "regarding")
    first = parse_time(raw.get("firstTimestamp") or raw.get("eventTime")) or meta.created
    return Event(
        meta,
        parse_owner(about),
        str(raw.get("reason", "")),
        str(raw.get("message") or raw.get("note") or ""),
        first,
        parse_time(series.get("lastObservedTime") or raw.get("lastTimestamp")) or first,
        int(series.get("count") or raw.get("count") or 1),
        str(about.get("apiVersion") or "").rpartition("/")[0],
    )


def parse_document(meta: Meta, raw: Raw) -> Document:
    generation = int(section(raw, "metadata").get("generation") or 0)
    return Document(meta, generation, section(raw, "spec"), section(raw, "status"))


def parse_ledger(meta: Meta, raw: Raw) -> Document:
    """The annotation that holds its details is put among the spec's fields."""
    details = section(raw, "metadata", "annotations").get(names.DETAILS_ANNOTATION, "")
    return Document(meta, spec={**section(raw, "spec"), names.DETAILS_ANNOTATION: details})


def parse_classification(meta: Meta, raw: Raw) -> Classification:
    spec = parse_model(ClassificationSpec, section(raw, "spec"), "gpuclassification")
    return Classification(meta, frozenset(spec.gpu_names or ()), frozenset(spec.other_names or ()))


def parse_guard(meta: Meta, raw: Raw) -> Document | None:
    """gpuquota's own, and those that a twin of a PriorityClass could get past."""
    matters = meta.name.startswith(names.QUOTA_PREFIX) or limits_priority(section(raw, "spec"))
    return parse_document(meta, raw) if matters else None


def parse_priority_class(meta: Meta, raw: Raw) -> PriorityClass:
    labels = texts(raw, "metadata", "labels")
    return PriorityClass(
        meta,
        int(raw.get("value") or 0),
        str(raw.get("preemptionPolicy") or PREEMPTS),
        raw.get("globalDefault") is True,
        names.TWIN_LABEL in labels and meta.name.startswith(TWIN_PREFIX),
        names.TWIN_GUARD_LABEL in labels,
    )


def parse_mark(meta: Meta, raw: Raw) -> Mark | None:
    if meta.name != names.COVERAGE_MARK:
        return None
    subjects = [(each.get("namespace"), each.get("name")) for each in entries(raw, "subjects")]
    accounts = {str(name) for _, name in subjects}
    permits = frozenset(
        each for each in accounts if each.startswith((TWIN_PREFIX, names.CLASS_PERMIT_PREFIX))
    )
    intact = bool(subjects) and all(inside == names.SYSTEM_NAMESPACE for inside, _ in subjects)
    intact &= accounts - permits <= {names.COVERAGE_MARK, names.BUDGETED_ACCOUNT}
    covered, budgeted = names.COVERAGE_MARK in accounts, names.BUDGETED_ACCOUNT in accounts
    return Mark(meta, parse_owners(raw), intact, covered, shared(permits), budgeted)
