"""The queues of Volcano, YuniKorn and KAI Scheduler, and which of them a pod is in.

Only messages depend on these, so what cannot be read is left out: its scheduler would not obey it either.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from sys import intern

import yaml

from gpuquota.cluster.parse.fields import Raw
from gpuquota.cluster.parse.scheduling import shared
from gpuquota.fleet.vendors import DEFAULT_RESOURCE
from gpuquota.model.errors import InputError
from gpuquota.model.meta import Meta
from gpuquota.model.quantity import parse_quantity
from gpuquota.model.schedulers import QueueName, Scheduler, SchedulerQueue

_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_YUNIKORN_QUOTA = "yunikorn.apache.org/namespace.quota"
# By a word of schedulerName: the labels and annotations that name a pod's queue.
_SCHEDULERS = {
    "volcano": (Scheduler.VOLCANO, (_VOLCANO_QUEUE, "volcano.sh/queue-name")),
    "yunikorn": (Scheduler.YUNIKORN, ("yunikorn.apache.org/queue", "queue")),
    "kai": (Scheduler.KAI, ("kai.scheduler/queue", "runai/queue")),
    "runai": (Scheduler.KAI, ("runai/queue", "project")),
}
_POD_GROUP = ("scheduling.k8s.io/group-name", "pod-group-name")
_GROUPS = {"scheduling.volcano.sh": Scheduler.VOLCANO, "scheduling.run.ai": Scheduler.KAI}
_LONGEST_CONFIG = 1 << 20
_MOST_QUEUES = 10_000


def queue_of_pod(spec: Raw, metadata: object) -> QueueName | None:
    words = str(spec.get("schedulerName") or "").split("-")
    if not (known := next((_SCHEDULERS[each] for each in words if each in _SCHEDULERS), None)):
        return None
    marks = {**_mapping(metadata, "annotations"), **_mapping(metadata, "labels")}
    name, group = (
        next((intern(str(marks[each])) for each in keys if marks.get(each)), "")
        for keys in (known[1], _POD_GROUP)
    )
    return shared(QueueName(known[0], name, "" if name else group))


def queues_of_namespace(meta: Meta, raw: Raw) -> tuple[SchedulerQueue, ...]:
    """What its annotations say of all its pods."""
    annotations, found = _mapping(raw, "metadata", "annotations"), []
    if name := annotations.get(_VOLCANO_QUEUE):
        found.append(SchedulerQueue(Scheduler.VOLCANO, meta.name, meta.ref, parent=str(name)))
    if text := annotations.get(_YUNIKORN_QUOTA):
        with suppress(ValueError, RecursionError):
            title = f"the namespace, by its annotation {_YUNIKORN_QUOTA},"
            found.append(SchedulerQueue(Scheduler.YUNIKORN, meta.name, title, _caps(json.loads(str(text)))))
    return tuple(found)


def parse_scheduler_queues(group: str, meta: Meta, raw: Raw) -> tuple[SchedulerQueue, ...]:
    """Of an object of any kind. A PodGroup reads as a queue without caps, inside the one that it names."""
    if meta.kind == "ConfigMap" and meta.name.startswith("yunikorn"):
        return tuple(_yunikorn_queues(str(_mapping(raw, "data").get("queues.yaml") or "")))
    scheduler, spec = _GROUPS.get(group), _mapping(raw, "spec")
    if scheduler and meta.kind == "PodGroup" and (parent := spec.get("queue")):
        return (SchedulerQueue(scheduler, f"{meta.namespace}/{meta.name}", meta.ref, parent=str(parent)),)
    if not scheduler or meta.kind != "Queue":
        return ()
    kai_limit = {DEFAULT_RESOURCE: _mapping(spec, "resources", "gpu").get("limit")}
    caps = _caps(kai_limit if scheduler is Scheduler.KAI else spec.get("capability"))
    parent = spec.get("parent") or spec.get("parentQueue") or ""
    return (SchedulerQueue(scheduler, meta.name, meta.ref, caps, str(parent)),)


def _yunikorn_queues(text: str) -> Iterator[SchedulerQueue]:
    try:
        config = yaml.safe_load(text) if len(text) <= _LONGEST_CONFIG else None
    except (yaml.YAMLError, ValueError, RecursionError):
        return
    pending = [("", queue) for each in _list(config, "partitions") for queue in _list(each, "queues")]
    for _ in range(_MOST_QUEUES):  # an alias can make a queue its own child
        if not pending:
            return
        parent, queue = pending.pop()
        if isinstance(own := _mapping(queue).get("name"), str):
            name = f"{parent}.{own}".lstrip(".").lower()[:1000]
            caps = _caps(_mapping(queue, "resources", "max"))
            yield SchedulerQueue(Scheduler.YUNIKORN, name, f"the queue {name}", caps, parent)
            pending += [(name, each) for each in _list(queue, "queues")[: _MOST_QUEUES - len(pending)]]


def _caps(amounts: object) -> dict[str, Fraction]:
    """KAI writes -1 for no limit."""
    caps = {}
    for name, text in _mapping(amounts).items():
        with suppress(InputError):
            if "/" in str(name) and (amount := parse_quantity(text)) >= 0:
                caps[str(name)] = amount
    return caps


def _mapping(value: object, *path: str) -> Raw:
    for name in path:
        value = _mapping(value).get(name)
    return value if isinstance(value, dict) else {}


def _list(value: object, name: str) -> list[object]:
    return found if isinstance(found := _mapping(value).get(name), list) else []
