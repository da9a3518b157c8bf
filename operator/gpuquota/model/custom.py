"""What an object of a kind that gpuquota does not know holds, going by its shape."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuquota.model.kueue import KueueObject
from gpuquota.model.meta import Meta
from gpuquota.model.pods import Workload
from gpuquota.model.records import Quota
from gpuquota.model.schedulers import SchedulerQueue


@dataclass(frozen=True, slots=True)
class EmbeddedQuota:
    """A quota inside another object, such as a Kubeflow Profile. It has that object's `meta`."""

    quota: Quota
    namespaces: tuple[str, ...] = ()  # those known by name
    selector: Mapping[str, Any] | None = None  # a label selector that says which they are
    shared: bool = False  # its limits are totals over the namespaces


@dataclass(frozen=True, slots=True)
class CustomObject:
    meta: Meta
    workload: Workload | None = None
    quotas: tuple[EmbeddedQuota, ...] = ()
    unjudged: tuple[str, ...] = ()  # paths that name an amount of GPUs in a form that cannot be checked
    kueue: KueueObject | None = None
    queues: tuple[SchedulerQueue, ...] = ()
